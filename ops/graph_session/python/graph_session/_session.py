"""GraphSession: the life of one model."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._config import parse_config
from ._dump import DataDump
from ._slots import Slots

if TYPE_CHECKING:
    from ._runner import Runner
    from ._signature import Arrays, Input, Output, TensorLike

# CANN's graph engine cannot parse or build two models at once.
_starting = threading.Lock()


def _unlock_starting() -> None:
    # The thread that holds the lock at a fork does not exist in the child.
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_unlock_starting)


class GraphSession:
    """An ONNX model, ready to run.

    `model_path` is an ONNX file or a folder that holds one. `config` is a dict or JSON object text.
    """

    def __init__(
        self, model_path: str | os.PathLike[str], config: Mapping[str, Any] | str | None = None
    ) -> None:
        settings = parse_config(config)
        with _starting:
            set_up_process()
            from ._model import Model
            from ._runtime import start_slots

            model = Model(Path(model_path), settings)
            self._dump = DataDump(model.dump_name) if settings.dump_data else None
            self._slots = Slots(start_slots(model, settings), survive_fork=settings.device == "cpu")
        self._signature = model.signature
        self._one_batch = settings.one_batch

    @property
    def inputs(self) -> dict[str, Input]:
        """What `run` takes, by name. Each has a `dtype`, and a `shape` with -1 for any size."""
        return dict(self._signature.inputs)

    @property
    def outputs(self) -> dict[str, Output]:
        """What `run` returns, in the same form as `inputs`."""
        return dict(self._signature.outputs)

    def run(self, inputs: Mapping[str, NDArray[Any] | TensorLike]) -> dict[str, NDArray[Any]]:
        """Wait for an idle slot, and return the model's outputs by name."""
        self._slots.check_open()
        feeds = self._signature.check(inputs)
        work = self._run_rows if self._one_batch and feeds else self._run_whole
        return self._slots.use(functools.partial(work, feeds))

    def close(self) -> None:
        """Wait for the calls that are running, then free the model. A second call does nothing."""
        self._slots.close()

    def __enter__(self) -> GraphSession:
        self._slots.check_open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _run_whole(self, feeds: Arrays, runner: Runner) -> Arrays:
        values = runner.run(feeds)
        if self._dump is None:
            return values
        self._dump.write({**feeds, **values})
        return {name: values[name] for name in self._signature.outputs}

    def _run_rows(self, feeds: Arrays, runner: Runner) -> Arrays:
        rows = [
            runner.run({name: array[row : row + 1] for name, array in feeds.items()})
            for row in range(len(next(iter(feeds.values()))))
        ]
        outputs = {name: _join(name, rows) for name in self._signature.outputs}
        if self._dump is not None:
            by_row = {name: [values[name] for values in rows] for name in rows[0]}
            self._dump.write({**by_row, **feeds, **outputs})
        return outputs


def _join(name: str, rows: list[Arrays]) -> NDArray[Any]:
    try:
        return np.concatenate([np.atleast_1d(values[name]) for values in rows])
    except ValueError as error:
        raise RuntimeError(f"the rows of output {name!r} cannot be joined: {error}") from error


@functools.cache
def set_up_process() -> None:
    """Load ONNX and ONNX Runtime. Call it before importing a module that needs them."""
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
