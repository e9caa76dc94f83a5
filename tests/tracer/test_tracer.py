"""The tracer by itself, and the reader of its log."""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from amct_build.system import files
from amct_build.tracing import log as trace_log
from amct_build.tracing.tracer import FLAGS, SOURCES
from trees import alive, run, script, wait_for

C_FILES = sorted(SOURCES.glob("*.c"))
STRICT = [*FLAGS, "-O2", "-Wconversion", "-Wshadow"]


@pytest.fixture(scope="module")
def tracer(tmp_path_factory):
    program = tmp_path_factory.mktemp("tracer") / "tracer"
    run(["cc", *STRICT, *C_FILES, "-o", program])
    return program


@pytest.fixture
def trace(tracer, tmp_path):
    """Run a command in tmp_path. Gives the (kind, detail) of each record, by its subject."""

    def traced(*command):
        run([tracer, tmp_path / "log", *command], cwd=tmp_path, timeout=60)
        records = {}
        for kind, _, detail, subject in read_log(tmp_path / "log"):
            records.setdefault(subject.removeprefix(f"{tmp_path}/"), []).append((kind, detail))
        return records

    return traced


def read_log(path):
    with path.open("rb") as stream:
        reader = trace_log.Reader(stream)
        records = [record for piece in reader.new_records() for record in piece]
    reader.check_whole()
    return records


def compiled(folder, source, *flags):
    run(["cc", "-xc", "-", *flags, "-o", folder / "program"], input=source)
    return folder / "program"


def test_self_test_passes_for_a_user_who_is_not_root(tracer):
    with tempfile.TemporaryDirectory() as folder:
        program = shutil.copy(tracer, folder)
        empty = Path(folder, "empty")
        empty.mkdir()
        for path in (folder, program, empty):
            os.chmod(path, 0o777)
        nobody = {} if os.geteuid() else {"user": 65534, "group": 65534}
        assert "passed, with steps" in run([program, "--self-test", empty], **nobody).stdout


def test_self_test_notices_a_kind_of_call_that_is_missed(tmp_path):
    broken = shutil.copytree(SOURCES, tmp_path / "broken") / "calls.c"
    broken.write_text(broken.read_text().replace("{SYS_getdents64,", "{SYS_sync,"))
    run(["cc", *FLAGS, *broken.parent.glob("*.c"), "-o", tmp_path / "tracer"])
    (tmp_path / "empty").mkdir()
    done = run([tmp_path / "tracer", "--self-test", tmp_path / "empty"], check=False)
    assert "missed a use of the file: inner" in done.stderr


def test_self_test_turns_steps_off_where_a_command_cannot_be_ended(tmp_path):
    broken = shutil.copytree(SOURCES, tmp_path / "broken") / "steps.c"
    broken.write_text(broken.read_text().replace("PTRACE_SYSCALL", "PTRACE_CONT"))
    run(["cc", *FLAGS, *broken.parent.glob("*.c"), "-o", tmp_path / "tracer"])
    (tmp_path / "empty").mkdir()
    assert run([tmp_path / "tracer", "--self-test", tmp_path / "empty"]).stdout.endswith("passed\n")


def test_only_the_process_that_asked_waits_and_not_for_a_builder_that_is_gone(tracer, tmp_path):
    for name in ("questions", "answers"):
        os.mkfifo(tmp_path / name)
    questions, answers = (os.open(tmp_path / name, os.O_RDWR) for name in ("questions", "answers"))
    steps = ["--steps", "questions", "answers", "60000", "/touch/"]
    line = "touch asked & sleep 0.2; mkdir other; wait"
    with subprocess.Popen([tracer, *steps, "log", "sh", "-c", line], cwd=tmp_path) as started:
        os.read(questions, 4)
        wait_for((tmp_path / "other").exists)
        assert not (tmp_path / "asked").exists()
        os.close(answers)
        assert started.wait(60) == 0
    os.close(questions)
    assert (tmp_path / "asked").exists()


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(name, marks=pytest.mark.needs(name))
        for name in ("clang", "aarch64-linux-gnu-gcc", "x86_64-linux-gnu-gcc")
    ],
)
def test_compiles_without_a_warning(compiler, tmp_path):
    assert run([compiler, *STRICT, *C_FILES, "-o", tmp_path / "tracer"]).stderr == ""


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("ARM64_KERNEL"), reason="ARM64_KERNEL is not set")
@pytest.mark.needs("qemu-system-aarch64", "aarch64-linux-gnu-gcc", "cpio")
def test_self_test_passes_on_an_aarch64_kernel(tmp_path):
    """ARM64_KERNEL is a kernel image, such as /boot/vmlinuz-* of Debian's linux-image-arm64."""
    compiler = ["aarch64-linux-gnu-gcc", "-static", *FLAGS]
    run([*compiler, *C_FILES, "-o", tmp_path / "tracer"])
    run([*compiler, Path(__file__).with_name("init.c"), "-o", tmp_path / "init"])
    run(["cpio", "-o", "-H", "newc", "-O", "initrd"], input="init\ntracer\n", cwd=tmp_path)
    machine = ["-M", "virt", "-cpu", "cortex-a72", "-smp", "2", "-m", "256", "-nic", "none"]
    boot = ["-kernel", os.environ["ARM64_KERNEL"], "-initrd", tmp_path / "initrd"]
    console = ["-nographic", "-no-reboot", "-append", "console=ttyAMA0 quiet panic=-1"]
    shown = run(["qemu-system-aarch64", *machine, *boot, *console], input="", timeout=300).stdout
    print(shown)
    assert shown.count("passed, with steps") == 2
    assert "aarch64, user 0: status 0" in shown
    assert "aarch64, user 1000: status 0" in shown


def test_static_program_with_no_environment_is_seen_in_every_thread(trace, tmp_path):
    source = """
        #include <fcntl.h>
        #include <pthread.h>
        void *work(void *name) { open(name, O_RDONLY); return 0; }
        int main(void) { pthread_t t; pthread_create(&t, 0, work, "sought"); pthread_join(t, 0); }
    """
    program = compiled(tmp_path, source, "-static", "-pthread")
    assert trace("env", "-i", program)["sought"] == [("R", "-")]


def test_interpreter_and_loader_are_seen(trace, tmp_path):
    shutil.copy("/bin/sh", tmp_path / "shell")
    script(tmp_path / "script", "").write_text("#! ./shell -e\n")
    records = trace("./script")
    assert records["shell"][0][0] == "E"
    assert any("/ld-" in path and kinds[0][0] in "EL" for path, kinds in records.items())


def test_link_that_is_gone_by_the_end_is_followed(trace, tmp_path):
    (tmp_path / "deep/folder").mkdir(parents=True)
    (tmp_path / "deep/odd\n\udcff name").write_text("text")
    records = trace("sh", "-c", "ln -s deep/folder link; cat link/../odd* </dev/stdin; rm link")
    assert ("L", "deep/folder") in records["link"]
    assert [kind for kind, _ in records["deep/odd\n\udcff name"]] == ["R"]


def test_odd_calls_disturb_nothing(trace, tmp_path):
    source = """
        #include <errno.h>
        #include <fcntl.h>
        #include <string.h>
        #include <unistd.h>
        int main(void) {
          static char lengthy[20000];
          memset(lengthy, 'x', sizeof lengthy - 1);
          symlink("loop", "loop");
          return !(open(lengthy, 0) < 0 && open("loop/x", 0) < 0 && open("", 0) < 0 &&
                   openat(99, "x", 0) < 0 && syscall(425, 1, lengthy) < 0 && errno == ENOSYS);
        }
    """
    assert ("L", "loop") in trace(compiled(tmp_path, source))["loop"]


@pytest.mark.parametrize(("line", "status"), [("exit 7", 7), ("kill -TERM $$", -signal.SIGTERM)])
def test_ends_as_the_command_did(tracer, tmp_path, line, status):
    assert run([tracer, tmp_path / "log", "sh", "-c", line], check=False).returncode == status


def test_daemon_is_ended_with_the_command(trace, tmp_path):
    trace("sh", "-c", "setsid sleep 600 >/dev/null 2>&1 & echo $! >pid")
    wait_for(lambda: not alive(int((tmp_path / "pid").read_text())))


def test_command_can_be_stopped_and_continued(tracer, tmp_path):
    line = "echo $$ >pid; kill -STOP $$; echo on >>pid"
    with subprocess.Popen([tracer, "log", "sh", "-c", line], cwd=tmp_path) as started:
        wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        pid = int((tmp_path / "pid").read_text())
        with pytest.raises(subprocess.TimeoutExpired):
            started.wait(0.5)
        os.kill(pid, signal.SIGCONT)
        assert started.wait(60) == 0


def test_killed_tracer_leaves_no_process(tracer, tmp_path):
    chance = random.Random(0)
    line = "for n in 1 2 3; do sh -c 'echo $$ >>pids; while :; do cat pids; done' & done; wait"
    for _ in range(10):
        pids = tmp_path / "pids"
        pids.write_text("")
        command = [tracer, "log", "sh", "-c", line]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as started:
            started.stdout.read(chance.randrange(1, 100))
            started.kill()
            started.stdout.read()  # which ends only when no process holds the pipe
        for pid in map(int, pids.read_text().split()):
            wait_for(lambda pid=pid: not alive(pid))


def test_log_that_cannot_be_written_spares_the_command(tracer):
    done = run([tracer, "/dev/full", "echo", "done"])
    assert done.stdout == "done\n"
    assert "No space left" in done.stderr


def test_reader_refuses_a_log_that_is_cut_off_anywhere(trace, tmp_path):
    trace("true")
    whole = (tmp_path / "log").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "log").write_bytes(whole[:length])
        with pytest.raises(trace_log.BrokenLogError):
            read_log(tmp_path / "log")


def test_reader_gives_the_same_records_in_pieces_of_any_size(trace, tmp_path, monkeypatch):
    whole = trace("touch", "算子")
    assert "算子" in whole
    records = read_log(tmp_path / "log")
    for size in (1, 2, 7):
        monkeypatch.setattr(files, "CHUNK", size)
        assert read_log(tmp_path / "log") == records


def test_it_compiles_against_glibc_2_17_and_traces(tmp_path):
    roots = list(Path(sys.prefix).glob("old-glibc/*/sysroot"))
    if not roots:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs glibc 2.17's headers; .ci/run says where to get them")
    old = [f"--sysroot={roots[0]}", f"-B{roots[0]}/usr/lib64", f"-L{roots[0]}/lib64"]
    run(["gcc", *old, *FLAGS, *C_FILES, "-o", tmp_path / "tracer"])
    run([tmp_path / "tracer", tmp_path / "log", "cat", __file__])
    assert __file__ in {record[3] for record in read_log(tmp_path / "log")}
