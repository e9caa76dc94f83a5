"""Finds an ONNX model, and rewrites it for the config."""

from __future__ import annotations

import contextlib
import shlex
import uuid
from pathlib import Path

import onnx

from ._cann import safe_graph_name
from ._config import Config
from ._reading import read_model
from ._rows import rows_are_independent
from ._shapes import declared_shape
from ._signature import OPEN, Input, Output, Signature, shapes_fit
from ._weights import find_weights, relocate_weights, stat_signature


class TensorFlowGraphError(ValueError):
    """The model is a TensorFlow graph, which must be converted first."""


class Model:
    """A model file as ONNX Runtime is to load it."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = find_model(path)
        self.dump_name = f"{self.path.stem}-{uuid.uuid4().hex[:8]}"
        proto = parse_model(self.path)
        graph = proto.graph
        # Old exporters list the weights among the inputs.
        weights = {tensor.name for tensor in graph.initializer}
        inputs = {value.name: value for value in graph.input if value.name not in weights}
        if unknown := config.inputs.keys() - inputs.keys():
            raise ValueError(f"the model's inputs are {list(inputs)}, not {sorted(unknown)}")
        for value in [*inputs.values(), *graph.output]:
            if value.type.WhichOneof("value") not in ("tensor_type", None):
                raise ValueError(f"only tensors can go in and out, and {value.name!r} is not one")
        # The sizes that the config gives. In the dynamic mode, callers may pass others.
        self.usual_shapes = {name: _input_dims(value, config) for name, value in inputs.items()}
        self.signature = Signature(
            inputs={name: _prepare_input(value, config) for name, value in inputs.items()},
            outputs=_describe_outputs(proto, config),
            max_batch_size=config.max_batch_size,
        )
        if config.dump_data:
            known = {"", *self.signature.outputs}  # "" is an optional output left out
            names = [name for node in graph.node for name in node.output if name not in known]
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        shapes = {name: value.shape for name, value in self.signature.inputs.items()}
        self.independent_rows = config.compiles_each_shape and rows_are_independent(proto, shapes)
        self._weights = list(find_weights(proto, self.path).values())
        self._weights_signature = stat_signature(self._weights)
        new_name = safe_graph_name(proto, self._weights, config)
        if new_name:
            graph.name = new_name

        # A session keeps for good the bytes that it is given, so an unchanged model goes by path.
        # But sessions that start later, for new shapes, must not read a file that was replaced.
        self.source: str | bytes = str(self.path)
        self.weights_folder = self.path.parent
        if config.static_model or config.dump_data or config.compiles_each_shape or new_name:
            self.weights_folder = relocate_weights(proto, self.path)
            self.source = proto.SerializeToString()

    def check_weights_unchanged(self) -> None:
        if stat_signature(self._weights) != self._weights_signature:
            raise RuntimeError(f"the weights of {self.path} have changed; load the model again")


def find_model(path: Path) -> Path:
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


def parse_model(path: Path) -> onnx.ModelProto:
    cause = None
    try:
        proto = read_model(path)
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
    raise TensorFlowGraphError(
        f"{path} is not ONNX, and TensorFlow graphs are not supported. Convert it with:\n"
        f"  python -m tf2onnx.convert {source} --output model.onnx"
    )


def _input_dims(value: onnx.ValueInfoProto, config: Config) -> list[int] | None:
    """Return an input's sizes from the config and the model, with the batch axis."""
    name, own = value.name, declared_shape(value)
    batch = [OPEN] if config.max_batch_size else []
    if batch and own == []:
        raise ValueError(f"max_batch_size is set, but input {name!r} has no axis to batch")
    if batch and own and own[0] != OPEN:
        _check_fixed_batch(name, own[0], config)
    dims = batch + config.inputs[name] if name in config.inputs else own
    if dims is None or own is None:
        return dims
    if not shapes_fit(dims, own):
        raise ValueError(f"input {name!r} is configured as {dims}, but the model has {own}")
    return list(map(max, dims, own))


def _check_fixed_batch(name: str, size: int, config: Config) -> None:
    if size == 1 and (config.static_model or config.max_batch_size == 1):
        return
    advice = "set static_model to run the rows one by one" if size == 1 else "set it to 0"
    raise ValueError(
        f"max_batch_size is {config.max_batch_size}, but the batch size of input {name!r} "
        f"is fixed at {size}; {advice}"
    )


def _prepare_input(value: onnx.ValueInfoProto, config: Config) -> Input:
    """Say what callers must pass for an input, and pin its shape in the static modes."""
    name, tensor = value.name, value.type.tensor_type
    if not tensor.elem_type:
        raise ValueError(f"the model gives input {name!r} no type")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if not config.static_model:
        own = declared_shape(value)
        return Input(name, dtype, None if own is None else tuple(own))

    dims = _input_dims(value, config)
    batch = [OPEN] if config.max_batch_size else []
    if dims is None or OPEN in dims[len(batch) :]:
        raise ValueError(
            f"static_model needs every size of input {name!r}, whose shape is "
            f"{dims or 'unknown'}; give them in the config's 'inputs'"
        )
    sizes = dims[len(batch) :]
    pinned = onnx.helper.make_tensor_type_proto(tensor.elem_type, [1] * len(batch) + sizes)
    value.type.CopyFrom(pinned)
    return Input(name, dtype, tuple(batch + sizes))


def _describe_outputs(proto: onnx.ModelProto, config: Config) -> dict[str, Output]:
    values = proto.graph.output
    if any(declared_shape(value) is None for value in values):
        # Inference copies the model, so it is only for models that need it.
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            values = onnx.shape_inference.infer_shapes(proto).graph.output
    outputs = {}
    for value in values:
        element = value.type.tensor_type.elem_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element) if element else None
        shape = declared_shape(value)
        if shape is not None and config.one_batch:
            shape = [OPEN, *shape[1:]]  # the rows' results are joined on axis 0
        outputs[value.name] = Output(value.name, dtype, None if shape is None else tuple(shape))
    return outputs
