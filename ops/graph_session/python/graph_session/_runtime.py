"""ONNX Runtime's sessions: building them side by side, and running one."""

from __future__ import annotations

import ctypes
import itertools
import threading
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

from ._config import Config
from ._model import Model

_CANN = "CANNExecutionProvider"
_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


class Runner:
    """One ONNX Runtime session on one device."""

    def __init__(self, model: Model, config: Config, device: int, number: int) -> None:
        options = ort.SessionOptions()
        entries = config.session_options
        if isinstance(model.source, bytes):
            key = "session.model_external_initializers_file_folder_path"
            entries = {key: str(model.path.parent), **entries}
        for key, value in entries.items():
            options.add_session_config_entry(key, value)

        provider: tuple[str, dict[str, str]] = ("CPUExecutionProvider", {})
        if config.device == "npu":
            provider = (_CANN, {**config.provider_options, "device_id": str(device)})
        elif config.dump_graph:
            folder = Path.cwd() / "dump_graph"
            folder.mkdir(exist_ok=True)
            options.optimized_model_filepath = f"{folder}/{model.dump_name}-{device}-{number}.onnx"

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
    runners: dict[tuple[int, int], Runner] = {}
    failures: list[BaseException] = []

    def build(device: int, number: int) -> None:
        try:
            runners[device, number] = Runner(model, config, device, number)
        except BaseException as error:
            failures.append(error)

    devices = _devices(config)
    slots = config.slots_per_device(len(devices))
    sessions = 1 if config.static_model else slots
    # Not an executor: those refuse work once the main thread has returned.
    threads = []
    try:
        try:
            for key in itertools.product(devices, range(sessions)):
                thread = threading.Thread(target=build, args=key, name="GraphSession-start")
                thread.start()
                threads.append(thread)
        finally:
            for thread in threads:
                thread.join()
        if failures:
            raise RuntimeError(f"cannot start {model.path}: {failures[0]}") from failures[0]
        return [runners[device, slot % sessions] for slot in range(slots) for device in devices]
    finally:
        # Whoever keeps the exception keeps these frames, and must not keep device memory with them.
        runners.clear()
        for failure in failures:
            traceback.clear_frames(failure.__traceback__)


def _devices(config: Config) -> list[int]:
    if config.device == "cpu":
        return config.device_ids or [0]
    if _CANN not in ort.get_available_providers():
        raise RuntimeError(
            f"device 'npu' needs {_CANN}, which this ONNX Runtime lacks. Replace it with:\n"
            "  pip uninstall onnxruntime && pip install onnxruntime-cann"
        )
    return config.device_ids or list(range(_count_npus()))


def _count_npus() -> int:
    try:
        acl = ctypes.CDLL("libascendcl.so")
    except OSError as error:
        raise RuntimeError(f"cannot count the NPUs: {error}; source CANN's set_env.sh") from error
    count = ctypes.c_uint32()
    status = acl.aclrtGetDeviceCount(ctypes.byref(count))
    if status or not count.value:
        raise RuntimeError(f"found no NPU (aclrtGetDeviceCount returned {status})")
    return count.value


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
