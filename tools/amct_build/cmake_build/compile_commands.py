"""Keep a build's compilation database in its result, in a form that suits any checkout."""

import json
import os
import shlex
from pathlib import Path

from ..cache.digests import DigestCache
from ..cache.store import with_files
from ..model import COMPILE_COMMANDS, Entry, Facts, Job
from .file_api import read_project

_SHORTEST_SECRET = 8


def with_compile_commands(
    entry: Entry, job: Job, build_dir: Path, facts: Facts, digests: DigestCache
) -> Entry:
    values = _given_values(job, facts)

    def shorten(word: str) -> str:
        """A result is shared, so it names the value of a macro. wheel/clangd.py fills it in."""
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
    return with_files(entry, {COMPILE_COMMANDS: json.dumps(commands).encode()}, digests)


def _read(job: Job, build_dir: Path) -> list[dict[str, str]]:
    path = build_dir / COMPILE_COMMANDS
    commands = json.loads(os.fsdecode(path.read_bytes())) if path.exists() else []
    if not job.operator.source:
        return commands
    # Under Make, CMake lists only the languages that it knows itself, and ASC is not one.
    listed = {command["file"] for command in commands}
    kernels = read_project(build_dir).kernel_commands
    return commands + [command for command in kernels if command["file"] not in listed]


def _given_values(job: Job, facts: Facts) -> dict[str, str]:
    """Return the definitions and variables of a build that may be secret, the longest first."""
    known = {**job.key, **facts}
    names = {fact.removeprefix("env:") for fact in known if fact.startswith("env:")}
    settings = (value for fact, value in known.items() if fact.startswith(("named:", "words:")))
    names.update(word.partition("=")[0] for text in settings for word in text.split())
    values = {f"env:{name}": job.toolchain.env.get(name, "") for name in sorted(names)}
    values |= {f"define:{name}": value for name, value in job.defines.items()}
    long = (item for item in values.items() if len(item[1]) >= _SHORTEST_SECRET)
    return dict(sorted(long, key=lambda item: -len(item[1])))
