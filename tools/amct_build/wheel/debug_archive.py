"""Write what `--strip` took from the libraries, laid out as debuggers look for it."""

from collections.abc import Sequence
from pathlib import Path

from ..model import Member
from .tar import header, new_archive


def write_debug_archive(path: Path, parts: Sequence[Member]) -> None:
    by_name = {_name(part): part for part in parts}
    path.parent.mkdir(parents=True, exist_ok=True)
    with new_archive(path, level=6) as archive:
        for name, part in sorted(by_name.items()):
            with part.path.open("rb") as stream:
                archive.addfile(header(name, part.size), stream)


def _name(part: Member) -> str:
    build_id = part.binary.build_id if part.binary else ""
    if not build_id:  # gdb's `symbol-file` loads it
        return f"{part.name}.debug"
    return f".build-id/{build_id[:2]}/{build_id[2:]}.debug"
