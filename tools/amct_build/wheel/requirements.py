"""Write the wheel's requirements of torch and torch_npu, which admit the versions that work."""

import itertools
import re
from collections.abc import Iterator, Sequence

from ..action import Actions, cached_call
from ..core_metadata import Field
from ..errors import SettingsError
from ..model import Finding, Metadata, Python, Variant
from ..system.versions import version_order
from .findings import severity
from .needs import LINKS, Needs

# torch-npu>=2.7
_OWN_REQUIREMENT = re.compile(r"torch(?P<npu>[-_]npu)?(?![\w.-])", re.IGNORECASE)
_PATCH_RELEASES = 20  # more than any minor version of torch has had


def requirement_fields(variants: Sequence[Variant], needs: Sequence[Needs]) -> list[Field]:
    """Return the fields for METADATA. `needs` has one item for each variant."""
    environments: dict[str, list[Needs]] = {}
    for variant, need in zip(variants, needs, strict=True):
        environments.setdefault(variant.toolchain.python.environment, []).append(need)
    merged = [_for_all_socs(group) for group in environments.values()]
    pythons = sorted({variant.toolchain.python.minor for variant in variants}, key=version_order)
    fields: list[Field] = []
    for package in LINKS:
        # Installed on a machine without CANN, torch_npu stops even `import torch`.
        is_optional = package == "torch_npu" and any(variant.soc.is_cpu for variant in variants)
        for versions, markers in _by_python(package, merged, pythons):
            if is_optional:
                fields.append(("Provides-Extra", "npu"))
                markers.append('extra == "npu"')
            condition = f"; {' and '.join(markers)}" if markers else ""
            fields.append(("Requires-Dist", f"{package}{versions}{condition}"))
    return list(dict.fromkeys(fields))


def _for_all_socs(needs: Sequence[Needs]) -> Needs:
    exactly = {package: minor for need in needs for package, minor in need.exactly.items()}
    floors = [pair for need in needs for pair in need.at_least.items() if pair[0] not in exactly]
    return Needs(exactly, dict(sorted(floors, key=lambda pair: version_order(pair[1]))))


def _by_python(
    package: str, needs: Sequence[Needs], pythons: Sequence[str]
) -> list[tuple[str, list[str]]]:
    """Return specifiers and markers. Code that is for one Python says nothing about another."""
    if any("python" in need.exactly for need in needs):  # then the tags admit no other Python
        markers = {python: [f'python_version == "{python}"'] for python in pythons}
    else:
        markers = _ranges_of_stable_abi(needs, pythons[0])
    found = {
        python: _specifier(package, [need for need in needs if _runs_on(need, python)])
        for python in markers
    }
    if len(set(found.values())) == 1:
        return [(text, []) for text in set(found.values()) if text]
    return [(text, markers[python]) for python, text in found.items() if text]


def _ranges_of_stable_abi(needs: Sequence[Needs], oldest: str) -> dict[str, list[str]]:
    """Return markers for all Pythons, by the version from which one more build can run."""
    floors = {need.at_least.get("python", oldest) for need in needs}
    starts = sorted(floors, key=version_order)
    markers: dict[str, list[str]] = {start: [] for start in starts}
    for start, end in itertools.pairwise(starts):
        markers[start].append(f'python_version < "{end}"')
        markers[end].append(f'python_version >= "{end}"')
    return markers


def _runs_on(need: Needs, python: str) -> bool:
    oldest = version_order(need.at_least.get("python", python))
    return need.exactly.get("python", python) == python and oldest <= version_order(python)


def _specifier(package: str, needs: Sequence[Needs]) -> str:
    """Return `>=2.7,<2.11,!=2.8.*,!=2.9.*`, say, or "" if none of them needs the package."""
    exact = [version_order(need.exactly[package]) for need in needs if package in need.exactly]
    floors = [version_order(need.at_least[package]) for need in needs if package in need.at_least]
    if not exact and not floors:
        return ""
    majors = {major for major, _ in (*exact, *floors)}
    if len(majors) > 1:
        problem = f"one wheel cannot require two major versions of {package}"
        raise SettingsError(problem, fix="build a wheel for each")
    (major,) = majors
    built = {minor for _, minor in exact}
    last = min(minor for _, minor in floors) if floors else max(built)
    first = min(last, *built) if built else last
    if not floors and first == last:
        return f"=={major}.{first}.*"
    top = [] if floors else [f"<{major}.{last + 1}"]
    gaps = [f"!={major}.{minor}.*" for minor in range(first, last) if minor not in built]
    return ",".join([f">={major}.{first}", *top, *gaps])


def check_own_requirements(
    metadata: Metadata, variants: Sequence[Variant], needs: Sequence[Needs], actions: Actions
) -> Iterator[Finding]:
    """Report where the tree's own metadata shuts out a version that was built against.

    It is an error if no version at all meets both that requirement and ours.
    """
    for found in filter(None, map(_OWN_REQUIREMENT.match, metadata.core.get_all("Requires-Dist"))):
        line, package = found.string, "torch_npu" if found["npu"] else "torch"
        for variant, need in zip(variants, needs, strict=True):
            ours = _specifier(package, [need])
            if not ours:
                continue
            python = variant.toolchain.python
            version = python.frameworks[package].version
            admits_it, admits_any = cached_call(actions, _compare, line, ours, version, python)
            if not admits_it:
                message = f"the tree requires {line}, but was built against {package} {version}"
                fix = f"remove it, as ops_build requires {package} itself; or build with that one"
                yield Finding(severity(not admits_any), "requirement", message, "", fix)


def _compare(line: str, ours: str, version: str, python: Python) -> tuple[bool, bool]:
    """Tell whether a requirement admits `version`, and whether it admits any that `ours` does."""
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    try:
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate(python.markers):
            return True, True
        theirs = requirement.specifier
        both = theirs & SpecifierSet(ours)
        # If any version meets both, one near a bound does.
        bounds = [one.version.removesuffix(".*") for one in both]
        minors = {".".join(bound.split(".")[:2]) for bound in bounds}
        patches = [f"{minor}.{patch}" for minor in minors for patch in range(_PATCH_RELEASES)]
        candidates = [*bounds, *patches, *(f"{patch}.post99" for patch in patches)]
        admits_any = any(both.contains(candidate, True) for candidate in candidates)
        return theirs.contains(version, True), admits_any
    except ValueError:  # a version or a line that pip will judge
        return True, True
