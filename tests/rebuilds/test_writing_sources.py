"""Builds that write into the tree are kept and shared like any other, and nothing is lost."""

import pytest

from habits import INCLUDE, TEXT, TOP, word_operator
from trees import backdate, returning, script

HERE = "${CMAKE_SOURCE_DIR}"
FROM_SOURCES = "\ninclude_directories(. made ../common)" + INCLUDE
# Each makes a word.h in the tree from word.in.
WRITERS = {
    "configure_file": f"configure_file(../word.in {HERE}/word.h)",
    "file(WRITE)": f'file(READ ../word.in text)\nfile(WRITE {HERE}/word.h "${{text}}")',
    "custom command": f"""
        add_custom_command(OUTPUT {HERE}/word.h COMMAND cp {TOP}/word.in {HERE}/word.h)
        target_sources(a PRIVATE word.h)
    """,
    "Python, which lists the folder": f"execute_process(COMMAND python3 {HERE}/copy_word.py)",
    "into a new folder": f"file(GLOB all *)\nconfigure_file(../word.in {HERE}/made/word.h)",
    "beside the operator": f"configure_file(../word.in {TOP}/common/word.h)",
    "Make": f"execute_process(COMMAND make -C {HERE})",
}
IF_ABSENT = f"""
    if(NOT EXISTS {HERE}/word.h)
      configure_file(../word.in {HERE}/word.h)
    endif()
"""
MAKEFILE = "word.h: ../word.in\n\tcp ../word.in word.h\n"
COPY_WORD = """
    import shutil, sys
    shutil.copy(sys.path[0] + "/../word.in", sys.path[0] + "/word.h")
"""


@pytest.mark.parametrize("writer", WRITERS)
def test_header_written_into_the_tree_follows_its_source(solo, tmp_path, writer):
    word_operator(solo, WRITERS[writer] + FROM_SOURCES)
    solo.write("a/copy_word.py", COPY_WORD)
    solo.write("a/Makefile", MAKEFILE)
    other = solo.checkout(tmp_path / "other")
    for word in ("one", "two"):
        for checkout, status in ((solo, "built"), (other, "cached")):
            source = checkout.write("word.in", TEXT.format(word))
            if writer != "Make":  # a Makefile of the user's goes by the times
                backdate(source)
            assert checkout.build() == {"a": status}
            assert checkout.value("a") == word
            assert checkout.build() == {"a": "current"}


def test_library_written_into_the_package_is_shared(solo, tmp_path):
    solo.add("a", f"set_target_properties(a PROPERTIES LIBRARY_OUTPUT_DIRECTORY {HERE}/python/a)")
    for word in ("one", "two"):
        solo.write("a/a.c", returning(f'"{word}"'))
        solo.build()
        assert solo.build() == {"a": "current"}
    other = solo.checkout(tmp_path / "other")
    (other / "a/python/a/liba.so").unlink()
    assert other.build() == {"a": "cached"}
    assert other.value("a") == "two"


def test_link_into_the_build_folder_does_not_stop_keeping(solo):
    name = "compile_commands.json"
    solo.add("a", f"file(CREATE_LINK ${{CMAKE_BINARY_DIR}}/{name} {HERE}/{name} SYMBOLIC)")
    solo.build()
    assert solo.build() == {"a": "current"}


def test_library_of_a_target_that_is_not_built_stays(solo):
    mine = solo.write("prebuilt/libslow.so", "an hour's work")
    cmake = f"""
        add_library(slow SHARED EXCLUDE_FROM_ALL a.c)
        set_target_properties(slow PROPERTIES LIBRARY_OUTPUT_DIRECTORY {TOP}/prebuilt)
    """
    solo.add("a", cmake)
    solo.build()
    solo.build("--clean")
    assert mine.read_text() == "an hour's work"


def test_generated_file_becomes_a_source_when_its_rule_goes(solo):
    solo.write("word.in", TEXT.format("kept"))
    word_operator(solo, WRITERS["configure_file"] + FROM_SOURCES)
    solo.build()
    word_operator(solo, FROM_SOURCES)
    solo.build()
    assert solo.value("a") == "kept"
    solo.write("a/word.h", TEXT.format("edited"))
    solo.build()
    assert solo.value("a") == "edited"


def test_generated_file_that_the_user_edits_is_the_users(solo):
    solo.write("word.in", TEXT.format("generated"))
    word_operator(solo, IF_ABSENT + FROM_SOURCES)
    solo.build()
    solo.write("a/word.h", TEXT.format("mine"))
    solo.build()
    assert solo.value("a") == "mine"


def test_generated_file_stays_after_a_failure_or_a_kill(solo):
    solo.write("word.in", TEXT.format("one"))
    word_operator(solo, WRITERS["configure_file"] + FROM_SOURCES)
    solo.build()
    solo.add("a", "message(FATAL_ERROR stop)")
    solo.fails()
    assert (solo / "a/word.h").exists()

    pid = solo.root.parent / "pid"
    solo.add(
        "a", f"execute_process(COMMAND {script(pid.with_name('kill'), f'kill -9 `cat {pid}`')})"
    )
    solo.append("a/CMakeLists.txt", "execute_process(COMMAND sleep 600)")
    started = solo.start()
    pid.write_text(str(started.pid))
    assert started.wait(60) == -9
    solo.run("clean")
    assert (solo / "a/word.h").read_text().strip() == TEXT.format("one")


def test_source_that_the_build_patches_is_patched_once_and_follows_edits(solo):
    word_operator(solo, f"execute_process(COMMAND sed -i s/x/xx/ {HERE}/word.h)" + FROM_SOURCES)
    for word in ("x1", "x2"):
        solo.write("a/word.h", TEXT.format(word))
        assert [solo.build()["a"], solo.build()["a"]] == ["built", "current"]
        assert solo.value("a") == f"x{word}"


def test_operators_that_write_one_file_get_each_their_own(tree):
    for name in "ab":
        cmake = f"""
            file(WRITE {TOP}/common/word.h "#define WORD \\"{name}\\"")
            execute_process(COMMAND sleep 0.5)
            include_directories(../common)
        """
        tree.add(name, cmake)
        tree.write(f"{name}/{name}.c", returning("WORD", "#include <word.h>"))
    assert "in turn" in tree.run("-j", "2").stderr
    assert (tree.value("a"), tree.value("b")) == ("a", "b")


def test_operator_follows_what_another_writes_for_it(tree, tmp_path):
    tree.add("a", WRITERS["beside the operator"])
    tree.write("b/b.c", returning("WORD", '#include "../common/word.h"'))
    other = tree.checkout(tmp_path / "other")
    for word in ("one", "two"):
        tree.write("word.in", TEXT.format(word))
        tree.build("-j", "2")
        assert tree.value("b") == word
    other.write("word.in", TEXT.format("two"))
    assert other.build()["a"] == "cached"
    assert other.value("b") == "two"


def test_each_soc_of_an_operator_that_writes_its_sources_is_kept(solo):
    solo.write("word.in", TEXT.format("@AMCT_SOC@"))
    word_operator(solo, WRITERS["configure_file"] + FROM_SOURCES)
    solo.build("--soc", "ascend950,cpu")
    solo.build("--soc", "ascend950,cpu")
    assert {job["status"] for job in solo.last["operators"]} == {"current"}
    assert solo.value("a", env={"AMCT_OPS_SOC": "ascend950"}) == "ascend950"


def test_copy_of_the_tree_with_its_generated_files_is_served_and_stays_right(solo, tmp_path):
    word_operator(solo, WRITERS["Make"] + FROM_SOURCES)
    solo.write("a/Makefile", MAKEFILE)
    solo.write("word.in", TEXT.format("one"))
    solo.build()
    other = solo.checkout(tmp_path / "other")
    assert other.build() == {"a": "cached"}
    other.write("word.in", TEXT.format("two"))
    other.build()
    assert other.value("a") == "two"


def test_users_link_that_the_build_fails_to_make_stays(solo):
    word_operator(solo, f"execute_process(COMMAND ln -sT theirs {HERE}/made)" + FROM_SOURCES)
    solo.write("a/mine/word.h", TEXT.format("mine"))
    (solo / "a/made").symlink_to("mine")
    for _ in range(2):
        solo.build("--clean")
        assert solo.value("a") == "mine"


def test_file_that_is_made_only_if_absent_is_an_input_from_then_on(solo):
    solo.write("word.in", TEXT.format("first"))
    word_operator(solo, IF_ABSENT + FROM_SOURCES)
    solo.build()
    solo.write("word.in", TEXT.format("second"))
    solo.build("--clean")
    assert solo.value("a") == "first"
    (solo / "a/word.h").unlink()
    solo.build()
    assert solo.value("a") == "second"


LATE_CHANGES = {
    "a header that hides another": "cp new/word.h a/word.h",
    "a link": "ln -sfn new common",
    "a source that a glob finds": "cp new/word.c a/late_word.c",
}


@pytest.mark.parametrize("change", LATE_CHANGES)
def test_change_after_the_build_has_looked_is_seen_by_the_next_one(solo, change):
    after = script(solo / "after", f"cd {solo.root}; {LATE_CHANGES[change]}")
    cmake = f"""
        add_custom_command(TARGET a POST_BUILD COMMAND {after})
        file(GLOB late late_*.c)
        target_sources(a PRIVATE ${{late}})
    """
    solo.add("a", cmake + FROM_SOURCES)
    solo.write("a/a.c", "__attribute__((weak))" + returning("WORD"))
    for word in ("old", "new"):
        solo.write(f"{word}/word.h", TEXT.format(word))
    solo.write("new/word.c", returning('"new"'))
    (solo / "common").symlink_to("old")
    for word in ("old", "new"):
        solo.build()
        assert solo.value("a") == word
    assert solo.build() == {"a": "current"}


def test_temporary_folder_that_is_renamed_is_no_input(solo):
    work = 'd=$(mktemp -d); cp "$1" $d/x; mv $d $d.2; cat $d.2/x >"$2"; rm -r $d.2'
    command = f"{script(solo / 'generate', work)} {TOP}/word.in {HERE}/word.h"
    word_operator(solo, f"execute_process(COMMAND {command})" + FROM_SOURCES)
    solo.write("word.in", TEXT.format("one"))
    solo.build()
    assert solo.build() == {"a": "current"}
