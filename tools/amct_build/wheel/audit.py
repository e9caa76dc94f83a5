"""Judge a wheel's binaries, without loading them, by whether they will work where it is going."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..cache.digests import DigestCache
from ..errors import AuditError
from ..model import Contents, Distribution, Finding, Member, Tree, Variant
from ..regex import regex
from ..socs import SOCS, Soc
from ..system import elf
from . import policies
from .loader import Loader
from .python_names import hidden_modules, missing_libraries
from .symbols import check_symbols

_KERNEL_FOLDER = regex(r"/op_impl/.*/kernel/(?P<soc>[^/]+)/")  # .../tbe/kernel/ascend950/
_ORIGIN = ("$ORIGIN", "${ORIGIN")
_FROM_ORIGIN = regex(r"^\$ORIGIN/(.*/)?")  # before the name of a needed library
# .../op_impl/ai_core/tbe/op_tiling/liboptiling.so
_TILING_LINK = regex(r"/op_impl/.*/liboptiling\.so$")


class Expectation(NamedTuple):
    machine: str | None  # None: any
    loader: Loader
    soc: Soc | None = None
    built: frozenset[str] = frozenset()  # every library that the build made
    # Those that it was built against. None: they are not here, so no symbol is judged.
    frameworks: Mapping[str, Distribution] | None = None


def audit(
    tree: Tree, variants: Sequence[Variant], contents: Contents, digests: DigestCache
) -> tuple[Finding, ...]:
    findings: list[Finding] = []
    for variant in variants:
        python = variant.toolchain.python
        loader = Loader.of(variant.toolchain)
        built = (name for job in variant.jobs if job.entry for name in job.entry.libraries)
        expected = Expectation(
            python.machine, loader, variant.soc, frozenset(built), python.frameworks
        )
        findings += examine(variant.members, expected, digests)
        findings += missing_libraries(variant.members, loader.has, digests)
        findings += hidden_modules(variant.members, python)
        findings += _check_kernels(variant)
        findings += _check_system_libraries(variant, loader, digests)
    return tuple(dict.fromkeys(findings))


def without_allowed(findings: Sequence[Finding], allowed: Sequence[str]) -> tuple[Finding, ...]:
    """Drop the findings that the setting `allow` accepts, by their code or as `code:file`."""

    def is_allowed(finding: Finding) -> bool:
        file = posixpath.basename(finding.where)
        return finding.code in allowed or f"{finding.code}:{file}" in allowed

    return tuple(finding for finding in findings if not is_allowed(finding))


def errors_of(findings: Sequence[Finding]) -> tuple[AuditError, ...]:
    return tuple(
        AuditError(f.message, where=f.where, fix=f.fix) for f in findings if f.severity == "error"
    )


def examine(
    members: Sequence[Member], expected: Expectation, digests: DigestCache
) -> Iterator[Finding]:
    """The findings on one SOC's files."""
    binaries = [member for member in members if member.binary]
    shipped = {posixpath.basename(member.name): member for member in binaries}
    code = [m for m in binaries if m.is_host_code and m.binary and not m.binary.is_object]
    by_operator: dict[str, list[Member]] = {}
    for member in code:
        by_operator.setdefault(member.operator, []).append(member)
    for member in binaries:
        yield from _check_code(member, expected)
    for member in code:
        assert member.binary
        yield from _check_links(member, shipped, expected)
        if expected.frameworks is not None and member.binary.machine == expected.machine:
            linked = [shipped[name] for name in member.binary.needed if name in shipped]
            others = [*by_operator[member.operator], *linked]
            yield from check_symbols(member, others, expected.frameworks, expected.loader, digests)
    yield from _check_twins(binaries)


def _check_code(member: Member, expected: Expectation) -> Iterator[Finding]:
    binary, soc = member.binary, _soc_of(member, expected.soc)
    assert binary
    name, where = posixpath.basename(member.name), member.origin
    for arch in binary.archs:
        if not elf.is_known(arch):
            yield Finding(
                "warning", "unknown-arch", f"{name} holds device code of {arch} arch", where
            )
        elif soc and arch != soc.arch:
            needs = "can run none" if soc.is_cpu else f"needs {soc.arch}"
            cmake = posixpath.join(member.operator, "CMakeLists.txt")
            fix = f"pass --npu-arch=${{NPU_ARCH}} in {cmake}, not a fixed arch"
            yield Finding(
                "error",
                "wrong-arch",
                f"{name} holds {arch} device code, but {soc.name} {needs}",
                where,
                fix,
            )
    if expected.machine and binary.machine != expected.machine and member.is_host_code:
        message = f"{name} is {binary.machine} code, but the wheel is for {expected.machine}"
        yield Finding("error", "wrong-machine", message, where, f"build it for {expected.machine}")


def _soc_of(member: Member, wheels: Soc | None) -> Soc | None:
    """The SOC that a file is for. A vendor tree may hold several, each in a folder of its name."""
    folder = _KERNEL_FOLDER.search(member.name)
    if not folder or not folder["soc"].startswith(("ascend", "kirin")):
        return wheels
    return next((soc for soc in (wheels, *SOCS) if soc and soc.name == folder["soc"]), None)


def _check_kernels(variant: Variant) -> Iterator[Finding]:
    for job in variant.jobs if not variant.soc.is_cpu else ():
        source = job.entry.kernel_source if job.entry else ""
        members = [member for member in variant.members if member.operator == job.operator.name]
        if source and members and not any(m.binary and m.binary.archs for m in members):
            yield Finding(
                "warning",
                "no-device-code",
                f"{job.operator.name} has Ascend C sources, but ships no device code for "
                f"{variant.soc.name}",
                str(job.operator.folder / source),
                "see that its build knows this SOC, and that its kernels' target is built",
            )


def _check_links(
    member: Member, shipped: Mapping[str, Member], expected: Expectation
) -> Iterator[Finding]:
    binary = member.binary
    assert binary
    name, where = posixpath.basename(member.name), member.origin
    foreign = [entry or "." for entry in binary.search_path if not entry.startswith(_ORIGIN)]
    if foreign:
        message = f"{name} has a RUNPATH outside the wheel: {', '.join(foreign)}"
        yield Finding("warning", "runpath", message, where, "see that users' machines have it too")
    absent = []
    for needed in binary.needed:
        if needed.startswith("libpython"):
            fix = "link Python3::Module, not Python3::Python: many interpreters have no libpython"
            yield Finding("warning", "libpython", f"{name} links {needed}", where, fix)
        elif _FROM_ORIGIN.sub("", needed) in shipped:
            continue
        elif posixpath.basename(needed) in expected.built:
            message = f"{name} needs {needed}, which was built here but is not shipped"
            fix = "give it a SONAME, and put it at the top of the build folder or install it"
            yield Finding("error", "not-shipped", message, where, fix)
        elif not expected.loader.has(needed, binary.search_path):
            absent.append(needed)
    if absent:
        message = f"{name} needs {', '.join(absent)}: neither in the wheel nor on this machine"
        fix = "what the driver or CANN does not supply belongs in the package"
        yield Finding("warning", "not-found", message, where, fix)


def _check_system_libraries(
    variant: Variant, loader: Loader, digests: DigestCache
) -> Iterator[Finding]:
    """A library that this machine has, but that nothing puts on the user's."""
    machine = variant.toolchain.python.machine
    code = [member for member in variant.members if member.is_host_code]
    from_system = loader.from_system(code)
    names = sorted({name for needed in from_system.values() for name in needed})

    def look() -> list[str]:
        newest = policies.manylinux(machine)[-1:]
        return [name for policy in newest for name in names if not policy.has_library(name)]

    unusual = digests.answer(["not on every Linux", names], look)
    for member in code:
        assert member.binary
        # One that is absent here too, or that its RUNPATH leads to, is judged by the links.
        needed = [name for name in from_system[member.name] if name in unusual]
        if lent := [name for name in needed if loader.has(name) and "libpython" not in name]:
            name = posixpath.basename(member.name)
            message = f"{name} needs {', '.join(lent)} of this machine, which users may lack"
            fix = "link it statically, put it in the package, or tell users to install it"
            yield Finding("warning", "system-library", message, member.origin, fix)


def _check_twins(binaries: Sequence[Member]) -> Iterator[Finding]:
    first: dict[str, Member] = {}
    for member in binaries:
        if (
            elf.is_library_name(member.name)
            and not _TILING_LINK.search(member.name)  # CANN wants this second name
            and (other := first.setdefault(member.digest, member)) != member
        ):
            message = f"one library is shipped twice: as {other.name} and as {member.name}"
            yield Finding(
                "warning",
                "duplicate",
                message,
                member.origin,
                "keep one copy: loading both may abort torch",
            )
