"""The tree gets what plain CMake and Make would do to it, and the wheel is a fresh clone's."""

import json

import pytest

from habits import INCLUDE, TEXT, printed_by, word_operator
from trees import backdate, git, members, returning, script, wait_for

HERE = "${CMAKE_SOURCE_DIR}"
PACKAGE = f"{HERE}/python/a"
FROM_SOURCES = "\ninclude_directories(. dep)" + INCLUDE
OWN = {"a/__init__.py", "a/liba.so"}
UNPACK_ONCE = """
    if(NOT EXISTS {0}/done)
      execute_process(COMMAND cp -rT ${{CMAKE_SOURCE_DIR}}/packed {0})
      file(TOUCH {0}/done)
    endif()
"""
HEADER_FOR_THE_SOC = f"""
    configure_file(word.in word.tmp)
    add_custom_command(OUTPUT {HERE}/word.h COMMAND cp word.tmp {HERE}/word.h)
    target_sources(a PRIVATE word.h)
"""


@pytest.fixture(params=["traced", "cache = false"])
def either(request, solo):
    if request.param != "traced":
        solo.write("a/op.toml", request.param)
    return solo


def test_edit_in_an_unpacked_dependency_stays(either):
    either.write("a/packed/word.h", TEXT.format("theirs"))
    word_operator(either, UNPACK_ONCE.format(f"{HERE}/dep") + FROM_SOURCES)
    either.build()
    either.write("a/dep/word.h", TEXT.format("mine"))
    for args in ([], ["--clean"], ["--soc", "ascend950"]):
        either.build(*args)
        assert either.value("a") == "mine"


def test_another_socs_file_stays_in_the_tree_and_out_of_the_wheel(either):
    either.write("a/packed/table.txt", "")
    per_soc = f"file(WRITE {PACKAGE}/${{NPU_ARCH}}.json x)"
    either.add("a", UNPACK_ONCE.format(f"{PACKAGE}/dep") + per_soc)
    shared = {*OWN, "a/dep/table.txt", "a/dep/done"}
    for soc, arch in (("ascend910b", 2201), ("ascend950", 3510), ("ascend910b", 2201)):
        either.build("--soc", soc)
        assert either.files == {*shared, f"a/dav-{arch}.json"}
        either.run("clean")
    assert (either / "a/python/a/dav-3510.json").exists()


@pytest.mark.parametrize("how", ["edited", "tracked"])
def test_generated_file_that_the_user_has_taken_over_ships(solo, how):
    solo.add("a", f"file(WRITE {PACKAGE}/${{NPU_ARCH}}.json x)")
    solo.build()
    if how == "edited":
        solo.write("a/python/a/dav-2201.json", "mine")
    else:
        git(solo.root, "init")
        git(solo.root, "add", "a")
    solo.build("--soc", "ascend950")
    assert solo.files == {*OWN, "a/dav-2201.json", "a/dav-3510.json"}


def test_what_the_build_deletes_stays_deleted_also_from_the_cache(solo):
    line = "cd python/a; rm -rf k; mkdir k; touch k/{soc}"
    solo.write("a/op.toml", f'commands = ["{line}"]')
    for soc in ("ascend910b", "ascend950") * 2:
        status = solo.build("--soc", soc)["a"]
        assert solo.files == {*OWN, f"a/k/{soc}"}
        assert [path.name for path in (solo / "a/python/a/k").iterdir()] == [soc]
    assert status != "built"


def test_file_written_into_a_neighbours_package_is_each_socs_own(tree):
    tree.add("a", f"file(WRITE {HERE}/../b/python/b/soc.txt ${{AMCT_SOC}})")
    tree.build("--soc", "ascend950,cpu")
    for soc in ("ascend950", "cpu"):
        assert members(tree.wheel)[f"amct_ops/_socs/{soc}/b/soc.txt"] == soc.encode()


def test_declared_output_is_made_again_for_each_soc_even_after_clean(either):
    either.write("a/word.in", TEXT.format("@AMCT_SOC@"))
    word_operator(either, HEADER_FOR_THE_SOC + FROM_SOURCES)
    for soc in ("ascend950", "ascend910b"):
        either.build("--soc", soc)
        assert either.value("a") == soc
        either.run("clean")


def test_output_of_an_interrupted_build_is_not_taken_for_a_source(solo, tmp_path):
    solo.write("a/word.in", TEXT.format("@AMCT_SOC@"))
    pause = script(tmp_path / "pause", f"! mkdir {tmp_path}/paused || sleep 600")
    stall = f"add_custom_command(TARGET a PRE_LINK COMMAND {pause})"
    word_operator(solo, HEADER_FOR_THE_SOC + stall + FROM_SOURCES)
    started = solo.start("--soc", "ascend950")
    wait_for((tmp_path / "paused").exists)
    started.terminate()
    assert started.wait(60) == 143
    solo.build()
    assert solo.value("a") == "ascend910b"


def test_interrupted_build_leaves_no_byte_code_that_would_hide_an_edit(solo, tmp_path):
    pause = script(tmp_path / "pause", f"! mkdir {tmp_path}/paused || sleep 600")
    solo.write("a/show.py", "from word import WORD\nprint(WORD)")
    word_operator(
        solo, printed_by(f"python3 {HERE}/show.py") + f"\nexecute_process(COMMAND {pause})"
    )
    backdate(solo.write("a/word.py", "WORD = 'one'"))
    started = solo.start()
    wait_for((tmp_path / "paused").exists)
    started.terminate()
    assert started.wait(60) == 143
    backdate(solo.write("a/word.py", "WORD = 'two'"))
    solo.build()
    assert solo.value("a") == "two"


def test_checked_in_output_follows_what_its_rule_depends_on(solo):
    command = f"cp {HERE}/spec {HERE}/word.h"
    rule = f"add_custom_command(OUTPUT {HERE}/word.h DEPENDS spec COMMAND {command})"
    word_operator(solo, f"{rule}\ntarget_sources(a PRIVATE word.h)" + FROM_SOURCES)
    for name in ("spec", "word.h"):
        solo.write(f"a/{name}", TEXT.format("one"))
    solo.build()
    solo.write("a/spec", TEXT.format("two"))
    solo.build()
    assert solo.value("a") == "two"


def test_file_of_a_writer_in_the_background_ships_whole(either):
    late = script(either / "late", '(echo A=1; sleep 1; echo B=2) >"$1" 2>/dev/null &')
    either.add("a", f"add_custom_command(TARGET a POST_BUILD COMMAND {late} {PACKAGE}/table.py)")
    either.build()
    assert members(either.wheel)["amct_ops/a/table.py"] == b"A=1\nB=2\n"


def test_reading_a_neighbours_build_folder_is_refused(tree):
    tree.write("a/build/word.h", TEXT.format("stale"))
    tree.write("b/b.c", returning("WORD", '#include "../a/build/word.h"'))
    assert "b reads a/build/" in tree.fails()


def test_build_that_updates_a_submodule_settles(solo, tmp_path):
    solo.write("../dep/word.h", TEXT.format("theirs"))
    allow = ["-c", "protocol.file.allow=always"]
    update = f"git {' '.join(allow)} submodule update --init"
    word_operator(
        solo, f"execute_process(COMMAND {update} WORKING_DIRECTORY {HERE})" + FROM_SOURCES
    )
    for folder in (solo / "../dep", solo.root):
        git(folder, "init")
        git(folder, "add", ".")
        git(folder, "commit", "--message", "All")
    git(solo.root, *allow, "submodule", "add", solo / "../dep", "a/dep")
    git(solo.root, "submodule", "deinit", "--force", "a/dep")
    assert [solo.build()["a"] for _ in range(3)][-1] == "current"
    assert solo.value("a") == "theirs"


def test_commands_may_empty_the_build_folder_and_fill_a_packages(solo):
    (solo / "a/CMakeLists.txt").unlink()
    lines = [
        "rm -rf {build}; mkdir -p {build}/a/sub",
        "cc -shared -DARCH=0 a.c -o {build}/a/liba.so",
    ]
    lines.append("cc -shared -DARCH=1 -w a.c -o {build}/a/sub/libb.so")
    solo.write("a/op.toml", f"commands = {json.dumps(lines)}")
    assert [solo.build()["a"], solo.build()["a"]] == ["built", "current"]
    assert solo.files == {*OWN, "a/sub/libb.so"}


def test_folder_that_was_renamed_into_place_is_made_anew(solo):
    steps = f"cp -r {HERE}/packed fresh COMMAND mv fresh inc COMMAND touch stamp"
    rule = f"add_custom_command(OUTPUT stamp COMMAND {steps})\ntarget_sources(a PRIVATE stamp)"
    word_operator(solo, rule + "\ninclude_directories(${CMAKE_BINARY_DIR}/inc)" + INCLUDE)
    for word in ("one", "two"):
        solo.write("a/packed/word.h", TEXT.format(word))
        solo.build()
        assert solo.value("a") == word
