"""Kept results. The build folder holds an operator's last one, and the cache holds many.

Both are entries of one format, judged by the same facts.
"""

import contextlib
import json
import logging
import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..model import Entry, Facts
from ..system import files
from .changes import has_changed_users_files
from .digests import DigestCache
from .inputs import UNSETTLED, Observer, describe, differences
from .relocation import other_readings

_log = logging.getLogger(__name__)

_FORMAT = 5
_RECORD = "entry"
# Most facts are on installed files, and the same for many operators. In a file of their own, they
# are read and checked once for all the entries that have that file's digest.
_COMMON_FACTS = "common-facts"
# CMake looks among its modules for <project>Compatibility.cmake, so no two operators share that.
_NAMED_AFTER_PROJECT = "Compatibility.cmake"
_DRAFT_LIFE_SECONDS = 24 * 3600
_KEY_FOLDER = re.compile("[0-9a-f]{64}")  # a SHA-256


def load_entry(folder: Path) -> Entry | None:
    record = files.read_record(folder / _RECORD)
    if not isinstance(record, list) or record[:1] != [_FORMAT]:
        return None
    entry = Entry(folder, *record[1:])
    return None if any({"", ".."} & set(name.split("/")) for name in entry.digests) else entry


def save_entry(entry: Entry) -> None:
    files.write_record(entry.folder / _RECORD, [_FORMAT, *entry[1:]])


def with_files(entry: Entry, contents: Mapping[str, bytes], digests: DigestCache) -> Entry:
    """The entry, with these files written into it."""
    added = {}
    for name, data in contents.items():
        files.write_atomically(entry.path(name), data)
        added[name] = digests.digest(entry.path(name), ours=True)
    return entry._replace(digests={**entry.digests, **added})


def with_facts(entry: Entry, users: Facts, common: Facts, observer: Observer) -> Entry:
    own = dict(users)
    shared = {}
    for fact, value in common.items():
        if value == UNSETTLED or fact.endswith(_NAMED_AFTER_PROJECT) or fact.startswith("words:"):
            own[fact] = value
        else:
            shared[fact] = value
    packed = zlib.compress(json.dumps(shared).encode(), 1)
    entry = with_files(entry, {_COMMON_FACTS: packed}, observer.digests)
    executables = [name for name in entry.digests if entry.path(name).stat().st_mode & 0o100]
    is_local = entry.is_local or has_changed_users_files(own)
    tree = observer.roots.folders["tree"]
    return entry._replace(reads=own, tree=tree, executables=executables, is_local=is_local)


def changes_since(entry: Entry, key: Facts, observer: Observer) -> list[str]:
    """The facts of an entry that no longer hold. Those that cost least to check come first."""
    changes = [] if entry.key == key else differences(entry.key, key)
    changes += observer.changed(entry.reads)
    changes = changes or other_readings(entry.reads, entry.tree, observer)
    changes = changes or _common_changes(entry, observer)
    return list(dict.fromkeys(changes))


def common_facts(entry: Entry) -> Facts:
    facts: Facts = json.loads(zlib.decompress(entry.path(_COMMON_FACTS).read_bytes()))
    return facts


def _common_changes(entry: Entry, observer: Observer) -> list[str]:
    digest = entry.digests[_COMMON_FACTS]
    if digest not in observer.changes_by_digest:
        try:
            facts = common_facts(entry)
        except (OSError, zlib.error):  # zlib has a checksum of its own
            return ["tool:its last result"]
        observer.changes_by_digest[digest] = observer.changed(facts)
    return observer.changes_by_digest[digest]


def is_whole(entry: Entry, digests: DigestCache) -> bool:
    return all(
        digests.digest(entry.path(name), ours=True) == digest
        for name, digest in entry.digests.items()
    )


def _copy(entry: Entry, folder: Path, *, link: bool = False) -> Entry:
    twin = entry._replace(folder=files.fresh_folder(folder))
    executables = set(entry.executables)
    for name in entry.digests:
        files.copy(entry.path(name), twin.path(name), link=link)
        with contextlib.suppress(PermissionError):  # some mounts have one mode for all files
            twin.path(name).chmod(0o755 if name in executables else 0o644)
    save_entry(twin)
    return twin


class Store:
    """Entries by content, for any number of checkouts and processes.

    There are no locks. An entry appears by one rename and never changes, and a reader checks its
    own copy, so whatever goes wrong in between is a miss.
    """

    def __init__(self, folder: Path | None, limit: int) -> None:
        self.folder = folder or files.default_cache_folder()
        self.problem: OSError | None = None
        self.digests_file = self.folder / "digests"
        self._entries = self.folder / "results-1"  # each entry states its own format
        self._limit = limit
        self.has_grown = False

    def find(self, key: Facts, observer: Observer) -> Entry | None:
        for folder in _children(self._entries / files.hash_value(key)):
            entry = load_entry(folder)
            changes = changes_since(entry, key, observer) if entry else ["tool:its format"]
            if not changes:
                return entry
            _log.debug(f"the cached {folder} does not fit: {describe(changes)}")
        return None

    def restore(self, entry: Entry, folder: Path, digests: DigestCache) -> Entry | None:
        """A checked copy of `entry` in `folder`, or None if it is damaged or gone."""
        with contextlib.suppress(OSError):
            twin = _copy(entry, folder)
            if is_whole(twin, digests):
                with contextlib.suppress(OSError):
                    os.utime(entry.folder)
                return twin
        files.remove(folder)
        if not is_whole(entry, digests):  # else it would hide the entry that replaces it
            self._drop(entry.folder)
        return None

    def lend(self, key: Facts, observer: Observer) -> Entry | None:
        """An entry that is too large to copy, checked where it lies. It may go at any time."""
        entry = self.find(key, observer)
        if not entry:
            return None
        if not is_whole(entry, observer.digests):
            self._drop(entry.folder)
            return None
        with contextlib.suppress(OSError):
            os.utime(entry.folder)
        return entry

    def has_room(self, size: int) -> bool:
        return size <= self._limit and not self.problem and files.can_write(self.folder)

    def add(self, entry: Entry, *, link: bool = False) -> Entry | None:
        """Keep a copy of `entry`. A cache that cannot be written is noted, and fails nothing.

        `link` is for an entry whose files nobody will change: they need not be copied.
        """
        is_fit = not entry.uncacheable_reason and UNSETTLED not in entry.reads.values()
        if not is_fit or entry.is_local or _size(entry.folder) > self._limit:
            return None
        facts = [entry.reads, entry.digests[_COMMON_FACTS]]
        home = self._entries / files.hash_value(entry.key) / files.hash_value(facts)
        draft = self._new_draft()
        try:
            if self.folder == files.default_cache_folder():
                files.make_default_cache_folder()
            _copy(entry, draft, link=link)
            self._drop(home)
            self.has_grown = True
            # Losing a race here means that another process kept this result, or is trimming.
            with contextlib.suppress(OSError):
                home.parent.mkdir(exist_ok=True)
                return entry._replace(folder=draft.rename(home))
        except OSError as error:
            self.problem = error
        finally:
            with contextlib.suppress(OSError):
                files.remove(draft)
        return None

    def trim(self) -> None:
        """Drop the entries that were used longest ago, down to the size bound."""
        if not self.has_grown:
            return
        entries = []
        for folder in self._all():
            with contextlib.suppress(OSError):
                entries.append((folder.stat().st_mtime_ns, _size(folder), folder))
        total = 0
        for _, size, folder in sorted(entries, reverse=True):
            total += size
            if total > self._limit:
                _log.debug(f"the cached {folder} is dropped: the cache is full")
                self._drop(folder)
        for draft in _children(self._entries / "drafts"):
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > _DRAFT_LIFE_SECONDS:
                    files.remove(draft)

    def _all(self) -> Iterator[Path]:
        for key in _children(self._entries):
            if _KEY_FOLDER.fullmatch(key.name):
                yield from _children(key)

    def _new_draft(self) -> Path:
        return self._entries / "drafts" / os.urandom(12).hex()

    def _drop(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            files.remove(folder.rename(self._new_draft()))
            folder.parent.rmdir()


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _size(folder: Path) -> int:
    return sum(map(os.path.getsize, files.walk(folder)))
