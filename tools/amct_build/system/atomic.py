"""Put finished files and folders in their places: all of them, or none."""

import contextlib
import errno
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..errors import file_errors
from . import files

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def put_in_place(new_files: Mapping[Path, Path]) -> None:
    """Swap each new file with what is at its destination, and all back again if one fails."""
    with contextlib.ExitStack() as tidy, contextlib.ExitStack() as undo:
        for target, new_file in new_files.items():
            with file_errors(target):
                for parent in reversed([p for p in target.parents if not p.exists()]):
                    parent.mkdir()
                    undo.callback(parent.rmdir)
                near = _beside(new_file, target, tidy)
                if os.path.lexists(target):
                    _swap(near, target)
                    undo.callback(_swap, near, target)
                else:
                    near.rename(target)
                    undo.callback(target.rename, near)
        undo.pop_all()


def _beside(new_file: Path, target: Path, tidy: contextlib.ExitStack) -> Path:
    """Return the new file, or a copy of it, from where it can be renamed to `target`."""
    probe = target.with_name(f".{target.name}.tmp")
    files.remove(probe)
    try:
        # Bind mounts share a device number, so only trying tells.
        os.rename(new_file.with_name("nothing"), probe)
    except OSError as error:
        if error.errno != errno.EXDEV:
            return new_file
    for leftover in (probe, probe.with_name(f"{probe.name}.old")):
        tidy.callback(files.remove, leftover)
    for path in map(Path, files.walk(new_file) if new_file.is_dir() else [new_file]):
        files.copy(path, probe / path.relative_to(new_file))
    return probe


def _swap(one: Path, other: Path) -> None:
    aside = one.with_name(f"{one.name}.old")
    if one.is_file() and other.is_file():
        files.copy(other, aside, link=True)
    elif _exchange(one, other):
        return
    else:  # on NFS or an old C library, the folder is missing for a moment
        move(other, aside)
    one.replace(other)
    aside.rename(one)


def move(source: Path, target: Path) -> None:
    try:
        source.rename(target)
    except OSError as error:
        # overlayfs renames no folder of a lower layer, such as one that a Dockerfile's RUN made.
        if error.errno != errno.EXDEV:
            raise
        shutil.move(source, target)


def _exchange(one: Path, other: Path) -> bool:
    import ctypes

    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(
        rename and not rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)
    )
