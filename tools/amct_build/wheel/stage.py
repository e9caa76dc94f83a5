"""List the files that the wheel holds for each SOC and environment.

Nothing is written but the libraries that have to change.
"""

import posixpath
from collections.abc import Mapping, Sequence

from ..errors import TreeError
from ..model import Declared, Finding, Job, Member, Toolchain, Tree, Variant
from ..staged import tops_of
from ..system import elf, runpath
from .binaries import Editor, is_linked_code
from .contents import Sources
from .copies import without_spare_copies
from .declared import check_declared
from .own_wheel import members_of
from .prebuilt import linked_by_path
from .shipped import choose_members

_SOCS_FOLDER = "_socs"
_ABOVE_WHEEL = "/up" * 32  # stands for the folders above site-packages, which a RUNPATH may reach

Copies = Mapping[str, Mapping[str, Member]]  # each library's copies, by their folders


class _Layout:
    """Where one variant's files lie. With several variants, each has a folder of its own."""

    def __init__(self, tree: Tree, name: str, members: Sequence[Member], *, alone: bool) -> None:
        self._usual = "" if tree.is_root_project else f"{tree.package}/"
        self._new = self._usual if alone else f"{tree.package}/{_SOCS_FOLDER}/{name}/"
        # Python reads a .pth file only at the top, and pip a .data folder.
        movable = (m.name for m in members if not (m.is_for_installer or _is_path_file(m.name)))
        self._tops = tops_of(movable) | {"."}
        self.folder = posixpath.normpath(self._new)

    def locate(self, name: str) -> str:
        """Return a path's name in this wheel, from that in a wheel for one SOC."""
        is_ours = name.partition("/")[0] in self._tops and f"{name}/".startswith(self._usual)
        if not is_ours:
            return name
        return posixpath.normpath(self._new + f"{name}/".removeprefix(self._usual))


def _is_path_file(name: str) -> bool:
    return "/" not in name and name.endswith(".pth")


def by_variant(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    """Group the jobs by SOC and environment. Refuse a wheel that would hold no operator."""
    if all(job.status == "skipped" for job in jobs):
        reasons = "\n".join(f"{job.operator.name}: {job.reason}" for job in jobs)
        raise TreeError("no operator is left to ship", output=reasons, fix="choose another --soc")
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.variant, []).append(job)
    return groups


def stage(
    groups: Mapping[str, Sequence[Job]],
    declared: Mapping[str, Declared],
    sources: Sources,
    *,
    strip: bool = False,
) -> tuple[Variant, ...]:
    """Choose each variant's files and RUNPATHs. Both mappings are by the variants' names."""
    variants = [
        _stage_variant(jobs, declared[name], sources, strip=strip, alone=len(groups) == 1)
        for name, jobs in groups.items()
    ]
    return _stored_once(variants)


def _stage_variant(
    jobs: Sequence[Job], declared: Declared, sources: Sources, *, strip: bool, alone: bool
) -> Variant:
    tree, actions, first = sources.tree, sources.actions, jobs[0]
    shipped = tuple(job for job in jobs if job.status != "skipped")
    added = dict(declared.added)
    init = added.pop(f"{tree.package}/__init__.py", None)  # it gets our checks later
    members, findings = _choose(shipped, declared._replace(added=added), sources)
    layout = _Layout(tree, first.variant, members, alone=alone)
    editor = Editor(tree, first.variant, first.toolchain, actions)
    libraries = _copies_by_name(members)
    moved_members = []
    debug_parts = []
    for member in members:
        wanted = _runpath(member, libraries, layout, first.toolchain)
        renamed = linked_by_path(member) | _unambiguous_names(member, libraries, layout)
        member = member._replace(name=layout.locate(member.name))
        # Before patchelf, whose files objcopy is known to damage.
        is_to_strip = strip and is_linked_code(member)
        if is_to_strip and (stripped := editor.stripped(member)):
            debug_parts.append(editor.debug_part(member))
            member = stripped
        moved_members.append(editor.relinked(member, wanted, renamed))
    variant = Variant(first.soc, first.toolchain, layout.folder, shipped, tuple(moved_members))
    if tree.has_back_end:
        variant = variant._replace(other_archs=_other_archs(members, first.soc.arch))
    return variant._replace(debug_parts=tuple(debug_parts), findings=tuple(findings), init=init)


def _choose(
    jobs: Sequence[Job], declared: Declared, sources: Sources
) -> tuple[list[Member], list[Finding]]:
    if sources.tree.has_back_end:
        return [member for job in jobs for member in members_of(job, sources.actions)], []
    members, findings = choose_members(jobs, declared, sources)
    members = without_spare_copies(_without_clashes(members), sources.actions)
    if sources.tree.is_root_project:
        findings += check_declared(jobs[0].operator, declared, {member.name for member in members})
    return members, findings


def _other_archs(members: Sequence[Member], arch: str) -> list[str]:
    """Return the archs that a wheel has device code for, beside the one that it was built for."""
    archs = {one for member in members if member.binary for one in member.binary.archs}
    return sorted(filter(elf.is_known, archs - {arch}))


def _stored_once(variants: Sequence[Variant]) -> tuple[Variant, ...]:
    """Let a variant that came out as an earlier one did use that one's files."""
    first: dict[object, Variant] = {}
    shared = []
    for variant in variants:
        files = tuple(
            (member.name.removeprefix(f"{variant.folder}/"), member.digest, member.executable)
            for member in variant.members
        )
        twin = first.setdefault(files, variant)
        shared.append(variant._replace(folder=twin.folder, members=twin.members))
    return tuple(shared)


def _without_clashes(members: Sequence[Member]) -> list[Member]:
    by_name: dict[str, Member] = {}
    for member in members:
        other = by_name.setdefault(member.name, member)
        if other.digest != member.digest:
            problem = f"{other.operator} and {member.operator} both ship {member.name}"
            raise TreeError(problem, where=member.origin, fix="give one of them another install_to")
    return list(by_name.values())


def _copies_by_name(members: Sequence[Member]) -> Copies:
    """Index the libraries. Skip a vendor tree's aliases, whose SONAME is another name."""
    libraries: dict[str, dict[str, Member]] = {}
    for member in members:
        folder, name = posixpath.split(member.name)
        if member.binary and member.binary.soname in ("", name):
            libraries.setdefault(name, {})[folder or "."] = member
    return libraries


def _unambiguous_names(member: Member, libraries: Copies, layout: _Layout) -> dict[str, str]:
    """Return a path for each needed library whose name two operators use for different code.

    By its name alone, the loader would take whichever was loaded first.
    """
    here = posixpath.dirname(member.name)
    renamed = {}
    by_path = linked_by_path(member)
    for needed in member.binary.needed if member.binary else ():
        name = by_path.get(needed, needed)
        copies = libraries.get(name, {})
        own = [folder for folder, copy in copies.items() if copy.operator == member.operator]
        if not own:
            continue
        nearest = _nearest(own, here)
        others = [copy for copy in copies.values() if copy.operator != member.operator]
        if all(other.digest == copies[nearest].digest for other in others):
            continue
        if member.binary and needed in member.binary.versions:  # glibc finds those by name alone
            raise TreeError(
                f"{member.operator} and {others[0].operator} have different libraries named {name}",
                where=member.origin,
                fix="rename one of them: each operator would get the one that was loaded first",
            )
        renamed[needed] = f"{_entry(layout.locate(nearest), layout.locate(here or '.'))}/{name}"
    return renamed


def _runpath(member: Member, libraries: Copies, layout: _Layout, toolchain: Toolchain) -> str:
    """Return a RUNPATH that reaches the shipped libraries, and no folder of this machine."""
    binary = member.binary
    if not binary:
        return ""
    here = posixpath.dirname(member.name)
    depth = member.name.count("/")
    by_path = linked_by_path(member)
    # As CMake does for a library with a SONAME, search the folder that it was linked from.
    outside = (path for path, name in by_path.items() if path[0] == "/" and name not in libraries)
    folders = [*binary.search_path, *map(posixpath.dirname, outside)]
    portable = (
        runpath.entry_in_wheel(entry, depth, toolchain.sites, toolchain.roots) for entry in folders
    )
    entries = list(dict.fromkeys(filter(None, portable)))
    reached = {_target(entry, here) for entry in entries if entry.startswith("$ORIGIN")}
    for name in (by_path.get(needed, needed) for needed in binary.needed):
        if name in libraries and not reached.intersection(libraries[name]):
            nearest = _nearest(list(libraries[name]), here)
            entries.append(_entry(nearest, here))
            reached.add(nearest)
    if layout.locate(member.name) == member.name:
        return ":".join(entries)

    def moved(entry: str) -> str:
        if not entry.startswith("$ORIGIN"):
            return entry
        return _entry(layout.locate(_target(entry, here)), layout.locate(here or "."))

    return ":".join(map(moved, entries))


def _nearest(folders: Sequence[str], here: str) -> str:
    return max(folders, key=lambda folder: len(posixpath.commonpath([f"/{folder}", f"/{here}"])))


def _target(entry: str, here: str) -> str:
    return posixpath.normpath(entry.replace("$ORIGIN", here or "."))


def _entry(target: str, here: str) -> str:
    way = posixpath.relpath(f"{_ABOVE_WHEEL}/{target}", f"{_ABOVE_WHEEL}/{here}")
    return f"$ORIGIN/{way}".removesuffix("/.")
