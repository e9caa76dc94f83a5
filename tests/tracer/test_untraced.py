"""What cannot be traced gets a clean build and is never cached, and the user is told why."""

import os
import random
import signal
import socket
from pathlib import Path

import pytest

from amct_build import pipeline
from amct_build.tracing.areas import Areas
from amct_build.tracing.follow import followed
from amct_build.tracing.infer import Inference
from amct_build.tracing.trace import Trace
from habits import log_of
from trees import OPS_BUILD, alive, run, script, wait_for

UNDER_STRACE = ["strace", "--follow-forks", "--output=/dev/null", "--trace=none", *OPS_BUILD]


@pytest.mark.slow
@pytest.mark.needs("strace")
def test_under_another_tracer_all_is_built_anew_and_said_once(tree, tmp_path):
    for _ in range(2):
        shown = run(UNDER_STRACE, cwd=tree.root, env=tree.env).stderr
        assert shown.count("builds cannot be traced here") == 1
        assert "a: built" in shown
    assert not list(tmp_path.glob("cache/ops_build/*/*/*/files/lib"))
    untraced = tree.wheel.read_bytes()
    assert tree.build() == {"a": "built", "b": "built"}
    assert tree.wheel.read_bytes() == untraced

    shown = run([*UNDER_STRACE, "doctor"], cwd=tree.root, env=tree.env).stdout
    assert "cannot use ptrace" in shown


def test_cache_false_builds_untraced_every_time(tree, tmp_path):
    tree.add("a", "execute_process(COMMAND grep TracerPid /proc/self/status)")
    tree.write("a/op.toml", "cache = false")
    tree.build()
    assert tree.build() == {"a": "built", "b": "current"}
    assert "cache = false" in tree.last["operators"][0]["reason"]
    assert "TracerPid:\t0" in log_of(tree)
    assert tree.checkout(tmp_path / "other").build() == {"a": "built", "b": "cached"}


def test_build_that_connects_is_not_kept(solo):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        solo.write("a/fetch.py", f"import socket; socket.create_connection(('127.0.0.1', {port}))")
        solo.add("a", "execute_process(COMMAND python3 ${CMAKE_SOURCE_DIR}/fetch.py)")
        solo.build()
        assert solo.build() == {"a": "built"}
    assert f"connects to 127.0.0.1:{port}" in solo.last["operators"][0]["reason"]


def test_killed_tracer_fails_the_build_and_leaves_no_process(solo, tmp_path):
    pid_file = tmp_path / "pid"
    waiting = script(
        tmp_path / "wait", f"[ -e {pid_file} ] || {{ echo $$ >{pid_file}; sleep 600; }}"
    )
    solo.add("a", f"add_custom_target(wait ALL COMMAND {waiting})")
    started = solo.start()
    wait_for(lambda: pid_file.exists() and pid_file.read_text())
    pid = int(pid_file.read_text())
    status = Path(f"/proc/{pid}/status").read_text()
    tracer = int(status.partition("TracerPid:")[2].split()[0])
    assert tracer != 0  # no tracer; and a signal to 0 would go to the tests' own process group
    os.kill(tracer, signal.SIGKILL)
    assert started.wait(60) == 1
    assert "a program was killed" in started.stderr.read()
    wait_for(lambda: not alive(pid))
    assert solo.build() == {"a": "built"}
    assert "Configuring" in log_of(solo)


def test_odd_log_is_taken_for_uncacheable_or_read_but_never_raises(solo, tmp_path):
    solo.build()
    request = pipeline.open_tree(solo.root, {"soc": "cpu"})
    cache = pipeline.read_only_cache(request.tree, request.settings)
    (((_, toolchain),),) = pipeline.find_targets(request, cache)
    log = tmp_path / "log"
    line = "cat a/a.c; ls a; ln -s a.c a/link; mv a/link a/moved; rm a/moved"
    run([cache.tracer.program(), log, "sh", "-c", line], cwd=solo.root)
    whole = log.read_bytes().split(b"\0")
    odd = [b"", b"0", b"-", b"f", b"f1 2 x 4", b"l", b"/x", b"x/..", b"\xff", b"."]
    odd += [b"R", b"X", b"F"]
    chance = random.Random(0)
    refused = 0
    for _ in range(300):
        fields = list(whole)
        for _ in range(chance.randint(1, 20)):
            at = chance.randrange(len(fields))
            fields[at : at + (chance.random() < 0.99)] = [chance.choice(odd)]
        trace = Trace(Areas(cache.workspace, toolchain.environment, [], cache.store.folder))
        with followed(trace, "", None, cache.digests, tmp_path) as (written,):
            Path(written).write_bytes(b"\0".join(fields))
        assert Inference(trace, cache.fingerprints(toolchain.environment), 0).tasks()
        refused += bool(trace.uncacheable_reason)
    assert 100 < refused < 300
