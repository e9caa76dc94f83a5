"""GraphSession against bare ONNX Runtime. Run it with the --soc cpu wheel importable."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from amct_ops.graph_session import GraphSession

import minilm
from timing import best_times, print_table

WIDTH = 256
CALLS = 20
CALLERS = 4
ROUNDS = 5
# Idle workers spin by default, and would take the cores from the next contender.
ENTRIES = {"session.intra_op.allow_spinning": "0"}


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    memory: int
    peak_memory: int


def save_model(path: Path) -> None:
    import onnx  # here, because the process of the plain session must not hold it

    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        layers (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{
            a = MatMul(x, w)
            b = Tanh(a)
            y = MatMul(b, w)
        }}
    """)
    weights = np.random.default_rng(0).random((WIDTH, WIDTH), np.float32) / WIDTH
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)


def bare_session(path: Path, entries: dict[str, str]) -> Any:
    # ONNX Runtime reads this as it loads.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort  # type: ignore[import-untyped, unused-ignore]

    options = ort.SessionOptions()
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def millisecond_of_work(session: Any) -> dict[str, Any]:
    rows = 256
    for _ in range(4):
        feeds = {"x": np.ones((rows, WIDTH), np.float32)}
        seconds = best_times({"run": partial(session.run, None, feeds)}, repeats=100)["run"]
        rows = max(1, round(rows * 1e-3 / seconds))
    return feeds


def small_model_row() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        save_model(path)
        bare = bare_session(path, ENTRIES)
        ours = GraphSession(path, {"session": ENTRIES})
    feeds = millisecond_of_work(bare)
    with ours:
        contenders: dict[str, Callable[[], object]] = {
            "ours": partial(ours.run, feeds),
            "bare": partial(bare.run, None, feeds),
        }
        times = best_times(contenders, repeats=2000)
    against = f"InferenceSession.run of {times['bare'] * 1e3:.2f} ms"
    return row("Time of one run", against, times["ours"] / times["bare"])


def serve_minilm(path: Path, *, ours: bool) -> Cost:
    """Call one session from several threads, and return what this process used."""
    run: Callable[[dict[str, Any]], object]
    if ours:
        run = GraphSession(path, {"instance_count": CALLERS}).run
    else:
        run = partial(bare_session(path, {}).run, None)
    feeds = minilm.sentence(tokens=128)
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(run, [feeds] * CALLERS * 2))
        start = time.process_time()
        for _ in pool.map(run, [feeds] * CALLERS * CALLS):
            pass
        cpu_seconds = time.process_time() - start
    return Cost(cpu_seconds, psutil.Process().memory_info().rss, peak_memory())


def peak_memory() -> int:
    # Not getrusage: its peak starts from that of the parent process.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def minilm_rows() -> list[list[str]]:
    path = minilm.download()
    costs: dict[bool, list[Cost]] = {True: [], False: []}
    for ours in [True, False] * ROUNDS:
        # A new process each time, so that its memory is that of one contender.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            costs[ours].append(pool.submit(serve_minilm, path, ours=ours).result())
    rows = []
    for what, field, unit, scale in [
        ("CPU time", "cpu_seconds", "ms a call", 1e3 / (CALLERS * CALLS)),
        ("Memory", "memory", "MB", 1e-6),
        ("Peak memory", "peak_memory", "MB", 1e-6),
    ]:
        mine = statistics.median(getattr(cost, field) for cost in costs[True])
        plain = statistics.median(getattr(cost, field) for cost in costs[False])
        against = f"One shared session: {plain * scale:.0f} {unit}"
        rows.append(row(f"{what}, MiniLM, {CALLERS} threads", against, mine / plain))
    return rows


def row(what: str, against: str, ratio: float) -> list[str]:
    return [what, against, f"{ratio:.3f}x"]


def main() -> None:
    rows = [small_model_row(), *minilm_rows()]
    print_table(["graph_session", "Against", "Ratio"], rows)


if __name__ == "__main__":
    main()
