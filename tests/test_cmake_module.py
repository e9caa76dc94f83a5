"""AmctOps.cmake, driven by CMake itself. Few tests compile, and fewer include torch's headers."""

import ctypes
import importlib.util
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import cmake
import ninja
import pytest
from elftools.elf.elffile import ELFFile

import standin

MODULES = Path(__file__).parents[1] / "tools/amct_build/cmake"
CMAKE = Path(cmake.CMAKE_BIN_DIR) / "cmake"
NINJA = Path(ninja.BIN_DIR) / "ninja"
TORCH = Path(importlib.util.find_spec("torch").origin).parent
EVERY_KIND = """amct_add_torch_library(x SOURCES all.cpp
  CPU_SOURCES cpu.cpp NPU_SOURCES npu.cpp ASC_SOURCES kernel.asc)"""
TORCH_OPERATOR = """cmake_minimum_required(VERSION 3.18)
project(a CXX)
include(AmctOps)
amct_add_torch_library(a SOURCES a.cpp)
"""


class Project:
    def __init__(self, folder, environment):
        self.folder = folder
        self.build = folder / "build"
        self.environment = dict(environment)
        for name in ("all.cpp", "cpu.cpp", "npu.cpp", "kernel.asc"):
            self.write(name, "")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def add_site(self):
        self.environment["PYTHONPATH"] = f"{self.folder / 'site'}:{self.environment['PYTHONPATH']}"

    def cmake(self, *arguments):
        options = {"env": self.environment, "capture_output": True, "text": True}
        return subprocess.run([CMAKE, *arguments], cwd=self.folder, **options)

    def try_configure(self, body, *options, arch="dav-3510", before="", languages="CXX"):
        head = f"cmake_minimum_required(VERSION 3.26)\n{before}\nproject(x LANGUAGES {languages})"
        self.write("CMakeLists.txt", f"{head}\ninclude(AmctOps)\n{body}\n")
        if "-GUnix Makefiles" not in options:
            options = ("-GNinja", f"-DCMAKE_MAKE_PROGRAM={NINJA}", *options)
        return self.cmake(
            f"-B{self.build}",
            "-DCMAKE_BUILD_TYPE=Release",
            "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
            f"-DCMAKE_MODULE_PATH={MODULES}",
            f"-DPython3_EXECUTABLE={sys.executable}",
            f"-DNPU_ARCH={arch}",
            *options,
        )

    def configure(self, *arguments, **keywords):
        """Return the words of each source's compile command."""
        result = self.try_configure(*arguments, **keywords)
        assert (result.returncode, result.stderr) == (0, "")
        entries = json.loads((self.build / "compile_commands.json").read_text())
        return {Path(entry["file"]).name: shlex.split(entry["command"]) for entry in entries}

    def error(self, *arguments, **keywords):
        result = self.try_configure(*arguments, **keywords)
        assert result.returncode != 0
        return " ".join(result.stderr.split())

    def compile(self):
        result = self.cmake("--build", self.build)
        assert result.returncode == 0, result.stdout + result.stderr
        return self.build / "libx.so"

    def link_line(self):
        rules = (self.build / "build.ninja").read_text().splitlines()
        return next(line for line in rules if "LINK_LIBRARIES =" in line)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = standin.make_toolkit(tmp_path_factory.mktemp("toolkit") / "昇腾 dir")
    standin.add_libraries(home)
    return standin.npu_environment(home)


@pytest.fixture
def project(tmp_path, environment):
    return Project(tmp_path / "算子 dir", environment)


def needed(library):
    with library.open("rb") as file:
        tags = ELFFile(file).get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        return {tag.needed for tag in tags}


def test_cpu_needs_no_toolkit_and_no_torch_npu(project):
    project.environment = {"PATH": os.environ["PATH"]}
    commands = project.configure(EVERY_KIND, arch="cpu")
    assert set(commands) == {"all.cpp", "cpu.cpp"}
    assert {"-O3", "-fopenmp", "-std=gnu++20"} <= set(commands["all.cpp"])
    assert "-D_GLIBCXX_USE_CXX11_ABI=1" in commands["all.cpp"]
    assert "torch_npu" not in project.link_line()


@pytest.mark.parametrize("version", ["8.5.0", "9.0.0", "9.1.0"])
def test_every_release_gets_the_arch_and_keeps_host_code_optimised(project, tmp_path, version):
    project.environment = standin.npu_environment(standin.make_toolkit(tmp_path / "cann", version))
    # Only the package's own folder would do here, and not every set-up script adds it.
    del project.environment["CMAKE_PREFIX_PATH"]
    commands = project.configure(EVERY_KIND)
    assert set(commands) == {"all.cpp", "npu.cpp", "kernel.asc"}
    assert commands["kernel.asc"].count("--npu-arch=dav-3510") == 1
    assert "-fopenmp" not in commands["kernel.asc"]
    assert all("-O3" in words for words in commands.values())
    assert "--npu-arch=dav-3510" not in commands["npu.cpp"]


def test_debug_builds_are_debuggable(project):
    for words in project.configure(EVERY_KIND, "-DCMAKE_BUILD_TYPE=Debug").values():
        assert "-g" in words
        assert "-O3" not in words


def test_the_callers_own_release_flags_survive(project):
    commands = project.configure(f"set(CMAKE_CXX_FLAGS_RELEASE -Os)\n{EVERY_KIND}")
    assert "-Os" in commands["npu.cpp"]


def test_host_code_is_optimised_when_the_caller_enabled_asc(project):
    commands = project.configure(EVERY_KIND, before="find_package(ASC)", languages="ASC CXX")
    assert "-O3" in commands["npu.cpp"]


def test_only_what_the_sources_need_is_linked(project):
    project.configure("amct_add_torch_library(x SOURCES all.cpp)")
    assert "torch_npu" not in project.link_line()
    project.configure("amct_add_torch_library(x NPU_SOURCES npu.cpp)")
    assert "libtorch_npu.so" in project.link_line()
    assert "ascendc_runtime" not in project.link_line()
    assert "CMAKE_ASC_COMPILER" not in (project.build / "CMakeCache.txt").read_text()
    project.configure(EVERY_KIND)
    assert "ascendc_runtime" in project.link_line()
    assert "libpython" not in project.link_line()
    assert "torch_python" not in project.link_line()


@pytest.mark.parametrize("options", [[], ["-GUnix Makefiles"]], ids=["ninja", "make"])
def test_a_kernel_builds_runs_and_follows_its_headers(project, options):
    project.write("value.h", "#define VALUE 5\n")
    project.write(
        "kernel.cpp",
        """#include "value.h"
        __global__ __vector__ void add(__gm__ int* sum) { *sum += VALUE + EXTRA; }
        extern "C" int run() { int sum = 0; add<<<3, nullptr, nullptr>>>(&sum); return sum; }""",
    )
    body = """amct_add_torch_library(x ASC_SOURCES kernel.cpp)
    amct_add_torch_library(y SOURCES all.cpp ASC_SOURCES kernel.asc)
    target_compile_definitions(x PRIVATE EXTRA=100)"""
    project.configure(body, *options)
    first = project.compile().rename(project.build / "first.so")
    assert not any("torch" in name or "ascend" in name for name in needed(first))
    assert ctypes.CDLL(first).run() == 315
    project.write("value.h", "#define VALUE 7\n")
    assert ctypes.CDLL(project.compile()).run() == 321


def test_a_missing_function_fails_the_build_not_the_import(project):
    project.write("all.cpp", "void Forgotten(); void Caller() { Forgotten(); }")
    project.configure(EVERY_KIND, arch="cpu")
    assert "undefined reference to `Forgotten()'" in project.cmake("--build", project.build).stdout


def test_an_old_torch_gets_its_abi_and_standard_without_being_imported(project):
    project.add_site()
    project.write("site/torch/__init__.py", "raise SystemExit('imported')")
    project.write("site/torch/share/cmake/Torch/TorchConfig.cmake", "CXX_STANDARD 17")
    project.write("site/torch/include/ATen/Config.h", "#define AT_PARALLEL_OPENMP 0")
    project.write(
        "site/torch/lib/c10.cpp", "#include <string>\nnamespace c10 { void f(std::string) {} }"
    )
    compiler = ["g++", "-shared", "-fPIC", "-D_GLIBCXX_USE_CXX11_ABI=0", "c10.cpp", "-olibc10.so"]
    subprocess.run(compiler, cwd=project.folder / "site/torch/lib", check=True)
    words = project.configure(EVERY_KIND, arch="cpu")["all.cpp"]
    assert "-D_GLIBCXX_USE_CXX11_ABI=0" in words
    assert not {"-std=gnu++20", "-fopenmp"} & set(words)


@pytest.mark.parametrize(
    ("file", "folder"), [("site/thing/__init__.py", "site/thing"), ("site/thing.py", "site")]
)
def test_a_python_package_is_found_without_being_imported(project, file, folder):
    project.add_site()
    project.environment["LC_ALL"] = "C"
    project.write(file, "raise SystemExit('imported')")
    project.write("site/sitecustomize.py", "print('a banner')")
    project.write("thing/__init__.py", "# The current folder is no part of the environment.")
    body = 'amct_find_python_package(thing found)\nfile(WRITE found.txt "${found}")'
    assert project.try_configure(body, languages="NONE").returncode == 0
    assert (project.folder / "found.txt").read_text() == str(project.folder / folder)


@pytest.mark.parametrize(("pip", "word"), [("", "absent"), ("PIP ab-sent>=2", "'ab-sent>=2'")])
def test_a_missing_package_gives_the_install_command(project, pip, word):
    error = project.error(f"amct_find_python_package(absent found {pip})", languages="NONE")
    assert "The Python package absent is not installed" in error
    assert f"{shlex.quote(sys.executable)} -m pip install {word}" in error


def test_a_missing_torch_npu_names_the_release_for_this_torch(project):
    del project.environment["PYTHONPATH"]
    assert "-m pip install 'torch-npu==2.13.0.*'" in project.error(EVERY_KIND)


def test_a_toolkit_with_no_asc_language_is_named(project, tmp_path):
    home = standin.make_toolkit(tmp_path / "old", "8.1.RC1")
    project.environment = standin.npu_environment(home)
    error = project.error(EVERY_KIND)
    assert "has no ASC language" in error
    assert str(home) in error


@pytest.mark.parametrize(
    ("body", "arch", "message"),
    [
        ("amct_add_torch_library(x all.cpp)", "cpu", "unexpected arguments: all.cpp"),
        ("amct_add_torch_library(x NPU_SOURCES npu.cpp)", "cpu", "no sources for NPU_ARCH=cpu"),
        (EVERY_KIND, "", "NPU_ARCH is not set"),
        (f"function(f)\n{EVERY_KIND}\nendfunction()\nf()", "dav-2201", "inside the function f"),
        ("amct_find_python_package(torch.nn found)", "cpu", "not a top-level import name"),
    ],
    ids=["no keyword", "no sources", "no arch", "in a function", "dotted name"],
)
def test_misuse_is_explained(project, body, arch, message):
    assert message in project.error(body, arch=arch)


@pytest.mark.parametrize("links_to_share", [True, False])
def test_torch_from_conda_has_its_files_in_the_prefix(tree, tmp_path, links_to_share):
    prefix = tmp_path / "conda"
    package = prefix / "lib/python3.12/site-packages/torch"
    (package / "include").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "include/of_a_dependency.h").touch()
    for name in ("include", "share"):
        (prefix / name).symlink_to(TORCH / name)
    (package / "lib").symlink_to(TORCH / "lib")
    if links_to_share:
        (package / "share").symlink_to(prefix / "share")
    tree.write("a/CMakeLists.txt", TORCH_OPERATOR)
    tree.write(
        "a/a.cpp",
        """
        #include <ATen/Parallel.h>
        #include <of_a_dependency.h>
        #include <torch/version.h>
        int Threads() { return at::get_num_threads(); }
        """,
    )
    tree.build("a", "--soc", "cpu", env={"PYTHONPATH": str(package.parent)})
    assert "a/liba.so" in tree.files
    assert f"{prefix}/include" in (tree / "build/compile_commands.json").read_text()


def test_a_compiler_too_old_for_torch_is_named(project):
    body = f"list(REMOVE_ITEM CMAKE_CXX_COMPILE_FEATURES cxx_std_20)\n{EVERY_KIND}"
    assert "This torch needs C++20" in project.error(body, arch="cpu")


COUNT_THREADS = {
    "parallel_for": "at::parallel_for(0, 1000, 1, [&](int64_t, int64_t) { ++count; });",
    "own pragmas": """
        int team = 0, five = 0, sum = 0;
        #pragma omp parallel reduction(+ : team)
        ++team;
        #pragma omp parallel num_threads(5) reduction(+ : five)
        ++five;
        #pragma omp parallel for schedule(dynamic) reduction(+ : sum)
        for (int i = 0; i < 100; ++i) sum += i;
        if (five == 5 && sum == 4950 && team == omp_get_max_threads()) count = team;
    """,
}


@pytest.mark.slow
@pytest.mark.needs("clang++")
@pytest.mark.parametrize("way", COUNT_THREADS)
def test_clang_takes_as_many_threads_as_torch_is_told(tree, way):
    tree.write("a/CMakeLists.txt", TORCH_OPERATOR)
    tree.write(
        "a/python/a/__init__.py", "import ctypes\nlib = ctypes.CDLL(__path__[0] + '/liba.so')"
    )
    source = [
        "#include <ATen/Parallel.h>",
        'extern "C" __attribute__((visibility("default"))) int threads() {',
        "std::atomic<int> count{0};",
        COUNT_THREADS[way],
        "return count; }",
    ]
    tree.write("a/a.cpp", "\n".join(source))
    tree.build("a", "--soc", "cpu", env={"CXX": "clang++"})
    code = """if True:
        import torch
        from amct_ops import a
        for count in (3, 2):
            torch.set_num_threads(count)
            print(a.lib.threads())
    """
    assert tree.python("-c", code, env={"OMP_NUM_THREADS": "16"}).stdout.split() == ["3", "2"]
    runtimes = [name for name in needed(tree / "staging/amct_ops/a/liba.so") if "libomp" in name]
    assert bool(runtimes) == (way == "own pragmas")
