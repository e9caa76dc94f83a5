"""Working side by side, within one budget of compilers for all operators."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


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


class Task(Generic[T]):
    """A call on a thread of its own.

    `concurrent.futures` takes a tenth of an idle build to import, and its threads hold up an exit.
    """

    def __init__(self, call: Callable[[], T]) -> None:
        self.finished = threading.Event()
        self._failure: BaseException | None = None
        threading.Thread(target=self._run, args=(call,), daemon=True).start()

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self._value = call()
        except BaseException as failure:
            self._failure = failure
        finally:
            self.finished.set()

    def result(self) -> T:
        # Python handles a signal only once the main thread wakes, whichever thread received it.
        while not self.finished.wait(0.1):
            pass
        if self._failure:
            raise self._failure
        return self._value
