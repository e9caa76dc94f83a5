"""What CANN is given when the operators are called with NPU tensors.

test_quant_builds.py runs this with pytest, once for each chip. The calls go through the real
torch_npu and its task queue, to the libopapi.so of quant_opapi.cpp. No value is computed.
"""

import ctypes
import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import amct_ops
import pytest
import torch
import torch_npu
from amct_ops.rotate_quant import dequantize, hadamard, rotate_quant

sys.path.insert(0, str(Path(__file__).parents[2] / "ops/all_to_all_quant_matmul/tests"))
from all_to_all_oracle import make_case

FAMILIES = {"Ascend910B3": "A2", "Ascend910_9382": "A3", "Ascend950PR_9599": "A5"}
FAMILY = FAMILIES[os.environ["STANDIN_CHIP"]]
FP4, E4M3, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn, torch.float8_e8m0fnu
COPY, ROTATE, MATMUL = "aclnnInplaceCopy", "aclnnRotateQuant", "aclnnAlltoAllQuantMatmul"
ACL_E5M2, ACL_E4M3 = 35, 36


def on(*families):
    return pytest.mark.skipif(FAMILY not in families, reason="for another chip")


class AclTensor(NamedTuple):
    dtype: str
    shape: list
    strides: list
    address: int


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """A function that returns the name and the arguments of each operator launched since."""
    log = tmp_path / "opapi.jsonl"
    log.touch()
    monkeypatch.setenv("OPAPI_LOG", str(log))

    def read():
        torch.npu.current_stream().synchronize()
        calls = []
        for function, names, values in map(json.loads, log.read_text().splitlines()):
            values = [AclTensor(**value) if isinstance(value, dict) else value for value in values]
            arguments = dict(zip(names.split(", "), values, strict=True))
            calls.append((function.removesuffix("GetWorkspaceSize"), arguments))
        log.write_text("")
        return calls

    yield read
    read()


def only(calls, function):
    """Return the arguments of the one call. Any copy would be a second call."""
    assert [name for name, _ in calls] == [function]
    return calls[0][1]


def at(tensor, dtype, shape, strides=None):
    """The AclTensor that lies in the memory of `tensor`, row-major unless it has strides."""
    strides = strides or list(torch.empty(shape).stride())
    return AclTensor(dtype, shape, strides, tensor.data_ptr())


def memory(acl_tensor, count):
    """The stand-in's device memory is the host's."""
    return ctypes.string_at(acl_tensor.address, count)


def bytes_of(tensor):
    return tensor.view(torch.uint8).numpy().tobytes()


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype).npu()


ROTATE_DEFAULTS = {
    "alpha": None,
    "axis": -1,
    "roundMode": "rint",
    "scaleAlg": 0,
    "dstTypeMax": 0,
    "trans": False,
}


@on("A2", "A3")
@pytest.mark.parametrize(
    ("dst", "dtype", "width"),
    [
        (None, "int8", 128),
        *((dst, "int32", 16) for dst in (torch.int4, torch.quint4x2, torch_npu.int4)),
    ],
)
@pytest.mark.parametrize("leading", [(6,), (2, 3)], ids=str)
def test_integer_rotate_quant(launched, dst, dtype, width, leading):
    x, rotation = ones(*leading, 128), hadamard(32, torch.float16, "npu")
    y, scale = rotate_quant(x, rotation, dst_dtype=dst)
    assert only(launched(), ROTATE) == {
        **ROTATE_DEFAULTS,
        "x": at(x, "float16", [6, 128]),
        "rotation": at(rotation, "float16", [32, 32]),
        "y": at(y, dtype, [6, width]),
        "scale": at(scale, "float32", [6]),
    }
    assert (y.shape, scale.shape) == ((*leading, width), leading)


@on("A5")
@pytest.mark.parametrize(
    ("dst", "dtype", "options", "passed"),
    [
        (E4M3, "e4m3", {"scale_alg": 1}, {"scaleAlg": 1}),
        (torch_npu.float8_e5m2, "e5m2", {"axis": 2}, {"axis": 2}),
        (
            FP4,
            "fp4",
            {"round_mode": "floor", "scale_alg": 2, "dst_type_max": 7.5},
            {"roundMode": "floor", "scaleAlg": 2, "dstTypeMax": 7.5},
        ),
    ],
)
def test_mx_rotate_quant(launched, dst, dtype, options, passed):
    x, rotation = ones(2, 3, 96, dtype=torch.bfloat16), ones(3, 32, 32, dtype=torch.bfloat16)
    y, scale = rotate_quant(x, rotation, dst_dtype=dst, **options)
    assert only(launched(), ROTATE) == {
        **ROTATE_DEFAULTS,
        **passed,
        "x": at(x, "bfloat16", [2, 3, 96]),
        "rotation": at(rotation, "bfloat16", [3, 32, 32]),
        "y": at(y, dtype, [2, 3, 96]),
        "scale": at(scale, "e8m0", [2, 3, 2, 2]),
    }
    on_cpu = rotate_quant(x.cpu(), rotation.cpu(), dst_dtype=dst, **options)
    assert [(t.shape, t.dtype) for t in (y, scale)] == [(t.shape, t.dtype) for t in on_cpu]


@on("A5")
@pytest.mark.parametrize("shape", [(), (1,), (1, 1)], ids=str)
def test_alpha_has_one_axis(launched, shape):
    alpha = ones(3, dtype=torch.bfloat16)[2].view(shape)
    rotate_quant(ones(4, 64), ones(32, 32), dst_dtype=E4M3, alpha=alpha)
    assert only(launched(), ROTATE)["alpha"] == at(alpha, "bfloat16", [1])


@on("A5")
def test_alpha_may_be_a_number(launched):
    rotate_quant(ones(4, 64), ones(32, 32), dst_dtype=E4M3, alpha=0.75)
    (first, fill), (second, call) = launched()
    assert (first, second) == ("aclnnInplaceFillScalar", ROTATE)
    alpha = call["alpha"]
    assert (alpha.dtype, alpha.shape) == ("bfloat16", [1])
    assert fill == {"self": alpha, "value": 0.75}


def test_rotate_quant_leaves_strides_to_cann(launched):
    x, rotation = ones(5, 256)[1:, ::2], ones(32, 32).t()
    rotate_quant(x, rotation, dst_dtype=E4M3 if FAMILY == "A5" else None)
    call = only(launched(), ROTATE)
    assert call["x"] == at(x, "float16", [4, 128], [256, 2])
    assert call["rotation"] == at(rotation, "float16", [32, 32], [1, 32])


def test_nothing_is_launched_for_zero_rows(launched):
    y, scale = rotate_quant(ones(0, 128), ones(32, 32), dst_dtype=FP4 if FAMILY == "A5" else None)
    values = dequantize(y, scale)
    assert launched() == []
    assert (values.shape, values.device.type) == ((0, 128), "npu")


@pytest.mark.parametrize("dst", [FP4, E4M3] if FAMILY == "A5" else [torch.int8, torch.quint4x2])
def test_dequantize_runs_on_the_chip(launched, dst):
    y, scale = rotate_quant(ones(4, 160), ones(32, 32), dst_dtype=dst)
    launched()
    values = dequantize(y, scale)
    *decoding, (last, product) = launched()
    # torch_npu converts dtypes with its copy operator.
    lookups = 2 if FAMILY == "A5" else 1
    steps = [COPY] if dst == torch.int8 else [COPY, "aclnnIndexSelect"] * lookups
    assert [name for name, _ in decoding] == steps
    assert decoding[0][1]["src"].address == y.data_ptr()
    assert last == "aclnnInplaceMul"
    if FAMILY == "A5":
        assert product["self"] == at(values, "float32", [4, 5, 32])
        assert product["other"][:3] == ("float32", [4, 5, 1], [6, 1, 1])
    else:
        assert product["self"] == at(values, "float32", [4, 160])
        assert product["other"] == at(scale, "float32", [4, 1])
    assert (values.shape, values.device) == ((4, 160), y.device)


def host_arguments(mode, n=16):
    """One rank's arguments, with W = 2, BS = 6 and H = 64."""
    from all_to_all_cluster import to_torch  # It imports an operator that A3 lacks.

    arguments = to_torch(make_case(mode, 2, m=3, h=64, n=n)[0])
    if mode == "static-int4":
        arguments["y_dtype"] = torch.float16
    return arguments


def to_npu(tensor):
    return tensor.contiguous().view(torch.uint8).npu().view(tensor.dtype)


def npu_arguments(mode, n=16):
    """The same on the NPU, in the layout that the chip needs."""
    host = host_arguments(mode, n)
    arguments = {k: to_npu(v) if torch.is_tensor(v) else v for k, v in host.items()}
    if mode.startswith("mx"):
        arguments["x2"] = to_npu(host["x2"].t()).t()
    return arguments


def matmul(arguments, **changes):
    function = amct_ops.all_to_all_quant_matmul.all_to_all_quant_matmul
    return function(hcom="ranks", world_size=2, **{**arguments, **changes})


MATMUL_DEFAULTS = {
    **dict.fromkeys(["x1Scale", "commScale", "x1Offset", "x2Offset", "alltoAllAxes"]),
    "group": "ranks",
    "x1QuantMode": 7,
    "x2QuantMode": 2,
    "commQuantMode": 0,
    "commQuantDtype": -1,
    "x1QuantDtype": ACL_E5M2,  # torch_npu's default, which only dynamic fp8 reads.
    "groupSize": 0,
    "transposeX1": False,
    "transposeX2": False,
}
MX = {
    "x1Scale": ("e8m0", [6, 1, 2]),
    "x2Scale": ("e8m0", [16, 2, 2]),
    "x1QuantMode": 6,
    "x2QuantMode": 6,
}
# For each mode, its chip and what CANN gets. A tuple is a tensor's dtype, shape and any strides.
GIVEN = {
    "int8-smoothed": (
        "A2",
        {
            "x1": ("float16", [6, 64]),
            "x2": ("int8", [128, 16]),
            "x1Scale": ("float16", [128]),
            "bias": ("float16", [16]),
            "output": ("float16", [3, 16]),
        },
    ),
    "int4-smoothed": (
        "A2",
        {
            "x1": ("bfloat16", [6, 64]),
            "x2": ("int32", [128, 2]),
            "x1Scale": ("bfloat16", [128]),
            "bias": ("bfloat16", [16]),
            "output": ("bfloat16", [3, 16]),
        },
    ),
    "static-int4": (
        "A2",
        {
            "x1": ("int32", [6, 8]),
            "x2": ("int32", [128, 2]),
            "x1Scale": ("float32", [6]),
            "x1QuantMode": 3,
            "output": ("float16", [3, 16]),
        },
    ),
    "fp8-default": ("A5", {"x1": ("float16", [6, 64]), "x2": ("e4m3", [128, 16])}),
    "fp8-e4m3": (
        "A5",
        {
            "x1": ("bfloat16", [6, 64]),
            "x2": ("e5m2", [128, 16]),
            "x1QuantDtype": ACL_E4M3,
            "output": ("bfloat16", [3, 16]),
        },
    ),
    "mx-fp8": (
        "A5",
        {
            **MX,
            "x1": ("e4m3", [6, 64]),
            "x2": ("e5m2", [128, 16], [1, 128]),
            "groupSize": 1 << 32 | 1 << 16 | 32,
        },
    ),
    "mx-fp4": ("A5", {**MX, "x1": ("fp4", [6, 64]), "x2": ("fp4", [128, 16], [1, 128])}),
}
every_mode = pytest.mark.parametrize(
    "mode", [pytest.param(mode, marks=on(family)) for mode, (family, _) in GIVEN.items()]
)


def expected_call(mode, arguments, outputs):
    """All that CANN should get, with each tensor in the caller's own memory."""
    _, given = GIVEN[mode]
    x1_dtype, (_, hidden) = given["x1"]
    call = {
        **MATMUL_DEFAULTS,
        "bias": ("float32", [16]),
        "x2Scale": ("float32", [16]),
        "output": ("float32", [3, 16]),
        "alltoAllOut": None if outputs[1] is None else (x1_dtype, [3, 2 * hidden]),
        **given,
    }
    tensors = {name.replace("_scale", "Scale"): value for name, value in arguments.items()}
    tensors["output"], tensors["alltoAllOut"] = outputs
    return {k: at(tensors[k], *v) if isinstance(v, tuple) else v for k, v in call.items()}


@every_mode
@pytest.mark.parametrize("flag", [True, False])
def test_matmul_copies_nothing(launched, mode, flag):
    arguments = npu_arguments(mode)
    outputs = matmul(arguments, all2all_out_flag=flag)
    assert only(launched(), MATMUL) == expected_call(mode, arguments, outputs)
    assert outputs[1].dtype == arguments["x1"].dtype if flag else outputs[1] is None


@every_mode
def test_comm_mode_selects_the_second_version(launched, mode):
    arguments = npu_arguments(mode)
    comm_mode = "aiv" if FAMILY == "A2" else "ccu"
    outputs = matmul(arguments, comm_mode=comm_mode)
    wanted = {**expected_call(mode, arguments, outputs), "commMode": comm_mode}
    assert only(launched(), f"{MATMUL}V2") == wanted


@pytest.mark.parametrize(
    ("mode", "views", "changes"),
    [
        pytest.param(mode, views, changes, marks=on(GIVEN[mode][0]))
        for mode, views, changes in [
            ("int8-smoothed", {}, {"all2all_axes": [], "comm_quant_dtype": 28}),
            ("int4-smoothed", {}, {"all2all_axes": [-2, -1], "group_sizes": [3, 4, 5]}),
            ("static-int4", {}, {"x1_dtype": torch_npu.int4, "y_dtype": torch_npu.float16}),
            ("fp8-default", {}, {"all2all_axes": [], "comm_quant_dtype": 28, "y_dtype": -1}),
            ("static-int4", {}, {"x1_dtype": torch.int4, "x2_dtype": torch.int4}),
            ("fp8-default", {"x2": torch.uint8}, {"x2_dtype": E4M3}),
            ("mx-fp8", {"x1_scale": torch.uint8}, {"x1_scale_dtype": E8M0}),
            ("mx-fp4", {"x1": FP4, "x2": FP4}, {"x1_dtype": None, "x2_dtype": None}),
        ]
    ],
)
def test_other_spellings_give_the_same_call(launched, mode, views, changes):
    arguments = npu_arguments(mode)
    arguments.update({name: arguments[name].view(dtype) for name, dtype in views.items()})
    outputs = matmul(arguments, **changes)
    assert only(launched(), MATMUL) == expected_call(mode, arguments, outputs)
    assert outputs[1].dtype == arguments["x1"].dtype


@on("A2")
def test_the_readmes_example_is_one_that_the_chip_takes(launched):
    readme = Path(__file__).parents[2] / "ops/all_to_all_quant_matmul/README.md"
    example = re.search(r"```python\n(.*?)```", readme.read_text(), re.DOTALL)[1]
    # The stand-in has no HCCL.
    example = example.replace("import torch.distributed as dist", "")
    dist = mock.Mock(**{"group.WORLD": "ranks"})
    exec(example.replace('device = "cpu"', 'device = "npu"'), {"dist": dist})
    call = only(launched(), MATMUL)
    assert (call["x1"].dtype, call["x2"].dtype, call["output"].dtype) == (
        "bfloat16",
        "int8",
        "bfloat16",
    )


@on("A5")
def test_transposed_fp8_weights_are_not_copied(launched):
    x2 = to_npu(host_arguments("fp8-default")["x2"].t()).t()
    matmul(npu_arguments("fp8-default"), x2=x2)
    assert only(launched(), MATMUL)["x2"] == at(x2, "e4m3", [128, 16], [1, 128])


@on("A5")
@pytest.mark.parametrize(("mode", "dtype"), [("mx-fp8", "e5m2"), ("mx-fp4", "fp4")])
def test_a_single_column_of_mx_weights_is_transposed_too(launched, mode, dtype):
    x2 = to_npu(host_arguments(mode, n=1)["x2"])
    assert x2.stride() == (1, 1)
    matmul(npu_arguments(mode, n=1), x2=x2)
    assert only(launched(), MATMUL)["x2"] == at(x2, dtype, [128, 1], [1, 128])


def check_contents(call, mode):
    """Each operand has the chip's layout, and its address leads to the caller's values."""
    host = host_arguments(mode)
    if mode.startswith("mx"):
        host["x2"] = host["x2"].t().contiguous()
    for name in {"x1", "x2", "bias", "x1_scale", "x2_scale"} & host.keys():
        given = call[name.replace("_scale", "Scale")]
        transposed = name == "x2" and mode.startswith("mx")
        assert given.strides == (
            [1, 128] if transposed else list(torch.empty(given.shape).stride())
        )
        assert memory(given, host[name].nbytes) == bytes_of(host[name]), name


@every_mode
def test_strided_operands_are_copied_to_the_chips_layout(launched, mode):
    arguments = host_arguments(mode)
    for name, value in arguments.items():
        if torch.is_tensor(value):
            arguments[name] = to_npu(torch.stack([value, value], dim=-1))[..., 1]
    matmul(arguments)
    *copies, (function, call) = launched()
    assert function == MATMUL
    assert [name for name, _ in copies] == [COPY] * sum(map(torch.is_tensor, arguments.values()))
    check_contents(call, mode)


@every_mode
def test_operands_may_start_inside_their_storage(launched, mode):
    def second_half(tensor):
        return to_npu(torch.stack([torch.zeros_like(tensor), tensor]))[1]

    host = host_arguments(mode)
    x2 = second_half(host["x2"].t()).t() if mode.startswith("mx") else second_half(host["x2"])
    operands = {"x1": second_half(host["x1"]), "x2": x2}
    matmul(npu_arguments(mode), **operands)
    _, call = launched()[-1]
    check_contents(call, mode)
    # CANN unpacks four-bit operands but not their offsets, so only those are moved.
    for name, operand in operands.items():
        moved = call[name].address != operand.data_ptr()
        assert moved == (call[name].dtype in ("int32", "fp4"))
