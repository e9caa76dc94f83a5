"""Keeps a real Triton busy while its model is changed and killed. benchmarks/ uses it too."""

import contextlib
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import onnxruntime
import psutil

from operators.cann_support import save_model
from operators.triton_support import PATIENCE, import_clients, request_inputs

CLIENTS = 8
MAX_ROWS = 64
LENGTHS = [8, 16, 33, 128]
LENGTH_SHARES = [0.9, 0.05, 0.03, 0.02]
BAD_SHARE = 0.05
GRAPHS = {
    # Padding would change the softmax. An index above 3 fails in the run.
    "cpu": """
        g (int64[N, L] x) => (float[N, L] y) <float[4] table = {0.5, -1, 2, 3}> {
            scores = Gather(table, x)
            y = Softmax(scores)
        }
    """,
    # The stand-in returns its input, and so does this model, for the positive values that it gets.
    "npu": "g (float[N, L] x) => (float[N, L] y) { y = Abs(x) }",
}
CONFIG = """
    backend: "npu_ge"
    max_batch_size: {rows}
    dynamic_batching {{}}
    instance_group [{{ count: {count} }}]
    parameters {{ key: "device" value {{ string_value: "{device}" }} }}
    parameters {{ key: "device_ids" value {{ string_value: "0" }} }}
    parameters {{ key: "instance_exec_blocks" value {{ string_value: "{slots}" }} }}
"""


@dataclass
class Report:
    outcomes: Counter = field(default_factory=Counter)
    # By the share of the requests that had been sent.
    megabytes: dict = field(default_factory=dict)


class Soak:
    def __init__(self, server, device, slots):
        self.server = server
        self.device = device
        self.slots = slots
        self.name = f"soak_{device}_{slots}"
        self.path = server.models / self.name / "1/model.onnx"
        self.report = Report()
        save_model(self.path, GRAPHS[device])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.plain = onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])

    def run(self, requests, rounds):
        """Send the requests. Disturb the server `rounds` times, between 10% and 50% of them."""
        events = [lambda: self.load(count=2), self.kill, self.reload] * rounds
        shares = np.linspace(0.15, 0.45, len(events))
        steps = [(0.1, lambda: self.measure(0.1)), *zip(shares, events, strict=True)]
        steps += [(0.6, lambda: self.measure(0.6)), (0.8, lambda: self.measure(0.8))]
        self.load(count=1)
        numbers = itertools.count()
        reached = {int(share * requests): threading.Event() for share, _ in steps}
        # The clients go on during a step, but not past the next one.
        done = {number: threading.Event() for number in reached}

        def send(seed):
            outcomes = Counter()
            rng = np.random.default_rng(seed)
            with self.server.client() as client:
                while (number := next(numbers)) < requests:
                    passed = [start for start in reached if start <= number]
                    for start in passed:
                        reached[start].set()
                    for start in passed[:-1]:
                        done[start].wait()
                    outcomes[self.ask(client, rng)] += 1
            return outcomes

        with ThreadPoolExecutor(CLIENTS) as pool, contextlib.ExitStack() as stack:
            for event in done.values():
                stack.callback(event.set)  # so that a failed step stops no client
            clients = pool.map(send, range(CLIENTS))
            for start, (_, step) in zip(reached, steps, strict=True):
                assert reached[start].wait(10 * PATIENCE)
                step()
                done[start].set()
            self.report.outcomes = sum(clients, Counter())
        self.measure(1.0)
        return self.report

    def ask(self, client, rng):
        """Send one request, and return what came of it."""
        shape = rng.integers(1, MAX_ROWS + 1), rng.choice(LENGTHS, p=LENGTH_SHARES)
        x = rng.integers(0, 4, shape) if self.device == "cpu" else rng.random(shape, np.float32)
        is_bad = rng.random() < BAD_SHARE
        if is_bad:
            faults = [x.astype(np.int8), x[0], np.resize(x, (MAX_ROWS + 1, 2))]
            faults += [x + 4] if self.device == "cpu" else []
            x = faults[rng.integers(len(faults))]
        inputs = request_inputs("grpc", {"x": x})
        try:
            y = client.infer(self.name, inputs, client_timeout=PATIENCE).as_numpy("y")
        except import_clients()["grpc"].InferenceServerException as error:
            if "DEADLINE_EXCEEDED" in str(error):
                return "no answer"
            return "refused" if is_bad else f"failed: {error}"
        is_right = not is_bad and np.array_equal(y, *self.plain.run(None, {"x": x}))
        return "right" if is_right else "wrong"

    def load(self, count):
        config = CONFIG.format(rows=MAX_ROWS, count=count, device=self.device, slots=self.slots)
        (self.server.models / self.name / "config.pbtxt").write_text(config)
        self.server.client().load_model(self.name)

    def reload(self):
        self.path.touch()
        self.load(count=1)

    def kill(self):
        self.server.workers(self.name)[-1].kill()

    def measure(self, share):
        # After a reload, Triton ends the old instances in its own time.
        by_age = sorted(self.server.instances(self.name), key=psutil.Process.create_time)
        assert not psutil.wait_procs(by_age[:-1], PATIENCE)[1]
        server = psutil.Process(self.server.process.pid)
        sizes = []
        for process in [server, *server.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes.append(process.memory_info().rss)
        self.report.megabytes[share] = sum(sizes) / 2**20
