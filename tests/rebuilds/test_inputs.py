"""Whatever a build read is watched: an edit to it is never missed, here or in the cache."""

import os

import pytest

from habits import (
    DEFINE,
    HEADER,
    INCLUDE,
    TEXT,
    TOP,
    generated_by,
    printed_by,
    word_operator,
)
from trees import backdate, git, link, returning, run, script


@pytest.mark.parametrize("cmake", ["", "include(CheckIPOSupported)\ncheck_ipo_supported()"])
def test_what_no_build_reads_needs_no_compiler(tree, cmake):
    tree.add("a", cmake)
    tree.build()
    tree.append("a/python/a/__init__.py", "def value(): return 'python'")
    tree.write("a/tests/test_a.py", "")
    tree.write("a/tests/golden.json", "[]")
    tree.write("a/README.md", "")
    os.utime(tree / "a/a.c")
    assert tree.build()["a"] == "current"
    assert tree.value("a") == "python"


def test_reasons_are_given_before_and_during_a_build(tree):
    tree.build()
    tree.append("a/a.c", "int more;")
    before = tree.outputs()
    lines = tree.run("--dry-run").stdout.splitlines()
    assert lines == ["a  ascend910b  would build: a/a.c changed", "b  ascend910b  would keep"]
    assert tree.outputs() == before
    assert "a: building, as a/a.c changed" in tree.run("-v").stderr
    assert "$CFLAGS changed" in tree.run("--dry-run", env={"CFLAGS": "-O1"}).stdout
    assert "the definition of X changed" in tree.run("--dry-run", "-DX=1").stdout


# For each way to read something: the CMake code, the file that it reads, and that file's text.
READS = {
    "header beside the operator": (
        "include_directories(../common)" + INCLUDE,
        "common/word.h",
        TEXT,
    ),
    "header outside the tree": ("include_directories(../../lib)" + INCLUDE, "../lib/word.h", TEXT),
    "hidden header": ("include_directories(.config)" + INCLUDE, "a/.config/word.h", TEXT),
    "CMake file outside": ("include(../../word.cmake)" + DEFINE, "../word.cmake", "set(word {})"),
    "file(READ) outside": ("file(READ ../../word.txt word)" + DEFINE, "../word.txt", "{}"),
    "file(STRINGS) of Python": (
        "file(STRINGS python/a/v.py word)" + DEFINE,
        "a/python/a/v.py",
        "{}",
    ),
    "configure_file": ("configure_file(../../word.in word.h)" + HEADER, "../word.in", TEXT),
    "file(COPY)": ("file(COPY ../common/ DESTINATION .)" + HEADER, "common/word.h", TEXT),
    "script that imports the package": (
        'execute_process(COMMAND python3 -Bc "import v" OUTPUT_VARIABLE word\n'
        "  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/python/a)" + DEFINE,
        "a/python/a/v.py",
        "print(end='{}')",
    ),
    "generator of a custom command": (
        "add_custom_command(OUTPUT word.h COMMAND python3 ${CMAKE_SOURCE_DIR}/../gen.py > word.h)\n"
        "target_sources(a PRIVATE word.h)" + HEADER,
        "gen.py",
        f"print('{TEXT}')",
    ),
    "header in build/": ("include_directories(../build/deps)" + INCLUDE, "build/deps/word.h", TEXT),
    "header in <op>/build/": ("include_directories(build)" + INCLUDE, "a/build/word.h", TEXT),
    "path from the build folder": (
        "target_compile_options(a PRIVATE -I../../common)" + INCLUDE,
        "common/word.h",
        TEXT,
    ),
    "pattern in a custom command": (
        "add_custom_command(OUTPUT word.h COMMAND cat ${CMAKE_SOURCE_DIR}/../common/*.h > word.h)\n"
        "target_sources(a PRIVATE word.h)" + HEADER,
        "common/word.h",
        TEXT,
    ),
    "trial compile": (
        "include(CheckSymbolExists)\nset(CMAKE_REQUIRED_INCLUDES ${CMAKE_SOURCE_DIR}/../common)\n"
        "foreach(name one two new)\ncheck_symbol_exists(${name} word.h has_${name})\n"
        "if(has_${name})\nset(word ${name})\nendif()\nendforeach()" + DEFINE,
        "common/word.h",
        "#define {} 1",
    ),
    "installed Python package": (
        'execute_process(COMMAND python3 -Bc "import words" OUTPUT_VARIABLE word)' + DEFINE,
        "site/words.py",
        "print(end='{}')",
    ),
    "module that a generator imports": (
        generated_by(f"python3 {TOP}/scripts/import_word.py"),
        "scripts/words.py",
        f"TEXT = '{TEXT}'",
    ),
    "file that a generator opens": (
        generated_by(f"python3 {TOP}/scripts/open_word.py"),
        "specs/word.txt",
        TEXT,
    ),
    "file that a shell script sources": (
        printed_by(f"sh {TOP}/scripts/source_word.sh"),
        "scripts/.settings/word.sh",
        "word={}",
    ),
    "script that is made executable first": (
        f"execute_process(COMMAND chmod +x {TOP}/say.sh)\n" + printed_by(f"{TOP}/say.sh"),
        "say.sh",
        "#!/bin/sh\necho {}",
    ),
    "tool on the path": (
        printed_by("${CMAKE_COMMAND} -E env LC_ALL=C say_word"),
        "bin/word.txt",
        "{}",
    ),
    "header of a compile in a custom command": (
        generated_by(f"cc -E -dM -include {TOP}/common/word.h -xc /dev/null | grep WORD > word.h"),
        "common/word.h",
        TEXT,
    ),
    "header of a generator that is built": (
        "add_executable(generate ../scripts/generate.c)\n" + generated_by("generate > word.h"),
        "common/word.h",
        TEXT,
    ),
    "path in a generator expression": (
        generated_by(
            f"${{CMAKE_COMMAND}} -E copy $<$<CONFIG:Release>:{TOP}/specs/word.txt> word.h"
        ),
        "specs/word.txt",
        TEXT,
    ),
    "file that a CMake script reads": (
        generated_by(f"${{CMAKE_COMMAND}} -P {TOP}/scripts/copy_word.cmake"),
        "specs/word.txt",
        TEXT,
    ),
    "file that Make reads": (
        generated_by(f"${{CMAKE_COMMAND}} -E chdir . make -f {TOP}/scripts/Makefile TOP={TOP}"),
        "specs/word.txt",
        TEXT,
    ),
    "file of a nested project": (
        "include(ExternalProject)\n"
        f"ExternalProject_Add(inner SOURCE_DIR {TOP}/scripts/inner BINARY_DIR inner\n"
        '  INSTALL_COMMAND "")\n'
        "add_dependencies(a inner)\ninclude_directories(${CMAKE_BINARY_DIR}/inner)" + INCLUDE,
        "specs/word.txt",
        TEXT,
    ),
    "file of FetchContent": (
        f"include(FetchContent)\nFetchContent_Declare(inner SOURCE_DIR {TOP}/scripts/inner)\n"
        "FetchContent_MakeAvailable(inner)\ninclude_directories(${inner_BINARY_DIR})" + INCLUDE,
        "specs/word.txt",
        TEXT,
    ),
    "pkg-config": (
        printed_by(f"pkg-config --modversion {TOP}/specs/word.pc"),
        "specs/word.pc",
        "Name: word\nDescription: A word\nVersion: {}",
    ),
    "system header under -MMD": (
        "target_compile_options(a PRIVATE -MMD)\ninclude_directories(SYSTEM ../common)" + INCLUDE,
        "common/word.h",
        TEXT,
    ),
    "header behind a precompiled one": (
        "target_precompile_headers(a PRIVATE ../scripts/all.h)",
        "common/word.h",
        TEXT,
    ),
    "the project's own CMake module": (
        "set(CMAKE_MODULE_PATH ${CMAKE_SOURCE_DIR}/../cmake/Modules)\ninclude(Word)" + DEFINE,
        "VERSION",
        "{}",
    ),
    "the assembler's .include": (
        "include_directories(../common)\n"
        f'target_compile_options(a PRIVATE "SHELL:-include {TOP}/scripts/include.h")',
        "common/word.inc",
        '.ascii "{}"',
    ),
    "an .incbin of a computed name": (
        f'add_compile_definitions(FOLDER="{TOP}/specs")\n'
        f'target_compile_options(a PRIVATE "SHELL:-include {TOP}/scripts/incbin.h")',
        "specs/word.txt",
        "{}",
    ),
}
ASSEMBLED = r"""
    asm(".data\nword:\n{}\n.byte 0\n.text");
    extern const char word[] __attribute__((visibility("hidden")));
    #define WORD word
"""
HELPERS = {
    "scripts/import_word.py": "import words\nopen('word.h', 'w').write(words.TEXT)",
    "scripts/open_word.py": """
        import shutil, sys
        shutil.copy(sys.path[0] + "/../specs/word.txt", "word.h")
    """,
    "scripts/source_word.sh": '. "${0%/*}/.settings/word.sh"; echo $word',
    "scripts/generate.c": """
        #include <stdio.h>
        #include "../common/word.h"
        int main(void) { puts("#define WORD \\"" WORD "\\""); }
    """,
    "scripts/copy_word.cmake": "configure_file(${CMAKE_CURRENT_LIST_DIR}/../specs/word.txt word.h)",
    "scripts/Makefile": "all:\n\tcp $(TOP)/specs/word.txt word.h\n",
    "scripts/inner/CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.16)
        project(inner NONE)
        configure_file(../../specs/word.txt word.h)
    """,
    "scripts/all.h": '#include "../common/word.h"',
    "scripts/include.h": ASSEMBLED.format(r".include \"word.inc\""),
    "scripts/incbin.h": ASSEMBLED.format(r'.incbin \"" FOLDER "/word.txt\"'),
    "cmake/Modules/Word.cmake": "file(READ ${CMAKE_CURRENT_LIST_DIR}/../../VERSION word)",
}


@pytest.mark.needs("pkg-config")
@pytest.mark.parametrize("way", READS)
def test_whatever_was_read_is_an_input_here_and_in_the_cache(either_way, tmp_path, way):
    tree = either_way
    cmake, name, text = READS[way]

    def say(where, word):
        where.env["PYTHONPATH"] = str(where / "site")
        where.env["PATH"] = f"{where / 'bin'}:{os.environ['PATH']}"
        backdate(where.write(name, text.format(word)))

    word_operator(tree, cmake)
    for helper, code in HELPERS.items():
        tree.write(helper, code)
    script(tree / "bin/say_word", 'cat "${0%/*}/word.txt"')
    say(tree, "one")
    tree.build()
    assert tree.build() == {"a": "current"}
    # Another checkout, beside which the first stays as it is.
    other = tree.checkout(tmp_path / "elsewhere/tree")
    say(other, "one")
    assert other.build() == {"a": "cached"}
    say(other, "two")
    other.build()
    assert other.value("a") == "two"
    say(tree, "new")
    tree.build()
    assert tree.value("a") == "new"


def test_default_of_a_cached_option_does_not_linger(solo):
    for word in ("one", "two"):
        word_operator(solo, f'set(word {word} CACHE STRING "")' + DEFINE)
        solo.build()
        assert solo.value("a") == word


@pytest.mark.parametrize(
    "command", ["git log -1 --format=%s", 'sh -c "git log -1 --format=%s | head -1"']
)
def test_git_is_an_input_like_any_program(solo, tmp_path, command):
    word_operator(solo, printed_by(command))
    git(solo.root, "init")
    for word in ("one", "two"):
        git(solo.root, "commit", "--allow-empty", "--message", word)
        solo.build()
        assert solo.value("a") == word
        git(solo.root, "status")
        assert solo.build() == {"a": "current"}
    assert solo.checkout(tmp_path / "other").build() == {"a": "cached"}


def test_git_sees_an_edit_that_no_compiler_reads(solo):
    word_operator(solo, printed_by("git describe --dirty"))
    solo.write("notes.txt", "one")
    git(solo.root, "init")
    git(solo.root, "add", "--all")
    git(solo.root, "commit", "--message", "All")
    git(solo.root, "tag", "--annotate", "--message", "First", "v1")
    solo.build()
    assert solo.value("a") == "v1"
    assert solo.build() == {"a": "current"}
    solo.write("notes.txt", "two")
    solo.build()
    assert solo.value("a") == "v1-dirty"


def test_size_of_a_file_counts_where_cmake_asks_for_it(solo):
    word_operator(solo, f"file(SIZE {TOP}/blob word)" + DEFINE)
    for size in (1, 2):
        solo.write("blob", "x" * size)
        solo.build()
        assert solo.value("a") == str(size)


def test_archive_that_fetch_content_unpacks_is_an_input(solo, tmp_path):
    cmake = f"""
        cmake_policy(VERSION 3.16...3.31)
        include(FetchContent)
        FetchContent_Declare(inner URL {tmp_path}/inner.tar)
        FetchContent_MakeAvailable(inner)
        include_directories(${{inner_SOURCE_DIR}})
    """
    word_operator(solo, cmake, "#include <word.h>")
    for word in ("one", "two"):
        solo.write("../inner/word.h", TEXT.format(word))
        run(["tar", "cf", tmp_path / "inner.tar", "inner"], cwd=solo.root.parent)
        solo.build()
        assert solo.value("a") == word
    assert solo.build() == {"a": "current"}


@pytest.mark.parametrize(
    "cmake",
    [
        "include_directories(SYSTEM {sdk}/latest)",
        "get_filename_component(real {sdk}/latest REALPATH)\ninclude_directories(${{real}})",
    ],
)
def test_link_that_is_retargeted_is_noticed(either_way, tmp_path, cmake):
    word_operator(either_way, cmake.format(sdk=tmp_path / "sdk"), "#include <word.h>")
    for word in ("one", "two"):
        either_way.write(tmp_path / f"sdk/{word}/word.h", TEXT.format(word))
    for word in ("one", "two"):
        link(tmp_path / "sdk/latest", word)
        either_way.build()
        assert either_way.value("a") == word


def test_linker_script_that_another_includes_is_an_input(solo):
    solo.add("a", f"target_link_options(a PRIVATE -L{TOP}/scripts {TOP}/scripts/outer.ld)")
    solo.write("scripts/outer.ld", "INCLUDE inner.ld")
    for name in ("first_mark", "other_mark"):
        backdate(solo.write("scripts/inner.ld", f"{name} = 1;"))
        solo.build()
        assert name.encode() in (solo / "staging/amct_ops/a/liba.so").read_bytes()


@pytest.mark.parametrize("settings", ["", "cache = false"])
@pytest.mark.parametrize("launcher", ["", "set(CMAKE_C_COMPILER_LAUNCHER ccache)\n"])
@pytest.mark.needs("ccache")
def test_compiler_behind_a_wrapper_is_an_input(solo, tmp_path, settings, launcher):
    """The two give the same preprocessed text, so ccache takes them for one."""
    wrapper = script(tmp_path / "wrapper", f'exec {tmp_path}/real "$@"')
    cmake = f"set(CMAKE_C_COMPILER {wrapper})\n{launcher}project(a C)\nadd_library(a SHARED a.c)"
    solo.write("a/CMakeLists.txt", f"cmake_minimum_required(VERSION 3.16)\n{cmake}")
    solo.write("a/a.c", returning('"word"'))
    solo.write("a/op.toml", settings)
    for flag, is_named in (("-fno-ident", False), ("-fident", True)):
        script(tmp_path / "real", f'exec cc {flag} "$@"')
        solo.build()
        compiled = (solo / "build/ascend910b/a/CMakeFiles/a.dir/a.c.o").read_bytes()
        assert (b"GCC: " in compiled) == is_named


@pytest.mark.parametrize("linker", ["bfd", pytest.param("mold", marks=pytest.mark.needs("mold"))])
def test_library_that_the_linker_read_is_an_input(tree, linker):
    tree.env["LDFLAGS"] = f"-fuse-ld={linker}"

    def archive(folder, word):
        source = tree.write(f"../{folder}/word.c", f'const char *word(void) {{ return "{word}"; }}')
        run(["sh", "-c", "cc -fPIC -c word.c && ar rc libword.a word.o"], cwd=source.parent)
        backdate(source.with_name("libword.a"))

    folders = "${CMAKE_SOURCE_DIR}/../../early ${CMAKE_SOURCE_DIR}/../../late"
    tree.add("a", f"target_link_directories(a PRIVATE {folders})\ntarget_link_libraries(a word)")
    tree.write("a/a.c", returning("word()", "const char *word(void);"))
    for folder, word in (("late", "one"), ("late", "two"), ("early", "new")):
        archive(folder, word)
        tree.build("a")
        assert tree.value("a") == word


def test_inputs_count_though_no_build_reads_them(tree):
    tree.write("a/op.toml", 'inputs = ["../../specs/*.txt"]')
    assert "the input '../../specs/*.txt' of a matches no file" in tree.run("--dry-run").stderr
    for word in ("one", "two"):
        tree.write("../specs/word.txt", word)
        assert tree.build("a")["a"] == "built"
        assert tree.last["findings"] == []
    tree.write("a/op.toml", 'inputs = ["../../spex"]')
    assert "'../../spex' of a does not exist" in tree.fails()
