"""`ops_build clean`: remove what builds wrote, and nothing of the user's. dist/ stays.

build/ may hold the user's own files, so a folder goes only if it has a log or a result of ours.
"""

import contextlib
import os
from pathlib import Path

from ..model import COMPILE_COMMANDS, Report
from ..pipeline import Request
from ..system import files
from ..system.lock import locked
from ..toolchain.cann import find_toolkit
from ..toolchain.python import find_socs
from ..wheel import editable
from ..wheel.pack import staged_names


def clean(request: Request, report: Report, *, every_soc: bool) -> list[Path]:
    """Remove the chosen SOCs' build folders or, with `every_soc`, all of them and staging/."""
    tree, socs = request.tree, None
    if not every_soc:
        chosen = find_socs(request.settings, lambda: find_toolkit(os.uname().machine))
        socs = [soc.name for soc in chosen]
    with locked(tree, report):
        marks = [*tree.build.glob("[!.]*/*/build.log"), *tree.build.glob("[!.]*/*/.result")]
        folders = {mark.parent for mark in marks if socs is None or _soc_of(mark) in socs}
        staged = [tree.staging / name for name in sorted({*tree.import_names, *staged_names(tree)})]
        staged += editable.built_paths(tree)
        shared = [tree.build / COMPILE_COMMANDS, *staged] if socs is None else []
        removed = [*sorted(folders), *filter(Path.exists, shared)]
        for path in removed:
            files.remove(path)
        if socs is None:
            files.remove(tree.private)
    for folder in (*{folder.parent for folder in folders}, tree.build, tree.staging):
        with contextlib.suppress(OSError):  # it holds something of the user's
            folder.rmdir()
    return removed


def _soc_of(mark: Path) -> str:
    """Of a file in build/<soc>/<operator>/ or build/<soc>-<environment>/<operator>/."""
    return mark.parts[-3].partition("-")[0]
