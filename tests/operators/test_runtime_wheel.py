"""The wheel of tensor and graph_session alone, in environments that have no torch."""

import ast
import os
import re
import sys

import pytest

from operators.runtime_support import ROOT, ops_build, run

pytestmark = pytest.mark.slow

ENV = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    return ops_build(folder, "--soc", "cpu", "--only", "tensor", "graph_session")


def install(folder, requirement):
    """Install into a new environment, and return a function that runs a script there."""
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder, env=ENV)
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-compile", requirement, cwd=folder, env=ENV)
    return lambda script: run(python, "-W", "error", "-c", script, cwd=folder, env=ENV)


@pytest.fixture(scope="module")
def plain(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("plain"), wheel)


@pytest.fixture(scope="module")
def with_extra(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("extra"), f"{wheel}[graph]")


def readme_example(operator):
    readme = (ROOT / "ops" / operator / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    return example


def test_readme_examples_run_without_torch(plain, with_extra):
    has_torch = "import importlib.util; print(importlib.util.find_spec('torch'))"
    assert plain(readme_example("tensor") + has_torch) == "None\n"
    assert with_extra(readme_example("graph_session") + has_torch) == "None\n"


def test_operators_are_imported_when_first_used(with_extra):
    script = """if True:
        import sys, amct_ops
        watched = "amct_ops.tensor", "amct_ops.graph_session", "onnxruntime"
        for use in "amct_ops", "amct_ops.graph_session", "amct_ops.tensor":
            eval(use)
            print(*(name for name in watched if name in sys.modules))
    """
    assert with_extra(script).splitlines() == [
        "",
        "amct_ops.graph_session",
        "amct_ops.tensor amct_ops.graph_session",
    ]


def test_missing_extra_is_named(plain):
    script = """if True:
        from amct_ops.graph_session import GraphSession
        try:
            GraphSession("model.onnx")
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "pip install 'amct_ops[graph]'" in plain(script)


def test_triton_back_end_installs_without_the_extra(plain):
    script = """if True:
        import runpy, sys
        sys.argv[1:] = ["backends"]
        runpy.run_module("amct_ops.graph_session.triton", run_name="__main__")
    """
    assert plain(script) == "wrote backends/npu_ge/model.py\n"


def test_cpu_wheel_refuses_an_npu(plain):
    script = """if True:
        import numpy
        from amct_ops.tensor import Tensor
        try:
            Tensor(numpy.ones(1)).to("npu:0")
        except RuntimeError as error:
            print(error)
    """
    assert "built with --soc cpu" in plain(script)


def test_session_takes_tensors(with_extra):
    script = """if True:
        import ml_dtypes, numpy as np, onnx
        from amct_ops.graph_session import GraphSession
        from amct_ops.tensor import Tensor

        def echo(kind, array):
            text = f"g ({kind}[2] x) => ({kind}[2] y) {{ y = Identity(x) }}"
            header = '<ir_version: 10, opset_import: ["": 21]>'
            onnx.save(onnx.parser.parse_model(header + text), "echo.onnx")
            with GraphSession("echo.onnx") as session:
                try:
                    y = session.run({"x": Tensor(array)})["y"]
                    print(y.dtype, ascii(y.tolist()))
                    assert session.run({"x": Tensor(y)})["y"].tolist() == y.tolist()
                except ValueError as error:
                    print(error)

        echo("float16", np.float16([1.5, 2]))
        echo("string", np.array(["a", "\\xe9"]))
        echo("bfloat16", np.array([1.5, 2], ml_dtypes.bfloat16))
        echo("float", np.array([1.5, 2], ml_dtypes.bfloat16))
    """
    assert with_extra(script).splitlines() == [
        "float16 [1.5, 2.0]",
        "object ['a', '\\xe9']",
        "bfloat16 [1.5, 2.0]",
        "input 'x' must hold float32, not bfloat16",
    ]


def test_stubs_match_the_extension(wheel, tmp_path):
    allowlist = tmp_path / "allowlist"
    allowlist.write_text(r".*\.__nb_\w+__")  # nanobind's own bookkeeping
    options = ["--allowlist", allowlist, "--ignore-unused-allowlist"]
    staging = wheel.parents[1] / "staging"
    run(sys.executable, "-m", "mypy.stubtest", "amct_ops.tensor", *options, cwd=staging)


def parameters(function):
    """List a function's parameters and their defaults."""
    for argument in ast.walk(function.args):
        argument.annotation = None
    return ast.unparse(function.args)


@pytest.mark.parametrize(
    "method",
    ["TensorDesc.__init__", "Tensor.__init__", "Tensor.numpy", "Tensor.to", "Tensor.__dlpack__"],
)
def test_stubs_have_the_extensions_parameters(plain, method):
    # stubtest cannot see the signatures of nanobind's functions, but their docstrings hold them.
    signature = plain(f"from amct_ops.tensor import *; print({method}.__doc__)").splitlines()[0]
    stub = ast.parse((ROOT / "ops/tensor/python/tensor/_tensor.pyi").read_text())
    for name in method.split("."):
        (stub,) = (node for node in stub.body if getattr(node, "name", None) == name)
    assert parameters(stub) == parameters(ast.parse(f"def {signature}: ...").body[0])
