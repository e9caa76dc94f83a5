"""Keep a build's compilation database in its result, in a form that suits any checkout."""

import json
import os
import shlex
from collections.abc import Collection
from pathlib import Path

from ..model import COMPILE_COMMANDS, Job
from .file_api import read_project

_SHORTEST_SECRET = 8


def portable_database(job: Job, build_dir: Path, variables: Collection[str]) -> bytes:
    """Return the database as JSON. `variables` are those among the build's inputs."""
    values = _given_values(job, variables)

    def shorten(word: str) -> str:
        """Replace a macro's value by its name, as results are shared. See commands/clangd.py."""
        for name, value in values.items() if word.startswith("-D") else ():
            word = word.replace(value, f"{{{name}}}")
        return job.toolchain.roots.shorten_text(word)

    try:
        commands = [
            {
                "directory": job.toolchain.roots.shorten_text(command["directory"]),
                "file": job.toolchain.roots.shorten_text(command["file"]),
                "arguments": list(map(shorten, shlex.split(command["command"]))),
            }
            for command in _read(job, build_dir)
        ]
    except (OSError, ValueError, KeyError, TypeError):  # a project may write its own
        commands = []
    return json.dumps(commands).encode()


def _read(job: Job, build_dir: Path) -> list[dict[str, str]]:
    path = build_dir / COMPILE_COMMANDS
    commands = json.loads(os.fsdecode(path.read_bytes())) if path.exists() else []
    if not job.operator.source:
        return commands
    # Under Make, CMake lists only the languages that it knows itself, and ASC is not one.
    listed = {command["file"] for command in commands}
    kernels = read_project(build_dir).kernel_commands
    return commands + [command for command in kernels if command["file"] not in listed]


def _given_values(job: Job, variables: Collection[str]) -> dict[str, str]:
    """Return the definitions and variables of a build that may be secret, the longest first."""
    names = {*variables, *(name.removeprefix("$") for name in job.key if name.startswith("$"))}
    values = {f"env:{name}": job.toolchain.env.get(name, "") for name in sorted(names)}
    values |= {f"define:{name}": value for name, value in job.defines.items()}
    long = (item for item in values.items() if len(item[1]) >= _SHORTEST_SECRET)
    return dict(sorted(long, key=lambda item: -len(item[1])))
