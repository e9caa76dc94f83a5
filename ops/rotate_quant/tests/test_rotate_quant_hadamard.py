import re

import numpy as np
import pytest
import torch
from amct_ops.rotate_quant import hadamard


@pytest.mark.parametrize("k", [1, 2, 8, np.int64(64), 128])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_entries_are_sylvesters(k, dtype):
    # An entry is negative where its row and its column have an odd number of bits in common.
    signs = [[(-1) ** bin(row & column).count("1") for column in range(k)] for row in range(k)]
    wanted = (torch.tensor(signs, dtype=torch.float64) / np.sqrt(k)).to(dtype)
    torch.testing.assert_close(hadamard(k, dtype), wanted, rtol=1e-15, atol=0)


def test_it_is_its_own_inverse():
    matrix = hadamard(512, torch.float64)
    torch.testing.assert_close(matrix @ matrix, torch.eye(512, dtype=torch.float64))


def test_default_dtype_and_device():
    assert (hadamard(4).dtype, hadamard(4).device.type) == (torch.bfloat16, "cpu")
    assert hadamard(4, device="meta").is_meta
    with torch.device("meta"):
        assert hadamard(4).is_meta
        assert hadamard(4, device="cpu").is_cpu


@pytest.mark.parametrize("k", [0, -4, 3, 96, 4.0, True, "4", None])
def test_k_must_be_a_power_of_two(k):
    with pytest.raises(RuntimeError, match=re.escape(f"k must be a power of two, not {k!r}")):
        hadamard(k)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn, "cpu"])
def test_dtype_must_hold_the_entries(dtype):
    with pytest.raises(RuntimeError, match=f"^hadamard: dtype must be .*, not {dtype!r}"):
        hadamard(4, dtype)
