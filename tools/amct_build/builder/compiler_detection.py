"""Detect the compilers once, and give the outcome to each build folder: 0.03 s instead of 0.3.

That is safe only for a project that does nothing before its `project()` call. What detection read
counts for each operator that reuses it.
"""

import logging
import os
import re
from collections.abc import Sequence

from ..action import Action, Keep, Outputs, Sandbox
from ..errors import CommandError
from ..system import files
from ..system.safe_paths import cmake_safe
from .cmake_files import code_of
from .context import Build

_log = logging.getLogger(__name__)

# cmake_minimum_required(VERSION 3.18) project(a LANGUAGES CXX)
_PLAIN_START = re.compile(
    r"""\s*(?P<minimum>cmake_minimum_required\s*\([\w\s.]*\))
        \s*project\s*\(\s*[\w.+-]+ (\s+VERSION\s+[\d.]+)?
        (\s+LANGUAGES)? (?P<languages>(\s+(C|CXX))*) \s*\)""",
    re.VERBOSE,
)
# CMAKE_AR:FILEPATH=/usr/bin/ar
_CACHE_ENTRY = re.compile(
    r"^CMAKE_(?!MAKE_PROGRAM)\w+:FILEPATH=.*|^CMAKE_(?:EXECUTABLE_FORMAT|UNAME):.*", re.M
)
_ENTRIES = "entries"  # in the result: the lines that match the above
_HARMLESS = ("CMAKE_BUILD_TYPE", "CMAKE_GENERATOR", "CMAKE_PREFIX_PATH")


def reuse(build: Build, command: Sequence[str]) -> list[str]:
    """Fill the empty build folder, if that is safe. Return the entries for CMake's cache.

    `command` is CMake and its generator.
    """
    job = build.job
    start = _PLAIN_START.match(code_of(f"{job.operator.source}/CMakeLists.txt"))
    given = [name for name in (*job.defines, *job.toolchain.env) if name.startswith("CMAKE_")]
    is_steered = job.operator.settings.preset or set(given) - set(_HARMLESS)
    if not start or not build.sandbox.is_traced or is_steered:
        _log.debug(f"{job.label}: detects its compilers itself")
        return []

    languages = " ".join(start["languages"].split()) or "C CXX"
    project = f"{start['minimum']}\nproject(detection LANGUAGES {languages})\n"
    try:
        result = build.sandbox.require(_action(project, command, build))
        found = {name: result.path(name).read_bytes() for name in result.digests}
    except CommandError:  # the operator's own run will show why
        return []
    except FileNotFoundError:  # the result did not fit the next job, which is replacing it
        return []
    for name in result.names("CMakeFiles"):
        files.write_atomically(build.folder / "CMakeFiles" / name, found[f"CMakeFiles/{name}"])
    entries = os.fsdecode(found[_ENTRIES]).splitlines()
    return [*entries, "CMAKE_PLATFORM_INFO_INITIALIZED:INTERNAL=1"]


def _action(project: str, command: Sequence[str], build: Build) -> Action:
    toolchain = build.job.toolchain
    variables = {name: text for name, text in toolchain.key.items() if name.startswith("$")}
    name = files.hash_value([project, command, toolchain.roots, variables])[:16]
    source = build.context.tree.private / "detection" / name
    folder = source / "build"

    def detect(sandbox: Sandbox) -> Outputs:
        (source / "CMakeLists.txt").write_text(project)
        arguments = ["-S", cmake_safe(source), "-B", cmake_safe(folder)]
        if sandbox.run([*command, *arguments], source, build.variables).code:
            raise CommandError("compiler detection failed")
        found = folder.glob("CMakeFiles/[0-9]*/*.cmake")
        paths = {str(path.relative_to(folder)): path for path in found}
        entries = _CACHE_ENTRY.findall(os.fsdecode((folder / "CMakeCache.txt").read_bytes()))
        return Outputs({**paths, _ENTRIES: os.fsencode("\n".join(entries))})

    key = {**toolchain.key, "the project": project, "the command": repr(command)}
    return Action("compiler detection", key, detect, source, toolchain.environment, Keep.SHARED)
