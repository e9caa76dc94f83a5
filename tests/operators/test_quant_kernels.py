"""The quantisation kernels without torch: on aarch64, on an old x86, and under the sanitizers."""

import os
import platform
import re
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.needs("aarch64-linux-gnu-g++", "qemu-aarch64")]

OPS = Path(__file__).parents[2] / "ops"
SOURCES = [
    Path(__file__).with_name("quant_driver.cpp"),
    OPS / "rotate_quant/op_kernel/rotate_quant.cpp",
    OPS / "rotate_quant/op_kernel/dequantize.cpp",
    OPS / "all_to_all_quant_matmul/op_kernel/quant_matmul.cpp",
]
rotate = SimpleNamespace(**runpy.run_path(OPS / "rotate_quant/tests/rotate_quant_oracle.py"))
matmul = SimpleNamespace(
    **runpy.run_path(OPS / "all_to_all_quant_matmul/tests/all_to_all_oracle.py")
)

# In the order of the kernels' enums.
FORMATS = [
    "float32",
    "float16",
    "bfloat16",
    "int8",
    "quint4x2",
    rotate.E4M3,
    rotate.E5M2,
    rotate.FP4,
]
ROUNDINGS = ["rint", "round", "floor"]
MATMUL_MODES = ["int", "static", "fp8", "mx"]

BUILDS = {
    "aarch64": ["aarch64-linux-gnu-g++", "-O3", "-static"],
    "x86_64": ["x86_64-linux-gnu-g++", "-O3", "-static"],
    "sanitized": ["g++", "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
}
# The build, what runs it, AMCT_OPS_CPU, and the paths that it may then report.
MACHINES = {
    "neon": ("aarch64", ["qemu-aarch64"], "", ["neon"]),
    "aarch64-portable": ("aarch64", ["qemu-aarch64"], "portable", ["portable"]),
    "x86-without-avx": ("x86_64", ["qemu-x86_64", "-cpu", "Nehalem"], "", ["portable"]),
    "sanitized-fastest": ("sanitized", [], "", ["avx2", "neon", "portable"]),
    "sanitized-portable": ("sanitized", [], "portable", ["portable"]),
}
if platform.machine() != "x86_64":
    del MACHINES["x86-without-avx"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    as_shipped = re.findall(r" (-f[\w=-]+)", (OPS / "common/quant/options.cmake").read_text())
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", *as_shipped]
    compilers = [
        subprocess.Popen([*BUILDS[name], *flags, f"-I{OPS}", *SOURCES, "-o", folder / name])
        for name in {build for build, *_ in MACHINES.values()}
    ]
    assert {compiler.wait() for compiler in compilers} == {0}
    return folder


@pytest.fixture(params=MACHINES)
def serve(request, programs):
    build, emulator, forced, paths = MACHINES[request.param]

    def run(jobs):
        # The leak checker needs ptrace, which containers often forbid.
        environment = {**os.environ, "AMCT_OPS_CPU": forced, "ASAN_OPTIONS": "detect_leaks=0"}
        command = [*emulator, programs / build]
        output = subprocess.check_output(command, input=b"".join(jobs), env=environment)
        path, results = output.split(b"\n", 1)
        assert path.decode() in paths
        return results

    return run


def job(numbers, arrays):
    sized = (np.float64(array.nbytes).tobytes() + array.tobytes() for array in arrays)
    return np.float64(numbers).tobytes() + b"".join(sized)


def rotate_job(x, rotation, mode, outputs):
    dst, k = mode["dst_dtype"], rotation.shape[-1]
    top = float(ml_dtypes.finfo(rotate.ELEMENTS[dst]).max) if dst in rotate.ELEMENTS else 0
    numbers = [
        *(0, FORMATS.index(x.dtype.name), FORMATS.index(dst)),
        rotate.rounded(mode.get("alpha", 1), rotate.BF16),
        mode.get("scale_alg", 0),
        mode.get("dst_type_max") or top,
        ROUNDINGS.index(mode.get("round_mode", "rint")),
        *(*x.shape, k, rotation.size // k**2),
        *(output.nbytes for output in outputs),
    ]
    return job(numbers, [x, rotation])


def rotate_cases():
    rng = np.random.default_rng(0)
    for dtype in (np.float16, rotate.BF16):
        for mode in rotate.MODES:
            x = rotate.every_magnitude(rng, dtype, stride=127)
            yield x, rotate.signed_permutation(rng, 32, dtype), mode
        for dst, shape, rotation_shape in [
            ("int8", (35, 168), (21, 21)),
            ("int8", (1, 8), (1, 1)),
            ("quint4x2", (9, 264), (264, 264)),
            (rotate.FP4, (5, 1056), (33, 32, 32)),
            (rotate.E4M3, (26, 96), (96, 96)),
            ("int8", (1, 1008), (144, 144)),
            (rotate.E5M2, (1, 480), (3, 160, 160)),
        ]:
            yield *rotate.exact_operands(rng, shape, rotation_shape, dtype), {"dst_dtype": dst}


def test_rotate_quant_matches_the_oracle(serve):
    cases = [(*case, rotate.rotate_quant(*case[:2], **case[2])) for case in rotate_cases()]
    results = serve(rotate_job(*case) for case in cases)
    offset = 0
    for *_, mode, outputs in cases:
        for wanted in outputs:
            got = np.frombuffer(results, wanted.dtype, wanted.size, offset).reshape(wanted.shape)
            np.testing.assert_array_equal(got, wanted, err_msg=str(mode))
            offset += wanted.nbytes
    assert offset == len(results)


def test_dequantize_matches_the_oracle(serve):
    jobs, expected = [], []
    for dst in (*rotate.INTEGERS, *rotate.ELEMENTS):
        for dtype, n in [("float32", 96), ("float16", 1056), ("bfloat16", 32)]:
            y, scale = rotate.every_code_and_scale(np.random.default_rng(0), dst, n)
            wanted = rotate.dequantize(y, scale, dst, dtype)
            numbers = [2, FORMATS.index(dst), FORMATS.index(dtype), *wanted.shape, wanted.nbytes]
            jobs.append(job(numbers, [y, scale]))
            expected.append(wanted)
    results = serve(jobs)
    offset = 0
    for wanted in expected:
        got = np.frombuffer(results, wanted.dtype, wanted.size, offset).reshape(wanted.shape)
        np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))
        offset += wanted.nbytes
    assert offset == len(results)


def matmul_job(mode, case, transposed):
    """Return the work that rank 0 has after the exchange, and an array like its result."""
    own, a = case[0], matmul.exchanged(case, 0)
    names = {"int32": "quint4x2", "uint8": rotate.FP4}
    x1, x2 = (names.get(own[key].dtype.name, own[key].dtype.name) for key in ("x1", "x2"))
    kind = next(kind for kind in MATMUL_MODES if mode.startswith(kind))
    quantised = own.get("x1_quant_dtype", rotate.E5M2) if kind == "fp8" else x2
    y = np.empty((len(a), len(own["bias"])), own.get("y_dtype", "float32"))
    rows, columns = own["x2"].shape
    numbers = [
        *(1, MATMUL_MODES.index(kind), *map(FORMATS.index, (x1, x2, quantised, y.dtype.name))),
        *(len(a), rows * (2 if x2 == rotate.FP4 else 1), y.shape[1]),
        *((1, rows) if transposed else (columns, 1)),
        y.nbytes,
    ]
    a_scale = matmul.exchanged(case, 0, "x1_scale") if kind == "mx" else own.get("x1_scale")
    arrays = [
        a,
        np.empty(0) if a_scale is None else a_scale,
        own["x2"].T if transposed else own["x2"],
        own["x2_scale"],
        own["bias"].astype(np.float32),
    ]
    return job(numbers, arrays), y


def test_quant_matmul_matches_the_oracle(serve):
    cases, jobs = [], []
    for mode in matmul.MODES:
        for sizes, transposed in [
            ((11, 259, 131), False),
            ((3, 259, 131), True),
            ((1, 1, 1), False),
        ]:
            case = matmul.make_case(mode, 2, *sizes)
            if mode.startswith(("int", "fp8")) and sizes[0] > 3:
                case[0]["x1"][0], case[1]["x1"][0], case[1]["x1"][1:3, 0] = 0, 0, [np.nan, np.inf]
            cases.append(case)
            jobs.append(matmul_job(mode, case, transposed))
    results = serve(data for data, _ in jobs)
    offset = 0
    for case, (_, like) in zip(cases, jobs, strict=True):
        y = np.frombuffer(results, like.dtype, like.size, offset).reshape(like.shape)
        matmul.check_y(y, case, 0)
        offset += y.nbytes
    assert offset == len(results)
