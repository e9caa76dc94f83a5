"""Finds an ONNX model, rewrites it for the config, and checks callers' inputs against it."""

from __future__ import annotations

import shlex
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray

from ._config import Config

_OPEN = -1


class TensorLike(Protocol):
    """amct_ops.tensor.Tensor, which a wheel may be built without."""

    @property
    def tensor_desc(self) -> Any: ...
    @property
    def device(self) -> str: ...
    def numpy(self, copy: bool = False) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    dims: list[int] | None  # None if even the rank is open

    def check(self, value: Any) -> NDArray[Any]:
        array = value if isinstance(value, np.ndarray) else self._from_tensor(value)
        if self.dtype.kind == "O" and array.dtype.kind in "OSU":
            array = self._as_text(array)
        if array.dtype != self.dtype:
            wanted = "strings" if self.dtype.kind == "O" else self.dtype
            raise ValueError(f"input {self.name!r} must hold {wanted}, not {array.dtype}")
        if self.dims is not None and not _fit(self.dims, array.shape):
            raise ValueError(
                f"input {self.name!r} must have shape {self.dims}, not {list(array.shape)}"
            )
        return array

    def _from_tensor(self, tensor: Any) -> NDArray[Any]:
        if not hasattr(tensor, "tensor_desc"):
            raise TypeError(
                f"input {self.name!r} must be an ndarray or a Tensor, not {type(tensor).__name__}"
            )
        kind = tensor.tensor_desc.dtype.name
        array: NDArray[Any] = tensor.numpy(copy=kind == "DT_STRING" or tensor.device != "cpu")
        if kind == "DT_BF16":
            return array.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
        return array

    def _as_text(self, array: NDArray[Any]) -> NDArray[Any]:
        # ONNX Runtime reads past the items of an S array, and takes the repr of any other object.
        try:
            items = [item if isinstance(item, str) else str(item, "utf-8") for item in array.flat]
        except (TypeError, UnicodeDecodeError) as error:
            raise ValueError(f"input {self.name!r} must hold UTF-8 strings: {error}") from None
        return np.array(items, dtype=object).reshape(array.shape)


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Input]
    outputs: list[str]
    max_batch_size: int

    def check(self, given: Mapping[str, object]) -> dict[str, NDArray[Any]]:
        """Return the arrays to feed, or say what is wrong with them."""
        if not isinstance(given, Mapping):
            raise TypeError(f"inputs must be a dict of name to array, not {type(given).__name__}")
        if given.keys() != self.inputs.keys():
            raise ValueError(f"the model's inputs are {list(self.inputs)}, not {list(given)}")
        feeds = {name: self.inputs[name].check(value) for name, value in given.items()}
        if self.max_batch_size and feeds:
            sizes = {name: len(array) if array.ndim else 0 for name, array in feeds.items()}
            if not 1 <= min(sizes.values()) == max(sizes.values()) <= self.max_batch_size:
                raise ValueError(
                    f"inputs must share a batch size from 1 to {self.max_batch_size}, not {sizes}"
                )
        return feeds


class Model:
    """A model file as ONNX Runtime is to load it."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = _find(path)
        self.dump_name = f"{self.path.stem}-{uuid.uuid4().hex[:8]}"
        proto = _parse(self.path)
        graph = proto.graph
        # Old exporters list the weights among the inputs.
        weights = {tensor.name for tensor in graph.initializer}
        inputs = {value.name: value for value in graph.input if value.name not in weights}
        if unknown := config.inputs.keys() - inputs.keys():
            raise ValueError(f"the model's inputs are {list(inputs)}, not {sorted(unknown)}")
        for value in [*inputs.values(), *graph.output]:
            if value.type.WhichOneof("value") not in ("tensor_type", None):
                raise ValueError(f"only tensors can go in and out, and {value.name!r} is not one")
        self.signature = Signature(
            inputs={name: _prepare_input(value, config) for name, value in inputs.items()},
            outputs=[value.name for value in graph.output],
            max_batch_size=config.max_batch_size,
        )
        if config.dump_data:
            known = {"", *self.signature.outputs}  # "" is an optional output left out
            names = [name for node in graph.node for name in node.output if name not in known]
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        # A session keeps for good the bytes that it is given, so an unchanged model goes by path.
        rewritten = config.static_model or config.dump_data
        self.source: str | bytes = proto.SerializeToString() if rewritten else str(self.path)


def _find(path: Path) -> Path:
    if not path.is_dir():
        if not path.exists():
            raise FileNotFoundError(f"there is no model at {path}")
        return path.absolute()
    for pattern in ("*.onnx", "saved_model.pb*", "*.pb"):
        found = sorted(file for file in path.glob(pattern) if file.is_file())
        if len(found) > 1:
            raise ValueError(f"{path} holds several models; name one of {[f.name for f in found]}")
        if found:
            return found[0].absolute()
    raise FileNotFoundError(f"there is no .onnx file in {path}")


def _parse(path: Path) -> onnx.ModelProto:
    cause = None
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        if proto.HasField("graph") and proto.ir_version:
            return proto
    except OSError as error:
        raise RuntimeError(f"cannot read the model: {error}") from error
    except Exception as error:
        cause = error
    # Both frameworks use .pb, so only the content can clear such a file.
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        source = f"--saved-model {shlex.quote(str(path.parent))}"
    elif path.suffix == ".pb":
        source = f"--graphdef {shlex.quote(str(path))} --inputs INPUT:0 --outputs OUTPUT:0"
    else:
        raise RuntimeError(f"cannot read {path} as ONNX: {cause or 'it has no graph'}") from cause
    raise ValueError(
        f"{path} is not ONNX, and TensorFlow graphs are not supported. Convert it with:\n"
        f"  python -m tf2onnx.convert {source} --output model.onnx"
    )


def _prepare_input(value: onnx.ValueInfoProto, config: Config) -> Input:
    """Say what callers must pass for an input, and pin its shape in the static modes."""
    name, tensor = value.name, value.type.tensor_type
    if not tensor.elem_type:
        raise ValueError(f"the model gives input {name!r} no type")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    own = None
    if tensor.HasField("shape"):
        own = [
            max(d.dim_value, _OPEN) if d.HasField("dim_value") else _OPEN for d in tensor.shape.dim
        ]
    batch = [_OPEN] if config.max_batch_size else []
    if batch and own == []:
        raise ValueError(f"max_batch_size is set, but input {name!r} has no axis to batch")

    dims = batch + config.inputs[name] if name in config.inputs else own
    if dims is not None and own is not None:
        if not _fit(dims, own):
            raise ValueError(f"input {name!r} is configured as {dims}, but the model has {own}")
        dims = list(map(max, dims, own))
    if not config.static_model:
        return Input(name, dtype, own)

    if dims is None or _OPEN in dims[len(batch) :]:
        raise ValueError(
            f"static_model needs every size of input {name!r}, whose shape is "
            f"{dims or 'unknown'}; give them in the config's 'inputs'"
        )
    if batch and dims[0] not in (_OPEN, 1):
        raise ValueError(
            f"input {name!r} cannot run row by row: its batch size is fixed at {dims[0]}"
        )
    sizes = dims[len(batch) :]
    pinned = onnx.helper.make_tensor_type_proto(tensor.elem_type, [1] * len(batch) + sizes)
    value.type.CopyFrom(pinned)
    return Input(name, dtype, batch + sizes)


def _fit(dims: list[int], others: list[int] | tuple[int, ...]) -> bool:
    return len(dims) == len(others) and all(a == b or _OPEN in (a, b) for a, b in zip(dims, others))
