"""Write the wheel and staging/, and put both in place only once both are whole."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..cache.digests import DigestCache, signature
from ..errors import file_errors
from ..model import COMPILE_COMMANDS, PACKAGE, Contents, Member, Tree, Variant, Wheel
from ..system import files, signals
from ..system.atomic import put_in_place
from ..system.clock import timestamp
from .zip import Span, write_wheel

Drafts = dict[Path, Path]  # by the path that each is to take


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
    staged = [member for member in contents.members if member.name.startswith(f"{PACKAGE}/")]
    try:
        drafts, packed = _draft_wheel(contents.members, wheel, last, scratch / "wheel", digests)
        drafts |= _draft_staging(staged, tree.staging, last.get("staged", {}), scratch / "staging")
        for name, path in contents.installers.items():
            if digests.digest(folder / name) != digests.digest(path):
                drafts[folder / name] = scratch / "installers" / name
                files.copy(path, drafts[folder / name])
        with signals.held():
            put_in_place(drafts)
            for target in (target for target in drafts if target.suffix == ".py"):
                files.remove(target.parent / "__pycache__")  # Python misses an edit within a second
            if folder == tree.dist:
                _remove_older_wheels(folder, contents.name, wheel)
    finally:
        files.remove(scratch)

    if drafts:
        digests.note(wheel, packed["sha256"])
        marks = {member.name: _mark(member, tree.staging) for member in staged}
        with contextlib.suppress(OSError):  # the wheel is made; this only speeds up the next one
            files.write_record(record, {**packed, "staged": marks})
    installers = tuple(folder / name for name in contents.installers)
    return Wheel(wheel, packed["sha256"], wheel.stat().st_size, contents, installers)


def write_compile_commands(tree: Tree, variant: Variant, digests: DigestCache) -> None:
    """One compilation database for the tree, where clangd looks for it."""
    entries = [job.entry for job in variant.jobs if job.entry]
    roots = variant.toolchain.roots
    path = tree.build / COMPILE_COMMANDS
    record = tree.private / "compile_commands"
    sources = files.hash_value([roots, *(entry.digests[COMPILE_COMMANDS] for entry in entries)])
    if files.read_record(record) == [sources, digests.digest(path)]:
        return
    lines = []
    for entry in entries:
        for command in json.loads(entry.path(COMPILE_COMMANDS).read_bytes()):
            local = {
                "directory": roots.expand_text(command["directory"]),
                "file": roots.expand_text(command["file"]),
                "arguments": list(map(roots.expand_text, command["arguments"])),
            }
            lines.append(json.dumps(local, ensure_ascii=False))
    files.write_atomically(path, os.fsencode("[" + ",\n ".join(lines) + "]"))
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
    old = Path(last["wheel"]) if last and digests.digest(last["wheel"]) == last["sha256"] else None
    if old == wheel and last["identity"] == identity:
        return {}, last
    draft = files.fresh_folder(scratch) / wheel.name
    reusable = {digest: Span(*span) for digest, span in last["spans"].items()} if old else {}
    with file_errors(draft):
        spans = write_wheel(draft, members, old, reusable)
    packed = {"wheel": str(wheel), "sha256": files.hash_file(draft), "identity": identity}
    return {wheel: draft}, {**packed, "spans": spans}


def _mark(member: Member, staging: Path) -> str:
    """Stays the same while the member does, and nobody touches its staged file."""
    try:
        status = os.stat(f"{staging}{member.name[len(PACKAGE) :]}")
    except OSError:
        return ""
    return f"{member.digest} {member.executable} {signature(status)}"


def _draft_staging(
    members: Sequence[Member], staging: Path, marks: Mapping[str, str], scratch: Path
) -> Drafts:
    changed = {m.name for m in members if _mark(m, staging) != marks.get(m.name)}
    if len(changed) <= 1 and _names(staging) == {member.name for member in members}:
        # The everyday edit. Swapping its one file in is as atomic as swapping the folder.
        drafts = {}
        for member in (member for member in members if member.name in changed):
            target = staging.parent / member.name
            drafts[target] = _write(member, scratch / target.name)
        return drafts
    files.fresh_folder(scratch)
    for member in members:
        if member.name in changed:
            _write(member, scratch / member.name)
        else:
            files.copy(staging.parent / member.name, scratch / member.name, link=True)
    return {staging: scratch / PACKAGE}


def _names(staging: Path) -> set[str]:
    if not staging.is_dir():
        return set()
    start = len(str(staging.parent)) + 1
    return {path[start:] for path in files.walk(staging, lambda e: e.name == "__pycache__")}


def _write(member: Member, path: Path) -> Path:
    with file_errors(path):
        if isinstance(member.content, bytes):
            files.write_atomically(path, member.content)
        else:
            files.copy(member.content, path)
    path.chmod(0o755 if member.executable else 0o644)
    return path


def _remove_older_wheels(folder: Path, name: str, wheel: Path) -> None:
    for path in folder.glob("*.whl"):
        if path != wheel and path.name.partition("-")[0].lower() == name:
            path.unlink()
