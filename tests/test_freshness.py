"""The promise: a second build gives the same wheel as a clean one, whatever changed."""

import os
import random
import shutil

import pytest

import standin
from trees import Tree, returning, run, script


def backdate(path):
    os.utime(path, (1e9, 1e9))


def log(tree):
    return (tree / "build/ascend910b/a/build.log").read_text()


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
    assert "other.c.o" not in log(tree)
    backdate(tree.write("a/word.h", '#define WORD "two"'))
    assert tree.build() == {"a": "built", "b": "current"}
    assert tree.value("a") == "two"
    assert "a.c.o" in log(tree)
    assert "other.c.o" not in log(tree)
    assert "Configuring" not in log(tree)


def test_damaged_library_is_not_built_upon(tree):
    tree.add("a", "add_library(other SHARED other.c)")
    tree.write("a/other.c", "int other;")
    tree.build("a")
    with (tree / "build/ascend910b/a/libother.so").open("ab") as stream:
        stream.write(b"damage")
    tree.append("a/a.c", "int more;")
    assert tree.assert_as_clean("a")["a"] == "built"


def test_python_tests_and_readme_need_no_compiler(tree):
    tree.build()
    tree.append("a/python/a/__init__.py", "def value(): return 'python'")
    tree.write("a/tests/test_a.py", "")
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


DEFINE = '\ntarget_compile_definitions(a PRIVATE WORD="${word}")'
INCLUDE = '\ntarget_compile_options(a PRIVATE "SHELL:-include word.h")'
HEADER = "\ntarget_include_directories(a PRIVATE ${CMAKE_BINARY_DIR})" + INCLUDE
TEXT = '#define WORD "{}"'
# For each way to read something: the CMake code, the file that it reads, and that file's text.
READS = {
    "default of a cached option": (None, "a/CMakeLists.txt", ""),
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
        "../site/words.py",
        "print(end='{}')",
    ),
}


@pytest.mark.parametrize("way", READS)
def test_whatever_was_read_is_watched_here_and_in_the_cache(tree, tmp_path, way):
    cmake, name, text = READS[way]

    def say(where, word):
        where.env["PYTHONPATH"] = str(where.root.parent / "site")
        where.add("a", cmake or f'set(word {word} CACHE STRING "")' + DEFINE)
        where.write("a/a.c", returning("WORD"))
        if cmake:
            where.write(name, text.format(word))
        backdate(where / name)

    shutil.rmtree(tree / "b")
    say(tree, "one")
    tree.build()
    assert tree.build() == {"a": "current"}
    # Another checkout, beside which the first stays as it is.
    other = tree.checkout(tmp_path / "elsewhere/tree")
    say(other, "one")
    assert other.build() == {"a": "cached"} or way == "installed Python package"
    say(other, "two")
    other.build()
    assert other.value("a") == "two"
    say(tree, "new")
    tree.build()
    assert tree.value("a") == "new"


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


def test_header_that_a_trial_compile_read_is_not_left_to_ninja(tree):
    check = "include(CheckSymbolExists)\ncheck_symbol_exists(FAST ${CMAKE_SOURCE_DIR}/config.h has)"
    check += '\ncheck_c_source_compiles("/** No pattern. */ int main(void) {}" compiles)'
    tree.add("a", "include(CheckCSourceCompiles)\n" + check + "\nset(word <${has}>)" + DEFINE)
    tree.write("a/a.c", returning("WORD", '#include "config.h"'))
    for text, word in (("", "<>"), ("#define FAST 1", "<1>")):
        tree.write("a/config.h", text)
        tree.build("a")
        assert tree.value("a") == word


def test_assemblers_reads_and_templates_variables_are_watched(tree):
    tree.add("a", "configure_file(word.in ${CMAKE_BINARY_DIR}/word.h)" + HEADER)
    tree.write("a/word.in", TEXT.format("$ENV{KNOB}"))
    assembly = rf'asm(".data\n.incbin \"{tree.root}/blob\"\n.text");'
    tree.write("a/a.c", returning("WORD", assembly))
    for blob, knob in (("<one>", "1"), ("<two>", "1"), ("<two>", "2")):
        tree.write("blob", blob)
        tree.build("a", env={"KNOB": knob})
        assert tree.value("a") == knob
        assert blob.encode() in (tree / "staging/amct_ops/a/liba.so").read_bytes()
    tree.write("a/a.c", returning("WORD", assembly.replace('\\"/', '\\"" "/')))
    tree.build("a")
    assert ".incbin of a computed name" in tree.run("--dry-run").stdout


def test_library_that_the_linker_read_is_watched(tree, tmp_path):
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


def test_change_of_toolchain_or_place_gives_a_clean_builds_wheel(tree, tmp_path):
    shutil.rmtree(tree / "b")
    compiler = script(tmp_path / "cc", 'exec cc "$@"')
    tree.write("../site/torch/__init__.py", "")
    tree.write("../site/torch/version.py", "__version__ = '2.7.1'")
    tree.build()
    for change in (
        {"CMAKE_GENERATOR": "Unix Makefiles"},
        {"CMAKE_GENERATOR": "Ninja", "CFLAGS": "-fstack-protector-all"},
        {"CC": str(compiler)},
        {"ASCEND_HOME_PATH": str(standin.make_toolkit(tmp_path / "Ascend", "9.1.0"))},
        {"PYTHONPATH": str(tree.root.parent / "site")},
    ):
        tree.env |= change
        assert tree.assert_as_clean() == {"a": "built"}
    backdate(script(compiler, 'exec cc -fno-plt -g1 "$@"'))
    assert tree.assert_as_clean() == {"a": "built"}
    moved = Tree(tree.root.rename(tmp_path / "moved"), tree.env)
    moved.write("a/a.c", returning('"moved"'))
    moved.assert_as_clean()
    assert moved.value("a") == "moved"


def test_library_that_holds_its_own_path_is_not_taken_elsewhere(tree, tmp_path):
    tree.add("a", "set(word ${CMAKE_SOURCE_DIR})" + DEFINE)
    tree.write("a/a.c", returning("WORD"))
    tree.build()
    other = tree.checkout(tmp_path / "other")
    assert other.build() == {"a": "built", "b": "cached"}
    assert other.value("a") == str(other / "a")


def test_edit_during_the_build_is_not_lost(tree, tmp_path):
    source = tree / "a/a.c"
    body = f"""
        cc "$@" || exit
        case "$*" in *-shared*) sed -i s/first/later/ {source};; esac
    """
    tree.env["CC"] = str(script(tmp_path / "cc", body))
    tree.write("a/a.c", returning('"first"'))
    tree.build("a")
    assert tree.value("a") == "first"
    tree.build("a")
    assert tree.value("a") == "later"


@pytest.mark.parametrize(
    ("cmake", "settings", "reason"),
    [
        ("", "cache = false", "cache = false"),
        (
            "include(ExternalProject)\n"
            "ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/../b INSTALL_COMMAND true)",
            "",
            "nested project",
        ),
        ("execute_process(COMMAND git describe)", "", "it runs git"),
    ],
)
def test_build_whose_reads_are_unknown_is_never_kept(tree, tmp_path, cmake, settings, reason):
    tree.add("a", cmake)
    tree.write("a/op.toml", settings)
    tree.build()
    assert tree.build() == {"a": "built", "b": "current"}
    assert reason in tree.last["operators"][0]["reason"]
    assert tree.checkout(tmp_path / "other").build() == {"a": "built", "b": "cached"}


def test_inputs_cover_what_a_custom_command_reads_unseen(tree):
    tree.write("a/gen.sh", 'cat "$(dirname "$0")"/../../specs/*.txt >word.h')
    cmake = "add_custom_command(OUTPUT word.h COMMAND sh ${CMAKE_SOURCE_DIR}/gen.sh)"
    tree.add("a", cmake + "\ntarget_sources(a PRIVATE word.h)" + HEADER)
    tree.write("a/a.c", returning("WORD"))
    tree.write("a/op.toml", 'inputs = ["../../specs/*.txt"]')
    for word in ("one", "two"):
        tree.write("../specs/word.txt", TEXT.format(word))
        tree.build("a")
        assert tree.value("a") == word
    tree.write("a/op.toml", 'inputs = ["../../spex"]')
    assert "'../../spex' of a does not exist" in tree.fails()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_edits_end_as_a_clean_build_does(tree, tmp_path, seed):
    chance = random.Random(seed)
    cmake = """
        include(../level.cmake)
        set(LEVEL {level} CACHE STRING "")
        file(GLOB more more_*.c)
        target_sources(a PRIVATE ${{more}})
        target_include_directories(a PRIVATE ../first ../common)
        target_compile_definitions(a PRIVATE LEVEL=${{LEVEL}} SHARED=${{SHARED}} ENV=0$ENV{{KNOB}})
    """
    source = "#include <word.h>\nint numbers[] = {{LEVEL, SHARED, ENV, WORD, {}}};"
    state = {"tree": tree, "args": {}}

    def write(name, text):
        path = state["tree"].write(name, text)
        if chance.random() < 0.5:
            backdate(path)

    def toggle(name, text):
        path = state["tree"] / name
        path.unlink() if path.exists() else write(name, text)

    def configure(n):
        state["tree"].add("a", cmake.format(level=n))
        write("a/a.c", source.format(0))

    def move(n):
        place = tmp_path / f"place{chance.random()}"
        if n:
            state["tree"] = state["tree"].checkout(place)
        else:
            state["tree"] = Tree(state["tree"].root.rename(place), state["tree"].env)

    edits = [
        configure,
        lambda n: write("common/word.h", f"#define WORD {n}"),
        lambda n: write("level.cmake", f"set(SHARED {n})"),
        lambda n: write("a/a.c", source.format(n)),
        lambda n: write("a/a.c", source.format(n + 3)),
        lambda n: write("b/b.c", returning(f'"{n}" __FILE__ __TIME__')),
        lambda n: toggle("first/word.h", f"#define WORD 1{n}"),
        lambda n: toggle(f"a/more_{n}.c", f"int more_{n} = 1;"),
        lambda n: toggle(f"a/python/a/module_{n}.py", ""),
        lambda n: state["tree"].env.update(KNOB=str(n)),
        lambda n: state["tree"].env.update(CFLAGS=["", "-g", "-fno-ident"][n]),
        lambda n: state["tree"].env.update(CMAKE_GENERATOR=["Ninja", "Unix Makefiles"][n % 2]),
        lambda n: state["args"].update(soc=["--soc", ["ascend910b", "ascend950", "cpu"][n]]),
        lambda n: state["args"].update(only=["--only", "a"] * (n == 0)),
        move,
    ]
    for edit in edits[:3]:
        edit(0)
    statuses = set()
    for step in range(12):
        for edit in chance.choices(edits, k=chance.randint(1, 2)):
            edit(chance.randrange(3))
        args = [word for words in state["args"].values() for word in words]
        statuses.update(state["tree"].build(*args).values())
        # The clean build is made in a copy, so that the tree's own history goes on.
        witness = state["tree"].checkout(tmp_path / f"witness{step}")
        witness.build(*args, "--clean", "--cache-dir", witness / "../unused")
        assert witness.last["sha256"] == state["tree"].last["sha256"], f"step {step}"
    assert {"built", "current"} <= statuses
