"""A slow command is kept as a step, and runs again only when something that it used has changed."""

import json
import re

import pytest

from amct_build.system import files
from habits import log_of
from trees import empty_environment, members, returning, script

SLOW = "sleep 0.2"
KERNEL_COMPILER = f'{SLOW}; cc -fPIC -MD -MF "$2.d" $3 -c "$1" -o "$2"'
SUM = "int k1(void), k2(void); char text[2];"
RULES = """
    foreach(k k1 k2)
      add_custom_command(OUTPUT ${k}.o
        COMMAND ${CMAKE_SOURCE_DIR}/kernelc ${CMAKE_SOURCE_DIR}/${k}.c ${k}.o ${${k}_FLAGS})
      target_sources(a PRIVATE ${k}.o)
    endforeach()
"""
LOOP = """
    add_custom_command(OUTPUT k1.o k2.o COMMAND {})
    target_sources(a PRIVATE k1.o k2.o)
"""
DRIVERS = {
    "Make": RULES,
    "Ninja": RULES,
    "a shell loop": LOOP.format("${CMAKE_SOURCE_DIR}/loop ${CMAKE_SOURCE_DIR}"),
    "Python": LOOP.format("python3 -S ${CMAKE_SOURCE_DIR}/loop.py ${CMAKE_SOURCE_DIR}"),
    "a nested Make": LOOP.format("make -f ${CMAKE_SOURCE_DIR}/nested.mk TOP=${CMAKE_SOURCE_DIR}"),
}
# Each kernel is compiled in a temporary folder, as opc does.
PYTHON_LOOP = """
    import shutil, subprocess, sys, tempfile
    for k in "k1", "k2":
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.argv[1] + "/kernelc", f"{sys.argv[1]}/{k}.c", f"{folder}/{k}.o"]
            print(subprocess.check_output(command, stderr=subprocess.STDOUT).decode())
            shutil.copy(f"{folder}/{k}.o", ".")
"""


def kernels(tree, driver="Make"):
    """The operator `a`, whose value is the sum of its two kernels'."""
    tree.add("a", DRIVERS[driver])
    tree.write("a/a.c", returning("text[0] = '0' + k1() + k2(), text", SUM))
    for name in ("k1", "k2"):
        tree.write(f"a/{name}.h", "#define VALUE 1")
        tree.write(f"a/{name}.c", f'#include "{name}.h"\nint {name}(void) {{ return VALUE; }}')
    script(tree / "a/kernelc", KERNEL_COMPILER)
    script(
        tree / "a/loop",
        'echo k1 k2 | tr " " "\n" | while read k; do "$1/kernelc" "$1/$k.c" $k.o; done',
    )
    tree.write("a/loop.py", PYTHON_LOOP)
    tree.write("a/nested.mk", "all: k1.o k2.o\n%.o: $(TOP)/%.c\n\t$(TOP)/kernelc $< $@\n")
    if driver == "Ninja":
        tree.write("a/op.toml", 'generator = "Ninja"')
    return tree


def outcomes(tree, *args, name="kernelc", env=(), **options):
    """Build, and say what became of each step of that name. A busy machine has further ones."""
    done = tree.run("--json", *args, env={"OPS_BUILD_LOG": "debug", **dict(env)}, **options)
    tree.last = json.loads(done.stdout)
    return sorted(re.findall(rf"the step `(?:\S+ )?{name}\b.*` (.*)", done.stderr))


ONE_RAN = ["is cached", "is kept"]
BOTH_RAN = ["is kept", "is kept"]
NONE_RAN = ["is cached", "is cached"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_one_edit_compiles_one_kernel_here_and_in_a_fresh_checkout(solo, tmp_path, driver):
    assert outcomes(kernels(solo, driver)) == BOTH_RAN
    solo.write("a/k1.h", "#define VALUE 2")
    assert outcomes(solo).count("is kept") == 1
    assert solo.value("a") == "3"

    other = solo.checkout(tmp_path / "deeper/other")
    other.write("a/k2.h", "#define VALUE 4")
    assert outcomes(other) == ONE_RAN
    assert other.value("a") == "6"
    (depfile,) = [*(other / "build").rglob("k1.o.d")] or [other / "a/loop.py"]
    assert str(solo.root) not in depfile.read_text()

    # What the stood-in step had read is an input of the whole build too.
    assert other.build() == {"a": "current"}
    other.write("a/k1.h", "#define VALUE 3")
    assert outcomes(other).count("is kept") == 1
    assert other.value("a") == "7"


def test_each_change_runs_the_steps_that_used_it_and_no_other(solo):
    kernels(solo).write("a/k1.c", "#include <k.h>\nint k1(void) { return VALUE; }")
    solo.write("a/late/k.h", "#define VALUE 1")
    flags = 'set(k1_FLAGS "-I${{CMAKE_SOURCE_DIR}}/early -I${{CMAKE_SOURCE_DIR}}/late {}")'
    solo.add("a", flags.format("") + RULES)
    solo.write("a/a.c", source := returning("text[0] = '0' + k1() + k2(), text", SUM))
    (solo / "a/early").mkdir()
    solo.build()

    solo.add("a", flags.format("-O1") + RULES)
    solo.write("a/a.c", source)
    assert outcomes(solo) == ONE_RAN
    solo.write("a/early/k.h", "#define VALUE 5")
    assert outcomes(solo) == ONE_RAN
    assert solo.value("a") == "6"
    script(solo / "a/kernelc", KERNEL_COMPILER + ' -DTILE="$TILE"')
    assert outcomes(solo) == BOTH_RAN
    assert outcomes(solo, env={"TILE": "8"}) == BOTH_RAN
    solo.append("a/CMakeLists.txt", "message($ENV{OTHER}.)")
    assert outcomes(solo, env={"TILE": "8", "OTHER": "1"}) == NONE_RAN
    assert outcomes(solo, "--clean") == BOTH_RAN


def generator(tree, body, call="${tool}"):
    """A slow script `tool`, whose `made.txt` goes into the wheel. Each call has CMake run again."""
    script(tree / "a/tool", f"{SLOW}\n{body}")
    script(tree / "a/call", f'tool="$1"\n{call}\nmkdir -p a; cp made.txt a/')
    tree.write("a/op.toml", 'commands = ["d=$PWD; cd {build} && \\"$d/call\\" \\"$d/tool\\""]')
    tree.append("a/CMakeLists.txt", "#")
    return tree


def in_folder(tree, name="made.txt"):
    return (tree / "build/ascend910b/a" / name).read_text()


@pytest.mark.parametrize(
    ("body", "first", "second"),
    [
        ("printenv TILE >made.txt", "TILE=1 $tool", "TILE=2 $tool"),
        ("echo ${HOME:+1}${HOME-2} | cut -c1 >made.txt", "$tool", "unset HOME; $tool"),
        ("cat given >made.txt", "echo 1 >given; $tool", "echo 2 >given; $tool"),
        ("ls in | wc -l >made.txt", "mkdir in; :>in/a; $tool", "mkdir in; :>in/a; :>in/b; $tool"),
        ("[ -e made.txt ] || echo 1 >made.txt", "$tool", "echo 2 >made.txt; $tool"),
        ("set -C; echo 1 >made.txt || :", "$tool", "echo 2 >made.txt; $tool"),
        ("echo 1 >one; cp -n one made.txt", "$tool", "echo 2 >made.txt; $tool"),
        (
            "rm -f old; :>done",
            "$tool; echo 1 >made.txt",
            "echo 1 >old; $tool; cat old >made.txt || echo 2 >made.txt",
        ),
        (
            "id >made.txt",
            "mkdir x; printf 'echo 1' >x/id; chmod +x x/id; PATH=$PWD/x:$PATH $tool",
            "mkdir x y; printf 'echo 1' >x/id; echo 'echo 2' >y/id; chmod +x ?/id\n"
            "PATH=$PWD/y:$PATH $tool",
        ),
        ("echo 1 >$1.txt", "$tool made", "$tool other; echo 2 >made.txt"),
    ],
)
def test_step_runs_again_if_the_build_gives_it_something_else(solo, body, first, second):
    assert outcomes(generator(solo, body, first), name="tool") == ["is kept"]
    assert outcomes(generator(solo, body, first), name="tool") == ["is cached"]
    assert in_folder(solo) == "1\n"
    assert "is cached" not in outcomes(generator(solo, body, second), name="tool")
    assert in_folder(solo) == "2\n"


def test_unrelated_package_leaves_a_step_of_python_cached_and_its_build_current(solo, tmp_path):
    python = ["--python", empty_environment(tmp_path / "venv")]
    (site,) = tmp_path.glob("venv/lib/python*/site-packages")
    body, call = "python3 -c 'print(1)' >made.txt", "$tool; python3 -c pass"
    generator(solo, body, call).build(*python)
    solo.write(site / "unrelated.py", "")
    assert outcomes(generator(solo, body, call), *python, name="tool") == ["is cached"]
    assert solo.build(*python) == {"a": "current"}


def test_link_is_kept_though_its_compiler_runs_make(solo):
    link = "cc -shared -fPIC -flto=2 -flto-partition=max ${0%/*}/two.c -o two.so"
    for number, outcome in ((1, "is kept"), (1, "is cached"), (2, "is kept")):
        source = f"int f(void) {{ return {number}; }}\nint g(void) {{ return 0; }}"
        solo.write("a/two.c", source)
        generator(solo, f"{link}; sha1sum two.so >made.txt")
        assert outcomes(solo, name="tool") == [outcome]


def test_variable_in_a_command_line_counts(solo):
    generator(solo, "", f"sh -c '{SLOW}; echo $TILE >made.txt'")
    for tile in "12":
        solo.build(env={"TILE": tile})
        assert in_folder(solo) == f"{tile}\n"


def test_what_a_step_printed_is_printed_again_and_its_files_keep_their_kinds(solo, tmp_path):
    body = 'echo "$PWD/k.c:1: warning: odd" >&2; echo data; mkdir -p d/e; :>d/e/f; chmod 750 d/e/f'
    generator(solo, f"{body}; ln -s $PWD/d/e/f link", "x=$($tool); echo $x >made.txt").build()
    other = solo.checkout(tmp_path / "other")
    other.append("a/CMakeLists.txt", "#")
    said = other.run().stderr
    assert re.search(r"a: built in .* s \(\d steps?: .*1 from the cache\), 1 warning", said)
    folder = other / "build/ascend910b/a"
    assert f"{folder}/k.c:1: warning: odd" in log_of(other)
    assert in_folder(other) == "data\n"
    assert (folder / "link").readlink() == folder / "d/e/f"
    assert (folder / "d/e/f").stat().st_mode & 0o777 == 0o750


def test_output_that_holds_its_folder_is_made_again_in_another(solo, tmp_path):
    generator(solo, "pwd >made.txt").build()
    assert outcomes(generator(solo, "pwd >made.txt"), name="tool") == ["is cached"]
    other = generator(solo.checkout(tmp_path / "other"), "pwd >made.txt")
    assert outcomes(other, name="tool") == ["is kept"]
    assert in_folder(other).startswith(str(other.root))


def test_generated_source_may_name_the_checkout_as_those_of_ascendc_library_do(solo, tmp_path):
    kernels(solo).append(
        "a/CMakeLists.txt",
        'file(WRITE ${CMAKE_BINARY_DIR}/auto.c "#include \\"${CMAKE_SOURCE_DIR}/k1.c\\"")',
    )
    command = "${CMAKE_SOURCE_DIR}/kernelc auto.c auto.o WORKING_DIRECTORY ${CMAKE_BINARY_DIR}"
    solo.append("a/CMakeLists.txt", f"execute_process(COMMAND {command})")
    solo.build()
    other = solo.checkout(tmp_path / "other")
    other.write("a/k2.h", "#define VALUE 2")
    assert outcomes(other) == ["is cached", *ONE_RAN]
    other.write("a/k1.h", "#define VALUE 2")
    assert outcomes(other) == ["is cached", *BOTH_RAN]


def test_object_may_be_named_after_the_full_path_of_its_source(solo, tmp_path):
    compiler = script(tmp_path / "kernelc", f'case "$*" in *far.c*) {SLOW}; esac; exec cc "$@"')
    solo.env["CC"] = str(compiler)
    solo.write("common/far.c", "int far;")
    solo.add("a", "target_sources(a PRIVATE ../common/far.c)")
    solo.build()
    other = solo.checkout(tmp_path / "other")
    other.write("a/a.c", returning('"edited"'))
    assert "is cached" in outcomes(other, name="kernelc far")
    assert other.assert_as_clean() == {"a": "current"}


def test_output_whose_name_holds_its_folder_is_made_again_in_another(solo, tmp_path):
    body, call = "mkdir -p obj$PWD; echo 1 >obj$PWD/k", "$tool; cp obj$PWD/k made.txt"
    generator(solo, body, call).build()
    other = generator(solo.checkout(tmp_path / "other"), body, call)
    assert outcomes(other, name="tool") == ["is kept"]


@pytest.mark.needs("ccache")
def test_compile_through_ccache_under_ninja_is_a_step(solo, tmp_path):
    solo.write("a/op.toml", 'generator = "Ninja"')
    solo.add("a", "enable_language(CXX)\ntarget_sources(a PRIVATE slow.cpp)")
    solo.write("a/slow.cpp", "#include <regex>\n#warning odd")
    assert "is kept" in outcomes(solo, name="ccache")
    other = solo.checkout(tmp_path / "other")
    other.write("a/a.c", returning('"edited"'))
    assert "is cached" in outcomes(other, name="ccache")
    assert "warning: #warning odd" in log_of(other)
    assert other.assert_as_clean() == {"a": "current"}


def test_output_that_is_named_after_a_temporary_file_is_made_again(solo):
    call = 't=$(mktemp); $tool $t; cat "${t##*/}.o" >made.txt; rm $t'
    for _ in range(2):
        assert outcomes(generator(solo, 'echo 1 >"${1##*/}.o"', call), name="tool") == ["is kept"]


WRITE = "echo 1 >made.txt"
DUP = "import os; os.write(os.dup(1), b'1')"


@pytest.mark.parametrize(
    ("body", "call", "reason"),
    [
        (f"{WRITE}; exit 1", "$tool || :", None),
        (f"{WRITE}; kill -9 $$", "$tool || :", None),
        (f"{WRITE}; sh -c 'kill -9 $$' || :", "$tool", "one of its processes was killed"),
        (f"{WRITE}; sleep 0.3 &", "$tool; sleep 0.4", "outlives it"),
        ("cat >made.txt", "echo 1 | $tool", "reads its standard input"),
        ("cat <&5 >made.txt", "echo 1 | $tool 5<&0 </dev/null", "has inherited pipe:"),
        (":>done; echo 1", "$tool >made.txt", "prints into"),
        (":>done; echo 1 >/dev/stdout", "$tool | cat >made.txt", "opens one of its streams"),
        (f':>done; python3 -Sc "{DUP}"', "$tool | cat >made.txt", "not all that it prints"),
        ("echo 1 >>made.txt", "echo 0 >made.txt; $tool", "uses what was at"),
        (
            f"{WRITE}; until [ -s go ]; do sleep 0.01; done",
            "$tool & until [ -s made.txt ]; do sleep 0.01; done; echo 2 >>made.txt; echo >go; wait",
            "another command writes",
        ),
        (
            f"{WRITE}; echo >k.o; while [ -e k.o ]; do sleep 0.01; done",
            "$tool & until [ -s k.o ]; do sleep 0.01; done; rm k.o; wait",
            "k.o, which is gone",
        ),
        (f"{WRITE}; touch stamp", ":>stamp; $tool", "the mode or the times"),
        (f"{WRITE}; rm old", ":>old; $tool", "leaves no file"),
        (f"{WRITE}; :>$XDG_CACHE_HOME/../elsewhere", "$tool", "outside the build folder"),
        ("echo $MY_TOKEN >made.txt", "$tool", "secret variable"),
        (f"{WRITE}; echo $MY_TOKEN", "$tool", "secret variable"),
        (f"{WRITE}; echo x >${{0%/*}}/.env", "$tool", "is private"),
        ("date >made.txt", "$tool", "runs `date`"),
        (f"{WRITE}; make -v", "$tool", "runs make"),
    ],
)
def test_command_in_doubt_is_not_kept(solo, body, call, reason):
    said = outcomes(generator(solo, body, call), name="tool", env={"MY_TOKEN": "not for others"})
    assert [reason in line for line in said] == ([True] if reason else [])


def test_step_never_replaces_a_file_of_the_users(solo, tmp_path):
    body = f"{WRITE}; echo made >${{0%/*}}/python/a/table.txt"
    generator(solo, body).build()
    other = generator(solo.checkout(tmp_path / "other"), body)
    (other / "a/python/a/table.txt").unlink()
    assert outcomes(other, name="tool") == ["is cached"]
    assert members(other.wheel)["amct_ops/a/table.txt"] == b"made\n"
    other.write("a/python/a/table.txt", "mine")
    assert "is in the way" in outcomes(generator(other, body), name="tool")[-1]


@pytest.mark.parametrize(
    "name", ["{tree}/../escaped", "{tree}/a/link/escaped", "{tree}/.git/escaped"]
)
def test_result_that_names_a_path_outside_the_tree_is_ignored(solo, tmp_path, name):
    (solo / "a/link").symlink_to(tmp_path)
    (solo / ".git").mkdir()
    generator(solo, WRITE).build()
    for path in tmp_path.glob("cache/ops_build/results-*/*/*/entry"):
        text = json.dumps(files.read_record(path))
        forged = text.replace('["{build}/ascend910b/a/made.txt"', f'["{name}"')
        files.write_record(path, json.loads(forged))
    assert "outside the build folder" in outcomes(generator(solo, WRITE), name="tool")[-1]
    assert not list(tmp_path.rglob("escaped"))


def test_second_machine_compiles_only_the_kernel_that_it_edited(solo, tmp_path):
    solo.env["OPS_BUILD_CACHE_URL"] = f"file://{tmp_path}/team"
    kernels(solo).build()
    other = solo.checkout(tmp_path / "other/deep/checkout")
    other.env |= {"HOME": str(tmp_path / "other"), "XDG_CACHE_HOME": str(tmp_path / "other/cache")}
    other.env["PATH"] += f":{tmp_path}/other/bin"
    other.write("a/k2.h", "#define VALUE 4")
    assert outcomes(other) == ONE_RAN
    assert other.last["operators"][0]["steps"]["team"] >= 1
    assert other.value("a") == "5"

    solo.write("a/k1.h", "#define VALUE 2")
    solo.write("a/k2.h", "#define VALUE 4")
    assert outcomes(solo) == ONE_RAN
    assert solo.value("a") == "6"


@pytest.mark.slow
def test_compiles_under_setup_py_are_steps(empty, tmp_path):
    compiler = script(tmp_path / "kernelc", f'case "$*" in *" -c "*) {SLOW}; esac; exec cc "$@"')
    empty.env["CC"] = str(compiler)
    extension = "setuptools.Extension('acme', ['k1.c', 'k2.c'], extra_compile_args=['-g0'])"
    empty.write(
        "setup.py", f"import setuptools; setuptools.setup(name='acme', ext_modules=[{extension}])"
    )
    for name in ("k1", "k2"):
        empty.write(f"{name}.c", f"int {name};")
    assert outcomes(empty, "--soc", "cpu") == BOTH_RAN
    other = empty.checkout(tmp_path / "other")
    files.remove(other / ".ops_build")
    other.write("k2.c", "int k2 = 1;")
    assert outcomes(other, "--soc", "cpu") == ONE_RAN
    kept = other.last["sha256"]
    other.build("--soc", "cpu", "--clean")
    assert other.last["sha256"] == kept
