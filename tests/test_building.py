"""Operators' own builds: the ones that fail, and the ones with habits."""

import json
import shutil

import pytest

from trees import returning, script


def test_configure_failure_shows_its_reason_and_log(tree):
    tree.build()
    tree.append("a/CMakeLists.txt", 'message(STATUS "no libfoo here")\nmessage(FATAL_ERROR stop)')
    error = tree.fails()
    assert "a failed to configure for ascend910b" in error
    assert "no libfoo here" in error
    assert "log: build/ascend910b/a/build.log" in error


def test_compile_error_is_the_compilers_own_and_not_retried(tree):
    tree.write("a/a.c", "int broken = ;")
    error = tree.fails()
    assert "\n    a/a.c:1:14: error: expected expression" in error
    assert not (tree / "build/ascend910b/a/build.first.log").exists()


@pytest.mark.parametrize("ccache", ["0", "1"])
def test_missing_header_is_named_as_the_source_names_it(tree, ccache):
    tree.write("a/a.c", '#include "../../../common/x.h"')
    error = tree.fails(env={"OPS_BUILD_CCACHE": ccache})
    assert "a/a.c:1:10: fatal error: ../../../common/x.h: No such file" in error
    assert '#include "../../../common/x.h"' in error


def test_first_error_is_shown_among_many_lines(tree):
    lines = [*['#warning "noise"'] * 50, "int first = ;", *["int later = ;"] * 50]
    tree.write("a/a.c", "\n".join(lines))
    error = tree.fails()
    assert "int first" in error
    assert len(error.splitlines()) < 60


def test_gbk_output_is_shown_and_logged_raw(tree, tmp_path):
    message = "错误: 找不到文件".encode("gbk")
    tree.write("../message", message + b"\n\xff\x1b]0;title\x07\n")
    body = f'case "$*" in *a.c) cat {tree.root}/../message; exit 1;; esac; exec cc "$@"'
    error = tree.fails(env={"CC": str(script(tmp_path / "cc", body))})
    assert "错误: 找不到文件" in error
    assert "\x1b" not in error
    assert message in (tree / "build/ascend910b/a/build.log").read_bytes()


def test_package_without_a_library_fails(tree):
    tree.write(
        "a/CMakeLists.txt", "project(a C)\nadd_library(a STATIC a.c)\nadd_definitions(-DARCH=0)"
    )
    assert "a has a Python package, but its build made no library" in tree.fails()


def test_renamed_and_deleted_files_leave_the_wheel(tree):
    tree.write("a/python/a/old.py", "")
    tree.build()
    (tree / "a/python/a/old.py").unlink()
    tree.append("a/CMakeLists.txt", "set_target_properties(a PROPERTIES OUTPUT_NAME new)")
    tree.write("a/python/a/__init__.py", "")
    tree.build()
    assert {name for name in tree.files if name[0] == "a"} == {"a/__init__.py", "a/libnew.so"}
    staged = {path.name for path in (tree / "staging/amct_ops/a").iterdir()}
    assert staged == {"__init__.py", "libnew.so"}


MAKE_ONLY = {
    "calls $(MAKE)": "add_custom_target(sub ALL COMMAND $(MAKE) --version)",
    "links a file that no rule declares": """
        add_library(part STATIC ../b/b.c)
        target_compile_definitions(part PRIVATE ARCH=0 value=other)
        add_custom_target(copy COMMAND cp libpart.a libcopy.a DEPENDS part)
        add_dependencies(a copy)
        target_link_libraries(a ${CMAKE_BINARY_DIR}/libcopy.a)
    """,
}


@pytest.mark.parametrize("habit", MAKE_ONLY)
def test_make_takes_over_from_ninja_and_is_remembered(tree, habit):
    tree.env["CMAKE_GENERATOR"] = "Ninja"
    tree.add("a", MAKE_ONLY[habit])
    tree.build()
    assert tree.value("a") == "dav-2201"
    tree.write("a/a.c", returning('"edited"'))
    tree.build()
    assert tree.value("a") == "edited"
    assert "ninja" not in (tree / "build/ascend910b/a/build.log").read_text()


@pytest.mark.parametrize(
    "first_line",
    [
        "cmake_minimum_required(VERSION 3.4)",
        "cmake_minimum_required(VERSION 3.4)\ncmake_policy(SET CMP0037 OLD)",
        "",
    ],
)
def test_project_for_an_old_cmake_builds(tree, first_line):
    rest = (tree / "a/CMakeLists.txt").read_text().partition("\n")[2]
    tree.write("a/CMakeLists.txt", f"{first_line}\n{rest}")
    tree.build()
    assert tree.build()["a"] == "current"
    assert tree.value("a") == "dav-2201"


@pytest.mark.parametrize(
    "choice",
    [
        "set(CMAKE_C_COMPILER {cc})\nproject(a C)",
        "project(a NONE)\nset(CMAKE_C_COMPILER {cc})\nenable_language(C)",
        "set(ENV{{CC}} {cc})\nproject(a C)",
    ],
)
def test_operators_own_compiler_is_used_and_watched(tree, tmp_path, choice):
    compiler = script(tmp_path / "mycc", 'exec cc -DWHO=\'"mine"\' "$@"')
    tree.write("a/a.c", returning("WHO"))
    tree.write("a/CMakeLists.txt", choice.format(cc=compiler) + "\nadd_library(a SHARED a.c)")
    tree.build()
    assert tree.value("a") == "mine"
    script(compiler, 'exec cc -DWHO=\'"also"\' "$@"')
    tree.build()
    assert tree.value("a") == "also"


@pytest.mark.parametrize(
    "habit",
    [
        "set_target_properties(a PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/build)",
        "add_custom_command(TARGET a POST_BUILD COMMAND cp liba.so ${CMAKE_SOURCE_DIR}/build/)",
    ],
)
def test_operator_may_insist_on_its_own_build_folder(tree, habit):
    tree.add("a", habit)
    tree.build("b")
    (tree / "a/build").mkdir()
    shutil.copy(tree / "staging/amct_ops/b/libb.so", tree / "a/build/libleftover.so")
    tree.build("--soc", "ascend910b,ascend950")
    assert tree.value("a", env={"AMCT_OPS_SOC": "ascend910b"}) == "dav-2201"
    assert tree.value("a", env={"AMCT_OPS_SOC": "ascend950"}) == "dav-3510"
    assert not any("leftover" in name for name in tree.files)
    assert tree.build()["a"] == "current"
    assert tree.value("a") == "dav-2201"


@pytest.mark.parametrize(
    "habit",
    [
        "configure_file(arch.in ${CMAKE_SOURCE_DIR}/arch.h)\n"
        "target_compile_options(a PRIVATE -include ${CMAKE_SOURCE_DIR}/arch.h)",
        "add_custom_command(TARGET a POST_BUILD COMMAND cp liba.so ${CMAKE_SOURCE_DIR}/python/a)",
        "set_target_properties(a PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/python/a)",
    ],
)
def test_operator_that_writes_into_its_sources_is_right_for_each_soc(tree, habit):
    tree.add("a", habit + "\nconfigure_file(name.in ${CMAKE_SOURCE_DIR}/python/a/name.py)")
    tree.write("a/arch.in", '#undef ARCH\n#define ARCH "@NPU_ARCH@"')
    tree.write("a/name.in", 'def value(): return "@AMCT_SOC@"')
    code = "from amct_ops.a import name, value; print(name.value(), value())"
    for socs in ("ascend950", "ascend910b,ascend950", "ascend910b,ascend950"):
        tree.build("a", "--soc", socs, "-j", "2")
        for soc, arch in (("ascend950", "dav-3510"), ("ascend910b", "dav-2201")):
            if soc in socs:
                assert (
                    tree.python("-c", code, env={"AMCT_OPS_SOC": soc}).stdout == f"{soc} {arch}\n"
                )


@pytest.mark.parametrize(
    "habit",
    [
        "target_compile_options(a PRIVATE -I../include)",
        "include_directories(${CMAKE_BINARY_DIR}/../../a/include)",
        "include_directories(include)\ntarget_link_libraries(a -Wl,--version-script=../v.map)",
        "include_directories(.)\nexecute_process(COMMAND cp ../include/word.h ../python/a/)\n"
        "include_directories(python/a)",
    ],
)
@pytest.mark.parametrize("settings", ["", "cache = false"])
def test_paths_from_the_build_folder_lead_where_they_did_under_the_script(tree, habit, settings):
    tree.add("a", habit)
    tree.write("a/op.toml", settings)
    tree.write("a/v.map", "{ global: value; local: *; };")
    tree.write("a/a.c", returning("WORD", "#include <word.h>"))
    for word in ("one", "two"):
        tree.write("a/include/word.h", f'#define WORD "{word}"')
        tree.build("a")
        assert tree.value("a") == word
    tree.run("clean")
    assert not (tree / "build/ascend910b").exists()
    assert (tree / "a/include/word.h").exists()


def test_script_that_climbs_from_the_build_folder_finds_the_sources(solo):
    solo.write("a/copy.sh", "cp ../../common/word.h .")
    cmake = "execute_process(COMMAND sh ${CMAKE_SOURCE_DIR}/copy.sh)"
    solo.add("a", cmake + "\ninclude_directories(${CMAKE_BINARY_DIR})")
    solo.write("a/a.c", returning("WORD", "#include <word.h>"))
    for word in ("one", "two"):
        solo.write("common/word.h", f'#define WORD "{word}"')
        solo.build()
        assert solo.value("a") == word
    assert solo.build() == {"a": "current"}


def test_library_in_a_sub_folder_ships_when_none_is_at_the_top(tree):
    tree.add("a", "set_target_properties(a PROPERTIES LIBRARY_OUTPUT_DIRECTORY lib VERSION 1.2)")
    tree.build()
    assert tree.value("a") == "dav-2201"


def test_failure_stops_the_rest_unless_asked_to_keep_going(tree):
    tree.add("c")
    for name in "ab":
        tree.write(f"{name}/{name}.c", f"#error {name} is broken")
    assert tree.build("-j1", check=False) == {"a": "failed", "b": "skipped", "c": "skipped"}
    assert tree.build("-j1", "--keep-going", check=False) == {
        "a": "failed",
        "b": "failed",
        "c": "built",
    }
    assert "a is broken" in tree.last["error"]
    assert "b is broken" in tree.last["error"]
    assert tree.last["wheel"] is None
    assert not (tree / "dist").exists()


def test_debug_build_is_unoptimised_and_apart_from_release(tree):
    tree.write(
        "a/a.c",
        returning(
            "HOW", '#ifdef __OPTIMIZE__\n#define HOW "fast"\n#else\n#define HOW "plain"\n#endif'
        ),
    )
    tree.build("--debug")
    assert tree.value("a") == "plain"
    assert b".debug_info" in (tree / "staging/amct_ops/a/liba.so").read_bytes()
    tree.build()
    assert tree.value("a") == "fast"


def test_tree_has_one_compilation_database_even_from_the_cache(tree, tmp_path):
    tree.build()
    other = tree.checkout(tmp_path / "another place")
    assert set(other.build().values()) == {"cached"}
    entries = json.loads((other / "build/compile_commands.json").read_text())
    assert [entry["file"] for entry in entries] == [str(other / "a/a.c"), str(other / "b/b.c")]
    assert '-DARCH="dav-2201"' in entries[0]["arguments"]
    assert str(other / "a/a.c") in entries[0]["arguments"]


def test_unused_definition_is_reported_but_not_a_nested_projects(solo):
    solo.write("inner/CMakeLists.txt", "cmake_minimum_required(VERSION 3.16)\nproject(inner NONE)")
    nested = "${CMAKE_COMMAND} -S ${CMAKE_SOURCE_DIR}/../inner -B inner -DFAST=${FAST}"
    solo.write("inner/op.toml", 'socs = ["cpu"]')
    solo.add("a", f"execute_process(COMMAND {nested} WORKING_DIRECTORY ${{CMAKE_BINARY_DIR}})")
    assert "the definition" not in solo.run("-D", "FAST=1").stderr
    said = solo.run("-D", "FAST=1", "-D", "SLWO=1").stderr
    assert "the definition SLWO" in said
    assert "the definition FAST" not in said
