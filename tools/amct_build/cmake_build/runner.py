"""What the builds of one run share: their environment, and how their commands are run."""

import os
import shlex
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BuildError, ToolchainError
from ..model import Job, Toolchain
from ..system import files, process
from ..system.jobserver import JobServer
from ..system.lock import tag_of
from .ccache import ccache_environment
from .paths import cmake_safe

if TYPE_CHECKING:
    from .schedule import BuildContext

LINK_READS = ".link-reads"


class Runner:
    def __init__(self, context: "BuildContext", server: JobServer, jobs: Sequence[Job]) -> None:
        self.context = context
        self.stopped = threading.Event()
        self._server = server
        self._seconds: dict[Path, float] = {}
        self._turns: dict[object, threading.Lock] = {}
        toolchains = {job.soc.is_cpu: job.toolchain for job in jobs}
        self._envs = {kind: self._environment(chain) for kind, chain in toolchains.items()}

    def turn(self, subject: object) -> threading.Lock:
        """A lock for work that only one job may do on `subject` at a time."""
        return self._turns.setdefault(subject, threading.Lock())

    def seconds(self, job: Job) -> float:
        """How long the job's commands have run, less their waits for a token."""
        return self._seconds.get(job.folder, 0.0)

    def uses_ccache(self, job: Job) -> bool:
        return "CCACHE_NODIRECT" in self._envs[job.soc.is_cpu]

    def run(self, job: Job, command: process.Command, **variables: str) -> process.Finished:
        """Run a command in the job's folder, into its log."""
        folder = cmake_safe(job.build_dir)
        env = {
            **self._envs[job.soc.is_cpu],
            "PWD": folder,
            "AMCT_LINK_READS": f"{folder}/{LINK_READS}",
            **variables,
        }
        with self._server.token():
            if not self.stopped.is_set():
                start = time.monotonic()
                done = process.run_logged(command, job.log, env, job.build_dir, self._server.fds)
                self._seconds[job.folder] = self.seconds(job) + time.monotonic() - start
        if self.stopped.is_set():
            raise BuildError("interrupted")
        return done

    def _environment(self, toolchain: Toolchain) -> dict[str, str]:
        if "cmake" not in toolchain.programs:
            raise ToolchainError("found no CMake", fix="pip install cmake")
        tree = self.context.tree
        private = [cmake_safe(root) for root in toolchain.observer.roots.values()]
        return {
            **toolchain.env,
            **ccache_environment(toolchain, self.context),
            "PATH": f"{self._python_shims(toolchain)}:{toolchain.env.get('PATH', os.defpath)}",
            "MAKEFLAGS": self._server.makeflags,
            "NINJA_STATUS": "[%f/%t] ",
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # nested projects are as old as their parents
            "AMCT_LINK_SITES": "\n".join(toolchain.sites),
            "AMCT_LINK_PRIVATE": "\n".join(private),
            process.TAG: tag_of(tree),
        }

    def _python_shims(self, toolchain: Toolchain) -> str:
        """A folder in which `python` and `python3` are the target interpreter.

        Its own folder would do, but might be /usr/bin and put other compilers first.
        """
        folder = self.context.tree.private / "bin"
        script = f'#!/bin/sh\nexec {shlex.quote(toolchain.python.executable)} "$@"\n'
        for name in ("python", "python3"):
            files.write_atomically(folder / name, os.fsencode(script))
            (folder / name).chmod(0o755)
        return cmake_safe(folder)
