"""Working side by side, within one budget of compilers for all operators."""

import contextlib
import math
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")

_MEMORY_PER_JOB = 1536 << 20  # about what g++ takes for a file that includes all of torch


def default_jobs(root: Path = Path("/")) -> int:
    """As many jobs as the CPU affinity, the cgroup quota and the free memory allow."""
    limits = [len(os.sched_getaffinity(0))]
    memory = [1024 * size for size in _numbers(root / "proc/meminfo", r"MemAvailable: *(\d+)")]
    for group in _cgroups(root):
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and min(quota) > 0:
            limits.append(math.ceil(quota[0] / quota[1]))
        # The page cache gives way to compilers, so only anonymous memory counts as taken.
        taken = sum(_numbers(group / "memory.stat", r"(?m)^(?:anon|total_rss) (\d+)"))
        bounds = _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        memory += [bound - taken for bound in bounds]
    return max(1, min(limits + [free // _MEMORY_PER_JOB for free in memory]))


def _cgroups(root: Path) -> Iterator[Path]:
    """This process's control groups and all above them, in versions 1 and 2."""
    top = root / "sys/fs/cgroup"
    yield top
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = top / controllers / path.lstrip("/")
        yield from (folder for folder in (group, *group.parents) if top in folder.parents)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _numbers(path: Path, pattern: str = r"-?\d+") -> list[int]:
    return [int(number) for number in re.findall(pattern, _read(path))]


class JobServer:
    """A pipe of tokens that Ninja and Make both draw from, as GNU Make defines it."""

    def __init__(self, jobs: int) -> None:
        self.fds = read, write = os.pipe()
        fifo = f"/proc/{os.getpid()}/fd/{read}"
        # Make turns the shared end non-blocking, so we wait on an end of our own.
        self._ours = os.open(fifo, os.O_RDONLY)
        self.give(jobs)
        # Ninja takes only a fifo, on which Make 4.3 aborts. But Make reads no options after
        # "--" and Ninja obeys the last, so one value serves both, however they are nested.
        self.makeflags = f"-j{jobs} --jobserver-fds={read},{write} -- --jobserver-auth=fifo:{fifo}"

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
