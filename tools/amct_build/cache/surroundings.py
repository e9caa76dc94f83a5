"""The facts of a build that are no file's content: its variables, its PATH and its machine."""

import os
import re
from collections.abc import Iterator, Mapping

from ..system import shims
from . import variables
from .areas import Area
from .inputs import Observer
from .watch import CONTENT, SYSTEM, Watch

_READS_CLOCK = re.compile(
    r"\bstring\s*\(\s*TIMESTAMP\b", re.IGNORECASE
)  # string(TIMESTAMP year "%Y")
# What CMake writes for itself names no variable that the project's own files do not.
_CMAKES_OWN = re.compile(
    r"/(CMakeFiles/|\.cmake/|CMakeCache\.txt$|cmake_install\.cmake$)|\.ninja\w*$"
)
_CMAKES_MAKEFILE = "# CMAKE generated file"


def facts_of_surroundings(
    watch: Watch, scripts: Mapping[str, str], observer: Observer
) -> Iterator[str]:
    """`scripts` are the texts of the user's files that the build read, by their paths."""
    yield from (f"program:{name}" for name in watch.programs if name not in shims.NAMES)
    if watch.has_searched_prefixes:
        yield "prefixes:"
    yield from watch.machine_facts
    if "SOURCE_DATE_EPOCH" not in os.environ and any(map(_READS_CLOCK.search, scripts.values())):
        yield "day:"

    yield from (f"named:{path}" for path in scripts)
    for path in watch.run_code - watch.read_outputs:
        if watch.areas[path] is Area.USER or observer.roots.is_in_toolkit(path):
            yield f"named:{path}"
    for path, depth in watch.activities[SYSTEM].looks.items():
        if depth == CONTENT:
            yield from _of_installed_file(path, observer)
    yield from _of_own_code(watch)


def _of_installed_file(path: str, observer: Observer) -> list[str]:
    if observer.roots.is_in_toolkit(path):
        is_script = variables.may_be_script(path) and variables.read_text(path)
        return [f"named:{path}"] if is_script else []
    if not path.endswith((".cmake", ".in")):
        return []
    question = f"variables {observer.digests.digest(path)}"
    names = observer.digests.answer(question, lambda: variables.plainly_read_in(path))
    return [f"env:{name}" for name in names]


def _of_own_code(watch: Watch) -> Iterator[str]:
    """Cover the scripts and programs that the build unpacked, wrote or compiled, and then used."""
    used = [p for p in watch.read_outputs if os.path.isfile(p) and not _CMAKES_OWN.search(p)]
    scripts = [path for path in used if variables.may_be_script(path) and _is_script(path)]
    programs = watch.run_code.intersection(used).difference(scripts)
    if hashes := variables.hash_words(scripts, programs):
        yield f"words:{hashes}"
    # A program may be gone by now, as after try_run(). Its sources are not.
    if watch.run_code & watch.read_outputs:
        for path in watch.read:
            if watch.areas[path] is Area.USER and not variables.may_be_script(path):
                yield from (f"env:{name}" for name in variables.plainly_read_in(path))


def _is_script(path: str) -> bool:
    text = variables.read_text(path)
    return bool(text) and not text.startswith(_CMAKES_MAKEFILE)
