"""Complete the wheel: its version, its tags, its requirements and its manifest."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .. import __version__
from ..action import Actions
from ..manifest_format import KnownSoc, Manifest, SocRecord
from ..model import Contents, Finding, Member, Metadata, Tree, Variant
from ..settings import Settings
from ..socs import Soc
from ..system.elf import Binary
from ..system.versions import version_order
from .binaries import is_linked_code
from .needs import LINKS, Needs, needs_of
from .requirements import check_own_requirements, requirement_fields
from .startup import with_startup
from .tags import each_tag, own_tag, plain_tag, portable_tag

# /amct_ops/a/vendors/acme, before /op_api/
_VENDOR_TREE = re.compile(r".*?/vendors/[^/]+(?=/(op_api|op_impl|op_proto)/)")
# amct_ops-1.0.0.data/, which setup.py names by its version
_DATA_FOLDER = re.compile(r"^[^/]+\.data/")
# The format of the manifest that first had each key of a SOC.
_FORMATS = {"environment": 2, "at_least": 2, "other_archs": 3, "cann": 4}
_WHEEL = f"Wheel-Version: 1.0\nGenerator: ops_build {__version__}\nRoot-Is-Purelib: false\n"


def describe(
    tree: Tree,
    variants: Sequence[Variant],
    metadata: Metadata,
    settings: Settings,
    actions: Actions,
) -> Contents:
    socs = list(dict.fromkeys(variant.soc.name for variant in variants))
    version = wheel_version(metadata, socs, settings)
    with_python = settings.portable or bool(variants[0].toolchain.python.environment)
    needs = [
        needs_of(variant, metadata.tag, actions, with_python=with_python) for variant in variants
    ]
    tag = own_tag(metadata.tag, variants) or plain_tag(variants)
    findings: list[Finding] = []
    if settings.portable:
        tag, findings = portable_tag(variants, needs, actions)
    linked = _linked_versions(variants, needs)
    findings += check_own_requirements(metadata, variants, needs, actions)
    if settings.strip:
        findings += _not_stripped(variants)

    records = [_soc_record(v, need, tree) for v, need in zip(variants, needs, strict=True)]
    manifest: Manifest = {
        "format": max(_FORMATS.get(key, 1) for record in records for key in record),
        "name": metadata.name,
        "version": version,
        "tag": tag,
        "tool": __version__,
        "cann": ", ".join(_toolkit_versions(variants)) or None,
        "torch": ", ".join(linked["torch"]) or None,
        "torch_npu": ", ".join(linked["torch_npu"]) or None,
        "compiler": variants[0].toolchain.compiler or None,
        "glibc": _lowest_glibc(variants),
        "socs": records,
        "known_socs": list(map(_known_soc, settings.socs)),
    }
    if aids := _debugging_aids(variants):
        manifest["not_a_release"] = ", ".join(aids)
    core = metadata.core.with_value("Version", version)
    core = core.with_added(requirement_fields(variants, needs))
    information = {
        **metadata.files,
        "METADATA": core.to_bytes(),
        "WHEEL": (_WHEEL + "".join(f"Tag: {one}\n" for one in each_tag(tag))).encode(),
    }
    members = with_startup(tree, variants, manifest)
    data = f"{metadata.name}-{version}.data/"
    members = [member._replace(name=_DATA_FOLDER.sub(data, member.name)) for member in members]
    folder = f"{metadata.name}-{version}.dist-info"
    members += [Member.of(f"{folder}/{name}", data) for name, data in sorted(information.items())]
    return Contents(
        metadata._replace(core=core),
        tag,
        tree.package,
        tuple(members),
        manifest,
        _installers(variants),
        tuple(part for variant in variants for part in variant.debug_parts),
        tuple(dict.fromkeys(findings)),
    )


def wheel_version(metadata: Metadata, socs: Sequence[str], settings: Settings) -> str:
    version = settings.wheel_version or metadata.version
    is_labelled = list(socs) == ["cpu"] if settings.label_soc is None else settings.label_soc
    if settings.keeps_version or not socs or not is_labelled:
        return version
    label = ".".join(socs).replace("_", ".")  # as pip normalises it
    public, _, local = version.partition("+")
    if f".{local}".endswith(f".{label}"):
        return version
    return f"{public}+{local}.{label}" if local else f"{public}+{label}"


def _not_stripped(variants: Sequence[Variant]) -> Iterator[Finding]:
    """Report the libraries that --strip had to leave as they were."""
    stripped = {part.name for variant in variants for part in variant.debug_parts}
    for variant in variants:
        for member in filter(is_linked_code, variant.members):
            if member.name not in stripped:
                name = posixpath.basename(member.name)
                message = f"{name} cannot be stripped: objcopy's result would not load"
                fix = "strip it before patchelf edits it, or build without --strip"
                yield Finding("error", "not-stripped", message, member.origin, fix)


def _linked_versions(variants: Sequence[Variant], needs: Sequence[Needs]) -> dict[str, list[str]]:
    linked: dict[str, set[str]] = {package: set() for package in LINKS}
    for variant, need in zip(variants, needs, strict=True):
        for package in linked.keys() & {*need.exactly, *need.at_least}:
            linked[package].add(variant.toolchain.python.frameworks[package].version)
    return {package: _in_order(versions) for package, versions in linked.items()}


def _in_order(versions: Iterable[str]) -> list[str]:
    return sorted(versions, key=lambda version: (version_order(version), version))


def _toolkit_versions(variants: Sequence[Variant]) -> list[str]:
    toolkits = (variant.toolchain.toolkit for variant in variants)
    return _in_order({toolkit.version for toolkit in toolkits if toolkit and toolkit.version})


def _host_code(variants: Sequence[Variant]) -> list[Binary]:
    members = (member for variant in variants for member in variant.members)
    return [member.binary for member in members if member.binary and member.is_host_code]


def _lowest_glibc(variants: Sequence[Variant]) -> str | None:
    versions = (binary.glibc for binary in _host_code(variants) if binary.glibc)
    return max(versions, key=version_order, default=None)


def _debugging_aids(variants: Sequence[Variant]) -> list[str]:
    aids = []
    jobs = (job for variant in variants for job in variant.jobs)
    if any(job.defines.get("CMAKE_BUILD_TYPE", "").lower() == "debug" for job in jobs):
        aids.append("debug")
    sanitizers = {name for binary in _host_code(variants) for name in binary.sanitizers}
    return aids + [f"{name} sanitizer" for name in sorted(sanitizers)]


def _known_soc(soc: Soc) -> KnownSoc:
    return {"name": soc.name, "arch": soc.arch, "family": soc.family, "chips": list(soc.chips)}


def _soc_record(variant: Variant, needs: Needs, tree: Tree) -> SocRecord:
    home = tree.package
    # A project with a back end points CANN at its vendor trees itself.
    names = () if tree.has_back_end else (f"/{member.name}" for member in variant.members)
    vendors = {found[0] for found in map(_VENDOR_TREE.match, names) if found}
    toolchain = variant.toolchain
    exactly, at_least = dict(needs.exactly), dict(needs.at_least)
    if not toolchain.python.environment:  # there is no choice, and the tag keeps other Pythons away
        exactly.pop("python", None)
        at_least.pop("python", None)
    record: SocRecord = {
        "name": variant.soc.name,
        "arch": variant.soc.arch,
        "folder": posixpath.relpath(f"/{variant.folder}", f"/{home}"),
        "operators": {job.operator.name: list(job.operator.packages) for job in variant.jobs},
        "links": exactly,
        "vendors": sorted(posixpath.relpath(folder, f"/{home}") for folder in vendors),
    }
    if at_least:
        record["at_least"] = at_least
    if toolchain.name:
        record["environment"] = toolchain.name
    if toolchain.toolkit and toolchain.toolkit.label:
        record["cann"] = toolchain.toolkit.version
    if variant.other_archs:
        record["other_archs"] = list(variant.other_archs)
    return record


def _installers(variants: Sequence[Variant]) -> dict[str, Path]:
    """Return one installer for each SOC and toolkit, as it holds nothing of Python's or torch's."""
    by_soc = {}
    for variant in variants:
        label = variant.toolchain.toolkit.label if variant.toolchain.toolkit else ""
        by_soc["-".join(filter(None, [variant.soc.name, label]))] = variant
    installers: dict[str, Path] = {}
    for soc, variant in by_soc.items():
        for job in variant.jobs:
            for name in job.result.names("installer") if job.result else ():
                assert job.result
                unique = f"{soc}-{name}" if len(by_soc) > 1 else name
                if unique in installers:
                    unique = f"{job.operator.name}-{unique}"
                installers[unique] = job.result.path(f"installer/{name}")
    return installers
