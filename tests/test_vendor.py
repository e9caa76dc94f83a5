"""A small project in the shape of a CANN custom operator project."""

import pytest

from trees import device_code, members, run

ROOT = """
    cmake_minimum_required(VERSION 3.16)
    project(vendor C)
    if(NOT EXISTS ${CANN}/set_env.sh OR NOT CMAKE_GENERATOR STREQUAL "Unix Makefiles")
      message(FATAL_ERROR "not configured as a vendor project")
    endif()
    set(vendor packages/vendors/custom)
    add_subdirectory(quant)
    set(CPACK_GENERATOR STGZ)
    set(CPACK_PACKAGE_FILE_NAME custom)
    set(CPACK_POST_BUILD_SCRIPTS ${CMAKE_SOURCE_DIR}/rename.cmake)
    include(CPack)
"""
FRAGMENT = """
    add_library(cust_opapi SHARED api.c)
    target_compile_definitions(cust_opapi PRIVATE UNIT="${UNIT}")
    target_link_libraries(cust_opapi -Wl,--no-as-needed ${CANN}/lib64/libascendcl.so)
    install(TARGETS cust_opapi DESTINATION ${vendor}/op_api/lib)
    install(FILES ${UNIT}.o DESTINATION ${vendor}/op_impl)
"""
SETTINGS = """
    socs = ["ascend910b", "ascend950"]
    source = ".."
    generator = "Unix Makefiles"
    targets = ["package"]
    install = true
    defines = { UNIT = "{soc}", CANN = "{cann}" }
"""
PACKAGE = """
    import ctypes, os
    SEEN = os.environ["ASCEND_CUSTOM_OPP_PATH"].split(":")
    library = ctypes.CDLL(SEEN[0] + "/op_api/lib/libcust_opapi.so")
    library.unit.restype = ctypes.c_char_p
    def value():
        return " ".join([library.unit().decode(), *SEEN[1:]])
"""


@pytest.fixture
def vendor(tree, runtime):
    tree.env |= {"ASCEND_HOME_PATH": str(runtime), "LD_LIBRARY_PATH": f"{runtime}/lib64"}
    tree.write("ops_init.py", "from . import quant")
    tree.write("CMakeLists.txt", ROOT)
    tree.write(
        "rename.cmake",
        "file(COPY_FILE ${CPACK_PACKAGE_FILES} ${CPACK_PACKAGE_DIRECTORY}/custom.run)",
    )
    tree.write("quant/CMakeLists.txt", FRAGMENT)
    tree.write("quant/api.c", "const char *unit(void) { return UNIT; }")
    tree.write("quant/ascend910b.o", device_code(0x940000))
    tree.write("quant/ascend950.o", device_code(0x9A0000))
    tree.write("quant/op.toml", SETTINGS)
    tree.write("quant/python/quant/__init__.py", PACKAGE)
    return tree


def test_tree_ships_inside_and_the_installer_beside(vendor, tmp_path):
    done = vendor.run("--soc", "ascend950", "quant")
    assert "dist/custom.run" in done.stdout
    assert "warning" not in done.stderr
    tree = "quant/packages/vendors/custom"
    assert vendor.files == {
        "quant/__init__.py",
        f"{tree}/op_api/lib/libcust_opapi.so",
        f"{tree}/op_impl/ascend950.o",
    }
    assert vendor.value("quant", env={"ASCEND_CUSTOM_OPP_PATH": "/theirs:"}) == "ascend950 /theirs"
    run([vendor / "dist/custom.run", "--skip-license", f"--prefix={tmp_path}"])
    assert (tmp_path / "packages/vendors/custom/op_impl/ascend950.o").exists()

    other = vendor.checkout(tmp_path / "other")
    assert other.build("--soc", "ascend950", "quant")["quant"] == "cached"
    assert other.last["installers"] == [str(other / "dist/custom.run")]
    other.write("rename.cmake", "")
    other.build("--soc", "ascend950", "quant")
    assert other.last["installers"] == []


def test_each_soc_has_its_own_tree_and_cann_loads_after_the_path_is_set(vendor):
    vendor.write("ops_init.py", "")
    vendor.build("--soc", "ascend910b,ascend950", "quant")
    assert sorted(path.name for path in (vendor / "dist").glob("*.run")) == [
        "ascend910b-custom.run",
        "ascend950-custom.run",
    ]
    env = {"STANDIN_CHIP": "Ascend910B3"}
    assert vendor.value("quant", env=env) == "ascend910b"
    code = "import amct_ops; print('libascendcl' in open('/proc/self/maps').read())"
    assert vendor.python("-c", code, env=env).stdout == "False\n"


def test_white_space_in_the_path_is_refused_before_cmake_runs(vendor, tmp_path):
    other = vendor.checkout(tmp_path / "my work")
    assert "white space" in other.fails()
    assert not (other / "build/ascend910b").exists()


PRESETS = """{"version": 3, "configurePresets": [{"name": "default", "cacheVariables": {
    "ASCEND_COMPUTE_UNIT": "ascend310p", "VENDOR": "acme", "CMAKE_INSTALL_PREFIX": "/nowhere"}}]}
"""
WHOLE_PACKAGE = """
    cmake_minimum_required(VERSION 3.16)
    project(vendor C)
    set(vendor packages/vendors/${VENDOR})
    set(tiling ${vendor}/op_impl/ai_core/tbe/op_tiling)
    add_library(cust_opmaster SHARED tiling.c)
    file(CREATE_LINK lib/libcust_opmaster.so ${CMAKE_BINARY_DIR}/liboptiling.so SYMBOLIC)
    install(TARGETS cust_opmaster DESTINATION ${tiling}/lib)
    install(FILES ${CMAKE_BINARY_DIR}/liboptiling.so DESTINATION ${tiling})
    install(DIRECTORY kernel op_master_device DESTINATION ${vendor}/op_impl/ai_core/tbe)
    install(FILES install.sh help.info DESTINATION .)
    install(FILES install.sh DESTINATION ${vendor}/scripts RENAME uninstall.sh)
    install(FILES help.info DESTINATION ${vendor} RENAME ${ASCEND_COMPUTE_UNIT}.info)
"""


@pytest.fixture
def whole_package(empty):
    """A vendor package by itself, with kernels for three SOCs and code for the chip's own CPU."""
    empty.write("CMakeLists.txt", WHOLE_PACKAGE)
    empty.write("CMakePresets.json", PRESETS)
    for name in ("tiling.c", "install.sh", "help.info"):
        empty.write(name, "int text;")
    for soc, flags in (("910b", 0x940000), ("910_93", 0x940000), ("950", 0x9A0000)):
        empty.write(f"kernel/ascend{soc}/add/add.o", device_code(flags))
    library = empty.write("op_master_device/lib/libdevice.so", "")
    run(["cc", "-shared", "-nostdlib", empty / "tiling.c", "-o", library])
    data = library.read_bytes()
    library.write_bytes(data[:18] + bytes([183, 0]) + data[20:])  # aarch64
    table = '[tool.ops_build.project]\npreset = "default"\ninstall = true'
    empty.write("pyproject.toml", f'[project]\nname = "acme-ops"\nversion = "1"\n{table}')
    return empty


def test_whole_vendor_package_ships_without_its_scripts_and_with_no_finding(whole_package):
    tree = whole_package
    tree.build("--soc", "ascend950")
    assert tree.last["findings"] == []
    assert tree.json("inspect", tree.wheel)["findings"] == []
    vendor = "acme_ops/packages/vendors/acme"
    names = [name for name in members(tree.wheel) if name.endswith((".sh", ".info"))]
    assert names == [f"{vendor}/ascend950.info"]
    code = "import acme_ops, os; print(os.environ['ASCEND_CUSTOM_OPP_PATH'])"
    assert tree.python("-c", code).stdout.endswith(f"-tree/{vendor}\n")


def test_kernel_in_another_socs_folder_is_refused(whole_package):
    whole_package.write("kernel/ascend950/add/add.o", device_code(0x940000))
    assert "holds dav-2201 device code, but ascend950 needs" in whole_package.fails()


def test_whole_vendor_package_is_refused_under_white_space(whole_package, tmp_path):
    assert "white space" in whole_package.checkout(tmp_path / "my work").fails()
