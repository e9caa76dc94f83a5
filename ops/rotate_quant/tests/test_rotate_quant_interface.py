import re

import pytest
import torch
from amct_ops.rotate_quant import dequantize, rotate_quant

FP4, E4M3, E5M2 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn, torch.float8_e5m2
E8M0 = torch.float8_e8m0fnu
ACL_CODES = {torch.int8: 2, torch.quint4x2: 29, FP4: 40, E4M3: 36, E5M2: 35}

every_output = pytest.mark.parametrize("dst", ACL_CODES, ids=str)


def bf16(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).bfloat16()


def assert_same(got, wanted):
    for first, second in zip(got, wanted):
        assert first.dtype == second.dtype
        assert torch.equal(first.view(torch.uint8), second.view(torch.uint8))


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("dst", "shape", "y", "scale"),
    [
        (None, (5, 96), ((5, 96), torch.int8), ((5,), torch.float32)),
        (torch.quint4x2, (5, 96), ((5, 12), torch.int32), ((5,), torch.float32)),
        (torch.quint4x2, (0, 96), ((0, 12), torch.int32), ((0,), torch.float32)),
        (torch.quint4x2, (2, 0, 96), ((2, 0, 12), torch.int32), ((2, 0), torch.float32)),
        (torch.int8, (96,), ((96,), torch.int8), ((), torch.float32)),
        (FP4, (2, 5, 96), ((2, 5, 48), torch.uint8), ((2, 5, 2, 2), E8M0)),
        (E4M3, (64,), ((64,), E4M3), ((1, 2), E8M0)),
        (E5M2, (3, 0, 32), ((3, 0, 32), E5M2), ((3, 0, 1, 2), E8M0)),
    ],
)
def test_output_shapes_and_dtypes(device, dst, shape, y, scale):
    outputs = rotate_quant(bf16(*shape).to(device), bf16(32, 32).to(device), dst_dtype=dst)
    assert [(output.shape, output.dtype) for output in outputs] == [y, scale]
    assert {output.device.type for output in outputs} == {device}


@every_output
def test_acl_codes_mean_the_same_as_torch_dtypes(dst):
    operands = bf16(3, 64), bf16(32, 32)
    by_code = rotate_quant(*operands, dst_dtype=256 + ACL_CODES[dst])
    assert_same(by_code, rotate_quant(*operands, dst_dtype=dst))


@pytest.mark.parametrize(
    "dst", [None, torch.int8, torch.int4, torch.quint4x2, 1, 16, 40, 256 + 2, 256 + 29]
)
def test_integer_types_take_leading_axes(dst):
    x, rotation = bf16(5, 2, 3, 64).transpose(0, 2), bf16(32, 32)
    y, scale = rotate_quant(x, rotation, dst_dtype=dst, axis=3)
    assert y.shape[:-1] == scale.shape == (3, 2, 5)
    by_row = rotate_quant(x.reshape(30, 64), rotation, dst_dtype=dst)
    assert_same([y.view(30, -1), scale.view(30)], by_row)


def test_the_raw_operator_needs_a_matrix_for_integer_types():
    with pytest.raises(
        RuntimeError, match=re.escape("2 dimensions for int8, not shape [2, 2, 64]")
    ):
        torch.ops.amct.rotate_quant(bf16(2, 2, 64), bf16(32, 32))


def test_none_means_the_default_in_the_raw_operator():
    operands = bf16(3, 64), bf16(32, 32)
    names = ["alpha", "dst_dtype", "axis", "round_mode", "scale_alg", "dst_type_max", "transpose_y"]
    raw = torch.ops.amct.rotate_quant(*operands, **dict.fromkeys(names))
    assert_same(raw, rotate_quant(*operands, alpha=0.0, axis=1))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_alpha_may_be_a_tensor(shape):
    operands = bf16(3, 64), bf16(32, 32)
    alpha = torch.full(shape, 0.6, dtype=torch.bfloat16)
    by_tensor = rotate_quant(*operands, dst_dtype=E4M3, alpha=alpha)
    assert_same(by_tensor, rotate_quant(*operands, dst_dtype=E4M3, alpha=0.6))


MX = {"dst_dtype": FP4}
REFUSALS = [
    ({"x": bf16(4, 64).float()}, "x must be float16 or bfloat16, not float32"),
    ({"rotation": bf16(32, 32).half()}, "rotation must be bfloat16 like x, not float16"),
    ({"x": bf16()}, "2 dimensions for int8, not shape []"),
    ({"x": bf16(2, 2, 64), "axis": 1}, "axis must be the last one, -1 or 2, not 1"),
    ({"x": bf16(2, 2, 0)}, "positive multiple of K = 32, not 0"),
    ({**MX, "x": bf16()}, "1 to 7 dimensions"),
    ({**MX, "x": bf16(*[1] * 7, 64)}, "1 to 7 dimensions"),
    ({"rotation": bf16(32)}, "(K, K) for int8, not [32]"),
    ({"rotation": bf16(32, 16)}, "(K, K) for int8, not [32, 16]"),
    ({"rotation": bf16(2, 32, 32)}, "(K, K) for int8, not [2, 32, 32]"),
    ({**MX, "rotation": bf16(1, 32, 32)}, "shape [2, 32, 32], not [1, 32, 32]"),
    ({"rotation": bf16(0, 0)}, "positive multiple of K = 0, not 64"),
    ({"x": bf16(4, 0)}, "positive multiple of K = 32, not 0"),
    ({"x": bf16(4, 48)}, "positive multiple of K = 32, not 48"),
    ({"x": bf16(4, 12), "rotation": bf16(4, 4)}, "divisible by 8 for int8, not 12"),
    ({**MX, "rotation": bf16(16, 16)}, "K must be divisible by 32 for float4_e2m1fn_x2, not 16"),
    ({"dst_dtype": torch.int32}, "float8_e4m3fn or float8_e5m2, not int32"),
    ({"dst_dtype": 290}, "not code 290"),
    ({"dst_dtype": -1}, "not code -1"),
    ({"alpha": 0.5}, "alpha must be None for int8"),
    ({**MX, "alpha": torch.ones(1)}, "one bfloat16, not float32 of shape [1]"),
    ({**MX, "alpha": bf16(2)}, "one bfloat16, not bfloat16 of shape [2]"),
    ({"axis": 0}, "axis must be the last one, -1 or 1, not 0"),
    ({"transpose_y": True}, "transpose_y must be False"),
    ({"round_mode": "round"}, "'rint' for int8, not 'round'"),
    ({"dst_dtype": E5M2, "round_mode": "floor"}, "'rint' for float8_e5m2, not 'floor'"),
    ({**MX, "round_mode": "ceil"}, "'floor' for float4_e2m1fn_x2, not 'ceil'"),
    ({"scale_alg": 1}, "scale_alg must be 0 for int8, not 1"),
    ({**MX, "scale_alg": 1}, "scale_alg must be 0 or 2 for float4_e2m1fn_x2, not 1"),
    ({"dst_dtype": E4M3, "scale_alg": 2}, "scale_alg must be 0 or 1 for float8_e4m3fn, not 2"),
    ({"dst_type_max": 6.0}, "dst_type_max must be 0 with scale_alg 0, not 6"),
    ({**MX, "scale_alg": 2}, "from 6 to 12 with scale_alg 2, not 0"),
    ({**MX, "scale_alg": 2, "dst_type_max": 12.5}, "from 6 to 12 with scale_alg 2, not 12.5"),
    ({**MX, "scale_alg": 2, "dst_type_max": float("nan")}, "with scale_alg 2, not nan"),
]


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(("changes", "message"), REFUSALS, ids=[text for _, text in REFUSALS])
def test_bad_arguments_are_named(device, changes, message):
    arguments = {"x": bf16(4, 64), "rotation": bf16(32, 32), **changes}
    arguments = {k: v.to(device) if torch.is_tensor(v) else v for k, v in arguments.items()}
    with pytest.raises(RuntimeError, match="^rotate_quant: .*" + re.escape(message)):
        rotate_quant(**arguments)


def test_broadcast_operands():
    x, rotation = bf16(1, 64).expand(5, 64), bf16(32, 32)
    stacked = rotate_quant(x, rotation.expand(2, 32, 32), dst_dtype=E4M3)
    assert_same(stacked, rotate_quant(x.contiguous(), rotation, dst_dtype=E4M3))


def test_devices_must_agree():
    with pytest.raises(RuntimeError, match="rotation is on meta, but x is on cpu"):
        rotate_quant(bf16(4, 64), bf16(32, 32).to("meta"))


def test_an_unknown_cpu_path_is_refused(monkeypatch):
    monkeypatch.setenv("AMCT_OPS_CPU", "mmx")
    with pytest.raises(RuntimeError, match="AMCT_OPS_CPU is 'mmx'"):
        rotate_quant(bf16(4, 64), bf16(32, 32))


@every_output
def test_outputs_have_no_gradient(dst):
    outputs = rotate_quant(bf16(4, 64).requires_grad_(), bf16(32, 32), dst_dtype=dst)
    assert [output.requires_grad for output in outputs] == [False, False]


@every_output
def test_opcheck(dst):
    options = {"dst_dtype": 256 + ACL_CODES[dst]}
    if dst.is_floating_point:
        options["alpha"] = torch.full((1,), 0.8, dtype=torch.bfloat16)
    operands = bf16(96, 5).t().requires_grad_(), bf16(32, 32)
    torch.library.opcheck(torch.ops.amct.rotate_quant.default, operands, options)


@every_output
def test_compiles_once_for_all_batch_sizes(dst):
    def quantise(x, rotation):
        y, scale = rotate_quant(x, rotation, dst_dtype=dst, alpha=0.8 if dst == FP4 else None)
        return y, scale, dequantize(y, scale, torch.bfloat16)

    torch.compiler.reset()
    compiled = torch.compile(quantise, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (5, 9):
            operands = bf16(2, rows, 96), bf16(32, 32)
            assert_same(compiled(*operands), quantise(*operands))
