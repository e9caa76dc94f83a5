"""Run the planned jobs side by side, within one budget of compilers.

Builds that write into the tree can conflict there. That shows only once they have run, so the
cache holds their results back, and those that did conflict are built again, one after the other.
"""

import contextlib
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from .action import FIRST_LOG
from .builder.build import Builder
from .builder.context import Context
from .builder.precompiled.choice import HEADER_SIZE, Precompiler
from .builder.script_compat import old_build_folders
from .cache.action_cache import ActionCache
from .cache.attempt import Attempt, Mode
from .errors import AbortedError, Error, file_errors
from .model import Job, Note, Progress
from .plan import NOT_TRIED

_POLL_SECONDS = 0.1  # a signal that another thread receives does not end the main thread's wait
_AFTER_CONFLICT = Mode("it shares files with another build")


def run_jobs(jobs: Sequence[Job], context: Context, cache: ActionCache) -> tuple[Job, ...]:
    """Return the jobs, each of those to build with its result or its error."""
    # A job that is current may yet be built, after a conflict.
    with old_build_folders(job for job in jobs if job.result or job.status == "to build"):
        return _Schedule(jobs, context, cache).run()


class _Schedule:
    def __init__(self, jobs: Sequence[Job], context: Context, cache: ActionCache) -> None:
        assert cache.launcher
        self._jobs = list(jobs)
        self._context = context
        self._cache = cache
        self._launcher = cache.launcher
        self._slots = threading.Semaphore()  # one for each job that may run
        self._attempts: dict[int, Attempt] = {}  # by the index of the job
        self._has_failed = False
        self._turns = {job.operator.name: threading.Lock() for job in jobs}
        # The operators that are known to write nothing into the tree.
        self._tidy = {
            job.operator.name
            for job in jobs
            if (job.last_seconds or job.result)
            and job.operator.settings.cache
            and not cache.generated.written_by(job.operator.name)
        }
        precompiler = Precompiler(
            [job for job in jobs if job.status == "to build"],
            context.budget,
            on_waiting=lambda: self._slots.release(),
            has_room=cache.store.has_room(HEADER_SIZE),
        )
        self._builder = Builder(jobs, context, precompiler)

    def run(self) -> tuple[Job, ...]:
        jobs, budget = self._jobs, self._context.budget
        waiting = [index for index, job in enumerate(jobs) if job.status == "to build"]
        # The longest first, as far as earlier builds tell; one that was never built may be long.
        waiting.sort(key=lambda index: -(jobs[index].last_seconds or float("inf")))
        # One more than the budget, so that no token lies idle while a log is being read.
        self._run_all(dict.fromkeys(waiting, Mode()), at_once=budget + 1 if budget > 1 else 1)

        if conflicting := self._conflicting_jobs():
            names = ", ".join(dict.fromkeys(jobs[index].operator.name for index in conflicting))
            logs = f"each one's first log is its {FIRST_LOG}"
            self._context.report(Note(f"building {names} in turn: they share files; {logs}"))
            self._has_failed = any(j.error for i, j in enumerate(jobs) if i not in conflicting)
            modes = {index: Mode() for index in waiting if jobs[index].reason == NOT_TRIED}
            modes |= dict.fromkeys(conflicting, _AFTER_CONFLICT)
            self._run_all(dict(sorted(modes.items())), at_once=1)
        self._cache.commit()
        return tuple(jobs)

    def _run_all(self, modes: Mapping[int, Mode], *, at_once: int) -> None:
        """Start the jobs in the order given, and wait for all of them."""
        self._slots = threading.Semaphore(at_once)
        futures: list[Future[None]] = []
        with ThreadPoolExecutor(len(modes)) as pool:
            try:
                for index, mode in modes.items():
                    while not self._slots.acquire(timeout=_POLL_SECONDS):
                        pass
                    futures.append(pool.submit(self._run_one, index, mode))
                for future in futures:
                    while wait([future], _POLL_SECONDS).not_done:
                        pass
                    future.result()
            except BaseException:
                self._launcher.stop()
                while wait(futures, _POLL_SECONDS / 10).not_done:
                    self._launcher.stop()
                raise

    def _run_one(self, index: int, mode: Mode) -> None:
        try:
            job = self._jobs[index]
            # Build an operator's SOCs one at a time, until we know that it leaves the tree alone.
            with contextlib.ExitStack() as turn:
                turn.enter_context(self._turns[job.operator.name])
                # A back end is given the whole job budget, so it always keeps its turn.
                if job.operator.name in self._tidy and not job.operator.has_back_end:
                    turn.close()
                self._jobs[index] = self._build(index, mode)
            with contextlib.suppress(AbortedError):
                self._launcher.check_not_stopped()
                self._context.report(Progress(self._jobs[index], "done"))
        finally:
            self._slots.release()

    def _build(self, index: int, mode: Mode) -> Job:
        job = self._jobs[index]._replace(result=None, error=None)
        if self._has_failed and not self._context.settings.keep_going:
            self._cache.discard(job.folder)
            return job._replace(status="skipped", reason=NOT_TRIED, seconds=0.0)
        try:
            with file_errors(job.folder):
                result = self._cache.run(self._builder.action_for(job), mode)
            job = job._replace(status="built", result=result)
        except Error as error:
            self._has_failed = True
            job = job._replace(status="failed", error=error)
        attempt = self._attempts[index] = self._cache.attempts[job.folder]
        if job.result and not (job.result.uncacheable_reason or attempt.written):
            self._tidy.add(job.operator.name)
        return job._replace(seconds=attempt.seconds, steps=attempt.steps)

    def _conflicting_jobs(self) -> list[int]:
        conflicting: set[int] = set()
        for writer, attempt in self._attempts.items():
            others = range(len(self._jobs)) if attempt.written else ()
            if readers := {other for other in others if self._conflict(writer, other)}:
                conflicting.update({writer, *readers})
        return sorted(conflicting)

    def _conflict(self, writer: int, reader: int) -> bool:
        """Tell whether one job's result may not be what it would be after the other had written."""
        job, writing, reading = (
            self._jobs[reader],
            self._attempts[writer],
            self._attempts.get(reader),
        )
        written = set(writing.written)
        is_same_operator = job.operator.name == self._jobs[writer].operator.name
        if not is_same_operator:  # it may have listed a folder that got a new file
            written.update(map(os.path.dirname, writing.written))

        if reading and reader != writer:
            used = set(reading.summary.used)
            if reading.start < writing.end and writing.start < reading.end:
                return bool(written & used or (is_same_operator and reading.written))
            # With several SOCs, a build for another may have come between the two.
            is_in_order = writing.end <= reading.start and len({j.variant for j in self._jobs}) == 1
            inputs = used.difference(reading.written)
            return not is_in_order and not is_same_operator and bool(written & inputs)

        if reading or is_same_operator or not job.result:
            return False
        fingerprints = self._cache.fingerprints(job.own_toolchain.environment)
        inputs_written = {
            input: fingerprint
            for input, fingerprint in job.result.inputs.items()
            if fingerprints.roots.expand(input.subject) in written
        }
        return bool(fingerprints.changed(inputs_written))
