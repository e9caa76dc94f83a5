"""Run the planned jobs side by side, within one budget of compilers."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ..cache.store import Cache
from ..errors import Error, file_errors
from ..model import Job, Progress, Report, Tree
from ..settings import Settings
from ..system import elf, process
from ..system.jobserver import JobServer, Task, default_jobs
from ..system.lock import tag_of


class BuildContext(NamedTuple):
    """What all the jobs of a run share."""

    tree: Tree
    settings: Settings
    cache: Cache
    clean: bool
    started_ns: int  # a file that changed since may not be as the compiler saw it
    report: Report


def build(jobs: Sequence[Job], context: BuildContext) -> tuple[Job, ...]:
    """The jobs, each with its result or its error."""
    done = [_restore(job, context) if job.status == "cached" else job for job in jobs]
    for job in done:
        if job.status != "built":
            context.report(Progress(job, "done"))
    waiting = [index for index, job in enumerate(done) if job.status == "built"]
    if waiting:
        waiting.sort(key=lambda index: -_expected_seconds(done[index]))
        _run(done, deque(waiting), context)
    return tuple(done)


def _restore(job: Job, context: BuildContext) -> Job:
    assert job.entry
    entry = context.cache.restore(job.entry, job.result, job.toolchain.observer.digest_cache)
    if entry:
        return job._replace(entry=entry, seconds=0.0)
    return job._replace(status="built", entry=None, reason="its cached result is damaged")


def _expected_seconds(job: Job) -> float:
    """What the job took last time, else a rough guess that only has to rank it."""
    if job.seconds or not job.operator.source:
        return job.seconds
    observer = job.toolchain.observer
    paths = [observer.expand(fact[5:]) for fact in job.key if fact.startswith("file:")]
    text = (job.operator.source / "CMakeLists.txt").read_bytes()
    host = 10.0 if b"torch" in text.lower() else 0.1
    costs = {"asc": 0.0 if job.soc.is_cpu else 20.0, "cpp": host, "cc": host, "c": 0.1}
    return sum(costs.get(path.rpartition(".")[2], 0.0) for path in paths)


def _run(jobs: list[Job], queue: deque[int], context: BuildContext) -> None:
    from .one_operator import build_operator
    from .runner import Runner

    budget = context.settings.jobs or default_jobs()
    server = JobServer(budget)
    runner = Runner(context, server, [jobs[index] for index in queue])
    failed = threading.Event()

    def attempt(job: Job) -> Job:
        if failed.is_set() and not context.settings.keep_going:
            return job._replace(status="skipped", reason="another operator failed", seconds=0.0)
        try:
            with file_errors(job.folder):
                job = job._replace(entry=build_operator(job, runner))
        except Error as error:
            failed.set()
            job = job._replace(status="failed", error=error)
        return job._replace(seconds=runner.seconds(job))

    def work() -> None:
        while not runner.stopped.is_set():
            try:
                index = queue.popleft()
            except IndexError:
                return
            jobs[index] = attempt(jobs[index])
            if not runner.stopped.is_set():
                context.report(Progress(jobs[index], "done"))

    workers: list[Task[None]] = []
    try:
        workers.extend(Task(work) for _ in range(min(budget, len(queue))))
        time.sleep(0.02)  # in which the longest operators take the first tokens
        if budget > 1:
            # One more, so that no token lies idle while a finished build is being examined.
            workers.append(Task(work))
        elf.prepare()
        for worker in workers:
            worker.result()
    finally:
        runner.stopped.set()
        server.give(len(workers))
        while not all(worker.finished.wait(0.01) for worker in workers):
            process.end_tagged(tag_of(context.tree))
        server.close()
