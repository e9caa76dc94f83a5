"""A precompiled header makes compiles faster, and changes nothing else.

A few small headers stand in for torch's, except in the last test.
"""

import shutil

import pytest

from trees import empty_environment, link, returning, run

HEADERS = {
    "ATen/ATen.h": "#pragma once\n#include <ATen/inner.h>\n#include <cstddef>",
    "ATen/inner.h": """
        #pragma once
        #ifndef WORD
        #define WORD "torch"
        #endif
        inline const char *word() { return WORD; }
        inline const char *place() { return __FILE__; }
    """,
    "torch/library.h": "#pragma once\n#define LIBRARY 1",
}
CMAKE = """
    cmake_minimum_required(VERSION 3.18)
    project(NAME CXX)
    include(AmctOps)
    amct_find_python_package(torch torch)
    add_library(NAME SHARED op.cpp)
    target_include_directories(NAME PRIVATE include ${CMAKE_BINARY_DIR}/made)
    target_include_directories(NAME SYSTEM PRIVATE ${torch}/include)
"""
START = "#include <ATen/ATen.h>\n#include <torch/library.h>\n"
MAKING = "precompiling torch's headers"


def source(start=START, value="word()"):
    return returning(value, f'{start}\nextern "C" const char *value();\nauto kept = place;')


def add(tree, name):
    tree.add(name)
    tree.write(f"{name}/CMakeLists.txt", CMAKE.replace("NAME", name))
    tree.write(f"{name}/op.cpp", source())


@pytest.fixture
def torch(tmp_path, empty):
    """The folder of its headers."""
    python = empty_environment(tmp_path / "venv")
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    empty.write(site / "torch/__init__.py", "")
    for name, text in HEADERS.items():
        empty.write(site / "torch/include" / name, text)
    empty.env["OPS_BUILD_PYTHON"] = str(python)
    return site / "torch/include"


@pytest.fixture
def one(empty, torch):
    add(empty, "a")
    return empty


@pytest.fixture
def warm(one):
    """`one`, after the edit that has its header made."""
    edit(one)
    return one


def edit(tree, *args):
    assert MAKING not in tree.run(*args).stderr
    tree.append("a/op.cpp", "int edited = 1;")
    assert MAKING in tree.run(*args).stderr
    assert was_precompiled(tree)


def was_precompiled(tree, name="a", soc="ascend910b"):
    """Whether the compiler was spared a header that it could not do without."""
    folder = tree / f"build/{soc}/{name}"
    if (folder / "build.ninja").exists():
        return "ATen/inner.h" not in run(["ninja", "-t", "deps"], cwd=folder).stdout
    return "ATen/inner.h" not in (folder / f"CMakeFiles/{name}.dir/op.cpp.o.d").read_text()


def assert_as_without(tree, *args):
    tree.build(*args)
    kept = tree.last["sha256"]
    tree.build(*args, "--clean", env={"OPS_BUILD_PRECOMPILE": "0"})
    assert not was_precompiled(tree)
    assert tree.last["sha256"] == kept


@pytest.mark.parametrize("ccache", [pytest.param("1", marks=pytest.mark.needs("ccache")), "0"])
@pytest.mark.parametrize("args", [[], ["--debug"]], ids=["release", "debug"])
@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_edit_gets_a_header_and_the_same_wheel(one, ccache, args, generator):
    one.env |= {"OPS_BUILD_CCACHE": ccache, "CMAKE_GENERATOR": generator}
    edit(one, *args)
    assert_as_without(one, *args)


def test_header_is_made_once_for_operators_socs_and_checkouts(empty, torch, tmp_path):
    for name in "abc":
        add(empty, name)
    empty.append("b/CMakeLists.txt", "target_compile_definitions(b PRIVATE TILE=64)")
    assert empty.run("-j1", "--soc", "ascend950,cpu").stderr.count(MAKING) == 1
    assert all(was_precompiled(empty, name, soc) for name in "abc" for soc in ("ascend950", "cpu"))

    other = empty.checkout(tmp_path / "elsewhere/deeper/tree")
    assert MAKING not in other.run("--only", "a").stderr
    assert was_precompiled(other)


def test_operators_built_side_by_side_wait_for_one_header(empty, torch):
    for name in "abcdef":
        add(empty, name)
    assert empty.run("-j2").stderr.count(MAKING) == 1
    assert all(was_precompiled(empty, name) for name in "abcdef")


def test_changed_header_of_torch_is_noticed(warm, torch):
    inner = torch / "ATen/inner.h"
    inner.write_text(inner.read_text().replace('"torch"', '"patch"'))
    assert warm.build() == {"a": "built"}
    assert warm.value("a") == "patch"


def test_new_header_that_hides_one_of_torchs_is_used(warm):
    own = HEADERS["ATen/inner.h"].replace('"torch"', '"own"')
    warm.write("a/include/ATen/other.h", "")
    warm.build()
    assert was_precompiled(warm)
    warm.write("a/include/ATen/inner.h", own)
    assert warm.build() == {"a": "built"}
    assert warm.value("a") == "own"


def test_header_that_the_build_generates_may_hide_one_too(warm):
    warm.write("a/own.h", HEADERS["ATen/inner.h"].replace('"torch"', '"generated"'))
    cmake = """
        add_custom_command(OUTPUT made/ATen/inner.h
          COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/own.h made/ATen/inner.h)
        target_sources(a PRIVATE made/ATen/inner.h)
    """
    warm.append("a/CMakeLists.txt", cmake)
    warm.build()
    assert warm.value("a") == "generated"


@pytest.mark.parametrize(
    ("start", "header", "is_precompiled", "value"),
    [
        (f"// one\n/* two\n*/ {START}", "", True, "torch"),
        ('#include "own.h"', f"#pragma once\n{START}", True, "torch"),
        ('#include "own.h"', f"#ifndef OWN_H\n#define OWN_H\n{START}#endif", True, "torch"),
        (f"{START}#include <vector>", "", True, "torch"),
        (f'#define WORD "early"\n{START}', "", False, "early"),
        (f'#include "own.h"\n{START}', '#define WORD "early"', False, "early"),
        (f'// \\\n#include <ATen/ATen.h>\n#define WORD "early"\n{START}', "", False, "early"),
    ],
    ids=["comments", "own header", "guard", "more after", "macro", "macro in header", "continued"],
)
def test_header_holds_only_what_the_source_starts_with(warm, start, header, is_precompiled, value):
    warm.write("a/own.h", header)
    warm.write("a/op.cpp", source(start))
    warm.build()
    assert (was_precompiled(warm), warm.value("a")) == (is_precompiled, value)


def test_definition_that_the_header_was_made_without_still_counts(warm):
    warm.append("a/CMakeLists.txt", 'target_compile_definitions(a PRIVATE WORD="defined")')
    warm.build()
    assert warm.value("a") == "defined"


@pytest.mark.parametrize("flag", ["-fno-math-errno", "-flto", "-g3", "-include cstdio"])
def test_other_flags_get_no_such_header(warm, flag):
    warm.build(env={"CXXFLAGS": flag})
    assert not was_precompiled(warm)


def test_damaged_header_is_made_again(warm, tmp_path):
    (binary,) = (tmp_path / "cache").rglob("*.gch")
    binary.write_text("damaged")
    warm.append("a/op.cpp", "int again = 1;")
    assert MAKING in warm.run().stderr
    assert was_precompiled(warm)


@pytest.mark.parametrize("setting", ["precompile = false", 'cache_size = "500M"'])
def test_no_header_is_made_if_it_is_unwanted_or_has_no_room(one, tmp_path, setting):
    one.write("pyproject.toml", f"[tool.ops_build]\n{setting}")
    one.build()
    one.append("a/op.cpp", "int edited = 1;")
    one.build()
    assert not was_precompiled(one)
    assert not list((tmp_path / "cache").rglob("*.gch"))


def test_warning_that_a_header_turned_off_stays_off(one, torch):
    one.append(torch / "ATen/inner.h", '#pragma GCC diagnostic ignored "-Wunused-variable"')
    one.append("a/CMakeLists.txt", "target_compile_options(a PRIVATE -Wall -Werror)")
    one.build()
    one.append("a/op.cpp", "void f() { int unused; }")
    assert one.build() == {"a": "built"}


@pytest.mark.slow
def test_scaffold_gets_the_same_wheel_from_real_precompiled_headers(empty):
    empty.run("new", "scaled")
    empty.build("--soc", "cpu")
    empty.append("scaled/op_extension/ops.cpp", "int edited = 1;")
    assert MAKING in empty.run("--soc", "cpu").stderr
    (depends,) = (empty / "build").rglob("ops.cpp.o.d")
    assert "TensorImpl.h" not in depends.read_text()

    precompiled = empty.wheel.read_bytes()
    empty.build("--soc", "cpu", "--clean")
    assert "TensorImpl.h" in depends.read_text()
    assert empty.wheel.read_bytes() == precompiled
    shutil.rmtree(empty.env["XDG_CACHE_HOME"])  # hundreds of megabytes


@pytest.mark.needs("ccache")
def test_header_is_made_where_the_compiler_is_a_link_to_ccache(one, tmp_path):
    link(tmp_path / "links/c++", shutil.which("ccache"))
    one.env["PATH"] = f"{tmp_path}/links:{one.env['PATH']}"
    edit(one)
