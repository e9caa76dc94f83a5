"""Compare what a wheel was built for with this machine's Python, torch, torch_npu and glibc."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Record = dict[str, Any]


def this_wheel(manifest: Record) -> str:
    return f"{__name__.partition('.')[0]} {manifest['version']}"


def installed_version(package: str) -> str:
    """Read a package's version without importing it. Return "" if it is not installed."""
    if package == "python":
        return "{}.{}.{}".format(*sys.version_info)
    if version := getattr(sys.modules.get(package), "__version__", ""):
        return str(version)
    for site in sys.path:
        try:
            with open(os.path.join(site, package, "version.py"), "rb") as stream:
                lines = stream.read().decode(errors="replace").splitlines()
        except OSError:
            continue
        for line in lines:
            if line.startswith("__version__"):
                return line.partition("=")[2].strip().strip("'\"")
    return ""


def best_builds(socs: list[Record]) -> list[Record]:
    """Choose, for each SOC, the build for the environment that is most like this one."""

    def distance(soc: Record) -> tuple[bool, int]:
        unmet = _unmet(soc)
        return "python" in unmet, len(unmet)

    by_name: dict[str, list[Record]] = {}
    for soc in socs:
        by_name.setdefault(soc["name"], []).append(soc)
    if len(by_name) == len(socs):
        return socs
    return [min(builds, key=distance) for builds in by_name.values()]


def check_packages(manifest: Record, soc: Record) -> None:
    unmet = _unmet(soc)
    if not unmet:
        return
    package = "python" if "python" in unmet else unmet[0]
    floor = soc.get("at_least", {}).get(package)
    if package == "python":
        cure = f"Use Python {floor or soc['links'][package]}"
    elif floor:
        cure = f"Run `pip install '{package}>={floor}'`"
    else:
        cure = f"Run `pip install '{package}=={soc['links'][package]}.*'`"
    built_for = f"{package} {floor} or later" if floor else _built_for(manifest, soc, package)
    socs = ",".join(dict.fromkeys(other["name"] for other in manifest["socs"]))
    raise ImportError(
        f"{this_wheel(manifest)} was built for {built_for}, but {package} "
        f"{installed_version(package)} is installed. {cure}, or ask its maker for a wheel for this "
        f"environment: `ops_build --soc {socs}` builds one here."
    )


def check_glibc(manifest: Record) -> None:
    try:
        found = (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
    except (OSError, ValueError):  # another C library
        return
    if found and minor_of(found) < minor_of(manifest["glibc"] or ""):
        raise ImportError(
            f"{this_wheel(manifest)} needs glibc {manifest['glibc']}, but this machine has "
            f"{found}. Use a newer system, or ask its maker for a wheel that was built on an older "
            "one, such as a manylinux image."
        )


def minor_of(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2] if part.isdigit()]


def _unmet(soc: Record) -> list[str]:
    """List the packages that are installed in another version than this build works with."""
    floors = soc.get("at_least", {})
    unmet = []
    for package, wanted in {**soc["links"], **floors}.items():
        found = minor_of(installed_version(package))
        fits = found >= minor_of(wanted) if package in floors else found == minor_of(wanted)
        if found and not fits:
            unmet.append(package)
    return unmet


def _built_for(manifest: Record, soc: Record, package: str) -> str:
    if "environment" not in soc or soc["environment"].startswith("cann"):
        return f"{package} {manifest[package]}"
    builds = (other["links"].items() for other in manifest["socs"] if other["name"] == soc["name"])
    texts = (" with ".join(f"{name} {minor}" for name, minor in links) for links in builds)
    return " or ".join(dict.fromkeys(filter(None, texts)))
