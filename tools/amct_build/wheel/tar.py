"""Members of a tar archive that are the same at any time, and for any user."""

import tarfile

from ..system.clock import timestamp


def header(name: str, size: int, mode: int = 0) -> tarfile.TarInfo:
    info = tarfile.TarInfo(name)
    info.size = size
    info.mtime = timestamp()
    info.mode = 0o755 if mode & 0o100 else 0o644
    return info
