"""tensor's NPU build, against the real acl/acl.h and a stand-in for the library behind it."""

import shutil
import sys
from pathlib import Path

import cmake
import pytest

from operators.runtime_support import ROOT, ops_build, run
from standin import ARCH_DIR, NPU_SITE, make_toolkit, npu_environment

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
HEADERS = NPU_SITE / "torch_npu/include/third_party/acl/inc"


@pytest.fixture
def toolkit(tmp_path):
    home = make_toolkit(tmp_path / "Ascend")
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libascendcl.so", f"-I{HEADERS}"]
    run("g++", *flags, HERE / "runtime_acl.cpp", "-o", "libascendcl.so", cwd=home / "lib64")
    return home


def test_npu_wheel_builds_with_torch_npus_header_and_initialises_acl(toolkit, tmp_path):
    env = npu_environment(toolkit)
    ops_build(tmp_path, "--soc", "ascend950", "--only", "tensor", env=env)
    script = """if True:
        import ctypes, sys, numpy
        from amct_ops.tensor import Tensor
        ctypes.CDLL("libascendcl.so").standin_fail(b"aclInit", 1)
        host = Tensor(numpy.arange(3))
        try:
            host.to("npu:1")
        except RuntimeError as error:
            print(error)
        tensor = host.to("npu:1")
        print(tensor.device, tensor.numpy(copy=True), "torch" in sys.modules)
    """
    output = run(sys.executable, "-c", script, cwd=tmp_path / "staging", env=env)
    assert output.splitlines() == [
        "aclInit failed on npu:1 with ACL error 507899",
        "npu:1 [0 1 2] False",
    ]


def test_every_tensor_test_passes_under_address_sanitizer(toolkit, tmp_path):
    # Here the header is the toolkit's, and torch_npu is out of reach.
    (toolkit / "include/acl").symlink_to(HEADERS / "acl")
    env = {**npu_environment(toolkit), "PYTHONPATH": str(tmp_path)}
    for name in "tensor", "graph_session":
        shutil.copytree(ROOT / "ops" / name / "python" / name, tmp_path / "amct_ops" / name)
    (tmp_path / "amct_ops/__init__.py").touch()  # or an installed wheel would come first
    definitions = {
        "CMAKE_BUILD_TYPE": "Debug",
        "CMAKE_CXX_FLAGS": "-fsanitize=address,undefined -fno-sanitize-recover=all",
        "CMAKE_CXX_FLAGS_DEBUG": "-g1",
        "CMAKE_LIBRARY_OUTPUT_DIRECTORY": tmp_path / "amct_ops/tensor",
        "CMAKE_MODULE_PATH": ROOT / "tools/amct_build/cmake",
        "Python3_EXECUTABLE": sys.executable,
        "ASCEND_ARCH_DIR": ARCH_DIR,
        "NPU_ARCH": "dav-2201",
    }
    program = Path(cmake.CMAKE_BIN_DIR, "cmake")
    options = [f"-D{name}={value}" for name, value in definitions.items()]
    run(program, "-S", ROOT / "ops/tensor", "-B", "build", *options, cwd=tmp_path, env=env)
    run(program, "--build", "build", cwd=tmp_path, env=env)
    (library,) = tmp_path.glob("amct_ops/tensor/*.so")
    assert b"__asan_report_load" in library.read_bytes()

    # To follow exceptions the sanitizer needs libstdc++ at start-up, and Python lacks it.
    preload = [
        run("g++", f"-print-file-name={name}", cwd=tmp_path).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # The interpreter leaks at exit, so the cases count allocations themselves.
    env |= {
        "LD_PRELOAD": ":".join(preload),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
    }
    tests = [ROOT / "ops/tensor/tests", HERE / "runtime_npu_cases.py"]
    # With --capture=sys, a sanitizer's last words are not lost with the process.
    options = ["--capture=sys", "-p", "no:cacheprovider", "--basetemp", tmp_path / "inner"]
    run(sys.executable, "-m", "pytest", *options, *tests, cwd=tmp_path, env=env)
