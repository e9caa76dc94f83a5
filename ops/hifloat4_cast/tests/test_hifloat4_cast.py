import math
import re
from pathlib import Path

import amct_ops.hifloat4_cast
import hifloat4_oracle as oracle
import numpy as np
import pytest
import torch
from amct_ops.hifloat4_cast import hifloat4_fake_quant


@pytest.fixture(params=["portable", ""], ids=["portable", "fastest"])
def _each_path(request, monkeypatch):
    monkeypatch.setenv("AMCT_OPS_CPU", request.param)


each_path = pytest.mark.usefixtures("_each_path")
each_dtype = pytest.mark.parametrize("dtype", oracle.DTYPES)


def tensor_of(bits, dtype):
    return torch.tensor(bits.view(f"i{bits.itemsize}")).view(getattr(torch, dtype))


def bits_of(tensor):
    integers = tensor.view(torch.int32 if tensor.itemsize == 4 else torch.int16)
    return integers.numpy().view(f"u{tensor.itemsize}")


def assert_matches_oracle(x, qdim=-1):
    result = hifloat4_fake_quant(x, qdim)
    assert (result.dtype, result.shape, result.is_contiguous()) == (x.dtype, x.shape, True)
    expected = oracle.expected_bits(bits_of(x).copy(), str(x.dtype).removeprefix("torch."), qdim)
    np.testing.assert_array_equal(bits_of(result), expected)


@each_path
@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (
            [7, -3.5, 1, 0.4, 1.125, 0.125, -0.1, 0, 2.5, 1, 0.25, -0.75],
            [7, -4, 1, 0, 1, 0, -0.0, 0, 2.5, 1, 0.5, -1],
        ),
        ([1] * 64, [0.9375] * 64),
        ([1e6, 1e5], [344064, 98304]),
        ([-0.0], [-0.0]),
        ([1, -math.inf], [math.nan] * 64),
        ([1, math.nan], [math.nan] * 64),
    ],
)
def test_known_blocks(block, expected):
    block, expected = (
        oracle.bits_of((row + [0] * 64)[:64], "bfloat16") for row in (block, expected)
    )
    assert bits_of(hifloat4_fake_quant(tensor_of(block, "bfloat16"))).tolist() == expected.tolist()
    assert oracle.expected_bits(block, "bfloat16").tolist() == expected.tolist()


def test_readme_example_gives_what_it_says():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    names = {}
    exec(example, names)
    assert names["y"][:6].tolist() == [0, 2, 2, 4, 4, 6]
    assert names["y"][52:].tolist() == [56] * 12


@each_path
@each_dtype
def test_every_scale_and_rounding_in_rows_and_in_columns(dtype):
    blocks = tensor_of(oracle.hard_blocks(dtype), dtype)
    assert_matches_oracle(blocks)
    by_columns = hifloat4_fake_quant(blocks.T.contiguous(), qdim=0)
    np.testing.assert_array_equal(bits_of(by_columns).T, bits_of(hifloat4_fake_quant(blocks)))


@each_path
@each_dtype
def test_any_count_of_blocks_and_columns(dtype):
    for count in (*range(1, 35), 1023, 1024, 1025, 1041):
        assert_matches_oracle(tensor_of(oracle.some_blocks(dtype, count, 1), dtype), qdim=1)
        assert_matches_oracle(tensor_of(oracle.some_blocks(dtype, 2, count), dtype), qdim=1)


@each_dtype
@pytest.mark.parametrize("qdim", range(-3, 3))
def test_any_axis(dtype, qdim):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(64, 128, 64, generator=generator).to(getattr(torch, dtype))
    assert_matches_oracle(x, qdim)


@each_dtype
@pytest.mark.parametrize(("slabs", "columns"), [(2003, 1), (1, 2003), (101, 19), (701, 3)])
def test_work_split_among_threads(dtype, slabs, columns):
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_matches_oracle(tensor_of(oracle.some_blocks(dtype, slabs, columns), dtype), qdim=1)
    finally:
        torch.set_num_threads(threads)


@each_path
@each_dtype
def test_subnormals_survive_a_processor_that_flushes_them(dtype):
    blocks = tensor_of(oracle.hard_blocks(dtype)[:500], dtype)  # few enough for this thread alone
    expected = hifloat4_fake_quant(blocks)
    torch.set_flush_denormal(True)
    try:
        flushed = hifloat4_fake_quant(blocks)
    finally:
        torch.set_flush_denormal(False)
    np.testing.assert_array_equal(bits_of(flushed), bits_of(expected))


@each_dtype
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:129],
        lambda x: x[::3],
        lambda x: x.view(64, 12).T,
        lambda x: x[:64].expand(3, 64),
        lambda x: x.view(2, 3, 2, 64).contiguous(memory_format=torch.channels_last),
        lambda x: x[:0].view(0, 64),
        lambda x: x[:0].view(3, 0),
    ],
    ids=["unaligned", "stepped", "transposed", "expanded", "channels_last", "no rows", "no length"],
)
def test_any_strides_and_the_input_is_untouched(dtype, view):
    bits = oracle.some_blocks(dtype, 12, 1).ravel()
    x = tensor_of(bits, dtype)
    assert_matches_oracle(view(x))
    np.testing.assert_array_equal(bits_of(x), bits)


@each_dtype
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((2112, 64), (1, 0)),
        ((64, 320), (1, 0)),
        ((3, 128), (1, 0)),
        ((64, 5), (1, 0)),
        ((3, 576, 64), (0, 2, 1)),
        ((2, 64, 3, 128), (0, 3, 1, 2)),
        ((64, 2, 64, 24), (0, 2, 3, 1)),
    ],
    ids=str,
)
def test_transposed_inputs_on_each_axis(dtype, shape, order):
    bits = oracle.some_blocks(dtype, math.prod(shape) // 64, 1)
    x = tensor_of(bits, dtype).view(shape).permute(order)
    for qdim in (axis for axis, length in enumerate(x.shape) if length % 64 == 0):
        assert_matches_oracle(x, qdim)


def test_float32_is_not_rounded_to_bfloat16_first():
    # The scale is 1.25, and 1.0899 * bf16(1 / 1.25) rounds to just below the tie of codes 3 and 4.
    x = torch.zeros(64)
    x[0], x[8] = 8.75, 1.0899
    assert hifloat4_fake_quant(x)[8] == 0.9375
    assert hifloat4_fake_quant(x.bfloat16())[8] == 1.25


def test_names_and_defaults_are_upstreams():
    assert amct_ops.hifloat4_cast.ops.hifloat4_fake_quant is hifloat4_fake_quant
    x = torch.arange(4096).view(64, 64).bfloat16()
    expected = hifloat4_fake_quant(x=x, qdim=1)
    assert torch.equal(hifloat4_fake_quant(x), expected)
    assert torch.equal(torch.ops.amct.hifloat4_fake_quant(input=x), expected)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("shape", "dtype", "qdim", "message"),
    [
        ((64,), torch.float64, -1, r"must be float16, bfloat16 or float32, got torch\.float64"),
        ((), torch.float16, -1, "input must have at least one axis"),
        ((2, 64), torch.float16, 2, r"qdim must be from -2 to 1 .*, got 2"),
        ((2, 64), torch.float16, -3, r"qdim must be from -2 to 1 .*, got -3"),
        ((3, 100), torch.float16, -1, r"qdim=-1 must be a multiple of 64, got 100"),
        ((32, 0), torch.float16, 0, r"qdim=0 must be a multiple of 64, got 32"),
    ],
)
def test_bad_arguments_are_named(device, shape, dtype, qdim, message):
    with pytest.raises(RuntimeError, match=f"hifloat4_fake_quant: .*{message}"):
        hifloat4_fake_quant(torch.zeros(shape, dtype=dtype, device=device), qdim)


def test_no_gradient_passes():
    x = torch.ones(64, 2, dtype=torch.float16, requires_grad=True)
    assert not hifloat4_fake_quant(x.T).requires_grad


@each_dtype
def test_opcheck(dtype):
    x = torch.linspace(-9, 9, 5 * 128).to(getattr(torch, dtype)).view(5, 128).T.requires_grad_()
    torch.library.opcheck(torch.ops.amct.hifloat4_fake_quant.default, (x, 0))


def test_one_compiled_graph_serves_every_shape_and_refuses_a_bad_one():
    def error_of(x):
        return hifloat4_fake_quant(x).float() - x.float()

    def values(rows, length):
        return torch.linspace(-99, 99, rows * length).half().view(rows, length).clone()

    compiled = torch.compile(error_of, fullgraph=True, dynamic=True)
    assert torch.equal(compiled(values(3, 128)), error_of(values(3, 128)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled(values(5, 192)), error_of(values(5, 192)))
    with pytest.raises(RuntimeError, match="multiple of 64"):
        compiled(values(3, 100))
