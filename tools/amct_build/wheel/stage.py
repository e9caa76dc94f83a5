"""List the files that the wheel holds for each SOC. Nothing is written but patched libraries."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..cache.digests import DigestCache
from ..errors import ToolchainError, TreeError
from ..model import PACKAGE, Entry, Job, Member, Toolchain, Tree, Variant
from ..socs import Soc
from ..system import files, process, runpath

_SOCS_FOLDER = "_socs"


def stage(
    tree: Tree, jobs: Sequence[Job], toolchains: Mapping[Soc, Toolchain], digests: DigestCache
) -> tuple[Variant, ...]:
    variants = []
    for soc, toolchain in toolchains.items():
        shipped = tuple(job for job in jobs if job.soc == soc and job.status != "skipped")
        folder = f"{PACKAGE}/{_SOCS_FOLDER}/{soc.name}" if len(toolchains) > 1 else PACKAGE
        members = [
            member
            for job in shipped
            for package in job.operator.packages
            for member in _package_members(job, package, f"{folder}/{package}", digests)
        ]
        variant = Variant(soc, toolchain, folder, shipped, tuple(members))
        places = _places(members)
        relocated = tuple(_relocate(member, variant, places, tree, digests) for member in members)
        variants.append(variant._replace(members=relocated))
    if not any(variant.jobs for variant in variants):
        reasons = "\n".join(f"{job.operator.name}: {job.reason}" for job in jobs)
        raise TreeError("no operator is left to ship", output=reasons, fix="choose another --soc")
    return tuple(variants)


def _package_members(
    job: Job, package: str, destination: str, digests: DigestCache
) -> Iterator[Member]:
    folder = job.operator.folder / "python" / package
    found = {name: (path, str(path)) for name, path in _source_files(folder)}
    entry = job.entry or Entry(folder, {}, {}, {})
    for name in entry.names(f"package/{package}"):
        found[name] = (entry.path(f"package/{package}/{name}"), str(folder / name))
    for alias, name in entry.aliases.items():
        # One copy would do for the loader, but not for a package that opens it by the other name.
        sources = (path for other, (path, _) in found.items() if other.endswith(".py"))
        if any(os.fsencode(alias) in path.read_bytes() for path in sources):
            found[alias] = (entry.path(f"lib/{name}"), str(job.folder / alias))
    for part in ("lib", "install"):
        for name in entry.names(part):
            path = entry.path(f"{part}/{name}")
            # A build that copies its library into the package leaves no doubt which is meant.
            if name in found and digests.digest(found[name][0]) != digests.digest(path):
                raise TreeError(
                    f"{name} is both a source file of {job.operator.name} and made by its build",
                    where=found[name][1],
                    fix="remove the source file, or rename one of them",
                )
            found[name] = (path, str(job.folder / name if part == "lib" else path))
    for name, (path, origin) in sorted(found.items()):
        digest, status = digests.digest(path), path.stat()
        binary = None if files.is_python_or_text(name) else digests.binary(path, origin, digest)
        executable = bool(binary or status.st_mode & 0o100)
        yield Member(
            f"{destination}/{name}",
            path,
            digest,
            status.st_size,
            executable,
            binary,
            job.operator.name,
            origin,
        )


def _source_files(folder: Path) -> Iterator[tuple[str, Path]]:
    for found in (
        files.walk(folder, lambda entry: files.is_hidden_or_leftover(entry.name))
        if folder.is_dir()
        else ()
    ):
        path, name = Path(found), found[len(str(folder)) + 1 :]
        if not os.path.isfile(path):
            raise TreeError(
                f"{path.name} {_what_is_wrong(path)}", where=path, fix="mend or remove it"
            )
        if not name.isprintable() or "\\" in name:
            raise TreeError(
                f"a wheel cannot hold the name {name!a}", where=folder, fix="rename the file"
            )
        yield name, path


def _what_is_wrong(path: Path) -> str:
    if not path.is_symlink():
        return "is not an ordinary file"
    try:
        path.stat()
    except FileNotFoundError:
        return "is a dangling link"
    except OSError:
        pass
    return "is a link that goes round in a loop"


def _places(members: Sequence[Member]) -> dict[str, list[str]]:
    """The folders that hold each library. A vendor tree has aliases with CANN's own names."""
    places: dict[str, list[str]] = {}
    for member in members:
        folder, name = posixpath.split(member.name)
        if member.binary and member.binary.soname in ("", name):
            places.setdefault(name, []).append(folder)
    return places


def _relocate(
    member: Member,
    variant: Variant,
    places: Mapping[str, list[str]],
    tree: Tree,
    digests: DigestCache,
) -> Member:
    """The member with a RUNPATH that reaches its shipped libraries, and no folder of ours."""
    binary = member.binary
    if not binary or not (binary.runpath or binary.needed):
        return member
    here = posixpath.dirname(member.name)
    entries = [_portable(entry, member, variant) for entry in binary.search_path]
    entries = list(dict.fromkeys(filter(None, entries)))
    reached = {posixpath.normpath(entry.replace("$ORIGIN", here)) for entry in entries}
    for name in binary.needed:
        if name in places and not reached.intersection(places[name]):
            nearest = max(places[name], key=lambda place: len(posixpath.commonpath([place, here])))
            entries.append(f"$ORIGIN/{posixpath.relpath(nearest, here)}".removesuffix("/."))
            reached.add(nearest)
    wanted = ":".join(entries)
    if wanted == binary.runpath:
        return member
    path = _patch(member, wanted, variant.toolchain, tree.private / "patched", digests)
    patched = binary._replace(runpath=wanted)
    return member._replace(
        content=path, digest=digests.digest(path), size=path.stat().st_size, binary=patched
    )


def _portable(entry: str, member: Member, variant: Variant) -> str:
    """What becomes of one RUNPATH entry; nothing if it goes."""
    entry = entry.replace("${ORIGIN}", "$ORIGIN")
    if entry.startswith("$ORIGIN"):
        # It was written for a package directly in amct_ops/; to leave that now takes more steps.
        inner = posixpath.dirname(member.name).removeprefix(variant.folder)
        leaves = posixpath.normpath(entry.replace("$ORIGIN", f".{inner}")).startswith("..")
        return entry.replace("$ORIGIN", "$ORIGIN" + "/.." * variant.folder.count("/") * leaves)
    return runpath.entry_in_wheel(entry, member.name.count("/"), variant.toolchain)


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
