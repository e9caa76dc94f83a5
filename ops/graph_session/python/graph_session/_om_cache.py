"""Keeps compiled models on disk, so that a shape that was unloaded needs no second compile.

The provider reads and writes its .om files only in the current folder. So each slot runs in a
thread that has a current folder of its own.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import queue
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

_MAX_BYTES = 16 << 30
_CLONE_FS = 0x200
_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")

# Set by a process that runs one model and nothing else, so that all its threads may change folder.
owns_process = False


class OmCache:
    """A temporary folder of .om files, which the slots of one model share."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="graph_session-")).absolute()
        weakref.finalize(self, _remove, self.folder, os.getpid())
        self._limit = min(_MAX_BYTES, shutil.disk_usage(self.folder).free // 4)
        self._changed = threading.Condition()
        self._users = 0

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Make room for a new file. Delete no file while a slot may be loading it."""
        with self._changed:
            self._changed.wait_for(lambda: not self._users or not self._excess())
            for file in self._excess():
                file.unlink(missing_ok=True)
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def _excess(self) -> list[Path]:
        """Return the oldest files, which are over the limit."""
        stats = {file: file.stat() for file in self.folder.glob("*.om")}
        files = sorted(stats, key=lambda file: stats[file].st_mtime_ns)
        total = sum(stat.st_size for stat in stats.values())
        excess = []
        for file in files:
            if total > self._limit:
                excess.append(file)
                total -= stats[file].st_size
        return excess


class FolderThread:
    """A thread whose current folder is `folder`. It ends when this object is freed."""

    def __init__(self, folder: Path) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        # Not an executor: those refuse work once the main thread has returned.
        thread = threading.Thread(
            target=_serve, args=[self._jobs], name="GraphSession-slot", daemon=True
        )
        thread.start()
        weakref.finalize(self, self._jobs.put, None)
        self.call(_enter, folder)

    def call(self, function: Callable[[_Argument], _Result], argument: _Argument) -> _Result:
        # In lists that are emptied, so that the thread keeps no session or error after the call.
        work = [functools.partial(function, argument)]
        results: list[_Result] = []
        errors: list[BaseException] = []
        done = threading.Event()

        def job() -> None:
            try:
                results.append(work.pop()())
            except BaseException as error:
                errors.append(error)
            done.set()

        self._jobs.put(job)
        done.wait()
        if errors:
            raise errors.pop()
        return results.pop()


def _serve(jobs: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()


def _enter(folder: Path) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if not owns_process and libc.unshare(_CLONE_FS):
        raise OSError(f"unshare(CLONE_FS): {os.strerror(ctypes.get_errno())}")
    os.chdir(folder)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # not at the exit of a forked child
        shutil.rmtree(folder, ignore_errors=True)
