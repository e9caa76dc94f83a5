"""The operator that `ops_build new` writes, with the real torch_npu on the stand-in toolkit."""

import sys

import pytest

import standin
from trees import run

pytestmark = pytest.mark.slow

CHECK = """
import ctypes, os, pytest, torch, torch_npu
from amct_ops.my_op import my_op

torch.manual_seed(0)
# Tiles have 4,096 elements, and three cores take them in turn.
for count in (0, 1, 9, 4095, 4096, 4097, 3 * 4096, 3 * 4096 + 1, 10 * 4096 - 1):
    x, y = torch.randn(count), torch.randn(count)
    result = my_op(x.npu(), y.npu())
    assert result.is_npu
    assert torch.equal(result.cpu(), (x - y) * (x - y)), count

x, y = x.npu(), y.npu()
os.environ["STANDIN_LAUNCH_ERROR"] = "507035"
with pytest.raises(RuntimeError, match="my_op: the kernel launch failed with ACL error 507035"):
    my_op(x, y)
del os.environ["STANDIN_LAUNCH_ERROR"]
# What an earlier call left behind is no failure of the launch.
ctypes.CDLL("libascendcl.so").standin_set_last_error(207001)
assert torch.equal(my_op(x, y).cpu(), result.cpu())
"""


def test_the_new_operators_ascend_c_kernel_computes_the_right_values_or_raises(tmp_path):
    home = standin.make_toolkit(tmp_path / "Ascend")
    standin.add_libraries(home)
    tree = tmp_path / "tree"
    tree.mkdir()
    environment = standin.npu_environment(home)

    def python(*arguments, cwd=tree, **variables):
        command = [sys.executable, *arguments]
        return run(command, cwd=cwd, env=environment | variables).stdout

    python("-m", "amct_build", "new", "my_op")
    python("-m", "amct_build", "--soc", "ascend910b", "--cache-dir", tmp_path / "cache")
    chip = {"STANDIN_CHIP": "Ascend910B3", "STANDIN_DEVICES": "1", "STANDIN_CORES": "3"}
    python("-c", CHECK, cwd=tree / "staging", **chip)

    test = ["-m", "amct_build", "test", "--cache-dir", tmp_path / "cache", "--", "-k", "values"]
    assert "10 passed" in python(*test, **chip)
    assert "5 passed, 5 skipped" in python(*test)
