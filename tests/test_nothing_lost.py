"""Whatever stops a build, the last wheel is whole and the next build is right."""

import errno
import fcntl
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from trees import OPS_BUILD, Tree, alive, members, returning, run, script, snapshot, wait_for


@pytest.fixture
def gate(tree, tmp_path):
    """While this file exists, a compiler of a.c writes its pid there, and spoils its object."""
    path = tmp_path / "gate"
    body = f"""
        case "$*" in *-c*a.c) if [ -e {path} ]; then
            echo $$ >{path}
            trap '' TERM
            while :; do
                echo spoilt >{tree.root}/build/ascend910b/a/CMakeFiles/a.dir/a.c.o
                sleep 0.005
            done
        fi;; esac
        exec cc "$@"
    """
    tree.env |= {"CC": str(script(tmp_path / "cc", body)), "OPS_BUILD_CCACHE": "0"}
    return path


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_signal_while_compiling(tree, gate, number, status, generator):
    tree.env["CMAKE_GENERATOR"] = generator
    tree.build()
    before = tree.outputs()
    tree.write("a/a.c", returning('"edited"'))
    gate.touch()
    started = tree.start()
    wait_for(lambda: gate.read_text().endswith("\n"))
    compiler = int(gate.read_text())
    try:
        started.send_signal(number)
        assert started.wait(60) == status
        assert "Traceback" not in started.stderr.read()
        assert alive(compiler) == (number == signal.SIGKILL)
        assert tree.outputs() == before
        gate.unlink()
        tree.build()
        assert not alive(compiler)
        assert tree.value("a") == "edited"
    finally:
        if alive(compiler):
            os.kill(compiler, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_at_any_moment(tree, number):
    chance = random.Random(number)
    tree.write("a/python/a/weights.bin", chance.randbytes(4 << 20))

    def edit(word):
        tree.write("a/a.c", returning(f'"<{word}>"'))
        tree.write("a/python/a/word.py", f"<{word}>")

    def word_in(files):
        assert files["amct_ops/a/word.py"] in files["amct_ops/a/liba.so"]
        return files["amct_ops/a/word.py"].decode()

    tree.build()
    edit("timed")
    start = time.monotonic()
    tree.build()
    span = time.monotonic() - start
    for step in range(20):
        edit(step)
        started = tree.start()
        time.sleep(span * (0.2 + step / 20))
        started.send_signal(number)
        assert started.wait(60) in (0, -number, 128 + number, 1)
        word_in(members(tree.wheel))
        word_in(
            {
                str(p.relative_to(tree / "staging")): data
                for p, data in snapshot(tree / "staging").items()
            }
        )
        assert os.listdir(tree / "dist") == [tree.wheel.name]
        tree.build()
        assert word_in(members(tree.wheel)) == f"<{step}>"
    tree.assert_as_clean()


def test_second_build_waits_and_says_so(tree, tmp_path):
    go = tmp_path / "go"
    wait = script(tmp_path / "wait", f"touch {go}.asked; until [ -e {go} ]; do sleep 0.02; done")
    tree.append("a/CMakeLists.txt", f"execute_process(COMMAND {wait})")
    first = tree.start()
    try:
        wait_for(go.with_suffix(".asked").exists)
        second = tree.start("--soc", "ascend950")
        assert "waiting for another build" in second.stderr.readline()
    finally:
        go.touch()
    assert (first.wait(), second.wait()) == (0, 0)
    assert tree.value("a") == "dav-3510"


def test_file_size_limit_loses_nothing(tree):
    tree.build()
    tree.write("a/python/a/weights.bin", os.urandom(2 << 20))
    error = tree.fails(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2))
    assert "File too large" in error
    tree.assert_as_clean()


@pytest.fixture
def mount(tmp_path):
    """Mounts in a namespace of the test's own. Gives a path through which they are seen."""
    holder = subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    with holder:
        assert holder.stdout.readline(), "this test needs user namespaces"
        enter = ["nsenter", "-t", holder.pid, "-U", "-m", "--preserve-credentials"]

        def inside(tree, *command):
            return run(
                [*enter, "env", "-C", tree.root, *command],
                env=tree.env,
                check=command[0] == "mount",
            )

        inside.view = lambda path: Path(f"/proc/{holder.pid}/root{path}")
        yield inside


@pytest.mark.slow
@pytest.mark.needs("unshare", "nsenter")
@pytest.mark.parametrize("where", [".", "dist", "staging"])
def test_full_disk_loses_nothing(tree, mount, where):
    small = Tree(tree.root.with_name("small"), tree.env)
    (small / where).mkdir(exist_ok=True)
    mount(small, "mount", "-t", "tmpfs", "-o", "size=4m", "none", where)
    seen = Tree(mount.view(small.root), tree.env)
    shutil.copytree(tree.root, seen.root, dirs_exist_ok=True)
    assert mount(small, *OPS_BUILD).returncode == 0

    failures = 0
    for step, pages in enumerate([0, 1, 2, 4, 8, 12, 16, 24, 32] if where == "." else [0, 1]):
        before = seen.outputs()
        # It grows, or the room that its old files leave might be enough.
        seen.write("a/a.c", returning(f'"step {step}"', f"char weight[{step + 1} << 13] = {{1}};"))
        ballast = seen.root / where / "ballast"
        ballast.write_bytes(bytes(shutil.disk_usage(ballast.parent).free - 4096 * pages))
        done = mount(small, *OPS_BUILD)
        ballast.unlink()
        if done.returncode:
            failures += 1
            assert done.returncode == 1
            assert "Traceback" not in done.stderr
            assert "disk space" in done.stderr
            assert seen.outputs() == before
        assert mount(small, *OPS_BUILD).returncode == 0
        assert f"step {step}".encode() in members(seen.wheel)["amct_ops/a/liba.so"]
    assert failures >= 2


@pytest.mark.slow
@pytest.mark.needs("unshare", "nsenter")
def test_full_disk_is_named_wherever_a_first_build_meets_it(solo, mount):
    (solo / "build").mkdir()
    failures = 0
    for kilobytes in range(20, 1100, 40):
        mount(solo, "mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "none", "build")
        done = mount(solo, *OPS_BUILD, "--clean")
        assert "Traceback" not in done.stderr
        assert not done.returncode or "disk space" in done.stderr, f"{kilobytes}k: {done.stderr}"
        failures += done.returncode
    assert 5 < failures < 27


@pytest.mark.needs("unshare", "nsenter")
@pytest.mark.parametrize("where", [".", "dist", "staging"])
def test_read_only_folder_changes_nothing(tree, mount, where):
    tree.build()
    before = tree.outputs()
    tree.write("a/a.c", returning('"edited"'))
    mount(tree, "mount", "--bind", "-o", "ro", where, where)
    done = mount(tree, *OPS_BUILD)
    assert done.returncode == 1
    assert "error: Read-only file system" in done.stderr
    assert tree.outputs() == before


def test_file_in_the_way_of_a_folder_stays(tree):
    tree.write("dist", "mine")
    assert "in: dist" in tree.fails()
    assert (tree / "dist").read_text() == "mine"
    assert not (tree / "staging").exists()


def test_clean_removes_only_what_builds_wrote(tree):
    tree.build("--soc", "ascend950,cpu")
    mine = [tree.write(name, "mine") for name in ("build/notes", "build/cpu/mine/x", "staging/x")]
    assert tree.json("clean", "--soc", "950")["removed"] == [
        str(tree / f"build/ascend950/{n}") for n in "ab"
    ]
    tree.run("clean")
    assert set(tree.outputs()) | set(snapshot(tree / "build")) == {*mine, tree.wheel}
    assert tree.build("--soc", "cpu") == {"a": "cached", "b": "cached"}


# With REFUSED=flock, or flock,lockf, those calls fail with the errno in REFUSAL.
NO_LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
static int refused(const char *call) {
  if (!strstr(getenv("REFUSED") ?: "", call)) return 0;
  errno = atoi(getenv("REFUSAL"));
  return 1;
}
#define REAL(name) ((int (*)(int, int, long))dlsym(RTLD_NEXT, name))
#define IS_LOCK(command) (command == %d || command == %d)
int flock(int fd, int how) { return refused("flock") ? -1 : REAL("flock")(fd, how, 0); }
int fcntl(int fd, int command, long argument) {
  return IS_LOCK(command) && refused("lockf") ? -1 : REAL("fcntl")(fd, command, argument);
}
int fcntl64(int fd, int command, long argument) { return fcntl(fd, command, argument); }
"""


@pytest.fixture
def refusing(tree, tmp_path):
    """Gives the variables under which the file system refuses some kinds of lock."""
    library = tmp_path / "no_locks.so"
    source = NO_LOCKS % (fcntl.F_SETLK, fcntl.F_SETLKW)
    run(["gcc", "-shared", "-fPIC", "-xc", "-", "-ldl", "-o", library], input=source)

    def variables(calls, number=errno.ENOSYS):
        return {"LD_PRELOAD": str(library), "REFUSED": calls, "REFUSAL": str(number)}

    return variables


@pytest.mark.parametrize(
    ("first_lacks", "second_lacks", "number"),
    [
        ("flock", "flock", errno.ENOSYS),
        ("flock,lockf", "flock,lockf", errno.ENOLCK),
        ("", "flock", errno.EOPNOTSUPP),
        ("flock,lockf", "", errno.ENOSYS),
    ],
)
def test_builds_take_turns_without_flock(
    tree, tmp_path, refusing, first_lacks, second_lacks, number
):
    go = tmp_path / "go"
    wait = script(tmp_path / "wait", f"touch {go}.asked; until [ -e {go} ]; do sleep 0.02; done")
    tree.append("a/CMakeLists.txt", f"execute_process(COMMAND {wait} COMMAND_ERROR_IS_FATAL ANY)")
    first = tree.start("a", env=refusing(first_lacks, number))
    try:
        wait_for(go.with_suffix(".asked").exists)
        second = tree.start("a", "--soc", "ascend950", env=refusing(second_lacks, number))
        assert "waiting for another build" in second.stderr.readline()
    finally:
        go.touch()
    assert (first.wait(), second.wait()) == (0, 0)
    assert ("has no locks" in first.stderr.read()) == ("lockf" in first_lacks)
    assert tree.value("a") == "dav-3510"


def test_killed_build_holds_no_lock_on_a_file_system_without_locks(tree, gate, refusing):
    tree.env |= refusing("flock,lockf")
    gate.touch()
    started = tree.start("a")
    wait_for(lambda: gate.read_text().endswith("\n"))
    compiler = int(gate.read_text())
    try:
        started.kill()
        gate.unlink()
        tree.build("a", timeout=60)
        assert not alive(compiler)
    finally:
        started.wait()
        if alive(compiler):
            os.kill(compiler, signal.SIGKILL)
