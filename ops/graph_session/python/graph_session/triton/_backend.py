"""The class that Triton's Python back end calls, once for each model instance."""

from __future__ import annotations

import contextlib
import json
import queue
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton  # type: ignore[import-not-found, unused-ignore]

from .._session import set_up_process

# The modules below import ONNX and ONNX Runtime.
set_up_process()

from .._config import parse_config  # noqa: E402
from .._model import parse_model  # noqa: E402
from .._signature import Arrays, Signature  # noqa: E402
from . import _batching, _bfloat16, _repository, _settings, _tensors  # noqa: E402
from ._worker import Worker  # noqa: E402


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        """Add the inputs and outputs that config.pbtxt leaves out."""
        # Not `add_input`: that cannot say `reshape`, which a value of one number a row needs.
        model_config = config.as_dict()
        with _repository.onnx_file(Path(triton.get_model_dir()), model_config) as path:
            _tensors.complete(model_config, _repository.read_signature(path))
        return config

    def initialize(self, args: dict[str, str]) -> None:
        _check_numpy()
        model_config = json.loads(args["model_config"])
        folder = Path(args["model_repository"], args["model_version"])
        self._name = args["model_instance_name"]
        self._batched = model_config["max_batch_size"] > 0
        with contextlib.ExitStack() as stack, self._log_warnings():
            path = stack.enter_context(_repository.onnx_file(folder, model_config))
            signature = _repository.read_signature(path)
            configs = _plan(model_config, path, signature, self._name)
            workers = [Worker(path, config, self._warn) for config in configs]
            for worker in workers:
                stack.callback(worker.close)
            self._threads = stack.enter_context(ThreadPoolExecutor(len(workers)))
            list(self._threads.map(Worker.start, workers))
            _batching.check_batches(workers[0], signature, parse_config(configs[0]))
            self._resources = stack.pop_all()
        for config in configs:
            text = json.dumps(config)
            triton.Logger.log_info(f"npu_ge: {self._name} runs {path.name} with {text}")
        self._inputs = signature.inputs
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in workers:
            self._idle.put(worker)
        # The steps of a sequence must not overtake each other.
        self._overlaps = len(workers) > 1 and "sequence_batching" not in model_config

    def execute(self, requests: list[Any]) -> list[Any] | None:
        feeds = [self._feeds(request) for request in requests]
        worker = self._idle.get()
        if not self._overlaps:
            return self._run(worker, requests, feeds)
        # Triton gives an instance its next batch only when this call has returned.
        self._threads.submit(self._run_and_send, worker, requests, feeds)
        return None

    def finalize(self) -> None:
        self._resources.close()

    def _run(self, worker: Worker, requests: list[Any], feeds: list[Arrays]) -> list[Any]:
        try:
            if self._batched:
                wanted = {name for one in requests for name in one.requested_output_names()}
                results = _batching.run_joined(worker, feeds, wanted)
            else:
                results = [_batching.run_alone(worker, one) for one in feeds]
            return [_response(request, result) for request, result in zip(requests, results)]
        except Exception as error:  # Each request must get an answer, also from another thread.
            return [_response(request, error) for request in requests]
        finally:
            self._idle.put(worker)

    def _run_and_send(self, worker: Worker, requests: list[Any], feeds: list[Arrays]) -> None:
        for request, response in zip(requests, self._run(worker, requests, feeds)):
            try:
                sender = request.get_response_sender()
                sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
            except Exception as error:
                self._warn(f"cannot send a response: {error}")

    def _feeds(self, request: Any) -> Arrays:
        feeds = {}
        for tensor in request.inputs():
            value = self._inputs[tensor.name()]
            is_bfloat16 = value.dtype == _bfloat16.BFLOAT16
            array = _bfloat16.to_array(tensor) if is_bfloat16 else tensor.as_numpy()
            # Triton has no scalars, so one travels with the shape [1].
            feeds[value.name] = array.reshape(()) if value.shape == () else array
        return feeds

    def _warn(self, message: str) -> None:
        triton.Logger.log_warn(f"npu_ge: {self._name}: {message}")

    @contextlib.contextmanager
    def _log_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                yield
            finally:
                for message in dict.fromkeys(str(warning.message) for warning in caught):
                    self._warn(message)


def _plan(
    model_config: dict[str, Any], path: Path, signature: Signature, instance: str
) -> list[dict[str, Any]]:
    """Check config.pbtxt against the model. Return the config of each slot."""
    _tensors.check(model_config, signature)
    proto = parse_model(path)
    configs = _settings.slot_configs(model_config, proto, signature, instance)
    by_row = parse_config(configs[0]).one_batch
    _tensors.check_output_dims(model_config, proto, signature, by_row)
    return configs


def _response(request: Any, result: Arrays | Exception) -> Any:
    if isinstance(result, Exception):
        is_bad_input = isinstance(result, ValueError)
        code = triton.TritonError.INVALID_ARG if is_bad_input else triton.TritonError.INTERNAL
        return triton.InferenceResponse(error=triton.TritonError(str(result), code))
    names = request.requested_output_names()
    return triton.InferenceResponse([_tensor(name, np.atleast_1d(result[name])) for name in names])


def _tensor(name: str, array: Any) -> Any:
    if array.dtype == _bfloat16.BFLOAT16:
        return triton.Tensor.from_dlpack(name, _bfloat16.to_capsule(array))
    return triton.Tensor(name, array)


def _check_numpy() -> None:
    """A Python back end that was built for NumPy 1 gives wrong values with NumPy 2, silently."""
    if np.__version__.startswith("1."):
        return
    numbers = np.arange(4, dtype=np.int32)
    if not np.array_equal(triton.Tensor.from_dlpack("probe", numbers).as_numpy(), numbers):
        raise RuntimeError(
            f"this Triton server does not work with NumPy {np.__version__}: pip install 'numpy<2'"
        )
