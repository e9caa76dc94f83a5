"""What a build looked for and did not find counts too."""

import shutil
import sys

import pytest

from habits import (
    DEFINE,
    HEADER,
    TEXT,
    printed_by,
    word_operator,
)
from trees import backdate, returning, run, script

APPEARANCES = {
    "header that hides another": (
        "include_directories(../first ../common)",
        "first/sub/word.h",
        TEXT,
    ),
    "header beside the source": ("include_directories(../common)", "a/sub/word.h", TEXT),
    "optional include": (
        "include_directories(../common)\ninclude(../more.cmake OPTIONAL)",
        "more.cmake",
        "add_definitions(-DNEW)",
    ),
    "if(EXISTS)": (
        "include_directories(../common)\nif(EXISTS ${CMAKE_SOURCE_DIR}/../flag)\n"
        "add_definitions(-DNEW)\nendif()",
        "flag",
        "",
    ),
    "glob outside": (
        "include_directories(../common)\nfile(GLOB_RECURSE more ../extra/*.c)\nif(more)\n"
        "add_definitions(-DNEW)\nendif()",
        "extra/deep/x.c",
        "",
    ),
    "hidden header that hides another": (
        "include_directories(.gen ../common)",
        "a/.gen/sub/word.h",
        TEXT,
    ),
    "package on the prefix path": (
        "include_directories(../common)\n"
        "list(APPEND CMAKE_PREFIX_PATH ${CMAKE_SOURCE_DIR}/../first)\n"
        "find_package(Foo QUIET)",
        "first/lib/cmake/Foo/FooConfig.cmake",
        "add_definitions(-DNEW)",
    ),
    "library under a variable": (
        "include_directories(../common)\nfind_library(found x HINTS ENV X_HOME PATH_SUFFIXES lib)\n"
        "if(found)\nadd_definitions(-DNEW)\nendif()",
        "../../far/lib/libx.a",
        "",
    ),
    "package under a distant prefix": (
        "include_directories(../common)\nfind_package(Foo QUIET HINTS $ENV{X_HOME})",
        "../../far/lib/cmake/Foo/FooConfig.cmake",
        "add_definitions(-DNEW)",
    ),
    "header that is asked after": ("include_directories(../common)", "extra/asked.h", ""),
    "find_path": (
        "include_directories(../common)\n"
        "find_path(found x.h HINTS ${CMAKE_SOURCE_DIR}/../extra)\nif(found)\n"
        "add_definitions(-DNEW)\nendif()",
        "extra/x.h",
        "",
    ),
}


@pytest.mark.parametrize("what", APPEARANCES)
def test_file_that_appears_is_noticed(tree, what):
    cmake, name, text = APPEARANCES[what]
    tree.add("a", cmake)
    tree.env["X_HOME"] = str(tree.root.parents[1] / "far")
    tree.write("first/sub/unrelated.h", "")
    tree.write(
        "common/sub/word.h", '#ifdef NEW\n#define WORD "new"\n#else\n#define WORD "old"\n#endif'
    )
    asking = '#if __has_include("../extra/asked.h")\n#define NEW\n#endif\n'
    tree.write("a/a.c", returning("WORD", asking + '#include "sub/word.h"'))
    tree.build("a")
    assert tree.build("a")["a"] == "current"
    backdate(tree.write(name, text.format("new")))
    tree.build("a")
    assert tree.value("a") == "new"
    (tree / name).unlink()
    tree.build("a")
    assert tree.value("a") == "old"


def test_program_that_comes_earlier_on_the_path_is_noticed(solo, tmp_path):
    word_operator(solo, printed_by("say_word"))
    for word in ("one", "two"):
        script(tmp_path / word / "say_word", f"echo {word}")
        solo.env["PATH"] = f"{tmp_path / word}:{solo.env['PATH']}"
        solo.build()
        assert solo.value("a") == word
    script(tmp_path / "unrelated/other", "")
    assert solo.build(env={"PATH": f"{tmp_path}/unrelated:{solo.env['PATH']}"}) == {"a": "current"}


def test_package_beside_a_new_folder_of_the_path_is_noticed(solo, tmp_path):
    word_operator(solo, "set(word old)\nfind_package(Foo QUIET)" + DEFINE)
    solo.write(tmp_path / "sdk/lib/cmake/Foo/FooConfig.cmake", "set(word new)")
    solo.build()
    solo.build(env={"PATH": f"{solo.env['PATH']}:{tmp_path}/sdk/bin"})
    assert solo.value("a") == "new"


def test_python_package_that_is_installed_later_mends_a_failure(solo, tmp_path):
    solo.env["PYTHONPATH"] = str(tmp_path / "site")
    command = 'python3 -c "import words" OUTPUT_FILE word.h'
    word_operator(solo, f"execute_process(COMMAND {command})" + HEADER)
    solo.fails()
    solo.write(tmp_path / "site/words.py", f"print('{TEXT.format('found')}')")
    solo.build()
    assert solo.value("a") == "found"


def test_installing_the_wheel_does_not_make_it_stale(solo, tmp_path):
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"])
    python = tmp_path / "env/bin/python"
    # Any other package counts for a script that searches them all.
    solo.write("a/word.py", "import pkgutil\nprint(any(pkgutil.iter_modules()))")
    word_operator(solo, printed_by("python3 ${CMAKE_SOURCE_DIR}/word.py"))
    solo.build("--python", python)
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    shutil.unpack_archive(solo.wheel, site, "zip")
    assert solo.build("--python", python) == {"a": "current"}
    solo.write(site / "other.py", "")
    assert solo.build("--python", python) == {"a": "built"}
