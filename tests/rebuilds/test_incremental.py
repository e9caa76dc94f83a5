"""An incremental build is as safe as a clean one, whatever the rules leave out."""

import pytest

from habits import DEFINE, HEADER, TEXT, TOP, generated_by, log_of, word_operator
from trees import backdate, link, returning, run, script, wait_for


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_second_run_compiles_only_what_changed(tree, generator):
    tree.env["CMAKE_GENERATOR"] = generator
    tree.add("a", "target_sources(a PRIVATE other.c)")
    tree.write("a/other.c", "int other;")
    tree.write("a/word.h", '#define WORD "one"')
    tree.write("a/a.c", returning("WORD", '#include "word.h"'))
    tree.build()
    assert tree.build() == {"a": "current", "b": "current"}

    tree.write("a/word.h", "#error not yet")
    tree.fails()
    tree.fails()
    assert "other.c.o" not in log_of(tree)
    backdate(tree.write("a/word.h", '#define WORD "two"'))
    assert tree.build() == {"a": "built", "b": "current"}
    assert tree.value("a") == "two"
    assert "a.c.o" in log_of(tree)
    assert "other.c.o" not in log_of(tree)
    assert "Configuring" not in log_of(tree)


def test_damaged_library_is_not_built_upon(tree):
    tree.add("a", "add_library(other SHARED other.c)")
    tree.write("a/other.c", "int other;")
    tree.build("a")
    with (tree / "build/ascend910b/a/libother.so").open("ab") as stream:
        stream.write(b"damage")
    tree.append("a/a.c", "int more;")
    assert tree.assert_as_clean("a")["a"] == "built"


def test_header_that_a_trial_compile_read_is_not_left_to_make(tree):
    check = "include(CheckSymbolExists)\ncheck_symbol_exists(FAST ${CMAKE_SOURCE_DIR}/config.h has)"
    check += '\ncheck_c_source_compiles("/** No pattern. */ int main(void) {}" compiles)'
    tree.add("a", "include(CheckCSourceCompiles)\n" + check + "\nset(word <${has}>)" + DEFINE)
    tree.write("a/a.c", returning("WORD", '#include "config.h"'))
    for text, word in (("", "<>"), ("#define FAST 1", "<1>")):
        tree.write("a/config.h", text)
        tree.build("a")
        assert tree.value("a") == word


def test_edit_during_the_build_is_not_lost(tree, tmp_path):
    source = tree / "a/a.c"
    body = f"""
        cc "$@" || exit
        case "$*" in *-shared*) sed -i s/first/later/ {source}; sleep 0.2;; esac
    """
    tree.env["CC"] = str(script(tmp_path / "cc", body))
    tree.write("a/a.c", returning('"first"'))
    tree.build("a")
    assert tree.value("a") == "first"
    tree.build("a")
    assert tree.value("a") == "later"
    assert tree.build("a")["a"] == "current"


@pytest.fixture(params=["Unix Makefiles", "Ninja"])
def either_generator(request, solo):
    solo.env["CMAKE_GENERATOR"] = request.param
    return solo


PART = 'const char *part(void) {{ return "<{}>"; }}'
# Each uses part.c, and none says so.
INCOMPLETE_RULES = {
    "archive linked by a flag": """
        add_library(part STATIC part.c)
        target_compile_options(part PRIVATE -fPIC)
        add_dependencies(a part)
        target_link_libraries(a -L. -Wl,--whole-archive,-lpart,--no-whole-archive)
    """,
    "object embedded after the link": """
        add_library(part OBJECT part.c)
        add_dependencies(a part)
        add_custom_command(TARGET a POST_BUILD
          COMMAND objcopy --add-section .part=$<TARGET_OBJECTS:part> liba.so)
    """,
    "second output of a custom command": """
        add_custom_command(OUTPUT stamp.h COMMAND touch stamp.h
          COMMAND cc -fPIC -c ${CMAKE_SOURCE_DIR}/part.c -o part.o)
        target_sources(a PRIVATE stamp.h)
        target_link_options(a PRIVATE part.o)
    """,
    "file that is added to": """
        add_custom_command(OUTPUT all.c COMMAND cat ${CMAKE_SOURCE_DIR}/part.c >> all.c)
        target_sources(a PRIVATE all.c)
    """,
}


@pytest.mark.parametrize("rule", INCOMPLETE_RULES)
def test_all_that_depends_on_an_edit_is_made_again(either_generator, rule):
    tree = either_generator
    tree.add("a", INCOMPLETE_RULES[rule])
    tree.write("a/part.c", PART.format("one"))
    tree.build()
    backdate(tree.write("a/part.c", PART.format("two")))
    tree.build()
    assert "Configuring" not in log_of(tree)
    assert b"<two>" in (tree / "staging/amct_ops/a/liba.so").read_bytes()
    tree.assert_as_clean()


def test_generator_is_not_run_again_for_an_edit_that_it_does_not_read(either_generator):
    tree = either_generator
    cmake = generated_by(f"python3 {TOP}/generate.py") + "\ntarget_sources(a PRIVATE part.c)"
    word_operator(tree, cmake)
    tree.write("generate.py", f"open('word.h', 'w').write('{TEXT.format('one')}')")
    for word in ("one", "two"):
        tree.write("a/part.c", PART.format(word))
        tree.build()
    assert "part.c.o" in log_of(tree)
    assert "word.h" not in log_of(tree)
    assert "a.c.o" not in log_of(tree)


@pytest.mark.parametrize(
    "command",
    [
        "echo more >> notes",
        "mkdir fresh && echo once > notes",
        "test -e late.txt && echo late > notes || echo early > notes",
    ],
)
def test_target_that_runs_every_time_does_not_meet_its_last_run(either_generator, command):
    tree = either_generator
    cmake = f"""
        add_custom_target(always COMMAND {command})
        add_dependencies(a always)
        add_custom_command(TARGET a POST_BUILD COMMAND objcopy --add-section .notes=notes liba.so)
        add_custom_command(OUTPUT late.txt COMMAND touch late.txt)
        add_custom_target(late ALL DEPENDS late.txt)
        add_dependencies(late a)
    """
    tree.add("a", cmake)
    tree.build()
    tree.append("a/a.c", "int more;")
    tree.assert_as_clean()


@pytest.mark.parametrize(
    "command", ["cmake -Dword=meddled .", "make clean", "truncate -s0 compile_commands.json"]
)
def test_folder_that_someone_else_worked_in_gets_a_clean_build(solo, tmp_path, command):
    word_operator(solo, 'set(word plain CACHE STRING "")' + DEFINE)
    solo.build()
    run(command.split(), cwd=solo / "build/ascend910b/a", env=solo.env)
    solo.append("a/a.c", "int more;")
    solo.build()
    assert "Configuring" in log_of(solo)
    assert solo.value("a") == "plain"


def test_failed_command_of_a_configure_is_tried_again(solo, tmp_path):
    """It fails for a reason that no file shows, as for a busy device."""
    flag = tmp_path / "flag"
    busy = script(tmp_path / "busy", f"rmdir {flag} && exit 1; echo '{TEXT.format('free')}'")
    word_operator(solo, f"execute_process(COMMAND {busy} OUTPUT_FILE word.h)" + HEADER)
    flag.mkdir()
    solo.fails()
    solo.build()
    assert solo.value("a") == "free"


@pytest.mark.parametrize(
    "action",
    [
        "echo '#define WORD \"new\"' > first/word.h",
        "ln -sfn two sdk",
        "mv sdk/word.h sdk/old.h; cp two/word.h sdk/",
    ],
)
def test_input_that_changes_during_the_build_is_not_kept(solo, tmp_path, action):
    """The compiler waits while this test makes the change, as a user at work would."""
    asked, done = tmp_path / "asked", tmp_path / "done"
    body = f"""
        cc "$@" || exit
        case "$*" in *-c*/a.c) echo >>{asked}; until grep -q . {done}; do sleep 0.01; done;; esac
    """
    solo.env["CC"] = str(script(tmp_path / "cc", body))
    word_operator(solo, "include_directories(../first ../sdk)", "#include <word.h>")
    solo.write("first/unrelated.h", "")
    solo.write("one/word.h", TEXT.format("old"))
    solo.write("two/word.h", TEXT.format("new"))
    link(solo / "sdk", "one")
    started = solo.start()
    try:
        wait_for(asked.exists)
        run(["sh", "-c", action], cwd=solo.root)
    finally:
        done.write_text("go")
    assert started.wait(60) == 0
    assert solo.value("a") == "old"
    solo.build()
    assert solo.value("a") == "new"
