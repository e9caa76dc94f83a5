"""Infer the inputs that are no file's content: a build's variables, its PATH and its machine."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..action import Input, Kind, cached_call
from ..system import shims
from ..system.scripts import may_be_script, read_text
from . import variables
from .areas import Area
from .fingerprints import Fingerprints
from .tasks import SYSTEM
from .trace import CONTENT, Trace

# string(TIMESTAMP year "%Y")
_READS_CLOCK = re.compile(r"\bstring\s*\(\s*TIMESTAMP\b", re.IGNORECASE)
# What CMake writes for itself names no variable that the project's own files do not. Nor does a
# compiler's list of headers, a.o.d.
_OF_BUILD_TOOLS = re.compile(
    r"/(CMakeFiles/|\.cmake/|CMakeCache\.txt$|cmake_install\.cmake$)|\.(ninja\w*|o\.d)$"
)
_CMAKES_MAKEFILE = "# CMAKE generated file"


def environment_inputs(
    trace: Trace, scripts: Mapping[str, str], fingerprints: Fingerprints
) -> Iterator[Input]:
    """Yield those inputs. `scripts` are the texts of the user's files that the build read."""
    yield from (Input(Kind.PROGRAM, name) for name in trace.programs if name not in shims.NAMES)
    if trace.has_searched_prefixes:
        yield Input(Kind.CMAKE_PREFIXES)
    if trace.has_asked_loader_cache:
        # The loader then opens what it found there, or looks for that name in the usual folders.
        names = {os.path.basename(path) for path in trace.first_states if ".so" in path}
        yield from (Input(Kind.LIBRARY, name) for name in sorted(names) if ".so" in name)
    yield from trace.machine_inputs
    if "SOURCE_DATE_EPOCH" not in os.environ and any(map(_READS_CLOCK.search, scripts.values())):
        yield Input(Kind.DAY)

    yield from (Input(Kind.VARIABLES_IN, path) for path in scripts)
    for path in trace.run_code - trace.read_outputs:
        if trace.areas[path] is Area.USER or fingerprints.roots.is_in_toolkit(path):
            yield Input(Kind.VARIABLES_IN, path)
    for path, depth in trace.activities[SYSTEM].accesses.items():
        if depth == CONTENT:
            yield from _of_installed_file(path, fingerprints)
    yield from _of_generated_code(trace)


def _of_installed_file(path: str, fingerprints: Fingerprints) -> list[Input]:
    if fingerprints.roots.is_in_toolkit(path):
        is_script = may_be_script(path) and read_text(path)
        return [Input(Kind.VARIABLES_IN, path)] if is_script else []
    if not path.endswith((".cmake", ".in")):
        return []
    names = cached_call(fingerprints.actions, variables.read_by_cmake_file, Path(path))
    return [Input(Kind.VARIABLE, name) for name in names]


def _of_generated_code(trace: Trace) -> Iterator[Input]:
    """Cover the scripts and programs that the build unpacked, wrote or compiled, and then used.

    Python's command lines are such scripts too, as with `python -c` or `python -m`.
    """
    used = [p for p in trace.read_outputs if os.path.isfile(p) and not _OF_BUILD_TOOLS.search(p)]
    scripts = [path for path in used if may_be_script(path) and _is_script(path)]
    programs = trace.run_code.intersection(used).difference(scripts)
    if hashes := variables.hash_words([*map(read_text, scripts), *trace.python_lines], programs):
        yield Input(Kind.VARIABLES_AMONG, hashes)
    # A program may be gone by now, as after try_run(). Its sources are not.
    if trace.run_code & trace.read_outputs:
        for path in trace.read:
            if trace.areas[path] is Area.USER and not may_be_script(path):
                names = variables.read_by_source(Path(path))
                yield from (Input(Kind.VARIABLE, name) for name in names)


def _is_script(path: str) -> bool:
    text = read_text(path)
    return bool(text) and not text.startswith(_CMAKES_MAKEFILE)
