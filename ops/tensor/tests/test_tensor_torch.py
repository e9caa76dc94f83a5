import numpy as np
import pytest
import torch
from amct_ops.tensor import DataType, Tensor, TensorDesc


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "int64", "uint16", "bool"]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_torch_takes_a_tensor_without_a_copy(dtype, shape):
    tensor = Tensor(np.zeros(shape, dtype))
    shared = torch.from_dlpack(tensor)
    tensor.numpy()[...] = 1
    del tensor
    assert shared.dtype == getattr(torch, dtype)
    assert torch.equal(shared, torch.ones(shape, dtype=shared.dtype))


def test_torch_shares_bfloat16():
    tensor = Tensor(np.array([0x3F80, 0xC000], np.uint16), TensorDesc(DataType.DT_BF16, [2]))
    shared = torch.from_dlpack(tensor)
    shared *= 1.5
    assert shared.dtype == torch.bfloat16
    assert tensor.numpy().tolist() == [1.5, -3]


def test_a_consumer_can_ask_for_a_copy():
    tensor = Tensor(np.arange(3))
    copy = torch.from_dlpack(tensor.__dlpack__(copy=True))
    tensor.numpy()[:] = 9
    assert copy.tolist() == [0, 1, 2]
