import hashlib
import platform
from pathlib import Path

import amct_ops.hifloat8_cast
import en_dtypes
import numpy as np
import pytest
import torch
from amct_ops.hifloat8_cast import decode_from_hifloat8, encode_to_hifloat8

ALL_CODES = torch.arange(256).to(torch.uint8)


def cpu_paths():
    if platform.machine() == "aarch64":
        return ["portable", "neon"]
    flags = Path("/proc/cpuinfo").read_text().split()
    return ["portable", "avx2"] if {"avx2", "fma"} <= set(flags) else ["portable"]


@pytest.fixture(params=cpu_paths())
def _each_path(request, monkeypatch):
    monkeypatch.setenv("AMCT_OPS_CPU", request.param)


@pytest.fixture(params=[torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])
def dtype(request):
    return request.param


each_path = pytest.mark.usefixtures("_each_path")


def all_values(dtype):
    return torch.arange(65536).to(torch.int16).view(dtype)


def shuffled(tensor, count):
    generator = torch.Generator().manual_seed(count)
    return tensor[torch.randint(len(tensor), (count,), generator=generator)]


def expected_codes(values):
    """en_dtypes overflows to infinity where we saturate, so finite values are clipped first."""
    wide = values.float()
    clipped = torch.where(wide.isfinite(), wide.clamp(-32768, 32768), wide).contiguous().numpy()
    with np.errstate(invalid="ignore"):
        return torch.from_numpy(clipped.astype(en_dtypes.hifloat8).view(np.uint8))


def expected_bits(codes, dtype):
    wide = torch.from_numpy(codes.contiguous().numpy().view(en_dtypes.hifloat8).astype(np.float32))
    return torch.where(wide.isnan(), 0x7FFF, wide.to(dtype).view(torch.int16))


def assert_both_casts_are_right(values, codes):
    encoded, decoded = encode_to_hifloat8(values), decode_from_hifloat8(codes, values.dtype)
    assert (encoded.dtype, decoded.dtype) == (torch.uint8, values.dtype)
    assert encoded.is_contiguous()
    assert decoded.is_contiguous()
    assert torch.equal(encoded, expected_codes(values))
    assert torch.equal(decoded.view(torch.int16), expected_bits(codes, values.dtype))


@each_path
def test_every_bit_pattern_matches_the_oracle(dtype):
    assert_both_casts_are_right(all_values(dtype), ALL_CODES)


@each_path
def test_every_bit_pattern_is_right_beside_a_nan(dtype):
    # That takes each of them to the encoder for rare values.
    values = all_values(dtype).view(-1, 8)
    assert_both_casts_are_right(torch.cat([values, values[:, :1] * torch.nan], dim=1), ALL_CODES)


def test_long_runs_of_common_and_of_tiny_values(dtype):
    values = torch.randn(3, 300_001, generator=torch.Generator().manual_seed(0))
    values[1] *= 1e-6
    assert_both_casts_are_right(values.to(dtype), ALL_CODES)


@each_path
@pytest.mark.parametrize(
    "shape", [(2, 3), (17, 33), (70, 531), (259, 2051), (2051, 35), (3, 65, 257)], ids=str
)
def test_transposed_inputs(dtype, shape):
    count = np.prod(shape).item()
    values, codes = shuffled(all_values(dtype), count), shuffled(ALL_CODES, count)
    assert_both_casts_are_right(values.view(shape).mT, codes.view(shape).mT)
    assert_both_casts_are_right(values.view(shape)[..., 1:].mT, codes.view(shape)[..., 1:].mT)


def test_codes_have_the_digest_of_the_reference_implementation(dtype):
    digest = hashlib.sha256(encode_to_hifloat8(all_values(dtype)).numpy()).hexdigest()
    assert digest[:16] == ("8ea30fbd881e596d" if dtype == torch.float16 else "0b4ba9138ffb58db")


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (1.0, 0x08),
        (-1.0, 0x88),
        (1.0625, 0x09),
        (-1.0625, 0x89),
        (15.5, 0x40),
        (40960.0, 0x6E),
        (1.5 * 2**-16, 0x7E),
        (2**-23, 0x01),
        (-(2**-24), 0x00),
        (-0.0, 0x00),
        (float("-inf"), 0xEF),
        (float("nan"), 0x80),
    ],
)
def test_ties_and_limits(dtype, value, code):
    assert encode_to_hifloat8(torch.tensor(value, dtype=dtype)).item() == code


@each_path
def test_every_code_survives_a_round_trip(dtype):
    assert torch.equal(encode_to_hifloat8(decode_from_hifloat8(ALL_CODES, dtype)), ALL_CODES)


@each_path
def test_any_length_and_alignment(dtype):
    values, codes = shuffled(all_values(dtype), 200), shuffled(ALL_CODES, 200)
    for length in range(100):
        part = slice(length % 7, length % 7 + length)
        assert_both_casts_are_right(values[part], codes[part])


@each_path
def test_work_split_among_threads(dtype):
    threads, count = torch.get_num_threads(), 300_007
    torch.set_num_threads(3)
    try:
        assert_both_casts_are_right(shuffled(all_values(dtype), count), shuffled(ALL_CODES, count))
    finally:
        torch.set_num_threads(threads)


@each_path
def test_subnormals_survive_a_processor_that_flushes_them(dtype):
    values = all_values(dtype)
    expected = expected_codes(values)
    torch.set_flush_denormal(True)
    try:
        assert torch.equal(encode_to_hifloat8(values), expected)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[7],
        lambda x: x[::3],
        lambda x: x.view(12, 20).T,
        lambda x: x[:40].expand(3, 40),
        lambda x: x.view(2, 3, 4, 10).contiguous(memory_format=torch.channels_last),
        lambda x: x[:0].view(3, 0, 2),
    ],
    ids=["scalar", "stepped", "transposed", "expanded", "channels_last", "empty"],
)
def test_any_shape_and_strides_and_the_input_is_untouched(dtype, view):
    values, codes = shuffled(all_values(dtype), 240), shuffled(ALL_CODES, 240)
    before = values.view(torch.int16).clone(), codes.clone()
    assert_both_casts_are_right(view(values), view(codes))
    assert torch.equal(values.view(torch.int16), before[0])
    assert torch.equal(codes, before[1])


def test_functions_are_also_in_the_submodule_ops():
    assert amct_ops.hifloat8_cast.ops.encode_to_hifloat8 is encode_to_hifloat8
    assert amct_ops.hifloat8_cast.ops.decode_from_hifloat8 is decode_from_hifloat8


def test_decoding_defaults_to_bfloat16():
    assert decode_from_hifloat8(ALL_CODES).dtype == torch.bfloat16
    assert decode_from_hifloat8(ALL_CODES, None).dtype == torch.bfloat16
    assert torch.ops.amct.decode_from_hifloat8(ALL_CODES).dtype == torch.bfloat16


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_other_types_are_refused_by_name(device):
    with pytest.raises(RuntimeError, match=r"encode_to_hifloat8: input .* got torch\.float32"):
        encode_to_hifloat8(torch.zeros(0, device=device))
    with pytest.raises(RuntimeError, match=r"decode_from_hifloat8: input .* got torch\.int8"):
        decode_from_hifloat8(torch.zeros(2, dtype=torch.int8, device=device))
    with pytest.raises(RuntimeError, match=r"decode_from_hifloat8: dtype .* got torch\.float32"):
        decode_from_hifloat8(ALL_CODES.to(device), torch.float32)


def test_a_path_that_the_machine_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("AMCT_OPS_CPU", "sse9")
    with pytest.raises(RuntimeError, match=r"AMCT_OPS_CPU is 'sse9'.*portable"):
        decode_from_hifloat8(ALL_CODES)


def test_no_gradient_passes(dtype):
    values = torch.ones(3, dtype=dtype, requires_grad=True)
    assert not decode_from_hifloat8(encode_to_hifloat8(values)).requires_grad


def test_opcheck(dtype):
    values = torch.linspace(-9, 9, 35).to(dtype).view(5, 7).T.requires_grad_()
    torch.library.opcheck(torch.ops.amct.encode_to_hifloat8.default, (values,))
    torch.library.opcheck(torch.ops.amct.decode_from_hifloat8.default, (ALL_CODES[:99], dtype))


def test_one_compiled_graph_serves_every_shape():
    def round_trip(x):
        return decode_from_hifloat8(encode_to_hifloat8(x), x.dtype)

    compiled = torch.compile(round_trip, fullgraph=True, dynamic=True)
    first, second = (torch.linspace(-99, 99, n * 5).half().view(n, 5).clone() for n in (3, 40))
    assert torch.equal(compiled(first), round_trip(first))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled(second), round_trip(second))
