"""The files beside a model that hold its weights."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx


def find_weights(proto: onnx.ModelProto, model_path: Path) -> dict[str, Path]:
    """Return the real file of each location that the model names."""
    locations = sorted({entry.value for entry in _location_entries(proto)})
    return {location: (model_path.parent / location).resolve() for location in locations}


def relocate_weights(proto: onnx.ModelProto, model_path: Path) -> Path:
    """Make the model name its weights' real files. Return the folder that the names start from.

    ONNX Runtime accepts weights in the model's folder, and in the folder of the file that the model
    links to. For a model that it gets as bytes, it knows only one folder.
    """
    files = find_weights(proto, model_path)
    allowed = [model_path.parent.resolve(), model_path.resolve().parent]
    for location, file in files.items():
        if os.path.isabs(location) or not any(map(file.is_relative_to, allowed)):
            raise RuntimeError(
                f"{model_path} has weights in {file}, which is outside its folder; copy them there"
            )
    folder = Path(os.path.commonpath([file.parent for file in files.values()] or allowed[:1]))
    for entry in _location_entries(proto):
        entry.value = str(files[entry.value].relative_to(folder))
    return folder


def stat_signature(files: Iterable[Path]) -> list[tuple[int, int] | None]:
    """Return a value that changes when one of the files does."""
    stats = [file.stat() if file.exists() else None for file in files]
    return [(stat.st_size, stat.st_mtime_ns) if stat else None for stat in stats]


def _location_entries(proto: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    tensors = list(_graph_tensors(proto.graph))
    for function in proto.functions:
        tensors.extend(_node_tensors(function.node))
    return [entry for one in tensors for entry in one.external_data if entry.key == "location"]


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            for graph in attribute.g, *attribute.graphs:
                yield from _graph_tensors(graph)
