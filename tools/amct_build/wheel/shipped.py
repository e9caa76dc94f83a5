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

from ..action import Input, Kind
from ..errors import ToolchainError, TreeError
from ..model import Declared, Finding, Job, Member, Tree
from ..system import elf, files, git
from .contents import File, Sources, files_of, is_included, member_of, real_path
from .needed import Needed
from .prebuilt import with_prebuilt

_PYTHON_SOURCE = (".py", ".pyi", "/py.typed")
_DECLARING_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in")
_MOST_NAMED = 10


class Candidate(NamedTuple):
    job: Job
    name: str  # in the wheel
    file: File


def files_to_stage(jobs: Sequence[Job], sources: Sources) -> dict[str, Path]:
    """List what setup.py is to find in staging/."""
    found = (files_of(job, jobs, sources) for job in jobs)
    return {name: file.path for by_name in found for name, file in by_name.items()}


def choose_members(
    jobs: Sequence[Job], declared: Declared, sources: Sources
) -> tuple[list[Member], list[Finding]]:
    """Return the members, and warnings about the files that are left out."""
    tree, actions = sources.tree, sources.actions
    candidates = [one for job in jobs for one in _candidates(job, jobs, declared, sources)]
    paths = _ignored_paths(candidates, tree)
    ignored = [one for one in candidates if one.file.origin in paths]
    members = [_member(one, sources) for one in candidates if one.file.origin not in paths]
    for name in sorted(declared.added.keys() - {one.name for one in candidates}):
        file = File(declared.added[name], declared.where, is_built=True)
        members.append(member_of(name, file, "", actions))

    # In rounds, as one library may need another.
    while ignored and (wanted := _wanted(ignored, members, declared, sources)):
        members += [_member(one, sources) for one in wanted]
        for one in wanted:
            _check_not_private(one)
        names = {one.name for one in wanted}
        ignored = [one for one in ignored if one.name not in names]

    by_operator = defaultdict(list)
    for member in members:
        by_operator[member.operator].append(member)
    complete = [
        m for job in jobs for m in with_prebuilt(job, by_operator[job.operator.name], actions)
    ]
    return complete + by_operator[""], list(_left_out(ignored, jobs, tree))


def _member(candidate: Candidate, sources: Sources) -> Member:
    return member_of(candidate.name, candidate.file, candidate.job.operator.name, sources.actions)


def _candidates(
    job: Job, jobs: Sequence[Job], declared: Declared, sources: Sources
) -> Iterator[Candidate]:
    """Yield an operator's files, after what setup.py excludes and changes."""
    for name, file in files_of(job, jobs, sources, declared.names).items():
        # A root project's setup.py has not seen what was built.
        is_exempt = file.is_built and job.operator.is_root_project
        if name in declared.added:
            yield Candidate(job, name, File(declared.added[name], file.origin, is_built=True))
        elif name not in declared.excluded or is_exempt or is_included(job.operator, name):
            yield Candidate(job, name, file)


def _ignored_paths(candidates: Sequence[Candidate], tree: Tree) -> set[str]:
    """Return the files that git ignores, apart from those that ship whatever git says."""
    in_question = {
        file.origin: job
        for job, name, file in candidates
        if not (file.is_built or name.endswith(_PYTHON_SOURCE) or is_included(job.operator, name))
    }
    try:
        ignored = git.ignored(in_question, tree.home)
    except ToolchainError:  # as in a container that has no git, or runs as another user
        if git.may_be_ignored(in_question, tree.home):
            raise
        return set()
    return {path for path in ignored if not _is_output(path, in_question[path], tree)}


def _is_output(path: str, job: Job, tree: Tree) -> bool:
    """Tell whether the build would have written a file, had it not been there already."""
    if not job.result:
        return False
    name = os.path.relpath(real_path(path), tree.root)
    # As by if(NOT EXISTS table.bin). A listing of the folder may ask after any file in it.
    is_probed = Input(Kind.EXISTS, f"{{tree}}/{name}") in job.result.inputs
    is_listed = Input(Kind.LISTING, f"{{tree}}/{os.path.dirname(name)}") in job.result.inputs
    return name in job.info.rule_outputs or (is_probed and not is_listed)


def _wanted(
    ignored: Sequence[Candidate],
    members: Sequence[Member],
    declared: Declared,
    sources: Sources,
) -> list[Candidate]:
    """Return the ignored files that the project declares, or that the members need."""
    needed = Needed(members, ignored[0].job.toolchain.python, sources.actions)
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
    """Refuse a file that is both ignored and kept from other users, as it may be a key."""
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
