"""List the files that the wheel holds for each SOC. Nothing is written but patched libraries."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..cache.digests import DigestCache
from ..errors import ToolchainError, TreeError
from ..model import Job, Member, Toolchain, Tree, Variant
from ..socs import Soc
from ..system import files, process, runpath
from .contents import members_of

_SOCS_FOLDER = "_socs"
_ABOVE_WHEEL = "/up" * 32  # stands for the folders above site-packages, which a RUNPATH may reach


class _Layout:
    """Where one SOC's files lie. With several SOCs, each has a folder of its own."""

    def __init__(self, tree: Tree, soc: Soc, members: Sequence[Member], *, alone: bool) -> None:
        self._usual = "" if tree.is_root_project else f"{tree.package}/"
        self._new = self._usual if alone else f"{tree.package}/{_SOCS_FOLDER}/{soc.name}/"
        self._tops = {member.name.partition("/")[0] for member in members} | {"."}
        self.folder = posixpath.normpath(self._new)

    def place(self, name: str) -> str:
        """From a path's name in a wheel for one SOC. What is not this wheel's stays where it is."""
        is_ours = name.partition("/")[0] in self._tops and f"{name}/".startswith(self._usual)
        if not is_ours:
            return name
        return posixpath.normpath(self._new + f"{name}/".removeprefix(self._usual))


def stage(
    tree: Tree, jobs: Sequence[Job], toolchains: Mapping[Soc, Toolchain], digests: DigestCache
) -> tuple[Variant, ...]:
    variants = []
    for soc, toolchain in toolchains.items():
        shipped = tuple(job for job in jobs if job.soc == soc and job.status != "skipped")
        members = _without_clashes([m for job in shipped for m in members_of(job, digests)])
        layout = _Layout(tree, soc, members, alone=len(toolchains) == 1)
        places = _places(members)
        placed = []
        for member in members:
            wanted = _runpath(member, places, layout, toolchain)
            member = member._replace(name=layout.place(member.name))
            placed.append(_with_runpath(member, wanted, toolchain, tree, digests))
        variants.append(Variant(soc, toolchain, layout.folder, shipped, tuple(placed)))
    if not any(variant.jobs for variant in variants):
        reasons = "\n".join(f"{job.operator.name}: {job.reason}" for job in jobs)
        raise TreeError("no operator is left to ship", output=reasons, fix="choose another --soc")
    return tuple(variants)


def _without_clashes(members: Sequence[Member]) -> list[Member]:
    by_name: dict[str, Member] = {}
    for member in members:
        other = by_name.setdefault(member.name, member)
        if other.digest != member.digest:
            problem = f"{other.operator} and {member.operator} both ship {member.name}"
            raise TreeError(problem, where=member.origin, fix="give one of them another install_to")
    return list(by_name.values())


def _places(members: Sequence[Member]) -> dict[str, list[str]]:
    """The folders that hold each library. A vendor tree has aliases with CANN's own names."""
    places: dict[str, list[str]] = {}
    for member in members:
        folder, name = posixpath.split(member.name)
        if member.binary and member.binary.soname in ("", name):
            places.setdefault(name, []).append(folder or ".")
    return places


def _runpath(
    member: Member, places: Mapping[str, list[str]], layout: _Layout, toolchain: Toolchain
) -> str:
    """The RUNPATH that reaches a member's shipped libraries, and no folder of this machine."""
    binary = member.binary
    if not binary:
        return ""
    here = posixpath.dirname(member.name)
    depth = member.name.count("/")
    portable = (runpath.entry_in_wheel(entry, depth, toolchain) for entry in binary.search_path)
    entries = list(dict.fromkeys(filter(None, portable)))
    reached = {_target(entry, here) for entry in entries if entry.startswith("$ORIGIN")}
    for name in binary.needed:
        if name in places and not reached.intersection(places[name]):
            nearest = max(places[name], key=lambda place: _closeness(place, here))
            entries.append(_entry(nearest, here))
            reached.add(nearest)
    if layout.place(member.name) == member.name:
        return ":".join(entries)

    def moved(entry: str) -> str:
        if not entry.startswith("$ORIGIN"):
            return entry
        return _entry(layout.place(_target(entry, here)), layout.place(here or "."))

    return ":".join(map(moved, entries))


def _closeness(one: str, other: str) -> int:
    return len(posixpath.commonpath([f"/{one}", f"/{other}"]))


def _target(entry: str, here: str) -> str:
    return posixpath.normpath(entry.replace("$ORIGIN", here or "."))


def _entry(target: str, here: str) -> str:
    way = posixpath.relpath(f"{_ABOVE_WHEEL}/{target}", f"{_ABOVE_WHEEL}/{here}")
    return f"$ORIGIN/{way}".removesuffix("/.")


def _with_runpath(
    member: Member, wanted: str, toolchain: Toolchain, tree: Tree, digests: DigestCache
) -> Member:
    if not member.binary or wanted == member.binary.runpath:
        return member
    path = _patch(member, wanted, toolchain, tree.private / "patched", digests)
    patched = member.binary._replace(runpath=wanted)
    size = path.stat().st_size
    return member._replace(content=path, digest=digests.digest(path), size=size, binary=patched)


def _patch(
    member: Member, wanted: str, toolchain: Toolchain, folder: Path, digests: DigestCache
) -> Path:
    assert isinstance(member.content, Path)
    assert member.binary
    patchelf = toolchain.programs.get("patchelf")
    if not patchelf:
        raise ToolchainError(
            f"found no patchelf, which {member.name} needs", fix="pip install patchelf"
        )
    path = folder / member.name

    def patch() -> str:
        files.remove(path)
        files.copy(source, path)
        path.chmod(0o755)
        change = ["--set-rpath", wanted] if wanted else ["--remove-rpath"]
        done = process.capture([patchelf, *kind, *change, path])
        if done.code:
            raise ToolchainError(
                "patchelf could not set a RUNPATH", output=done.text, where=member.origin
            )
        return digests.digest(path, ours=True)

    source = member.content
    kind = ["--force-rpath"] if member.binary.old_rpath else []
    patched = digests.answer(["patch", member.digest, wanted, digests.digest(patchelf)], patch)
    if patched != digests.digest(path):  # the answer was remembered, but the file has changed
        patch()
    return path
