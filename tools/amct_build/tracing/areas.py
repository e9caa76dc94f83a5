"""Tell whose a path is. That decides what a command's use of it means."""

import enum
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..action import Environment, Workspace
from ..roots import TEMPORARY, Roots
from ..system import files
from ..system.safe_paths import LINKS

_KERNEL = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")  # /proc/cpuinfo, but not /dev/shm/x
# /lib64 or /usr/include, but not /usr/src, /usr/local/Ascend or /usr/local/src
_SYSTEM = re.compile(
    r"(/usr/(?!local|src)[^/]+|/usr/local/(include|share)|(/usr/local)?/(lib\w*|s?bin|etc)"
    r"|/sys|/dev(?!/shm/))(?=/|$)"
)
# a/__pycache__/b.pyc, or b.cpython-311.pyc under a prefix
_BYTE_CODE = re.compile(r"/__pycache__(/|$)|\.cpython-\d+(\.opt-\d)?\.pyc(\.\d+)?$")
# An object's content never changes, and refs say which ones count. Clones pack them differently.
_GIT_OBJECTS = re.compile(r"\.git/(.+/)?objects(/|$)")
_EDITABLE_HOOK = re.compile(r"-packages/_\w+_editable\.(py|pth)$")  # of a wheel of ours


class Area(enum.Enum):
    IGNORED = enum.auto()
    KERNEL = enum.auto()  # /proc, /sys and /dev
    BYTE_CODE = enum.auto()  # Python looks at the source first, and that is what counts
    SHIMS = enum.auto()  # the first folder on PATH, and the prefix above it
    OWN = enum.auto()  # the folders that this action works in
    OUTPUT = enum.auto()  # the rest of build/, and staging/ and dist/
    INSTALLED = enum.auto()  # the system's, Python's or the toolkit's
    USER = enum.auto()  # the tree, and all else


def is_installed(path: str, roots: Roots) -> bool:
    if name := roots.name_of(path):
        return name not in ("tree", "build") and not name.startswith(TEMPORARY)
    system = _SYSTEM.match(path)
    return bool(system and not files.is_inside(roots.folders["tree"], system[0]))


class Areas(dict[str, Area]):
    """The area of each path, worked out once."""

    def __init__(
        self,
        workspace: Workspace,
        environment: Environment,
        own: Sequence[Path],
        store: Path,
        own_area: Area = Area.OWN,
    ) -> None:
        """For a step, `own_area` is USER: what it finds in the build folder is an input."""
        variables = environment.variables
        self._roots = environment.roots
        self._byte_code_prefix = variables.get("PYTHONPYCACHEPREFIX", "").rstrip("/")
        self.temporary = {"/tmp", "/var/tmp", os.path.realpath(variables.get("TMPDIR", "/tmp"))}
        folders = [
            *((folder, own_area) for folder in own),
            (workspace.shims.parent, Area.SHIMS),
            *((folder, Area.IGNORED) for folder in (workspace.private, Path(LINKS), store)),
            *((folder, Area.OUTPUT) for folder in workspace.outputs),
        ]
        self._folders = [(os.path.realpath(folder) + "/", area) for folder, area in folders]
        root = workspace.root
        sources = (*workspace.sources, *workspace.operators, *workspace.packages)
        outside = (path for path in sources if path.is_symlink() or root not in path.parents)
        self._sources = [str(root), *map(os.path.realpath, outside)]
        # These come and go with our own work.
        self.update(dict.fromkeys(map(str, workspace.outputs), Area.IGNORED))
        self.update({str(folder / "build"): Area.IGNORED for folder in workspace.operators})

    def __missing__(self, path: str) -> Area:
        self[path] = area = self._work_out(path)
        return area

    def is_in_tree(self, path: str) -> bool:
        """Tell whether a path is in the tree, or in an operator's folder outside it."""
        if self[path] is Area.OUTPUT:  # as for a root project's `setup.py build`
            return True
        return self[path] is Area.USER and any(files.is_inside(path, top) for top in self._sources)

    def is_users_byte_code(self, path: str) -> bool:
        return not is_installed(path.removeprefix(self._byte_code_prefix), self._roots)

    def _work_out(self, path: str) -> Area:
        if not path.startswith("/") or _EDITABLE_HOOK.search(path):
            return Area.IGNORED
        if _KERNEL.match(path):
            return Area.KERNEL
        prefix = self._byte_code_prefix
        if _BYTE_CODE.search(path) or (prefix and files.is_inside(path, prefix)):
            return Area.BYTE_CODE
        inside = f"{path}/"
        for folder, area in self._folders:
            if inside.startswith(folder):
                return area
        if ".git/" in path and _GIT_OBJECTS.search(path):
            return Area.IGNORED
        return Area.INSTALLED if is_installed(path, self._roots) else Area.USER
