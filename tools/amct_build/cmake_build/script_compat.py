"""What worked under the shell script, which built each operator in `<op>/build`.

A project may write into that folder by its name, so it is there during a build. A project may also
reach its sources from that folder, as `-I../include` does. It is then built in a *view*: a folder
that seems to be `<op>/build`, among links to the tree.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..cache.steps import Step
from ..cache.trace_log import NOTHING
from ..cache.watch import Watch
from ..model import Job, Tree
from ..system import files

_VIEW = ".view"
_COMMENT = re.compile(r"^[ \t]*#.*", re.M)
# -I../include, -Wl,--version-script=../v.map or ${CMAKE_BINARY_DIR}/../x
_CLIMB = re.compile(r"(-[IL]|-Wl,\S*[=,])\.\./|(CMAKE|PROJECT)_BINARY_DIR\}/\.\.")
# COMMAND cp ../x .
_CLIMB_IN_COMMAND = re.compile(r"(COMMAND|_options|_FLAGS)\b[^()]*[\s\"=@]\.\./")


@contextlib.contextmanager
def old_build_folders(jobs: Iterable[Job]) -> Iterator[None]:
    """Have each `<op>/build` exist. Those that were made for this, and stay empty, go again."""
    made = []
    for folder in {job.operator.folder / "build" for job in jobs}:
        with contextlib.suppress(OSError):  # it is there already, or the tree is read-only
            folder.mkdir()
            made.append(folder)
    try:
        yield
    finally:
        for folder in made:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _was_built_in_its_folder(job: Job) -> bool:
    operator = job.operator
    return operator.source == operator.folder and not operator.is_root_project


def seems_to_climb(job: Job, cmake_text: str, *, is_watched: bool = True) -> bool:
    """Whether a CMake file looks as if it leaves the build folder. A needless view does no harm."""
    text = _COMMENT.sub("", cmake_text)
    climbs = _CLIMB.search(text) or (not is_watched and _CLIMB_IN_COMMAND.search(text))
    return bool(climbs) and _was_built_in_its_folder(job)


def has_climbed(job: Job, watch: Watch, tree: Tree) -> bool:
    """Whether the build looked above its folder for what would be there under the script."""
    if not _was_built_in_its_folder(job):
        return False
    build = os.path.realpath(tree.build)
    above = {f"{build}/{job.variant}/": job.operator.folder, f"{build}/": tree.root}
    own = os.path.realpath(job.folder)
    for path, state in (*watch.first_states.items(), *watch.old_states.items()):
        if not path.startswith(f"{build}/") or files.is_inside(path, own):
            continue
        start = next(filter(path.startswith, above))
        meant = above[start] / path.removeprefix(start)
        if path in watch.old_states:
            is_meant = meant.parent.is_dir()
        else:  # git looks for a .git in each folder above, and finds the tree's in any case
            is_meant = state == NOTHING and meant.exists() and meant != tree.home / ".git"
        if is_meant:
            return True
    return False


def view_build_dir(job: Job) -> Path:
    return job.folder / _VIEW / "tree" / job.operator.name / "build"


def lay_out_view(job: Job, tree: Tree) -> None:
    view_build_dir(job).mkdir(parents=True, exist_ok=True)
    for view, real in _levels(job, tree).items():
        for name in os.listdir(real) if os.access(real, os.R_OK) else ():
            if real / name not in tree.outputs and not os.path.lexists(view / name):
                (view / name).symlink_to(real / name)


def facts_through_view(job: Job, tree: Tree, steps: Mapping[str, Step]) -> list[str]:
    """A path that is absent from the view is absent from the tree, and may yet appear there."""
    levels = {os.path.realpath(view): real for view, real in _levels(job, tree).items()}
    build_dir = os.path.realpath(view_build_dir(job))
    facts = set()
    for step in steps.values():
        facts |= {f"names:{levels[folder]}" for folder in step.listed if folder in levels}
        for path in step.misses:
            view = next((view for view in levels if files.is_inside(path, view)), None)
            if view and not files.is_inside(path, build_dir):
                facts.add(f"exists:{levels[view]}{path.removeprefix(view)}")
    return sorted(facts)


def _levels(job: Job, tree: Tree) -> dict[Path, Path]:
    """Each folder of the view and the one that it stands for, the deepest first."""
    views = view_build_dir(job).parents
    return {views[0]: job.operator.folder, views[1]: tree.root, views[2]: tree.root.parent}
