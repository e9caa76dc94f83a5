"""Write the wheel and staging/, and put both in place only once both are whole.

A record of the last build says what is there already. With it an idle build writes nothing, and an
edit compresses only the files that changed.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..cache.digests import DigestCache
from ..errors import file_errors
from ..model import COMPILE_COMMANDS, Contents, Member, Tree, Variant, Wheel
from ..settings import Settings
from ..system import files, signals, staged
from ..system.atomic import put_in_place
from ..system.clock import timestamp
from .earlier import note_held, superseded_by
from .staging import Drafts, Staging
from .zip import METHOD, Span, write_wheel

EDITABLE = ".editable"  # in staging/; see editable.py
_DEBUG_ENDING = ".debug.tar.gz"


def pack(
    contents: Contents,
    tree: Tree,
    settings: Settings,
    digests: DigestCache,
    *,
    clean: bool = False,
) -> Wheel:
    folder = settings.out or (tree.private / "test" if settings.is_for_tests else tree.dist)
    wheel = folder / contents.file_name
    record, scratch = tree.private / "packed", tree.scratch
    last: dict[str, Any] = (not clean and files.read_record(record)) or {}
    staging = Staging(tree.staging, contents.members, last.get("staged", {}))
    last_tops = staged.our_tops(tree, tree.staging, staging.by_top)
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
            staging.tidy(drafts, last_tops)
            staged.note_as_ours(tree.staging, [member.name for member in staging.members])
            removed = () if settings.out else _remove_older(wheel, archive)
    finally:
        files.remove(scratch)

    if drafts:
        digests.note(wheel, packed["sha256"])
        with contextlib.suppress(OSError):  # the wheel is made; this only speeds up the next one
            files.write_record(record, {**packed, "staged": staging.marks()})
    if settings.is_for_release:
        note_held(tree, contents.manifest)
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


def own_compile_commands(tree: Tree, digests: DigestCache) -> Path | None:
    """Return the tree's compilation database, unless another program has written one there."""
    path = tree.build / COMPILE_COMMANDS
    last = files.read_record(tree.private / "compile_commands")
    is_ours = not os.path.lexists(path) or (last and last[1] == digests.digest(path))
    return path if is_ours else None


def write_compile_commands(tree: Tree, variant: Variant, digests: DigestCache) -> None:
    """One compilation database for the tree, where clangd looks for it."""
    entries = [job.entry for job in variant.jobs if job.entry]
    roots = variant.toolchain.roots
    path = own_compile_commands(tree, digests)
    record = tree.private / "compile_commands"
    databases = [entry.digests[COMPILE_COMMANDS] for entry in entries]
    tool = variant.toolchain.identity["tool:ops_build"]
    sources = files.hash_value([roots, tool, variant.soc.arch, databases])
    if not path or files.read_record(record) == [sources, digests.digest(path)]:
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


def _remove_older(wheel: Path, archive: Path | None) -> tuple[Path, ...]:
    """Remove the wheels that this one replaces. Another wheel's debug archive always stays."""
    if not archive:  # its symbols are those of a wheel that has just been replaced
        wheel.with_suffix(_DEBUG_ENDING).unlink(missing_ok=True)
    older = superseded_by(wheel)
    for path in older:
        path.unlink()
    return tuple(older)
