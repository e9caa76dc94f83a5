"""The stand-in's kernel libraries have the real ones' habits, under plain CMake and Make."""

import ctypes
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import standin

AI_CORE = 0x1029
DAV_2201 = 0x940000
DAV_3510 = 0x9A0000

PREAMBLE = """
cmake_minimum_required(VERSION 3.16)
project(k CXX)
set(SOC_VERSION Ascend910B1 CACHE STRING "")
set(ASCEND_CANN_PACKAGE_PATH $ENV{ASCEND_HOME_PATH} CACHE PATH "")
include($ENV{ASCEND_HOME_PATH}/compiler/tikcpp/ascendc_kernel_cmake/ascendc.cmake)
"""
LIBRARY = PREAMBLE + "ascendc_library(k SHARED kernel.cpp)\n"

ASC_FATBIN = """
cmake_minimum_required(VERSION 3.16)
find_package(ASC REQUIRED HINTS $ENV{ASCEND_HOME_PATH}/lib64/cmake)
project(k LANGUAGES ASC)
ascendc_fatbin_library(k kernel.cpp)
target_compile_options(k PRIVATE --npu-arch=dav-3510)
"""

KERNEL = """
#include "value.h"

extern "C" __global__ __aicore__ void fill(GM_ADDR out, int extra) { out[0] = VALUE + extra; }

extern "C" int answer() {
  uint8_t out = 0;
  fill<<<1, nullptr, nullptr>>>(&out, 0);
  return out;
}
"""


@dataclass(frozen=True)
class Project:
    source: Path
    build_dir: Path
    env: dict[str, str]

    @property
    def library(self) -> Path:
        return self.build_dir / "lib/libk.so"

    def write(self, name, text):
        (self.source / name).write_text(text)

    def configure(self, *options, succeeds=True):
        folders = ["-S", self.source, "-B", self.build_dir]
        return self.cmake(*folders, "-DCMAKE_BUILD_TYPE=Release", *options, succeeds=succeeds)

    def build(self, succeeds=True):
        return self.cmake("--build", self.build_dir, succeeds=succeeds)

    def cmake(self, *arguments, succeeds=True):
        """Return what CMake printed."""
        result = subprocess.run(["cmake", *arguments], env=self.env, capture_output=True, text=True)
        output = result.stdout + result.stderr
        assert (result.returncode == 0) == succeeds, output
        return output


@pytest.fixture
def project(tmp_path, env):
    project = Project(tmp_path / "k", tmp_path / "build", env)
    project.source.mkdir()
    project.write("CMakeLists.txt", LIBRARY)
    project.write("kernel.cpp", KERNEL)
    project.write("value.h", "#define VALUE 42\n")
    return project


def machine_and_flags(code):
    assert code.startswith(b"\x7fELF")
    return struct.unpack_from("<18xH28xI", code)


def device_code(library, chip):
    with library.open("rb") as file:
        elf = ELFFile(file)
        assert elf.get_section_by_name(".aicore_binary") is None
        return elf.get_section_by_name(f".ascend.kernel.{chip}.k").data()[20:]


@pytest.mark.parametrize(
    ("chip", "flags"),
    [("Ascend910_9382", DAV_2201), ("Ascend950PR_9599", DAV_3510), ("ascend910b", 0)],
)
def test_library_runs_its_kernel_and_holds_code_for_the_chip(project, chip, flags):
    project.configure(f"-DSOC_VERSION={chip}")
    project.build()

    assert machine_and_flags(device_code(project.library, chip.lower())) == (AI_CORE, flags)
    library = ctypes.CDLL(str(project.library))
    assert library.answer() == 42
    out = ctypes.c_uint8()
    library.aclrtlaunch_fill(1, None, ctypes.byref(out), 3)
    assert out.value == 45


@pytest.mark.parametrize("chip", ["ascend910_93", "ascend950", "Ascend910B4_1", "dav-2201", ""])
def test_only_a_chip_name_is_accepted(project, chip):
    assert "no known chip" in project.configure(f"-DSOC_VERSION={chip}", succeeds=False)


@pytest.mark.parametrize("variable", ["ASCEND_CANN_PACKAGE_PATH", "CMAKE_BUILD_TYPE"])
def test_a_required_variable_cannot_be_empty(project, variable):
    assert variable in project.configure(f"-D{variable}=", succeeds=False)


def test_every_build_compiles_again_and_only_an_edit_changes_the_library(project, tmp_path):
    log = tmp_path / "log"
    project.env["STANDIN_LOG"] = str(log)
    project.configure()
    project.build()
    first_library = project.library.read_bytes()
    first_code = device_code(project.library, "ascend910b1")
    assert str(tmp_path).encode() not in first_library

    log.unlink()
    project.build()
    assert len(log.read_text().splitlines()) == 2
    assert project.library.read_bytes() == first_library

    project.write("value.h", "#define VALUE 43\n")
    project.build()
    assert device_code(project.library, "ascend910b1") != first_code


def test_compiler_launcher_reaches_bisheng(project, tmp_path, toolkit):
    launcher = tmp_path / "launcher"
    launcher.write_text('#!/bin/sh\necho "$1" >>"$0.log"\nexec "$@"\n')
    launcher.chmod(0o755)
    project.configure(f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}")
    project.build()

    launched = (tmp_path / "launcher.log").read_text().splitlines()
    assert launched.count(str(standin.bisheng(toolkit))) == 3


def test_ninja_fails_in_the_helper(project):
    project.configure("-GNinja")
    assert "KeyError" in project.build(succeeds=False)


def test_second_link_takes_quotes_literally(project, tmp_path):
    project.configure(f'-DCMAKE_SHARED_LINKER_FLAGS=-L"{tmp_path}/two words"')
    assert 'cannot find words"' in project.build(succeeds=False)
    assert not project.library.exists()


def test_destdir_hides_the_host_objects(project, tmp_path):
    project.env["DESTDIR"] = str(tmp_path / "destination")
    project.configure()
    assert "No object files" in project.build(succeeds=False)


def test_object_of_a_renamed_source_is_still_linked(project):
    project.configure()
    project.build()
    (project.source / "kernel.cpp").rename(project.source / "renamed.cpp")
    project.write("CMakeLists.txt", LIBRARY.replace("kernel.cpp", "renamed.cpp"))
    assert "multiple definition" in project.build(succeeds=False)


@pytest.mark.parametrize("kind", ["SHARED", "STATIC"])
def test_another_library_launches_the_kernel_and_has_no_rpath(project, kind):
    rules = f"""
        ascendc_library(k {kind} kernel.cpp)
        ascendc_include_directories(k PRIVATE headers)
        ascendc_compile_definitions(k PRIVATE ONE=1)
        ascendc_compile_options(k PRIVATE -DTWO=2 -DTHREE=3)
        add_library(user SHARED user.cpp)
        target_link_libraries(user PRIVATE k)
        target_link_options(user PRIVATE -Wl,--no-undefined)
    """
    user = """
        #include "aclrtlaunch_fill.h"
        void run(void* out) { ACLRT_LAUNCH_KERNEL(fill)(1, nullptr, out, 0); }
    """
    project.write("CMakeLists.txt", PREAMBLE + rules)
    project.write("user.cpp", user)
    (project.source / "value.h").unlink()
    (project.source / "headers").mkdir()
    project.write("headers/value.h", "#define VALUE (ONE + TWO + THREE)\n")
    project.configure()
    project.build()

    dynamic = subprocess.check_output(["readelf", "-d", project.build_dir / "libuser.so"])
    assert b"PATH" not in dynamic


def test_older_fatbin_is_written_into_the_install_prefix_by_the_build(project, tmp_path):
    project.write("CMakeLists.txt", PREAMBLE + "ascendc_fatbin_library(k kernel.cpp)\n")
    project.configure(f"-DCMAKE_INSTALL_PREFIX={tmp_path}/prefix")
    project.build()

    code = (tmp_path / "prefix/fatbin/k/k.o").read_bytes()
    assert machine_and_flags(code) == (AI_CORE, DAV_2201)


def test_asc_fatbin_is_linked_by_the_linker_itself(project):
    project.write("CMakeLists.txt", ASC_FATBIN)
    project.configure()
    project.build()

    command = (project.build_dir / "CMakeFiles/k.dir/link.txt").read_text().split()
    assert Path(command[0]).name == "ld.lld"
    assert machine_and_flags((project.build_dir / "k.o").read_bytes()) == (AI_CORE, DAV_3510)
