"""Checks that need the real torch_npu in the process. test_quant_builds.py runs them with pytest.

The stand-in's devices have none of CANN's operators, so most of these call the NPU kernels directly
on CPU tensors, and record what they hand to torch_npu.
"""

import inspect
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch_npu
from amct_ops import all_to_all_quant_matmul as matmul_package
from amct_ops.all_to_all_quant_matmul import all_to_all_quant_matmul
from amct_ops.rotate_quant import rotate_quant
from torch.utils._python_dispatch import TorchDispatchMode

sys.path.insert(0, str(Path(__file__).parents[2] / "ops/all_to_all_quant_matmul/tests"))
from all_to_all_cluster import to_torch
from all_to_all_oracle import MODES, make_case

A2, A3, A5 = "Ascend910B3", "Ascend910_9382", "Ascend950PR_9599"
ROTATE, MATMUL = "rotate_quant", "all_to_all_quant_matmul"
FP4, E4M3, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn, torch.float8_e8m0fnu
# torch's ScalarType numbers.
INT8, FLOAT16, FLOAT32, BFLOAT16, QUINT4X2, E5M2_CODE, E4M3_CODE = 1, 5, 6, 15, 16, 23, 24


def ours(name):
    return getattr(torch.ops.amct, name).default


def theirs(name):
    return getattr(torch.ops.npu, f"npu_{name}").default


def on_meta(arguments):
    return {k: v.to("meta") if torch.is_tensor(v) else v for k, v in arguments.items()}


def described(outputs):
    return [(output.shape, output.dtype) for output in outputs]


class Recorder(TorchDispatchMode):
    """Answers for torch_npu's operators with `reply`, or else with their own Meta kernels."""

    def __init__(self, reply):
        super().__init__()
        self.reply, self.calls = reply, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace != "npu":
            return op(*args, **(kwargs or {}))
        names = [argument.name for argument in op._schema.arguments]
        defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
        self.calls.append({**defaults, **dict(zip(names, args, strict=False)), **kwargs})
        return self.reply or op(**on_meta(self.calls[-1]))


def on_chip(chip, name, arguments, reply=None):
    """Return the NPU kernel's outputs, and the calls that it made to torch_npu."""
    keys = torch.DispatchKeySet(torch.DispatchKey.PrivateUse1)
    with mock.patch.dict("os.environ", STANDIN_CHIP=chip), Recorder(reply) as recorder:
        return ours(name).redispatch(keys, **arguments), recorder.calls


def assert_passed_on(name, calls, wanted):
    [call] = calls
    defaults = {argument.name: argument.default_value for argument in ours(name)._schema.arguments}
    assert call.keys() == defaults.keys()
    for key, value in {**defaults, **wanted}.items():
        if torch.is_tensor(value):
            # The same memory, so that two tensors cannot have changed places unseen.
            assert call[key].data_ptr() == value.data_ptr(), key
            dtype = torch.uint8 if value.dtype in (FP4, E8M0) else value.dtype
            assert described([call[key]]) == [(value.shape, dtype)], key
        else:
            assert call[key] == value, key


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
    by_constant = rotate_quant(**rotate_call(dst_dtype=getattr(torch_npu, name)))
    assert described(by_constant) == described(rotate_quant(**rotate_call(dst_dtype=dtype)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ranks", [2, 16])
def test_matmul_outputs_are_shaped_as_torch_npus(mode, ranks):
    arguments = on_meta(matmul_call(mode, ranks))
    assert described(ours(MATMUL)(**arguments)) == described(theirs(MATMUL)(**arguments))
    arguments["all2all_out_flag"] = False
    assert all_to_all_quant_matmul(**arguments)[1] is theirs(MATMUL)(**arguments)[1] is None


@pytest.mark.parametrize("chip", [A2, A3])
@pytest.mark.parametrize(
    ("given", "passed"), [(None, INT8), (torch.quint4x2, QUINT4X2), (torch_npu.int4, QUINT4X2)]
)
def test_integer_rotate_quant_is_passed_on(chip, given, passed):
    arguments = rotate_call(dst_dtype=given, axis=1)
    outputs, calls = on_chip(chip, ROTATE, arguments)
    assert_passed_on(ROTATE, calls, {**arguments, "dst_dtype": passed})
    assert described(outputs) == described(rotate_quant(**arguments))


def test_mx_rotate_quant_is_passed_on_and_its_scale_typed():
    alpha = torch.full((1,), 0.5).bfloat16()
    options = {"axis": 1, "round_mode": "floor", "scale_alg": 2, "dst_type_max": 7.5}
    arguments = rotate_call(dst_dtype=FP4, alpha=alpha, **options)
    reply = torch.zeros(4, 64, dtype=torch.uint8), torch.full((4, 2, 2), 130, dtype=torch.uint8)
    (y, scale), calls = on_chip(A5, ROTATE, arguments, reply)
    assert_passed_on(ROTATE, calls, {**arguments, "dst_dtype": torch_npu.float4_e2m1fn_x2})
    assert y is reply[0]
    assert scale.dtype == E8M0
    assert (scale.float() == 8).all()


def test_nothing_is_launched_for_zero_rows():
    outputs, calls = on_chip(A2, ROTATE, rotate_call(rows=0))
    assert calls == []
    assert described(outputs) == [((0, 128), torch.int8), ((0,), torch.float32)]


SETTINGS = {"common_quant_mode": 0, "comm_quant_dtype": -1, "all2all_axes": [-2, -1]}
MX_SCALES = dict.fromkeys(["x1_scale_dtype", "x2_scale_dtype"], torch_npu.float8_e8m0fnu)


@pytest.mark.parametrize(
    ("chip", "mode", "given", "passed"),
    [
        (A2, "int8-smoothed", {**SETTINGS, "comm_mode": "aiv"}, {"y_dtype": FLOAT16}),
        (A2, "int4-smoothed", {"group_sizes": [3, 4, 5]}, {"y_dtype": BFLOAT16}),
        (
            A2,
            "static-int4",
            {"y_dtype": torch_npu.bfloat16, "x1_dtype": torch_npu.int4},
            {"y_dtype": BFLOAT16, "x1_dtype": None},
        ),
        (
            A5,
            "fp8-e4m3",
            {"comm_mode": "ccu"},
            {"y_dtype": BFLOAT16, "x1_quant_dtype": E4M3_CODE, "x2_dtype": E5M2_CODE},
        ),
        (
            A5,
            "mx-fp8",
            {},
            {**MX_SCALES, "y_dtype": FLOAT32, "x1_dtype": E4M3_CODE, "x2_dtype": E5M2_CODE},
        ),
        (
            A5,
            "mx-fp4",
            {"y_dtype": -1, "comm_mode": "ai_cpu"},
            {
                **MX_SCALES,
                "y_dtype": FLOAT32,
                **dict.fromkeys(["x1_dtype", "x2_dtype"], torch_npu.float4_e2m1fn_x2),
            },
        ),
    ],
)
@pytest.mark.parametrize("flag", [True, False])
def test_matmul_is_passed_on(chip, mode, given, passed, flag):
    arguments = matmul_call(mode, all2all_out_flag=flag, **given)
    outputs, calls = on_chip(chip, MATMUL, arguments)
    x2 = calls[0]["x2"]
    assert x2.dtype == arguments["x2"].dtype
    assert torch.equal(x2.view(torch.uint8), arguments["x2"].view(torch.uint8))
    assert (x2.t() if mode.startswith("mx") else x2).is_contiguous()
    assert_passed_on(MATMUL, calls, {**arguments, **passed, "x2": x2})
    assert described(outputs) == described(ours(MATMUL)(**on_meta(arguments)))


def test_typed_fp4_reaches_the_chip_as_labelled_bytes():
    arguments = matmul_call("mx-fp4", x1_dtype=None, x2_dtype=None)
    arguments.update({name: arguments[name].view(FP4) for name in ("x1", "x2")})
    (_, exchanged), [call] = on_chip(A5, MATMUL, arguments)
    assert call["x1"].dtype == call["x2"].dtype == torch.uint8
    assert call["x1_dtype"] == call["x2_dtype"] == torch_npu.float4_e2m1fn_x2
    assert exchanged.dtype == FP4


def test_strided_operands_reach_the_chip_contiguous():
    arguments = matmul_call("int8-smoothed")
    names = ["x1", "x2", "bias", "x1_scale", "x2_scale"]
    strided = {name: torch.stack([arguments[name]] * 2, dim=-1)[..., 0] for name in names}
    _, [call] = on_chip(A2, MATMUL, {**arguments, **strided})
    for name in names:
        assert call[name].is_contiguous()
        assert torch.equal(call[name], arguments[name])


@pytest.mark.parametrize(
    ("chip", "function", "arguments"),
    [
        (A2, rotate_quant, rotate_call()),
        (A3, rotate_quant, rotate_call(dst_dtype=torch_npu.int4)),
        (A5, rotate_quant, rotate_call(dst_dtype=FP4, alpha=torch.ones(1).bfloat16())),
        (A2, all_to_all_quant_matmul, matmul_call("int4-smoothed")),
        (A2, all_to_all_quant_matmul, matmul_call("static-int4", y_dtype=torch.float16)),
        (A5, all_to_all_quant_matmul, matmul_call("fp8-e4m3")),
        (A5, all_to_all_quant_matmul, matmul_call("mx-fp8")),
        (A5, all_to_all_quant_matmul, matmul_call("mx-fp4")),
    ],
)
def test_npu_tensors_pass_torch_npus_own_checks_and_reach_cann(
    monkeypatch, chip, function, arguments
):
    moved = {k: v.npu() if torch.is_tensor(v) else v for k, v in arguments.items()}
    if arguments.get("x1_quant_mode") == 6:
        # In the chip's layout already, since a strided copy would need one of CANN's operators.
        moved["x2"] = arguments["x2"].t().contiguous().npu().t()
    monkeypatch.setenv("STANDIN_CHIP", chip)
    entry = "aclnnRotateQuant" if function is rotate_quant else "aclnnAlltoAllQuantMatmul"
    with pytest.raises(RuntimeError, match=f"{entry} .* not in libopapi.so"):
        function(**moved)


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


def test_a_group_is_named_by_its_hccl_communicator():
    backend = mock.Mock(spec=torch_npu._C._distributed_c10d.ProcessGroupHCCL)
    backend.get_hccl_comm_name.side_effect = "communicator of {}".format
    group = mock.Mock(spec=torch.distributed.ProcessGroup)
    group.size.return_value, group._get_backend.return_value = 2, backend
    with mock.patch("torch.distributed.get_rank", return_value=5):
        assert matmul_package._name_of(group, 2, torch.device("npu:1")) == "communicator of 5"
    group._get_backend.assert_called_once_with(torch.device("npu:1"))
    with pytest.raises(RuntimeError, match="world_size is 4, but the group has 2 ranks"):
        matmul_package._name_of(group, 4, torch.device("npu:1"))
