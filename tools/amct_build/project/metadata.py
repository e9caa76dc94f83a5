"""The wheel's metadata: from the tree's `[project]`, else its `setup.py`, else the defaults.

Reading it takes longer than an idle build may, so it is kept like an operator's result.
"""

import re
from pathlib import Path

from ..cache.store import Cache, Entry, load_entry
from ..errors import TreeError
from ..model import PACKAGE, Metadata, Toolchain, Tree
from ..system import files

_SOURCES = ("pyproject.toml", "setup.py", "setup.cfg")
_DEFAULT = f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: 1.0.0\n".encode()


def read_metadata(
    tree: Tree, toolchain: Toolchain, cache: Cache, *, clean: bool = False
) -> Metadata:
    observer = toolchain.observer
    key = {fact: observer[fact] for fact in (f"file:{{tree}}/{name}" for name in _SOURCES)}
    key["tool:metadata"] = observer[f"folder:{Path(__file__).parent}"]
    key["tool:Python"] = toolchain.identity["tool:Python"]
    folder = tree.private / "metadata"
    entry = None if clean else load_entry(folder)
    if entry and (entry.changes(key, observer) or not entry.is_whole(observer.digest_cache)):
        entry = None
    if not entry and not clean and (cached := cache.find(key, observer)):
        entry = cache.restore(cached, folder, observer.digest_cache)
    if entry:
        return _parse({name: entry.path(name).read_bytes() for name in entry.digests}, tree)

    from .metadata_sources import read_sources

    made, facts = read_sources(tree, toolchain)
    metadata = _parse(made or {"METADATA": _DEFAULT}, tree)
    files.remove(folder)
    if facts is not None:
        entry = Entry(folder, key, {fact: observer[fact] for fact in sorted(facts)}, {}, {})
        for name, data in metadata.files.items():
            files.write_atomically(entry.path(name), data)
        entry = entry._replace(
            digests={name: files.hash_file(entry.path(name)) for name in metadata.files}
        )
        entry.save()
        cache.add(entry)
    return metadata


def _parse(made: dict[str, bytes], tree: Tree) -> Metadata:
    name, version = (
        re.search(rf"^{field}: *(\S+)", made["METADATA"].decode(), re.MULTILINE)
        for field in ("Name", "Version")
    )
    if not name or not version or name[1] == "UNKNOWN":
        raise TreeError("the tree's metadata has no name or no version", where=tree.root)
    return Metadata(re.sub(r"[-_.]+", "_", name[1]).lower(), version[1], made)
