"""Write the wheel and staging/, and put both in place only once both are whole.

A record of the last build says what is there already, so an idle build writes nothing. The large
files are compressed by an action of their own, so a Python edit only appends the small ones.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import staged
from ..action import Action, ActionResult, Actions, Outputs, Sandbox
from ..errors import file_errors
from ..model import Contents, Member, Tree, Wheel
from ..settings import Settings
from ..system import files, signals
from ..system.atomic import put_in_place
from ..system.clock import timestamp
from ..system.digests import signature_of
from .earlier import note_held, superseded_by
from .staging import Staging
from .zip import add_members, record_of

EDITABLE = ".editable"  # in staging/; see editable.py

_DEBUG_ENDING = ".debug.tar.gz"
_ARCHIVE = "archive"  # the one file of each action here
_LARGE = 1 << 20  # bytes


def pack(
    contents: Contents, tree: Tree, settings: Settings, actions: Actions, *, clean: bool = False
) -> Wheel:
    folder = settings.out or (tree.private / "test" if settings.is_for_tests else tree.dist)
    wheel = folder / contents.file_name
    record, scratch = tree.private / staged.LAST_WHEEL, tree.scratch
    last: dict[str, Any] = (not clean and files.read_record(record)) or {}
    to_stage = () if tree.has_back_end else contents.members
    staging = Staging(tree.staging, to_stage, last.get("staged", {}))
    last_tops = staged.our_tops(tree, tree.staging, staging.by_top)

    large = _pack_large_files(contents.members, tree.private / "large-files", actions)
    identity = files.hash_value([large.key, _key_of(contents.members)])  # with the tool's hash
    beside = {folder / name: path for name, path in contents.installers.items()}
    archive = wheel.with_suffix(_DEBUG_ENDING) if contents.debug_parts else None
    if archive:
        beside[archive] = _pack_debug_parts(contents.debug_parts, tree, actions).path(_ARCHIVE)

    try:
        new_files = {}
        sha256 = last.get("sha256", "")
        if last.get("wheel") != [identity, str(wheel), signature_of(wheel)]:
            new_files[wheel] = _write_wheel(contents, large, scratch)
            sha256 = files.hash_file(new_files[wheel])
        new_files |= staging.write_changed(scratch / "staging")
        for target, source in beside.items():
            if actions.digest(target) != actions.digest(source):
                new_files[target] = scratch / "beside" / target.name
                files.copy(source, new_files[target])
        with signals.held():
            put_in_place(new_files)
            staging.tidy(new_files, last_tops)
            staged.note_as_ours(tree.staging, [member.name for member in staging.members])
            removed = () if settings.out else _remove_older(wheel, archive)
    finally:
        files.remove(scratch)

    if new_files:
        now = {"wheel": [identity, str(wheel), signature_of(wheel)], "sha256": sha256}
        with contextlib.suppress(OSError):  # the wheel is made; this only speeds up the next one
            files.write_record(record, {**now, "staged": staging.signatures()})
    if settings.is_for_release:
        note_held(tree, contents.manifest)
    installers = tuple(folder / name for name in contents.installers)
    return Wheel(wheel, sha256, wheel.stat().st_size, contents, installers, archive, removed)


def pack_aside(contents: Contents, tree: Tree, out: Path | None, actions: Actions) -> Wheel:
    """Write a wheel that is only for a test. dist/ and staging/ stay as they are."""
    wheel = (out or files.fresh_folder(tree.private / "sanitized")) / contents.file_name
    try:
        large = _pack_large_files(contents.members, tree.scratch / "large-files", actions)
        new_files = {wheel: _write_wheel(contents, large, tree.scratch)}
        with signals.held():
            put_in_place(new_files)
    finally:
        files.remove(tree.scratch)
    return Wheel(wheel, files.hash_file(wheel), wheel.stat().st_size, contents, ())


def is_sanitized(contents: Contents) -> bool:
    return "sanitizer" in contents.manifest.get("not_a_release", "")


def _is_large(member: Member) -> bool:
    return bool(member.binary or member.size >= _LARGE) and not member.is_for_installer


def _pack_large_files(members: Sequence[Member], folder: Path, actions: Actions) -> ActionResult:
    large = list(filter(_is_large, members))

    def write(sandbox: Sandbox) -> Outputs:
        with file_errors(folder):
            add_members(folder / _ARCHIVE, large)
        return Outputs({_ARCHIVE: folder / _ARCHIVE})

    return actions.require(Action("packing the large files", _key_of(large), write, folder))


def _pack_debug_parts(parts: Sequence[Member], tree: Tree, actions: Actions) -> ActionResult:
    folder = tree.private / "debug-parts"

    def write(sandbox: Sandbox) -> Outputs:
        from .debug_archive import write_debug_archive

        with file_errors(folder):
            write_debug_archive(folder / _ARCHIVE, parts)
        return Outputs({_ARCHIVE: folder / _ARCHIVE})

    return actions.require(Action("packing the debug symbols", _key_of(parts), write, folder))


def _key_of(members: Sequence[Member]) -> dict[str, str]:
    listed = [(member.name, member.digest, member.executable) for member in members]
    return {"the files": files.hash_value(listed), "their date": str(timestamp())}


def _write_wheel(contents: Contents, large: ActionResult, scratch: Path) -> Path:
    path = files.fresh_folder(scratch / "wheel") / contents.file_name
    small = [member for member in contents.members if not _is_large(member)]
    with file_errors(path):
        files.copy(large.path(_ARCHIVE), path)
        add_members(path, [*small, record_of(contents.members)])
        with path.open("rb") as stream:
            os.fsync(stream.fileno())
    return path


def _remove_older(wheel: Path, archive: Path | None) -> tuple[Path, ...]:
    """Remove the wheels that this one replaces. Another wheel's debug archive always stays."""
    if not archive:  # its symbols are those of a wheel that has just been replaced
        wheel.with_suffix(_DEBUG_ENDING).unlink(missing_ok=True)
    older = superseded_by(wheel)
    for path in older:
        path.unlink()
    return tuple(older)
