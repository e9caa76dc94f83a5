"""The back end npu_ge in the real tritonserver, with the real tritonclient.

The tests of TensorFlow graphs need gigabytes. They run if OPS_TEST_TENSORFLOW_SITE names a folder
made with `pip install --target FOLDER tensorflow-cpu tf2onnx "numpy<2"`.
"""

import itertools
import os
import platform
import re
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import ml_dtypes
import numpy as np
import psutil
import pytest

from operators.cann_support import (
    CANN_SITE,
    build_cann,
    logged_calls,
    most_loaded_models,
    repeated_compiles,
    require,
    save_model,
)
from operators.runtime_support import ops_build, run
from operators.soak import Soak
from operators.triton_support import TRITON_SITE, Server, import_clients, request_inputs

pytestmark = pytest.mark.slow

PROTOCOLS = ["http", "grpc"]
NEGATE = "g (float[N, ?] x) => (float[N, ?] y) { y = Neg(x) }"
# `rows` tells each row how many rows its run had. An index above 2 makes the run fail.
LOOK_UP = """
    g (int64[N, ?] x) => (float[N, ?] y, int64[N] rows)
    <float[3] table = {10, 20, 30}, int64[1] first = {0}> {
        y = Gather(table, x)
        shape = Shape(x)
        count = Gather(shape, first)
        rows = Expand(count, count)
    }
"""
ONE_ROW_INSIDE = """
    g (float[N, 2] x) => (float[?, 2] y) <int64[2] shape = {1, 2}> { y = Reshape(x, shape) }
"""
CPU = {"device": "cpu"}
X = np.float32([[1, 2], [3, 4]])
_numbers = itertools.count()


def tensor(kind, name, dims, data_type="FP32"):
    return f'{kind} [{{ name: "{name}" data_type: TYPE_{data_type} dims: {dims} }}]\n'


WRONG_OUTPUT = "max_batch_size: 8 " + tensor("input", "x", [2]) + tensor("output", "y", [3])


def wait_for(rows):
    """Make Triton hold requests until it has this many rows."""
    return f"""
        max_batch_size: {rows}
        dynamic_batching {{ preferred_batch_size: {rows} max_queue_delay_microseconds: 30000000 }}
    """


class Repository:
    """Adds models to a running server, and calls them."""

    def __init__(self, server):
        self.server = server
        self.client = server.client()
        self.names = []

    def add(self, graph, config="", parameters=None):
        name = f"model{next(_numbers)}"
        self.names.append(name)
        (self.server.models / name / "1").mkdir(parents=True)
        if isinstance(graph, bytes):
            (self.server.models / name / "1/model.pb").write_bytes(graph)
        elif graph:
            save_model(self.server.models / name / "1/model.onnx", graph)
        for key, text in ({"device": "cpu"} if parameters is None else parameters).items():
            config += f"\nparameters {{ key: '{key}' value {{ string_value: '{text}' }} }}"
        (self.server.models / name / "config.pbtxt").write_text(f'backend: "npu_ge"\n{config}')
        return name

    def load(self, *args):
        name = self.add(*args)
        self.client.load_model(name)
        return name

    def infer(self, name, protocol="grpc", **arrays):
        """Return the outputs as lists, or the text of the server's error."""
        with self.server.client(protocol) as client:
            try:
                result = client.infer(name, request_inputs(protocol, arrays))
            except server_error() as error:
                return str(error)
        outputs = self.client.get_model_metadata(name).outputs
        return {output.name: result.as_numpy(output.name).tolist() for output in outputs}

    def infer_together(self, name, xs, protocol="grpc"):
        with ThreadPoolExecutor(len(xs)) as pool:
            return list(pool.map(lambda x: self.infer(name, protocol, x=np.int64(x)), xs))

    def log(self, name):
        """Return what the back end logged about a model."""
        lines = self.server.log.read_text().replace('\\"', '"').splitlines()
        return "\n".join(line for line in lines if f"npu_ge: {name}_" in line)


def server_error():
    return import_clients()["grpc"].InferenceServerException


@pytest.fixture(scope="module")
def staging(tmp_path_factory):
    require(TRITON_SITE / "pytriton")
    folder = tmp_path_factory.mktemp("wheel")
    ops_build(folder, "--soc", "cpu", "--only", "graph_session")
    return folder / "staging"


@pytest.fixture(scope="module")
def server(staging, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("triton"), [staging, TRITON_SITE]).running() as running:
        yield running


@pytest.fixture
def models(server):
    repository = Repository(server)
    yield repository
    for name in repository.names:
        repository.client.unload_model(name)


def test_dynamic_model_needs_no_inputs_or_outputs_in_its_config(models):
    name = models.load(NEGATE)
    metadata = models.client.get_model_metadata(name)
    listed = [(one.name, one.datatype, one.shape) for one in [*metadata.inputs, *metadata.outputs]]
    assert listed == [("x", "FP32", [-1, -1]), ("y", "FP32", [-1, -1])]
    for protocol, x in itertools.product(PROTOCOLS, [X, np.ones((3, 5), np.float32)]):
        assert models.infer(name, protocol, x=x) == {"y": (-x).tolist()}


def test_static_model_takes_only_its_configured_shape(models):
    config = tensor("input", "x", [2, 2]) + tensor("output", "y", [2, 2])
    name = models.load(NEGATE, config, {"device": "cpu", "static_model": "1"})
    assert '"inputs": {"x": [2, 2]}, "static_model": true' in models.log(name)
    for protocol in PROTOCOLS:
        assert models.infer(name, protocol, x=X) == {"y": (-X).tolist()}
        assert "unexpected shape" in models.infer(name, protocol, x=X[:1])


def test_one_batch_model_runs_row_by_row(models):
    config = "max_batch_size: 4 " + tensor("input", "x", [1], "INT64")
    name = models.load(LOOK_UP, config, {"device": "cpu", "static_model": "1"})
    for protocol in PROTOCOLS:
        outputs = models.infer(name, protocol, x=np.int64([[2], [0], [1]]))
        assert outputs["y"] == [[30], [10], [20]]
        assert np.ravel(outputs["rows"]).tolist() == [1, 1, 1]


@pytest.mark.parametrize(("axis", "mode"), [(0, '"static_model": false'), (1, '"x": [2]')])
def test_open_axis_0_is_cut_into_rows_only_if_they_are_independent(models, axis, mode):
    graph = f"g (float[N, 2] x) => (float[N, 2] y) {{ y = Softmax<axis = {axis}>(x) }}"
    name = models.load(graph, "", {"device": "cpu", "static_model": "1"})
    expected = np.exp(X) / np.exp(X).sum(axis, keepdims=True)
    np.testing.assert_allclose(models.infer(name, x=X)["y"], expected, rtol=1e-6)
    assert mode in models.log(name)


def test_requests_of_a_batch_share_one_run_and_a_bad_one_fails_alone(models):
    name = models.load(LOOK_UP, wait_for(4))
    for protocol in PROTOCOLS:
        assert models.infer_together(name, [[[0]], [[1], [2]], [[2]]], protocol) == [
            {"y": [[10]], "rows": [[4]]},
            {"y": [[20], [30]], "rows": [[4], [4]]},
            {"y": [[30]], "rows": [[4]]},
        ]
        first, bad, last = models.infer_together(name, [[[0]], [[7]], [[1], [2]]], protocol)
        assert (first["y"], last["y"]) == ([[10]], [[20], [30]])
        assert "indices element out of data bounds" in bad
    (statistics,) = models.client.get_inference_statistics(name).model_stats
    assert statistics.execution_count == 4


def test_rows_of_different_lengths_in_one_batch_run_apart(models):
    ragged = 'input [{ name: "x" data_type: TYPE_INT64 dims: [-1] allow_ragged_batch: true }]'
    name = models.load(LOOK_UP, wait_for(3) + ragged)
    assert models.infer_together(name, [[[0]], [[1, 2]], [[2]]]) == [
        {"y": [[10]], "rows": [[2]]},
        {"y": [[20, 30]], "rows": [[1]]},
        {"y": [[30]], "rows": [[2]]},
    ]


def test_output_without_a_batch_axis_never_mixes_requests(models):
    graph = "g (int64[N, 1] x) => (int64[1, 1] y) { y = ReduceSum(x) }"
    name = models.load(graph, wait_for(2))
    assert models.infer_together(name, [[[3]], [[4]]]) == [{"y": [[3]]}, {"y": [[4]]}]


def test_strings_scalars_and_halves_pass_through(models):
    graph = """
        g (string[N] text, float16 x) => (string[N] same, float16 y) {
            same = Identity(text)
            y = Identity(x)
        }
    """
    name = models.load(graph)
    text = np.array(["昇腾".encode(), b""], object)
    x = np.float16([1.5])
    for protocol in PROTOCOLS:
        assert models.infer(name, protocol, text=text, x=x) == {"same": text.tolist(), "y": [1.5]}
    refusal = models.infer(name, text=np.array([b"\xff"], object), x=x)
    assert "INVALID_ARGUMENT" in refusal
    assert "input 'text' must hold UTF-8 strings" in refusal


def test_bfloat16_is_served(models):
    graph = "g (bfloat16[N, 2] x) => (bfloat16[2, N] y) { y = Transpose(x) }"
    name = models.load(graph)
    x = np.array([[1.5, -2], [3e38, 1e-38], [0, 7]], ml_dtypes.bfloat16)
    for protocol, rows in itertools.product(PROTOCOLS, [x, x[:1]]):
        assert models.infer(name, protocol, x=rows) == {"y": rows.T.tolist()}


def test_request_that_crashes_the_model_fails_alone(models):
    graph = "g (int64[N, 2] x) => (int64[N, 1] y) { a, b = Split<axis = 1>(x) y = Div(a, b) }"
    name = models.load(graph, wait_for(2))
    crash, good = models.infer_together(name, [[[-(2**63), -1]], [[6, 3]]])
    if platform.machine() == "x86_64":  # aarch64 does not trap on this division
        assert "the model's process ended (Floating point exception)" in crash
    assert good == {"y": [[2]]}
    assert models.infer(name, x=np.int64([[8, 2], [9, 3]])) == {"y": [[4], [3]]}


def test_slots_of_one_instance_run_at_the_same_time(models):
    name = models.load(NEGATE, "", {"device": "cpu", "instance_count": "2"})
    stopped, _ = models.server.workers(name)
    stopped.suspend()
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(models.infer, name, protocol, x=X) for protocol in PROTOCOLS]
        try:
            assert len(wait(calls, 60, FIRST_COMPLETED).done) == 1
        finally:
            stopped.resume()
    assert [call.result() for call in calls] == [{"y": (-X).tolist()}] * 2


def test_client_gets_only_the_outputs_that_it_asks_for(models):
    name = models.load(LOOK_UP)
    wanted = [import_clients()["grpc"].InferRequestedOutput("rows")]
    result = models.client.infer(name, request_inputs("grpc", {"x": np.int64([[0]])}), "", wanted)
    assert [output.name for output in result.get_response().outputs] == ["rows"]


@pytest.mark.parametrize(
    ("graph", "config", "parameters", "message"),
    [
        (None, "", {}, "there is no .onnx file in"),
        (NEGATE.replace("Neg", "NoSuchOp"), "", {"device": "cpu"}, "NoSuchOp"),
        (NEGATE, "", {}, "pip install onnxruntime-cann"),
        (NEGATE, tensor("output", "z", [1]), {}, "output 'z', but the model's outputs are ['y']"),
        (NEGATE, tensor("input", "x", [1, 1], "INT8"), {}, "but the model has TYPE_FP32"),
        (NEGATE.replace("float", "float8e5m2"), "", {}, "input 'x', which holds float8_e5m2"),
        (NEGATE.replace("N,", "1,"), "max_batch_size: 8", CPU, "is fixed at 1; set static_model"),
        (ONE_ROW_INSIDE, "max_batch_size: 8", CPU, "the model runs only one row"),
        (NEGATE, WRONG_OUTPUT, CPU, "output 'y' the shape [-1, 3], but the model gives [-1, 2]"),
        (NEGATE, "", {"device": "cpu", "static_model": "1"}, "needs every size of input 'x'"),
        (NEGATE, "", {"static_modle": "1"}, "did you mean 'static_model'"),
        (NEGATE, "", {"threads": "many"}, "threads must be a positive integer, not 'many'"),
        (b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder", "", {}, "pip install tensorflow-cpu tf2onnx"),
    ],
    ids=[
        "file",
        "op",
        "npu",
        "name",
        "type",
        "float8",
        "batch",
        "inner batch",
        "dims",
        "shape",
        "key",
        "value",
        "tensorflow",
    ],
)
def test_model_that_cannot_load_says_why(models, graph, config, parameters, message):
    with pytest.raises(server_error(), match=re.escape(message)):
        models.load(graph, config, parameters)


def test_failed_model_stops_no_other_and_loads_once_it_is_repaired(models):
    good = models.load(NEGATE)
    broken = models.add(NEGATE.replace("Neg", "NoSuchOp"))
    with pytest.raises(server_error(), match="NoSuchOp"):
        models.client.load_model(broken)
    assert models.infer(good, x=X) == {"y": (-X).tolist()}
    save_model(models.server.models / broken / "1/model.onnx", NEGATE)
    models.client.load_model(broken)
    assert models.infer(broken, x=X) == {"y": (-X).tolist()}


def test_added_instance_shares_the_work_and_all_end_when_the_model_is_unloaded(models):
    parameters = {"device": "cpu", "dump_data": "1"}
    name = models.load(LOOK_UP, "instance_group [{ count: 1 }]", parameters)
    config = models.server.models / name / "config.pbtxt"
    config.write_text(config.read_text().replace("count: 1", "count: 2"))
    models.client.load_model(name)
    instances = models.server.instances(name)
    workers = models.server.workers(name)
    assert len(instances) == len(workers) == 2
    half_the_cores = max(1, len(os.sched_getaffinity(0)) // 2)
    assert f'"threads": {half_the_cores},' in models.log(name)

    outputs = models.infer_together(name, [[[index % 3]] for index in range(24)])
    assert [one["y"] for one in outputs] == [[[10]], [[20]], [[30]]] * 8
    dumps = list((models.server.folder / "dump_data").iterdir())
    assert len({dump.name.rpartition("-")[0] for dump in dumps}) == 2

    models.client.unload_model(name)
    assert psutil.wait_procs(instances + workers, timeout=60)[1] == []
    assert "unknown model" in models.infer(name, x=np.int64([[0]]))


@pytest.fixture(scope="module")
def cann(tmp_path_factory):
    return build_cann(tmp_path_factory.mktemp("cann"))


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_short_soak(staging, cann, tmp_path, device):
    log = tmp_path / "cann.log"
    log.touch()
    server = Server(tmp_path / "server", [staging, CANN_SITE])
    with server.running(libraries=[cann], env={"CANN_LOG": log}):
        report = Soak(server, device, slots=1).run(requests=300, rounds=1)
    assert report.outcomes.keys() == {"right", "refused"}
    assert report.outcomes.total() == 300
    assert "ended (Killed)" in server.log.read_text()
    assert most_loaded_models(log) == (8 if device == "npu" else 0)
    assert repeated_compiles(log) == 0
    assert not list(server.temporary.glob("npu_ge-*"))


def test_model_that_cann_cannot_compile_does_not_load(staging, cann, tmp_path):
    log = tmp_path / "cann.log"
    env = {"CANN_LOG": log, "CANN_FAIL": "aclgrphBuildModel"}
    # The model's parameter wins, although it has another name and is in a weaker map.
    option = "--backend-config=npu_ge,graph.precision_mode=force_fp16"
    parameters = {"device_ids": "0", "session": '{"ge.exec.precision_mode": "force_fp32"}'}
    server = Server(tmp_path / "server", [staging, CANN_SITE])
    with server.running(option, libraries=[cann], env=env):
        models = Repository(server)
        name = models.add(NEGATE, "", parameters)
        with pytest.raises(server_error(), match="CANN cannot compile it"):
            models.client.load_model(name)
        assert not models.client.is_model_ready(name)
    (options,) = logged_calls(log, "aclgrphBuildInitialize")
    assert options["ge.exec.precision_mode"] == "force_fp32"


def test_repository_and_command_line_for_huaweis_back_end_reach_cann(staging, cann, tmp_path):
    log = tmp_path / "cann.log"
    server = Server(tmp_path / "server", [staging, CANN_SITE])
    options = [
        *("--backend-config", "npu_ge,static_model=1"),
        "--backend-config=npu_ge,ge.aicoreNum=12|10",
        "--backend-config=npu_ge,device_ids=7",
        "--backend-config=npu_ge,shm-default-byte-size=2097152",
        "--backend-config=python,device=cpu",
    ]
    config = "max_batch_size: 8 instance_group [{ count: 2 }, { count: 1 }]"
    config += tensor("input", "x", [2]) + tensor("output", "y", [2])
    parameters = {
        "device_ids": "1,0",
        "profiling": "dynamic",
        "device_exec_blocks": "2",
        "session.ge.exec.precision_mode_v2": "origin",
        "op_select_impl_mode": "high_precision",
        "session.disable_cpu_ep_fallback": "true",
    }
    with server.running(*options, libraries=[cann], env={"CANN_LOG": log}):
        models = Repository(server)
        name = models.load(NEGATE, config, parameters)
        builds = logged_calls(log, "aclgrphBuildModel")
        # On the stand-in, every model returns its input.
        assert models.infer(name, x=X) == {"y": X.tolist()}
    assert sorted(build["device"] for build in builds) == ["0", "0", "1", "1"]
    assert {build["input_shape"] for build in builds} == {"x:1,2"}
    modes = {call["ge.exec.precision_mode"] for call in logged_calls(log, "aclgrphBuildInitialize")}
    assert modes == {"must_keep_origin_dtype"}
    assert "ge.opSelectImplmode=high_precision" in log.read_text()
    assert '"session.disable_cpu_ep_fallback": "true"' in models.log(name)
    assert len(logged_calls(log, "aclmdlUnload")) == 4
    for ignored in "'ge.aicoreNum'", "'profiling' has no effect":
        assert ignored in models.log(name)
    assert "shm-default-byte-size" not in models.log(name)


def test_numpy_that_the_server_cannot_use_is_refused(staging, tmp_path):
    with Server(tmp_path, [staging]).running() as server:
        models = Repository(server)
        with pytest.raises(server_error(), match="pip install 'numpy<2'"):
            models.load(NEGATE)


def test_install_tells_what_is_in_its_way(staging, tmp_path):
    def install():
        command = [sys.executable, "-m", "amct_ops.graph_session.triton", tmp_path]
        return subprocess.run(command, cwd=staging, capture_output=True, text=True)

    first = install()
    assert (first.returncode, first.stdout) == (0, f"wrote {tmp_path}/npu_ge/model.py\n")
    assert "needs Triton's Python back end" in first.stderr
    (tmp_path / "npu_ge/libtriton_npu_ge.so").touch()
    second = install()
    assert second.returncode == 1
    assert "libtriton_npu_ge.so is another back end" in second.stderr


FREEZE = """if True:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    weights = tf.Variable([[1.0, -1.0], [2.0, -2.0]])
    layer = tf.function(lambda x: tf.nn.relu(tf.matmul(x, weights, name="product")))
    function = layer.get_concrete_function(tf.TensorSpec([None, 2], name="x"))
    frozen = convert_variables_to_constants_v2(function)
    tf.io.write_graph(frozen.graph, ".", "frozen.pb", as_text=False)
"""


def test_frozen_tensorflow_graph_is_served(staging, tmp_path):
    site = os.environ.get("OPS_TEST_TENSORFLOW_SITE")
    if not site:
        pytest.skip("OPS_TEST_TENSORFLOW_SITE is not set")
    server = Server(tmp_path, [staging, site])
    run(tmp_path / "venv/bin/python", "-c", FREEZE, cwd=tmp_path)
    graph = (tmp_path / "frozen.pb").read_bytes()
    with server.running():
        models = Repository(server)
        name = models.load(graph)
        assert models.infer(name, x=X) == {"Identity": [[5, 0], [11, 0]]}
        assert os.listdir(server.models / name / "1") == ["model.pb"]

        config = "max_batch_size: 4 " + tensor("input", "x:0", [2])
        name = models.load(graph, config + tensor("output", "product", [2]))
        assert models.infer(name, "http", **{"x:0": X}) == {"product": [[5, -5], [11, -11]]}

        with pytest.raises(server_error(), match="names 'logits', but the graph has no such node"):
            models.load(graph, tensor("output", "logits", [2]))
