"""What terminals, pipes, shells and CI systems are shown."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys

import pytest

from amct_build import __version__
from amct_build.system.logs import Tail
from trees import OPS_BUILD, REPOSITORY, run, script, wait_for


def in_terminal(tree, *args, **variables):
    ours, theirs = pty.openpty()
    env = tree.env | {"TERM": "xterm-256color", "COLUMNS": "80", **variables}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([*OPS_BUILD, *args], cwd=tree.root, env=env, **streams):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while data := screen.read(4096):
                shown += data
    return shown.decode()


def test_terminal_gets_live_progress_and_colour(tree):
    tree.append("a/CMakeLists.txt", "add_custom_target(slow ALL COMMAND sleep 1)")
    tree.write("b/python/[red]/__init__.py", "")
    shown = in_terminal(tree)
    assert "compiling" in shown
    assert "\x1b[32m" in shown
    assert "  [red]  " in shown
    assert shown.rfind("\x1b[?25h") > shown.rfind("\x1b[?25l")
    assert not re.search(r"\x1b\[[\d;]*m", in_terminal(tree, "--clean", NO_COLOR="1"))


def test_terminal_gets_long_messages_wrapped_between_words(tree):
    lines = in_terminal(tree, ASCEND_HOME_PATH="", NO_COLOR="1").splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[0].startswith("error: found no CANN toolkit")
    assert lines[1].startswith("       ")


def test_quiet_prints_the_path_alone(tree):
    done = tree.run("-q")
    assert (done.stdout, done.stderr) == (f"dist/{tree.wheel.name}\n", "")


def test_warnings_of_compilers_and_cmake_files_are_counted_and_shown_on_request(tree):
    tree.append("a/a.c", '#warning "look here"')
    tree.append("b/CMakeLists.txt", 'message(WARNING "kernels are disabled")')
    shown = tree.run().stderr
    assert all(f"1 warning in build/ascend910b/{name}/build.log" in shown for name in "ab")
    assert "look here" in tree.run("-v", "--clean").stderr


def test_verbose_shows_labelled_lines_while_the_builds_still_run(tree, tmp_path):
    go = tmp_path / "go"
    for name in "ab":
        body = f"printf '{name} waits'; until test -e {go}; do sleep 0.05; done; printf '\\nlast'"
        tree.add(name, f"add_custom_target(w ALL COMMAND {script(tree / f'{name}.sh', body)})")
    shown = tmp_path / "shown"
    with shown.open("w") as errors:
        command = [*OPS_BUILD, "-v", "-j4"]
        started = subprocess.Popen(command, cwd=tree.root, env=tree.env, stderr=errors)
    try:
        for name in "ab":
            wait_for(lambda name=name: re.search(f"(?m)^{name} . .*waits", shown.read_text()))
    finally:
        go.touch()
        assert started.wait() == 0
    lines = shown.read_text().splitlines()
    for name in "ab":
        labelled = [line[4:] for line in lines if line.startswith(f"{name} | ")]
        log = (tree / f"build/ascend910b/{name}/build.log").read_text()
        assert "".join(labelled) == log.replace("\n", "")


def test_verbose_ends_with_the_error_and_shows_no_earlier_log(solo):
    solo.append("a/a.c", '#warning "of old"')
    solo.build()
    solo.write("a/a.c", "int broken = ;")
    live, _, error = solo.fails("-v").partition("\nerror: a failed to build")
    assert re.search(r"(?m)^a \| .*a\.c:1:\d+: error", live)
    assert "of old" not in live
    assert "a.c:1:" in error
    assert "\na | " not in error
    assert "a | " in in_terminal(solo, "-v", NO_COLOR="1")


def test_log_is_followed_through_a_retry_and_a_change_of_folder(tmp_path):
    log = tmp_path / "a/build.log"
    tail = Tail(log)
    assert tail.new_lines() == []
    log.parent.mkdir()
    log.write_text("first\n")
    assert tail.new_lines() == ["first"]
    log.write_text("# Building again\n")  # already longer than what was read
    assert tail.new_lines() == ["# Building again"]
    log.parent.rename(tmp_path / "aside")
    log.parent.mkdir()
    log.write_text("new\nunfinished")
    assert tail.new_lines() == ["new"]
    assert tail.new_lines(is_complete=True) == ["unfinished"]


# Linux counts the memory of whoever starts a program into that program's peak, and pytest is large.
MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def build_with_noise(tree, noise, *args):
    """Gives the finished process, and the build's peak memory in kB."""
    tree.add("a", f"add_custom_target(noise ALL COMMAND {script(tree / 'noise', noise)} DEPENDS a)")
    command = [sys.executable, "-c", MEASURE, *OPS_BUILD, *args]
    done = run(command, cwd=tree.root, env=tree.env, check=False)
    (tree / "build/ascend910b/a/build.log").unlink()
    return done, int(done.stdout)


@pytest.mark.slow
def test_verbose_holds_no_long_log_in_memory(solo):
    done, peak = build_with_noise(solo, "head -c 120000000 /dev/zero | tr '\\0' x", "-v")
    assert done.returncode == 0
    assert len(done.stderr) > 120_000_000
    assert peak < 100_000


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("true", 0), ("echo error: at last; false", 1)])
def test_long_log_is_not_held_in_memory(solo, ending, status):
    noise = f"yes a.c:1:1: warning: unused | head -c 200000000; {ending}"
    done, peak = build_with_noise(solo, noise)
    assert done.returncode == status
    assert "8000000 warnings" in done.stderr
    assert ("error: at last" in done.stderr) == bool(status)
    assert peak < 100_000


@pytest.mark.parametrize("flags", [[], ["-v"]])
def test_github_gets_folded_logs_and_annotations(tree, flags):
    tree.write("a/a.c", "\nint broken = ;")
    tree.append("b/CMakeLists.txt", 'message("::add-mask::x")')
    tree.append("b/CMakeLists.txt", 'message(FATAL_ERROR "100% wrong ##[error]x")')
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tree.root.parent)}
    lines = tree.fails("--keep-going", *flags, env=env).splitlines()
    commands = [line.strip() for line in lines if line.strip().startswith("::")]
    assert sorted(line.split("::")[1] for line in commands) == [
        *["endgroup"] * 2,
        "error file=tree/a/a.c,line=2",
        "error file=tree/b/CMakeLists.txt,line=7",
        *["group"] * 2,
    ]
    assert "100%25 wrong" in commands[-1]
    assert not any("##[" in line for line in lines)


def test_json_on_github_keeps_its_text_and_is_no_command(tree):
    done = tree.run("--json", "##[error]x", env={"GITHUB_ACTIONS": "true"}, check=False)
    assert "##[" not in done.stdout + done.stderr
    assert "##[error]x" in json.loads(done.stdout)["error"]


@pytest.mark.parametrize(
    ("command", "good", "bad"),
    [
        ("build", [], ["nothing"]),
        ("build", ["--dry-run"], ["--dry-run", "--soc", "x"]),
        ("list", [], ["--soc", "x"]),
        ("doctor", [], ["--soc", "x"]),
        ("new", ["c"], ["a"]),
        ("test", ["a"], ["nothing"]),
        ("inspect", ["x.whl"], ["nothing.whl"]),
        ("clean", [], ["--soc", "x"]),
    ],
)
def test_json_has_its_documented_keys_on_success_and_failure(tree, command, good, bad):
    tree.write("a/tests/test_a.py", "def test_imports(): import amct_ops.a")
    tree.build()
    tree.write("x.whl", tree.wheel.read_bytes())
    success, failure = tree.json(command, *good), tree.json(command, *bad, check=False)
    assert (success["error"], type(failure["error"])) == (None, str)
    assert success.keys() == failure.keys()
    section = (
        (REPOSITORY / "docs/json.md").read_text().split(f"## {command}\n")[1].split("\n## ")[0]
    )
    if command == "test":
        success = {"pytest": None}
    rows = [
        value[0]
        for value in success.values()
        if value and isinstance(value, list) and isinstance(value[0], dict)
    ]
    keys = {key for item in (success, *rows) for key in item} - {"error"}
    assert keys <= set(re.findall(r"`(\w+)`", section))


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ops_build al", ["alpha"]),
        ("ops_build b", ["build", "b"]),
        ("ops_build --so", ["--soc"]),
        ("ops_build --soc ascend91", ["ascend910b", "ascend910_93"]),
        ("ops_build --soc cpu,ascend95", ["cpu,ascend950"]),
        ("ops_build --soc cpu al", ["alpha"]),
        ("ops_build test a", ["a", "alpha"]),
    ],
)
def test_shell_completes_operators_and_socs(tree, line, offered):
    tree.add("alpha")
    env = {
        "_OPS_BUILD_COMPLETE": "bash_complete",
        "COMP_WORDS": line,
        "COMP_CWORD": str(line.count(" ")),
    }
    assert tree.run(env=env).stdout.split() == [f"plain,{word}" for word in offered]


def test_help_and_version(empty):
    assert empty.run("--version").stdout == f"ops_build {__version__}\n"
    for args in (["--help"], ["build", "-h"]):
        text = empty.run(*args).stdout
        assert "Examples:" in text
        assert max(map(len, text.splitlines())) <= 80
    page = (REPOSITORY / "docs/commands.md").read_text()
    assert all(flag in page for flag in re.findall(r"--[\w-]+", text))


@pytest.mark.needs("actionlint")
def test_workflow_passes_actionlint():
    assert run(["actionlint", REPOSITORY / ".github/workflows/wheels.yml"]).stdout == ""
