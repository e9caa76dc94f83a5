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


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_torch_tensor_is_copied(dtype, shape):
    source = torch.ones(shape, dtype=getattr(torch, dtype))
    tensor = Tensor(source)
    source.zero_()
    assert torch.from_dlpack(tensor).dtype == source.dtype
    assert torch.equal(torch.from_dlpack(tensor), torch.ones_like(source))


def test_a_pending_negation_is_applied():
    assert Tensor(torch.tensor([2j]).conj().imag).numpy().tolist() == [-2]


def test_a_contiguous_part_of_a_torch_tensor_is_taken():
    matrix = torch.arange(12).view(3, 4)
    assert Tensor(matrix[1:]).numpy().tolist() == matrix[1:].tolist()
    assert Tensor(matrix[2:].T).numpy().tolist() == [[8], [9], [10], [11]]


@pytest.mark.parametrize(
    ("source", "desc", "error", "message"),
    [
        (torch.ones(2, 3).T, None, RuntimeError, r"not C-contiguous; pass data.contiguous\(\)"),
        (torch.ones(1).expand(4), None, RuntimeError, "not C-contiguous"),
        (torch.ones(2, dtype=torch.complex64), None, RuntimeError, "DLPack dtype with code 5"),
        (torch.ones(2), TensorDesc(DataType.DT_INT32, [2]), RuntimeError, "dtype mismatch"),
        (torch._efficientzerotensor(2), None, RuntimeError, "no memory"),
        (torch.ones(2, requires_grad=True), None, BufferError, "detach"),
    ],
)
def test_a_torch_tensor_that_does_not_fit_is_refused(source, desc, error, message):
    with pytest.raises(error, match=message):
        Tensor(source, desc)
