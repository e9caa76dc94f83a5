"""Run a hook of the project's own back end, with setuptools' build folders moved into ours.

Usage: run_back_end.py FOLDER SCRIPT [ARGUMENT]...

setuptools packs all that it finds in build/lib*, so it would ship deleted modules and another
chip's objects. DIST_EXTRA_CONFIG would move them too, but a nested setup.py would inherit that, and
put its own files into the project's wheel. FOLDER is "" for a project that does not use setuptools.
"""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from typing import Any


def move_build_folders(folder: str) -> None:
    distribution: Any = importlib.import_module("setuptools").Distribution
    parse_config_files = distribution.parse_config_files

    def parse_and_move(dist: Any, *args: Any, **options: Any) -> None:
        parse_config_files(dist, *args, **options)
        dist.get_option_dict("build")["build_base"] = ("ops_build", f"{folder}/build")
        dist.get_option_dict("egg_info")["egg_base"] = ("ops_build", folder)

    distribution.parse_config_files = parse_and_move


def main() -> None:
    folder, sys.argv = sys.argv[1], sys.argv[2:]
    sys.path[0] = os.path.dirname(sys.argv[0])
    if folder:
        move_build_folders(folder)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
