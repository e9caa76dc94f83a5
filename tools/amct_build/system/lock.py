"""One build of a tree at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..model import Note, Report, Tree
from . import files, process


def tag_of(tree: Tree) -> str:
    """What marks the processes of this tree's builds. A copy of the tree has another."""
    status = tree.home.stat()
    return f"{status.st_dev}-{status.st_ino}"


@contextmanager
def locked(tree: Tree, report: Report) -> Iterator[int]:
    """Hold the tree's build folder. Gives the file system's time, in ns, when it was taken."""
    path = tree.private / "lock"
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b", buffering=0) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                report(Note(f"waiting for another build of {tree.root} to finish"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            status = os.fstat(lock.fileno())
            if status.st_nlink == 0:  # `clean` took it away while we waited
                continue
            if status.st_size:  # the last holder was killed, and its compilers may live on
                process.end_tagged(tag_of(tree))
                files.remove(tree.scratch)
            lock.truncate(1)
            os.utime(lock.fileno())
            try:
                yield os.fstat(lock.fileno()).st_ctime_ns
            except BaseException:
                process.end_tagged(tag_of(tree))
                raise
            finally:
                lock.truncate(0)
            return
