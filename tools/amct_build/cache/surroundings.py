"""The facts of a build that are no path: its variables, its PATH and its processor."""

from collections.abc import Iterable, Iterator

from ..system import shims
from . import variables
from .areas import Area
from .inputs import Observer
from .watch import CONTENT, SYSTEM, Watch


def facts_of_surroundings(
    watch: Watch, scripts: Iterable[str], observer: Observer
) -> Iterator[str]:
    """`scripts` are the user's text files that the build read."""
    yield from (f"program:{name}" for name in watch.programs if name not in shims.NAMES)
    if watch.has_searched_prefixes:
        yield "prefixes:"
    if watch.asks_for_native_code:
        yield "processor:"
    yield from (f"named:{path}" for path in scripts)
    for path, depth in watch.activities[SYSTEM].looks.items():
        if depth == CONTENT:
            yield from _of_installed_file(path, observer)
    for path in _other_code(watch):
        yield from (f"env:{name}" for name in variables.plainly_read_in(path))


def _of_installed_file(path: str, observer: Observer) -> list[str]:
    if observer.roots.name_of(path) == "cann":
        is_script = variables.may_be_script(path) and variables.read_text(path)
        return [f"named:{path}"] if is_script else []
    if not path.endswith((".cmake", ".in")):
        return []
    question = f"variables {observer.digests.digest(path)}"
    names = observer.digests.answer(question, lambda: variables.plainly_read_in(path))
    return [f"env:{name}" for name in names]


def _other_code(watch: Watch) -> Iterator[str]:
    """Scripts that the build unpacked or wrote, and sources of programs that it ran."""
    for activity in watch.activities.values():
        for path in activity.uses:
            is_script = variables.is_cmake_file(path) or path.endswith((".py", ".sh"))
            if is_script and "/CMakeFiles/" not in path:
                yield path
    if watch.has_run_own_program:
        sources = (path for path in watch.read if watch.areas[path] is Area.USER)
        yield from (path for path in sources if not variables.may_be_script(path))
