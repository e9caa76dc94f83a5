import os
from unittest import mock

import numpy as np
import pytest
import rotate_quant_oracle as oracle
import torch
from amct_ops.rotate_quant import rotate_quant
from hypothesis import given, settings
from hypothesis import strategies as st
from rotate_quant_oracle import BF16, E4M3, E5M2, FP4
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

every_mode = pytest.mark.parametrize("mode", oracle.MODES, ids=oracle.mode_id)
every_input = pytest.mark.parametrize("dtype", [np.float16, BF16])
every_output = pytest.mark.parametrize("dst", [*oracle.INTEGERS, *oracle.ELEMENTS])


def tensor(array):
    return torch.from_numpy(array.view(np.int16)).view(getattr(torch, array.dtype.name))


def array(output):
    is_small_float = output.is_floating_point() and output.itemsize == 1
    return (output.view(torch.uint8) if is_small_float else output).numpy()


def run(x, rotation, dst_dtype="int8", **options):
    outputs = rotate_quant(x, rotation, dst_dtype=getattr(torch, dst_dtype), **options)
    assert all(output.is_contiguous() for output in outputs)
    return [array(output) for output in outputs]


def check_every_path(x, rotation, mode, layout=lambda operand: operand):
    expected = oracle.rotate_quant(x, rotation, **mode)
    operands = [layout(tensor(x.copy())), layout(tensor(rotation.copy()))]
    for path in ("portable", ""):
        with mock.patch.dict(os.environ, AMCT_OPS_CPU=path):
            for got, wanted in zip(run(*operands, **mode), expected):
                np.testing.assert_array_equal(got, wanted, strict=True, err_msg=f"path {path!r}")
    for operand, original in zip(operands, (x, rotation)):
        assert torch.equal(operand.view(torch.int16), tensor(original).view(torch.int16))


@every_mode
@every_input
def test_every_magnitude_is_quantised_exactly(mode, dtype):
    rng = np.random.default_rng(0)
    x = oracle.every_magnitude(rng, dtype)
    check_every_path(x, oracle.signed_permutation(rng, 32, dtype), mode)


@every_output
@every_input
@pytest.mark.parametrize(("m", "n", "k"), [(101, 1056, 96), (203, 576, 288), (7, 2048, 1024)])
def test_dense_rotation_is_exact_when_its_sums_are(dst, dtype, m, n, k):
    operands = oracle.exact_operands(np.random.default_rng(1), (m, n), (k, k), dtype)
    check_every_path(*operands, {"dst_dtype": dst})


@every_input
@pytest.mark.parametrize(
    ("n", "shape"), [(1024, (1024, 1024)), (1248, (96, 96)), (480, (3, 160, 160))]
)
@pytest.mark.parametrize("path", ["portable", ""])
def test_a_few_rows_have_the_bits_that_they_have_in_a_batch(monkeypatch, path, dtype, n, shape):
    monkeypatch.setenv("AMCT_OPS_CPU", path)
    rng = np.random.default_rng(3)
    x, rotation = (tensor(rng.normal(size=size).astype(dtype)) for size in ((40, n), shape))
    dst = "int8" if len(shape) == 2 else E4M3
    batch = run(x, rotation, dst)
    for rows in (1, 2, 5, 18):
        np.testing.assert_equal(run(x[:rows], rotation, dst), [part[:rows] for part in batch])


def test_a_rotation_changed_in_place_is_read_again():
    x, rotation = torch.arange(32.0).half()[None], torch.eye(32).half()
    before, _ = rotate_quant(x, rotation)
    rotation.numpy()[:] *= -1  # Unseen by torch's version counter.
    assert torch.equal(rotate_quant(x, rotation)[0], -before)


@pytest.mark.parametrize("function", [rotate_quant, torch.ops.amct.rotate_quant])
def test_torch_int4_means_int4(function):
    x, rotation = oracle.exact_operands(np.random.default_rng(4), (3, 64), (32, 32), BF16)
    outputs = function(tensor(x), tensor(rotation), dst_dtype=torch.int4)
    expected = oracle.rotate_quant(x, rotation, "quint4x2")
    np.testing.assert_equal([array(output) for output in outputs], list(expected))


LAYOUTS = {
    "contiguous": lambda t: t,
    "transposed": lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    "every other": lambda t: torch.stack([t, t], dim=-1)[..., 1],
    "offset": lambda t: torch.cat([t[..., :1], t], dim=-1)[..., 1:],
}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_shape_strides_and_special_values(data):
    mode = data.draw(st.sampled_from(oracle.MODES[:2]) | st.sampled_from(oracle.MX_MODES))
    runs = data.draw(st.integers(1, 5))
    if mode["dst_dtype"] in oracle.INTEGERS:
        k = data.draw(st.integers(1, 70))
        shape, stack = (data.draw(st.integers(0, 30)), int(np.lcm(k, 8)) * runs), ()
    else:
        k = 32 * data.draw(st.integers(1, 3))
        shape = (*data.draw(st.lists(st.integers(0, 3), max_size=6)), k * runs)
        stack = data.draw(st.sampled_from([(), (runs,)]))
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    dtype = data.draw(st.sampled_from([np.float16, BF16]))
    x, rotation = oracle.exact_operands(rng, shape, (*stack, k, k), dtype)

    rows = x.reshape(-1, shape[-1])
    for special in data.draw(st.lists(st.sampled_from([0, np.nan, np.inf, -np.inf]), max_size=3)):
        columns = rng.integers(shape[-1]) if special else slice(None)
        rows[rng.permutation(len(rows))[:1], columns] = special
    check_every_path(x, rotation, mode, LAYOUTS[data.draw(st.sampled_from(sorted(LAYOUTS)))])


@every_output
@every_input
def test_random_rotation_is_within_one_step_of_float64(dst, dtype):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(64, 1024)).astype(dtype)
    rotation = np.linalg.qr(rng.normal(size=(128, 128)))[0].astype(dtype)
    y, scale = run(tensor(x), tensor(rotation), dst)
    wanted_y, wanted_scale = oracle.rotate_quant(x, rotation, dst)
    error = np.abs(oracle.steps(y, dst) - oracle.steps(wanted_y, dst))
    assert error.max() <= 1
    assert error.mean() < 1e-3
    np.testing.assert_allclose(scale, wanted_scale, rtol=2**-7 if dst in oracle.INTEGERS else 0)


@pytest.mark.parametrize(
    ("dst", "options", "theirs"),
    [
        *((dst, {}, ScaleCalculationMode.FLOOR) for dst in (FP4, E4M3, E5M2)),
        *((dst, {"scale_alg": 1}, ScaleCalculationMode.RCEIL) for dst in (E4M3, E5M2)),
        (FP4, {"scale_alg": 2, "dst_type_max": 6.0}, ScaleCalculationMode.RCEIL),
    ],
)
def test_mx_agrees_with_torchao(dst, options, theirs):
    rng = np.random.default_rng(3)
    x = (rng.normal(size=(512, 256)) * 2.0 ** rng.integers(-60, 60, (512, 1))).astype(BF16)
    rotation = oracle.signed_permutation(rng, 64, BF16)
    rotated = tensor(oracle.rotate(x, rotation).astype(BF16))
    wanted_scale, wanted_y = to_mx(rotated, getattr(torch, dst), 32, theirs)
    y, scale = run(tensor(x), tensor(rotation), dst, **options)
    np.testing.assert_array_equal(y, array(wanted_y))
    np.testing.assert_array_equal(scale.reshape(512, -1), array(wanted_scale))


def unrotated(values, width, dtype=torch.bfloat16):
    x = torch.zeros(1, width, dtype=dtype)
    x[0, : len(values)] = torch.tensor(values)
    return x, torch.eye(width, dtype=dtype)


def test_int4_is_packed_from_the_low_bits_up():
    y, scale = run(*unrotated([1, 2, 3, 4, 5, 6, 7, -1], 8), "quint4x2")
    assert (y.view(np.uint32).item(), scale.item()) == (0xF7654321, 1.0)


@pytest.mark.parametrize(
    ("round_mode", "packed"),
    [("rint", [0x07, 0xC4, 0x08]), ("round", [0x17, 0xD5, 0x08]), ("floor", [0x07, 0xD4, 0x09])],
)
def test_fp4_rounding_modes_and_packing(round_mode, packed):
    y, scale = run(*unrotated([6, 0.25, 2.5, -2.5, -0.1], 32), FP4, round_mode=round_mode)
    assert y[0, :3].tolist() == packed
    assert scale.tolist() == [[[127, 0]]]


def test_float16_overflows_in_integer_modes_only():
    x, rotation = unrotated([60000], 32, torch.float16)
    y, scale = run(x, rotation * 2)
    assert np.isnan(scale.item())
    assert not y.any()
    assert run(x, rotation * 2, E4M3)[1].tolist() == [[[127 + 16 - 8, 0]]]


@pytest.mark.parametrize("alpha", [0.0, 1.0, 0.999, 2.0, -0.5, float("nan")])
def test_alpha_outside_the_open_unit_interval_does_nothing(alpha):
    operands = unrotated([5, -3, 1], 32)
    np.testing.assert_equal(run(*operands, E4M3, alpha=alpha), run(*operands, E4M3))


def test_a_row_depends_on_neither_batch_nor_threads_nor_torch_settings():
    generator = torch.Generator().manual_seed(4)
    x, rotation = (torch.randn(n, 512, generator=generator).half() for n in (131, 512))
    y, scale = run(x, rotation)
    np.testing.assert_equal(run(x[77:78], rotation), [y[77:78], scale[77:78]])
    with torch.autocast("cpu"):
        np.testing.assert_equal(run(x, rotation), [y, scale])
    before = torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            np.testing.assert_equal(run(x, rotation), [y, scale])
    finally:
        torch.set_num_threads(before)
