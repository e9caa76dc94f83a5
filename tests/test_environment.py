"""The toolkit, the interpreter and the folders that a build finds itself in."""

import subprocess
import sys

import pytest

import standin
from trees import returning, run, script

SHOW_ENVIRONMENT = """
    execute_process(COMMAND python3 -c "import sys; print(sys.prefix)" OUTPUT_VARIABLE prefix)
    message(STATUS "given ${Python3_EXECUTABLE} ${ASCEND_ARCH_DIR} ${CMAKE_BUILD_TYPE}")
    message(STATUS "python3 is in ${prefix}")
"""


def log(tree, soc="ascend910b"):
    return (tree / f"build/{soc}/a/build.log").read_text()


def test_unruly_set_up_script_is_loaded_in_silence(tree, tmp_path):
    home = standin.make_toolkit(tmp_path / "Ascend")
    with (home / "set_env.sh").open("a") as stream:
        stream.write('set -e\necho "BANNER $UNSET $1"\nfalse\nexport TWO="one\ntwo=2"\nfalse\n')
    tree.append("a/CMakeLists.txt", 'message(STATUS "<$ENV{TWO}> <$ENV{LD_LIBRARY_PATH}>")')
    done = tree.run(env={"ASCEND_HOME_PATH": str(home), "SHELLOPTS": "nounset"})
    assert "BANNER" not in done.stdout + done.stderr
    assert "<one\ntwo=2>" in log(tree)
    assert "lib64" in log(tree)
    assert ":>" not in log(tree)


def test_set_up_script_that_gives_up_is_quoted(tree, tmp_path):
    tree.write("../cann/set_env.sh", "echo no driver here; exit 3")
    error = tree.fails(env={"ASCEND_HOME_PATH": str(tree / "../cann")})
    assert "no driver here" in error
    assert "cann/set_env.sh" in error


@pytest.mark.parametrize("version", ["8.1.RC1", "9.0.0"])
@pytest.mark.parametrize("named", [True, False])
def test_toolkit_of_either_layout_is_found(tree, tmp_path, version, named):
    home = standin.make_toolkit(tmp_path / "home/Ascend", version)
    tree.build(env={"ASCEND_HOME_PATH": str(home) * named})
    assert tree.json("inspect", tree.wheel)["manifest"]["cann"] == version


@pytest.mark.parametrize("home", ["", "/nonexistent", "/"])
def test_no_toolkit_names_both_ways_out(tree, home):
    error = tree.fails(env={"ASCEND_HOME_PATH": home})
    assert "ASCEND_HOME_PATH" in error
    assert "--soc cpu" in error
    tree.build("--soc", "cpu", env={"ASCEND_HOME_PATH": home})
    assert tree.value("a") == "cpu"


def test_other_python3_on_the_path_is_not_the_target(tree, tmp_path):
    script(tmp_path / "bin/python3", "echo impostor")
    tree.append("a/CMakeLists.txt", SHOW_ENVIRONMENT)
    tree.build(env={"PATH": f"{tmp_path}/bin:{tree.env['PATH']}"})
    assert f"given {sys.executable} {standin.ARCH_DIR} Release" in log(tree)
    assert f"python3 is in {sys.prefix}" in log(tree)
    assert f"-cp3{sys.version_info[1]}-" in tree.wheel.name


def test_target_is_the_flag_else_the_active_environment(tree, tmp_path):
    for name in ("active", "named"):
        run([sys.executable, "-m", "venv", "--without-pip", tmp_path / name])
    tree.append("a/CMakeLists.txt", SHOW_ENVIRONMENT)
    active = {"VIRTUAL_ENV": str(tmp_path / "active")}
    tree.build(env=active)
    assert f"python3 is in {tmp_path}/active" in log(tree)
    tree.build("--python", tmp_path / "named/bin/python", "--clean", env=active)
    assert f"python3 is in {tmp_path}/named" in log(tree)


def test_missing_build_time_package_gives_the_pip_line(tree):
    tree.append("a/CMakeLists.txt", "include(AmctOps)\namct_find_python_package(no_such out)")
    assert f"{sys.executable} -m pip install no_such" in tree.fails()
    tree.add(
        "a", 'execute_process(COMMAND python3 -c "import nor_this" COMMAND_ERROR_IS_FATAL ANY)'
    )
    assert f"fix: {sys.executable} -m pip install nor_this" in tree.fails()


@pytest.mark.slow
def test_torch_npu_that_cannot_be_imported_stops_no_build(tree):
    env = {"PYTHONPATH": str(standin.NPU_SITE)}
    broken = run([sys.executable, "-c", "import torch"], env=tree.env | env, check=False)
    assert "libhccl.so" in broken.stderr
    tree.add("a", 'execute_process(COMMAND python3 -c "import torch" COMMAND_ERROR_IS_FATAL ANY)')
    assert tree.build(env=env)["a"] == "built"


@pytest.mark.parametrize(
    "name", ["算子 dir", "it's $HOME [red]", 'a "b" c;d', "x:y,z=1 #2 \\3 ${x} [", "(a&b) <c>"]
)
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_any_folder_name_gives_the_same_wheel(tree, tmp_path, name, generator):
    tree.env |= {"LC_ALL": "C", "CMAKE_GENERATOR": generator}
    tree.write("a/word.h", '#define WORD "one"')
    tree.write("a/a.c", returning('WORD " " __FILE__', '#include "word.h"'))
    tree.build()
    odd = tree.checkout(tmp_path / name / "tree")
    if name == "算子 dir":
        odd.env["ASCEND_HOME_PATH"] = str(standin.make_toolkit(tmp_path / name / "Ascend"))
    odd.build("--clean")
    assert odd.last["sha256"] == tree.last["sha256"]
    assert odd.build()["a"] == "current"
    odd.write("a/word.h", '#define WORD "two"')
    assert odd.build() == {"a": "built", "b": "current"}
    assert b"two a/a.c" in (odd / "staging/amct_ops/a/liba.so").read_bytes()


@pytest.mark.parametrize(
    "value", ["two words", "'quoted'", 'a"b', "$(id) `id` ${X}", "a;b", "[red] "]
)
def test_definitions_reach_cmake_as_they_were_typed(tree, value):
    tree.append("a/CMakeLists.txt", 'message(FATAL_ERROR " <${WORD}>")')
    assert f"<{value}>" in tree.fails("a", "-D", f"WORD={value}")


def test_closed_pipe_gives_no_traceback(tree):
    tree.build()
    started = tree.start()
    started.stdout.close()
    assert "Traceback" not in started.stderr.read()
    assert started.wait() in (0, 1)


def test_input_is_never_read(tree):
    tree.append("a/CMakeLists.txt", "execute_process(COMMAND cat)")
    started = tree.start(stdin=subprocess.PIPE)
    assert started.wait(60) == 0


@pytest.mark.parametrize("through_link", [False, True])
def test_named_release_is_used_and_not_the_latest(tree, tmp_path, through_link):
    latest = standin.make_toolkit(tmp_path / "Ascend", "8.1.RC1")
    home = standin.make_toolkit(tmp_path / "other", "8.0.RC3").rename(latest.with_name("8.0.RC3"))
    if through_link:
        (tmp_path / "cann").symlink_to(home)
        home = tmp_path / "cann"
    names = ("ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
    for name in names:
        tree.append("a/CMakeLists.txt", f'message(STATUS "{name}=$ENV{{{name}}}")')
    tree.build("a", env={"ASCEND_HOME_PATH": str(home)})
    assert tree.json("inspect", tree.wheel)["manifest"]["cann"] == "8.0.RC3"
    assert str(latest) not in log(tree)
    assert f"ASCEND_OPP_PATH={home}/opp" in log(tree)


def test_folder_with_only_the_script_means_the_latest_release(tree, tmp_path):
    latest = standin.make_toolkit(tmp_path / "Ascend", "8.1.RC1")
    tree.build("a", env={"ASCEND_HOME_PATH": str(latest.parent)})
    assert tree.json("inspect", tree.wheel)["manifest"]["cann"] == "8.1.RC1"
