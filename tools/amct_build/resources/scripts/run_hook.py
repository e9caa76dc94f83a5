"""Run a build back end's hook script, in the target interpreter and in the user's own tree.

Usage: run_hook.py REQUEST SCRIPT [ARGUMENT]...

REQUEST is a JSON object, with these keys:

    is_setuptools   whether the back end is, so that it can say what it declares
    pyproject       a UTF-8 copy of pyproject.toml if that has another encoding, and else ""
    out             a folder for all that setuptools would write into the tree
    packages        the folders of the wheel's top-level packages, by their names
"""

from __future__ import annotations

import builtins
import functools
import importlib
import io
import json
import os
import runpy
import sys
from typing import Any


def read_instead(original: str, copy: str) -> None:
    """Open a copy of pyproject.toml in its place, for one that has a byte order mark.

    Our settings may be saved so. setuptools, and each installed plug-in of it, would fail on them.
    """
    plain_open = builtins.open

    def open_copy(file: Any, *args: Any, **options: Any) -> Any:
        is_path = isinstance(file, (str, os.PathLike))
        if is_path and os.path.abspath(file) == original:
            file = copy
        return plain_open(file, *args, **options)

    # Like a built-in, and unlike a function, a partial does not bind in a class of pathlib's.
    for module in (builtins, io):
        vars(module)["open"] = functools.partial(open_copy)


def find_no_packages() -> None:
    """Declare no packages. With no setup.py, setuptools would find the operators, and give up."""
    setuptools: Any = importlib.import_module("setuptools")
    setuptools.setup = functools.partial(setuptools.setup, packages=[])


def main() -> None:
    request = json.loads(sys.argv[1])
    declarations = importlib.import_module("setup_declarations")
    sys.argv = sys.argv[2:]
    sys.path[0] = os.path.dirname(sys.argv[0])
    if request["pyproject"]:
        read_instead(os.path.abspath("pyproject.toml"), request["pyproject"])
    if request["is_setuptools"]:
        declarations.describe_when_run(request["packages"], request["out"])
        if not os.path.exists("setup.py"):
            find_no_packages()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
