"""A wheel that builds in silence loads, and runs its own code."""

import shutil
import sysconfig

import pytest

from trees import codes, library, returning

WORD = "const char *word(void);"


def with_helper(tree, name, options=""):
    """Operator `name` gets its value from a libkernels.so of its own."""
    tree.write(f"{name}/k.c", f'const char *word(void) {{ return "{name}"; }}')
    tree.write(f"{name}/{name}.c", returning("word()", WORD))
    cmake = f"""
        add_library(kernels SHARED k.c)
        target_link_options(kernels PRIVATE {options})
        target_link_libraries({name} kernels)
    """
    tree.append(f"{name}/CMakeLists.txt", cmake)


@pytest.mark.parametrize("socs", ["cpu", "ascend950,cpu"])
def test_two_helpers_with_one_name_each_serve_their_own_operator(tree, socs):
    with_helper(tree, "a")
    with_helper(tree, "b")
    tree.build("--soc", socs)
    assert codes(tree) == []
    code = "from amct_ops import a, b; print(a.value(), b.value())"
    assert tree.python("-c", code).stdout == "a b\n"
    assert tree.json("inspect", tree.wheel)["findings"] == []


def test_two_helpers_with_one_name_and_versioned_symbols_are_refused(tree):
    with_helper(tree, "a", "-Wl,--default-symver")
    with_helper(tree, "b")
    assert "a and b have different libraries named libkernels.so" in tree.fails()


def test_source_that_is_left_off_the_list_is_told_on_every_build(solo):
    solo.write("a/a.c", returning("word()", WORD))
    for _ in range(2):
        solo.build()
        assert codes(solo) == ["undefined-symbol"]
        assert "liba.so needs word, which" in solo.last["findings"][0]["message"]


def test_symbols_that_every_python_has_are_not_told(solo):
    before = "double cos(double); void *PyList_New(long); double x;"
    solo.write("a/a.c", returning("cos(x) ? ARCH : PyList_New(0)", before))
    solo.build("--soc", "cpu")
    assert codes(solo) == []
    assert solo.value("a") == "cpu"


def test_prebuilt_libraries_of_the_tree_ship_and_stay_fresh(solo, tmp_path):
    def inner(text):
        source = f'const char *inner(void) {{ return "{text}"; }}'
        return library(solo, "third_party/libinner.so", source)

    outer = "const char *inner(void); const char *word(void) { return inner(); }"
    library(solo, "third_party/libascend_outer.so", outer, inner("one"))
    library(solo, "third_party/libascendcl.so")
    solo.write("a/a.c", returning("word()", WORD))
    cmake = """
        target_link_directories(a PRIVATE ${CMAKE_SOURCE_DIR}/../third_party)
        target_link_libraries(a ascend_outer)
        if(STUB)
          target_link_libraries(a -Wl,--no-as-needed ascendcl)
        endif()
    """
    solo.append("a/CMakeLists.txt", cmake)
    solo.build("-DSTUB=ON")
    assert "a/libascendcl.so" not in solo.files
    solo.build()
    assert codes(solo) == []
    inner("two")
    other = solo.checkout(tmp_path / "other/tree")
    other.build()
    shutil.rmtree(other / "third_party")
    assert other.value("a") == "two"


def test_helper_that_is_built_among_the_sources_ships_from_the_cache_too(solo, tmp_path):
    with_helper(solo, "a")
    place = "LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/lib"
    solo.append("a/CMakeLists.txt", f"set_target_properties(kernels PROPERTIES {place})")
    other = solo.checkout(tmp_path / "other/tree")
    solo.build()
    assert other.build() == {"a": "cached"}
    assert other.last["sha256"] == solo.last["sha256"]
    assert other.value("a") == "a"


def test_library_that_only_this_machine_has_is_told(solo):
    path = library(solo, "../lib/librare.so")
    solo.env["LD_LIBRARY_PATH"] = str(path.resolve().parent)
    library(solo, "a/python/a/libuser.so", "", path, "-lm")
    solo.build("--soc", "cpu")
    assert codes(solo) == ["system-library"]
    assert "libuser.so needs librare.so of this machine" in solo.last["findings"][0]["message"]


def test_old_module_that_hides_the_new_one_is_told(solo):
    old = f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    library(solo, "a/python/a/_native.abi3.so", "int new;")
    library(solo, "a/python/a/_native.cpython-38-x86_64-linux-gnu.so")
    solo.build()
    assert codes(solo) == []
    library(solo, f"a/python/a/{old}")
    solo.build()
    (finding,) = solo.last["findings"]
    assert finding["message"] == f"Python will import {old}, and never _native.abi3.so"
