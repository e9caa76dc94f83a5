"""GraphSession: the life of one model, and the slots that its callers share."""

from __future__ import annotations

import functools
import importlib
import os
import queue
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._config import parse_config
from ._dump import DataDump

if TYPE_CHECKING:
    from ._model import TensorLike

# CANN's graph engine cannot parse or build two models at once.
_starting = threading.Lock()
_NO_SLOT = -1


class GraphSession:
    """An ONNX model, ready to run.

    `model_path` is an ONNX file or a folder that holds one. `config` is a dict or JSON object text.
    """

    def __init__(
        self, model_path: str | os.PathLike[str], config: Mapping[str, Any] | str | None = None
    ) -> None:
        settings = parse_config(config)
        with _starting:
            _set_up_process()
            from ._model import Model
            from ._runtime import start_slots

            model = Model(Path(model_path), settings)
            self._dump = DataDump(model.dump_name) if settings.dump_data else None
            self._slots = start_slots(model, settings)
        self._signature = model.signature
        self._one_batch = settings.static_model and settings.max_batch_size > 0
        self._closed = False
        self._closing = threading.Lock()
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(len(self._slots)):
            self._idle.put(slot)
        self._unclaimed = len(self._slots)

    def run(self, inputs: Mapping[str, NDArray[Any] | TensorLike]) -> dict[str, NDArray[Any]]:
        """Wait for an idle slot, and return the model's outputs by name."""
        self._check_open()
        feeds = self._signature.check(inputs)
        slot = self._idle.get()
        try:
            self._check_open()
            if self._one_batch and feeds:
                return self._run_rows(slot, feeds)
            values = self._slots[slot].run(feeds)
            if self._dump is None:
                return values
            self._dump.write({**feeds, **values})
            return {name: values[name] for name in self._signature.outputs}
        finally:
            self._idle.put(slot)

    def close(self) -> None:
        """Wait for the calls that are running, then free the model. A second call does nothing."""
        self._closed = True
        with self._closing:
            while self._unclaimed:
                self._idle.get()
                self._unclaimed -= 1
            self._slots.clear()
            # Each caller that still waits takes this, finds the session closed, and hands it on.
            if self._idle.empty():
                self._idle.put(_NO_SLOT)

    def __enter__(self) -> GraphSession:
        self._check_open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError("this GraphSession is closed")

    def _run_rows(self, slot: int, feeds: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        rows = [
            self._slots[slot].run({name: array[row : row + 1] for name, array in feeds.items()})
            for row in range(len(next(iter(feeds.values()))))
        ]
        outputs = {name: _join(name, rows) for name in self._signature.outputs}
        if self._dump is not None:
            by_row = {name: [values[name] for values in rows] for name in rows[0]}
            self._dump.write({**by_row, **feeds, **outputs})
        return outputs


def _join(name: str, rows: list[dict[str, NDArray[Any]]]) -> NDArray[Any]:
    try:
        return np.concatenate([np.atleast_1d(values[name]) for values in rows])
    except ValueError as error:
        raise RuntimeError(f"the rows of output {name!r} cannot be joined: {error}") from error


@functools.cache
def _set_up_process() -> None:
    # ONNX Runtime reads this as it loads; otherwise it reports each session to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for package in ("onnx", "onnxruntime"):
        try:
            importlib.import_module(package)
        except ModuleNotFoundError as error:
            if error.name != package:
                raise
            raise ModuleNotFoundError(
                f"GraphSession needs {package}: pip install 'amct_ops[graph]'", name=package
            ) from None
