"""hifloat4_cast's kernels without torch: NEON under qemu, and the Ascend C logic on the host."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from operators.kernel_drivers import OPS, Driver, run_on

pytestmark = [pytest.mark.slow, pytest.mark.needs("aarch64-linux-gnu-g++", "qemu-aarch64")]

DRIVER = Driver("hifloat4_cast", Path(__file__).with_name("test_hifloat4_driver.cpp"))
oracle = SimpleNamespace(**runpy.run_path(OPS / "hifloat4_cast/tests/hifloat4_oracle.py"))

each_dtype = pytest.mark.parametrize("dtype", oracle.DTYPES)


def assert_matches_oracle(command, dtype, bits, **variables):
    """`bits` has the shape (slabs, 64, columns)."""
    result = run_on(bits, [*command, dtype, str(bits.shape[2])], **variables)
    assert result.returncode == 0, f"{bits.shape}: {result.stderr.decode()}"
    output = np.frombuffer(result.stdout, bits.dtype).reshape(bits.shape)
    np.testing.assert_array_equal(output, oracle.expected_bits(bits, dtype, 1), f"{bits.shape}")


def assert_cpu_edges_are_right(command, dtype, **variables):
    for count in (1, 7, 15, 16, 17, 33, 1025):
        assert_matches_oracle(command, dtype, oracle.some_blocks(dtype, count, 1), **variables)
        assert_matches_oracle(command, dtype, oracle.some_blocks(dtype, 2, count), **variables)


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    return DRIVER.for_arm(tmp_path_factory.mktemp("arm"))


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return DRIVER.sanitized_objects(tmp_path_factory.mktemp("objects"))


@pytest.fixture(scope="module", params=["dav-2201", "dav-3510"])
def on_npu(request, tmp_path_factory, objects):
    return DRIVER.for_npu(tmp_path_factory.mktemp(request.param), objects, request.param)


@each_dtype
def test_neon_gets_every_scale_and_rounding_right(on_arm, dtype):
    blocks = oracle.hard_blocks(dtype)
    assert_matches_oracle(on_arm, dtype, blocks[:, :, None], AMCT_OPS_CPU="neon")
    assert_matches_oracle(on_arm, dtype, blocks.T[None], AMCT_OPS_CPU="neon")


@each_dtype
@pytest.mark.parametrize("path", ["neon", "portable"])
def test_arm_takes_any_count_of_blocks_and_columns(on_arm, dtype, path):
    assert_cpu_edges_are_right(on_arm, dtype, AMCT_OPS_CPU=path)


def test_an_x86_without_avx2_takes_the_portable_path(tmp_path):
    assert_cpu_edges_are_right(DRIVER.for_x86_without_avx2(tmp_path), "float16", AMCT_OPS_CPU="")


def test_cpu_kernels_stay_inside_their_buffers(objects, tmp_path):
    on_host = DRIVER.for_host(tmp_path, objects)
    for dtype in oracle.DTYPES:
        assert_cpu_edges_are_right(on_host, dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_ascend_c_gets_every_scale_and_rounding_right(on_npu, dtype):
    assert_matches_oracle(on_npu, dtype, oracle.hard_blocks(dtype)[:, :, None])


def test_ascend_c_across_tile_and_core_boundaries(on_npu):
    # A tile holds 64 blocks: whole slabs if they have up to 64 columns, and else part of one.
    shapes = [(slabs, 1) for slabs in (1, 63, 64, 65, 3 * 64, 3 * 64 + 1, 7 * 64 - 1)]
    shapes += [(slabs, 9) for slabs in (1, 7, 8, 30)]
    shapes += [(3, columns) for columns in (2, 32, 33, 63, 64, 65, 79, 80, 81, 127, 128, 200)]
    for shape in shapes:
        bits = oracle.some_blocks("bfloat16", *shape)
        assert_matches_oracle(on_npu, "bfloat16", bits, STANDIN_CORES="3")


def test_a_ub_too_small_for_a_tile_is_an_error(on_npu):
    bits = oracle.some_blocks("float16", 1, 1)
    result = run_on(bits, [*on_npu, "float16", "1"], STANDIN_UB_BYTES="100000")
    assert b"no vector core that holds a tile" in result.stderr
