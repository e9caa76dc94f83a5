"""`ops_build test --sanitize`, with the real sanitizers of GCC and Clang."""

import pytest

from trees import script

pytestmark = pytest.mark.slow

# A project that replaces the flags, and allows no undefined symbol.
CMAKE = """
    cmake_minimum_required(VERSION 3.16)
    project(a CXX)
    set(CMAKE_CXX_FLAGS "-Wall")
    add_library(a SHARED a.cpp)
    target_link_options(a PRIVATE -Wl,--no-undefined)
"""
SOURCE = """\
    extern "C" const char* value() {
      try { throw 1; } catch (int) { return "caught"; }
    }
    int* volatile numbers;
    extern "C" int address(int n) { numbers = new int[4]; return numbers[n]; }
    extern "C" int undefined(int n) { return 2147483647 + n; }
    extern "C" int crash(int n) { numbers = nullptr; return numbers[n]; }
"""
TESTS = """
    import subprocess, sys
    from amct_ops import a
    def test_exception(): assert a.value() == "caught"
    def test_address(): a.library.address(4)
    def test_undefined(): a.library.undefined(1)
    def test_crash(): a.library.crash(1)
    def test_child():
        subprocess.run([sys.executable, "-c", "from amct_ops import a; a.library.address(4)"])
"""
CLANG = pytest.param(
    {"CC": "clang", "CXX": "clang++"},
    id="clang",
    marks=pytest.mark.needs("clang", "llvm-symbolizer"),
)


@pytest.fixture
def faulty(solo):
    solo.write("a/CMakeLists.txt", CMAKE)
    solo.write("a/a.cpp", SOURCE)
    solo.write("a/tests/test_a.py", TESTS)
    return solo


@pytest.fixture
def sound(solo):
    solo.write("a/tests/test_a.py", "from amct_ops import a\ndef test_a(): assert a.value()")
    return solo


def sanitized(tree, sanitizer, *more, soc="cpu"):
    return tree.json("test", "--soc", soc, "--sanitize", sanitizer, *more, check=False)


@pytest.mark.parametrize("compilers", [pytest.param({}, id="gcc"), CLANG])
@pytest.mark.parametrize(
    ("sanitizer", "finding", "line"),
    [("address", "heap-buffer-overflow", 5), ("undefined", "signed integer overflow", 6)],
)
def test_finding_fails_the_run_with_its_test_and_line(faulty, compilers, sanitizer, finding, line):
    faulty.env |= compilers
    result = sanitized(faulty, sanitizer, "--", "-k", f"exception or {sanitizer}")
    assert result["findings"] == []
    assert f"found a fault in a/tests/test_a.py::test_{sanitizer}\n" in result["error"]
    assert finding in result["error"]
    assert f"a/a.cpp:{line}" in result["error"]
    assert "_PyEval_" not in result["error"]


def test_crash_and_finding_in_a_child_are_reported(faulty):
    error = sanitized(faulty, "address", "--", "-k", "crash")["error"]
    assert "caught SIGSEGV in a/tests/test_a.py::test_crash" in error
    assert "a/a.cpp:7" in error
    result = sanitized(faulty, "address", "--", "-k", "child")
    assert result["pytest"] == 0
    assert "heap-buffer-overflow" in result["error"]


def test_release_is_left_as_it_was(sound):
    sound.write("pyproject.toml", "[tool.ops_build]\nout = 'dist'\nstrip = true")
    sound.build("--soc", "cpu")
    before = sound.outputs()
    result = sanitized(sound, "address")
    assert (result["pytest"], result["error"]) == (0, None)
    assert sound.json("inspect", result["wheel"])["manifest"]["not_a_release"]
    assert sound.outputs() == before
    sound.build("--soc", "cpu")
    assert sound.outputs() == before


def test_build_that_runs_its_own_program_stays_watched(sound):
    sound.write("a/tool.c", "#include <stdlib.h>\nvoid *volatile p; int main() { p = malloc(1); }")
    sound.append("a/CMakeLists.txt", "add_executable(tool tool.c)")
    sound.append("a/CMakeLists.txt", "add_custom_target(run ALL COMMAND tool)")
    assert sanitized(sound, "address")["error"] is None
    assert sanitized(sound, "address")["operators"][0]["status"] == "current"


def test_ascend_c_is_never_sanitized(sound, tmp_path):
    calls = tmp_path / "calls"
    sound.env["STANDIN_LOG"] = str(calls)
    sound.write("a/kernel.cpp", "int kernel;")
    kernel = """
        enable_language(CXX)
        set(CMAKE_CXX_COMPILER bisheng)
        add_library(kernel SHARED kernel.cpp)
        target_compile_options(kernel PRIVATE --cce-aicore-lang --npu-arch=${NPU_ARCH})
    """
    sound.append("a/CMakeLists.txt", kernel)
    result = sanitized(sound, "address", soc="ascend910b")
    assert (result["error"], result["findings"]) == (None, [])
    assert "kernel.cpp" in calls.read_text()
    assert "sanitize" not in calls.read_text()


def test_build_that_ignores_the_flags_is_told(sound):
    (sound / "a/CMakeLists.txt").unlink()
    for flags, codes in (("$CFLAGS", []), ("", ["not-sanitized"])):
        command = f"cc {flags} -shared -fPIC -DARCH=__FILE__ a.c -o {{build}}/liba.so"
        sound.write("a/op.toml", f"commands = ['{command}']")
        result = sanitized(sound, "address")
        assert result["error"] is None
        assert [finding["code"] for finding in result["findings"]] == codes


def test_what_cannot_be_sanitized_is_refused(sound):
    assert "'address', 'undefined'" in sound.fails("test", "--sanitize", "thread")
    body = 'case $1 in -print-file-name=*) echo "${1#*=}" ;; *) exec cc "$@" ;; esac'
    env = {"CC": str(script(sound / "cc-with-no-runtime", body))}
    assert "it finds no libasan.so" in sound.fails("test", "--sanitize", "address", env=env)
