"""Run the planned jobs side by side, within one budget of compilers.

Builds that write into the tree can meet one another there. That shows only once they have run, so
their results wait until then, and those that did meet are built again, one after the other.
"""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..cache.plan import NOT_TRIED
from ..errors import Error, file_errors
from ..model import Job, Note, Progress
from ..system import elf, process
from ..system.jobserver import JobServer, Task
from ..system.limits import default_jobs
from ..system.lock import tag_of
from . import script_compat
from .one_operator import Built, build_operator, keep
from .precompiled.offers import Precompiler
from .runner import BuildContext, Runner


class _Run(NamedTuple):
    built: Built
    start: float
    end: float


def run_jobs(jobs: Sequence[Job], context: BuildContext) -> tuple[Job, ...]:
    """The jobs, each of those to build with its result or its error."""
    budget = context.settings.jobs or default_jobs()
    server = JobServer(budget)
    with contextlib.closing(server), script_compat.old_build_folders(_compiled(jobs)):
        return _Schedule(jobs, Runner(context, server, jobs), server, budget).run()


def _compiled(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if job.status == "to build"]


class _Schedule:
    def __init__(self, jobs: Sequence[Job], runner: Runner, server: JobServer, budget: int) -> None:
        self._jobs = list(jobs)
        self._runner = runner
        self._server = server
        self._budget = budget
        self._precompiler = Precompiler(_compiled(jobs), runner, budget)
        self._runs: dict[int, _Run] = {}
        self._has_failed = False
        generated = runner.context.caches.generated
        # The operators that are known to write nothing into the tree.
        self._tidy = {
            job.operator.name
            for job in jobs
            if (job.seconds or job.entry)
            and job.operator.settings.cache
            and not generated.written_by(job.operator.name)
        }

    def run(self) -> tuple[Job, ...]:
        jobs = self._jobs
        waiting = [index for index, job in enumerate(jobs) if job.status == "to build"]
        # The longest first, as far as earlier builds tell; one that was never built may be long.
        waiting.sort(key=lambda index: -(jobs[index].seconds or float("inf")))
        self._work_through(waiting, self._budget, afresh=False)

        if met := self._jobs_that_met():
            names = ", ".join(dict.fromkeys(jobs[index].operator.name for index in met))
            self._runner.context.report(Note(f"building {names} in turn: they share files"))
            self._has_failed = False
            untried = [index for index in waiting if jobs[index].reason == NOT_TRIED]
            self._work_through(sorted({*met, *untried}), 1, afresh=True)
        for index, run in self._runs.items():
            if run.built.written:
                with file_errors(jobs[index].folder):
                    keep(jobs[index], run.built, self._runner)
        return tuple(jobs)

    def _work_through(self, indexes: Sequence[int], at_once: int, *, afresh: bool) -> None:
        queue = deque(indexes)
        stopped = self._runner.stopped

        def work() -> None:
            while not stopped.is_set():
                try:
                    index = queue.popleft()
                except IndexError:
                    return
                self._runner.have_all_started = not queue
                self._jobs[index] = self._build(index, afresh=afresh)
                if not stopped.is_set():
                    self._runner.context.report(Progress(self._jobs[index], "done"))

        # One more than the budget, so that no token lies idle while a log is being read.
        count = min(at_once + 1 if at_once > 1 else 1, len(queue))
        workers: list[Task[None]] = []

        def add_worker() -> None:
            if at_once > 1 and queue:
                workers.append(Task(work))

        self._runner.on_waiting = add_worker
        try:
            workers.extend(Task(work) for _ in range(count))
            elf.prepare()
            for worker in workers:  # which grows
                worker.result()
        except BaseException:
            stopped.set()
            self._server.give(len(workers))
            while not all(worker.finished.wait(0.01) for worker in workers):
                process.end_tagged(tag_of(self._runner.context.tree))
            raise

    def _build(self, index: int, *, afresh: bool) -> Job:
        job = self._jobs[index]
        name = job.operator.name
        # An operator's builds for several SOCs take turns, until one has kept to its folder.
        with contextlib.ExitStack() as turn:
            turn.enter_context(self._runner.turn(name))
            if name in self._tidy:
                turn.close()
            if self._has_failed and not self._runner.context.settings.keep_going:
                self._runs.pop(index, None)
                return job._replace(status="skipped", reason=NOT_TRIED, seconds=0.0, error=None)
            built = self._run_one(index, afresh=afresh)
            if built.entry and not (built.entry.uncacheable_reason or built.written):
                self._tidy.add(name)

        job = job._replace(entry=built.entry, error=built.error, seconds=self._runner.seconds(job))
        if built.error:
            self._has_failed = True
            return job._replace(status="failed")
        return job._replace(status="built")

    def _run_one(self, index: int, *, afresh: bool) -> Built:
        job = self._jobs[index]
        start = time.monotonic()
        try:
            with file_errors(job.folder):
                built = build_operator(job, self._runner, self._precompiler, afresh=afresh)
                if not built.written:
                    keep(job, built, self._runner)
        except Error as error:
            built = Built(None, error, None, (), ())
        self._runs[index] = _Run(built, start, time.monotonic())
        return built

    def _jobs_that_met(self) -> list[int]:
        met: set[int] = set()
        for index, run in self._runs.items():
            if run.built.written:
                readers = {other for other in range(len(self._jobs)) if self._met(index, other)}
                met.update({index, *readers} if readers else ())
        return sorted(met)

    def _met(self, writer: int, reader: int) -> bool:
        """Whether one job's result may not be what it would be after the other had written."""
        job, run = self._jobs[reader], self._runs[writer]
        written = set(run.built.written)
        is_same_operator = job.operator == self._jobs[writer].operator
        other = self._runs.get(reader)
        if not is_same_operator:  # it may have listed a folder that got a new file
            written.update(map(os.path.dirname, run.built.written))
        if other and reader != writer:
            has_overlapped = other.start < run.end and run.start < other.end
            if has_overlapped:
                is_shared = not written.isdisjoint(other.built.read)
                return is_shared or (is_same_operator and bool(other.built.written))
            inputs = set(other.built.read) - set(other.built.written)
            # With several SOCs, a build for another may have come between the two.
            is_in_order = run.end <= other.start and len({job.soc for job in self._jobs}) == 1
            return not is_in_order and not is_same_operator and bool(written & inputs)
        if other or is_same_operator or job.status not in ("current", "cached") or not job.entry:
            return False
        observer = self._runner.context.caches.observer(job.toolchain)
        observer.forget_tree()
        facts = job.entry.reads.items()
        touched = {f: v for f, v in facts if observer.roots.expand(f.partition(":")[2]) in written}
        return bool(observer.changed(touched))
