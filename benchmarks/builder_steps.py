"""The parts of the builder's benchmark that concern steps and a team's cache."""

import contextlib
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from builder_bench import JOBS, OPS_BUILD, Bench
from sample_trees import ATEN_SAMPLE, write_kernels, write_large_library
from timing import print_table

_POLL_SECONDS = 0.05


@contextlib.contextmanager
def s3_server(bench: Bench) -> Iterator[None]:
    """Run moto on loopback, and have the builds use it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    bench.env |= {"AWS_ENDPOINT_URL": endpoint, "OPS_BUILD_CACHE_URL": "s3://bucket"}
    bench.env |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "of-the-benchmark")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError):
                    urllib.request.urlopen(
                        urllib.request.Request(f"{endpoint}/bucket", method="PUT")
                    )
                    break
                time.sleep(_POLL_SECONDS)
            yield
        finally:
            server.kill()


def _timed(bench: Bench, tree: Path) -> tuple[float, int]:
    """Return a build's seconds, and how many of its steps ran."""
    start = time.perf_counter()
    printed = subprocess.check_output(
        [*OPS_BUILD, "--json"], cwd=tree, env=bench.env, stderr=subprocess.DEVNULL
    )
    return time.perf_counter() - start, json.loads(printed)["operators"][0]["steps"]["ran"]


def _edited(bench: Bench, tree: Path) -> Path:
    bench.edit(tree / "op0/k20.kernel")
    return tree


def _round_of_kernels(bench: Bench) -> dict[str, tuple[float, int]]:
    tree, plain = write_kernels(bench.folder()), bench.folder()
    line = f"cmake -S op0 -B {plain} && make -C {plain} -j{JOBS}"
    found = {"Plain CMake and Make": (bench.run(["sh", "-c", line], tree).seconds, 40)}
    bench.env["OPS_BUILD_CACHE_URL"] = f"s3://bucket/{plain.name}"
    bench.forget()
    found["Cold, with both caches written"] = _timed(bench, tree)
    found["One kernel edited"] = _timed(bench, _edited(bench, tree))
    fresh = _edited(bench, write_kernels(bench.folder()))
    found["One kernel edited, in a fresh checkout"] = _timed(bench, fresh)
    for name, has_edit in (("no edit", False), ("one kernel edited", True)):
        bench.forget()
        fresh = write_kernels(bench.folder())
        found[f"A second machine, {name}"] = _timed(
            bench, _edited(bench, fresh) if has_edit else fresh
        )
    return found


def kernels(bench: Bench) -> None:
    with s3_server(bench):
        rounds = [_round_of_kernels(bench) for _ in range(bench.repeats)]
    seconds = {name: statistics.median(one[name][0] for one in rounds) for name in rounds[0]}
    plain = next(iter(seconds.values()))
    rows = [
        [name, f"{spent:.2f}", str(max(one[name][1] for one in rounds)), f"{plain / spent:.3g}x"]
        for name, spent in seconds.items()
    ]
    print_table(["40 kernels", "Seconds", "Kernels compiled", "Speed-up"], rows)


def memory(bench: Bench) -> None:
    filling = bench.filling()
    writers: dict[str, Callable[[], Path]] = {
        "400 kernels": lambda: write_kernels(bench.folder(), 400, 0.2),
        "A 1 GB library": lambda: write_large_library(bench.folder(), filling),
    }
    rows = []
    with s3_server(bench):
        for name, write in writers.items():
            peaks = []
            for machine in range(2):
                bench.forget()
                tree = write()
                if machine and "kernels" in name:
                    _edited(bench, tree)
                peaks.append(f"{bench.run(OPS_BUILD, tree).megabytes:.0f}")
            if "library" in name and (tree / "build/ascend910b/op0/CMakeCache.txt").exists():
                sys.exit("the library did not come through the store")
            rows.append([name, *peaks])
    print_table(["Peak MB", "First machine", "Second machine"], rows)


def busiest_thread(bench: Bench) -> None:
    """Compare our own CPU time with that of the whole build. Python's threads count as one."""
    bench.env["OPS_BUILD_PRECOMPILE"] = "false"
    trees = {
        "40 kernels": write_kernels(bench.folder()),
        "8 ATen operators": ATEN_SAMPLE.write(bench.folder()),
    }
    rows = []
    for name, tree in trees.items():
        bench.forget()
        total, tracers, python = _cpu_seconds(bench, tree)
        rows.append([name, f"{total:.1f}", f"{tracers / total:.1%}", f"{python / total:.1%}"])
    print_table(["A cold build", "CPU seconds", "All tracers", "The builder's Python"], rows)


def _cpu_seconds(bench: Bench, tree: Path) -> tuple[float, float, float]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds: dict[int, float] = {}
    with subprocess.Popen(
        [*OPS_BUILD, "-q"], cwd=tree, env=bench.env, stdout=subprocess.DEVNULL
    ) as build:
        while build.poll() is None:
            with contextlib.suppress(OSError):
                lists = Path(f"/proc/{build.pid}/task").glob("*/children")
                for pid in (build.pid, *(int(w) for one in lists for w in one.read_text().split())):
                    name, _, fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
                    if pid == build.pid or name.endswith("(tracer"):
                        seconds[pid] = sum(map(int, fields.split()[11:13])) / os.sysconf(
                            "SC_CLK_TCK"
                        )
            time.sleep(_POLL_SECONDS)
    total = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    python = seconds.pop(build.pid)
    return total, sum(seconds.values()), python


def what_pays(bench: Bench) -> None:
    """Time one ATen operator with and without ccache, and with and without its build folder."""
    bench.env["OPS_BUILD_PRECOMPILE"] = "false"
    columns = {}
    for ccache in ("true", "false"):
        bench.env["OPS_BUILD_CCACHE"] = ccache
        bench.forget()
        tree = ATEN_SAMPLE._replace(operators=1).write(bench.folder())
        times = {"Cold": bench.run(OPS_BUILD, tree).seconds}
        times["A second SOC"] = bench.run([*OPS_BUILD, "--soc", "ascend950"], tree).seconds
        with (tree / "op0/op.cpp").open("a") as stream:
            stream.write("// A comment.\n")
        times["A comment added"] = bench.run(OPS_BUILD, tree).seconds
        bench.edit(tree / "op0/op.cpp")
        times["Code edited, incremental"] = bench.run(OPS_BUILD, tree).seconds
        bench.edit(tree / "op0/op.cpp")
        bench.run([*OPS_BUILD, "clean", "--soc", "ascend910b"], tree)
        times["Code edited, in an empty folder"] = bench.run(OPS_BUILD, tree).seconds
        columns[ccache] = times
    rows = [
        [name, *(f"{times[name]:.1f}" for times in columns.values())] for name in columns["true"]
    ]
    print_table(["One ATen operator (s)", "With ccache", "Without"], rows)
