"""One ONNX Runtime session on one device."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

import onnxruntime as ort  # type: ignore[import-untyped, unused-ignore]

from . import _cann, _values
from ._config import Config
from ._model import Model
from ._signature import Arrays


class Runner(Protocol):
    def run(self, feeds: Arrays, /) -> Arrays: ...


class SessionRunner:
    def __init__(self, model: Model, config: Config, device: int) -> None:
        options = ort.SessionOptions()
        if config.threads is not None:
            options.intra_op_num_threads = config.threads
        entries = config.session_options
        if isinstance(model.source, bytes):
            key = "session.model_external_initializers_file_folder_path"
            entries = {key: str(model.weights_folder), **entries}
        for key, value in entries.items():
            options.add_session_config_entry(key, value)

        provider: tuple[str, dict[str, str]] = ("CPUExecutionProvider", {})
        if config.device == "npu":
            own = {"dump_om_model": "0", **config.provider_options, "device_id": str(device)}
            provider = (_cann.PROVIDER, own)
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
        inputs = {value.name: value.type for value in self._session.get_inputs()}
        outputs = {value.name: value.type for value in self._session.get_outputs()}
        self._names = list(outputs)
        self._converted = [name for name, kind in inputs.items() if _values.needs_ml_dtypes(kind)]
        self._converts_outputs = any(map(_values.needs_ml_dtypes, outputs.values()))
        if self._converts_outputs:
            _check_only_numbers(inputs, outputs)
            self._converted = list(inputs)

    def run(self, feeds: Arrays) -> Arrays:
        try:
            values = {**feeds, **{name: _values.to_ort(feeds[name]) for name in self._converted}}
            if self._converts_outputs:
                results = self._session.run_with_ort_values(self._names, values)
                return dict(zip(self._names, map(_values.from_ort, results)))
            return dict(zip(self._names, self._session.run(self._names, values)))
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise RuntimeError(f"the model failed to run: {error}") from error


def _check_only_numbers(inputs: dict[str, str], outputs: dict[str, str]) -> None:
    """Refuse what `run_with_ort_values` cannot pass."""
    strings = [name for name, kind in inputs.items() if kind == "tensor(string)"]
    sequences = [name for name, kind in outputs.items() if not kind.startswith("tensor")]
    if others := strings + sequences:
        name = next(name for name, kind in outputs.items() if _values.needs_ml_dtypes(kind))
        raise RuntimeError(
            f"ONNX Runtime cannot return {name!r}, a {outputs[name]}, in a run that also passes "
            f"the strings or sequences {others}; add a Cast to the model"
        )
