"""The ascend950 wheel of both cast operators, with the real torch_npu on the stand-in toolkit."""

import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import standin

pytestmark = pytest.mark.slow

OPS = Path(__file__).parents[2] / "ops"
PRELUDE = """
import pytest, torch, torch_npu
from amct_ops.hifloat4_cast import hifloat4_fake_quant
from amct_ops.hifloat8_cast import decode_from_hifloat8, encode_to_hifloat8
"""


@pytest.fixture(scope="module")
def run_with_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npu")
    home = standin.make_toolkit(folder / "Ascend")
    standin.add_libraries(home)
    environment = standin.npu_environment(home)
    shutil.copytree(OPS, folder / "ops")
    build = [sys.executable, "-m", "amct_build", "-C", "ops", "--cache-dir", folder / "cache"]
    arguments = ["--soc", "ascend950", "hifloat8_cast", "hifloat4_cast"]
    subprocess.run([*build, *arguments], cwd=folder, env=environment, check=True)
    (wheel,) = folder.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    shutil.rmtree(folder / "build")

    def run(script, **variables):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
        subprocess.run(command, cwd=folder / "site", env=environment | variables, check=True)

    return run


def test_with_no_device_the_wheel_imports_and_has_every_kernel(run_with_wheel):
    run_with_wheel("""
        for name in ("encode_to_hifloat8", "decode_from_hifloat8", "hifloat4_fake_quant"):
            assert torch._C._dispatch_has_kernel_for_dispatch_key(f"amct::{name}", "PrivateUse1")
        values = torch.tensor([1.0, -1.0, 240.0], dtype=torch.float16)
        assert encode_to_hifloat8(values).tolist() == [0x08, 0x88, 0x60]
        assert encode_to_hifloat8(values.to("meta")).dtype == torch.uint8
    """)


def test_hifloat8_gives_npu_tensors_the_same_results_as_cpu_tensors(run_with_wheel):
    script = """
        for device in ("npu:0", "npu:1"):
            for dtype in (torch.float16, torch.bfloat16):
                values = torch.arange(65536).to(torch.int16).view(dtype).view(256, 256)
                codes = encode_to_hifloat8(values.to(device))
                decoded = decode_from_hifloat8(codes, dtype)
                assert str(codes.device) == str(decoded.device) == device
                assert torch.equal(codes.cpu(), encode_to_hifloat8(values))
                expected = decode_from_hifloat8(codes.cpu(), dtype)
                assert torch.equal(decoded.cpu().view(torch.int16), expected.view(torch.int16))
        assert torch.npu.current_device() == 0

        ones = torch.tensor([0.0, 1.0, -1.0], dtype=torch.float16).npu()
        assert encode_to_hifloat8(ones[1:]).cpu().tolist() == [0x08, 0x88]
        assert encode_to_hifloat8(ones[2]).cpu().tolist() == 0x88
        assert decode_from_hifloat8(encode_to_hifloat8(ones[:0])).shape == (0,)
        with pytest.raises(RuntimeError, match="got torch.float32"):
            encode_to_hifloat8(torch.empty(3, device="npu"))
    """
    run_with_wheel(script, STANDIN_DEVICES="2", STANDIN_CHIP="Ascend950PR_9599")


def test_hifloat4_gives_npu_tensors_the_same_results_as_cpu_tensors(run_with_wheel):
    script = """
        torch.manual_seed(0)
        cases = [((5, 192), -1), ((128, 100), 0), ((4, 64, 3, 3), 1), ((0, 64), 1)]
        for device in ("npu:0", "npu:1"):
            for dtype in (torch.float16, torch.bfloat16):
                for shape, qdim in cases:
                    values = torch.randn(shape).to(dtype)
                    result = hifloat4_fake_quant(values.to(device), qdim)
                    assert str(result.device) == device
                    assert torch.equal(result.cpu(), hifloat4_fake_quant(values, qdim))
        assert torch.npu.current_device() == 0

        values = torch.randn(65).half()
        result = hifloat4_fake_quant(values.npu()[1:])
        assert torch.equal(result.cpu(), hifloat4_fake_quant(values[1:]))
        with pytest.raises(RuntimeError, match="multiple of 64, got 65"):
            hifloat4_fake_quant(values.npu())
    """
    run_with_wheel(script, STANDIN_DEVICES="2", STANDIN_CHIP="Ascend950PR_9599")


def test_hifloat4s_npu_kernel_gives_float32_the_oracles_bits(run_with_wheel):
    # It gets CPU tensors, because the stand-in computes none of the torch operators that it calls.
    script = f"""
        import runpy
        oracle = runpy.run_path("{OPS}/hifloat4_cast/tests/hifloat4_oracle.py")
        bits = oracle["hard_blocks"]("float32")
        expected = torch.from_numpy(oracle["expected_bits"](bits, "float32").view("i4"))
        values = torch.from_numpy(bits.view("f4"))
        keys = torch.DispatchKeySet(torch.DispatchKey.PrivateUse1)
        kernel = torch.ops.amct.hifloat4_fake_quant.default.redispatch
        for result in (kernel(keys, values), kernel(keys, values.T, 0).T):
            assert torch.equal(result.view(torch.int32), expected)
        assert kernel(keys, values.T, 0).is_contiguous()
    """
    run_with_wheel(script)


def test_a_failed_launch_raises_and_an_older_error_does_not(run_with_wheel):
    script = """
        import ctypes, os
        values = torch.ones(64, dtype=torch.float16).npu()
        for operator, argument in (
            (hifloat4_fake_quant, values),
            (encode_to_hifloat8, values),
            (decode_from_hifloat8, encode_to_hifloat8(values)),
        ):
            os.environ["STANDIN_LAUNCH_ERROR"] = "507035"
            with pytest.raises(RuntimeError, match=f"{operator.__name__}: .* ACL error 507035"):
                operator(argument)
            del os.environ["STANDIN_LAUNCH_ERROR"]
            ctypes.CDLL("libascendcl.so").standin_set_last_error(207001)
            assert torch.equal(operator(argument).cpu(), operator(argument.cpu()))
    """
    run_with_wheel(script, STANDIN_DEVICES="1", STANDIN_CHIP="Ascend950PR_9599")
