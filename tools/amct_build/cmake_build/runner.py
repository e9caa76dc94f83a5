"""What the builds of one run share: their environment, and how their commands are run."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cache.areas import Area, Areas
from ..cache.caches import Caches
from ..cache.watch import Watch
from ..errors import BuildError, ToolchainError
from ..model import Job, Report, Toolchain, Tree
from ..settings import Settings
from ..system import files, process
from ..system.jobserver import JobServer, Task
from ..system.lock import tag_of
from ..system.safe_paths import cmake_safe
from ..system.shims import path_with_shims
from .ccache import ccache_environment

_log = logging.getLogger(__name__)

_FOR_OTHER_MACHINES = ("CCACHE_PREFIX", "CCACHE_REMOTE_STORAGE")


class BuildContext(NamedTuple):
    """What all the jobs of a run share."""

    tree: Tree
    settings: Settings
    caches: Caches
    clean: bool
    started_ns: int  # by the file system's clock
    report: Report


class Workspace(NamedTuple):
    """Where and how the commands of one attempt at a job run."""

    job: Job
    build_dir: Path
    watch: Watch | None  # None: without the tracer
    variables: Mapping[str, str] = {}


class Runner:
    def __init__(self, context: BuildContext, server: JobServer, jobs: Sequence[Job]) -> None:
        self.context = context
        self.stopped = threading.Event()
        self.detections: set[str] = set()  # of compilers, which are known to hold in this run
        self.on_waiting: Callable[[], None] = lambda: None
        self.have_all_started = False  # then a core is likely to be idle
        self._server = server
        self._seconds: dict[Path, float] = {}
        self._turns: dict[object, threading.Lock] = {}
        toolchains = {job.soc.is_cpu: job.toolchain for job in jobs}
        self._envs = {kind: self._environment(chain) for kind, chain in toolchains.items()}

    def turn(self, subject: object) -> threading.Lock:
        """A lock for work that only one job may do on `subject` at a time."""
        return self._turns.setdefault(subject, threading.Lock())

    @contextlib.contextmanager
    def waiting_for(self, subject: object) -> Iterator[None]:
        """`turn`, for long work. While this job waits for it, one more job is started."""
        turn = self.turn(subject)
        if not turn.acquire(blocking=False):
            self.on_waiting()
            turn.acquire()
        try:
            yield
        finally:
            turn.release()

    @contextlib.contextmanager
    def hashing_ahead(self, watch: Watch) -> Iterator[None]:
        """Let an idle core hash what was read so far. After `import torch`, that takes a second."""
        if not self.have_all_started:
            yield
            return
        paths = [path for path in watch.read if watch.areas[path] is Area.INSTALLED]
        task = Task(lambda: self._hash(paths))
        yield
        task.result()

    def _hash(self, paths: Sequence[str]) -> None:
        for path in paths:
            with contextlib.suppress(OSError):
                self.context.caches.digests.digest(path)

    def seconds(self, job: Job) -> float:
        """How long the job's commands have run, less their waits for a token."""
        return self._seconds.get(job.folder, 0.0)

    def uses_ccache(self, job: Job) -> bool:
        return "CCACHE_NODIRECT" in self._envs[job.soc.is_cpu]

    def compiles_elsewhere(self, job: Job) -> bool:
        """Whether other machines share the compiles. They cannot use a header made here."""
        env = self._envs[job.soc.is_cpu]
        return self.uses_ccache(job) and any(map(env.get, _FOR_OTHER_MACHINES))

    def preload_for_gcc(self, space: Workspace) -> str:
        """A value for LD_PRELOAD that makes a watched compile faster; "" if there is none."""
        if not space.watch or "LD_PRELOAD" in space.job.toolchain.env:
            return ""
        library = self.context.caches.tracer.library_for_gcc()
        path = cmake_safe(library) if library else ""
        return "" if " " in path else path  # the loader would split it there

    def new_watch(self, job: Job) -> Watch:
        context = self.context
        return Watch(Areas(context.tree, job.toolchain, job.folder, [context.caches.store.folder]))

    def run(
        self,
        space: Workspace,
        command: process.Command,
        step: str,
        cwd: Path | None = None,
        /,
        **variables: str,
    ) -> process.Logged:
        """Run a command in `cwd` or the build folder, into the log. `step` is as for `add_log`."""
        job = space.job
        env = {**self._envs[job.soc.is_cpu], **space.variables, **variables}
        env["PWD"] = str(cwd) if cwd else cmake_safe(space.build_dir)
        # Not in the build folder, which a script may empty.
        trace = self.context.tree.scratch / f"trace-{job.variant}-{job.operator.name}"
        trace.parent.mkdir(parents=True, exist_ok=True)
        tracer = self.context.caches.tracer.program() if space.watch else None
        prefix = [tracer, trace] if tracer else []
        with self._server.token():
            if not self.stopped.is_set():
                start = time.monotonic()
                done = process.run_logged(
                    command,
                    job.log,
                    env,
                    cwd or space.build_dir,
                    prefix=prefix,
                    fds=self._server.fds,
                )
                seconds = time.monotonic() - start
                self._seconds[job.folder] = self.seconds(job) + seconds
                _log.debug(f"{job.label}: {command[0]} ended with {done.code} in {seconds:.2f} s")
        if space.watch:
            space.watch.add_log(trace, step)
            files.remove(trace)
        if self.stopped.is_set():
            raise BuildError("interrupted")
        return done

    def _environment(self, toolchain: Toolchain) -> dict[str, str]:
        if "cmake" not in toolchain.programs:
            raise ToolchainError("found no CMake", fix="pip install cmake")
        context = self.context
        return {
            **toolchain.env,
            **ccache_environment(toolchain, context.report, clean=context.clean),
            "PATH": path_with_shims(context.tree.shims, toolchain.python.executable, toolchain.env),
            "MAKEFLAGS": self._server.makeflags,
            "AMCT_JOB_PIPE": self._server.pipe,
            "NINJA_STATUS": "[%f/%t] ",
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # nested projects are as old as their parents
            process.TAG: tag_of(context.tree),
        }
