"""Write a .tar.gz archive whose bytes are the same at any time, and for any user."""

import contextlib
import gzip
import tarfile
from collections.abc import Iterator
from pathlib import Path

from ..system.clock import timestamp


@contextlib.contextmanager
def new_archive(path: Path, level: int) -> Iterator[tarfile.TarFile]:
    with (
        gzip.GzipFile(path, "wb", compresslevel=level, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        yield archive


def header(name: str, size: int, mode: int = 0) -> tarfile.TarInfo:
    info = tarfile.TarInfo(name)
    info.size = size
    info.mtime = timestamp()
    info.mode = 0o755 if mode & 0o100 else 0o644
    return info
