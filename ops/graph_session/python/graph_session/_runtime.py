"""ONNX Runtime's sessions: building them side by side, and running one."""

from __future__ import annotations

import ctypes
import threading
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

from . import _cann
from ._config import Config
from ._model import Model
from ._signature import OPEN

# The calls that the provider names in its error when it cannot compile or load a graph.
_COMPILER_CALLS = ("aclgrph", "aclmdlLoad")
_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


class Runner:
    """One ONNX Runtime session on one device."""

    def __init__(self, model: Model, config: Config, device: int) -> None:
        options = ort.SessionOptions()
        if config.threads is not None:
            options.intra_op_num_threads = config.threads
        entries = config.session_options
        if isinstance(model.source, bytes):
            key = "session.model_external_initializers_file_folder_path"
            entries = {key: str(model.path.parent), **entries}
        for key, value in entries.items():
            options.add_session_config_entry(key, value)

        provider: tuple[str, dict[str, str]] = ("CPUExecutionProvider", {})
        if config.device == "npu":
            provider = (_cann.PROVIDER, {**config.provider_options, "device_id": str(device)})
        elif config.dump_graph:
            folder = Path.cwd() / "dump_graph"
            folder.mkdir(exist_ok=True)
            options.optimized_model_filepath = f"{folder}/{model.dump_name}.onnx"

        # Left to itself, ONNX Runtime moves to the CPU when a provider fails to load, start or run.
        self._session = ort.InferenceSession(model.source, options, [provider], enable_fallback=0)
        self._session.disable_fallback()
        if provider[0] not in self._session.get_providers():
            raise RuntimeError(
                f"ONNX Runtime could not load {provider[0]} for device {device}; "
                "check the driver, and source CANN's set_env.sh"
            )
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        self._names = [value.name for value in outputs]
        self._has_bfloat16 = any(value.type == "tensor(bfloat16)" for value in [*inputs, *outputs])

    def run(self, feeds: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        try:
            if self._has_bfloat16:
                values = {name: _to_ort(array) for name, array in feeds.items()}
                results = map(_from_ort, self._session.run_with_ort_values(self._names, values))
            else:
                results = self._session.run(self._names, feeds)
            return dict(zip(self._names, results))
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise RuntimeError(f"the model failed to run: {error}") from error


def start_slots(model: Model, config: Config) -> list[Runner]:
    """Return the runner of each slot, with the devices taking turns."""
    devices = list_devices(config)
    slots = devices * config.slots_per_device(len(devices))
    if config.device == "cpu":
        # One session takes many calls at once, with one copy of the weights and one thread pool.
        return _start_runners(model, config, devices[:1]) * len(slots)
    # Calls that overlap in one session get a stream each, and ACL ties a model to one stream.
    _cann.check_process_options(config)
    return _start_runners(model, config, slots)


def list_devices(config: Config) -> list[int]:
    if config.device == "cpu":
        return config.device_ids or [0]
    if _cann.PROVIDER not in ort.get_available_providers():
        raise RuntimeError(
            f"device 'npu' needs {_cann.PROVIDER}, which this ONNX Runtime lacks. "
            "Replace it with:\n  pip uninstall onnxruntime && pip install onnxruntime-cann"
        )
    return config.device_ids or list(range(_cann.count_npus()))


def _start_runners(model: Model, config: Config, devices: list[int]) -> list[Runner]:
    """Start a runner for each item of `devices`, side by side. If one fails, keep none."""
    runners: dict[int, Runner] = {}
    failures: list[BaseException] = []
    unchecked: list[str] = []

    def build(index: int, device: int) -> None:
        try:
            runners[index] = Runner(model, config, device)
            _cann.record_process_options(config)
            compile_now = config.static_model and config.compiles_graphs
            if compile_now and (reason := _compile(runners[index], model)):
                unchecked.append(reason)
        except BaseException as error:
            failures.append(error)

    # Not an executor: those refuse work once the main thread has returned.
    threads = []
    try:
        try:
            for job in enumerate(devices):
                thread = threading.Thread(target=build, args=job, name="GraphSession-start")
                thread.start()
                threads.append(thread)
        finally:
            for thread in threads:
                thread.join()
        if failures:
            raise RuntimeError(f"cannot start {model.path}: {failures[0]}") from failures[0]
        if unchecked:
            warnings.warn(
                f"GraphSession could not check that CANN compiles all of {model.path}, "
                f"because on inputs of ones {unchecked[0]}",
                stacklevel=4,
            )
        return [runners[index] for index in range(len(devices))]
    finally:
        # Whoever keeps the exception keeps these frames, and must not keep device memory with them.
        runners.clear()
        for failure in failures:
            _clear_frames(failure)


def _compile(runner: Runner, model: Model) -> str | None:
    """Run a static model once, as the provider compiles only then.

    A good model may refuse the made-up values. That is no failure, so the error is only returned.
    """
    feeds = {}
    for name, value in model.signature.inputs.items():
        shape = [1 if size == OPEN else size for size in value.shape or ()]
        # Not zeros: an integer division by zero can end the process.
        feeds[name] = np.full(shape, "1" if value.dtype.kind == "O" else 1, value.dtype)
    try:
        runner.run(feeds)
    except RuntimeError as error:
        if any(call in str(error) for call in _COMPILER_CALLS):
            raise RuntimeError(f"CANN cannot compile it: {error.__cause__}") from error
        return str(error)
    return None


def _clear_frames(error: BaseException | None) -> None:
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__


# ONNX Runtime's NumPy interface does not know bfloat16, so those values cross as bits.
def _to_ort(array: NDArray[Any]) -> Any:
    array = np.asarray(array, order="C")
    if array.dtype != _BFLOAT16:
        return ort.OrtValue.ortvalue_from_numpy(array)
    bits = array.view(np.uint16)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _from_ort(value: Any) -> NDArray[Any]:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    array = np.empty(value.shape(), _BFLOAT16)
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
