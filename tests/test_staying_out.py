"""What plain CMake and Make build, the tool builds: a project sees nothing of ours."""

import sysconfig

import pytest

import standin
from habits import DEFINE, TOP, log_of, word_operator
from standin.test_ascendc_library import ASC_FATBIN, KERNEL, LIBRARY
from trees import returning, script

TORCH = f"{sysconfig.get_path('platlib')}/torch"
# Each builds with plain CMake and Make, and leaves an operator whose value is its arch.
HABITS = {
    "reuses a target's options": """
        target_compile_options(a PRIVATE -DWIDTH=5)
        get_target_property(options a COMPILE_OPTIONS)
        add_custom_command(OUTPUT part.o
          COMMAND cc ${options} $<TARGET_PROPERTY:a,COMPILE_OPTIONS> -c ${CMAKE_SOURCE_DIR}/part.c)
        target_sources(a PRIVATE part.o)
    """,
    "loads a copy of its new library": f"""
        add_library(part SHARED part.c)
        target_link_libraries(a -Wl,--no-as-needed part {TORCH}/lib/libc10.so)
        add_custom_command(TARGET a POST_BUILD COMMAND mkdir -p deep/er COMMAND cp liba.so deep/er
          COMMAND python3 -c "import ctypes; ctypes.CDLL('deep/er/liba.so')" VERBATIM)
    """,
    "links with ld itself": """
        set(CMAKE_C_CREATE_SHARED_LIBRARY "ld -shared <OBJECTS> -o <TARGET>")
    """,
    "has its own link launcher": """
        set_property(DIRECTORY PROPERTY RULE_LAUNCH_LINK "${CMAKE_COMMAND} -E time")
    """,
    "sets up ccache itself": """
        find_program(CCACHE ccache)
        if(CCACHE)
          set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE ${CCACHE})
        endif()
    """,
    "takes its module path for one folder": """
        list(APPEND CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR}/cmake)
        include(${CMAKE_MODULE_PATH}/empty.cmake)
    """,
    "includes our module from another file": "include(cmake/ours.cmake)",
    "embeds an archive that Make builds first": """
        add_library(part STATIC part.c)
        add_dependencies(a part)
        target_compile_options(a PRIVATE "SHELL:-include ${CMAKE_SOURCE_DIR}/embed.h")
    """,
    "has a target that is never built": "add_custom_target(format COMMAND git clang-format)",
    "leaves a daemon running": """
        add_custom_target(daemon ALL COMMAND sh -c "setsid sleep 600 >/dev/null 2>&1 &" VERBATIM)
    """,
}


@pytest.mark.parametrize("habit", HABITS)
def test_habit_builds_and_is_kept(either_way, habit):
    tree = either_way
    tree.add("a", HABITS[habit])
    tree.write("a/part.c", "int part;")
    tree.write("a/embed.h", r'asm(".data\n.incbin \"libpart.a\"\n.text");')
    tree.write("a/cmake/empty.cmake", "")
    tree.write("a/cmake/ours.cmake", "include(AmctOps)")
    tree.build(timeout=120)
    assert tree.value("a", env={"LD_LIBRARY_PATH": f"{TORCH}/lib"}) == "dav-2201"
    assert tree.build() == {"a": "current"}


def test_project_sees_no_launcher_option_or_runpath_of_ours(solo):
    cmake = """
        get_directory_property(options COMPILE_OPTIONS)
        get_directory_property(launcher RULE_LAUNCH_LINK)
        set(word "<${options}${launcher}${CMAKE_C_COMPILER_LAUNCHER}${CMAKE_C_FLAGS}")
        string(APPEND word "${CMAKE_BUILD_WITH_INSTALL_RPATH}${CMAKE_PROJECT_INCLUDE_BEFORE}")
        string(APPEND word "${CMAKE_MODULE_PATH}>${CMAKE_GENERATOR}")
        install(TARGETS a DESTINATION .)
    """
    word_operator(solo, cmake + DEFINE)
    solo.write("a/op.toml", "install = true")
    solo.build()
    assert solo.value("a") == "<>Unix Makefiles"


def test_installed_library_keeps_its_way_to_torch(solo):
    cmake = f"target_link_libraries(a -Wl,--no-as-needed {TORCH}/lib/libc10.so)"
    solo.add("a", cmake + "\ninstall(TARGETS a DESTINATION lib)")
    solo.write("a/op.toml", "install = true")
    solo.write("a/python/a/__init__.py", "")
    solo.build()
    (binary,) = solo.json("inspect", solo.wheel)["binaries"]
    assert binary["path"] == "amct_ops/a/lib/liba.so"
    assert binary["runpath"] == ["$ORIGIN", "$ORIGIN/../../../torch/lib"]


def test_users_own_project_include_is_obeyed(solo):
    word_operator(solo, DEFINE)
    before = solo.write("before.cmake", "set(word included)")
    solo.build("-D", f"CMAKE_PROJECT_INCLUDE_BEFORE={before}")
    assert solo.value("a") == "included"


def test_projects_own_module_may_choose_the_compiler(solo, tmp_path):
    compiler = script(tmp_path / "cc", 'exec cc -DWHO=\'"chosen"\' "$@"')
    solo.write("cmake/Modules/Compiler.cmake", f"set(CMAKE_C_COMPILER {compiler})")
    cmake = f"""
        cmake_minimum_required(VERSION 3.16)
        include({TOP}/cmake/Modules/Compiler.cmake)
        project(a C)
        add_library(a SHARED a.c)
    """
    solo.write("a/CMakeLists.txt", cmake)
    solo.write("a/a.c", returning("WHO"))
    solo.build()
    assert solo.value("a") == "chosen"


@pytest.mark.parametrize("version", ["8.1.RC1", "9.0.0"])
def test_older_ascendc_library_builds_with_no_setting(either_way, tmp_path, version):
    tree, calls = either_way, tmp_path / "calls"
    home = standin.make_toolkit(tmp_path / "Ascend", version)
    tree.env |= {"ASCEND_HOME_PATH": str(home), "STANDIN_LOG": str(calls)}
    ccache_log = tree.write(tmp_path / "ccache.log", "")
    tree.env["CCACHE_LOGFILE"] = str(ccache_log)
    tree.write("a/CMakeLists.txt", LIBRARY)
    tree.write("a/kernel.cpp", KERNEL)
    opening = "ctypes.CDLL(os.path.dirname(__file__) + '/libk.so').answer"
    tree.write("a/python/a/__init__.py", f"import ctypes, os\nvalue = {opening}")
    for number in "78":
        tree.write("a/value.h", f"#define VALUE {number}")
        tree.build()
        assert tree.value("a") == number
    assert tree.json("inspect", tree.wheel)["archs"] == ["dav-2201"]
    assert "/bisheng " not in ccache_log.read_text()

    calls.unlink()
    assert tree.build() == {"a": "current"}
    assert tree.checkout(tmp_path / "other").build() == {"a": "cached"}
    assert not calls.exists()


def test_fatbin_that_ld_links_builds(solo):
    solo.write("k/CMakeLists.txt", ASC_FATBIN)
    solo.write("k/kernel.cpp", 'extern "C" __global__ __aicore__ void fill(GM_ADDR out) {}')
    assert solo.build("--soc", "ascend950")["k"] == "built"
    assert "Built target k" in log_of(solo, "k", "ascend950")


@pytest.fixture
def with_fragment(tree):
    root = "cmake_minimum_required(VERSION 3.16)\nproject(all C)\nadd_subdirectory(b)"
    tree.write("CMakeLists.txt", root)
    tree.write("b/CMakeLists.txt", "# The root has the project().\nadd_vendor_operator(b)")
    return tree


def test_fragment_of_the_root_project_is_refused_with_an_op_toml_that_works(with_fragment):
    tree = with_fragment
    function = "function(add_vendor_operator)\nendfunction()"
    tree.write("CMakeLists.txt", f"project(all C)\n{function}\nadd_subdirectory(b)")
    tree.append("b/CMakeLists.txt", "\nadd_library(b SHARED b.c)\nadd_definitions(-DARCH=0)")
    tree.write("b/b.c", returning('"whole"'))
    error = tree.fails()
    assert "b/CMakeLists.txt has no project()" in error
    draft = [line for line in error.splitlines() if line.startswith("    ")]
    tree.write("b/op.toml", "\n".join(draft))
    tree.build()
    assert tree.value("b") == "whole"


def test_without_a_root_project_there_are_no_fragments(with_fragment):
    (with_fragment / "CMakeLists.txt").unlink()
    assert "b failed to configure" in with_fragment.fails()
