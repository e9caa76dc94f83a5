"""Complete the wheel: its version, its requirements and its manifest."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import __version__
from ..model import (
    MANIFEST_FORMAT,
    Contents,
    Member,
    Metadata,
    Tree,
    Variant,
)
from ..settings import Settings
from ..socs import Soc
from ..system.versions import version_order
from .startup import with_startup

_LINKS = {"torch": re.compile(r"lib(torch|c10)"), "torch_npu": re.compile(r"libtorch_npu")}
_VENDOR_TREE = re.compile(r".*?/vendors/[^/]+(?=/(op_api|op_impl|op_proto)/)")
_WHEEL = "Wheel-Version: 1.0\nGenerator: ops_build {}\nRoot-Is-Purelib: false\nTag: {}\n"


def describe(
    tree: Tree, variants: Sequence[Variant], metadata: Metadata, settings: Settings
) -> Contents:
    version = wheel_version(metadata, [variant.soc.name for variant in variants], settings)
    manifest = _manifest(tree, variants, metadata.name, version, settings)
    tag = variants[0].toolchain.python.tag
    information = {
        **metadata.files,
        "METADATA": amend(metadata.files["METADATA"], version, _requirements(manifest)),
        "WHEEL": _WHEEL.format(__version__, tag).encode(),
    }
    members = with_startup(tree, variants, manifest)
    folder = f"{metadata.name}-{version}.dist-info"
    members += [Member.of(f"{folder}/{name}", data) for name, data in sorted(information.items())]
    return Contents(
        metadata.name, version, tag, tree.package, tuple(members), manifest, _installers(variants)
    )


def wheel_version(metadata: Metadata, socs: Sequence[str], settings: Settings) -> str:
    version = settings.wheel_version or metadata.version
    if not socs or not (settings.label_soc or list(socs) == ["cpu"]):
        return version
    label = ".".join(socs).replace("_", ".")  # as pip normalises it
    public, _, local = version.partition("+")
    return (
        version
        if f".{local}".endswith(f".{label}")
        else f"{public}+{local}{'.' * bool(local)}{label}"
    )


def amend(metadata: bytes, version: str, lines: Sequence[str] = ()) -> bytes:
    """METADATA with another version and further header lines."""
    head, gap, body = metadata.decode().partition("\n\n")
    head = re.sub(r"(?m)^Version:.*", f"Version: {version}", head.rstrip("\n"), count=1)
    known = head.split("\n")
    added = [line for line in lines if line not in known]
    return "\n".join([head, *added, *([""] * bool(gap)), body]).encode()


def _manifest(
    tree: Tree, variants: Sequence[Variant], name: str, version: str, settings: Settings
) -> dict[str, Any]:
    toolchain = variants[0].toolchain
    socs = [_soc_record(variant, tree.package) for variant in variants]
    linked = {package for soc in socs for package in soc["links"]}
    frameworks = toolchain.python.frameworks
    toolkits = (variant.toolchain.toolkit for variant in variants)
    glibcs = [m.binary.glibc for variant in variants for m in variant.members if m.binary]
    return {
        "format": MANIFEST_FORMAT,
        "name": name,
        "version": version,
        "tag": toolchain.python.tag,
        "tool": __version__,
        "cann": next((toolkit.version or None for toolkit in toolkits if toolkit), None),
        **{
            package: frameworks[package].version if package in linked else None
            for package in _LINKS
        },
        "compiler": toolchain.compiler or None,
        "glibc": max(glibcs, key=version_order, default="") or None,
        "socs": socs,
        "known_socs": list(map(_known_soc, settings.socs)),
    }


def _known_soc(soc: Soc) -> dict[str, Any]:
    return {"name": soc.name, "arch": soc.arch, "family": soc.family, "chips": list(soc.chips)}


def _soc_record(variant: Variant, home: str) -> dict[str, Any]:
    needed = {name for member in variant.members if member.binary for name in member.binary.needed}
    frameworks = variant.toolchain.python.frameworks
    vendors = {
        found[0] for member in variant.members if (found := _VENDOR_TREE.match(f"/{member.name}"))
    }
    return {
        "name": variant.soc.name,
        "arch": variant.soc.arch,
        "folder": posixpath.relpath(f"/{variant.folder}", f"/{home}"),
        "operators": {job.operator.name: list(job.operator.packages) for job in variant.jobs},
        "links": {
            package: found.minor
            for package, found in frameworks.items()
            if found.version and any(map(_LINKS[package].match, needed))
        },
        "vendors": sorted(posixpath.relpath(folder, f"/{home}") for folder in vendors),
    }


def _requirements(manifest: Mapping[str, Any]) -> list[str]:
    links = {package: minor for soc in manifest["socs"] for package, minor in soc["links"].items()}
    lines = []
    for package, minor in links.items():
        requirement = f"Requires-Dist: {package}=={minor}.*"
        # Installed on a machine without CANN, torch_npu stops even `import torch`.
        if package == "torch_npu" and any(soc["name"] == "cpu" for soc in manifest["socs"]):
            lines += ["Provides-Extra: npu", f'{requirement}; extra == "npu"']
        else:
            lines.append(requirement)
    return lines


def _installers(variants: Sequence[Variant]) -> dict[str, Path]:
    installers: dict[str, Path] = {}
    for variant in variants:
        for job in variant.jobs:
            for name in job.entry.names("installer") if job.entry else ():
                assert job.entry
                unique = f"{variant.soc.name}-{name}" if len(variants) > 1 else name
                if unique in installers:
                    unique = f"{job.operator.name}-{unique}"
                installers[unique] = job.entry.path(f"installer/{name}")
    return installers
