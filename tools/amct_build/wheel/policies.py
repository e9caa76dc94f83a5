"""Read what every Linux and every Python have, as auditwheel and abi3audit define it."""

import functools
import importlib.util
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

THE_LOADER = re.compile(r"ld-linux[\w-]*\.so\.\d")  # ld-linux-x86-64.so.2


class Policy(NamedTuple):
    name: str  # manylinux_2_28
    libraries: Sequence[str]
    versions: Mapping[str, Sequence[str]]  # {"GLIBC": ["2.17", ...]}
    banned: Mapping[str, Sequence[str]]  # symbols, by their libraries

    def has_library(self, name: str) -> bool:
        return name in self.libraries or bool(THE_LOADER.fullmatch(name))

    def has_version(self, name: str) -> bool:
        family, _, number = name.partition("_")
        return family not in self.versions or number in self.versions[family]


@functools.cache
def manylinux(machine: str) -> list[Policy]:
    """Return auditwheel's policies for a machine, the most compatible first."""
    # Its data is read, and not its code, which is slow to import and has no public interface.
    spec = importlib.util.find_spec("auditwheel")
    path = Path(spec.origin or "" if spec else "").parent / "policy/manylinux-policy.json"
    if not path.is_file():
        return []
    rows = sorted(json.loads(path.read_bytes()), key=lambda row: -row["priority"])
    return [
        Policy(row["name"], row["lib_whitelist"], row["symbol_versions"][machine], row["blacklist"])
        for row in rows
        if machine in row["symbol_versions"]
    ]


@functools.cache
def stable_python_symbols() -> dict[str, tuple[int, int]]:
    """Return each symbol of Python's stable ABI, and the version that added it."""
    import abi3info

    added = {symbol: item.added for symbol, item in abi3info.FUNCTIONS.items()}
    added |= {symbol: item.added for symbol, item in abi3info.DATAS.items()}
    return {symbol.name: (version.major, version.minor) for symbol, version in added.items()}
