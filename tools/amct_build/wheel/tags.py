"""Choose the wheel's tags: those of its Pythons, or the most compatible that are true."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..action import Actions, cached_call
from ..errors import ToolchainError
from ..model import Finding, Member, Variant
from ..system import elf
from ..system.versions import version_order
from . import policies
from .loader import Loader
from .needs import Needs

_BEFORE_OUR_OLDEST = re.compile(r"^cp3[0-8](?=-abi3)")  # the checks at import need Python 3.9


def plain_tag(variants: Sequence[Variant]) -> str:
    """Return a tag such as `cp310.cp311-cp310.cp311-linux_x86_64`."""
    parts = zip(*(variant.toolchain.python.tag.split("-") for variant in variants), strict=True)
    # PEP 425 sorts them as text, so cp310 comes before cp39.
    return "-".join(".".join(sorted(set(part))) for part in parts)


def own_tag(tag: str, variants: Sequence[Variant]) -> str:
    """Return the tag of a back end's wheel if it can be true of ours, and else ""."""
    has_code = any(member.is_host_code for variant in variants for member in variant.members)
    if variants[0].toolchain.python.environment or (tag.endswith("-any") and has_code):
        return ""
    return _BEFORE_OUR_OLDEST.sub("cp39", tag)


def each_tag(tag: str) -> list[str]:
    """List the tags that a tag with dots stands for."""
    pythons, abis, platform = tag.split("-")
    return [f"{py}-{abi}-{platform}" for py in pythons.split(".") for abi in abis.split(".")]


def portable_tag(
    variants: Sequence[Variant], needs: Sequence[Needs], actions: Actions
) -> tuple[str, list[Finding]]:
    """Return the most compatible tag, and a warning for each obstacle to manylinux."""
    pythons, _, platform = plain_tag(variants).rpartition("-")
    floors = [need.at_least["python"] for need in needs if "python" in need.at_least]
    if not any("python" in need.exactly for need in needs):
        oldest = max(floors, key=version_order, default="").replace(".", "")
        pythons = f"cp{oldest}-abi3" if oldest else "py3-none"

    machine = variants[0].toolchain.python.machine
    libraries = list(_outside_needs(variants))
    policy, obstacle = _oldest_policy(machine, libraries, actions)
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
            if job.info.is_native:
                problem = f"{job.operator.name} is compiled for this machine's own processor"
                yield problem, "remove -march=native or -mcpu=native"
        for member in variant.members:
            if member.is_host_code and member.binary and member.binary.has_executable_stack:
                problem = f"{posixpath.basename(member.name)} asks for an executable stack"
                yield problem, "link it with -Wl,-z,noexecstack"


def _outside_needs(variants: Sequence[Variant]) -> Iterator[tuple[Member, list[str]]]:
    """Yield each library, and the libraries that it takes from the user's system."""
    for variant in variants:
        code = [member for member in variant.members if member.is_host_code]
        from_system = Loader.of(variant.toolchain).from_system(code)
        yield from ((member, from_system[member.name]) for member in code)


def _oldest_policy(
    machine: str, libraries: Sequence[tuple[Member, list[str]]], actions: Actions
) -> tuple[str, str]:
    """Return the name of the oldest policy that fits, or else an obstacle to the newest."""
    if not policies.manylinux(machine):
        raise ToolchainError("found no manylinux policy", fix="pip install 'auditwheel==6.*'")
    obstacle = ""
    for policy in policies.manylinux(machine):
        found = (text for pair in libraries for text in _obstacles(policy, *pair, actions))
        obstacle = next(found, "")
        if not obstacle:
            return policy.name, ""
    return "", obstacle


def _obstacles(
    policy: policies.Policy, member: Member, needed: Sequence[str], actions: Actions
) -> Iterator[str]:
    assert member.binary
    name = posixpath.basename(member.name)
    for library in needed:
        if not policy.has_library(library):
            yield f"{name} needs {library}"
        for version in member.binary.versions.get(library, ()):
            if not policy.has_version(version):
                yield f"{name} needs {version} of {library}"
        if library in policy.banned:
            for symbol in cached_call(actions, _used_among, member.path, policy.banned[library]):
                yield f"{name} needs {symbol} of {library}"


def _used_among(library: Path, symbols: Sequence[str]) -> list[str]:
    required = elf.read_symbols(library).required
    return [symbol for symbol in symbols if symbol.encode() in required]
