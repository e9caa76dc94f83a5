"""Say what the tree's metadata is wanted for, and name the files of the result."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..model import Toolchain, Tree

DIST_INFO = "dist-info"  # the result's folder with METADATA and its companions
ADDED = "added"  # the result's folder with what setup.py adds to the wheel, or changes


class Query(NamedTuple):
    name: str  # of the variant that it is for
    tree: Tree
    toolchain: Toolchain
    list_staged: Callable[[], Mapping[str, Path]]  # what setup.py is to find in staging/
    is_for_wheel: bool = True  # else only the name, the version and so on are wanted

    @property
    def folder(self) -> Path:
        """Return the folder of the action that answers it."""
        return self.tree.private / "metadata" / self.name
