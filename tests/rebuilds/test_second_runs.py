"""A build runs a second time only to be safe or untraced. It says so, and keeps the first log."""

import shutil

import pytest

from habits import TEXT, generated_by, word_operator
from trees import REPOSITORY

FIRST_LOG = "build/ascend910b/a/build.first.log"
# The name is computed, so only running CMake shows that the module is needed.
HIDDEN_INCLUDE = "set(name Amct)\ninclude(${name}Ops)"


@pytest.fixture
def count_runs(solo, tmp_path):
    solo.write("a/op.toml", f'commands = ["echo >> {tmp_path}/runs"]')
    return lambda: len((tmp_path / "runs").read_text())


@pytest.mark.parametrize("text", ["# This does not use AmctOps.", "include(AmctOps)"])
def test_what_the_cmake_files_show_needs_no_second_run(solo, count_runs, text):
    solo.write("a/cmake/more.cmake", text)
    solo.append("a/CMakeLists.txt", "include(${CMAKE_CURRENT_SOURCE_DIR}/cmake/more.cmake)")
    assert "runs again" not in solo.run().stderr
    assert count_runs() == 1


def test_work_around_is_announced_and_remembered(solo, count_runs):
    solo.append("a/CMakeLists.txt", HIDDEN_INCLUDE)
    said = solo.run().stderr
    assert "runs again from an empty folder, as it includes AmctOps" in said
    assert FIRST_LOG in said
    assert "could not find requested file" in (solo / FIRST_LOG).read_text()
    assert count_runs() == 2

    (solo / "build/ascend910b/a/CMakeCache.txt").unlink()  # so that the next build is clean
    solo.append("a/a.c", "int more;")
    assert "runs again" not in solo.run().stderr
    assert count_runs() == 3
    assert not (solo / FIRST_LOG).exists()


def test_untraced_run_is_announced(solo):
    cmake = "add_executable(generate generate.c)\n"
    cmake += "target_link_options(generate PRIVATE -fsanitize=address)\n"
    word_operator(solo, cmake + generated_by("generate > word.h"))
    solo.write("a/generate.c", 'int puts(); int main() { puts("#define WORD \\"checked\\""); }')
    assert "runs again without the tracer, as generate cannot be traced" in solo.run().stderr
    assert "generate" in (solo / FIRST_LOG).read_text()
    assert solo.value("a") == "checked"
    assert "generate cannot be traced" in solo.run("--dry-run").stdout


def test_failed_build_does_not_run_again(solo, count_runs):
    solo.append("a/a.c", "#error no")
    assert "runs again" not in solo.fails()
    assert count_runs() == 1


@pytest.mark.parametrize("folder", ["${CMAKE_BINARY_DIR}", "${CMAKE_SOURCE_DIR}/first"])
def test_generator_that_starts_to_write_a_header_is_noticed(solo, folder):
    """The compile has only probed for that header, so no rule and no input of its has changed."""
    cmake = f"""
        add_custom_command(OUTPUT stamp COMMAND touch stamp
          COMMAND sh ${{CMAKE_SOURCE_DIR}}/generate.sh {folder})
        add_custom_target(generate DEPENDS stamp)
        add_dependencies(a generate)
        target_include_directories(a PRIVATE {folder} fallback)
    """
    word_operator(solo, cmake, "#include <word.h>")
    solo.write("a/first/unrelated.h", "")
    solo.write("a/fallback/word.h", TEXT.format("fallback"))
    solo.write("a/generate.sh", "true")
    solo.build()
    solo.write("a/generate.sh", f"echo '{TEXT.format('generated')}' > $1/word.h")
    solo.build()
    assert solo.value("a") == "generated"


def test_current_operator_is_built_again_when_another_writes_its_input(tree):
    tree.write("both.txt", "old")
    tree.write("b/op.toml", 'commands = ["cp ../both.txt build/copy && rm build/copy"]')
    tree.build()
    tree.write("a/op.toml", 'commands = ["echo new > ../both.txt"]')
    said = tree.run().stderr
    assert "building a, b in turn" in said
    assert (tree / FIRST_LOG).exists()


def test_another_release_of_the_tool_uses_no_result_of_this_one(solo, tmp_path):
    release = tmp_path / "release"
    shutil.copytree(REPOSITORY / "tools/amct_build", release / "tools/amct_build")
    shutil.copytree(REPOSITORY / "amct_ops", release / "amct_ops")
    solo.env["PYTHONPATH"] = str(release / "tools")
    solo.append("a/python/a/__init__.py", "from . import absent")
    assert "a.absent, which is not in the wheel" in solo.fails()

    # This release reads Python files differently. No part of the build's code has changed.
    reader = release / "tools/amct_build/wheel/python_source.py"
    reader.write_text(reader.read_text() + "\n\n_Reader.read = lambda self: Source()\n")
    assert solo.build() == {"a": "built"}
    assert solo.last["operators"][0]["reason"] == "ops_build changed"
