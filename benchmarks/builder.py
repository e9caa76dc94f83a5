"""Time ops_build beside the shell script, scikit-build-core and the bare compiler."""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from sample_trees import Sample, write_extension, write_nested_project
from timing import print_table

SCENARIOS = ("Cold", "No change", "One .py edited", "One .cpp edited", "Fresh checkout, warm cache")
TINY = Sample("20 tiny C++ operators", 20)
ATEN = Sample("8 ATen operators", 8, aten=True)
BIN = Path(sys.executable).parent
OPS_BUILD = [str(BIN / "ops_build")]
SKBUILD = [sys.executable, "-c", "import scikit_build_core.build as b; b.build_wheel('dist')"]
JOBS = len(os.sched_getaffinity(0))
# Linux counts the memory of whoever starts a program into that program's peak. So this small
# program starts each command.
MEASURE = """
import os, sys, time
start = time.perf_counter()
output_to_log = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=output_to_log)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""

Times = dict[str, float]


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process


class Bench:
    def __init__(self, folder: Path, script: Path | None, repeats: int) -> None:
        self.script = script
        self.repeats = repeats
        self._folders = (folder / str(number) for number in itertools.count())
        self._edits = itertools.count()
        toolkit = self.folder()
        toolkit.mkdir()
        (toolkit / "set_env.sh").touch()
        # The script gets a native CMake too, not pip's launcher.
        cmake = next(BIN.parent.glob("lib/*/site-packages/cmake/data/bin"))
        self.env = {
            "PATH": f"{cmake}:{BIN}:{os.defpath}",
            "HOME": str(self.folder()),
            "PYTHONPYCACHEPREFIX": sys.pycache_prefix or "",
            "ASCEND_HOME_PATH": str(toolkit),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(JOBS),  # as the script has; Ninja would take more
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }

    def folder(self) -> Path:
        return next(self._folders)

    def forget(self) -> None:
        """Start on empty caches, ours and ccache's."""
        self.env["XDG_CACHE_HOME"] = str(self.folder())

    def run(self, command: Sequence[str], tree: Path) -> Cost:
        measured = [sys.executable, "-Sc", MEASURE, *command]
        with tempfile.TemporaryFile() as log:
            done = subprocess.run(
                measured, cwd=tree, env=self.env, stdout=subprocess.PIPE, stderr=log, check=False
            )
            if done.returncode:
                log.seek(0)
                sys.exit(f"{command[-1]} failed:\n{log.read().decode()}")
        return Cost(*map(float, done.stdout.split()))

    def edit(self, path: Path) -> None:
        """Make an edit that changes the compiled code, and that no cache has seen."""
        declaration = "int " if path.suffix == ".cpp" else ""
        with path.open("a") as stream:
            stream.write(f"{declaration}edit{next(self._edits)} = 1;\n")

    def scenarios(
        self, write: Callable[[Path], Path], build: Callable[[Path, str], object]
    ) -> Times:
        """One contender's time in each scenario. Short ones are repeated, for a median."""
        self.forget()
        tree = write(self.folder())
        preparations: dict[str, Callable[[], Path | None]] = {
            SCENARIOS[0]: lambda: None,
            SCENARIOS[1]: lambda: None,
            SCENARIOS[2]: lambda: self.edit(tree / "op0/python/op0/__init__.py"),
            SCENARIOS[3]: lambda: self.edit(tree / "op0/op.cpp"),
            SCENARIOS[4]: lambda: write(self.folder()),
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

    def contenders(self, sample: Sample) -> dict[str, Times]:
        def bare(tree: Path, scenario: str) -> None:
            changed = {SCENARIOS[1]: 0, SCENARIOS[2]: 0, SCENARIOS[3]: 1}.get(
                scenario, sample.operators
            )
            sample.build_bare(tree, sample.names[:changed], JOBS)

        found = {
            "ops_build": self.scenarios(sample.write, lambda tree, _: self.run(OPS_BUILD, tree)),
            "scikit-build-core": self.scenarios(
                sample.write_as_one_project, lambda tree, _: self.run(SKBUILD, tree)
            ),
            "floor": self.scenarios(sample.write, bare),
        }
        if self.script:
            # It empties every build folder first, so one time stands for all the scenarios.
            tree = sample.write(self.folder())
            shutil.copy(self.script, tree / "ops_build.sh")
            found["script"] = dict.fromkeys(
                SCENARIOS, self.run(["bash", "ops_build.sh"], tree).seconds
            )
        return found


def compare(bench: Bench, sample: Sample) -> None:
    rounds = [bench.contenders(sample) for _ in range(bench.repeats)]
    times = {
        who: [statistics.median(r[who][s] for r in rounds) for s in SCENARIOS] for who in rounds[0]
    }
    ours = times["ops_build"]
    rows = [[f"{who} (s)", *(f"{t:.3f}" for t in found)] for who, found in times.items()]
    for who in ("script", "scikit-build-core"):
        if who in times:
            ratios = (theirs / own for theirs, own in zip(times[who], ours, strict=True))
            rows.append([f"Speed-up over {who}", *(f"{ratio:.3g}x" for ratio in ratios)])
    print_table([sample.title, *SCENARIOS], rows)


def one_operator(bench: Bench) -> None:
    """Alone, an operator gets no precompiled header until it is edited."""
    bench.forget()
    tree = ATEN._replace(operators=1).write(bench.folder())
    rows = [["Cold", f"{bench.run(OPS_BUILD, tree).seconds:.1f}"]]
    for name in ("First edit, which makes the header", "Second edit"):
        bench.edit(tree / "op0/op.cpp")
        rows.append([name, f"{bench.run(OPS_BUILD, tree).seconds:.1f}"])
    print_table(["One ATen operator", "Seconds"], rows)


def back_end(bench: Bench) -> None:
    """Time a project's own build beside ours. With no change, its own reuses its objects."""
    own = [sys.executable, "-m", "build", "--no-isolation", "--wheel"]
    rounds: dict[str, list[tuple[float, float]]] = {"ops_build": [], "python -m build": []}
    for _ in range(bench.repeats):
        for who, command in zip(rounds, (OPS_BUILD, own), strict=True):
            bench.forget()
            tree = write_extension(bench.folder())
            rounds[who].append((bench.run(command, tree).seconds, bench.run(command, tree).seconds))
    times = {who: list(map(statistics.median, zip(*rounds[who], strict=True))) for who in rounds}
    rows = [[f"{who} (s)", *(f"{t:.3f}" for t in found)] for who, found in times.items()]
    ratios = (theirs / ours for ours, theirs in zip(*times.values(), strict=True))
    rows.append(["Speed-up", *(f"{ratio:.3g}x" for ratio in ratios)])
    print_table(["One torch extension", *SCENARIOS[:2]], rows)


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
    tree = Sample("", 1).write(bench.folder())
    # Grown after linking, as the linker's own memory would hide ours. The filling is real code.
    with (tree / "op0/CMakeLists.txt").open("a") as stream:
        stream.write(
            "add_custom_command(TARGET op0 POST_BUILD COMMAND cat $ENV{FILLING} >>libop0.so)\n"
        )
    code = Path(shutil.which("cmake", path=bench.env["PATH"]) or "").read_bytes()[: 10**7]
    bench.env["FILLING"] = str(bench.folder())
    with open(bench.env["FILLING"], "wb") as filling:
        filling.writelines([code] * (10**9 // len(code)))
    del code
    rows = []
    for name in SCENARIOS[:3]:
        if name == SCENARIOS[2]:
            bench.edit(tree / "op0/python/op0/__init__.py")
        seconds, megabytes = bench.run(OPS_BUILD, tree)
        rows.append([name, f"{seconds:.2f}", f"{megabytes:.0f}"])
    print_table(["A 1 GB library", "Seconds", "Peak MB"], rows)


def import_checks(bench: Bench) -> None:
    tree = TINY._replace(operators=1).write(bench.folder())
    bench.run([*OPS_BUILD, "--soc", "all,cpu"], tree)
    code = "import time; t = time.perf_counter(); import amct_ops; print(time.perf_counter() - t)"
    command = [sys.executable, "-c", code]
    samples = [
        float(subprocess.check_output(command, cwd=tree / "staging", env=bench.env))
        for _ in range(21)
    ]
    spent = 1000 * statistics.median(samples)
    print_table(
        ["Import", "ms"],
        [["`import amct_ops`, with its checks", f"{spent:.1f}"]],
    )


def main() -> None:
    parts: dict[str, Callable[[Bench], None]] = {
        "tiny": lambda bench: compare(bench, TINY),
        "aten": lambda bench: compare(bench, ATEN),
        "one": one_operator,
        "backend": back_end,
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
