"""Pick this machine's libraries before any operator runs, and refuse what cannot work.

It is on the path of every `import amct_ops`, so it imports almost nothing.
"""

from __future__ import annotations

import os
import sys

from . import _cann, _chip, _versions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Record = dict[str, Any]

SOC_VARIABLE = "AMCT_OPS_SOC"
SKIP_VARIABLE = "AMCT_OPS_SKIP_CHECKS"
_VENDORS_VARIABLE = "ASCEND_CUSTOM_OPP_PATH"
_FIRST_910S = ("ascend910", "ascend910a", "ascend910b")  # A2 chips have a digit after the B
_NEWER_ARCHS = ("dav-2201", "dav-3510")
_PACKAGE = __name__.partition(".")[0]
# The manifest's folders start here. For a root project, `start_project` knows where that is.
_home = os.path.dirname(os.path.abspath(__file__))


def start(manifest: Record) -> None:
    """Start a tree of operators, whose packages lie in this one."""
    soc = prepare(manifest)
    if soc["folder"] != ".":
        sys.modules[_PACKAGE].__path__.append(_inside(soc["folder"]))


def start_project(manifest: Record, first_package: str) -> None:
    """Start a root project's package. With several SOCs, move it to the chosen one's folder."""
    global _home
    _home = os.path.normpath(os.path.join(_home, "..", "..", first_package))
    soc = prepare(manifest)
    if len(manifest["socs"]) == 1:
        return
    from importlib.machinery import PathFinder

    found = PathFinder.find_spec(_PACKAGE, [_inside(soc["folder"])])
    module = sys.modules[_PACKAGE]
    spec = module.__spec__
    assert spec
    if not found and first_package != _PACKAGE:
        raise ImportError(f"this wheel has no {_PACKAGE} for {soc['name']}")
    module.__path__ = spec.submodule_search_locations = [_inside(f"{soc['folder']}/{_PACKAGE}")]
    has_code = found and found.origin
    module.__loader__ = spec.loader = found.loader if found and has_code else None
    if found and has_code:
        module.__file__ = spec.origin = found.origin


def prepare(manifest: Record) -> Record:
    """Return the wheel's SOC for this machine. Raise ImportError if there is none."""
    socs = _versions.best_builds(_cann.best_builds(manifest["socs"]))
    checked = os.environ.get(SKIP_VARIABLE, "").lower() in ("", "0", "false", "no", "off")
    soc: Record = socs[0] if len(socs) == 1 else _choose(manifest, socs)
    if checked and len(socs) == 1:
        _check_chip(manifest, soc)
    _add_vendors(soc)
    if checked:
        _versions.check_glibc(manifest)
        _versions.check_packages(manifest, soc)
        _cann.check(manifest, soc)
    return soc


def detect(manifest: Record) -> tuple[str, Record | None]:
    """Return the chip's name ("" if none) and its SOC (None if unknown). The variable wins."""
    known = manifest["known_socs"]
    given = os.environ.get(SOC_VARIABLE, "").strip()
    if not given:
        chip = _chip.chip_name()
        return chip, next((soc for soc in known if _has_chip(soc, chip.lower())), None)
    word = given.lower()
    for soc in known:
        names = (word, f"ascend{word}")
        if word == soc["family"].lower() or any(
            n == soc["name"] or _has_chip(soc, n) for n in names
        ):
            return f"{SOC_VARIABLE}={given}", soc
    raise ImportError(f"{SOC_VARIABLE}={given} names no SOC; choose from {_names(known)}")


def _has_chip(soc: Record, chip: str) -> bool:
    return any(chip.startswith(n[:-1]) if n.endswith("*") else chip == n for n in soc["chips"])


def _names(socs: list[Record], gap: str = ", ") -> str:
    return gap.join(dict.fromkeys(soc["name"] for soc in socs))


def _inside(folder: str) -> str:
    return os.path.normpath(os.path.join(_home, folder))


def _check_chip(manifest: Record, soc: Record) -> None:
    chip, seen = detect(manifest)
    if seen and seen["name"] == "cpu":
        return
    if soc["name"] == "cpu" and (chip or _chip.has_device_files()):
        import warnings

        command = f"ops_build --soc {seen['name'] if seen else 'SOC'}"
        message = f"this {_PACKAGE} wheel is CPU-only, but the machine has {chip or 'an NPU'}"
        warnings.warn(f"{message}; get one that `{command}` built", RuntimeWarning, stacklevel=1)
    elif seen and seen["arch"] not in (soc["arch"], *soc.get("other_archs", ())):
        raise _wrong_chip(manifest, chip, seen, seen["name"])
    elif not seen and soc["arch"] in _NEWER_ARCHS and _is_older_chip(chip.lower()):
        raise ImportError(
            f"{_what_it_holds(manifest)}, which the older chip {chip} cannot run. "
            "Ask its maker whether there is a wheel for that chip."
        )


def _is_older_chip(chip: str) -> bool:
    return chip.startswith(("ascend310", "ascend910pr")) or chip in _FIRST_910S


def _choose(manifest: Record, socs: list[Record]) -> Record:
    chip, seen = detect(manifest)
    if seen:
        for field in ("name", "arch"):
            for soc in socs:
                if soc[field] == seen[field]:
                    return soc
        for soc in socs:
            if seen["arch"] in soc.get("other_archs", ()):
                return soc
        raise _wrong_chip(manifest, chip, seen, _names([*socs, seen], ","))
    if chip:
        problem = f"the chip {chip} is unknown"
    elif _chip.has_device_files():
        problem = "there is an NPU, but CANN does not name it (is set_env.sh sourced?)"
    elif socs[-1]["name"] == "cpu":
        return socs[-1]
    else:
        problem = "no NPU was found"
    raise ImportError(
        f"{_PACKAGE} cannot choose its libraries: {problem}. "
        f"Set {SOC_VARIABLE} to one of {_names(socs)}."
    )


def _what_it_holds(manifest: Record) -> str:
    held = dict.fromkeys(f"{soc['name']} ({soc['arch']})" for soc in manifest["socs"])
    return f"{_versions.this_wheel(manifest)} was built for {', '.join(held)}"


def _wrong_chip(manifest: Record, chip: str, seen: Record, rebuild: str) -> ImportError:
    return ImportError(
        f"{_what_it_holds(manifest)}, but this machine is {seen['name']} ({seen['arch']}; {chip}). "
        f"Install a wheel for {seen['name']}, or ask its maker for one: "
        f"`ops_build --soc {rebuild}` builds it."
    )


def _add_vendors(soc: Record) -> None:
    if soc["vendors"]:
        others = os.environ.get(_VENDORS_VARIABLE, "").split(":")
        folders = dict.fromkeys([*map(_inside, soc["vendors"]), *filter(None, others)])
        os.environ[_VENDORS_VARIABLE] = ":".join(folders)


def is_run_as_program() -> bool:
    """Tell whether this import is the one that `python -m amct_ops` makes."""
    if sys.argv[:1] != ["-m"]:
        return False
    with open("/proc/self/cmdline", "rb") as stream:  # sys.orig_argv is new in 3.10
        words = stream.read().split(b"\0")[:-1]
    return os.fsdecode(words[-len(sys.argv)]) in (_PACKAGE, f"-m{_PACKAGE}")
