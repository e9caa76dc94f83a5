"""Complete the wheel: its version, requirements, manifest and the code that runs at import."""

import ast
import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import TreeError
from ..model import (
    BUNDLED,
    MANIFEST,
    MANIFEST_FORMAT,
    PACKAGE,
    Contents,
    Member,
    Metadata,
    Tree,
    Variant,
)
from ..settings import Settings
from ..system.versions import version_order

_LINKS = {"torch": re.compile(r"lib(torch|c10)"), "torch_npu": re.compile(r"libtorch_npu")}
_HOOK = b"from ._start import MANIFEST as _MANIFEST"
_WHEEL = "Wheel-Version: 1.0\nGenerator: ops_build {}\nRoot-Is-Purelib: false\nTag: {}\n"
_START = '''"""Made by ops_build. It repeats the manifest, as `json` is slow to import."""

from ._runtime import start

MANIFEST = {manifest!a}

start(MANIFEST)
'''


def describe(
    tree: Tree, variants: Sequence[Variant], metadata: Metadata, settings: Settings
) -> Contents:
    version = wheel_version(metadata, [variant.soc.name for variant in variants], settings)
    manifest = _manifest(variants, metadata.name, version, settings)
    tag = variants[0].toolchain.python.tag
    made = {
        **{
            f"{PACKAGE}/{path.name}": path.read_bytes() for path in (BUNDLED / PACKAGE).glob("*.py")
        },
        f"{PACKAGE}/__init__.py": _with_hook(tree.root / "ops_init.py"),
        f"{PACKAGE}/_start.py": _START.format(manifest=manifest).encode(),
        MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n",
    }
    information = {
        **metadata.files,
        "METADATA": amend(metadata.files["METADATA"], version, _requirements(manifest)),
        "WHEEL": _WHEEL.format(__version__, tag).encode(),
    }
    members = [
        *(m for variant in variants for m in variant.members),
        *map(Member.of, made, made.values()),
    ]
    members.sort(key=lambda member: member.name)
    folder = f"{metadata.name}-{version}.dist-info"
    members += [Member.of(f"{folder}/{name}", data) for name, data in sorted(information.items())]
    return Contents(metadata.name, version, tag, tuple(members), manifest, _installers(variants))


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
    variants: Sequence[Variant], name: str, version: str, settings: Settings
) -> dict[str, Any]:
    toolchain = variants[0].toolchain
    socs = list(map(_soc_record, variants))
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
        "known_socs": [{**soc._asdict(), "chips": list(soc.chips)} for soc in settings.socs],
    }


def _soc_record(variant: Variant) -> dict[str, Any]:
    needed = {name for member in variant.members if member.binary for name in member.binary.needed}
    frameworks = variant.toolchain.python.frameworks
    vendor = re.compile(r".*?/vendors/[^/]+(?=/(op_api|op_impl|op_proto)/)")
    vendors = {found[0] for member in variant.members if (found := vendor.match(member.name))}
    return {
        "name": variant.soc.name,
        "arch": variant.soc.arch,
        "folder": posixpath.relpath(variant.folder, PACKAGE),
        "operators": {job.operator.name: list(job.operator.packages) for job in variant.jobs},
        "links": {
            package: found.minor
            for package, found in frameworks.items()
            if found.version and any(map(_LINKS[package].match, needed))
        },
        "vendors": sorted(posixpath.relpath(folder, PACKAGE) for folder in vendors),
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


def _with_hook(path: Path) -> bytes:
    """The tree's ops_init.py, with our checks after its docstring and `__future__` imports."""
    source = path.read_bytes() if path.is_file() else b""
    if not source.isascii():
        import tokenize

        try:
            with tokenize.open(path) as stream:
                text = stream.read()
        except (SyntaxError, ValueError) as error:
            raise TreeError(f"ops_init.py cannot be decoded: {error}", where=path) from None
        source = re.sub(r"\A((?:#.*\n)?#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", text).encode()
    module = ast.parse(source)
    preamble = module.body[: ast.get_docstring(module) is not None]
    preamble += [
        s for s in module.body if isinstance(s, ast.ImportFrom) and s.module == "__future__"
    ]
    lines = source.splitlines(keepends=True)
    if not preamble:
        return _HOOK + b"\n" + source
    # On the same line, so that line numbers in tracebacks are those of ops_init.py.
    row, column = (preamble[-1].end_lineno or 1) - 1, preamble[-1].end_col_offset
    lines[row] = lines[row][:column] + b"; " + _HOOK + lines[row][column:]
    return b"".join(lines)
