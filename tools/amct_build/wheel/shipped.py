"""Choose the files that ship for one SOC and one environment.

All that the project declares ships, and what git ignores ships only for a reason.
"""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cache.caches import Caches
from ..errors import ToolchainError, TreeError
from ..model import Declared, Finding, Job, Member, Tree
from ..system import elf, files, git
from .contents import File, files_of, is_included, member_of, real_place
from .needed import Needed
from .prebuilt import with_prebuilt

_PYTHON_SOURCE = (".py", ".pyi", "/py.typed")
_DECLARING_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in")
_MOST_NAMED = 10


class Candidate(NamedTuple):
    job: Job
    name: str  # in the wheel
    file: File


def files_to_stage(jobs: Sequence[Job], caches: Caches) -> dict[str, Path]:
    """List what setup.py is to find in staging/."""
    found = (files_of(job, jobs, caches) for job in jobs)
    return {name: file.path for by_name in found for name, file in by_name.items()}


def choose_members(
    jobs: Sequence[Job], declared: Declared, caches: Caches
) -> tuple[list[Member], list[Finding]]:
    """Return the members, and warnings about the files that are left out."""
    tree, digests = caches.tree, caches.digests
    candidates = [one for job in jobs for one in _candidates(job, jobs, declared, caches)]
    paths = _ignored_paths(candidates, tree)
    ignored = [one for one in candidates if one.file.origin in paths]
    members = [_member(one, caches) for one in candidates if one.file.origin not in paths]
    for name in sorted(declared.made.keys() - {one.name for one in candidates}):
        file = File(declared.made[name], declared.where, is_built=True)
        members.append(member_of(name, file, "", digests))

    # In rounds, as one library may need another.
    while ignored and (wanted := _wanted(ignored, members, declared, caches)):
        members += [_member(one, caches) for one in wanted]
        for one in wanted:
            _check_not_private(one)
        names = {one.name for one in wanted}
        ignored = [one for one in ignored if one.name not in names]

    by_operator = defaultdict(list)
    for member in members:
        by_operator[member.operator].append(member)
    complete = [
        m for job in jobs for m in with_prebuilt(job, by_operator[job.operator.name], digests)
    ]
    return complete + by_operator[""], list(_left_out(ignored, jobs, tree))


def _member(candidate: Candidate, caches: Caches) -> Member:
    return member_of(candidate.name, candidate.file, candidate.job.operator.name, caches.digests)


def _candidates(
    job: Job, jobs: Sequence[Job], declared: Declared, caches: Caches
) -> Iterator[Candidate]:
    """Yield an operator's files, after what setup.py excludes and changes."""
    for name, file in files_of(job, jobs, caches, declared.names).items():
        # A root project's setup.py has not seen what was built.
        is_exempt = file.is_built and job.operator.is_root_project
        if name in declared.made:
            yield Candidate(job, name, File(declared.made[name], file.origin, is_built=True))
        elif name not in declared.excluded or is_exempt or is_included(job.operator, name):
            yield Candidate(job, name, file)


def _ignored_paths(candidates: Sequence[Candidate], tree: Tree) -> set[str]:
    """Return the files that git ignores, apart from those that ship whatever git says."""
    doubtful = {
        file.origin: job
        for job, name, file in candidates
        if not (file.is_built or name.endswith(_PYTHON_SOURCE) or is_included(job.operator, name))
    }
    try:
        ignored = git.ignored(doubtful, tree.home)
    except ToolchainError:  # as in a container that has no git, or runs as another user
        if git.may_be_ignored(doubtful, tree.home):
            raise
        return set()
    return {path for path in ignored if not _is_output(path, doubtful[path], tree)}


def _is_output(path: str, job: Job, tree: Tree) -> bool:
    """Tell whether the build would have written a file, had it not been there already."""
    if not job.entry:
        return False
    name = os.path.relpath(real_place(path), tree.root)
    # As by if(NOT EXISTS table.bin). A listing of the folder may ask after any file in it.
    reads = job.entry.reads
    is_listed = f"names:{{tree}}/{os.path.dirname(name)}" in reads
    return name in job.entry.rule_outputs or (f"exists:{{tree}}/{name}" in reads and not is_listed)


def _wanted(
    ignored: Sequence[Candidate],
    members: Sequence[Member],
    declared: Declared,
    caches: Caches,
) -> list[Candidate]:
    """Return the ignored files that the project declares, or that the members need."""
    needed = Needed(members, ignored[0].job.toolchain.python, caches.digests)
    folder = Path(declared.where).parent
    paths = (folder / name for name in _DECLARING_FILES if declared.names)
    text = b"".join(path.read_bytes() for path in paths if path.is_file())

    def is_declared(name: str) -> bool:
        # `*.so` is for what is built, and `*` is for neither an old build's library nor .env.
        base = posixpath.basename(name)
        needs_naming = elf.is_library_name(name) or files.is_hidden_or_leftover(base)
        return name in declared.names and (not needs_naming or os.fsencode(base) in text)

    return [one for one in ignored if is_declared(one.name) or needed.needs(one.name)]


def _check_not_private(candidate: Candidate) -> None:
    """A file that is both ignored and kept from other users may be a key."""
    job, name, file = candidate
    others = stat.S_IRGRP | stat.S_IROTH
    if not file.path.stat().st_mode & others and job.operator.folder.stat().st_mode & others:
        base = posixpath.basename(name)
        raise TreeError(
            f"the project asks for {base}, but git ignores it and only its owner may read it",
            where=file.origin,
            fix=f'write include = ["{base}"] or exclude = ["{base}"] '
            f"in {job.operator.settings_file.name}",
        )


def _left_out(ignored: Sequence[Candidate], jobs: Sequence[Job], tree: Tree) -> Iterator[Finding]:
    for job in jobs:
        paths = [os.path.relpath(file.origin, tree.root) for one, _, file in ignored if one is job]
        if paths:
            more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
            message = f"left out what git ignores: {', '.join(paths[:_MOST_NAMED])}{more}"
            fix = "list each file under `include` to ship it, or under `exclude` if this is right"
            yield Finding("warning", "left-out", message, str(job.operator.settings_file), fix)
