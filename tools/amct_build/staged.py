"""Tell what builds left in a staging/ folder from what the user keeps there."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from .errors import TreeError
from .model import DEFAULT_PACKAGE, PROJECT_RUNTIME, Tree
from .system import files

_SIGN = b'"""Made by ops_build.'  # a package is ours if its _start.py begins with this
TEMPORARY = ".ops_build-draft"  # in a package that is staged only for setup.py to see
ASIDE = ".ops_build-last"  # in staging/: the last wheel's files, while setup.py runs
LIST = ".ops_build"  # in staging/: the names of our files outside such packages
LAST_WHEEL = "last-wheel"  # in the private folder: the record that wheel/pack.py keeps


def tops_of(names: Iterable[str]) -> set[str]:
    """Return the packages and files at the top of a wheel with these names."""
    return {name.partition("/")[0] for name in names}


def our_tops(tree: Tree, staging: Path, wanted: Collection[str] = ()) -> set[str]:
    """Return the packages and files that builds left. Refuse a file of the user's in `wanted`."""
    last = files.read_record(tree.private / LAST_WHEEL) or {}
    listed = {*last.get("staged", ()), *(files.read_record(staging / LIST) or ())}
    ours = set()
    for top in sorted({*tops_of(listed), *tree.import_names, *wanted}):
        if not os.path.lexists(staging / top):
            continue
        users = set() if _is_signed(staging / top) else names_in(staging, top) - listed
        if not users:
            ours.add(top)
        elif top in wanted:
            raise TreeError(
                f"staging/{min(users)} is in the way, and no build of this tree wrote it",
                where=staging / top,
                fix=f"move staging/{top} elsewhere: each build replaces it whole",
            )
    return ours


def note_as_ours(staging: Path, names: Collection[str]) -> None:
    """List those of the staged files that do not show by themselves that they are ours."""
    unsigned = {top for top in tops_of(names) if not _is_signed(staging / top)}
    listed = sorted(name for name in names if name.partition("/")[0] in unsigned)
    if not listed:
        files.remove(staging / LIST)
    elif files.read_record(staging / LIST) != listed:
        files.write_record(staging / LIST, listed)


def names_in(staging: Path, top: str) -> set[str]:
    """Return the files of one package, or the one file, as a wheel would name them."""
    if not (staging / top).is_dir():
        return {top} if os.path.lexists(staging / top) else set()
    start = len(str(staging)) + 1
    paths = files.walk(staging / top, lambda entry: entry.name == "__pycache__")
    return {path[start:] for path in paths}


def _is_signed(package: Path) -> bool:
    if package.name == DEFAULT_PACKAGE:  # the script, which signed nothing, staged this one too
        return True
    if (package / TEMPORARY).is_file():
        return True
    starts = (package / "_start.py", package / PROJECT_RUNTIME / "_start.py")
    return any(start.read_bytes().startswith(_SIGN) for start in starts if start.is_file())
