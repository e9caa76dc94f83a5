"""A variable counts if a script of the build names it."""

import pytest

import standin
from habits import DEFINE, HEADER, TEXT, TOP, generated_by, printed_by, word_operator
from trees import returning


@pytest.mark.parametrize("reference", ["$ENV{WORD}", "$ENV{W${rest}}"])
def test_variables_that_cmake_files_name_are_watched(tree, reference):
    tree.add("a", f'set(rest ORD)\nset(word "{reference}")' + DEFINE)
    tree.write("a/a.c", returning("WORD"))
    for word in ("one", "two"):
        tree.build("a", env={"WORD": word})
        assert tree.value("a") == word
    assert tree.build("a", env={"WORD": "two"})["a"] == "current"


def test_toolkits_own_use_of_path_does_not_count(tree, tmp_path):
    home = standin.make_toolkit(tmp_path / "Ascend")
    (home / "tools.cmake").write_text("set(where $ENV{PATH} $ENV{HOME} $ENV{KNOB})")
    tree.add("a", "include($ENV{ASCEND_HOME_PATH}/tools.cmake)")
    tree.env["ASCEND_HOME_PATH"] = str(home)
    tree.build("a")
    assert tree.build("a", env={"PATH": f"{tree.env['PATH']}:/more"})["a"] == "current"
    assert tree.build("a", env={"KNOB": "1"})["a"] == "built"


# The CMake code, and a file with its text.
READERS = {
    "Python generator": (
        generated_by(f"python3 {TOP}/reader"),
        """import os; open("word.h", "w").write('#define WORD "%s"' % os.getenv("SECRET_WORD"))""",
    ),
    "name in two parts": (
        printed_by(f"python3 {TOP}/reader"),
        "import os; print(os.environ['SECRET_' + 'word'.upper()])",
    ),
    "shell script": (printed_by(f"sh {TOP}/reader"), "echo $SECRET_WORD"),
    "Makefile": (printed_by(f"make -sf {TOP}/reader"), "all:\n\t@echo $(SECRET_WORD)\n"),
    "template": (
        "configure_file(../reader.h word.h)" + HEADER,
        TEXT.format("$ENV{SECRET_WORD}"),
    ),
    "program that is built": (
        "add_executable(reader ../program.c)\n" + generated_by("reader > word.h"),
        "#include <stdio.h>\n#include <stdlib.h>\n"
        'int main(void) { printf("#define WORD \\"%s\\"", getenv("SECRET_WORD")); }',
    ),
}


@pytest.mark.parametrize("reader", READERS)
def test_variable_that_a_script_names_is_an_input_and_never_stored(solo, tmp_path, reader):
    cmake, text = READERS[reader]
    word_operator(solo, cmake)
    for name in ("reader", "reader.h", "program.c"):
        solo.write(name, text)
    solo.build(env={"SECRET_WORD": "first-secret"})
    assert "$SECRET_WORD changed" in solo.run("--dry-run").stdout
    solo.build(env={"SECRET_WORD": "other-secret"})
    assert solo.value("a") == "other-secret"
    entries = list(tmp_path.glob("cache/ops_build/*/*/*/entry"))
    assert entries
    for record in (*entries, solo / "build/ascend910b/a/.state"):
        assert b"-secret" not in record.read_bytes()


def test_variable_that_no_script_names_counts_once_it_is_listed(solo):
    word_operator(solo, printed_by('sh -c "printenv `echo X_DROW | rev`"'))
    solo.write("a/op.toml", 'env = ["WORD_X"]')
    for word in ("one", "two"):
        solo.build(env={"WORD_X": word})
        assert solo.value("a") == word


def test_hint_for_find_package_is_an_input(solo, tmp_path):
    word_operator(solo, "set(word none)\nfind_package(Foo QUIET)" + DEFINE)
    solo.write(tmp_path / "foo/FooConfig.cmake", "set(word found)")
    solo.build()
    solo.build(env={"Foo_ROOT": str(tmp_path / "foo")})
    assert solo.value("a") == "found"


def test_variables_of_terminals_and_ci_runs_do_not_count(solo):
    word_operator(solo, 'set(folder x CACHE PATH "")\n' + printed_by('python3 -c "print(1)"'))
    solo.build()
    names = ["TERM", "COLUMNS", "SSH_TTY", "SSH_CONNECTION", "GITHUB_RUN_ID", "CI_JOB_ID", "USER"]
    others = {"LANG": "C", "LC_ALL": "C.UTF-8", "PATH": f"{solo.env['PATH']}:/more"}
    assert solo.build(env=dict.fromkeys(names, "7") | others) == {"a": "current"}
