"""Time ops_build beside the shell script, scikit-build-core and the bare compiler."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import builder_steps
from builder_bench import JOBS, OPS_BUILD, Bench
from sample_trees import (
    ATEN_SAMPLE,
    Sample,
    write_extension,
    write_large_library,
    write_nested_project,
)
from timing import print_table

SCENARIOS = ("Cold", "No change", "One .py edited", "One .cpp edited", "Fresh checkout, warm cache")
TINY = Sample("20 tiny C++ operators", 20)
SKBUILD = [sys.executable, "-c", "import scikit_build_core.build as b; b.build_wheel('dist')"]

Times = dict[str, float]


def scenarios(
    bench: Bench, write: Callable[[Path], Path], build: Callable[[Path, str], object]
) -> Times:
    """One contender's time in each scenario. Short ones are repeated, for a median."""
    bench.forget()
    tree = write(bench.folder())
    preparations: dict[str, Callable[[], Path | None]] = {
        SCENARIOS[0]: lambda: None,
        SCENARIOS[1]: lambda: None,
        SCENARIOS[2]: lambda: bench.edit(tree / "op0/python/op0/__init__.py"),
        SCENARIOS[3]: lambda: bench.edit(tree / "op0/op.cpp"),
        SCENARIOS[4]: lambda: write(bench.folder()),
    }
    times = {}
    for name, prepare in preparations.items():
        samples: list[float] = []
        while not samples or (name != SCENARIOS[0] and len(samples) < 9 and sum(samples) < 2):
            folder = prepare() or tree
            start = time.perf_counter()
            build(folder, name)
            samples.append(time.perf_counter() - start)
        times[name] = statistics.median(samples)
    return times


def contenders(bench: Bench, sample: Sample) -> dict[str, Times]:
    def bare(tree: Path, scenario: str) -> None:
        changed = {SCENARIOS[1]: 0, SCENARIOS[2]: 0, SCENARIOS[3]: 1}.get(
            scenario, sample.operators
        )
        sample.build_bare(tree, sample.names[:changed], JOBS)

    found = {
        "ops_build": scenarios(bench, sample.write, lambda tree, _: bench.run(OPS_BUILD, tree)),
        "scikit-build-core": scenarios(
            bench, sample.write_as_one_project, lambda tree, _: bench.run(SKBUILD, tree)
        ),
        "floor": scenarios(bench, sample.write, bare),
    }
    if bench.script:
        # It empties every build folder first, so one time stands for all the scenarios.
        tree = sample.write(bench.folder())
        shutil.copy(bench.script, tree / "ops_build.sh")
        found["script"] = dict.fromkeys(
            SCENARIOS, bench.run(["bash", "ops_build.sh"], tree).seconds
        )
    return found


def print_times(heading: list[str], times: dict[str, list[float]], rivals: Sequence[str]) -> None:
    """Print each contender's times, and then our speed-up over each of the rivals."""
    rows = [[f"{who} (s)", *(f"{t:.3f}" for t in found)] for who, found in times.items()]
    for who in rivals:
        pairs = zip(times[who], times["ops_build"], strict=True)
        rows.append([f"Speed-up over {who}", *(f"{theirs / ours:.3g}x" for theirs, ours in pairs)])
    print_table(heading, rows)


def compare(bench: Bench, sample: Sample) -> None:
    rounds = [contenders(bench, sample) for _ in range(bench.repeats)]
    times = {
        who: [statistics.median(r[who][s] for r in rounds) for s in SCENARIOS] for who in rounds[0]
    }
    rivals = [who for who in ("script", "scikit-build-core") if who in times]
    print_times([sample.title, *SCENARIOS], times, rivals)


def one_operator(bench: Bench) -> None:
    """Alone, an operator gets no precompiled header until it is edited."""
    bench.forget()
    tree = ATEN_SAMPLE._replace(operators=1).write(bench.folder())
    rows = [["Cold", f"{bench.run(OPS_BUILD, tree).seconds:.1f}"]]
    for name in ("First edit, which makes the header", "Second edit"):
        bench.edit(tree / "op0/op.cpp")
        rows.append([name, f"{bench.run(OPS_BUILD, tree).seconds:.1f}"])
    print_table(["One ATen operator", "Seconds"], rows)


def back_end(bench: Bench) -> None:
    """Time a project's own build beside ours. With no change, its own reuses its objects."""
    own = [sys.executable, "-m", "build", "--no-isolation", "--wheel"]
    commands = {
        "ops_build": OPS_BUILD,
        "python -m build": own,
        "python -m build, without ccache": ["env", "TORCH_NO_COMPILER_WRAPPER=1", *own],
    }
    rounds: dict[str, list[tuple[float, float]]] = {who: [] for who in commands}
    for _ in range(bench.repeats):
        for who, command in commands.items():
            bench.forget()
            tree = write_extension(bench.folder())
            rounds[who].append((bench.run(command, tree).seconds, bench.run(command, tree).seconds))
    times = {who: list(map(statistics.median, zip(*rounds[who], strict=True))) for who in rounds}
    print_times(["One torch extension", *SCENARIOS[:2]], times, list(commands)[1:])


def nested(bench: Bench) -> None:
    bench.forget()
    tree = write_nested_project(bench.folder())
    plain = bench.folder()
    bench.run(["cmake", "-S", str(tree / "op0"), "-B", str(plain)], tree)
    commands = {"ops_build": OPS_BUILD, "Make": ["make", "-C", str(plain), f"-j{JOBS}"]}
    idle = {}
    for who, command in commands.items():
        bench.run(command, tree)
        idle[who] = statistics.median(bench.run(command, tree).seconds for _ in range(9))
    rows = [[f"{who} (s)", f"{seconds:.3f}"] for who, seconds in idle.items()]
    rows.append(["Speed-up over Make", f"{idle['Make'] / idle['ops_build']:.3g}x"])
    print_table(["Five nested CMake builds", "No change"], rows)


def scale(bench: Bench) -> None:
    costs = []
    for count in (20, 200):
        bench.forget()
        tree = Sample("", count).write(bench.folder())
        cold = bench.run(OPS_BUILD, tree)
        idle = sorted(bench.run(OPS_BUILD, tree) for _ in range(5))[2]
        costs.append((cold.seconds, idle.seconds, cold.megabytes, idle.megabytes))
    labels = ("Cold (s)", "No change (s)", "Cold (MB)", "No change (MB)")
    rows = [
        [label, f"{few:.3g}", f"{many:.3g}", f"{many / few:.2g}x"]
        for label, few, many in zip(labels, *costs, strict=True)
    ]
    print_table(["Tiny operators", "20", "200", "Growth"], rows)


def generated_files(bench: Bench) -> None:
    costs = []
    for count in (1000, 10_000):
        bench.forget()
        tree = Sample("", 1).write(bench.folder())
        for number in range(count):
            path = tree / f"op0/given/{number // 4}/{number}.h"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(number))
        with (tree / "op0/CMakeLists.txt").open("a") as stream:
            stream.write(
                "execute_process(COMMAND cp -rT given made WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})\n"
            )
        cold = bench.run(OPS_BUILD, tree)
        idle = sorted(bench.run(OPS_BUILD, tree) for _ in range(5))[2]
        costs.append((cold.seconds, idle.seconds))
    rows = [
        [label, f"{few:.3g}", f"{many:.3g}", f"{many / few:.2g}x"]
        for label, few, many in zip(("Cold (s)", "No change (s)"), *costs, strict=True)
    ]
    print_table(["Files written into the tree", "1,000", "10,000", "Growth"], rows)


def large_library(bench: Bench) -> None:
    bench.forget()
    tree = write_large_library(bench.folder(), bench.filling())
    rows = []
    for name in SCENARIOS[:3]:
        if name == SCENARIOS[2]:
            bench.edit(tree / "op0/python/op0/__init__.py")
        seconds, megabytes = bench.run(OPS_BUILD, tree)
        rows.append([name, f"{seconds:.2f}", f"{megabytes:.0f}"])
    print_table(["A 1 GB library", "Seconds", "Peak MB"], rows)


def import_checks(bench: Bench) -> None:
    """Time imports in new interpreters. The machine has CANN's version, but not its library."""
    toolkits = []
    for version in ("8.5.0", "9.0.0"):
        home = bench.folder()
        (home / f"{os.uname().machine}-linux").mkdir(parents=True)
        (home / "set_env.sh").touch()
        (home / f"{os.uname().machine}-linux/ascend_toolkit_install.info").write_text(
            f"version={version}"
        )
        toolkits.append(str(home))
    tree = TINY._replace(operators=1).write(bench.folder())
    (tree / "pyproject.toml").touch()
    bench.env |= {"ASCEND_HOME_PATH": toolkits[-1], "AMCT_OPS_SOC": "ascend910b"}
    bench.run([*OPS_BUILD, "--soc", "all,cpu", "--cann", ",".join(toolkits)], tree)
    site = shutil.copytree(tree / "staging", bench.folder())
    (site / "bare").mkdir()
    (site / "bare/__init__.py").touch()

    def milliseconds(package: str, folder: Path) -> str:
        code = f"import site, time; site.addsitedir('.'); t = time.perf_counter(); import {package}"
        command = [sys.executable, "-Sc", f"{code}; print(time.perf_counter() - t)"]
        samples = [subprocess.check_output(command, cwd=folder, env=bench.env) for _ in range(21)]
        return f"{1000 * statistics.median(map(float, samples)):.1f}"

    rows = [["A bare package", milliseconds("bare", site)]]
    rows.append(["A wheel for four SOCs and two toolkits", milliseconds("amct_ops", site)])
    editable = bench.folder()
    install = f"import amct_build.backend as b; b.build_editable({str(editable)!r})"
    bench.run([sys.executable, "-c", install], tree)
    shutil.unpack_archive(next(editable.glob("*.whl")), editable, "zip")
    rows.append(["An editable install, with no change", milliseconds("amct_ops", editable)])
    idle = statistics.median(bench.run(OPS_BUILD, tree).seconds for _ in range(21))
    print_table(["Import", "ms"], [*rows, ["An idle build of that tree", f"{1000 * idle:.1f}"]])


def main() -> None:
    parts: dict[str, Callable[[Bench], None]] = {
        "tiny": lambda bench: compare(bench, TINY),
        "aten": lambda bench: compare(bench, ATEN_SAMPLE),
        "one": one_operator,
        "backend": back_end,
        "kernels": builder_steps.kernels,
        "threads": builder_steps.busiest_thread,
        "pays": builder_steps.what_pays,
        "memory": builder_steps.memory,
        "nested": nested,
        "scale": scale,
        "generated": generated_files,
        "large": large_library,
        "import": import_checks,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--script", type=Path, help="the path of ops_build.sh")
    parser.add_argument(
        "--repeats", type=int, default=3, help="rounds, of which the median is taken"
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), options.script, options.repeats)
            bench.run(OPS_BUILD, Sample("", 1).write(bench.folder()))  # writes Python's byte code
            parts[name](bench)
        print(flush=True)


if __name__ == "__main__":
    main()
