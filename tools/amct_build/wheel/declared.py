"""Report what a root project's setup.py declares, and the wheel lacks.

Such a setup.py is only asked. The project's CMake and its `commands` do the building.
"""

import posixpath
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from ..model import Declared, Finding, Operator
from ..staged import tops_of
from .findings import severity, way_to_allow

_FIX = "remove [tool.ops_build.project], so that the project's own back end builds it"


def check_declared(
    project: Operator, declared: Declared, names: Collection[str]
) -> Iterator[Finding]:
    """Report what setup.py declares and the wheel lacks. `names` are the wheel's members."""
    file = posixpath.basename(declared.where)
    if declared.failure:
        message = f"{file} failed, so what it ships and excludes is unknown: {declared.failure}"
        fix = f"see that `python {file} --version` works. {way_to_allow(f'not-shipped:{file}')}"
        yield Finding("error", "not-shipped", message, declared.where, fix)

    tops = tops_of(name for name in declared.names if name not in names) - project.packages.keys()
    lacking = [*sorted(tops), *_taken_from_elsewhere(project, declared, names)]
    for pattern, words in declared.others.items():
        if not any(fnmatchcase(f"/{name}", pattern) for name in names):
            lacking.append(words)
    for words in lacking:
        message = f"{file} declares {words}, which is not in the wheel"
        yield Finding("error", "not-shipped", message, declared.where, _fix_for(words.split()[-1]))

    is_certain = not project.settings.commands  # which may be doing that work already
    for name in declared.command_classes:
        message = f"{file} has a class of its own for {name}, which is not run"
        yield Finding(severity(is_certain), "not-shipped", message, declared.where, _fix_for(name))


def _taken_from_elsewhere(
    project: Operator, declared: Declared, names: Collection[str]
) -> list[str]:
    """List the sub-packages and files that `package_dir` takes from outside a package's folder."""
    found = set()
    for name in set(declared.names).difference(names):
        top, *parts = name.split("/")
        if top in project.packages and not project.packages[top].joinpath(*parts).exists():
            found.add(f"{top}/{parts[0]}")
    return sorted(found)


def _fix_for(name: str) -> str:
    return f"{_FIX}. {way_to_allow(f'not-shipped:{name}')}"
