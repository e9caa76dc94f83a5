"""Recognise the wheels that earlier builds wrote, and remember which operators they held."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ..manifest_format import MANIFEST, Manifest
from ..model import DEFAULT_PACKAGE, PROJECT_RUNTIME, Tree
from ..staged import tops_of
from ..system import files

# linux_x86_64 or manylinux_2_28_aarch64, at the end of a wheel's name
_MACHINE = re.compile(r"linux(\d*|_\d+_\d+)_(?P<machine>[a-z]\w+)\.whl$")


def find_manifest(names: Collection[str]) -> str:
    """Find our manifest. Other wheels have files of that name, but not beside our start-up code."""
    for top in sorted(tops_of(names)):
        runtime = f"{top}/{PROJECT_RUNTIME}"
        has_start = f"{top}/_start.py" in names or f"{runtime}/_start.py" in names
        is_ours = top == DEFAULT_PACKAGE or has_start
        for name in (f"{runtime}/{MANIFEST}", f"{top}/{MANIFEST}") if is_ours else ():
            if name in names:
                return name
    return ""


def superseded_by(wheel: Path) -> list[Path]:
    """List the other wheels beside this one that we wrote for the same project and machine."""

    def project_and_machine(path: Path) -> tuple[str, str | None]:
        found = _MACHINE.search(path.name)
        return path.name.partition("-")[0], found and found["machine"]

    others = (path for path in sorted(wheel.parent.glob("*.whl")) if path != wheel)
    alike = (path for path in others if project_and_machine(path) == project_and_machine(wheel))
    return [path for path in alike if _read_manifest(path)[1]]


def note_held(tree: Tree, manifest: Manifest) -> None:
    """Remember each SOC's operators, as another SOC's wheel may take this one's place."""
    old = files.read_record(tree.private / "held") or {}
    new = old | {soc["name"]: list(soc["operators"]) for soc in manifest["socs"]}
    if new != old:
        files.write_record(tree.private / "held", new)


def last_held(tree: Tree, socs: Collection[str], folder: Path) -> Iterator[str]:
    """Yield the operators of the last wheels for these SOCs, and of those that are in `folder`."""
    noted = files.read_record(tree.private / "held") or {}
    for name in socs:
        yield from noted.get(name, ())
    for path in sorted(folder.glob("*.whl")):
        package, manifest = _read_manifest(path)
        for soc in manifest.get("socs", ()) if package == tree.package else ():
            if soc["name"] in socs:
                yield from soc["operators"]


def _read_manifest(wheel: Path) -> tuple[str, dict[str, Any]]:
    """Return the package that holds it too. Both are empty if it is no sound wheel of ours."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            name = find_manifest(set(archive.namelist()))
            return name.partition("/")[0], dict(json.loads(archive.read(name)))
    except Exception:  # zipfile and its decompressors raise all kinds
        return "", {}
