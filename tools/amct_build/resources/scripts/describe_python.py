"""Describe the interpreter that runs this. It may be older than the tool's own."""

from __future__ import annotations

import json
import os
import sys
import sysconfig
from typing import Any


def describe() -> dict[str, Any]:
    paths = sysconfig.get_paths()
    return {
        "implementation": sys.implementation.name,
        "version": list(sys.version_info[:3]),
        "abiflags": sys.abiflags,
        "machine": os.uname().machine,
        "executable": sys.executable,
        "prefix": sys.prefix,
        "base_prefix": sys.base_prefix,
        "site": paths["platlib"],
        "include": paths["include"],
        # The first entry is the running script's folder, unless Python was told to leave it out.
        "search_path": sys.path[0 if getattr(sys.flags, "safe_path", False) else 1 :],
    }


if __name__ == "__main__":
    print("\n" + json.dumps(describe()))
