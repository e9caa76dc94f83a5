"""Resolve imports among the modules that a wheel holds for one SOC and one environment."""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..action import Actions
from ..model import Member, Python, Tree, Variant
from .python_source import ANY, UNREADABLE, Source, read_source

INSTALLED_AT_THE_TOP = re.compile(r"^[^/]+\.data/(purelib|platlib)/")  # acme-1.0.data/purelib/
_NOT_FOR_USERS = {"test", "tests", "example", "examples", "docs", "benchmarks", "scripts"}
# The import system gives these to every package.
_OWN_ATTRIBUTES = "__doc__ __file__ __loader__ __name__ __package__ __path__ __spec__".split()  # noqa: SIM905


def extension_endings(python: Python) -> list[str]:
    """Return the endings of an extension module, in the order that Python tries them."""
    abi = python.tag.split("-")[1].removeprefix("cp")
    return [f".cpython-{abi}-{python.machine}-linux-gnu.so", ".abi3.so", ".so"]


def installed_name(member: Member) -> str:
    """Return a member's path from site-packages."""
    return INSTALLED_AT_THE_TOP.sub("", member.name)


def with_parents(name: str) -> list[str]:
    """Return `a` and `a.b` for `a.b`: what importing it runs."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


class Modules:
    def __init__(
        self, tree: Tree, variant: Variant, shared: Iterable[Member], actions: Actions
    ) -> None:
        """Read the modules. `shared` belong to no variant, as the tree's `__init__` does."""
        self._tree = tree
        self._variant = variant
        self._endings = [*extension_endings(variant.toolchain.python), ".py", ".pyc"]
        self._folders: set[str] = set()
        self.members: dict[str, Member] = {}  # by the names that they are imported as
        for members in (shared, variant.members):
            self.members |= self._by_module(members)
        self.sources: dict[str, Source] = {}
        for name, member in self.members.items():
            is_users = member.origin or isinstance(member.content, Path)  # not our start-up code
            if is_users and member.name.endswith(".py"):
                located = member._replace(name=installed_name(member))
                self.sources[name] = read_source(located, name, actions)
            else:
                self.sources[name] = UNREADABLE

    def _by_module(self, members: Iterable[Member]) -> dict[str, Member]:
        usual = "" if self._tree.is_root_project else f"{self._tree.package}/"
        start = f"{self._variant.folder}/"
        by_path = {}
        for member in members:
            path = installed_name(member)
            by_path[usual + path.removeprefix(start) if path.startswith(start) else path] = member
        for folder in set(map(posixpath.dirname, by_path)):
            if folder and "." not in folder:
                self._folders.update(with_parents(folder.replace("/", ".")))
        found: dict[str, Member] = {}
        # In Python's order: a package comes before a module, and an extension before a source.
        for ending in (*(f"/__init__{ending}" for ending in self._endings), *self._endings):
            for path, member in by_path.items():
                stem = path.removesuffix(ending)
                if stem != path and "." not in stem and not stem.endswith("/__init__"):
                    found.setdefault(stem.replace("/", "."), member)
        return found

    def has(self, name: str) -> bool:
        return name in self.members or name in self._folders

    def is_package(self, name: str) -> bool:
        member = self.members.get(name)
        return "/__init__." in member.name if member else name in self._folders

    @functools.cached_property
    def roots(self) -> list[str]:
        """Return what users import: each operator's packages, and the outermost others."""
        prefix = "" if self._tree.is_root_project else f"{self._tree.package}."
        roots = [prefix + name for job in self._variant.jobs for name in job.operator.packages]
        for name in self.members:
            *parents, _ = with_parents(name)
            # Below a namespace, a single module may be a stray script.
            is_outermost = not parents or (self.is_package(name) and not self._is_ours(parents))
            if is_outermost and not _NOT_FOR_USERS.intersection(name.split(".")):
                roots.append(name)
        return roots

    def _is_ours(self, packages: Iterable[str]) -> bool:
        """Tell a package of this wheel from a namespace, which other wheels may add to."""
        return any(package in self.members for package in packages)

    def imported_with(self, names: Iterable[str]) -> list[str]:
        """Return the modules that always run when these are imported."""
        seen: dict[str, None] = {}
        queue = list(names)
        for wanted in queue:
            for name in with_parents(wanted):
                if name in self.sources and name not in seen:
                    seen[name] = None
                    for module, taken in self.sources[name].imports:
                        queue += [module, *(f"{module}.{one}" for one in taken)]
        return list(seen)

    def lacks(self, name: str) -> bool:
        """Tell whether a module can only come from this wheel, and is not in it."""
        if name.startswith("."):  # a relative import that climbs out of the top-level package
            return True
        chain = with_parents(name)
        present = [parent for parent in chain if self.has(parent)]
        if present == chain or not self._is_ours(present):
            return False
        return not any(self.sources[one].extends_path for one in present if one in self.sources)

    def may_define(self, module: str, attribute: str, seen: tuple[str, ...] = ()) -> bool:
        """Tell whether running a module may bind a name. Another wheel's module may bind any.

        A star import from one of the `seen` modules does not count.
        """
        if module not in self.sources:
            return not self.has(module)
        source = self.sources[module]
        if {ANY, attribute}.intersection([*source.attributes, *_OWN_ATTRIBUTES]):
            return True
        stars = (star for star in source.stars if star not in seen)
        return any(self.may_define(star, attribute, (*seen, module)) for star in stars)

    def missing_imports(self, name: str) -> Iterator[str]:
        """Yield the modules that one always imports, and that the wheel lacks."""
        for module, taken in self.sources[name].imports:
            if self.lacks(module):
                yield module
            elif self.is_package(module):
                for one in taken:
                    is_attribute = one == ANY or self.may_define(module, one, seen=(name,))
                    if not is_attribute and self.lacks(f"{module}.{one}"):
                        yield f"{module}.{one}"
