"""A program that converts a frozen TensorFlow graph to ONNX, and keeps the names of its tensors."""

from __future__ import annotations

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any

_OPSET = 15
# Nodes that nothing reads, and that are still no results.
_NOT_RESULTS = ("Assert", "Const", "NoOp", "Placeholder")


def convert(source: Path, target: Path, inputs: list[str], outputs: list[str]) -> None:
    """Convert with the given tensors, and with the graph's own ends where none are given."""
    graph = importlib.import_module("tensorflow").compat.v1.GraphDef.FromString(source.read_bytes())
    nodes = {node.name for node in graph.node}
    for name in [*inputs, *outputs]:
        if _node_of(name) not in nodes:
            sys.exit(f"config.pbtxt names {name!r}, but the graph has no such node")
    outputs = outputs or _results(graph)
    inputs = [*inputs, *_other_placeholders(graph, inputs, outputs)]
    importlib.import_module("tf2onnx").convert.from_graph_def(
        graph,
        input_names=[_tensor_of(name) for name in inputs],
        output_names=[_tensor_of(name) for name in outputs],
        tensors_to_rename={_tensor_of(name): name for name in [*inputs, *outputs]},
        opset=_OPSET,
        output_path=str(target),
    )


def _results(graph: Any) -> list[str]:
    read = {_node_of(name) for node in graph.node for name in node.input}
    ends = [node for node in graph.node if node.name not in read]
    return [node.name for node in ends if node.op not in _NOT_RESULTS]


def _other_placeholders(graph: Any, inputs: list[str], outputs: list[str]) -> list[str]:
    """Return the placeholders that the outputs need, besides the inputs."""
    nodes = {node.name: node for node in graph.node}
    seen = {_node_of(name) for name in inputs}
    waiting = list(outputs)
    found = []
    while waiting:
        node = nodes[_node_of(waiting.pop())]
        if node.name in seen:
            continue
        seen.add(node.name)
        waiting.extend(node.input)
        if node.op == "Placeholder":
            found.append(node.name)
    return sorted(found)


def _node_of(name: str) -> str:
    """Return "x" for "x", for its second result "x:1", and for the dependency "^x"."""
    return name.lstrip("^").partition(":")[0]


def _tensor_of(name: str) -> str:
    return name if ":" in name else f"{name}:0"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--input", dest="inputs", action="append", default=[])
    parser.add_argument("--output", dest="outputs", action="append", default=[])
    convert(**vars(parser.parse_args()))
