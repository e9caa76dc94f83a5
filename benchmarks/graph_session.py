"""GraphSession against bare ONNX Runtime. Run it with the --soc cpu wheel importable."""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from amct_ops.graph_session import GraphSession

from timing import best_times, print_table, verdict

WIDTH = 256
CALLS = 20
# Idle workers spin by default, and would take the cores from the next contender.
ENTRIES = {"session.intra_op.allow_spinning": "0"}


def save_model(path: Path) -> None:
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


def bare_session(path: Path) -> Any:
    # ONNX Runtime reads this as it loads.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort  # type: ignore[import-untyped, unused-ignore]

    options = ort.SessionOptions()
    for key, value in ENTRIES.items():
        options.add_session_config_entry(key, value)
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def millisecond_of_work(session: Any) -> dict[str, Any]:
    rows = 256
    for _ in range(4):
        feeds = {"x": np.ones((rows, WIDTH), np.float32)}
        seconds = best_times({"run": partial(session.run, None, feeds)}, repeats=100)["run"]
        rows = max(1, round(rows * 1e-3 / seconds))
    return feeds


def serve(pool: ThreadPoolExecutor, callers: list[Callable[[], object]]) -> None:
    def call_often(call: Callable[[], object]) -> None:
        for _ in range(CALLS):
            call()

    list(pool.map(call_often, callers))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        save_model(path)
        sessions = [bare_session(path), bare_session(path)]
        one_slot = GraphSession(path, {"session": ENTRIES})
        two_slots = GraphSession(path, {"session": ENTRIES, "instance_count": 2})
    feeds = millisecond_of_work(sessions[0])
    bare: list[Callable[[], object]] = [partial(session.run, None, feeds) for session in sessions]
    with one_slot, two_slots, ThreadPoolExecutor(2) as pool:
        alone = best_times({"ours": partial(one_slot.run, feeds), "bare": bare[0]}, repeats=2000)
        together = best_times(
            {
                "ours": partial(serve, pool, [partial(two_slots.run, feeds)] * 2),
                "bare": partial(serve, pool, bare),
            },
            repeats=150,
        )
    rows = []
    for what, against, times, limit in [
        ("run", f"InferenceSession.run of {alone['bare'] * 1e3:.2f} ms", alone, 1.05),
        ("2 slots, 2 callers", "2 bare sessions on 2 threads", together, 1.1),
    ]:
        ratio = times["ours"] / times["bare"]
        target = f"at most {limit}x"
        rows.append([what, against, f"{ratio:.3f}x", target, verdict(ratio, at_most=limit)])
    print_table(["graph_session", "Against", "Time", "Target", "Result"], rows)


if __name__ == "__main__":
    main()
