import re

import numpy as np
import pytest
import rotate_quant_oracle as oracle
import torch
from amct_ops.rotate_quant import dequantize, hadamard, rotate_quant
from rotate_quant_oracle import E4M3, E5M2, FP4

E8M0 = torch.float8_e8m0fnu
# Each type, and the relative error that it should stay under for normally distributed values.
ERRORS = {"int8": 0.01, "quint4x2": 0.15, FP4: 0.15, E4M3: 0.04, E5M2: 0.07}

every_type = pytest.mark.parametrize("dst", ERRORS)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).half()


def quantised(dst, *shape):
    return rotate_quant(normal(*shape), hadamard(32, torch.float16), dst_dtype=getattr(torch, dst))


@every_type
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("path", ["portable", ""], ids=["portable", "fastest"])
def test_every_code_and_scale_is_decoded_exactly(monkeypatch, dst, dtype, path):
    monkeypatch.setenv("AMCT_OPS_CPU", path)
    # A row is longer than one piece of the kernel's, and has an odd number of MX blocks.
    n = 1064 if dst in oracle.INTEGERS else 1120
    y, scale = oracle.every_code_and_scale(np.random.default_rng(0), dst, n)
    wanted = oracle.dequantize(y, scale, dst, dtype).astype(np.float32)

    y, scale = torch.from_numpy(y), torch.from_numpy(scale)
    if dst in oracle.ELEMENTS:
        y, scale = y.view(getattr(torch, dst)), scale.view(E8M0)
    values = dequantize(y, scale, getattr(torch, dtype))
    assert values.dtype == getattr(torch, dtype)
    got = values.float().numpy()
    np.testing.assert_array_equal(got, wanted, strict=True)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@every_type
@pytest.mark.parametrize("shape", [(96,), (40, 96), (3, 5, 96)])
def test_rotating_back_gives_nearly_the_input(dst, shape):
    x = normal(*shape).float()
    values = dequantize(*quantised(dst, *shape))
    assert (values.shape, values.dtype) == (shape, torch.float32)
    restored = (values.view(-1, 32) @ hadamard(32, torch.float32)).view(shape)
    assert (restored - x).norm() / x.norm() < ERRORS[dst]


@every_type
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_no_rows(dst, device):
    y, scale = (tensor.to(device) for tensor in quantised(dst, 2, 0, 96))
    values = dequantize(y, scale, torch.float16)
    assert (values.shape, values.dtype, values.device.type) == ((2, 0, 96), torch.float16, device)


@every_type
def test_any_strides(dst):
    y, scale = quantised(dst, 6, 4, 96)
    values = dequantize(y.transpose(0, 1)[1:, ::2], scale.transpose(0, 1)[1:, ::2])
    assert values.is_contiguous()
    assert torch.equal(values, dequantize(y, scale).transpose(0, 1)[1:, ::2])


def test_mx_scales_may_be_bytes():
    y, scale = quantised(FP4, 3, 96)
    assert torch.equal(dequantize(y, scale.view(torch.uint8)), dequantize(y, scale))


@every_type
def test_opcheck(dst):
    y, scale = quantised(dst, 3, 96)
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    # The schema check uses allclose, which torch lacks for the one-byte floats.
    if dst in oracle.INTEGERS:
        checks.append("test_schema")
    torch.library.opcheck(torch.ops.amct.dequantize.default, (y, scale), test_utils=checks)


def test_the_result_has_no_gradient():
    y, scale = quantised("int8", 3, 96)
    assert not dequantize(y, scale.requires_grad_()).requires_grad


def zeros(*shape, dtype=torch.uint8):
    return torch.zeros(shape, dtype=dtype)


MX = {"y": zeros(4, 48), "scale": zeros(4, 2, 2)}
REFUSALS = [
    ({"y": zeros(4, 64, dtype=torch.half)}, "float8_e4m3fn or float8_e5m2, not float16"),
    ({"y": zeros(dtype=torch.int8)}, "last axis that is not empty, but has shape []"),
    ({"y": zeros(4, 0, dtype=torch.int8)}, "last axis that is not empty, but has shape [4, 0]"),
    ({"scale": zeros(4)}, "scale must be float32 for y of int8, not uint8"),
    ({"scale": torch.ones(4, 1)}, "scale must have shape [4], not [4, 1]"),
    ({"y": zeros(4, 48)}, "scale must be float8_e8m0fnu for y of uint8, not float32"),
    ({**MX, "scale": zeros(4, 3)}, "scale must have shape [4, 2, 2], not [4, 3]"),
    ({**MX, "y": zeros(4, 40)}, "multiple of 32 elements for float4_e2m1fn_x2, not 80"),
    ({"dtype": torch.int8}, "dtype must be float32, float16 or bfloat16, not int8"),
]


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(("changes", "message"), REFUSALS, ids=[text for _, text in REFUSALS])
def test_bad_arguments_are_named(device, changes, message):
    arguments = {"y": zeros(4, 64, dtype=torch.int8), "scale": torch.ones(4), **changes}
    arguments = {k: v.to(device) if torch.is_tensor(v) else v for k, v in arguments.items()}
    with pytest.raises(RuntimeError, match="^dequantize: .*" + re.escape(message)):
        dequantize(**arguments)


def test_devices_must_agree():
    with pytest.raises(RuntimeError, match="scale is on meta, but y is on cpu"):
        dequantize(zeros(4, 8, dtype=torch.int8), torch.ones(4, device="meta"))
