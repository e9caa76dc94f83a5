"""The files of `dump_data`."""

from __future__ import annotations

import itertools
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class DataDump:
    """Writes one .npz file a call into ./dump_data."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._folder = Path.cwd() / "dump_data"
        self._process = os.getpid()
        self._calls = itertools.count()

    def write(self, values: Mapping[str, object]) -> None:
        self._folder.mkdir(exist_ok=True)
        prefix = self._name
        if os.getpid() != self._process:
            # A forked child counts on from the same number as its parent.
            prefix += f"-pid{os.getpid()}"
        path = self._folder / f"{prefix}-{next(self._calls):06}.npz"
        # np.savez takes names as keywords, so it cannot store a value called "file".
        with zipfile.ZipFile(path, "x") as archive:
            for name, value in values.items():
                for key, array in _arrays(name, value):
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)


def _arrays(name: str, value: object) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the arrays in a value, in types that NumPy alone can load again."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _arrays(f"{name}[{index}]", item)
    elif isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            value = value.astype(str)
        elif value.dtype.type.__module__ == "ml_dtypes":
            value = value.astype(np.float32)
        yield name, value
