"""Write the wheel and staging/, and put both in place only once both are whole.

A record of the last build says what is there already. With it an idle build writes nothing, and an
edit compresses only the files that changed.
"""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..cache.digests import DigestCache, signature
from ..errors import file_errors
from ..model import COMPILE_COMMANDS, Contents, Member, Tree, Variant, Wheel
from ..system import files, signals
from ..system.atomic import put_in_place
from ..system.clock import timestamp
from .zip import METHOD, Span, write_wheel

Drafts = dict[Path, Path]  # by the path that each is to take
EDITABLE = ".editable"  # in staging/; see editable.py
_DEBUG_ENDING = ".debug.tar.gz"


class Staging:
    """A folder that is to hold a wheel's files, unpacked. Only what has changed is written."""

    def __init__(self, folder: Path, members: Sequence[Member], marks: Mapping[str, str]) -> None:
        """`marks` are what `marks()` gave after the last build."""
        self._folder = folder
        self._last_marks = marks
        self._by_top: dict[str, list[Member]] = {}
        for member in members:
            top = member.name.partition("/")[0]
            if not top.endswith(".dist-info"):
                self._by_top.setdefault(top, []).append(member)

    def draft(self, scratch: Path) -> Drafts:
        drafts: Drafts = {}
        for top, members in self._by_top.items():
            drafts |= _draft_staging(top, members, self._folder, self._last_marks, scratch)
        return drafts

    def tidy(self, drafts: Drafts) -> None:
        """Once the drafts are in place, remove what is out of date."""
        for target in drafts:
            if target.suffix == ".py":
                files.remove(target.parent / "__pycache__")  # Python misses an edit within a second
        last_tops = {name.partition("/")[0] for name in self._last_marks}
        for top in last_tops - self._by_top.keys():
            files.remove(self._folder / top)

    def marks(self) -> dict[str, str]:
        members = (member for members in self._by_top.values() for member in members)
        return {member.name: _mark(member, self._folder) for member in members}


def pack(
    contents: Contents,
    tree: Tree,
    out: Path | None,
    digests: DigestCache,
    *,
    clean: bool = False,
) -> Wheel:
    folder = out or tree.dist
    wheel = folder / contents.file_name
    record, scratch = tree.private / "packed", tree.scratch
    last: dict[str, Any] = (not clean and files.read_record(record)) or {}
    staging = Staging(tree.staging, contents.members, last.get("staged", {}))
    try:
        drafts, packed = _draft_wheel(contents.members, wheel, last, scratch / "wheel", digests)
        drafts |= staging.draft(scratch / "staging")
        for name, path in contents.installers.items():
            if digests.digest(folder / name) != digests.digest(path):
                drafts[folder / name] = scratch / "installers" / name
                files.copy(path, drafts[folder / name])
        archive = wheel.with_suffix(_DEBUG_ENDING) if contents.debug_parts else None
        if archive:
            drafts |= _draft_debug_archive(contents.debug_parts, archive, scratch, digests)
        with signals.held():
            put_in_place(drafts)
            staging.tidy(drafts)
            removed = _remove_older(wheel, archive, contents.name) if folder == tree.dist else ()
    finally:
        files.remove(scratch)

    if drafts:
        digests.note(wheel, packed["sha256"])
        with contextlib.suppress(OSError):  # the wheel is made; this only speeds up the next one
            files.write_record(record, {**packed, "staged": staging.marks()})
    installers = tuple(folder / name for name in contents.installers)
    size = wheel.stat().st_size
    return Wheel(wheel, packed["sha256"], size, contents, installers, archive, removed)


def pack_aside(contents: Contents, tree: Tree, out: Path | None, digests: DigestCache) -> Wheel:
    """Write a wheel that is only for a test. dist/ and staging/ stay as they are."""
    folder = out or files.fresh_folder(tree.private / "sanitized")
    wheel = folder / contents.file_name
    try:
        drafts, packed = _draft_wheel(contents.members, wheel, {}, tree.scratch / "wheel", digests)
        with signals.held():
            put_in_place(drafts)
    finally:
        files.remove(tree.scratch)
    return Wheel(wheel, packed["sha256"], wheel.stat().st_size, contents, ())


def is_sanitized(contents: Contents) -> bool:
    return "sanitizer" in contents.manifest.get("not_a_release", "")


def staged_names(tree: Tree) -> set[str]:
    """The files and folders that the last build put in staging/."""
    last = files.read_record(tree.private / "packed") or {}
    return {name.partition("/")[0] for name in last.get("staged", ())}


def write_compile_commands(tree: Tree, variant: Variant, digests: DigestCache) -> None:
    """One compilation database for the tree, where clangd looks for it."""
    entries = [job.entry for job in variant.jobs if job.entry]
    roots = variant.toolchain.roots
    path = tree.build / COMPILE_COMMANDS
    record = tree.private / "compile_commands"
    databases = [entry.digests[COMPILE_COMMANDS] for entry in entries]
    tool = variant.toolchain.identity["tool:ops_build"]
    sources = files.hash_value([roots, tool, variant.soc.arch, databases])
    if files.read_record(record) == [sources, digests.digest(path)]:
        return
    from .clangd import write_database

    write_database(path, tree, variant)
    files.write_record(record, [sources, digests.digest(path, ours=True)])


def _draft_wheel(
    members: Sequence[Member],
    wheel: Path,
    last: dict[str, Any],
    scratch: Path,
    digests: DigestCache,
) -> tuple[Drafts, dict[str, Any]]:
    """A draft unless the last wheel is this one, and what to remember of it."""
    identity = files.hash_value([timestamp(), *((m.name, m.digest, m.executable) for m in members)])
    is_usable = last.get("method") == METHOD and digests.digest(last["wheel"]) == last["sha256"]
    old = Path(last["wheel"]) if is_usable else None
    if old == wheel and last["identity"] == identity:
        return {}, last
    draft = files.fresh_folder(scratch) / wheel.name
    reusable = {digest: Span(*span) for digest, span in last["spans"].items()} if old else {}
    with file_errors(draft):
        spans = write_wheel(draft, members, old, reusable)
    packed = {"wheel": str(wheel), "sha256": files.hash_file(draft), "identity": identity}
    return {wheel: draft}, {**packed, "method": METHOD, "spans": spans}


def _draft_debug_archive(
    parts: Sequence[Member], archive: Path, scratch: Path, digests: DigestCache
) -> Drafts:
    draft = scratch / archive.name

    def write() -> str:
        from .debug_archive import write_debug_archive

        with file_errors(draft):
            write_debug_archive(draft, parts)
        return files.hash_file(draft)

    files.remove(draft)
    question = [archive.name, timestamp(), [(part.name, part.digest) for part in parts]]
    if digests.answer(question, write) == digests.digest(archive):
        return {}
    if not draft.exists():  # the answer was remembered, but the archive has gone
        write()
    return {archive: draft}


def _mark(member: Member, staging: Path) -> str:
    """Stays the same while the member does, and nobody touches its staged file."""
    try:
        status = os.stat(f"{staging}/{member.name}")
    except OSError:
        return ""
    return f"{member.digest} {member.executable} {signature(status)}"


def _draft_staging(
    top: str, members: Sequence[Member], staging: Path, marks: Mapping[str, str], scratch: Path
) -> Drafts:
    """For one package, or one file, at the top of the wheel."""
    changed = [member for member in members if _mark(member, staging) != marks.get(member.name)]
    names = {member.name for member in members}
    if len(changed) <= 1 and (names == {top} or _names(staging, top) == names):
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


def _names(staging: Path, top: str) -> set[str]:
    if not (staging / top).is_dir():
        return set()
    start = len(str(staging)) + 1
    paths = files.walk(staging / top, lambda entry: entry.name == "__pycache__")
    return {path[start:] for path in paths}


def _write(member: Member, path: Path) -> Path:
    with file_errors(path):
        if isinstance(member.content, bytes):
            files.write_atomically(path, member.content)
        else:
            files.copy(member.content, path)
    path.chmod(0o755 if member.executable else 0o644)
    return path


def _remove_older(wheel: Path, archive: Path | None, name: str) -> tuple[Path, ...]:
    """Remove this project's other wheels and debug archives. Gives the wheels."""
    older = [
        path
        for path in sorted(wheel.parent.iterdir())
        if path.name.endswith((".whl", _DEBUG_ENDING))
        and path.name.partition("-")[0].lower() == name
        and path not in (wheel, archive)
    ]
    for path in older:
        path.unlink()
    return tuple(path for path in older if path.suffix == ".whl")
