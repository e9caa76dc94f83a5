"""One budget of compilers over all operators."""

import os
import shutil
from itertools import accumulate

import pytest

from amct_build.system.limits import default_jobs
from trees import script

NESTED = "add_custom_target(nested ALL COMMAND make -f ${CMAKE_SOURCE_DIR}/Makefile CC=$ENV{CC})"


@pytest.fixture
def events(tree, tmp_path):
    """The tree with four slow files an operator, and the log of a compiler that waits for others.

    None ends before $TOGETHER have started, so a tool that uses less of the budget fails however
    fast the machine is. The pause after that only gives one too many the time to show.
    Ninja keeps its tokens while a slot is idle, so one operator must be able to fill the budget.
    """
    log = tree.write(tmp_path / "cache/ops_build/events", "")  # where no build is traced
    body = f"""
        case "$*" in *-c*part?.c*)
          echo "+ $PWD" >>{log}
          wait='until [ $(grep -c ^+ {log}) -ge $TOGETHER ]; do sleep 0.01; done'
          timeout 60 sh -c "$wait" || exit
          sleep 0.05
          echo - >>{log};;
        esac
        exec cc "$@"
    """
    tree.env |= {"CC": str(script(tmp_path / "cc", body)), "OPS_BUILD_CCACHE": "0"}
    for name in "abc":
        tree.add(name, f"target_sources({name} PRIVATE part1.c part2.c part3.c part4.c)")
        for number in "1234":
            tree.write(f"{name}/part{number}.c", f"int part{number};")
    return log


def peak(log):
    return max(accumulate(1 if line[0] == "+" else -1 for line in log.read_text().splitlines()))


@pytest.mark.parametrize(
    ("args", "variables", "most"),
    [
        ([], {"MAX_JOBS": "2", "CMAKE_BUILD_PARALLEL_LEVEL": "9"}, 2),
        ([], {"CMAKE_BUILD_PARALLEL_LEVEL": "1"}, 1),
        (["-j", "4"], {"MAX_JOBS": "1"}, 4),
        (["-j", "4"], {"CMAKE_GENERATOR": "Ninja"}, 4),
        (["-j", "3", "a"], {}, 3),
    ],
)
def test_budget_is_used_and_never_passed(tree, events, args, variables, most):
    tree.build(*args, env=variables | {"TOGETHER": str(most)})
    assert peak(events) == most


def test_ninja_make_and_nested_make_share_the_budget(tree, events):
    tree.write("b/op.toml", 'generator = "Ninja"')
    tree.append("b/CMakeLists.txt", NESTED)
    tree.write("b/Makefile", f"all: 1 2 3\n1 2 3:\n\t$(CC) -c {tree.root}/b/part$@.c\n")
    tree.build("-j", "3", env={"TOGETHER": "3"})
    assert events.read_text().count("+") == 15
    assert peak(events) == 3


@pytest.mark.parametrize("unknown", ["--jobserver-fds", "--jobserver-auth"], ids=["4.2", "4.1"])
def test_older_make_keeps_to_the_budget(tree, events, tmp_path, unknown):
    """Each knows one name of the option, and ignores the other without a word."""
    body = f"""
        MAKEFLAGS=$(printf %s "$MAKEFLAGS" | sed 's/{unknown}=[0-9,]* -/-/')
        exec {shutil.which("make")} "$@"
    """
    path = f"{script(tmp_path / 'bin/make', body).parent}:{tree.env['PATH']}"
    tree.build("a", "b", "-j", "2", env={"TOGETHER": "2", "PATH": path})
    assert peak(events) == 2


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_link_time_optimisation_keeps_to_the_budget(solo, tmp_path, generator):
    log = tmp_path / "events"
    body = f"""
        case "$*" in *ltrans*) echo + >>{log}; sleep 0.1; echo - >>{log};; esac
        exec /usr/bin/as "$@"
    """
    assembler = script(tmp_path / "bin/as", body)
    solo.append("a/a.c", "".join(f"int part{n}(int x) {{ return x * {n}; }}" for n in range(2, 6)))
    solo.append("a/CMakeLists.txt", 'set(CMAKE_C_FLAGS "-flto=auto -flto-partition=max")')
    path = f"{assembler.parent}:{solo.env['PATH']}"
    solo.build("-j", "1", env={"PATH": path, "CMAKE_GENERATOR": generator})
    assert log.read_text().count("+") > 3
    assert peak(log) == 1


def test_longest_operator_starts_first(tree):
    tree.append("b/CMakeLists.txt", "execute_process(COMMAND sleep 3)")
    tree.build("-j", "2")
    assert tree.run("-j", "1", "-D", "AGAIN=1").stderr.startswith("b: building")


@pytest.mark.parametrize(
    ("files", "jobs"),
    [
        ({}, 64),
        ({"sys/fs/cgroup/cpu.max": "200000 100000"}, 2),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 64),
        ({"proc/self/cgroup": "0::/pod/box", "sys/fs/cgroup/pod/cpu.max": "250000 100000"}, 3),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/docker/1",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            4,
        ),
        ({"proc/meminfo": f"MemFree: 1 kB\nMemAvailable: {8 << 20} kB"}, 5),
        (
            {
                "sys/fs/cgroup/memory.max": str(8 << 30),
                "sys/fs/cgroup/memory.stat": f"anon {4 << 30}\nfile {4 << 30}",
            },
            2,
        ),
        ({"sys/fs/cgroup/memory.max": "1000"}, 1),
    ],
)
def test_default_follows_affinity_quota_and_memory(empty, monkeypatch, files, jobs):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    for name, text in files.items():
        empty.write(name, text)
    assert default_jobs(empty.root) == jobs


def quota(folder, cores):
    return {f"{folder}/cpu.cfs_quota_us": f"{cores}00000", f"{folder}/cpu.cfs_period_us": "100000"}


def mounted(group, folder, kind):
    return {"proc/self/mountinfo": f"33 25 0:28 {group} {folder} rw shared:9 - {kind}\n"}


CONTAINERS = {
    "controllers in another order": {
        "proc/self/cgroup": "3:cpuacct,cpu:/docker/1",
        **quota("sys/fs/cgroup/cpu,cpuacct", 4),
    },
    "one controller in the folder's name": {
        "proc/self/cgroup": "3:cpu,cpuacct:/job",
        **quota("sys/fs/cgroup/cpu/job", 4),
    },
    "mounted elsewhere, from a group above ours": {
        "proc/self/cgroup": "3:cpuacct,cpu:/docker/1/job",
        **mounted("/docker/1", r"/my\040groups", "cgroup cgroup rw,cpu,cpuacct"),
        **quota("my groups/job", 4),
        **quota("my groups/other", 1),
    },
    "version 2 beside version 1": {
        "proc/self/cgroup": "1:name=systemd:/\n0::/job",
        **mounted("/", "/sys/fs/cgroup/unified", "cgroup2 cgroup2 rw"),
        "sys/fs/cgroup/unified/job/cpu.max": "400000 100000",
    },
    "memory.high": {
        "proc/self/cgroup": "0::/pod/box",
        "sys/fs/cgroup/pod/memory.max": "max",
        "sys/fs/cgroup/pod/memory.high": str(6 << 30),
        "sys/fs/cgroup/pod/box/memory.high": "max",
    },
    "memory limit of a hidden group": {
        "proc/self/cgroup": "5:memory:/pod/box",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
        "sys/fs/cgroup/memory/memory.stat": f"hierarchical_memory_limit {6 << 30}",
    },
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_limit_holds_however_the_cgroups_are_mounted(empty, monkeypatch, container):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(192)))
    for name, text in CONTAINERS[container].items():
        empty.write(name, text)
    assert default_jobs(empty.root) == 4
