"""Runs one slot's GraphSession in a process of its own, and starts it again if it dies.

Triton does not restart its own Python process, and version 2.51 still calls the model READY.
So that process runs no model: a request can crash ONNX Runtime or CANN.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _om_cache
from .._session import GraphSession

if TYPE_CHECKING:
    from .._signature import Arrays

_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"
_CLOSE_SECONDS = 30


class WorkerDiedError(RuntimeError):
    def __init__(self, status: int) -> None:
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        super().__init__(f"the model's process ended ({cause}); the next request restarts it")
        self.was_killed = status == -signal.SIGKILL


class Worker:
    """The server's side. One thread at a time may use it."""

    def __init__(self, path: Path, config: Mapping[str, Any], warn: Callable[[str], None]) -> None:
        self._model = (path, config)
        self._warn = warn
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        # Deleted from here, because a process that is killed cannot delete its compiled models.
        self._folder = tempfile.mkdtemp(prefix="npu_ge-")
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._channel = ours.makefile("rwb")
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                env={**os.environ, "TMPDIR": self._folder},
                pass_fds=[theirs.fileno()],
            )
        try:
            self._ask(self._model)
        except Exception:
            self.close()
            raise

    def run(self, feeds: Arrays) -> Arrays:
        try:
            return self._run_once(feeds)
        except WorkerDiedError as error:
            # A crash is the request's doing, and would happen again. A kill comes from outside.
            if not error.was_killed:
                raise
        return self._run_once(feeds)

    def close(self) -> int:
        """End the process, and return its exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        with contextlib.suppress(OSError):
            self._channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_CLOSE_SECONDS)
        process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)
        return process.wait()

    def _run_once(self, feeds: Arrays) -> Arrays:
        if self._process is not None and self._process.poll() is not None:
            self._warn(str(WorkerDiedError(self.close())))
        if self._process is None:
            try:
                self.start()
            except (OSError, ValueError) as error:
                raise RuntimeError(f"cannot start the model again: {error}") from error
        outputs: Arrays = self._ask(feeds)
        return outputs

    def _ask(self, question: object) -> Any:
        try:
            _send(self._channel, question)
            answer, messages = pickle.load(self._channel)
        except (OSError, EOFError, pickle.UnpicklingError):
            error = WorkerDiedError(self.close())
            self._warn(str(error))
            raise error from None
        for message in messages:
            self._warn(message)
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve() -> None:
    """Be the worker: load the model, then answer until the other side closes or dies."""
    # These reach all of the server's processes, and the server still finishes its requests.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    _om_cache.owns_process = True
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)  # CANN starts compilers, which may outlive a crash
    channel = socket.socket(fileno=descriptor).makefile("rwb")
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, os.environ["TMPDIR"], ignore_errors=True)
        path, config = pickle.load(channel)
        with _reply(channel):
            session = stack.enter_context(GraphSession(path, config))
        while True:
            feeds = pickle.load(channel)
            with _reply(channel) as outputs:
                outputs.update(session.run(feeds))


@contextlib.contextmanager
def _reply(channel: io.BufferedIOBase) -> Iterator[Arrays]:
    """Send the arrays that the block adds, or its error, with its warnings."""
    outputs: Arrays = {}
    answer: Arrays | Exception = outputs
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield outputs
        except Exception as error:
            answer = (ValueError if isinstance(error, ValueError) else RuntimeError)(str(error))
    _send(channel, (answer, [str(warning.message) for warning in caught]))


def _send(channel: io.BufferedIOBase, message: object) -> None:
    pickle.dump(message, channel, pickle.HIGHEST_PROTOCOL)
    channel.flush()
