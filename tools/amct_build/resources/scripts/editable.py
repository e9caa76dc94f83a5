"""Import an editable install: libraries and data from staging/, and Python files from the tree.

A module keeps its staged path as `__file__`, because that is how operators find their libraries.
The first import in a process builds what has changed.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

_VARIABLE = "AMCT_OPS_REBUILD"
_IN_A_BUILD = "AMCT_BUILD_TAG"  # all programs of a build have it
_RUN = """
import sys
sys.path[0] = sys.argv[1]
from amct_build.rebuild import main
main(*sys.argv[2:])
"""


def _rebuild(tree: str, staging: str, package: str) -> None:
    """Bring the install's folder up to date, or raise ImportError."""
    is_off = os.environ.get(_VARIABLE, "").lower() in ("0", "false", "no", "off")
    if is_off or _IN_A_BUILD in os.environ or not os.path.isdir(staging):
        return
    import json
    import subprocess

    advice = f"To import the last build as it is, set {_VARIABLE}=0."
    try:
        with open(f"{staging}/.recipe", "rb") as stream:
            recipe = json.load(stream)
        if not os.path.isdir(f"{recipe['tool']}/amct_build"):  # as after pip's build isolation
            import warnings

            message = f"{package} cannot follow edits, as ops_build has gone from {recipe['tool']}"
            warnings.warn(f"{message}; run ops_build in {tree}. {advice}", stacklevel=1)
            return
        # The build gets the variables of the last one, whatever this program was started with.
        given = {**os.environ, **recipe["variables"]}
        flags = json.dumps({**recipe["flags"], "python": recipe["python"]})
        done = subprocess.run(
            [recipe["python"], "-c", _RUN, recipe["tool"], staging, flags],
            cwd=tree,
            env={name: value for name, value in given.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=False,
        )
    except (OSError, ValueError) as error:
        problem = f"{package} cannot be checked for edits: {error}. Install it again."
        raise ImportError(f"{problem} {advice}", name=package) from None
    if done.returncode:
        error_text = os.fsdecode(done.stdout) or f"ops_build ended with {done.returncode}\n"
        raise ImportError(f"{package} cannot be rebuilt: {error_text}{advice}", name=package)
    PathFinder.invalidate_caches()


class _Loader(SourceFileLoader):
    """Runs a file of the tree, as if it lay in staging/."""

    def __init__(self, name: str, source: str, staged: str, first: str = "") -> None:
        super().__init__(name, source)
        self._staged = staged
        self._first = first  # the module that holds the checks

    def exec_module(self, module: ModuleType) -> None:
        if self._first:
            __import__(self._first)
        super().exec_module(module)

    def get_resource_reader(self, name: Any = None) -> Any:
        loader: Any = SourceFileLoader(self.name, self._staged)
        return loader.get_resource_reader(self.name)


class _Finder:
    def __init__(
        self, tree: str, staging: str, package: str, folders: dict[str, str], socs: str
    ) -> None:
        self._socs = socs
        self._tree = tree
        self._staging = staging
        self._package = package
        self._folders = folders  # a root project's packages; a tree of operators has none
        self._is_up_to_date = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        top, *inner = name.split(".")
        if top != self._package and top not in self._folders:
            return None
        if not inner:
            return self._find_top(name)
        for folder in path or ():
            staged = f"{folder}/{inner[-1]}"
            # An operator's package that the last build left out has no libraries, so it stays out.
            is_left_out = not self._folders and len(inner) == 1 and not os.path.isdir(staged)
            if staged.startswith(f"{self._staging}/") and not is_left_out:
                spec = self._find_source(name, staged)
                if spec:
                    return spec
        return None

    def _find_top(self, name: str) -> ModuleSpec | None:
        staged = f"{self._staging}/{name}/__init__.py"
        found = PathFinder.find_spec(name)
        # From the project's own folder, Python would find the sources, which have no libraries.
        own = f"{self._folders[name]}/__init__.py" if self._folders else f"{self._tree}/ops_init.py"
        if found and found.origin and os.path.abspath(found.origin) not in (staged, own):
            return None  # another copy comes first, as under `ops_build test`
        if not self._is_up_to_date:
            _rebuild(self._tree, self._staging, self._package)
            self._is_up_to_date = True
        is_namespace = self._folders and not (os.path.isfile(own) or os.path.isfile(staged))
        if found and is_namespace:
            return None  # Python joins our part of it to those of other distributions
        found = PathFinder.find_spec(name, [self._staging])
        if not found or not (found.origin or self._folders):
            problem = f"{name} is installed from {self._tree}, which is not built"
            fix = f"run ops_build there, with --soc {self._socs}"
            if not os.path.isdir(self._staging):  # then builds no longer know of this install
                problem = f"{name} is installed from {self._tree}, whose staging/ was removed"
                fix = "install it again, with pip install -e"
            raise ModuleNotFoundError(f"{problem}: {fix}", name=name)
        if found.origin and os.path.isfile(own) and not self._is_generated(own):
            checks = f"{name}._ops_build._start" if self._folders else f"{name}._start"
            found.loader = _Loader(name, own, staged, checks)
        return found

    def _find_source(self, name: str, staged: str) -> ModuleSpec | None:
        top, *inner = name.split(".")
        if self._folders:
            starts = [self._folders[top]]
        else:
            starts = [f"{self._tree}/{folder}/python" for folder in sorted(os.listdir(self._tree))]
        for start in starts:
            source = os.path.join(start, *inner)
            for ending in ("/__init__.py", ".py"):
                if os.path.isfile(source + ending):
                    if self._is_generated(source + ending):
                        return None
                    loader = _Loader(name, source + ending, staged + ending)
                    spec = ModuleSpec(name, loader, origin=staged + ending)
                    spec.has_location = True
                    spec.submodule_search_locations = [staged] if ending != ".py" else None
                    return spec
            if os.path.isdir(source) and not os.path.exists(staged):
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [staged]
                return spec
        return None

    def _is_generated(self, source: str) -> bool:
        """Tell whether a file of the tree is as some build left it, perhaps for another SOC."""
        try:
            with open(f"{self._staging}/.generated", "rb") as stream:
                lines = os.fsdecode(stream.read()).splitlines()
        except FileNotFoundError:
            return False
        return f"{os.stat(source).st_mtime_ns} {source}" in lines


def install(tree: str, staging: str, package: str, folders: dict[str, str], socs: str) -> None:
    """Serve the package's imports. `staging` is this install's own folder there."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.path.append(staging)
        sys.meta_path.insert(0, _Finder(tree, staging, package, folders, socs))
