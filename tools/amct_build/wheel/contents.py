"""The files that one operator ships, by their names in a wheel for one SOC."""

import os
import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ..cache.digests import DigestCache
from ..errors import TreeError
from ..model import Entry, Job, Member
from ..system import files


class File(NamedTuple):
    path: Path
    origin: str  # where users would look for it
    is_built: bool = False


def members_of(job: Job, digests: DigestCache) -> list[Member]:
    operator = job.operator
    entry = job.entry or Entry(job.folder, {}, {}, {})
    found: dict[str, File] = {}
    for package, folder in operator.packages.items():
        for name, file in _package_files(job, entry, package, folder):
            found[f"{operator.wheel_folder}{package}/{name}"] = file
    for name, file in _built_files(job, entry, found):
        # A build that copies its library into the package leaves no doubt which is meant.
        if name in found and digests.digest(found[name].path) != digests.digest(file.path):
            raise TreeError(
                f"{posixpath.basename(name)} is both a source file of {operator.name} and made by "
                "its build",
                where=found[name].origin,
                fix="remove the source file, or rename one of them",
            )
        found[name] = file

    return [member_of(name, file, job, digests) for name, file in found.items()]


def member_of(name: str, file: File, job: Job, digests: DigestCache) -> Member:
    path, origin, is_built = file
    if not name.isprintable() or "\\" in name:
        problem = f"a wheel cannot hold the name {name!a}"
        raise TreeError(problem, where=os.path.dirname(origin), fix="rename the file")
    digest, status = digests.digest(path), path.stat()
    binary = None if files.is_python_or_text(name) else digests.binary(path, origin, digest)
    executable = bool(binary or status.st_mode & 0o100)
    member = Member(name, path, digest, status.st_size, executable, binary)
    return member._replace(operator=job.operator.name, origin=origin, is_built=is_built)


def _package_files(
    job: Job, entry: Entry, package: str, folder: Path
) -> Iterator[tuple[str, File]]:
    """Those in its folder, then those that the build left there."""
    start = len(str(folder)) + 1

    def skip(found: os.DirEntry[str]) -> bool:
        return files.is_hidden_or_leftover(found.name) or is_excluded(
            job, found.path[start:], package
        )

    for text in files.walk(folder, skip) if folder.is_dir() else ():
        path = Path(text)
        if not os.path.isfile(path):
            problem = f"{path.name} {_what_is_wrong(path)}"
            raise TreeError(problem, where=path, fix="mend or remove it")
        yield text[start:], File(path, text)
    for name in entry.names(f"package/{package}"):
        if not is_excluded(job, name, package):
            yield name, File(entry.path(f"package/{package}/{name}"), str(folder / name), True)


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
    return any(os.fsencode(library) in sources[name].path.read_bytes() for name in names)


def is_excluded(job: Job, name: str, package: str = "") -> bool:
    """As in .gitignore, a pattern may name a folder, and one with no / matches at any depth."""
    patterns = job.operator.settings.exclude
    if not patterns:
        return False
    parts = name.split("/")
    starts = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
    for given in patterns:
        pattern = given.removeprefix("./").rstrip("/")
        candidates = parts
        if "/" in pattern:
            candidates = [*starts, *(f"{package}/{start}" for start in starts if package)]
        spellings = {pattern.lstrip("/"), pattern.replace("**/", "").lstrip("/")}
        if any(fnmatchcase(text, spelling) for text in candidates for spelling in spellings):
            return True
    return False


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
