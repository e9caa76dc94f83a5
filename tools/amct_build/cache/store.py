"""Kept results. The build folder holds an operator's last one, and the cache holds many.

Both are entries of one format, judged by the same facts.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..system import files
from .digests import DigestCache
from .inputs import Facts, Observer, differences

_FORMAT = 1
_RECORD = "entry"
_DRAFT_LIFE_SECONDS = 24 * 3600


class Entry(NamedTuple):
    folder: Path
    key: Facts  # known before the build
    reads: Facts  # reported by the build
    digests: Mapping[str, str]  # of the files that it made
    notes: Mapping[str, Any]

    def path(self, name: str) -> Path:
        return self.folder / "files" / name

    def names(self, part: str) -> list[str]:
        """The files below `part`, named from there."""
        return [name[len(part) + 1 :] for name in self.digests if name.startswith(f"{part}/")]

    def changes(self, key: Facts, observer: Observer) -> list[str]:
        """The facts that no longer hold."""
        stale = [] if self.key == key else differences(self.key, key)
        return list(dict.fromkeys([*stale, *observer.changed(self.reads)]))

    def is_whole(self, digest_cache: DigestCache) -> bool:
        return all(
            digest_cache.digest(self.path(n), ours=True) == d for n, d in self.digests.items()
        )

    def copy_to(self, folder: Path) -> "Entry":
        twin = self._replace(folder=files.fresh_folder(folder))
        for name in self.digests:
            files.copy(self.path(name), twin.path(name))
        twin.save()
        return twin

    def save(self) -> None:
        files.write_record(self.folder / _RECORD, [_FORMAT, *self[1:]])


def load_entry(folder: Path) -> Entry | None:
    record = files.read_record(folder / _RECORD)
    if not isinstance(record, list) or record[:1] != [_FORMAT]:
        return None
    entry = Entry(folder, *record[1:])
    return None if any({"", ".."} & set(name.split("/")) for name in entry.digests) else entry


def gather(
    folder: Path, made: Mapping[str, Path], digest_cache: DigestCache, *, link: bool
) -> Entry:
    """An unsaved entry of the files in `made`."""
    entry = Entry(files.fresh_folder(folder), {}, {}, {}, {})
    for name, path in made.items():
        files.copy(path, entry.path(name), link=link)
    return entry._replace(
        digests={n: digest_cache.digest(entry.path(n), ours=True) for n in sorted(made)}
    )


def default_cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "ops_build").absolute()


class Cache:
    """Entries by content, for any number of checkouts and processes.

    There are no locks. An entry appears by one rename and never changes, and a reader checks its
    own copy, so whatever goes wrong in between is a miss.
    """

    def __init__(self, folder: Path | None, limit: int) -> None:
        self.folder = folder or default_cache_folder()
        self.problem: OSError | None = None
        self._entries = self.folder / f"results-{_FORMAT}"
        self._limit = limit
        self._grew = False

    def find(self, key: Facts, observer: Observer) -> Entry | None:
        for folder in _children(self._entries / files.hash_value(key)):
            entry = load_entry(folder)
            if entry and not entry.changes(key, observer):
                return entry
        return None

    def restore(self, entry: Entry, folder: Path, digest_cache: DigestCache) -> Entry | None:
        """A checked copy of `entry` in `folder`, or None if it is damaged or gone."""
        with contextlib.suppress(OSError):
            twin = entry.copy_to(folder)
            if twin.is_whole(digest_cache):
                with contextlib.suppress(OSError):
                    os.utime(entry.folder)
                return twin
        files.remove(folder)
        return None

    def add(self, entry: Entry) -> None:
        """Keep a copy of `entry`. A cache that cannot be written is noted, and fails nothing."""
        if _size(entry.folder) > self._limit:
            return
        home = self._entries / files.hash_value(entry.key) / files.hash_value(entry.reads)
        draft = self._new_draft()
        try:
            entry.copy_to(draft)
            self._drop(home)
            # Losing a race here means that another process kept this result, or is trimming.
            with contextlib.suppress(OSError):
                home.parent.mkdir(exist_ok=True)
                draft.rename(home)
            self._grew = True
        except OSError as error:
            self.problem = error
        finally:
            with contextlib.suppress(OSError):
                files.remove(draft)

    def trim(self) -> None:
        """Drop the entries that were used longest ago, down to the size bound."""
        if not self._grew:
            return
        entries = []
        for folder in self._all():
            with contextlib.suppress(OSError):
                entries.append((folder.stat().st_mtime_ns, _size(folder), folder))
        total = 0
        for _, size, folder in sorted(entries, reverse=True):
            total += size
            if total > self._limit:
                self._drop(folder)
        for draft in _children(self._entries / "drafts"):
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > _DRAFT_LIFE_SECONDS:
                    files.remove(draft)

    def _all(self) -> Iterator[Path]:
        for key in _children(self._entries):
            if re.fullmatch("[0-9a-f]{64}", key.name):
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
