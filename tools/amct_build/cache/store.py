"""Keep results by their keys, in a folder that any number of checkouts and processes share.

There are no locks. A result appears by one rename and never changes, and a reader checks its own
copy, so whatever goes wrong in between is a miss.
"""

import contextlib
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..action import RESULT_FOLDER, ActionResult
from ..system import files
from ..system.digests import Digests
from ..tracing.fingerprints import Fingerprints
from . import results

_log = logging.getLogger(__name__)

_FULLEST = 0.95  # of the limit, after a trim; else each build would have to trim again
_TEMPORARY = "tmp"  # the folder of the results that are being added or removed
_TEMPORARY_LIFE_SECONDS = 24 * 3600
_KEY_FOLDER = re.compile("[0-9a-f]{64}")  # a SHA-256


class Store:
    def __init__(self, folder: Path | None, limit: int) -> None:
        self.folder = folder or files.default_cache_folder()
        self.digests_file = self.folder / "digests"
        self.problem: OSError | None = None  # why it cannot be written
        self.has_grown = False
        self._results = self.folder / "results-1"
        # Each result adds its size as a line, so that `trim` rarely has to measure all of them.
        self._sizes_file = self._results / "sizes"
        self._limit = limit

    def find(self, key: Mapping[str, str], fingerprints: Fingerprints) -> ActionResult | None:
        for folder in _children(self._results / files.hash_value(key)):
            result = results.load(folder, key)
            changes = results.changes_since(result, key, fingerprints) if result else ["its record"]
            if not changes:
                return result
            _log.debug(f"the cached {folder} does not fit: {results.describe(changes)}")
        return None

    def restore(self, result: ActionResult, folder: Path, digests: Digests) -> ActionResult | None:
        """Copy a result into an action's folder, and check it. None if it is damaged or gone."""
        with contextlib.suppress(OSError):
            copy = _copy(result, folder / RESULT_FOLDER)
            if results.is_whole(copy, digests):
                _mark_as_used(result)
                return copy
        files.remove(folder / RESULT_FOLDER)
        if not results.is_whole(result, digests):  # else it would hide the one that replaces it
            self._drop(result.folder)
        return None

    def lend(self, key: Mapping[str, str], fingerprints: Fingerprints) -> ActionResult | None:
        """Find a result that is too large to copy, and check it in place. It may go at any time."""
        result = self.find(key, fingerprints)
        if result and not results.is_whole(result, fingerprints.digests):
            self._drop(result.folder)
            return None
        if result:
            _mark_as_used(result)
        return result

    def has_room(self, size: int) -> bool:
        return size <= self._limit and files.can_write(self.folder)

    def add(self, result: ActionResult, *, link: bool = False) -> ActionResult | None:
        """Keep a copy of a result, and return it. If the store cannot be written, note why.

        `link` is for a result whose files nobody will change: they need not be copied.
        """
        if not results.may_be_shared(result) or _size(result.folder) > self._limit:
            return None
        home = self._results / results.name_in_store(result)
        temporary = self._new_temporary()
        try:
            if self.folder == files.default_cache_folder():
                files.make_default_cache_folder()
            _copy(result, temporary, link=link)
            self._drop(home)
            self.has_grown = True
            with contextlib.suppress(OSError):  # without the file, `trim` measures
                sizes = os.open(self._sizes_file, os.O_WRONLY | os.O_APPEND)
                with open(sizes, "w") as stream:
                    print(_size(temporary), file=stream)
            # Losing a race here means that another process kept this result, or is trimming.
            with contextlib.suppress(OSError):
                home.parent.mkdir(exist_ok=True)
                return result._replace(folder=temporary.rename(home))
        except OSError as error:
            self.problem = error
        finally:
            with contextlib.suppress(OSError):
                files.remove(temporary)
        return None

    def move_in(self, result: ActionResult, folder: Path, digests: Digests) -> ActionResult:
        """Add a result, and remove its action's folder. If it is not added, its files are lost."""
        stored = self.add(result, link=True)
        files.remove(folder)
        if not stored:
            return result._replace(inputs={}, digests={})
        # This spares hashing them again. It comes last, as removing a link changes the ctime.
        with contextlib.suppress(OSError):  # another process may have trimmed the store
            for name, digest in stored.digests.items():
                digests.note(stored.path(name), digest)
        return stored

    def trim(self) -> None:
        """Drop the results that were used longest ago, if the store is over its size limit."""
        if not self.has_grown:
            return
        digests_size = 0
        with contextlib.suppress(OSError):
            digests_size = self.digests_file.stat().st_size  # it lies in the store too
        for temporary in _children(self._results / _TEMPORARY):
            with contextlib.suppress(OSError):
                if time.time() - temporary.stat().st_mtime > _TEMPORARY_LIFE_SECONDS:
                    files.remove(temporary)
        with contextlib.suppress(OSError, ValueError):
            if digests_size + sum(map(int, self._sizes_file.read_text().split())) <= self._limit:
                return
        kept = self._drop_down_to(self._limit * _FULLEST - digests_size)
        with contextlib.suppress(OSError):
            files.write_atomically(self._sizes_file, f"{kept}\n".encode())

    def _drop_down_to(self, limit: float) -> int:
        """Keep the results that were used last. Return their size."""
        by_use = []
        for folder in self._all():
            with contextlib.suppress(OSError):
                by_use.append((folder.stat().st_mtime_ns, _size(folder), folder))
        total = kept = 0
        for _, size, folder in sorted(by_use, reverse=True):
            total += size
            if total <= limit:
                kept = total
            else:
                _log.debug(f"the cached {folder} is dropped: the cache is full")
                self._drop(folder)
        return kept

    def _all(self) -> Iterator[Path]:
        for key in _children(self._results):
            if _KEY_FOLDER.fullmatch(key.name):
                yield from _children(key)

    def _new_temporary(self) -> Path:
        return self._results / _TEMPORARY / os.urandom(12).hex()

    def _drop(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            files.remove(folder.rename(self._new_temporary()))
            folder.parent.rmdir()


def _copy(result: ActionResult, folder: Path, *, link: bool = False) -> ActionResult:
    copy = result._replace(folder=files.fresh_folder(folder))
    executables = set(result.executables)
    for name in result.digests:
        files.copy(result.path(name), copy.path(name), link=link)
        with contextlib.suppress(PermissionError):  # some mounts have one mode for all files
            copy.path(name).chmod(0o755 if name in executables else 0o644)
    results.save(copy)
    return copy


def _mark_as_used(result: ActionResult) -> None:
    with contextlib.suppress(OSError):
        os.utime(result.folder)


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _size(folder: Path) -> int:
    return sum(map(os.path.getsize, files.walk(folder)))
