"""Judge a wheel, without loading its libraries, by whether it will work where it is going.

A finding is an error only if the wheel is certain to be broken or incomplete.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..action import Actions
from ..errors import AuditError
from ..model import Contents, Distribution, Finding, Member, Tree, Variant, variant_name
from ..socs import SOCS, Soc
from ..system import elf, files
from ..system.scripts import read_text
from .aclnn import check_aclnn
from .binaries import is_linked_code
from .findings import check_allowed, is_allowed, with_way_to_allow
from .imports import check_entry_points, check_imports, entry_modules
from .links import Build, check_links, check_stack, check_system_libraries
from .loader import Loader
from .modules import Modules
from .python_names import hidden_modules, missing_libraries
from .symbols import Symbols

_KERNEL_FOLDER = re.compile(r"/op_impl/.*/kernel/(?P<soc>[^/]+)/")  # .../tbe/kernel/ascend950/
# .../op_impl/ai_core/tbe/op_tiling/liboptiling.so
_TILING_LINK = re.compile(r"/op_impl/.*/liboptiling\.so$")
# add.asc, op_kernel/add.cpp, ascend910b/add.cpp or add_kernel.cpp
_KERNEL_SOURCE = re.compile(r"\.(asc|cce)$|(/op_kernel/.*|/ascend\d\w*/[^/]*|kernel[^/]*)\.cpp$")


class Expectation(NamedTuple):
    machine: str | None  # None: any
    loader: Loader
    soc: Soc | None = None
    # Those that it was built against. None: they are not here, so no symbol is judged.
    frameworks: Mapping[str, Distribution] | None = None
    build: Build | None = None
    other_archs: Collection[str] = ()  # for which the wheel may hold device code too


def audit(
    tree: Tree, variants: Sequence[Variant], contents: Contents, actions: Actions
) -> tuple[Finding, ...]:
    of_variants = {member.name for variant in variants for member in variant.members}
    shared = [member for member in contents.members if member.name not in of_variants]
    modules = [Modules(tree, variant, shared, actions) for variant in variants]
    findings: list[Finding] = []
    for variant, its_modules in zip(variants, modules, strict=True):
        findings += _audit_variant(variant, its_modules, contents, actions)
    findings += check_entry_points(contents, modules, variants[0].toolchain.python)
    return tuple(dict.fromkeys(findings))


def _audit_variant(
    variant: Variant, modules: Modules, contents: Contents, actions: Actions
) -> Iterator[Finding]:
    python = variant.toolchain.python
    loader = Loader.of(variant.toolchain)
    build = Build.of(variant, modules, actions)
    expected = Expectation(
        python.machine, loader, variant.soc, python.frameworks, build, variant.other_archs
    )
    always_run = modules.imported_with([*modules.roots, *entry_modules(contents)])
    yield from variant.findings
    yield from examine(variant.members, expected, actions)
    yield from check_imports(modules, always_run, variant_name(variant.soc, variant.toolchain))
    yield from missing_libraries(modules, always_run, contents.members, loader.has)
    yield from hidden_modules(variant.members, python)
    yield from _check_chosen_arch(variant)
    yield from _check_kernels(variant)
    yield from check_system_libraries(variant, loader)
    if toolkit := variant.toolchain.toolkit:
        yield from check_aclnn(variant.members, toolkit, actions)


def without_allowed(findings: Sequence[Finding], allowed: Sequence[str]) -> tuple[Finding, ...]:
    """Drop the findings that the setting `allow` accepts, and say how to accept the others."""
    check_allowed(allowed)
    return tuple(with_way_to_allow(found) for found in findings if not is_allowed(found, allowed))


def errors_of(findings: Sequence[Finding]) -> tuple[AuditError, ...]:
    return tuple(
        AuditError(f.message, where=f.where, fix=f.fix) for f in findings if f.severity == "error"
    )


def examine(
    members: Sequence[Member], expected: Expectation, actions: Actions
) -> Iterator[Finding]:
    """Yield the findings on one SOC's files. `inspect` calls this too, on a wheel alone."""
    binaries = [member for member in members if member.binary]
    shipped = {posixpath.basename(member.name) for member in binaries}
    code = list(filter(is_linked_code, binaries))
    symbols = Symbols(code, expected.frameworks or {}, expected.loader, actions)

    def is_unaided(member: Member) -> bool:
        return bool(expected.build and expected.build.loading.is_unaided(member))

    for member in binaries:
        yield from _check_code(member, expected)
    for member in code:
        assert member.binary
        yield from check_links(member, shipped, expected.loader, expected.build)
        yield from check_stack(member, is_unaided)
        if expected.frameworks is not None and member.binary.machine == expected.machine:
            yield from symbols.check(member, is_unaided)
    # Of the vendor trees for several archs, only one is ever loaded.
    yield from _check_twins(
        [m for m in binaries if not (expected.other_archs and "/vendors/" in m.name)]
    )


def _check_code(member: Member, expected: Expectation) -> Iterator[Finding]:
    binary, soc = member.binary, _soc_of(member, expected.soc)
    assert binary
    name, where = posixpath.basename(member.name), member.origin
    for arch in binary.archs:
        if not elf.is_known(arch):
            yield Finding(
                "warning", "unknown-arch", f"{name} holds device code of {arch} arch", where
            )
        elif (
            soc and arch != soc.arch and not (soc == expected.soc and arch in expected.other_archs)
        ):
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
    """Return the SOC that a file is for. A vendor tree may hold several, each in its folder."""
    folder = _KERNEL_FOLDER.search(member.name)
    if not folder or not folder["soc"].startswith(("ascend", "kirin")):
        return wheels
    return next((soc for soc in (wheels, *SOCS) if soc and soc.name == folder["soc"]), None)


def _check_chosen_arch(variant: Variant) -> Iterator[Finding]:
    """Refuse a back end's wheel that has device code, but none for the chosen SOC."""
    soc = variant.soc
    if variant.other_archs and not any(
        m.binary and soc.arch in m.binary.archs for m in variant.members
    ):
        message = (
            f"the wheel holds {', '.join(variant.other_archs)} device code, and none for {soc.name}"
        )
        fix = (
            "choose another --soc, or tell the project the chip with `environment` in its settings"
        )
        yield Finding("error", "wrong-arch", message, "", fix)


def _check_kernels(variant: Variant) -> Iterator[Finding]:
    for job in variant.jobs if not variant.soc.is_cpu else ():
        name, result = job.operator.name, job.result
        members = [member for member in variant.members if member.operator == name]
        if not result or not members or any(m.binary and m.binary.archs for m in members):
            continue
        problem = f"ships no device code for {variant.soc.name}"
        if source := job.info.skipped_kernel:
            message = f"{name} {problem}: a target lists {source}, but CMake does not compile it"
            fix = "call find_package(ASC REQUIRED), and add ASC to the languages in project()"
            yield Finding(
                "error", "no-device-code", message, str(job.operator.folder / source), fix
            )
        elif not result.names("installer") and (source := _find_kernel_source(job.operator.folder)):
            # Only a warning, as it may be for another SOC. An installer holds its own kernels.
            message = f"{name} has Ascend C sources, but {problem}"
            fix = "see that its build knows this SOC, and that its kernels' target is built"
            yield Finding("warning", "no-device-code", message, source, fix)


def _find_kernel_source(folder: Path) -> str:
    paths = filter(_KERNEL_SOURCE.search, files.walk_sources(folder))
    kernels = (p for p in paths if not p.endswith(".cpp") or "__aicore__" in read_text(p))
    return next(kernels, "")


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
