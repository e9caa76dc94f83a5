"""Hash files, and remember each hash for as long as the file's stat signature stays the same."""

import os
import stat
import threading
import time
from pathlib import Path

from . import files

# Fingerprints of what is not a file.
ABSENT = "absent"
FOLDER = "folder"
LINK_TO = "link to "

_FORMAT = 2
_DIGEST_LENGTH = 64
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


def signature(status: os.stat_result) -> str:
    """Return a text that changes whenever the file does. `touch` cannot set the ctime back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def signature_of(path: Path | str) -> str:
    try:
        return signature(os.stat(path))
    except OSError:
        return ABSENT


def weak_signature(path: str) -> str:
    """Return a signature without the ctime, which a hard link or a move changes."""
    try:
        status = os.lstat(path)
    except OSError:
        return ABSENT
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


class Digests:
    def __init__(self, *records: Path) -> None:
        """Start from the first of the files that `save` has written, if there is one."""
        kept = next(filter(None, map(files.read_record, records)), None)
        is_usable = isinstance(kept, list) and kept[0] == _FORMAT
        self._known: dict[str, str] = kept[1] if kept and is_usable else {}
        self._outdated: dict[tuple[str, str], str] = {}  # by path and signature, since this run
        self._used: set[str] = set()
        self._hashing: dict[str, threading.Lock] = {}
        self._has_changed = False

    def digest(self, path: Path | str, *, ours: bool = False) -> str:
        """Return a file's SHA-256, ABSENT or FOLDER. `ours`: nobody else can be writing it."""
        name = str(path)
        try:
            status = os.stat(name)
        except (OSError, ValueError):
            return ABSENT
        return self._digest(name, status, ours=ours)

    def fingerprint(self, path: str) -> str:
        """Say what is at a path, with no link followed. A program's digest starts with x."""
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                return LINK_TO + os.readlink(path)
            if not stat.S_ISREG(status.st_mode):
                return FOLDER if stat.S_ISDIR(status.st_mode) else "other"
            digest = self._digest(path, status)
        except PermissionError:
            return "unreadable"
        except OSError:
            return ABSENT
        return f"x{digest}" if status.st_mode & stat.S_IXUSR else digest

    def earlier_fingerprint(self, path: str, state: str) -> str:
        """Return a file's fingerprint for a state that the tracer logged, or "" if unknown."""
        digest = self._recall(path, state[1:]) or self._outdated.get((path, state[1:]), "")
        return f"x{digest}" if digest and state.startswith("x") else digest

    def note(self, path: Path, digest: str) -> None:
        """Remember the digest of a file that we have just written."""
        self._known[str(path)] = digest + signature(path.stat())
        self._used.add(str(path))
        self._has_changed = True

    def save(self, record: Path) -> None:
        if self._has_changed:
            known = files.without_surplus(self._known, self._used)
            files.write_record(record, [_FORMAT, known])

    def save_installed(self, record: Path, tree: Path) -> None:
        """Save the digests that this run used outside the tree, for other checkouts."""
        names = (name for name in self._used if not files.is_inside(name, tree))
        known = {name: self._known[name] for name in names if name in self._known}
        files.write_record(record, [_FORMAT, known])

    def _digest(self, name: str, status: os.stat_result, *, ours: bool = False) -> str:
        self._used.add(name)
        now = signature(status)
        if known := self._recall(name, now):
            return known
        if not stat.S_ISREG(status.st_mode):
            return FOLDER if stat.S_ISDIR(status.st_mode) else ABSENT
        # Builds that end together all ask for torch's large libraries. One of them hashes each.
        with self._hashing.setdefault(name, threading.Lock()):
            return self._recall(name, now) or self._hash(name, status, ours=ours)

    def _recall(self, name: str, wanted_signature: str) -> str:
        known = self._known.get(name, "")
        return known[:_DIGEST_LENGTH] if known[_DIGEST_LENGTH:] == wanted_signature else ""

    def _hash(self, name: str, status: os.stat_result, *, ours: bool) -> str:
        # A second write within the clock tick of the first would leave the same signature.
        tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
        is_settled = time.time_ns() - status.st_ctime_ns > tick
        digest = files.hash_file(name)
        if old := self._known.get(name):
            self._outdated[name, old[_DIGEST_LENGTH:]] = old[:_DIGEST_LENGTH]
        if is_settled or ours:
            self._known[name] = digest + signature(status)
            self._has_changed = True
        return digest
