"""What the tree's metadata is asked for, and the files in which the answer is kept."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..model import Toolchain

DIST_INFO = "dist-info"  # a folder
MADE = "made"  # a folder, with what setup.py adds to the wheel or changes
DECLARED = "declared.json"  # the other fields of `Declared`


class Question(NamedTuple):
    name: str  # of the variant that it is for
    toolchain: Toolchain
    variables: Mapping[str, str]  # for the environment of setup.py
    list_staged: Callable[[], Mapping[str, Path]]  # what setup.py is to find in staging/
    started_ns: int  # when this run took the lock
    is_for_wheel: bool = True  # else only the name, the version and so on are wanted
