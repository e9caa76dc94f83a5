"""Keep staging/ equal to the wheel, unpacked."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..errors import file_errors
from ..model import Member
from ..staged import names_in
from ..system import files
from ..system.digests import signature

NewFiles = dict[Path, Path]  # temporary files, by the paths that they are to take


class Staging:
    """A folder that is to hold a wheel's files, unpacked. Only what has changed is written."""

    def __init__(
        self, folder: Path, members: Sequence[Member], signatures: Mapping[str, str]
    ) -> None:
        """Sort the members by package. `signatures` are those after the last build."""
        self._folder = folder
        self._last_signatures = signatures
        self.members = [member for member in members if not member.is_for_installer]
        self.by_top: dict[str, list[Member]] = {}
        for member in self.members:
            self.by_top.setdefault(member.name.partition("/")[0], []).append(member)

    def write_changed(self, scratch: Path) -> NewFiles:
        """Write into `scratch` what is to be put in place."""
        new_files: NewFiles = {}
        for top, members in self.by_top.items():
            new_files |= _write_top(top, members, self._folder, self._last_signatures, scratch)
        return new_files

    def tidy(self, new_files: NewFiles, last_tops: Iterable[str]) -> None:
        """Remove what is out of date, once the new files are in place."""
        for target in new_files:
            if target.suffix == ".py":
                files.remove(target.parent / "__pycache__")  # Python misses an edit within a second
        for top in set(last_tops) - self.by_top.keys():
            files.remove(self._folder / top)

    def signatures(self) -> dict[str, str]:
        return {member.name: _signature(member, self._folder) for member in self.members}


def _signature(member: Member, staging: Path) -> str:
    """Return a text that stays the same while the member and its staged file do."""
    try:
        status = os.stat(f"{staging}/{member.name}")
    except OSError:
        return ""
    return f"{member.digest} {member.executable} {signature(status)}"


def _write_top(
    top: str, members: Sequence[Member], staging: Path, signatures: Mapping[str, str], scratch: Path
) -> NewFiles:
    """Write one package, or one file, at the top of the wheel."""
    changed = [
        member for member in members if _signature(member, staging) != signatures.get(member.name)
    ]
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
