import pytest
import torch
from amct_ops.my_op import my_op as op

HAS_NPU = hasattr(torch, "npu") and torch.npu.is_available()
NPU = pytest.param("npu", marks=pytest.mark.skipif(not HAS_NPU, reason="there is no NPU"))


@pytest.mark.parametrize("device", ["cpu", NPU])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 4097), (300_001,)])
def test_values_match_torch(shape, device):
    torch.manual_seed(0)
    x, y = torch.randn(shape), torch.randn(shape)
    torch.testing.assert_close(op(x.to(device), y.to(device)).cpu(), (x - y) ** 2)


def test_any_strides():
    x, y = torch.arange(12.0).view(3, 4).T, torch.ones(3).expand(4, 3)
    torch.testing.assert_close(op(x, y), (x - y) ** 2)


def test_gradients_match_torch():
    x, y = (torch.tensor(values, requires_grad=True) for values in ([1.0, 5.0], [3.0, 2.0]))
    expected = torch.autograd.grad(((x - y) ** 2).sum(), (x, y))
    torch.testing.assert_close(torch.autograd.grad(op(x, y).sum(), (x, y)), expected)


def test_bad_arguments_are_refused():
    with pytest.raises(RuntimeError, match="must be float32"):
        op(torch.ones(2), torch.ones(2, dtype=torch.int32))
    with pytest.raises(RuntimeError, match="must have one shape"):
        op(torch.ones(2), torch.ones(3))


def test_it_is_fit_for_torch_compile():
    arguments = torch.ones(2, 3, requires_grad=True), torch.zeros(2, 3)
    torch.library.opcheck(torch.ops.amct.my_op.default, arguments)
