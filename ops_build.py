#!/usr/bin/env python3
"""`python ops_build.py ...` is `ops_build ...`, from a checkout and from any folder."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("error: ops_build needs Python 3.10 or later")
    sys.path.insert(0, str(HERE / "tools"))
    try:
        from amct_build.__main__ import main

        main(fallback=HERE)
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}\n  fix: {sys.executable} -m pip install -e {HERE}")
