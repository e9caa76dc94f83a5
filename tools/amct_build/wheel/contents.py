"""List the files that one operator may ship, by their names in a wheel for one SOC."""

import functools
import logging
import os
import posixpath
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cache.caches import Caches
from ..cache.digests import DigestCache
from ..errors import TreeError
from ..model import Entry, Job, Member, Operator
from ..system import files, git
from . import patterns

_log = logging.getLogger(__name__)


class File(NamedTuple):
    path: Path
    origin: str  # where users would look for it
    is_built: bool = False


def files_of(
    job: Job, variant: Sequence[Job], caches: Caches, declared: Collection[str] = ()
) -> dict[str, File]:
    """List what a fresh clone's build would leave to ship, with what git ignores still among it.

    `variant` are all jobs for its SOC and environment. `declared` may name dot files.
    """
    operator = job.operator
    entry = job.entry or Entry(job.folder, {}, {}, {})
    found = _without_other_builds(source_files(operator, declared), job, variant, caches)
    found |= _written_into_packages(job, entry, variant, caches.tree.root)
    for name, file in _built_files(job, entry, found):
        if name in found:
            _check_no_doubt(job, found[name], file, caches)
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


def member_of(name: str, file: File, operator: str, digests: DigestCache) -> Member:
    path, origin, is_built = file
    if not os.path.isfile(path):
        raise TreeError(f"{path.name} {_what_is_wrong(path)}", where=path, fix="mend or remove it")
    if not name.isprintable() or "\\" in name:
        problem = f"a wheel cannot hold the name {name!a}"
        raise TreeError(problem, where=os.path.dirname(origin), fix="rename the file")
    digest, status = digests.digest(path), path.stat()
    binary = None if files.is_python_or_text(name) else digests.binary(path, origin, digest)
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
    found: dict[str, File], job: Job, variant: Sequence[Job], caches: Caches
) -> dict[str, File]:
    """Drop the unedited, untracked files that only other builds wrote, as for another SOC."""
    if not caches.generated:
        return found
    root = caches.tree.root
    ours = {name for other in variant if other.entry for name in other.entry.tree_changes}
    real = {name: real_place(file.origin) for name, file in found.items()}
    generated = {name: path for name, path in real.items() if caches.generated.get(path)}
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


def real_place(path: str) -> str:
    """Resolve the links on the way to a file, as the tracer does, but not the file's own."""
    folder, name = os.path.split(path)
    return f"{_real_folder(folder)}/{name}"


_real_folder = functools.cache(os.path.realpath)


def _written_into_packages(
    job: Job, entry: Entry, variant: Sequence[Job], root: Path
) -> Iterator[tuple[str, File]]:
    """Take the results' own copies, since a build for another SOC may have written them anew."""
    others = (other.entry for other in variant if other is not job)
    entries = [other for other in others if other and other.tree_changes]
    for package, folder in job.operator.packages.items():
        in_tree = f"tree/{os.path.relpath(folder.resolve(), root)}"
        parts = [*((other, in_tree) for other in entries), (entry, f"package/{package}")]
        for result, part in parts:
            for name in result.names(part):
                is_hidden = any(map(files.is_hidden_or_leftover, name.split("/")))
                if not is_hidden and not is_excluded(job, name, package):
                    file = File(result.path(f"{part}/{name}"), str(folder / name), True)
                    yield f"{job.operator.wheel_folder}{package}/{name}", file


def _check_no_doubt(job: Job, source: File, built: File, caches: Caches) -> None:
    """A copy of the built file leaves no doubt which is meant. Nor does an ignored leftover."""
    if caches.digests.digest(source.path) == caches.digests.digest(built.path):
        return
    if source.is_built or not git.ignored([source.origin], caches.tree.home):
        name = source.path.name
        raise TreeError(
            f"{name} is both a source file of {job.operator.name} and made by its build",
            where=source.origin,
            fix="remove the source file, or rename one of them",
        )


def _built_files(job: Job, entry: Entry, sources: dict[str, File]) -> list[tuple[str, File]]:
    built = []
    for folder in job.operator.library_folders:
        libraries = {name: name for name in entry.names("lib")}
        # One copy would do for the loader, but not for a package that opens it by the other name.
        for alias, name in entry.aliases.items():
            if _is_named_by_python(alias, folder, sources):
                libraries[alias] = name
        for name, kept_as in libraries.items():
            if not is_excluded(job, name):
                file = File(entry.path(f"lib/{kept_as}"), str(job.folder / name), True)
                built.append((f"{folder}/{name}", file))
    for folder in job.operator.install_folders:
        for name in entry.names("install"):
            if not is_excluded(job, name):
                path = entry.path(f"install/{name}")
                built.append((posixpath.normpath(f"{folder}/{name}"), File(path, str(path), True)))
    return built


def _is_named_by_python(library: str, folder: str, sources: dict[str, File]) -> bool:
    names = (name for name in sources if name.endswith(".py") and files.is_inside(name, folder))
    paths = filter(os.path.isfile, (sources[name].path for name in names))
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
