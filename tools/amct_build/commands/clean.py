"""`ops_build clean`: remove what builds wrote, and nothing of the user's. dist/ stays."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from .. import staged
from ..action import MARKER, RESULT_FOLDER
from ..generated import list_file
from ..model import Report, Tree
from ..pipeline import Request, lock_tree
from ..system import files
from ..toolchain.cann import find_toolkits
from ..toolchain.python import find_socs
from ..wheel import editable
from .clangd import own_database


def clean(request: Request, report: Report, *, every_soc: bool) -> list[Path]:
    """Remove the chosen SOCs' build folders or, with `every_soc`, all of them and staging/."""
    tree, settings = request.tree, request.settings
    socs = settings.socs
    if not every_soc:
        socs = find_socs(settings, lambda: find_toolkits(settings.cann, os.uname().machine)[-1])
    names = [soc.name for soc in socs]
    with lock_tree(tree, report):
        folders = [
            path for path in _build_folders(tree, names) if every_soc or _soc_of(path) in names
        ]
        removed = [*folders, *(_shared_outputs(tree) if every_soc else ())]
        for path in removed:
            files.remove(path)
        if every_soc:
            _empty_private_folder(tree)
    if tree.has_back_end and every_soc and not list_file(tree.workspace).exists():
        files.remove(tree.build / ".gitignore")
    for folder in (*{path.parent for path in folders}, tree.private, tree.build, tree.staging):
        with contextlib.suppress(OSError):  # it holds something that stays
            folder.rmdir()
    return removed


def _build_folders(tree: Tree, socs: Collection[str]) -> list[Path]:
    """Find ours by their names or by our files in them, as build/ may hold the user's too."""
    operators = {operator.name for operator in tree.operators}

    def is_ours(folder: Path) -> bool:
        is_marked = (folder / MARKER).is_file() or (folder / RESULT_FOLDER / "entry").is_file()
        return is_marked or (_soc_of(folder) in socs and folder.name in operators)

    return sorted(filter(is_ours, tree.build.glob("[!.]*/*")))


def _shared_outputs(tree: Tree) -> list[Path]:
    database = own_database(tree)
    names = [*sorted(staged.our_tops(tree, tree.staging)), staged.LIST, staged.ASIDE]
    paths = [database, *(tree.staging / name for name in names), *editable.built_paths(tree)]
    return [path for path in paths if path and os.path.lexists(path)]


def _empty_private_folder(tree: Tree) -> None:
    for path in set(tree.private.iterdir()) - {list_file(tree.workspace), tree.lock_file}:
        files.remove(path)
    # Last, and by itself: NFS keeps an open file in its folder, under another name.
    tree.lock_file.unlink()


def _soc_of(folder: Path) -> str:
    """Return the SOC of build/<soc>/<operator> or build/<soc>-<environment>/<operator>."""
    return folder.parent.name.partition("-")[0]
