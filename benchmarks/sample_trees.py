"""Operator trees as they were written for the script: a setup.py, and no use of our module."""

import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

SETUP = """\
from setuptools import Distribution, find_packages, setup

class Binary(Distribution):
    def has_ext_modules(self):
        return True

setup(name="amct_ops", version="1.0.0", distclass=Binary, package_dir={"": "staging"},
      packages=find_packages("staging"), package_data={"": ["*.so"]})
"""
ROOT_PROJECT = """\
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "amct_ops"
version = "1.0.0"
[tool.scikit-build]
build-dir = "build"
wheel.packages = []
"""
FIND_TORCH = """\
find_package(Python3 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python3_EXECUTABLE} -c "import torch; print(torch.utils.cmake_prefix_path)"
  OUTPUT_VARIABLE torch_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(Torch REQUIRED HINTS ${torch_prefix})
"""
TINY = 'extern "C" int NAME() { return 1; }\n'
ATEN = """\
#include <ATen/ATen.h>
#include <torch/library.h>
static at::Tensor twice(const at::Tensor& x) { return x + x; }
TORCH_LIBRARY_FRAGMENT(bench, m) { m.def("NAME", &twice); }
"""
EXTENSION_SETUP = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(name="acme", version="1.0.0", packages=["acme"], cmdclass={"build_ext": BuildExtension},
      ext_modules=[CppExtension("acme._C", ["op.cpp"])])
"""
# As in the older ascendc_library(), each nested project is built and installed every time.
NESTED = """\
cmake_minimum_required(VERSION 3.18)
project(op0 CXX)
include(ExternalProject)
add_library(op0 SHARED op.cpp)
set(before "")
foreach(part IN ITEMS part1 part2 part3 part4 part5)
  ExternalProject_Add(${part} SOURCE_DIR ${CMAKE_SOURCE_DIR}/part BUILD_ALWAYS ON DEPENDS ${before}
    CMAKE_ARGS -DPART=${part} -DCMAKE_INSTALL_PREFIX=${CMAKE_BINARY_DIR}/parts)
  target_link_libraries(op0 ${CMAKE_BINARY_DIR}/parts/lib${part}.a)
  add_dependencies(op0 ${part})
  set(before ${part})
endforeach()
"""
PART = """\
cmake_minimum_required(VERSION 3.18)
project(part CXX)
add_library(${PART} STATIC part.cpp)
install(TARGETS ${PART} DESTINATION .)
"""
KERNELS = """\
cmake_minimum_required(VERSION 3.18)
project(op0 CXX)
file(GLOB kernels RELATIVE ${CMAKE_SOURCE_DIR} *.kernel)
foreach(kernel IN LISTS kernels)
  set(source ${CMAKE_SOURCE_DIR}/${kernel})
  add_custom_command(OUTPUT ${kernel}.o DEPENDS ${source}
    COMMAND ${CMAKE_SOURCE_DIR}/kernelc ${source} ${kernel}.o)
  list(APPEND objects ${kernel}.o)
endforeach()
add_library(op0 SHARED op.cpp ${objects})
"""
# A compiler that ccache does not know. It works for as long as a real one might.
KERNEL_COMPILER = """\
#!/bin/bash
end=$((${EPOCHREALTIME/./} + MICROSECONDS))
while ((${EPOCHREALTIME/./} < end)); do :; done
cc -x c -fPIC -c "$1" -o "$2"
"""


class Sample(NamedTuple):
    title: str
    operators: int
    aten: bool = False

    @property
    def names(self) -> list[str]:
        return [f"op{number}" for number in range(self.operators)]

    def write(self, root: Path) -> Path:
        """The tree that the script and ops_build take."""
        _write(root / "setup.py", SETUP)
        _write(root / "ops_init.py", "")
        for name in self.names:
            cmake = f"cmake_minimum_required(VERSION 3.18)\nproject({name} CXX)\n"
            _write(root / name / "CMakeLists.txt", cmake + self._find_torch + self._target(name))
            _write(root / name / "op.cpp", (ATEN if self.aten else TINY).replace("NAME", name))
            _write(root / name / "python" / name / "__init__.py", "")
        return root

    def write_as_one_project(self, root: Path) -> Path:
        """The same sources for scikit-build-core: one root project, which finds torch once."""
        self.write(root)
        (root / "setup.py").unlink()
        _write(root / "pyproject.toml", ROOT_PROJECT)
        lines = ["cmake_minimum_required(VERSION 3.18)\nproject(all CXX)\n", self._find_torch]
        for name in self.names:
            _write(root / name / "CMakeLists.txt", self._target(name))
            lines += [
                f"add_subdirectory({name})\n",
                f"install(TARGETS {name} DESTINATION amct_ops/{name})\n",
                f"install(DIRECTORY {name}/python/{name} DESTINATION amct_ops)\n",
            ]
        _write(root / "CMakeLists.txt", "".join(lines))
        return root

    def build_bare(self, root: Path, names: list[str], jobs: int) -> None:
        """The floor: one compiler call for each of `names`, and a zip of everything."""
        flags = ["-O3", "-DNDEBUG", "-fPIC", "-shared"]
        if self.aten:
            spec = find_spec("torch")
            assert spec and spec.origin  # noqa: PT018
            torch = Path(spec.origin).parent
            flags += [
                "-std=gnu++20",
                f"-isystem{torch}/include",
                f"-L{torch}/lib",
                "-ltorch_cpu",
                "-lc10",
            ]

        def compile_one(name: str) -> None:
            output = f"python/{name}/lib{name}.so"
            subprocess.run(["c++", "op.cpp", *flags, "-o", output], cwd=root / name, check=True)

        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(compile_one, names))
        with zipfile.ZipFile(root / "floor.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in root.glob("*/python/*/*"):
                archive.write(path, path.relative_to(root))

    @property
    def _find_torch(self) -> str:
        return FIND_TORCH if self.aten else ""

    def _target(self, name: str) -> str:
        cmake = f"add_library({name} SHARED op.cpp)\n"
        if self.aten:
            cmake += f"target_link_libraries({name} ${{TORCH_LIBRARIES}})\n"
        return cmake


ATEN_SAMPLE = Sample("8 ATen operators", 8, aten=True)


def write_large_library(root: Path, filling: Path) -> Path:
    """A library that is grown after linking, as the linker's own memory would hide ours."""
    Sample("", 1).write(root)
    with (root / "op0/CMakeLists.txt").open("a") as stream:
        stream.write(
            f"add_custom_command(TARGET op0 POST_BUILD COMMAND cat {filling} >>libop0.so)\n"
        )
    return root


def write_extension(root: Path) -> Path:
    """A project as torch's tutorial has it: setuptools, and one `CppExtension`."""
    _write(root / "setup.py", EXTENSION_SETUP)
    _write(root / "op.cpp", ATEN.replace("NAME", "twice"))
    _write(root / "acme/__init__.py", "")
    return root


def write_kernels(root: Path, count: int = 40, seconds: float = 1.0) -> Path:
    """One operator with many kernels, each of which takes so long to compile."""
    Sample("", 1).write(root)
    (root / "setup.py").unlink()  # plain CMake and Make run none either
    _write(root / "op0/CMakeLists.txt", KERNELS)
    _write(root / "op0/kernelc", KERNEL_COMPILER.replace("MICROSECONDS", str(int(seconds * 1e6))))
    (root / "op0/kernelc").chmod(0o755)
    for number in range(count):
        _write(root / f"op0/k{number}.kernel", f"#include <math.h>\nint k{number} = 1;\n")
    return root


def write_nested_project(root: Path) -> Path:
    """One operator that is made of five CMake projects, each of which needs the one before."""
    Sample("", 1).write(root)
    _write(root / "op0/CMakeLists.txt", NESTED)
    _write(root / "op0/part/CMakeLists.txt", PART)
    _write(root / "op0/part/part.cpp", TINY)
    return root


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
