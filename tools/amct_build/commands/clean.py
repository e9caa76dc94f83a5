"""`ops_build clean`: remove what builds wrote, and nothing of the user's. dist/ stays."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from ..cache.digests import DigestCache
from ..cache.generated import list_file
from ..cmake_build.switching import label_of
from ..model import Report, Tree
from ..pipeline import Request
from ..system import files, staged
from ..system.lock import lock_file, locked
from ..toolchain.cann import find_toolkit
from ..toolchain.python import find_socs
from ..wheel import editable
from ..wheel.pack import own_compile_commands


def clean(request: Request, report: Report, *, every_soc: bool) -> list[Path]:
    """Remove the chosen SOCs' build folders or, with `every_soc`, all of them and staging/."""
    tree, settings = request.tree, request.settings
    socs = settings.socs
    if not every_soc:
        socs = find_socs(settings, lambda: find_toolkit(os.uname().machine))
    names = [soc.name for soc in socs]
    with locked(tree, report):
        folders = [
            path for path in _build_folders(tree, names) if every_soc or _soc_of(path) in names
        ]
        removed = [*folders, *(_shared_outputs(tree) if every_soc else ())]
        for path in removed:
            files.remove(path)
        if every_soc:
            _empty_private_folder(tree)
    for folder in (*{path.parent for path in folders}, tree.private, tree.build, tree.staging):
        with contextlib.suppress(OSError):  # it holds something that stays
            folder.rmdir()
    return removed


def _build_folders(tree: Tree, socs: Collection[str]) -> list[Path]:
    """Find ours by their names or by our files in them, as build/ may hold the user's too."""
    operators = {operator.name for operator in tree.operators}

    def is_ours(folder: Path) -> bool:
        is_marked = label_of(folder).is_file() or (folder / ".result/entry").is_file()
        return is_marked or (_soc_of(folder) in socs and folder.name in operators)

    return sorted(filter(is_ours, tree.build.glob("[!.]*/*")))


def _shared_outputs(tree: Tree) -> list[Path]:
    database = own_compile_commands(tree, DigestCache())
    names = [*sorted(staged.our_tops(tree, tree.staging)), staged.LIST, staged.ASIDE]
    paths = [database, *(tree.staging / name for name in names), *editable.built_paths(tree)]
    return [path for path in paths if path and os.path.lexists(path)]


def _empty_private_folder(tree: Tree) -> None:
    for path in set(tree.private.iterdir()) - {list_file(tree), lock_file(tree)}:
        files.remove(path)
    # Last, and by itself: NFS keeps an open file in its folder, under another name.
    lock_file(tree).unlink()


def _soc_of(folder: Path) -> str:
    """Of build/<soc>/<operator> or build/<soc>-<environment>/<operator>."""
    return folder.parent.name.partition("-")[0]
