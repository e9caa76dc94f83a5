"""The real onnxruntime-cann, over the stand-in for CANN in cann_standin.cpp."""

import os
import sys
from collections import Counter
from pathlib import Path

import onnx
import pytest

from operators.runtime_support import run
from standin import NPU_SITE

CANN_SITE = Path(sys.prefix) / "cann-site"


def require(path):
    """Skip the test if tools/dev could not install `path`. In CI, fail."""
    if not path.exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs {path}, which `tools/dev test` installs with Python 3.11 or 3.12")


def build_cann(folder):
    """Make the libraries that the provider links, and return their folder."""
    require(CANN_SITE / "onnxruntime")
    headers = NPU_SITE / "torch_npu/include/third_party/acl/inc"
    source = Path(__file__).with_name("cann_standin.cpp")
    flags = ["-std=c++17", "-shared", "-fPIC", f"-I{headers}"]
    run("g++", *flags, source, "-o", "libascendcl.so", cwd=folder)
    for name in "libacl_op_compiler.so", "libfmk_onnx_parser.so":
        (folder / name).symlink_to("libascendcl.so")
    return folder


def logged_calls(log, function):
    """Return the details of each call of `function` in the stand-in's log."""
    lines = [line.split() for line in log.read_text().splitlines()]
    return [dict(pair.split("=") for pair in line[1:]) for line in lines if line[0] == function]


def most_loaded_models(log):
    """Return the most models that were loaded at once in one process."""
    loaded = Counter()
    most = 0
    for line in log.read_text().splitlines():
        function, process = line.split()[:2]
        loaded[process] += function.startswith("aclmdlLoad") - (function == "aclmdlUnload")
        most = max(most, loaded[process])
    return most


def repeated_compiles(log):
    """Return how often a process compiled a shape that it had compiled before."""
    builds = [(call["pid"], call["input_shape"]) for call in logged_calls(log, "aclgrphBuildModel")]
    return len(builds) - len(set(builds))


def save_model(path, graph):
    """Save a graph given in ONNX's text form."""
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 14]> {graph}'), path)
