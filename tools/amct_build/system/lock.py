"""Let only one build of a tree run at a time."""

import errno
import fcntl
import functools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path

from . import files, process

# How cluster and network file systems say that they have no locks of a kind.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_TAKEN = (errno.EAGAIN, errno.EACCES)
_POLL_SECONDS = 0.1


def tag_of(home: Path) -> str:
    """Return the tag of the processes that build in a folder. A copy of it has another."""
    status = home.stat()
    return f"{status.st_dev}-{status.st_ino}"


@contextmanager
def locked(path: Path, home: Path, scratch: Path, say: Callable[[str], None]) -> Iterator[int]:
    """Hold the lock file of the builds in `home`. Yield the file system's time, in ns.

    The file names its holder, and is emptied when the holder lets go.
    """

    @functools.cache  # said once
    def say_waiting() -> None:
        say(f"waiting for another build of {home} to finish")

    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        tag = tag_of(home)
        with path.open("a+b", buffering=0) as lock, ExitStack() as held:
            if not _take_lock(lock, say_waiting):
                held.enter_context(_lock_on_this_machine(tag, say_waiting))
                where = f"the file system of {home} has no locks"
                say(f"{where}, so do not build there from two machines at once")
            # A build that holds another kind of lock does not keep us out by itself.
            while _holder_is_alive(lock, tag):
                say_waiting()
                time.sleep(_POLL_SECONDS)
            status = os.fstat(lock.fileno())
            if not _is_still_at(path, status):  # `clean` took it away while we waited
                continue
            _sign(lock, tag)
            if status.st_size:  # the last holder was killed, and its compilers may live on
                process.end_tagged(tag)
                files.remove(scratch)
            os.utime(lock.fileno())
            try:
                yield os.fstat(lock.fileno()).st_ctime_ns
            except BaseException:
                process.end_tagged(tag)
                raise
            finally:
                lock.truncate(0)
            return


def is_held_by_ancestor(path: Path) -> bool:
    """Tell whether the build that has the lock started this process, and so waits for it."""
    holder = path.read_bytes().partition(b" ")[0] if path.is_file() else b""
    pid = str(os.getppid())
    while holder and pid not in ("0", holder.decode()):
        pid = (_status_of(pid) or ["", "0"])[1]
    return bool(holder) and pid != "0"


def _is_still_at(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), status)
    except FileNotFoundError:
        return False


def _take_lock(lock: FileIO, say_waiting: Callable[[], None]) -> bool:
    """Take the first kind of lock that the file system has. False if it has none."""
    for take in (fcntl.flock, fcntl.lockf):
        try:
            try:
                take(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in _TAKEN:
                    raise
                say_waiting()
                take(lock, fcntl.LOCK_EX)
            return True
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    return False


@contextmanager
def _lock_on_this_machine(tag: str, say_waiting: Callable[[], None]) -> Iterator[None]:
    """Only one process can have an abstract socket's name, and the kernel frees it on any exit."""
    import socket

    with socket.socket(socket.AF_UNIX) as holder:
        while True:
            try:
                holder.bind(f"\0ops_build-{tag}")
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            say_waiting()
            time.sleep(_POLL_SECONDS)
        yield


def _sign(lock: FileIO, tag: str) -> None:
    lock.truncate(0)
    try:
        lock.write(_signature(str(os.getpid()), tag) or b"?")
    except OSError:  # `clean` has to work on a full disk, and this needs no space
        lock.truncate(1)


def _holder_is_alive(lock: FileIO, tag: str) -> bool:
    signature = os.pread(lock.fileno(), 200, 0)
    pid = signature.partition(b" ")[0]
    if not pid.isdigit() or int(pid) == os.getpid():
        return False
    return signature == _signature(pid.decode(), tag)


def _signature(pid: str, tag: str) -> bytes:
    """Return what tells a live process from a later one with its id, or nothing if it ended."""
    fields = _status_of(pid)
    if not fields or fields[0] in "ZX":
        return b""
    return f"{pid} {fields[19]} {tag}".encode()


def _status_of(pid: str) -> list[str]:
    """Return the fields after its name: its state, its parent and, at 19, the time of its start."""
    try:
        return Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []
