"""Run commands side by side, within one budget of compilers for all of them."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from ..errors import AbortedError
from . import process

_log = logging.getLogger(__name__)


class JobServer:
    """A pipe of tokens that Ninja and Make both draw from, as GNU Make defines it."""

    def __init__(self, jobs: int) -> None:
        self.fds = read, write = os.pipe()
        self.pipe = fifo = f"/proc/{os.getpid()}/fd/{read}"
        # Make turns the shared end non-blocking, so we wait on an end of our own.
        self._ours = os.open(fifo, os.O_RDONLY)
        self.give(jobs)
        # Ninja takes only a fifo, on which Make 4.3 aborts. But Make reads no options after
        # "--" and Ninja obeys the last, so one value serves both, however they are nested.
        # Make 4.1 knows only --jobserver-fds, and Make 4.2 only --jobserver-auth.
        for_make = f"--jobserver-fds={read},{write} --jobserver-auth={read},{write}"
        self.makeflags = f"-j{jobs} {for_make} -- --jobserver-auth=fifo:{fifo}"

    def give(self, count: int) -> None:
        os.write(self.fds[1], b"+" * count)

    @contextlib.contextmanager
    def token(self) -> Iterator[None]:
        """Hold the token that a Ninja or Make assumes for its first compiler."""
        os.read(self._ours, 1)
        try:
            yield
        finally:
            self.give(1)

    def close(self) -> None:
        for fd in (*self.fds, self._ours):
            os.close(fd)


class Launcher:
    """Starts the commands of one run. Each holds a token, and carries the run's tag."""

    def __init__(self, jobs: int, tag: str) -> None:
        self.jobs = jobs
        self._tag = tag
        self._server = JobServer(jobs)
        self.inherited_pipe = os.readlink(self._server.pipe)  # as /proc names it: pipe:[123]
        self._stopped = threading.Event()

    def run(
        self,
        command: process.Command,
        log: Path,
        env: process.Environment,
        cwd: Path,
        prefix: process.Command = (),
    ) -> tuple[process.Logged, float]:
        """Run a command into `log`. Also return its seconds, without the wait for a token."""
        server = self._server
        ours = {"MAKEFLAGS": server.makeflags, "AMCT_JOB_PIPE": server.pipe, process.TAG: self._tag}
        with server.token():
            self.check_not_stopped()
            start = time.monotonic()
            done = process.run_logged(
                command, log, {**env, **ours}, cwd, prefix=prefix, fds=server.fds
            )
            seconds = time.monotonic() - start
        _log.debug(f"{command[0]} ended with {done.code} in {seconds:.2f} s, in {cwd}")
        return done, seconds

    def check_not_stopped(self) -> None:
        if self._stopped.is_set():
            raise AbortedError("interrupted")

    def stop(self) -> None:
        """End the running commands, and start no further one."""
        self._stopped.set()
        self._server.give(1)  # a Make that was killed may have taken every token along
        process.end_tagged(self._tag)

    def close(self) -> None:
        self._server.close()
