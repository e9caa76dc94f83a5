"""What one run works out and the next need not: file digests, and answers keyed by digests."""

import os
import stat
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..model import Binary
from ..system import elf, files

ABSENT = "absent"
FOLDER = "folder"
LINK_TO = "link to "

_FORMAT = 1
_DIGEST_LENGTH = 64
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
_SPARE_ENTRIES = 5000


def signature(status: os.stat_result) -> str:
    """Changes whenever the file does: `touch` can set the mtime back, but not the ctime."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def mark_of(path: str) -> str:
    """Stays the same while a file does. A hard link or a move changes the ctime, so not that."""
    try:
        status = os.lstat(path)
    except OSError:
        return ""
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


class DigestCache:
    def __init__(
        self, path: Path | None = None, shared: Path | None = None, *, forget: bool = False
    ) -> None:
        """A new checkout starts from the `shared` file, and need not hash all of torch again."""
        self._path = path
        self._shared = shared
        places = [] if forget else filter(None, [path, shared])
        kept = next(filter(None, map(files.read_record, places)), None)
        self._known: dict[str, Any] = (
            kept[1] if isinstance(kept, list) and kept[0] == _FORMAT else {}
        )
        self._used: set[str] = set()
        self._hashing: dict[str, threading.Lock] = {}
        self._dirty = False

    def digest(self, path: Path | str, *, ours: bool = False) -> str:
        """A file's SHA-256, or ABSENT or FOLDER. `ours`: nobody else can be writing it."""
        name = str(path)
        try:
            status = os.stat(name)
        except (OSError, ValueError):
            return ABSENT
        return self.digest_of(name, status, ours=ours)

    def digest_of(self, name: str, status: os.stat_result, *, ours: bool = False) -> str:
        """`digest`, for a caller that has just asked for the file's status."""
        self._used.add(name)
        mark = signature(status)
        if known := self._recall(name, mark):
            return known
        if not stat.S_ISREG(status.st_mode):
            return FOLDER if stat.S_ISDIR(status.st_mode) else ABSENT
        # Builds that end together all ask for torch's large libraries. One of them hashes each.
        with self._hashing.setdefault(name, threading.Lock()):
            return self._recall(name, mark) or self._hash(name, status, ours=ours)

    def fingerprint(self, path: str) -> str:
        """Say what is at a path, with no link followed. A program's digest starts with x."""
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                return LINK_TO + os.readlink(path)
            if not stat.S_ISREG(status.st_mode):
                return FOLDER if stat.S_ISDIR(status.st_mode) else "other"
            digest = self.digest_of(path, status)
        except PermissionError:
            return "unreadable"
        except OSError:
            return ABSENT
        return f"x{digest}" if status.st_mode & stat.S_IXUSR else digest

    def earlier_fingerprint(self, path: str, state: str) -> str:
        """Give a file's fingerprint for a state that the tracer logged, or "" if it is unknown."""
        digest = self._recall(path, state[1:])
        return f"x{digest}" if digest and state.startswith("x") else digest

    def _recall(self, name: str, mark: str) -> str:
        known: str = self._known.get(name, "")
        return known[:_DIGEST_LENGTH] if known[_DIGEST_LENGTH:] == mark else ""

    def _hash(self, name: str, status: os.stat_result, *, ours: bool) -> str:
        # A second write within the clock tick of the first would leave the same signature.
        tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
        settled = time.time_ns() - status.st_ctime_ns > tick
        digest = files.hash_file(name)
        if settled or ours:
            self._known[name] = digest + signature(status)
            self._dirty = True
        return digest

    def note(self, path: Path, digest: str) -> None:
        """Take the digest of a file that we have just written."""
        self._known[str(path)] = digest + signature(path.stat())
        self._used.add(str(path))
        self._dirty = True

    def answer(self, question: object, work_out: Callable[[], object]) -> Any:
        """The result of `work_out`, which JSON must hold and `question` must determine."""
        key = files.hash_value(question)
        self._used.add(key)
        if key not in self._known:
            self._known[key] = work_out()
            self._dirty = True
        return self._known[key]

    def binary(self, path: Path, name: str, digest: str) -> Binary | None:
        """`elf.read_binary`, which is slow to import and to run, once for each content."""
        question = ["binary", digest, os.path.basename(name), self.digest(elf.__file__)]
        fields = self.answer(question, lambda: elf.read_binary(path, name))
        return Binary(*fields) if fields else None

    def share(self, tree: Path) -> None:
        """Leave the digests of the files outside the tree that this run has used."""
        names = (name for name in self._used if name.startswith("/") and name in self._known)
        known = {name: self._known[name] for name in names if not files.is_inside(name, tree)}
        if self._shared:
            files.write_record(self._shared, [_FORMAT, known])

    def save(self) -> None:
        if self._path and self._dirty:
            known = dict(self._known)
            if len(known) > 2 * len(self._used) + _SPARE_ENTRIES:
                known = {key: value for key, value in known.items() if key in self._used}
            files.write_record(self._path, [_FORMAT, known])
