"""List the files that one operator may ship, by their names in a wheel for one SOC."""

import functools
import logging
import os
import posixpath
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..action import ActionResult, Actions
from ..errors import TreeError
from ..generated import GeneratedFiles
from ..model import Job, Member, Operator, Tree
from ..system import files, git
from . import patterns
from .binaries import read_binary

_log = logging.getLogger(__name__)


class Sources(NamedTuple):
    """Where the wheel's files are taken from."""

    tree: Tree
    generated: GeneratedFiles
    actions: Actions


class File(NamedTuple):
    path: Path
    origin: str  # where users would look for it
    is_built: bool = False


def files_of(
    job: Job, variant: Sequence[Job], sources: Sources, declared: Collection[str] = ()
) -> dict[str, File]:
    """List what a fresh clone's build would leave to ship, with what git ignores still among it.

    `variant` are all jobs for its SOC and environment. `declared` may name dot files.
    """
    operator = job.operator
    result = job.result or ActionResult(job.folder, {}, {}, {})
    found = _without_other_builds(source_files(operator, declared), job, variant, sources)
    found |= _written_into_packages(job, result, variant, sources.tree.root)
    for name, file in _built_files(job, result, found):
        if name in found:
            _check_no_clash(job, found[name], file, sources)
        found[name] = file
    return found


def source_files(operator: Operator, declared: Collection[str] = ()) -> dict[str, File]:
    """List what is now in an operator's package folders."""
    found = {}
    for package, folder in operator.packages.items():
        for name in _names_in_package(operator, package, declared):
            path = folder / name
            found[f"{operator.wheel_folder}{package}/{name}"] = File(path, str(path))
    return found


def member_of(name: str, file: File, operator: str, actions: Actions) -> Member:
    path, origin, is_built = file
    if not os.path.isfile(path):
        raise TreeError(f"{path.name} {_what_is_wrong(path)}", where=path, fix="mend or remove it")
    if not name.isprintable() or "\\" in name:
        problem = f"a wheel cannot hold the name {name!a}"
        raise TreeError(problem, where=os.path.dirname(origin), fix="rename the file")
    digest, status = actions.digest(path), path.stat()
    binary = None if files.is_python_or_text(name) else read_binary(path, origin, actions)
    executable = bool(binary or status.st_mode & 0o100)
    member = Member(name, path, digest, status.st_size, executable, binary)
    return member._replace(operator=operator, origin=origin, is_built=is_built)


def _names_in_package(operator: Operator, package: str, declared: Collection[str]) -> list[str]:
    folder, settings = operator.packages[package], operator.settings
    start = len(str(folder)) + 1
    in_wheel = f"{operator.wheel_folder}{package}/"

    def skip(found: os.DirEntry[str]) -> bool:
        name = found.path[start:]
        if files.is_hidden_or_leftover(found.name):
            is_declared = in_wheel + name in declared and not files.is_leftover(found.name)
            if not is_declared and not patterns.asks_for_hidden(settings.include, found.name):
                return True
        return patterns.matches(settings.exclude, name, package)

    return [path[start:] for path in files.walk(folder, skip)] if folder.is_dir() else []


def is_included(operator: Operator, name: str) -> bool:
    """Tell whether `include` asks for a package's file, given by its name in the wheel."""
    package, _, rest = name.removeprefix(operator.wheel_folder).partition("/")
    return patterns.matches(operator.settings.include, rest, package)


def is_excluded(job: Job, name: str, package: str = "") -> bool:
    return patterns.matches(job.operator.settings.exclude, name, package)


def _without_other_builds(
    found: dict[str, File], job: Job, variant: Sequence[Job], sources: Sources
) -> dict[str, File]:
    """Drop the unedited, untracked files that only other builds wrote, as for another SOC."""
    if not sources.generated:
        return found
    root = sources.tree.root
    ours = {name for other in variant if other.result for name in other.result.tree_changes}
    real = {name: real_path(file.origin) for name, file in found.items()}
    generated = {name: path for name, path in real.items() if sources.generated.get(path)}
    kept = dict(found)
    others = {}
    for name, path in generated.items():
        if os.path.relpath(path, root) in ours:
            kept[name] = found[name]._replace(is_built=True)
        elif not is_included(job.operator, name):
            others[name] = path
    tracked = git.tracked(others.values())
    for name, path in others.items():
        if path not in tracked:
            _log.debug(f"{job.label}: {name} does not ship, as another build wrote it")
            del kept[name]
    return kept


def real_path(path: str) -> str:
    """Resolve the links on the way to a file, as the tracer does, but not the file's own."""
    folder, name = os.path.split(path)
    return f"{_real_folder(folder)}/{name}"


_real_folder = functools.cache(os.path.realpath)


def _written_into_packages(
    job: Job, own: ActionResult, variant: Sequence[Job], root: Path
) -> Iterator[tuple[str, File]]:
    """Take the results' own copies, since a build for another SOC may have written them anew."""
    others = (other.result for other in variant if other is not job)
    writers = [other for other in others if other and other.tree_changes]
    for package, folder in job.operator.packages.items():
        in_tree = f"tree/{os.path.relpath(folder.resolve(), root)}"
        parts = [*((other, in_tree) for other in writers), (own, f"package/{package}")]
        for result, part in parts:
            for name in result.names(part):
                is_hidden = any(map(files.is_hidden_or_leftover, name.split("/")))
                if not is_hidden and not is_excluded(job, name, package):
                    file = File(result.path(f"{part}/{name}"), str(folder / name), True)
                    yield f"{job.operator.wheel_folder}{package}/{name}", file


def _check_no_clash(job: Job, source: File, built: File, sources: Sources) -> None:
    """Refuse a source file with a built file's name, unless it is a copy or git ignores it."""
    if sources.actions.digest(source.path) == sources.actions.digest(built.path):
        return
    if source.is_built or not git.ignored([source.origin], sources.tree.home):
        name = source.path.name
        raise TreeError(
            f"{name} is both a source file of {job.operator.name} and made by its build",
            where=source.origin,
            fix="remove the source file, or rename one of them",
        )


def _built_files(job: Job, result: ActionResult, found: dict[str, File]) -> list[tuple[str, File]]:
    built = []
    for folder in job.operator.library_folders:
        libraries = {name: name for name in result.names("lib")}
        # One copy would do for the loader, but not for a package that opens it by the other name.
        for alias, name in job.info.aliases.items():
            if _is_named_by_python(alias, folder, found):
                libraries[alias] = name
        for name, kept_as in libraries.items():
            if not is_excluded(job, name):
                file = File(result.path(f"lib/{kept_as}"), str(job.folder / name), True)
                built.append((f"{folder}/{name}", file))
    for folder in job.operator.install_folders:
        for name in result.names("install"):
            if not is_excluded(job, name):
                path = result.path(f"install/{name}")
                built.append((posixpath.normpath(f"{folder}/{name}"), File(path, str(path), True)))
    return built


def _is_named_by_python(library: str, folder: str, found: dict[str, File]) -> bool:
    names = (name for name in found if name.endswith(".py") and files.is_inside(name, folder))
    paths = filter(os.path.isfile, (found[name].path for name in names))
    return any(os.fsencode(library) in path.read_bytes() for path in paths)


def _what_is_wrong(path: Path) -> str:
    if not path.is_symlink():
        return "is not an ordinary file"
    try:
        path.stat()
    except FileNotFoundError:
        return "is a dangling link"
    except OSError:
        pass
    return "is a link that goes round in a loop"
