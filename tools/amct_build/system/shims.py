"""Make a folder in which `python` and `python3` are the interpreter that the wheel is for.

The interpreter's own folder would do, but it might be /usr/bin and put other compilers first.
"""

import os
import shlex
import threading
from pathlib import Path

from . import files
from .process import Environment
from .safe_paths import cmake_safe

NAMES = ("python", "python3")
_writing = threading.Lock()


def path_with_shims(folder: Path, interpreter: str, env: Environment) -> str:
    """Fill the folder, and give a PATH that starts with it."""
    script = os.fsencode(f'#!/bin/sh\nexec {shlex.quote(interpreter)} "$@"\n')
    with _writing:
        for path in (folder / name for name in NAMES):
            if not os.access(path, os.X_OK) or path.read_bytes() != script:
                files.write_atomically(path, script)
                path.chmod(0o755)
    return f"{cmake_safe(folder)}:{env.get('PATH', os.defpath)}"
