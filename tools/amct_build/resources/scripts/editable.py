"""An editable amct_ops: libraries and data from staging/, and Python files from the tree.

A module keeps its staged path as `__file__`, because that is how operators find their libraries.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType


class _TopLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        __import__(f"{module.__name__}._start")
        super().exec_module(module)


class _Finder:
    def __init__(self, tree: str, staging: str) -> None:
        self._tree = tree
        self._staging = staging

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name == "amct_ops":
            return self._find_top(name)
        if not name.startswith("amct_ops."):
            return None
        for staged in path or ():
            inner = os.path.relpath(staged, self._staging).split("/")
            if inner[0] == "..":
                continue
            inner = inner[2:] if inner[0] == "_socs" else [part for part in inner if part != "."]
            last = name.rpartition(".")[2]
            # A package that the last build left out has no libraries, so it stays out.
            if inner or os.path.isdir(f"{staged}/{last}"):
                spec = self._find_source(name, [*inner, last], f"{staged}/{last}")
                if spec:
                    return spec
        return None

    def _find_top(self, name: str) -> ModuleSpec | None:
        found = PathFinder.find_spec(name)
        if found and found.origin == f"{self._staging}/__init__.py":
            source = f"{self._tree}/ops_init.py"
            if os.path.isfile(source):
                found.loader = _TopLoader(name, source)
            return found
        if not (found and found.origin):
            problem = (
                f"amct_ops is installed from {self._tree}, which is not built: run ops_build there"
            )
            raise ModuleNotFoundError(problem, name=name)
        return None  # another copy comes first, as under `ops_build test`

    def _find_source(self, name: str, parts: list[str], staged: str) -> ModuleSpec | None:
        for operator in sorted(os.listdir(self._tree)):
            source = os.path.join(self._tree, operator, "python", *parts)
            for ending in ("/__init__.py", ".py"):
                if os.path.isfile(source + ending):
                    spec = ModuleSpec(
                        name, SourceFileLoader(name, source + ending), origin=staged + ending
                    )
                    spec.has_location = True
                    spec.submodule_search_locations = [staged] if ending != ".py" else None
                    return spec
            if os.path.isdir(source) and not os.path.exists(staged):
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [staged]
                return spec
        return None


def install(tree: str, staging: str) -> None:
    if os.path.dirname(staging) not in sys.path:
        sys.path.append(os.path.dirname(staging))
        sys.meta_path.insert(0, _Finder(tree, staging))
