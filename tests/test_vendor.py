"""A small project in the shape of a CANN custom operator project."""

import pytest

from trees import device_code, run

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
