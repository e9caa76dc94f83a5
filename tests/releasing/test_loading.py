"""A wheel that builds in silence loads, and runs its own code."""

import shutil
import sysconfig

import pytest

import standin
from trees import PACKAGE, codes, empty_environment, library, returning, run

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


def test_source_that_is_left_off_the_list_fails_every_build(solo):
    solo.write("a/a.c", returning("word()", WORD))
    for _ in range(2):
        assert "liba.so needs word, which nothing that it links defines" in solo.fails()
    loaders = [
        "def load(): ctypes.CDLL(glob.glob(__path__[0] + '/*.so')[0])",
        "ctypes.CDLL(__path__[0] + '/liba.so', mode=ctypes.RTLD_GLOBAL)",
    ]
    for loader in loaders:
        solo.write("a/python/a/__init__.py", f"import ctypes, glob\n{loader}")
        assert 'allow = ["undefined-symbol:liba.so"]' in solo.fails()


def test_undefined_symbol_only_warns_where_the_wheel_may_work(solo):
    solo.write("a/a.c", returning("word()", WORD))
    package = PACKAGE.format(name="a")
    doubts = {
        "nothing loads it": "",
        "it is optional": "import ctypes\ntry: ctypes.CDLL(__path__[0] + '/liba.so')\nexcept: pass",
        "it is bound late": package.replace('.so"))', '.so"), os.RTLD_LAZY)'),
        "a library comes first": f"import ctypes\nctypes.CDLL('libz.so.1', 256)\n{package}",
        "a package comes first": f"import some_framework\n{package}",
    }
    for doubt, text in doubts.items():
        solo.write("a/python/a/__init__.py", text)
        solo.build()
        assert codes(solo) == ["undefined-symbol"], doubt

    solo.write("a/python/a/__init__.py", package)
    solo.write("b/python/b/__init__.py", "")
    library(solo, "b/python/b/libword.so", "int word;")
    solo.append("a/a.c", "int aclrtSetDevice(int); int use(void) { return aclrtSetDevice(0); }")
    solo.build()
    assert codes(solo) == ["undefined-symbol"]


def test_library_that_the_wheel_can_never_find_is_refused(solo, tmp_path):
    python = empty_environment(tmp_path / "env")
    home = standin.make_toolkit(tmp_path / "Ascend")
    solo.env |= {"ASCEND_HOME_PATH": str(home), "OPS_BUILD_PYTHON": str(python)}
    # Its build needs the library only by name, so the file can move.
    path = library(solo, "../libvendor.so")
    library(solo, "a/python/a/libuser.so", "", path)
    solo.append("a/python/a/__init__.py", "ctypes.CDLL(__path__[0] + '/libuser.so')")

    def move(folder):
        folder.mkdir(parents=True, exist_ok=True)
        return path.rename(folder / path.name)

    places = {
        tmp_path / "env/lib": "the Python environment",
        home / "tools/extra/lib64": "set_env.sh does not put on LD_LIBRARY_PATH",
        solo / "third_party": "the tree, but not in the wheel",
    }
    for folder, said in places.items():
        path = move(folder)
        assert said in solo.fails()
    for folder, expected in {home / "devlib": ["not-found"], home / "lib64": []}.items():
        path = move(folder)
        solo.build()
        assert codes(solo) == expected


def test_library_with_no_soname_is_needed_by_name_and_ships_with_its_own_helper(solo, tmp_path):
    inner = library(solo, "third_party/deps/libinner.so", 'const char *inner = "inner";')
    source = "extern const char *inner; const char *word(void) { return inner; }"
    link = [
        "cc",
        "-shared",
        "-fPIC",
        solo.write("../v.c", source),
        inner,
        "-Wl,-rpath,$ORIGIN/deps",
    ]
    run([*link, "-o", solo / "third_party/libvendor.so"])
    solo.write("a/a.c", returning("word()", WORD))
    cmake = """
        target_link_options(a PRIVATE
          -Wl,--no-as-needed,${CMAKE_SOURCE_DIR}/../third_party/libvendor.so)
    """
    solo.append("a/CMakeLists.txt", cmake)
    other = solo.checkout(tmp_path / "other/tree")
    solo.build()
    assert codes(solo) == []
    shutil.rmtree(solo / "third_party")
    assert solo.value("a") == "inner"
    other.build()
    shutil.rmtree(other / "third_party")
    assert other.value("a") == "inner"


def test_installed_library_with_versions_ships_under_the_names_that_are_used(solo):
    with_helper(solo, "a")
    cmake = """
        set_target_properties(kernels PROPERTIES VERSION 2.4.1 SOVERSION 2)
        install(TARGETS a kernels DESTINATION .)
    """
    solo.append("a/CMakeLists.txt", cmake)
    solo.write("a/op.toml", "install = true")
    solo.build()
    assert solo.files == {"a/__init__.py", "a/liba.so", "a/libkernels.so.2"}
    assert solo.value("a") == "a"
    solo.append("a/python/a/__init__.py", "ctypes.CDLL(__path__[0] + '/libkernels.so')")
    solo.build()
    assert solo.value("a") == "a"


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

    (solo / "a/python/a/_native.abi3.so").unlink()
    cmake = 'add_library(_native MODULE n.c)\nset_target_properties(_native PROPERTIES PREFIX "")'
    solo.write("a/n.c", "int built;")
    solo.append("a/CMakeLists.txt", cmake)
    assert f"remove {old}, which was not built here" in solo.fails()
