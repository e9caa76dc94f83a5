"""Read the version of this machine's CANN from its files, and choose the build for it."""

from __future__ import annotations

import os

from . import _chip
from ._versions import minor_of, this_wheel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Record = dict[str, Any]

VARIABLE = "AMCT_OPS_CANN"
_HOME_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
# The toolkit, and the two packages that have only the runtime.
_RECORDS = tuple(f"ascend_{package}_install.info" for package in ("toolkit", "nnae", "nnrt"))
_RUNTIME_RECORD = "share/info/runtime/version.info"  # since CANN 8.5


def installed_version() -> str:
    """Return the version of the CANN that this process would load, or "" if none is found."""
    if given := os.environ.get(VARIABLE, "").strip():
        if len(minor_of(given)) < 2:
            raise ImportError(f"{VARIABLE}={given} is no version of CANN, such as 9.0")
        return given
    for path in _version_files():
        try:
            with open(path, "rb") as stream:
                lines = stream.read().decode(errors="replace").lower().splitlines()
        except OSError:
            continue
        for line in lines:
            if line.startswith("version="):
                return line.partition("=")[2].strip().strip('"').replace("rc", "RC")
    return ""


def _version_files() -> Iterator[str]:
    homes = []
    for library in filter(os.path.isabs, _chip.find_libraries()):
        home = os.path.dirname(os.path.dirname(library))  # of lib64/libascendcl.so
        homes += [home, os.path.dirname(home)]  # the second is for runtime/lib64
    homes += filter(None, map(os.environ.get, _HOME_VARIABLES))
    host = f"{os.uname().machine}-linux"
    for home in homes:
        yield from (f"{folder}/{name}" for folder in (f"{home}/{host}", home) for name in _RECORDS)
        yield f"{home}/{_RUNTIME_RECORD}"


def best_builds(socs: list[Record]) -> list[Record]:
    """Keep the builds for the newest CANN that is not newer than this one, or else the oldest."""
    versions = sorted({soc["cann"] for soc in socs if "cann" in soc}, key=minor_of)
    if not versions:
        return socs
    found = minor_of(installed_version())
    fitting = [version for version in versions if minor_of(version) <= found]
    chosen = fitting[-1] if fitting else versions[0]
    return [soc for soc in socs if soc.get("cann", chosen) == chosen]


def check(manifest: Record, soc: Record) -> None:
    """Warn if this machine's CANN is older than the one that the chosen build was made with."""
    built_with = soc.get("cann") or manifest["cann"]
    found = installed_version() if built_with and soc["name"] != "cpu" else ""
    if minor_of(found) and minor_of(found) < minor_of(built_with):
        import warnings

        warnings.warn(
            f"{this_wheel(manifest)} was built with CANN {built_with}, but this machine has the "
            f"older CANN {found}, so its operators may fail. Upgrade CANN, or ask its maker for a "
            "wheel that `ops_build --cann` built with that toolkit too.",
            RuntimeWarning,
            stacklevel=1,
        )
