"""Keep the libraries of editable installs up to date.

An install reads a folder of its own, such as staging/.editable/cpu-cp311-torch2.13/, because every
build rewrites the rest of staging/. A build refreshes that folder only if the install can use what
was built. The folder holds a record of what it is for, so it outlives `rm -rf build`.
"""

import json
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import TreeError
from ..model import Contents, Job, Member, Python, Tree
from ..staged import tops_of
from ..system import files, signals
from ..system.atomic import put_in_place
from .pack import EDITABLE, is_sanitized
from .staging import Staging

_RECORD = ".record"
# resources/scripts/editable.py reads these two.
_GENERATED = ".generated"
_RECIPE = ".recipe"


def folder_for(tree: Tree, jobs: Sequence[Job]) -> Path:
    """Return the folder for an install of what these jobs built."""
    socs = "+".join(_socs(jobs))
    return tree.staging / EDITABLE / f"{socs}-{jobs[0].toolchain.python.versions}"


def create(tree: Tree, jobs: Sequence[Job], contents: Contents) -> None:
    python = jobs[0].toolchain.python
    record = {
        "kind": _kind(tree, jobs, contents),
        "python": python.executable,
        "tag": python.tag,
        "prefix": python.prefix,
        "versions": _versions(python),
        "sites": jobs[0].toolchain.sites,
        "marks": {},
        "owners": {},
    }
    _fill(folder_for(tree, jobs), record, tree, contents.members)


def refresh(tree: Tree, jobs: Sequence[Job], contents: Contents, recipe: Mapping[str, Any]) -> None:
    """Put a new wheel's files in the folder of each install that they suit.

    The import then builds as this build did, so that it keeps a build for the debugger, say.
    """
    for folder in _folders(tree):
        _note_generated(folder / _GENERATED, contents)
        record = files.read_record(folder / _RECORD)
        if not record or record["kind"] != _kind(tree, jobs, contents):
            continue
        if any(_can_load(record, job.toolchain.python, contents) for job in jobs):
            members = [*contents.members, *_left_out(folder, record, jobs, contents)]
            _fill(folder, record, tree, members)
            _note_recipe(folder / _RECIPE, {**recipe, "python": record.get("python")})


def refresh_one(folder: Path, tree: Tree, jobs: Sequence[Job], contents: Contents) -> None:
    """Put the files in the folder of the install that asked for this build."""
    for other in _folders(tree):
        _note_generated(other / _GENERATED, contents)
    record = files.read_record(folder / _RECORD)
    if not record:
        raise TreeError("the install's record is damaged", where=folder, fix="pip install -e again")
    _fill(folder, record, tree, contents.members)


def built_paths(tree: Tree) -> list[Path]:
    """List what `clean` removes. The records stay, so that the next build fills the folders."""
    paths = (path for folder in _folders(tree) for path in sorted(folder.iterdir()))
    return [path for path in paths if path.name not in (_RECORD, _RECIPE)]


def _folders(tree: Tree) -> list[Path]:
    return sorted(record.parent for record in (tree.staging / EDITABLE).glob(f"*/{_RECORD}"))


def _socs(jobs: Sequence[Job]) -> list[str]:
    return list(dict.fromkeys(job.soc.name for job in jobs))


def _versions(python: Python) -> dict[str, str]:
    return {name: found.minor for name, found in python.frameworks.items()}


def _kind(tree: Tree, jobs: Sequence[Job], contents: Contents) -> dict[str, object]:
    """Return what a build must share with the install. `--bundled` builds another tree here."""
    return {
        "tree": os.path.relpath(tree.root, tree.home),
        "socs": _socs(jobs),
        "is_sanitized": is_sanitized(contents),
    }


def _can_load(record: dict[str, Any], python: Python, contents: Contents) -> bool:
    """Tell whether the install's interpreter can load what was built for `python`."""
    if python.tag != record["tag"]:
        return False
    if python.prefix == record["prefix"]:  # the same environment, perhaps with a newer torch
        return True
    versions = _versions(python).items()
    linked = {name: minor for name, minor in versions if contents.manifest.get(name)}
    return all(record["versions"].get(name) == minor for name, minor in linked.items())


def _left_out(
    folder: Path, record: dict[str, Any], jobs: Sequence[Job], contents: Contents
) -> Iterator[Member]:
    """Yield the files of the operators that this build left out. The install keeps them."""
    skipped = {job.operator.name for job in jobs if job.status == "skipped"}
    skipped -= {member.operator for member in contents.members}
    shipped = {member.name for member in contents.members}
    for name, (operator, digest, executable) in record["owners"].items():
        path = folder / name
        if operator in skipped and name not in shipped and path.is_file():
            yield Member(name, path, digest, path.stat().st_size, executable, operator=operator)


def _fill(folder: Path, record: dict[str, Any], tree: Tree, members: Sequence[Member]) -> None:
    staging = Staging(folder, members, record["marks"])
    try:
        new_files = staging.write_changed(tree.scratch / "editable")
        with signals.held():
            put_in_place(new_files)
            staging.tidy(new_files, tops_of(record["marks"]))
    finally:
        files.remove(tree.scratch)
    if new_files:
        owners = {m.name: (m.operator, m.digest, m.executable) for m in members if m.operator}
        files.write_record(
            folder / _RECORD, record | {"marks": staging.signatures(), "owners": owners}
        )
    _link_to_other_packages(folder, members, record.get("sites", ()))


def _note_generated(path: Path, contents: Contents) -> None:
    """List the tree's Python files that are as a build left them, each with its time.

    That build may have been for another SOC, so an install runs its own copies of these.
    """
    old = os.fsdecode(path.read_bytes()).splitlines() if path.exists() else []
    built = (m.origin for m in contents.members if m.is_built and m.origin.endswith(".py"))
    lines = {*filter(_is_unchanged, old), *map(_with_time, filter(os.path.isfile, built))}
    if lines != set(old):
        files.write_atomically(path, os.fsencode("\n".join(sorted(lines))))


def _note_recipe(path: Path, recipe: Mapping[str, Any]) -> None:
    data = json.dumps(recipe).encode()
    if not path.exists() or path.read_bytes() != data:
        files.write_atomically(path, data, mode=0o600)  # a definition may be secret


def _with_time(source: str) -> str:
    return f"{os.stat(source).st_mtime_ns} {source}"


def _is_unchanged(line: str) -> bool:
    source = line.partition(" ")[2]
    return os.path.isfile(source) and _with_time(source) == line


def _link_to_other_packages(folder: Path, members: Sequence[Member], sites: Sequence[str]) -> None:
    """Make a RUNPATH such as $ORIGIN/../../torch/lib work, though this is not site-packages."""
    for library in (path for member in members for path in _paths_searched(member)):
        site = next((site for site in sites if os.path.isfile(f"{site}/{library}")), None)
        if site and not (folder / library).exists():
            steps = [*reversed(Path(library).parents), Path(library)]
            link = next(step for step in steps if not (folder / step).exists())
            (folder / link).unlink(missing_ok=True)  # one that leads nowhere
            (folder / link).symlink_to(site / link)


def _paths_searched(member: Member) -> Iterator[str]:
    """Yield the paths in site-packages at which a library looks for those that it needs."""
    here = posixpath.dirname(member.name) or "."
    for entry in member.binary.search_path if member.binary else ():
        folder = posixpath.normpath(entry.replace("$ORIGIN", here))
        if member.binary and entry.startswith("$ORIGIN") and not folder.startswith(".."):
            yield from (f"{folder}/{name}" for name in member.binary.needed if "/" not in name)
