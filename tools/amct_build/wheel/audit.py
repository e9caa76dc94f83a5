"""Judge a wheel's binaries, without loading them, by whether they will work where it is going."""

import functools
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cache.digests import DigestCache, signature
from ..errors import AuditError
from ..model import Distribution, Finding, Member, Toolchain, Variant
from ..socs import SOCS, Soc
from ..system import elf
from ..system.files import CHUNK
from .python_names import missing_libraries

_TORCH_SYMBOL = re.compile(
    rb"_Z(T[VIST]|GV)?N?K?[RO]?(2at|3c10|4c10d|5torch|6caffe2|6at_npu|7c10_npu|9torch_npu)|aoti_torch_"
)
_KERNEL_FOLDER = re.compile(r"/op_impl/.*/kernel/(?P<soc>[^/]+)/")  # .../tbe/kernel/ascend950/
_AI_CPU_FOLDER = re.compile(r"/op_impl/.*(aicpu|/op_master_device/)|/op_impl/cpu/")
_TILING_LINK = re.compile(r"/op_impl/.*/liboptiling\.so$")
_SYSTEM_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")


class Expectation(NamedTuple):
    machine: str | None  # None: any
    soc: Soc | None = None
    folders: Sequence[str] = ()  # where the machine has further libraries
    built: frozenset[str] = frozenset()  # every library that the build made
    frameworks: Mapping[str, Distribution] = {}


def audit(variants: Sequence[Variant], digests: DigestCache) -> tuple[Finding, ...]:
    findings: list[Finding] = []
    for variant in variants:
        toolchain = variant.toolchain
        built = (name for job in variant.jobs if job.entry for name in job.entry.libraries)
        expected = Expectation(
            toolchain.python.machine,
            variant.soc,
            _folders(toolchain),
            frozenset(built),
            toolchain.python.frameworks,
        )
        findings += examine(variant.members, expected, digests)
        findings += missing_libraries(variant.members, _Libraries(expected).has, digests)
        findings += _check_kernels(variant)
    return tuple(dict.fromkeys(findings))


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
    libraries = _Libraries(expected)
    for member in binaries:
        yield from _check_code(member, expected)
        if not _runs_on_chip(member):
            yield from _check_links(member, shipped, expected, libraries)
            yield from _check_symbols(member, shipped, expected, digests)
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
    if expected.machine and binary.machine != expected.machine and not _runs_on_chip(member):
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


def _runs_on_chip(member: Member) -> bool:
    """Device code, or a vendor tree's AI CPU kernels, which are aarch64 whatever the host is."""
    assert member.binary
    return member.binary.machine == elf.DEVICE or bool(_AI_CPU_FOLDER.search(member.name))


def _check_links(
    member: Member, shipped: Mapping[str, Member], expected: Expectation, libraries: "_Libraries"
) -> Iterator[Finding]:
    binary = member.binary
    assert binary
    name, where = posixpath.basename(member.name), member.origin
    if foreign := [
        entry or "." for entry in binary.search_path if not re.match(r"\$\{?ORIGIN", entry)
    ]:
        message = f"{name} has a RUNPATH outside the wheel: {', '.join(foreign)}"
        yield Finding("warning", "runpath", message, where, "see that users' machines have it too")
    absent = []
    for needed in binary.needed:
        if needed.startswith("libpython"):
            fix = "link Python3::Module, not Python3::Python: many interpreters have no libpython"
            yield Finding("warning", "libpython", f"{name} links {needed}", where, fix)
        elif needed in shipped:
            continue
        elif posixpath.basename(needed) in expected.built:
            message = f"{name} needs {needed}, which was built here but is not shipped"
            fix = "give it a SONAME, and put it at the top of the build folder or install it"
            yield Finding("error", "not-shipped", message, where, fix)
        elif not libraries.has(needed, binary.search_path):
            absent.append(needed)
    if absent:
        message = f"{name} needs {', '.join(absent)}: neither in the wheel nor on this machine"
        fix = "what the driver or CANN does not supply belongs in the package"
        yield Finding("warning", "not-found", message, where, fix)


def _check_symbols(
    member: Member, shipped: Mapping[str, Member], expected: Expectation, digests: DigestCache
) -> Iterator[Finding]:
    assert member.binary
    torch = expected.frameworks.get("torch")
    if (
        not torch
        or not isinstance(member.content, Path)
        or member.binary.machine != expected.machine
    ):
        return
    path = member.content
    providers = [found for name in member.binary.needed if (found := shipped.get(name))]
    versions = [
        (name, found.version, str(found.folder)) for name, found in expected.frameworks.items()
    ]
    core = digests.digest(torch.folder / "lib/libc10.so")
    question = ["symbols", member.digest, [other.digest for other in providers], versions, core]

    def missing() -> list[str]:
        if member.size < CHUNK and not _TORCH_SYMBOL.search(path.read_bytes()):
            return []  # known sooner than the symbol table could be found
        wanted = {name for name in elf.read_symbols(path).required if _TORCH_SYMBOL.match(name)}
        folders = [found.folder / "lib" for found in expected.frameworks.values()]
        paths = [other.content for other in providers if isinstance(other.content, Path)]
        paths += [
            p
            for pattern in ("libc10*.so", "libtorch*.so", "*.so")
            for f in folders
            for p in sorted(f.glob(pattern))
        ]
        for library in paths:
            if wanted:
                wanted -= _defined(library, signature(library.stat()))
        return sorted(name.decode() for name in wanted)

    if lacking := digests.answer(question, missing):
        name = posixpath.basename(member.name)
        more = f" (and {len(lacking) - 1} more)" if len(lacking) > 1 else ""
        yield Finding(
            "error",
            "torch-symbol",
            f"{name} needs {lacking[0]}{more}, which torch {torch.version} lacks",
            member.origin,
            "compile it with this torch's headers and its _GLIBCXX_USE_CXX11_ABI",
        )


@functools.cache
def _defined(library: Path, state: str) -> set[bytes]:
    """Read once for all operators; `state` sees that a changed file is read again."""
    return elf.read_symbols(library).defined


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


def _folders(toolchain: Toolchain) -> list[str]:
    folders = toolchain.env.get("LD_LIBRARY_PATH", "").split(":")
    if toolkit := toolchain.toolkit:
        folders += [f"{toolkit.home}/lib64", f"{toolkit.home}/{toolchain.arch_dir}/lib64"]
    return [*filter(None, folders), *toolchain.sites]


class _Libraries:
    """The libraries that this machine's loader would find."""

    def __init__(self, expected: Expectation) -> None:
        frameworks = (str(found.folder / "lib") for found in expected.frameworks.values())
        multiarch = (f"{lib}/{expected.machine}-linux-gnu" for lib in ("/lib", "/usr/lib"))
        self._folders = [*multiarch, *_SYSTEM_FOLDERS, *frameworks, *expected.folders]
        self._found: set[str] = set()

    def has(self, name: str, runpath: Sequence[str] = ()) -> bool:
        if name in self._found or any(os.path.exists(os.path.join(f, name)) for f in self._folders):
            self._found.add(name)
            return True
        beside = [
            os.path.join(site, re.sub(r"^\$ORIGIN(/\.\.)+/", "", e))
            for e in runpath
            for site in self._folders
        ]
        cache = Path("/etc/ld.so.cache")
        return any(os.path.exists(os.path.join(folder, name)) for folder in beside) or (
            cache.is_file() and os.fsencode(f"/{name}\0") in cache.read_bytes()
        )
