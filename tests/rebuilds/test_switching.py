"""Switching back to a configuration builds nothing."""

import re

import pytest

from trees import empty_environment, returning


@pytest.fixture
def two_files(solo):
    solo.env["OPS_BUILD_CCACHE"] = "0"
    solo.write("a/other.c", "int other;")
    solo.append("a/CMakeLists.txt", "target_sources(a PRIVATE other.c)")
    return solo


@pytest.mark.parametrize("other", ["--debug", "-DTILE=1", "--soc=cpu", "--python", "CFLAGS"])
def test_switching_back_restores_the_result_and_takes_in_later_edits(two_files, tmp_path, other):
    two_files.build()
    if other == "CFLAGS":
        two_files.build(env={"CFLAGS": "-O1"})
    elif other == "--python":
        python = empty_environment(tmp_path / "venv")
        assert two_files.build("--python", python) == {"a": "built"}
    else:
        two_files.build(other)
    assert two_files.build() == {"a": "current" if other == "--soc=cpu" else "cached"}
    two_files.write("a/a.c", returning('"edited"'))
    two_files.assert_as_clean()
    assert two_files.value("a") == "edited"


def test_unnamed_operator_stays_in_the_wheel_after_switching_back(tree):
    tree.build()
    tree.build("--debug")
    assert tree.build("a") == {"a": "cached", "b": "cached"}


def test_debug_log_explains_each_decision(two_files):
    def told(*args):
        return two_files.run(*args, env={"OPS_BUILD_LOG": "debug"}).stderr

    assert "debug:" not in two_files.run().stderr
    assert "a (ascend910b): current" in told()
    two_files.append("a/a.c", "int one;")
    two_files.append("a/other.c", "int two;")
    said = told()
    assert "a/a.c changed" in said
    assert "a/other.c changed" in said
    assert re.search(r"incremental; stale tasks: .*a\.c\.o", said)
    two_files.append("a/CMakeLists.txt", "# edited")
    assert "the build is clean, as CMake read what has changed" in told()
    assert "is clean, as the definition of CMAKE_BUILD_TYPE changed" in told("--debug")
