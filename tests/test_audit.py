"""Faults that would show on another machine are caught before the wheel is written."""

import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from amct_build.system.elf import read_binary
from trees import codes, device_code, embedding, library, members, returning, run

DAV_2201, DAV_3510 = 0x940000, 0x9A0000


def runpaths(tree):
    found = tree.json("inspect", tree.wheel)["binaries"]
    return {binary["path"].removeprefix("amct_ops/"): binary["runpath"] for binary in found}


def test_hard_coded_arch_fails_naming_both(tree):
    cmake = """
        cmake_minimum_required(VERSION 3.16)
        find_package(ASC REQUIRED)
        project(a LANGUAGES ASC CXX)
        add_library(a SHARED kernel.asc)
        target_compile_options(a PRIVATE $<$<COMPILE_LANGUAGE:ASC>:--npu-arch=dav-2201>)
    """
    tree.write("a/CMakeLists.txt", cmake)
    tree.write("a/kernel.asc", "int kernel;")
    tree.build("a")
    assert tree.json("inspect", tree.wheel)["archs"] == ["dav-2201"]
    error = tree.fails("--soc", "ascend950", "a")
    assert "liba.so holds dav-2201 device code, but ascend950 needs dav-3510" in error
    assert "in: build/ascend950/a/liba.so" in error
    assert "--npu-arch=${NPU_ARCH} in a/CMakeLists.txt" in error
    assert "dav-2201" in tree.fails("--soc", "ascend950", "a")


@pytest.mark.parametrize("section", [".aicore_binary", "__aicore_rel_binary", ".ascend.kernel.x.y"])
def test_embedded_code_is_found_anywhere_in_its_section(tree, section):
    code = b"padding" + device_code(DAV_2201) + b"odd" + device_code(DAV_3510)
    tree.append("a/a.c", embedding(code, section))
    tree.append("a/CMakeLists.txt", "target_link_options(a PRIVATE -s)")
    assert "holds dav-3510 device code" in tree.fails("a")


def test_loose_code_is_judged_and_an_unknown_arch_only_warns(tree):
    tree.write("a/python/a/kernels/k.o", device_code(DAV_3510))
    assert "k.o holds dav-3510 device code, but ascend910b needs dav-2201" in tree.fails("a")
    tree.write("a/python/a/kernels/k.o", device_code(0x123456))
    assert "warning: k.o holds device code of unknown (0x123456) arch" in tree.run("a").stderr


def test_host_code_for_another_machine_fails(tree):
    path = library(tree, "a/python/a/libforeign.so")
    other = {"x86_64": (183, "aarch64"), "aarch64": (62, "x86_64")}[platform.machine()]
    data = path.read_bytes()
    path.write_bytes(data[:18] + bytes([other[0], 0]) + data[20:])
    assert f"libforeign.so is {other[1]} code" in tree.fails("a")


def test_built_library_that_is_needed_must_ship(tree):
    tree.add("a", "add_library(helper SHARED a.c)\nadd_definitions(-DARCH=0)")
    tree.append(
        "a/CMakeLists.txt", "set_target_properties(helper PROPERTIES LIBRARY_OUTPUT_DIRECTORY sub)"
    )
    library(tree, "a/python/a/libuser.so", "", library(tree, "../libhelper.so"))
    assert "libuser.so needs libhelper.so, which was built here but is not shipped" in tree.fails(
        "a"
    )


def test_doubtful_links_warn_on_every_build(tree):
    absent = [library(tree, f"../{name}") for name in ("libascend_hal.so", "libpython3.11.so.1.0")]
    library(tree, "a/python/a/libuser.so", "", *absent)
    tree.write("a/python/twin/__init__.py", "")
    for _ in range(2):
        tree.build("a")
        assert sorted(codes(tree)) == ["duplicate", "libpython", "not-found"]


def test_no_build_machine_path_is_left_in_a_runpath(tree, runtime):
    tree.env["ASCEND_HOME_PATH"] = str(runtime)
    site = sysconfig.get_path("platlib")
    library(tree, "a/python/a/lib/libmine.so", 'const char *mine(void) { return "mine"; }')
    tree.write("a/a.c", returning("mine()", "const char *mine(void);"))
    cmake = f"""
        target_link_libraries(a ${{CMAKE_SOURCE_DIR}}/python/a/lib/libmine.so -Wl,--no-as-needed
          $ENV{{ASCEND_HOME_PATH}}/lib64/libascendcl.so)
        target_link_options(a PRIVATE -Wl,-rpath,{site}/torch/lib:{sys.prefix}/lib)
    """
    tree.add(
        "b",
        "target_link_options(b PRIVATE -Wl,-rpath,${CMAKE_BINARY_DIR},-z,now -Wl,-rpath=/opt/kept)",
    )
    tree.append("a/CMakeLists.txt", cmake)
    library(tree, "b/python/b/libold.so", "", f"-Wl,--disable-new-dtags,-rpath,{runtime}/lib64")
    tree.build()
    found = runpaths(tree)
    assert found["a/liba.so"] == ["$ORIGIN", "$ORIGIN/../../torch/lib", "$ORIGIN/lib"]
    assert found["b/libb.so"] == ["$ORIGIN", "/opt/kept"]
    assert found["b/libold.so"] == []
    assert codes(tree) == ["runpath"]
    shipped = members(tree.wheel)["amct_ops/a/liba.so"]
    assert not any(os.fsencode(path) in shipped for path in (tree.root, runtime, sys.prefix))

    tree.build("--soc", "ascend910b,ascend950")
    assert runpaths(tree)["_socs/ascend950/a/liba.so"] == [
        "$ORIGIN",
        "$ORIGIN/../../../../torch/lib",
        "$ORIGIN/lib",
    ]
    shutil.rmtree(tree / "a")
    assert (
        tree.value("a", env={"AMCT_OPS_SOC": "950", "LD_LIBRARY_PATH": f"{runtime}/lib64"})
        == "mine"
    )


@pytest.mark.parametrize("damage", ["text", "empty", "half", "header"])
def test_damaged_library_is_named(tree, damage):
    path = library(tree, "a/python/a/libbad.so")
    data = path.read_bytes()
    path.write_bytes(
        {
            "text": b"version https://git-lfs",
            "empty": b"",
            "half": data[:8000],
            "header": data[:20],
        }[damage]
    )
    error = tree.fails("a")
    assert "libbad.so is" in error
    assert "in: a/python/a/libbad.so" in error


TORCH_CMAKE = """
    cmake_minimum_required(VERSION 3.16)
    project(a CXX)
    include(AmctOps)
    amct_find_python_package(torch torch)
    add_library(a SHARED a.cpp)
    target_compile_features(a PRIVATE cxx_std_20)
    target_compile_definitions(a PRIVATE _GLIBCXX_USE_CXX11_ABI=${ABI})
    target_include_directories(a PRIVATE ${torch}/include)
    target_link_libraries(a ${torch}/lib/libc10.so)
"""


@pytest.mark.slow
def test_other_abi_than_torchs_fails_and_the_right_one_pins_torch(tree):
    tree.write("a/CMakeLists.txt", TORCH_CMAKE)
    tree.write(
        "a/a.cpp",
        "#include <c10/core/Device.h>\n"
        'int type() { return c10::Device(std::string("cpu")).is_cpu(); }',
    )
    assert "liba.so needs _ZN3c106DeviceC1ERKSs, which torch 2.13.0" in tree.fails("a", "-DABI=0")
    tree.build("a", "-DABI=1")
    assert codes(tree) == []
    assert "\nRequires-Dist: torch==2.13.*\n" in tree.metadata()
    staged = read_binary(tree / "staging/amct_ops/a/liba.so", "")
    assert staged.runpath == "$ORIGIN:$ORIGIN/../../torch/lib"
    # Its RUNPATH must reach a torch that lies beside it, and was not imported first.
    (tree / "staging/torch").symlink_to(Path(sysconfig.get_path("platlib"), "torch"))
    run(
        [sys.executable, "-c", "import ctypes; ctypes.CDLL('./amct_ops/a/liba.so')"],
        cwd=tree / "staging",
    )


@pytest.mark.parametrize("name", ["kernel.asc", "op_kernel/add.cpp", "ascend950/add.cpp"])
def test_npu_build_of_kernels_with_no_device_code_is_told(solo, name):
    solo.write(f"a/{name}", "__global__ __aicore__ void add() {}")
    for _ in range(2):
        solo.build()
        assert codes(solo) == ["no-device-code"]
    solo.build("--soc", "cpu")
    assert codes(solo) == []
    solo.append("a/a.c", embedding(device_code(DAV_2201)))
    solo.build()
    assert codes(solo) == []


def test_kernel_that_a_target_lists_and_cmake_skips_is_refused(solo):
    solo.write("a/k.asc", "__global__ __aicore__ void add() {}")
    solo.append("a/CMakeLists.txt", "target_sources(a PRIVATE k.asc)")
    assert "no device code for ascend910b: a target lists k.asc" in solo.fails()
    solo.build("--soc", "cpu")
    assert codes(solo) == []


def test_libpython_that_the_interpreter_lacks_is_refused_if_it_is_loaded(solo):
    library(solo, "a/python/a/libuser.so", "", library(solo, "../libpython3.1.so.1.0"))
    solo.append("a/python/a/__init__.py", "ctypes.CDLL(__path__[0] + '/libuser.so')")
    assert "error: libuser.so links libpython3.1.so.1.0" in solo.fails()


def test_library_that_python_opens_and_nothing_built_is_told(solo):
    code = """
        # It was once called "libold.so".
        def load():
            ctypes.CDLL("libm.so.6"), ctypes.CDLL("libascendcl.so")
            return ctypes.CDLL(f"{os.path.dirname(__file__)}/libquant.so")
    """
    solo.append("a/python/a/__init__.py", code)
    solo.build()
    assert codes(solo) == ["not-built"]
    assert "names libquant.so, which nothing built" in solo.last["findings"][0]["message"]


@pytest.mark.slow
def test_folders_that_torchs_cmake_files_invent_are_dropped_in_silence(solo):
    torch = Path(sysconfig.get_path("platlib"), "torch")
    cmake = f"""
        enable_language(CXX)
        find_package(Torch REQUIRED HINTS {torch}/share/cmake)
        target_link_libraries(a ${{TORCH_LIBRARIES}})
    """
    solo.add("a", cmake)
    solo.build()
    assert "/lib/intel64" in (solo / "build/ascend910b/a/CMakeFiles/a.dir/link.txt").read_text()
    assert codes(solo) == []


def test_warning_of_a_kernel_that_is_not_built_follows_the_tree(solo):
    solo.build()
    kernel = solo.write("a/op_kernel/k.asc", "")
    assert solo.build() == {"a": "current"}
    assert [finding["code"] for finding in solo.last["findings"]] == ["no-device-code"]
    kernel.unlink()
    solo.build()
    assert solo.last["findings"] == []
