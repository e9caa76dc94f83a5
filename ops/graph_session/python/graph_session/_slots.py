"""The slots that a model's callers share, and what becomes of them in a fork."""

from __future__ import annotations

import ctypes
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from ._runner import Runner

_Result = TypeVar("_Result")

# How long a fork waits for running calls. Without a limit, a fork from inside a call would hang.
_FORK_WAIT_SECONDS = 5.0
_CLOSED = "this GraphSession is closed"
_FORKED = (
    "this GraphSession was started on an NPU before a fork, and CANN does not work after one. "
    "Use multiprocessing's 'spawn' method, and start the model in the new process"
)


class Slots:
    """Lends each slot's runner to one caller at a time, the longest idle first."""

    def __init__(self, runners: Sequence[Runner], *, survive_fork: bool) -> None:
        self._runners = list(runners)
        self._survive_fork = survive_fork
        self._refusal: str | None = None
        self._reset()
        _every.add(weakref.ref(self, _every.discard))

    def use(self, work: Callable[[Runner], _Result]) -> _Result:
        """Wait for an idle slot, and call `work` with its runner."""
        with self._changed:
            while self._refusal is None and (self._forking or not self._idle):
                self._changed.wait()
            self.check_open()
            idle = self._idle
            slot = idle.popleft()
        try:
            return work(self._runners[slot])
        finally:
            with self._changed:
                idle.append(slot)
                self._changed.notify_all()

    def check_open(self) -> None:
        if self._refusal is not None:
            raise RuntimeError(self._refusal)

    def close(self) -> None:
        """Turn waiting callers away, wait for the running ones, and free the runners."""
        with self._changed:
            self._refusal = _CLOSED
            self._changed.notify_all()
            self._changed.wait_for(self._all_idle)
            self._runners.clear()

    def before_fork(self, deadline: float) -> None:
        # A running call may hold a lock inside ONNX Runtime, which the child would never get.
        with self._changed:
            self._forking.add(threading.get_ident())
            if self._survive_fork:
                self._changed.wait_for(self._all_idle, deadline - time.monotonic())

    def after_fork_in_parent(self) -> None:
        with self._changed:
            self._forking.discard(threading.get_ident())
            self._changed.notify_all()

    def after_fork_in_child(self) -> None:
        self._reset()
        if not self._survive_fork and self._refusal is None:
            self._refusal = _FORKED
        # Freeing a session waits for its worker threads, and the child has none of them.
        # This reference is never given back, so not even the interpreter's exit frees one.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(tuple(self._runners)))

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._idle = deque(range(len(self._runners)))
        self._forking: set[int] = set()  # the threads that are about to fork

    def _all_idle(self) -> bool:
        return len(self._idle) >= len(self._runners)


# Not a WeakSet: that cannot be read while another thread adds to it.
_every: set[weakref.ref[Slots]] = set()


def _living() -> list[Slots]:
    return [slots for reference in _every.copy() if (slots := reference()) is not None]


def _before_fork() -> None:
    deadline = time.monotonic() + _FORK_WAIT_SECONDS
    for slots in _living():
        slots.before_fork(deadline)


def _after_fork_in_parent() -> None:
    for slots in _living():
        slots.after_fork_in_parent()


def _after_fork_in_child() -> None:
    for slots in _living():
        slots.after_fork_in_child()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=_after_fork_in_parent,
    after_in_child=_after_fork_in_child,
)
