"""Find which libraries a wheel's Python loads, and where it would not get the one that it names."""

import posixpath
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import PurePosixPath

from ..model import Finding, Member, Python
from .findings import severity
from .loader import is_well_known
from .modules import Modules, extension_endings, installed_name
from .python_source import Source, names_library

_WHOLE_NAME = re.compile(r"lib[\w+-]+\.so(\.\d+)*")  # libsvd_quant.so
# Importing these makes no library available that the audit does not know of.
_KNOWN_PACKAGES = {*sys.stdlib_module_names, "numpy", "torch", "torch_npu", "typing_extensions"}


class Loading:
    """Tell how one variant's Python loads its libraries."""

    def __init__(self, modules: Modules, members: Sequence[Member]) -> None:
        self._modules = modules
        self._users: dict[str, list[Member]] = {}  # by the name of the library that they need
        for member in members:
            for needed in member.binary.needed if member.binary else ():
                self._users.setdefault(posixpath.basename(needed), []).append(member)

    def names(self, library: str) -> bool:
        """Tell whether Python names a library in full, and so may load it by its path."""
        return any(library in source.libraries for source in self._modules.sources.values())

    def is_unaided(self, member: Member) -> bool:
        """Tell whether Python loads a library outside `try`, with nothing loaded to help it.

        Only then is it certain that a library which cannot be loaded by itself breaks the wheel.
        """
        users = self._with_users(member)
        loaders = [name for name in self._modules.members if self._loads_one(name, users)]
        return any(not self._may_get_help(name) for name in loaders)

    def _with_users(self, member: Member) -> list[Member]:
        found = [member]
        for used in found:  # which grows
            users = self._users.get(posixpath.basename(used.name), ())
            found += [user for user in users if user not in found]
        return found

    def _loads_one(self, module: str, libraries: Sequence[Member]) -> bool:
        source, operator = self._modules.sources[module], self._modules.members[module].operator
        for library in libraries:
            name = posixpath.basename(library.name)
            is_imported = name.partition(".")[0] in source.unguarded
            is_opened = operator == library.operator and names_library(source.unguarded, name)
            if is_imported or is_opened or installed_name(library) in source.opened:
                return True
        return False

    def _may_get_help(self, module: str) -> bool:
        modules = self._modules
        for name in modules.imported_with([module]):
            source = modules.sources[name]
            others = set(source.packages) - _KNOWN_PACKAGES
            if source.changes_binding or not all(map(modules.has, others)):
                return True
        return False


def missing_libraries(
    modules: Modules,
    always_run: Collection[str],
    members: Sequence[Member],
    is_on_machine: Callable[[str], bool],
) -> Iterator[Finding]:
    """Report libraries that Python names, and that are not among the `members`."""
    paths = set(map(installed_name, members))
    by_name = {posixpath.basename(path): path for path in sorted(paths)}
    for module, source in modules.sources.items():
        member = modules.members[module]
        absent = [path for path in source.opened if _is_absent(path, member, paths)]
        for path in absent:
            fix = "have the build make it, and see that it is not excluded"
            if elsewhere := by_name.get(posixpath.basename(path)):
                fix = f"the wheel has {elsewhere}: correct the path, the install rule or install_to"
            message = f"{module} opens {path}, which is not in the wheel"
            yield Finding(severity(module in always_run), "not-built", message, member.origin, fix)
        for name in sorted(
            _named_by(source) - by_name.keys() - set(map(posixpath.basename, absent))
        ):
            if not (is_well_known(name) or name.startswith("libcuda") or is_on_machine(name)):
                message = f"{posixpath.basename(member.name)} names {name}, which nothing built"
                fix = "if it is not optional, have the build make it"
                yield Finding("warning", "not-built", message, member.origin, fix)


def _is_absent(path: str, opener: Member, paths: Collection[str]) -> bool:
    """Tell whether a path is missing. One that leads into another wheel's package is not judged."""
    is_beside = path.startswith(posixpath.dirname(opener.name) + "/") or "/" not in path
    is_in_package = any(f"{folder}/__init__.py" in paths for folder in PurePosixPath(path).parents)
    return path not in paths and (is_beside or is_in_package)


def _named_by(source: Source) -> set[str]:
    names = source.libraries if source.looks_beside_itself else ()
    return set(filter(_WHOLE_NAME.fullmatch, names))


def hidden_modules(members: Sequence[Member], python: Python) -> Iterator[Finding]:
    """Report two files that are one module, as when an old build has left one in the package."""
    endings = extension_endings(python)
    by_name = {member.name: member for member in members if member.binary}
    for name, member in by_name.items():
        module = posixpath.basename(name).partition(".")[0]
        stem = posixpath.join(posixpath.dirname(name), module)
        twins = [by_name[stem + ending] for ending in endings if stem + ending in by_name]
        for hidden in twins[1:] if twins[:1] == [member] else ():
            if hidden.digest != member.digest:
                first, second = posixpath.basename(name), posixpath.basename(hidden.name)
                message = f"Python will import {first}, and never {second}"
                is_stale = hidden.is_built and not member.is_built
                fix = f"remove {first}, which was not built here" if is_stale else "remove one"
                yield Finding(severity(is_stale), "hidden-module", message, member.origin, fix)
