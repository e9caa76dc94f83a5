"""Keep staging/ equal to the wheel, unpacked."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..cache.digests import signature
from ..errors import file_errors
from ..model import Member
from ..system import files
from ..system.staged import names_in

Drafts = dict[Path, Path]  # by the path that each is to take


class Staging:
    """A folder that is to hold a wheel's files, unpacked. Only what has changed is written."""

    def __init__(self, folder: Path, members: Sequence[Member], marks: Mapping[str, str]) -> None:
        """`marks` are what `marks()` gave after the last build."""
        self._folder = folder
        self._last_marks = marks
        self.members = [member for member in members if not member.is_for_installer]
        self.by_top: dict[str, list[Member]] = {}
        for member in self.members:
            self.by_top.setdefault(member.name.partition("/")[0], []).append(member)

    def draft(self, scratch: Path) -> Drafts:
        drafts: Drafts = {}
        for top, members in self.by_top.items():
            drafts |= _draft_top(top, members, self._folder, self._last_marks, scratch)
        return drafts

    def tidy(self, drafts: Drafts, last_tops: Iterable[str]) -> None:
        """Once the drafts are in place, remove what is out of date."""
        for target in drafts:
            if target.suffix == ".py":
                files.remove(target.parent / "__pycache__")  # Python misses an edit within a second
        for top in set(last_tops) - self.by_top.keys():
            files.remove(self._folder / top)

    def marks(self) -> dict[str, str]:
        return {member.name: _mark(member, self._folder) for member in self.members}


def _mark(member: Member, staging: Path) -> str:
    """Stays the same while the member does, and nobody touches its staged file."""
    try:
        status = os.stat(f"{staging}/{member.name}")
    except OSError:
        return ""
    return f"{member.digest} {member.executable} {signature(status)}"


def _draft_top(
    top: str, members: Sequence[Member], staging: Path, marks: Mapping[str, str], scratch: Path
) -> Drafts:
    """For one package, or one file, at the top of the wheel."""
    changed = [member for member in members if _mark(member, staging) != marks.get(member.name)]
    names = {member.name for member in members}
    if len(changed) <= 1 and (names == {top} or names_in(staging, top) == names):
        # The everyday edit. Swapping its one file in is as atomic as swapping the folder.
        return {staging / member.name: _write(member, scratch / member.name) for member in changed}
    files.fresh_folder(scratch / top)
    changed_names = {member.name for member in changed}
    for member in members:
        if member.name in changed_names:
            _write(member, scratch / member.name)
        else:
            files.copy(staging / member.name, scratch / member.name, link=True)
    return {staging / top: scratch / top}


def _write(member: Member, path: Path) -> Path:
    with file_errors(path):
        if isinstance(member.content, bytes):
            files.write_atomically(path, member.content)
        else:
            files.copy(member.content, path)
    path.chmod(0o755 if member.executable else 0o644)
    return path
