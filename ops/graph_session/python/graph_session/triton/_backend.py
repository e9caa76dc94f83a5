"""The class that Triton's Python back end calls. Each model instance is a process of its own."""

from __future__ import annotations

import contextlib
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton  # type: ignore[import-not-found, unused-ignore]

from .._session import GraphSession, set_up_process

# The modules below import ONNX and ONNX Runtime.
set_up_process()

from . import _batching, _repository, _settings, _tensors  # noqa: E402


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
        instance = args["model_instance_name"]
        with _log_warnings(instance), _repository.onnx_file(folder, model_config) as path:
            signature = _repository.read_signature(path)
            _tensors.check(model_config, signature)
            config = _settings.session_config(model_config, signature, instance)
            self._session = GraphSession(path, config)
        triton.Logger.log_info(f"npu_ge: {instance} runs {path.name} with {json.dumps(config)}")
        self._batched = model_config["max_batch_size"] > 0
        self._scalars = {name for name, value in signature.inputs.items() if value.shape == ()}

    def execute(self, requests: list[Any]) -> list[Any]:
        feeds = [self._feeds(request) for request in requests]
        if self._batched:
            wanted = {name for request in requests for name in request.requested_output_names()}
            results = _batching.run_joined(self._session, feeds, wanted)
        else:
            results = [_batching.run_alone(self._session, one) for one in feeds]
        return [_response(request, result) for request, result in zip(requests, results)]

    def finalize(self) -> None:
        self._session.close()

    def _feeds(self, request: Any) -> _batching.Arrays:
        feeds = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        # Triton has no scalars, so one travels with the shape [1].
        for name in self._scalars & feeds.keys():
            feeds[name] = feeds[name].reshape(())
        return feeds


def _response(request: Any, result: _batching.Arrays | Exception) -> Any:
    if isinstance(result, Exception):
        is_bad_input = isinstance(result, ValueError)
        code = triton.TritonError.INVALID_ARG if is_bad_input else triton.TritonError.INTERNAL
        return triton.InferenceResponse(error=triton.TritonError(str(result), code))
    names = request.requested_output_names()
    tensors = [triton.Tensor(name, np.atleast_1d(result[name])) for name in names]
    return triton.InferenceResponse(tensors)


def _check_numpy() -> None:
    """A Python back end that was built for NumPy 1 gives wrong values with NumPy 2, silently."""
    if np.__version__.startswith("1."):
        return
    numbers = np.arange(4, dtype=np.int32)
    if not np.array_equal(triton.Tensor.from_dlpack("probe", numbers).as_numpy(), numbers):
        raise RuntimeError(
            f"this Triton server does not work with NumPy {np.__version__}: pip install 'numpy<2'"
        )


@contextlib.contextmanager
def _log_warnings(instance: str) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        finally:
            for message in dict.fromkeys(str(warning.message) for warning in caught):
                triton.Logger.log_warn(f"npu_ge: {instance}: {message}")
