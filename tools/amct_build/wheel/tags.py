"""The wheel's tags: those of the Pythons that built it or, on request, the widest that are true."""

import posixpath
from collections.abc import Iterator, Sequence

from ..cache.digests import DigestCache
from ..errors import ToolchainError
from ..model import Finding, Member, Variant
from ..system import elf
from ..system.versions import version_order
from . import policies
from .loader import Loader
from .needs import Needs


def plain_tag(variants: Sequence[Variant]) -> str:
    """Such as `cp310.cp311-cp310.cp311-linux_x86_64`."""
    parts = zip(*(variant.toolchain.python.tag.split("-") for variant in variants), strict=True)
    # PEP 425 sorts them as text, so cp310 comes before cp39.
    return "-".join(".".join(sorted(set(part))) for part in parts)


def each_tag(tag: str) -> list[str]:
    """All that a tag with dots stands for."""
    pythons, abis, platform = tag.split("-")
    return [f"{py}-{abi}-{platform}" for py in pythons.split(".") for abi in abis.split(".")]


def portable_tag(
    variants: Sequence[Variant], needs: Sequence[Needs], digests: DigestCache
) -> tuple[str, list[Finding]]:
    """The tag, and why it is not for manylinux, if it is not."""
    pythons, _, platform = plain_tag(variants).rpartition("-")
    floors = [need.at_least["python"] for need in needs if "python" in need.at_least]
    if not any("python" in need.exactly for need in needs):
        oldest = max(floors, key=version_order, default="").replace(".", "")
        pythons = f"cp{oldest}-abi3" if oldest else "py3-none"

    machine = variants[0].toolchain.python.machine
    libraries = list(_outside_needs(variants))
    named = [(member.name, member.digest, names) for member, names in libraries]
    question = ["manylinux", machine, named]
    policy, obstacle = digests.answer(question, lambda: _widest_policy(machine, libraries))
    obstacles = list(_obstacles_to_any_policy(variants))
    if not policy:
        fix = "link it statically or ship it in the package, and build in a manylinux image"
        obstacles.append((obstacle, fix))
    if not obstacles:
        return f"{pythons}-{policy}_{machine}", []
    start = f"the wheel keeps the tag {platform}, which PyPI refuses"
    return f"{pythons}-{platform}", [
        Finding("warning", "not-portable", f"{start}: {obstacle}", "", fix)
        for obstacle, fix in dict.fromkeys(obstacles)
    ]


def _obstacles_to_any_policy(variants: Sequence[Variant]) -> Iterator[tuple[str, str]]:
    """Yield what keeps the wheel from some machines whatever their libraries, and its fix."""
    for variant in variants:
        for job in variant.jobs:
            if job.entry and job.entry.is_native:
                problem = f"{job.operator.name} is compiled for this machine's own processor"
                yield problem, "remove -march=native or -mcpu=native"
        for member in variant.members:
            if member.is_host_code and member.binary and member.binary.has_executable_stack:
                problem = f"{posixpath.basename(member.name)} asks for an executable stack"
                yield problem, "link it with -Wl,-z,noexecstack"


def _outside_needs(variants: Sequence[Variant]) -> Iterator[tuple[Member, list[str]]]:
    """Each library, and the libraries that it takes from the user's system."""
    for variant in variants:
        code = [member for member in variant.members if member.is_host_code]
        from_system = Loader.of(variant.toolchain).from_system(code)
        yield from ((member, from_system[member.name]) for member in code)


def _widest_policy(machine: str, libraries: Sequence[tuple[Member, list[str]]]) -> tuple[str, str]:
    """Its name; or else what is in the way of even the narrowest."""
    if not policies.manylinux(machine):
        raise ToolchainError("found no manylinux policy", fix="pip install 'auditwheel==6.*'")
    obstacle = ""
    for policy in policies.manylinux(machine):
        found = (text for member, names in libraries for text in _obstacles(policy, member, names))
        obstacle = next(found, "")
        if not obstacle:
            return policy.name, ""
    return "", obstacle


def _obstacles(policy: policies.Policy, member: Member, needed: Sequence[str]) -> Iterator[str]:
    assert member.binary
    name = posixpath.basename(member.name)
    for library in needed:
        if not policy.has_library(library):
            yield f"{name} needs {library}"
        for version in member.binary.versions.get(library, ()):
            if not policy.has_version(version):
                yield f"{name} needs {version} of {library}"
        if library in policy.banned:
            required = elf.read_symbols(member.path).required
            for symbol in policy.banned[library]:
                if symbol.encode() in required:
                    yield f"{name} needs {symbol} of {library}"
