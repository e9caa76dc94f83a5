"""Support what worked under the shell script, which built each operator in `<op>/build`.

A project may write into that folder by its name, so it is there during a build. A project may also
reach its sources from that folder, as `-I../include` does. It is then built in a *view*: a folder
that seems to be `<op>/build`, among links to the tree.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..action import Input, Kind, Observed
from ..errors import BuildError
from ..model import Job
from ..system import files, git
from .cmake_files import code_read
from .context import IN_VIEW, Build

_SETUPTOOLS_FOLDER = re.compile(r".*/build/(lib|temp)\.linux-[^/]+/")  # build/lib.linux-x86_64-3.9/
# -I../include, -Wl,--version-script=../v.map or ${CMAKE_BINARY_DIR}/../x
_CLIMB = re.compile(r"(-[IL]|-Wl,\S*[=,])\.\./|(CMAKE|PROJECT)_BINARY_DIR\}/\.\.")
# COMMAND cp ../x .
_CLIMB_IN_COMMAND = re.compile(r"(COMMAND|_options|_FLAGS)\b[^()]*[\s\"=@]\.\./")


@contextlib.contextmanager
def old_build_folders(jobs: Iterable[Job]) -> Iterator[None]:
    """Create each `<op>/build`. Afterwards, remove those of the new ones that are still empty."""
    created = []
    for folder in {job.operator.folder / "build" for job in jobs if not job.operator.has_back_end}:
        with contextlib.suppress(OSError):  # it is there already, or the tree is read-only
            folder.mkdir()
            created.append(folder)
    try:
        yield
    finally:
        for folder in created:
            with contextlib.suppress(OSError):
                folder.rmdir()


def lay_out_folders(build: Build) -> None:
    """Empty the old build folders before a clean build, and make the view if there is to be one."""
    if not build.sandbox.is_incremental:
        _empty_old_build_folders(build)
    for view, real in _levels(build).items():
        build.folder.mkdir(parents=True, exist_ok=True)
        for name in os.listdir(real) if os.access(real, os.R_OK) else ():
            if real / name not in build.context.tree.outputs and not os.path.lexists(view / name):
                (view / name).symlink_to(real / name)


def seems_to_climb(job: Job, code: str, *, is_traced: bool = True) -> bool:
    """Tell whether CMake code seems to leave the build folder. A needless view does no harm."""
    climbs = _CLIMB.search(code) or (not is_traced and _CLIMB_IN_COMMAND.search(code))
    return bool(climbs) and _was_built_in_its_folder(job)


def has_climbed(build: Build, observed: Observed) -> bool:
    """Tell whether the build looked above its folder for what would be there under the script."""
    job, tree = build.job, build.context.tree
    if not _was_built_in_its_folder(job):
        return False
    top = os.path.realpath(tree.build)
    above = {f"{top}/{job.variant}/": job.operator.folder, f"{top}/": tree.root}
    own = os.path.realpath(job.folder)
    for path in (*observed.absent, *observed.modified):
        if not path.startswith(f"{top}/") or files.is_inside(path, own):
            continue
        start = next(filter(path.startswith, above))
        meant = above[start] / path.removeprefix(start)
        if path in observed.modified:
            is_meant = meant.parent.is_dir()
        else:  # git looks for a .git in each folder above, and finds the tree's in any case
            is_meant = meant.exists() and meant != tree.home / ".git"
        if is_meant:
            return True
    return False


def declare_inputs_through_view(build: Build, observed: Observed) -> None:
    """Declare the tree's folders that were listed in the view, and its paths that were absent."""
    levels = {
        os.path.realpath(view): os.path.realpath(real) for view, real in _levels(build).items()
    }
    own = os.path.realpath(build.folder)
    for view in levels.keys() & observed.listed:
        build.sandbox.declare_input(Input(Kind.LISTING, levels[view]))
    for path in observed.absent if levels else ():
        view = next((view for view in levels if files.is_inside(path, view)), "")
        if view and not files.is_inside(path, own):
            build.sandbox.declare_input(Input(Kind.EXISTS, levels[view] + path.removeprefix(view)))


def refuse_use_of_neighbours(build: Build, observed: Observed, *, has_failed: bool) -> None:
    """Refuse a build that used another operator's build folder, as it could under the script."""
    job = build.job
    code = "" if build.sandbox.is_traced else code_read(job.operator, observed, is_traced=False)
    # A build that failed may have found nothing there.
    used = observed.queried if has_failed else observed.read
    for other in build.context.tree.operators:
        if other.name == job.operator.name or not other.has_build:
            continue
        starts = (
            f"{other.folder.resolve()}/build/",
            f"{job.folder.resolve().parent}/{other.name}/",
        )
        paths = {path for path in used if path.startswith(starts)}
        if paths - git.tracked(paths) or f"/{other.name}/build/" in code:
            raise BuildError(
                f"{job.operator.name} reads {other.name}/build/, which may be missing or out of "
                "date: operators are built side by side",
                where=job.operator.folder,
                log=job.log,
                fix=f"compile the sources that it needs of {other.name} in its own CMakeLists.txt",
            )


def _empty_old_build_folders(build: Build) -> None:
    """Remove our builds' files from <op>/build/, which the script emptied, and from setuptools'.

    setuptools does not look at headers, so it would take an old extension for up to date.
    """
    operator, generated = build.job.operator, build.context.generated
    own = f"{operator.folder.resolve()}/build/"
    by_folder = defaultdict(set)
    for path in generated.written_by(operator.name):
        if path.startswith(own) and not operator.is_root_project:
            by_folder[own].add(path)
        elif found := _SETUPTOOLS_FOLDER.match(path):
            by_folder[found[0]].add(path)
    for paths in by_folder.values():
        present = set(filter(os.path.lexists, paths))
        if all(map(generated.get, present)) and not git.tracked(present):
            files.remove_outputs(present)


def _was_built_in_its_folder(job: Job) -> bool:
    operator = job.operator
    return operator.source == operator.folder and not operator.is_root_project


def _levels(build: Build) -> dict[Path, Path]:
    """Return each folder of the view with the one that it stands for, the deepest first."""
    if IN_VIEW not in build.workarounds:
        return {}
    views, root = build.folder.parents, build.context.tree.root
    return {views[0]: build.job.operator.folder, views[1]: root, views[2]: root.parent}
