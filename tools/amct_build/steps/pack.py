"""Write the wheel and staging/, and put both in place only once both are whole."""

import contextlib
import errno
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import files, signals
from ..archive import Span, timestamp, write_wheel
from ..errors import file_errors
from ..memo import Memo, signature
from ..model import PACKAGE, Contents, Member, Tree, Variant, Wheel

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def pack(
    contents: Contents, tree: Tree, out: Path | None, memo: Memo, *, clean: bool = False
) -> Wheel:
    folder = out or tree.dist
    wheel = folder / contents.file_name
    record = tree.private / "packed"
    last: dict[str, Any] = (not clean and files.read_record(record)) or {}
    scratch = tree.private / "scratch"
    listing = {m.name: [m.digest, m.executable] for m in contents.members}
    identity = files.hash_value([listing, timestamp()])
    staged = [member for member in contents.members if member.name.startswith(f"{PACKAGE}/")]

    drafts: dict[Path, Path] = {}
    try:
        old = Path(last["wheel"]) if last and memo.digest(last["wheel"]) == last["sha256"] else None
        if old == wheel and last["identity"] == identity:
            sha256, spans = last["sha256"], last["spans"]
        else:
            drafts[wheel] = files.fresh_folder(scratch / "wheel") / wheel.name
            reusable = (
                {digest: Span(*span) for digest, span in last["spans"].items()} if old else {}
            )
            with file_errors(drafts[wheel]):
                spans = write_wheel(drafts[wheel], contents.members, old, reusable)
            sha256 = files.hash_file(drafts[wheel])
        for name, path in contents.installers.items():
            if memo.digest(folder / name) != memo.digest(path):
                drafts[folder / name] = scratch / "installers" / name
                files.copy(path, drafts[folder / name])

        intact = _intact(tree.staging, last.get("staged", {}))
        if intact != {member.name: listing[member.name] for member in staged} or _has_strays(
            tree.staging, intact
        ):
            drafts[tree.staging] = _draft_staging(staged, tree.staging, intact, scratch / "staging")

        with signals.held():
            _put_in_place(drafts)
            if folder == tree.dist:
                _remove_older_wheels(folder, contents.name, wheel)
    finally:
        files.remove(scratch)

    if drafts:
        memo.note(wheel, sha256)
        marks = {
            m.name: [signature((tree.staging.parent / m.name).stat()), *listing[m.name]]
            for m in staged
        }
        new = {"wheel": str(wheel), "sha256": sha256, "identity": identity}
        with contextlib.suppress(OSError):  # the wheel is made; this only speeds up the next one
            files.write_record(record, {**new, "spans": spans, "staged": marks})
    return Wheel(
        wheel,
        sha256,
        wheel.stat().st_size,
        contents,
        tuple(folder / n for n in contents.installers),
    )


def write_compile_commands(tree: Tree, variant: Variant) -> None:
    """One compilation database for the tree, where clangd looks for it."""
    commands = [c for job in variant.jobs if job.entry for c in job.entry.notes["compile_commands"]]
    observer = variant.toolchain.observer
    path = tree.build / "compile_commands.json"
    mark = files.hash_value([commands, observer.roots])
    if files.read_record(tree.private / "compile_commands") == [mark, observer.memo.digest(path)]:
        return
    for command in commands:
        command["arguments"] = list(map(observer.local, command["arguments"]))
        command.update({key: observer.local(command[key]) for key in ("directory", "file")})
    files.write_atomically(
        path, os.fsencode(json.dumps(commands, ensure_ascii=False).replace("}, {", "},\n {"))
    )
    files.write_record(
        tree.private / "compile_commands", [mark, observer.memo.digest(path, ours=True)]
    )


def _intact(staging: Path, marks: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """The staged files that are still as we wrote them."""
    intact = {}
    for name, (mark, *content) in marks.items():
        with contextlib.suppress(OSError):
            if signature(os.stat(f"{staging.parent}/{name}")) == mark:
                intact[name] = content
    return intact


def _has_strays(staging: Path, intact: Mapping[str, object]) -> bool:
    return sum(1 for _ in files.walk(staging, lambda entry: entry.name == "__pycache__")) != len(
        intact
    )


def _draft_staging(
    members: Sequence[Member], staging: Path, intact: Mapping[str, object], scratch: Path
) -> Path:
    files.fresh_folder(scratch)
    for member in members:
        path = scratch / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with file_errors(path):
            if intact.get(member.name) == [member.digest, member.executable]:
                files.copy(staging.parent / member.name, path, link=True)
                continue
            if isinstance(member.content, bytes):
                path.write_bytes(member.content)
            else:
                files.copy(member.content, path)
        path.chmod(0o755 if member.executable else 0o644)
    return scratch / PACKAGE


def _put_in_place(drafts: Mapping[Path, Path]) -> None:
    """Swap each draft with what is at its destination, and all back again if one fails."""
    with contextlib.ExitStack() as tidy, contextlib.ExitStack() as undo:
        for target, draft in drafts.items():
            with file_errors(target):
                for parent in reversed([p for p in target.parents if not p.exists()]):
                    parent.mkdir()
                    undo.callback(parent.rmdir)
                near = _beside(draft, target, tidy)
                if os.path.lexists(target):
                    _swap(near, target)
                    undo.callback(_swap, near, target)
                else:
                    near.rename(target)
                    undo.callback(target.rename, near)
        undo.pop_all()


def _beside(draft: Path, target: Path, tidy: contextlib.ExitStack) -> Path:
    """The draft, somewhere that a rename to `target` works from."""
    probe = target.with_name(f".{target.name}.draft")
    files.remove(probe)
    try:
        # Bind mounts share a device number, so only trying tells.
        os.rename(draft.with_name("nothing"), probe)
    except OSError as error:
        if error.errno != errno.EXDEV:
            return draft
    tidy.callback(files.remove, probe)
    for path in map(Path, files.walk(draft) if draft.is_dir() else [draft]):
        files.copy(path, probe / path.relative_to(draft))
    return probe


def _swap(one: Path, other: Path) -> None:
    import ctypes

    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if rename and not rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE):
        return
    # NFS and old C libraries cannot exchange. A file is still replaced in one step.
    aside = one.with_name(f"{one.name}.old")
    if other.is_file() and one.is_file():
        files.copy(other, aside, link=True)
    else:
        other.rename(aside)
    one.replace(other)
    aside.rename(one)


def _remove_older_wheels(folder: Path, name: str, wheel: Path) -> None:
    for path in folder.glob("*.whl"):
        if path != wheel and path.name.partition("-")[0].lower() == name:
            path.unlink()
