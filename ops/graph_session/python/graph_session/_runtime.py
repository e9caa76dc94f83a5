"""Starts the runners of a model's slots, side by side."""

from __future__ import annotations

import threading
import traceback
import warnings

import onnxruntime as ort  # type: ignore[import-untyped, unused-ignore]

from . import _cann
from ._config import Config
from ._dynamic import DynamicRunner
from ._model import Model
from ._om_cache import OmCache
from ._runner import Runner, SessionRunner
from ._trial import try_compiling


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
    cache = OmCache() if _needs_cache(config) else None

    def build(index: int, device: int) -> None:
        try:
            if config.compiles_each_shape:
                runners[index] = DynamicRunner(model, config, device, cache)
            else:
                runners[index] = SessionRunner(model, config, device)
            _cann.record_process_options(config)
            if config.device == "cpu":
                return
            if reason := try_compiling(runners[index], model.signature, model.usual_shapes):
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
                f"by running it on inputs of ones: {unchecked[0]}",
                stacklevel=4,
            )
        return [runners[index] for index in range(len(devices))]
    finally:
        # Whoever keeps the exception keeps these frames, and must not keep device memory with them.
        runners.clear()
        for failure in failures:
            _clear_frames(failure)


def _needs_cache(config: Config) -> bool:
    # The user's own dumps go to the current folder, so the slots must stay there.
    options = config.provider_options
    dumps_chosen = "dump_om_model" in options or options["dump_graphs"] == "1"
    return config.compiles_each_shape and not dumps_chosen


def _clear_frames(error: BaseException | None) -> None:
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__
