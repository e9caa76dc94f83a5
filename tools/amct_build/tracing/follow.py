"""Read a command's log while the command runs, and answer the tracer's questions about steps."""

import contextlib
import os
import select
import struct
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from ..action import Inputs
from ..system.digests import Digests
from . import log, steps
from .areas import Area
from .steps import OpenSteps, Step
from .trace import Trace

_PAUSE_SECONDS = 0.25  # between two looks at the log, if there is no question
_MOST_THREADS = 256  # each may wait for a store, or for a pipe

# Tells the trace what a step would have done, and which further inputs it has.
Witness = Callable[[Sequence[log.Record], Inputs], None]


class StepKeeper(Protocol):
    """What the cache does for the tracer."""

    @property
    def programs(self) -> Collection[str]:
        """Return the names of the programs for which `stand_in` may succeed."""

    def stand_in(self, step: Step, witness: Witness) -> bool:
        """Do all that a step which has just started would do, or return False."""

    def keep(self, step: Step, seconds: float) -> bool:
        """Keep the result of a step that is about to exit with 0, or return False."""


@contextlib.contextmanager
def followed(
    trace: Trace, task: str, keeper: StepKeeper | None, digests: Digests, scratch: Path
) -> Iterator[list[str]]:
    """Surround one traced command, and add its log to the trace. Yield the tracer's arguments."""
    scratch.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        # It has no name, as it holds each command's variables.
        file = stack.enter_context(tempfile.TemporaryFile(dir=scratch, buffering=0))
        questions, answers = os.pipe(), os.pipe()
        for descriptor in (*questions, *answers):
            stack.callback(os.close, descriptor)
        pool = stack.enter_context(ThreadPoolExecutor(_MOST_THREADS))
        follower = _Follower(trace, log.Reader(file), keeper, digests, pool, answers[1])
        trace.start_command(task)
        following = pool.submit(follower.follow, questions[0])

        arguments = [_path_of(file.fileno())]
        if keeper:
            milliseconds = str(round(steps.SHORTEST_SECONDS * 1000))
            names = "/" + "".join(f"{name}/" for name in keeper.programs)
            pipes = [_path_of(questions[1]), _path_of(answers[0])]
            arguments = ["--steps", *pipes, milliseconds, names, *arguments]
        try:
            yield arguments
        finally:
            follower.has_ended = True
            os.write(questions[1], b"\0")
            following.result()
            for work in follower.work:
                work.result()


class _Follower:
    def __init__(
        self,
        trace: Trace,
        reader: log.Reader,
        keeper: StepKeeper | None,
        digests: Digests,
        pool: ThreadPoolExecutor,
        answers: int,
    ) -> None:
        self.has_ended = False
        self.work: list[Future[None]] = []
        self._trace = trace
        self._reader = reader
        self._keeper = keeper
        self._digests = digests
        self._pool = pool
        self._answers = answers
        self._steps = OpenSteps()
        self._adding = threading.Lock()
        self._hashed: set[str] = set()
        self._hashing: Future[None] | None = None

    def follow(self, questions: int) -> None:
        waiting = select.poll()
        waiting.register(questions, select.POLLIN)
        try:
            while not self.has_ended:
                if waiting.poll(_PAUSE_SECONDS * 1000):
                    os.read(questions, 1 << 16)  # the log says what is asked
                self._catch_up()
                self._hash_ahead()
            self._catch_up()
            self._reader.check_whole()
        except log.BrokenLogError:
            self._trace.uncacheable_reason = "the tracer's log is not whole"
        finally:
            self._answer(0)  # no process waits for us from now on

    def _catch_up(self) -> None:
        for records in self._reader.new_records():
            with self._adding:
                for record in records:
                    self._add(record)

    def _add(self, record: log.Record) -> None:
        kind, pid, detail, _ = record
        if kind in (log.STARTING, log.ENDING):
            asking = self._pool.submit(self._reply, kind, pid, int(detail) / 1000)
            self.work.append(asking)
            return
        self._trace.add(record)
        if self._keeper:
            self._steps.add(record)

    def _reply(self, question: str, pid: str, now: float) -> None:
        """Work out one answer. Only the process that asked waits for it."""
        around = self._steps.around(pid)
        has_stood_in = False
        try:
            if question == log.ENDING:
                self._keep([step for step in around if pid in step.threads], now, around)
            elif step := self._steps.started_by(pid):
                has_stood_in = self._stand_in(step)
        finally:
            with self._adding:
                for outer in around:
                    outer.inner_seconds += time.monotonic() - now
            self._answer(-int(pid) if has_stood_in else int(pid))

    def _stand_in(self, step: Step) -> bool:
        def witness(records: Sequence[log.Record], inputs: Inputs) -> None:
            with self._adding:
                for record in records:
                    self._add(record)
                self._trace.inherited.update(inputs)
                self._steps.inherit(step.pid, inputs)

        assert self._keeper
        return self._keeper.stand_in(step, witness)

    def _keep(self, own: list[Step], now: float, around: list[Step]) -> None:
        """Keep each step that was slow by itself, and not only for the kept steps in it."""
        assert self._keeper
        for step in own:
            step.is_over = True
            seconds = now - step.started - step.inner_seconds
            is_slow = max(seconds, 0) >= steps.SHORTEST_SECONDS
            if is_slow and self._keeper.keep(step, now - step.started):
                with self._adding:
                    for outer in around:
                        outer.inner_seconds += seconds

    def _hash_ahead(self) -> None:
        """Hash the installed files that were read, while the command is still at work."""
        if self.has_ended or (self._hashing and not self._hashing.done()):
            return
        with self._adding:
            new = self._trace.read - self._hashed
        self._hashed |= new
        installed = [path for path in new if self._trace.areas[path] is Area.INSTALLED]
        if installed:
            self._hashing = self._pool.submit(self._hash, installed)

    def _hash(self, paths: Sequence[str]) -> None:
        for path in paths:
            if not self.has_ended:
                self._digests.fingerprint(path)

    def _answer(self, pid: int) -> None:
        os.write(self._answers, struct.pack("i", pid))


def _path_of(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"
