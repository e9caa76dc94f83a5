"""Have staging/ hold the new wheel's files while setup.py runs, as the script does.

They are copies, since setup.py may change them. Afterwards staging/ is as it was, because it is to
change only when a whole build succeeds.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..model import Tree
from ..staged import ASIDE, TEMPORARY, names_in, our_tops, tops_of
from ..system import atomic, files, signals


@contextlib.contextmanager
def staged_for_now(tree: Tree, sources: Mapping[str, Path]) -> Iterator[dict[str, str]]:
    """Stage the sources, which are by their names in the wheel. Yield the copies' digests."""
    staging = tree.root / "staging"
    if not sources or not files.can_write(staging):  # an installed tree may be read-only
        yield {}
        return
    tops = {tree.package, *tops_of(sources)}
    last = our_tops(tree, staging, tops)
    undo = contextlib.ExitStack()
    try:
        with signals.held():
            _move_aside(staging, last, undo)
        # Should we be killed, the next build knows from this that it may replace the folder.
        files.write_atomically(staging / tree.package / TEMPORARY, b"")
        (staging / tree.package / "__init__.py").touch()
        for name, path in sources.items():
            files.copy(path, staging / name)
        names = (name for top in tops for name in names_in(staging, top))
        yield {name: files.hash_file(staging / name) for name in names}
    finally:
        with signals.held():
            undo.close()


def _move_aside(staging: Path, tops: set[str], undo: contextlib.ExitStack) -> None:
    if not staging.exists():
        undo.callback(files.remove, staging)
    aside = files.fresh_folder(staging / ASIDE)
    undo.callback(files.remove, aside)
    for top in tops:
        atomic.move(staging / top, aside / top)
        undo.callback(os.rename, aside / top, staging / top)
    undo.callback(_remove_all_but, staging, set(os.listdir(staging)))


def _remove_all_but(folder: Path, names: set[str]) -> None:
    for name in set(os.listdir(folder)) - names:
        files.remove(folder / name)
