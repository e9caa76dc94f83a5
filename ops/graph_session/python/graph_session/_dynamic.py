"""Runs inputs of any shape on an NPU, with a bounded number of compiled models loaded.

The provider compiles a model for each shape, and unloads it only when the session ends.
"""

from __future__ import annotations

import contextlib
import dataclasses
import warnings

import numpy as np

from ._config import Config
from ._model import Model
from ._om_cache import FolderThread, OmCache
from ._runner import SessionRunner
from ._signature import Arrays

_MAX_SHAPES = 8  # loaded in one slot
_MAX_ROWS = 64  # of a piece; the powers of two up to it are seven shapes
_Shapes = frozenset[tuple[str, tuple[int, ...]]]


@dataclasses.dataclass(frozen=True)
class _Loaded:
    runner: SessionRunner
    shapes: set[_Shapes] = dataclasses.field(default_factory=set)


class DynamicRunner:
    """One slot. It has a session for each shape, and ends the least recently used first.

    If the rows are independent, a batch runs in pieces whose sizes are powers of two. The pieces
    with one shape of row share a session.
    """

    def __init__(self, model: Model, config: Config, device: int, cache: OmCache | None) -> None:
        self._model = model
        self._config = config
        self._device = device
        self._cache = cache
        self._thread: FolderThread | None = None
        self._warning = ""
        if cache is not None:
            self._enter(cache)
        self._unused = [SessionRunner(model, self._config, device)]
        self._loaded: dict[_Shapes, _Loaded] = {}  # the least recently used first

    def run(self, feeds: Arrays) -> Arrays:
        sizes = {array.shape[:1] for array in feeds.values()}
        if not self._model.independent_rows or len(sizes) > 1 or sizes == {(0,)}:
            return self._run_shape(feeds, _shapes(feeds))
        row_shapes = _shapes({name: array[:1] for name, array in feeds.items()})
        results = []
        for rows in _pieces(*sizes.pop()):
            piece = {name: array[rows] for name, array in feeds.items()}
            results.append(self._run_shape(piece, row_shapes))
        if len(results) == 1:
            return results[0]
        return {name: np.concatenate([one[name] for one in results]) for name in results[0]}

    def _enter(self, cache: OmCache) -> None:
        try:
            self._thread = FolderThread(cache.folder)
        except OSError as error:  # Docker's default profile forbids unshare
            self._cache = None
            self._warning = (
                f"GraphSession unloads a shape that it will have to compile again ({error}). "
                "Set the option dump_om_model to keep compiled models in the current folder"
            )
            return
        options = {**self._config.provider_options, "dump_om_model": "1"}
        self._config = dataclasses.replace(self._config, provider_options=options)

    def _run_shape(self, feeds: Arrays, key: _Shapes) -> Arrays:
        loaded = self._loaded.pop(key, None) or self._new_session()
        self._loaded[key] = loaded
        shapes = _shapes(feeds)
        if shapes in loaded.shapes:
            return self._call(loaded.runner, feeds)
        # Counted even if the run fails, because it may fail after the model is loaded.
        loaded.shapes.add(shapes)
        self._unload_excess()
        with self._cache.in_use() if self._cache else contextlib.nullcontext():
            return self._call(loaded.runner, feeds)

    def _call(self, runner: SessionRunner, feeds: Arrays) -> Arrays:
        return self._thread.call(runner.run, feeds) if self._thread else runner.run(feeds)

    def _new_session(self) -> _Loaded:
        if self._unused:
            return _Loaded(self._unused.pop())
        self._model.check_weights_unchanged()
        try:
            return _Loaded(SessionRunner(self._model, self._config, self._device))
        except Exception as error:
            raise RuntimeError(f"cannot start a session for a new shape: {error}") from error

    def _unload_excess(self) -> None:
        while sum(len(loaded.shapes) for loaded in self._loaded.values()) > _MAX_SHAPES:
            del self._loaded[next(iter(self._loaded))]
            if self._warning:
                warnings.warn(self._warning, stacklevel=1)


def _shapes(feeds: Arrays) -> _Shapes:
    return frozenset((name, array.shape) for name, array in feeds.items())


def _pieces(rows: int) -> list[slice]:
    """Cut the rows into runs of powers of two: 13 rows are 8, 4 and 1."""
    pieces = []
    start = 0
    while start < rows:
        size = min(_MAX_ROWS, 1 << (rows - start).bit_length() - 1)
        pieces.append(slice(start, start + size))
        start += size
    return pieces
