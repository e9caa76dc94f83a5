"""Switching between configurations loses no work."""

import re

import pytest

from trees import empty_environment, returning


@pytest.fixture
def two_files(solo):
    solo.env["OPS_BUILD_CCACHE"] = "0"
    solo.write("a/other.c", "int other;")
    solo.append("a/CMakeLists.txt", "target_sources(a PRIVATE other.c)")
    return solo


def compiled(tree):
    log = (tree / "build/ascend910b/a/build.log").read_text()
    return re.findall(r"Building C object .*/(.*)\.o", log)


@pytest.mark.parametrize("other", ["--debug", "-DTILE=1", "--soc=cpu", "--python", "CFLAGS"])
def test_edit_after_switching_back_compiles_one_file(two_files, tmp_path, other):
    two_files.build()
    if other == "CFLAGS":
        two_files.build(env={"CFLAGS": "-O1"})
    elif other == "--python":
        python = empty_environment(tmp_path / "venv")
        assert two_files.build("--python", python) == {"a": "built"}
    else:
        two_files.build(other)
    two_files.build()
    two_files.write("a/a.c", returning('"edited"'))
    two_files.build()
    assert compiled(two_files) == ["a.c"]
    two_files.assert_as_clean()
    assert two_files.value("a") == "edited"


def test_folder_that_waited_takes_in_the_edits_made_meanwhile(two_files):
    two_files.build()
    two_files.write("a/a.c", returning('"edited"'))
    two_files.build("--debug")
    two_files.build()
    assert compiled(two_files) == ["a.c"]
    assert two_files.value("a") == "edited"


def test_unnamed_operator_stays_in_the_wheel_after_switching_back(tree):
    tree.build()
    tree.build("--debug")
    assert tree.build("a") == {"a": "cached", "b": "cached"}


def test_only_the_latest_folders_are_kept_and_clean_removes_them(solo):
    for number in range(6):
        solo.build(f"-DTILE={number}")
    caches = (solo / "build/ascend910b").glob("*/CMakeCache.txt")
    kept = {re.search(r"TILE:\w+=(\d)", path.read_text())[1] for path in caches}
    assert kept == {"2", "3", "4", "5"}
    solo.run("clean", "--soc", "ascend910b")
    assert not (solo / "build/ascend910b").exists()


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
    assert re.search(r"continues; to run again: .*a\.c\.o", said)
    two_files.append("a/CMakeLists.txt", "# edited")
    assert "starts afresh, as CMake read what has changed" in told()
    assert "the folder of its last configuration is kept" in told("--debug")
