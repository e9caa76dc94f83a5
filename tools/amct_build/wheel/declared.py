"""Report what a root project's setup.py declares, and the wheel lacks.

Such a setup.py is only asked. The project's CMake and its `commands` do the building.
"""

import posixpath
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from ..model import Declared, Finding, Operator
from ..staged import tops_of
from .findings import severity, way_to_allow

_HOW_TO_ASK = "in [tool.ops_build.project]"


def check_declared(
    project: Operator, declared: Declared, names: Collection[str]
) -> Iterator[Finding]:
    """Report what setup.py declares and the wheel lacks. `names` are the wheel's members."""
    file = posixpath.basename(declared.where)
    if declared.failure:
        message = f"{file} failed, so what it declares is unknown: {declared.failure}"
        fix = f"see that `python {file} --version` works"
        yield Finding("warning", "not-shipped", message, declared.where, fix)

    tops = tops_of(name for name in declared.names if name not in names)
    for top in sorted(tops - project.packages.keys()):
        if top.endswith(".py"):
            fix = f'have CMake install it, with install_to = "." {_HOW_TO_ASK}'
            yield _lacks(f"the module {top}", fix, declared)
        else:
            yield _lacks(
                f"the package {top}", f"add its folder to `packages` {_HOW_TO_ASK}", declared
            )
    for name in _taken_from_elsewhere(project, declared, names):
        yield _lacks(name, "move it into the folder of its package, or link to it there", declared)
    for pattern, words in declared.others.items():
        if not any(fnmatchcase(f"/{name}", pattern) for name in names):
            fix = f"build it with CMake, or with `commands` {_HOW_TO_ASK}"
            if ".data/" in pattern:
                fix = "move it into a package; a command can be an entry of [project.scripts]"
            yield _lacks(words, fix, declared)

    for command in declared.command_classes:
        message = f"{file} has a class of its own for {command}, which is not run"
        fix = f"do its work with `commands` {_HOW_TO_ASK}"
        is_certain = not project.settings.commands  # which may be doing it already
        yield Finding(
            severity(is_certain), "not-shipped", message, declared.where, _or_allow(fix, command)
        )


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


def _lacks(words: str, fix: str, declared: Declared) -> Finding:
    message = f"{posixpath.basename(declared.where)} declares {words}, which is not in the wheel"
    return Finding(
        "error", "not-shipped", message, declared.where, _or_allow(fix, words.split()[-1])
    )


def _or_allow(fix: str, name: str) -> str:
    return f"{fix}. {way_to_allow(f'not-shipped:{name}')}"
