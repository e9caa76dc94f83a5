"""Read the list of the system's libraries that ldconfig writes for the loader."""

import os
import struct
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

PATH = "/etc/ld.so.cache"

# glibc's sysdeps/generic/dl-cache.h. Before 2.32, a list in an older format comes first.
_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("=20sL24x")  # the magic, and the number of entries
_ENTRY = struct.Struct("=lLL4xQ")  # flags, the offsets of the name and the path, and hardware bits


def read_entries(path: str = PATH) -> Mapping[str, list[str]] | None:
    """Return each name's entries, the preferred one first. Return None for an unknown format."""
    try:
        data = Path(path).read_bytes()
        data = data[data.index(_MAGIC) :]
        end = _HEADER.size + _HEADER.unpack_from(data)[1] * _ENTRY.size

        def text_at(offset: int) -> str:
            return os.fsdecode(data[offset : data.index(0, offset)])

        entries = defaultdict(list)
        for flags, name, library, hardware in _ENTRY.iter_unpack(data[_HEADER.size : end]):
            entries[text_at(name)].append(f"{text_at(library)} {flags} {hardware}")
    except (OSError, ValueError, struct.error):
        return None
    return dict(entries)
