"""What CMake reports of a configured project: the commands that ran, its files and its targets."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .paths import absolute

RUNNERS = ("execute_process", "exec_program", "add_custom_command", "add_custom_target")
_TRACE = ".trace"
_API = ".cmake/api/v1"
_QUERIES = ("codemodel-v2", "cmakeFiles-v1", "toolchains-v1")
_NOT_THE_PROJECTS = re.compile(
    rb'"file":"[^"]*(/cmake[-\d.]*/Modules/|/CMakeFiles/|/amct_build/resources/)'
)


class Command(NamedTuple):
    name: str
    args: list[str]  # with variables expanded and lists split
    file: str
    folder: str  # where its relative paths start


class Project(NamedTuple):
    commands: list[Command]
    cmake: str
    inputs: list[str]  # every file that it read, but its own modules
    compilers: list[str]
    sources: list[str]
    includes: list[str]
    flags: list[str]  # of the compilers
    libraries: list[str]  # that its own shared-library targets make


def ask(folder: Path) -> list[str]:
    """Have the next CMake run in `folder` report, and give the arguments for that."""
    (folder / _API / "query").mkdir(parents=True, exist_ok=True)
    for query in _QUERIES:
        (folder / _API / "query" / query).touch()
    return ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={_TRACE}"]


def read_commands(folder: Path) -> list[Command]:
    """The commands that ran outside CMake's own modules, whether or not the run succeeded."""
    commands = []
    current = str(folder)
    trace = folder / _TRACE
    for line in trace.read_bytes().splitlines()[1:] if trace.exists() else ():
        if line.endswith(b"}") and not _NOT_THE_PROJECTS.search(line):
            call = _parse(line)
            file = absolute(call["file"])
            if file.endswith("/CMakeLists.txt"):
                current = os.path.dirname(file)
            args = [item for arg in call["args"] for item in arg.split(";")]
            commands.append(Command(call["cmd"].lower(), args, file, current))
    return commands


def read_project(folder: Path, commands: list[Command]) -> Project:
    replies = folder / _API / "reply"
    index = _parse(max(replies.glob("index-*.json")).read_bytes())
    model, files, toolchains = (
        _parse((replies / index["reply"][q]["jsonFile"]).read_bytes()) for q in _QUERIES
    )
    source = model["paths"]["source"]
    project = Project(commands, index["cmake"]["paths"]["cmake"], [], [], [], [], [], [])
    project.inputs.extend(
        absolute(f["path"], source) for f in files["inputs"] if not f.get("isCMake")
    )
    project.compilers.extend(
        filter(None, (t["compiler"].get("path") for t in toolchains["toolchains"]))
    )
    for entry in model["configurations"][0]["targets"]:
        target = _parse((replies / entry["jsonFile"]).read_bytes())
        project.sources.extend(absolute(item["path"], source) for item in target.get("sources", ()))
        for group in target.get("compileGroups", ()):
            project.includes.extend(
                absolute(item["path"], source) for item in group.get("includes", ())
            )
            project.flags.extend(_words(group.get("compileCommandFragments", ())))
        fetched = Path(absolute(target["paths"]["source"], source)).is_relative_to(folder)
        if target["type"] in ("SHARED_LIBRARY", "MODULE_LIBRARY") and not fetched:
            project.libraries.extend(
                absolute(item["path"], folder) for item in target["artifacts"][:1]
            )
    return project


def _parse(data: bytes) -> Any:
    return json.loads(os.fsdecode(data))


def _words(fragments: Any) -> Iterator[str]:
    for item in fragments:
        try:
            yield from shlex.split(item["fragment"])
        except ValueError:
            yield item["fragment"]
