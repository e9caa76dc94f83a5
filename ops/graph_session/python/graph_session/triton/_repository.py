"""Finds the model in a version's folder of a model repository, as an ONNX file."""

from __future__ import annotations

import contextlib
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._config import parse_config
from .._model import Model, TensorFlowGraphError, find_model
from .._signature import Signature

_LAST_LINES = 5  # of the converter's output; TensorFlow prints many before the error


def read_signature(path: Path) -> Signature:
    """Return the model's own inputs and outputs, without starting it."""
    return Model(path, parse_config(None)).signature


@contextlib.contextmanager
def onnx_file(folder: Path, model_config: Mapping[str, Any]) -> Iterator[Path]:
    """Yield the model's path. A frozen TensorFlow graph is converted to a temporary file."""
    path = find_model(folder / model_config["default_model_filename"])
    if not _needs_converting(path):
        yield path
        return
    # The repository may be read-only, and a change in it can make Triton load the model again.
    with tempfile.TemporaryDirectory(prefix="npu_ge-") as temporary:
        converted = Path(temporary, f"{path.stem}.onnx")
        _convert(path, converted, model_config)
        yield converted


def _needs_converting(path: Path) -> bool:
    # The error for a SavedModel, which is no frozen graph, has the command that converts it.
    if path.suffix != ".pb" or path.name == "saved_model.pb":
        return False
    try:
        read_signature(path)
    except TensorFlowGraphError:
        return True
    return False


def _convert(graph: Path, converted: Path, model_config: Mapping[str, Any]) -> None:
    if not all(importlib.util.find_spec(package) for package in ("tensorflow", "tf2onnx")):
        raise RuntimeError(
            f"{graph} is not ONNX. To serve a frozen TensorFlow graph, "
            "install its converter for Triton's Python: pip install tensorflow-cpu tf2onnx"
        )
    # In a process of its own, so that TensorFlow does not stay in the server's memory.
    command = [sys.executable, "-I", "-m", f"{__package__}._tensorflow", str(graph), str(converted)]
    for kind in "input", "output":
        command += [f"--{kind}={tensor['name']}" for tensor in model_config[kind]]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = "\n".join(done.stderr.splitlines()[-_LAST_LINES:])
        raise RuntimeError(f"cannot convert {graph} from TensorFlow:\n{reason}")
