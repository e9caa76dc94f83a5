"""hifloat8_cast's kernels without torch: NEON under qemu, and the Ascend C logic on the host."""

from pathlib import Path

import en_dtypes
import ml_dtypes
import numpy as np
import pytest

from operators.kernel_drivers import Driver, run_on

pytestmark = [pytest.mark.slow, pytest.mark.needs("aarch64-linux-gnu-g++", "qemu-aarch64")]

DRIVER = Driver("hifloat8_cast", Path(__file__).with_name("test_hifloat8_driver.cpp"))
DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}

each_cast = pytest.mark.parametrize("cast", ["encode", "decode"])
each_dtype = pytest.mark.parametrize("dtype", DTYPES)


def oracle(cast, dtype, data):
    with np.errstate(invalid="ignore"):
        if cast == "decode":
            wide = data.view(en_dtypes.hifloat8).astype(np.float32)
            return np.where(np.isnan(wide), 0x7FFF, wide.astype(DTYPES[dtype]).view(np.uint16))
        wide = data.view(DTYPES[dtype]).astype(np.float32)
        # en_dtypes overflows to infinity where we saturate.
        clipped = np.where(np.isfinite(wide), wide.clip(-32768, 32768), wide)
        return clipped.astype(en_dtypes.hifloat8).view(np.uint8)


def every_input(cast):
    return np.arange(65536).astype(np.uint16 if cast == "encode" else np.uint8)


def some_inputs(cast, count):
    return np.random.default_rng(count).choice(every_input(cast), count)


def run(command, cast, dtype, data, **variables):
    return run_on(data, [*command, cast, dtype], **variables)


def assert_matches_oracle(command, cast, dtype, data, **variables):
    result = run(command, cast, dtype, data, **variables)
    assert result.returncode == 0, f"{len(data)} elements: {result.stderr.decode()}"
    output = np.frombuffer(result.stdout, np.uint8 if cast == "encode" else np.uint16)
    np.testing.assert_array_equal(output, oracle(cast, dtype, data), f"{len(data)} elements")


def assert_transposed_inputs_are_right(command, cast):
    for rows, columns in [(2, 3), (33, 17), (531, 70), (2051, 65), (257, 259), (35, 2051)]:
        data = some_inputs(cast, rows * columns)
        result = run_on(data, [*command, cast, "float16", str(rows)])
        assert result.returncode == 0, result.stderr.decode()
        expected = oracle(cast, "float16", data).reshape(columns, rows).T
        assert result.stdout == expected.tobytes(), (rows, columns)


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    return DRIVER.for_arm(tmp_path_factory.mktemp("arm"))


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return DRIVER.sanitized_objects(tmp_path_factory.mktemp("objects"))


@pytest.fixture(scope="module", params=["dav-2201", "dav-3510"])
def on_npu(request, tmp_path_factory, objects):
    return DRIVER.for_npu(tmp_path_factory.mktemp(request.param), objects, request.param)


@each_cast
@each_dtype
@pytest.mark.parametrize("path", ["neon", "portable"])
def test_arm_matches_the_oracle_on_every_input(on_arm, path, dtype, cast):
    assert_matches_oracle(on_arm, cast, dtype, every_input(cast), AMCT_OPS_CPU=path)
    for count in (1, 15, 17, 20_001):
        assert_matches_oracle(on_arm, cast, dtype, some_inputs(cast, count), AMCT_OPS_CPU=path)


@each_dtype
def test_neon_encodes_every_input_beside_a_nan(on_arm, dtype):
    # That takes each of them to the encoder for rare values.
    data = np.insert(every_input("encode"), slice(None, None, 8), 0x7FFF)
    assert_matches_oracle(on_arm, "encode", dtype, data)


@each_cast
def test_neon_casts_transposed_inputs(on_arm, cast):
    assert_transposed_inputs_are_right(on_arm, cast)


def test_arm_refuses_avx2(on_arm):
    result = run(on_arm, "decode", "float16", every_input("decode"), AMCT_OPS_CPU="avx2")
    assert b"must be portable or neon" in result.stderr


def test_an_x86_without_avx2_takes_the_portable_path(tmp_path):
    old = DRIVER.for_x86_without_avx2(tmp_path)
    assert_matches_oracle(old, "encode", "float16", every_input("encode"), AMCT_OPS_CPU="")
    assert_matches_oracle(old, "decode", "float16", every_input("decode"), AMCT_OPS_CPU="")


def test_cpu_kernels_stay_inside_their_buffers(objects, tmp_path):
    on_host = DRIVER.for_host(tmp_path, objects)
    for cast in ("encode", "decode"):
        for count in (1, 31, 32, 33, 8191, 8192, 8225, 20_001):
            assert_matches_oracle(on_host, cast, "float16", some_inputs(cast, count))
        assert_transposed_inputs_are_right(on_host, cast)


@each_cast
@each_dtype
def test_ascend_c_matches_the_oracle_on_every_input(on_npu, dtype, cast):
    assert_matches_oracle(on_npu, cast, dtype, every_input(cast))


@each_cast
def test_ascend_c_across_core_boundaries(on_npu, cast):
    least = 4096 if cast == "encode" else 2048
    edges = [32, 2 * least, 3 * least, 48 * least, 64 * least]
    for count in (1, *(edge + step for edge in edges for step in (-1, 0, 1))):
        assert_matches_oracle(on_npu, cast, "float16", some_inputs(cast, count))


@each_cast
def test_ascend_c_across_tile_boundaries(on_npu, cast):
    # In so small a UB a tile has 32 (encode) or 2,720 (decode) elements.
    small = {"STANDIN_CORES": "3", "STANDIN_UB_BYTES": "41600"}
    for count in (31, 32, 33, 64, 65, 2719, 2720, 2721, 3 * 5440 - 1, 3 * 5440, 3 * 5440 + 1):
        assert_matches_oracle(on_npu, cast, "bfloat16", some_inputs(cast, count), **small)
    # Tiles of full size, and then a UB so large that Gather's limit sets their size.
    data = some_inputs(cast, 150_001)
    assert_matches_oracle(on_npu, cast, "bfloat16", data, STANDIN_CORES="2")
    assert_matches_oracle(
        on_npu, cast, "bfloat16", data, STANDIN_CORES="2", STANDIN_UB_BYTES="2000000"
    )


def test_a_ub_too_small_for_the_table_is_an_error(on_npu):
    result = run(on_npu, "encode", "float16", every_input("encode"), STANDIN_UB_BYTES="32768")
    assert b"no vector core that holds the table" in result.stderr
