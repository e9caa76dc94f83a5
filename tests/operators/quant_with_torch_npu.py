"""Checks that need the real torch_npu in the process. test_quant_builds.py runs them with pytest.

They compare our operators with its schemas and Meta kernels, and call the NPU kernels directly on
CPU tensors. quant_with_recorded_cann.py has the calls that reach CANN.
"""

import inspect
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch_npu
from amct_ops.all_to_all_quant_matmul import all_to_all_quant_matmul
from amct_ops.rotate_quant import dequantize, rotate_quant

sys.path.insert(0, str(Path(__file__).parents[2] / "ops/all_to_all_quant_matmul/tests"))
sys.path.insert(0, str(Path(__file__).parents[2] / "ops/rotate_quant/tests"))
import rotate_quant_oracle as oracle
from all_to_all_cluster import to_torch
from all_to_all_oracle import MODES, make_case

A2, A3, A5 = "Ascend910B3", "Ascend910_9382", "Ascend950PR_9599"
ROTATE, MATMUL = "rotate_quant", "all_to_all_quant_matmul"
FP4, E4M3 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn


def ours(name):
    return getattr(torch.ops.amct, name).default


def theirs(name):
    return getattr(torch.ops.npu, f"npu_{name}").default


def on_meta(arguments):
    return {k: v.to("meta") if torch.is_tensor(v) else v for k, v in arguments.items()}


def described(outputs):
    return [(output.shape, output.dtype) for output in outputs]


def on_chip(chip, name, arguments):
    keys = torch.DispatchKeySet(torch.DispatchKey.PrivateUse1)
    with mock.patch.dict("os.environ", STANDIN_CHIP=chip):
        return ours(name).redispatch(keys, **arguments)


def rotate_call(n=128, k=32, rows=4, **options):
    return {"x": torch.ones(rows, n).half(), "rotation": torch.ones(k, k).half(), **options}


def matmul_call(mode, ranks=2, h=64, **options):
    arguments = to_torch(make_case(mode, ranks, m=3, h=h, n=16)[0])
    return {**arguments, "hcom": "group", "world_size": ranks, **options}


@pytest.mark.parametrize("function", [rotate_quant, all_to_all_quant_matmul])
def test_schema_and_python_signature_are_torch_npus(function):
    schema = theirs(function.__name__)._schema
    assert str(ours(function.__name__)._schema) == str(schema).replace("npu::npu_", "amct::")
    parameters = inspect.signature(function).parameters.values()
    assert [(p.name, p.kind == p.KEYWORD_ONLY, p.default) for p in parameters] == [
        (
            a.name,
            a.kwarg_only,
            a.default_value if a.has_default_value() else inspect.Parameter.empty,
        )
        for a in schema.arguments
    ]


@pytest.mark.parametrize("dst", [None, torch.int8, torch.quint4x2])
@pytest.mark.parametrize("rows", [0, 5])
def test_rotate_quant_outputs_are_shaped_as_torch_npus(dst, rows):
    arguments = rotate_call(rows=rows, dst_dtype=dst)
    wanted = described(theirs(ROTATE)(**on_meta(arguments)))
    assert described(rotate_quant(**on_meta(arguments))) == wanted
    assert described(rotate_quant(**arguments)) == wanted


@pytest.mark.parametrize(
    "name", ["int8", "int4", "float4_e2m1fn_x2", "float8_e4m3fn", "float8_e5m2"]
)
def test_torch_npus_dtype_constants_are_understood(name):
    dtype = torch.quint4x2 if name == "int4" else getattr(torch, name)
    arguments = rotate_call(x=torch.ones(2, 4, 128).half())
    by_constant = rotate_quant(**arguments, dst_dtype=getattr(torch_npu, name))
    assert described(by_constant) == described(rotate_quant(**arguments, dst_dtype=dtype))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ranks", [2, 16])
def test_matmul_outputs_are_shaped_as_torch_npus(mode, ranks):
    arguments = on_meta(matmul_call(mode, ranks))
    assert described(ours(MATMUL)(**arguments)) == described(theirs(MATMUL)(**arguments))
    arguments["all2all_out_flag"] = False
    assert all_to_all_quant_matmul(**arguments)[1] is theirs(MATMUL)(**arguments)[1] is None


@pytest.mark.parametrize("dst", [*oracle.INTEGERS, *oracle.ELEMENTS])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [slice(None), slice(1, None, 2), slice(0), 7], ids=str)
def test_the_npu_kernel_of_dequantize_gives_the_cpus_values(dst, dtype, rows):
    arrays = oracle.every_code_and_scale(np.random.default_rng(0), dst, 96)
    y, scale = (torch.from_numpy(array)[rows] for array in arrays)
    if dst in oracle.ELEMENTS:
        y = y.view(getattr(torch, dst))
    values = on_chip(A2, "dequantize", {"y": y, "scale": scale, "dtype": dtype})
    assert values.is_contiguous()
    torch.testing.assert_close(values, dequantize(y, scale, dtype), rtol=0, atol=0, equal_nan=True)


BF16_OUT = {"y_dtype": torch.bfloat16}
REFUSALS = [
    (A2, ROTATE, rotate_call(axis=0), "axis must be the last"),
    (
        A2,
        ROTATE,
        rotate_call(dst_dtype=E4M3),
        f"{A2} needs dst_dtype int8 or int4, not float8_e4m3fn",
    ),
    (A3, ROTATE, rotate_call(n=96), f"{A3} needs N from 128 to 16000, not 96"),
    (A2, ROTATE, rotate_call(n=16032), "needs N from 128 to 16000, not 16032"),
    (A2, ROTATE, rotate_call(k=8), "needs K from 16 to 1024, not 8"),
    (A2, ROTATE, rotate_call(n=1032, k=1032), "needs K from 16 to 1024, not 1032"),
    (A5, ROTATE, rotate_call(), f"{A5} needs an MX dst_dtype, not int8"),
    (A5, ROTATE, rotate_call(n=96, k=96, dst_dtype=FP4), "32, 64, 128 or 256, not 96"),
    ("Ascend310P3", ROTATE, rotate_call(), "Ascend310P3 lacks this operator"),
    ("Ascend910B", ROTATE, rotate_call(), "Ascend910B lacks this operator"),
    (A2, MATMUL, matmul_call("int8", x2_scale=None), "x2_scale is required"),
    (A3, MATMUL, matmul_call("int8", **BF16_OUT), f"{A3} lacks this operator"),
    (A2, MATMUL, matmul_call("fp8-e4m3"), "needs x2 of int8 or int4, not float8_e5m2"),
    (A2, MATMUL, matmul_call("int8"), "needs y_dtype bfloat16, not float32"),
    (A2, MATMUL, matmul_call("static-int4"), "needs y_dtype float16 or bfloat16, not float32"),
    (A2, MATMUL, matmul_call("int8", 16, **BF16_OUT), "world_size of at most 8, not 16"),
    (A2, MATMUL, matmul_call("int8", h=17504, **BF16_OUT), "at most 35000, not 35008"),
    (A2, MATMUL, matmul_call("int8", h=12, **BF16_OUT), "divisible by 16, not 24"),
    (A2, MATMUL, matmul_call("int8", comm_mode="ccu", **BF16_OUT), "comm_mode 'aiv', not 'ccu'"),
    (A5, MATMUL, matmul_call("int8"), "needs x2 of fp8 or fp4, not int8"),
    (A5, MATMUL, matmul_call("mx-fp8", comm_mode="aiv"), "'ai_cpu' or 'ccu', not 'aiv'"),
]


@pytest.mark.parametrize(
    ("chip", "name", "arguments", "message"), REFUSALS, ids=[row[-1] for row in REFUSALS]
)
def test_what_a_chip_cannot_run_is_refused(chip, name, arguments, message):
    with pytest.raises(RuntimeError, match=f"^{name}: .*{re.escape(message)}"):
        on_chip(chip, name, arguments)
