"""Run builds for the builder's benchmark, each in a folder and on caches of its own."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
OPS_BUILD = [str(BIN / "ops_build")]
JOBS = len(os.sched_getaffinity(0))
# Linux counts the memory of whoever starts a program into that program's peak. So this small
# program starts each command.
MEASURE = """
import os, sys, time
start = time.perf_counter()
output_to_log = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=output_to_log)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process


class Bench:
    def __init__(self, folder: Path, script: Path | None, repeats: int) -> None:
        self.script = script
        self.repeats = repeats
        self._folders = (folder / str(number) for number in itertools.count())
        self._edits = itertools.count()
        toolkit = self.folder()
        toolkit.mkdir()
        (toolkit / "set_env.sh").touch()
        # The script gets a native CMake too, not pip's launcher.
        cmake = next(BIN.parent.glob("lib/*/site-packages/cmake/data/bin"))
        self.env = {
            "PATH": f"{cmake}:{BIN}:{os.defpath}",
            "HOME": str(self.folder()),
            "PYTHONPYCACHEPREFIX": sys.pycache_prefix or "",
            "ASCEND_HOME_PATH": str(toolkit),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(JOBS),  # as the script has; Ninja would take more
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }

    def folder(self) -> Path:
        return next(self._folders)

    def forget(self) -> None:
        """Start on empty caches, ours and ccache's."""
        self.env["XDG_CACHE_HOME"] = str(self.folder())

    def run(self, command: Sequence[str], tree: Path) -> Cost:
        measured = [sys.executable, "-Sc", MEASURE, *command]
        with tempfile.TemporaryFile() as log:
            done = subprocess.run(
                measured, cwd=tree, env=self.env, stdout=subprocess.PIPE, stderr=log, check=False
            )
            if done.returncode:
                log.seek(0)
                sys.exit(f"{command[-1]} failed:\n{log.read().decode()}")
        return Cost(*map(float, done.stdout.split()))

    def edit(self, path: Path) -> None:
        """Make an edit that changes the compiled code, and that no cache has seen."""
        declaration = "int " if path.suffix != ".py" else ""
        with path.open("a") as stream:
            stream.write(f"{declaration}edit{next(self._edits)} = 1;\n")

    def filling(self) -> Path:
        """Write a gigabyte of real machine code, and return its path."""
        code = Path(shutil.which("cmake", path=self.env["PATH"]) or "").read_bytes()[: 10**7]
        path = self.folder()
        with path.open("wb") as stream:
            stream.writelines([code] * (10**9 // len(code)))
        return path
