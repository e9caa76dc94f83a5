"""The back end npu_ge against one that calls ONNX Runtime directly, in one real Triton server.

Run it with the --soc cpu wheel importable. It is not called triton.py, because torch imports a
package of that name, and would get this file in the benchmarks beside it.
"""

import importlib
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import amct_ops
import numpy as np
import psutil

import minilm
from timing import print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
support = importlib.import_module("operators.triton_support")

CLIENTS = 8
REQUESTS = 8  # of each client in a round
ROUNDS = 11
OUTPUT = "last_hidden_state"
FEEDS = minilm.sentence(tokens=32)
BATCHING = {
    "off": "",
    "on": "dynamic_batching { max_queue_delay_microseconds: 2000 }",
}
CONFIG = """
max_batch_size: 8
input [
  { name: "input_ids" data_type: TYPE_INT64 dims: [-1] },
  { name: "attention_mask" data_type: TYPE_INT64 dims: [-1] },
  { name: "token_type_ids" data_type: TYPE_INT64 dims: [-1] }
]
output [{ name: "last_hidden_state" data_type: TYPE_FP32 dims: [-1, 384] }]
parameters { key: "device" value { string_value: "cpu" } }
"""
# The least that serves this model: it checks nothing, and takes one row a request.
DIRECT = """
import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, args):
        self.session = onnxruntime.InferenceSession(f"{triton.get_model_dir()}/model.onnx")

    def execute(self, requests):
        rows = [{t.name(): t.as_numpy() for t in request.inputs()} for request in requests]
        feeds = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        (states,) = self.session.run(None, feeds)
        tensors = [triton.Tensor("last_hidden_state", state[None]) for state in states]
        return [triton.InferenceResponse([tensor]) for tensor in tensors]
"""


@dataclass(frozen=True)
class Round:
    seconds: float
    cpu_seconds: float  # of the server and its model instances


def add_model(server: Any, backend: str, batching: str) -> str:
    folder = server.models / f"{backend}_{batching}"
    (folder / "1").mkdir(parents=True)
    (folder / "1/model.onnx").symlink_to(minilm.download())
    (folder / "config.pbtxt").write_text(f'backend: "{backend}"{CONFIG}{BATCHING[batching]}')
    return str(folder.name)


def cpu_seconds(server: Any) -> float:
    parent = psutil.Process(server.process.pid)
    times = [process.cpu_times() for process in [parent, *parent.children(recursive=True)]]
    return sum(one.user + one.system for one in times)


def one_round(server: Any, clients: list[Any], model: str) -> Round:
    inputs = support.request_inputs("grpc", FEEDS)

    def ask(client: Any) -> None:
        for _ in range(REQUESTS):
            client.infer(model, inputs)

    time.sleep(0.2)  # until the other model's idle threads have stopped spinning
    cpu_before = cpu_seconds(server)
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(ask, clients))
    return Round(time.perf_counter() - start, cpu_seconds(server) - cpu_before)


def compare(server: Any, batching: str) -> list[str]:
    clients = [server.client() for _ in range(CLIENTS)]
    ours = add_model(server, "npu_ge", batching)
    direct = add_model(server, "direct", batching)
    answers = []
    for model in ours, direct:
        clients[0].load_model(model)
        answers.append(clients[0].infer(model, support.request_inputs("grpc", FEEDS)))
        one_round(server, clients, model)
    np.testing.assert_array_equal(answers[0].as_numpy(OUTPUT), answers[1].as_numpy(OUTPUT))

    # Each ratio is of two rounds that follow each other, so a busy spell slows both.
    pairs = [
        (one_round(server, clients, ours), one_round(server, clients, direct))
        for _ in range(ROUNDS)
    ]
    wall = statistics.median(mine.seconds / other.seconds for mine, other in pairs)
    cpu = statistics.median(mine.cpu_seconds / other.cpu_seconds for mine, other in pairs)
    rate = CLIENTS * REQUESTS / statistics.median(mine.seconds for mine, _ in pairs)
    (counts,) = clients[0].get_inference_statistics(ours).model_stats
    return [
        batching,
        f"{counts.inference_count / counts.execution_count:.1f}",
        f"{rate:.0f}",
        f"{wall:.3f}x",
        f"{cpu:.3f}x",
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        wheel_site = Path(amct_ops.__path__[0]).parent
        server = support.Server(Path(folder), [support.TRITON_SITE, wheel_site])
        (server.backends / "direct").mkdir()
        (server.backends / "direct/model.py").write_text(DIRECT)
        with server.running(env={"ORT_DISABLE_TELEMETRY": "1"}):
            rows = [compare(server, batching) for batching in BATCHING]
    header = ["Batching", "Rows a run", "Requests a second", "Time", "CPU time"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
