"""GraphSession on the real onnxruntime-cann, over a stand-in for CANN that logs its calls.

On the stand-in, every compiled model returns its input. Each story runs in a Python of its own.
"""

import sys
import textwrap

import numpy as np
import onnx
import pytest

from operators.cann_support import (
    CANN_SITE,
    build_cann,
    logged_calls,
    most_loaded_models,
    save_model,
)
from operators.runtime_support import ops_build, run

pytestmark = pytest.mark.slow

PRELUDE = """
import os, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from amct_ops.graph_session import GraphSession

X = np.float32([[1, 2]])
STATIC = {"static_model": True, "inputs": {"x": [1, 2]}}
ONE_BATCH = {"static_model": True, "max_batch_size": 4}
warnings.showwarning = lambda message, kind, file, *rest: print(f"warning at {file}:", message)

def start(path="model.onnx", **config):
    return GraphSession(path, {"device": "npu", "device_ids": [0], **config})

def serve(path="model.onnx", **config):
    try:
        session = start(path, **config)
    except RuntimeError as error:
        print("refused:", " ".join(str(error).split()))
    else:
        with session:
            print(session.run({"x": X})["y"].tolist())
"""
SERVED = "[[1.0, 2.0]]"


def scale(factor):
    return f"""
        g (float[N, 2] x) => (float[N, 2] y) <float[2] w = {{{factor}, {factor}}}> {{
            y = Mul(x, w)
        }}
    """


class Process:
    """Runs stories in one folder, and reads the stand-in's log of the last one."""

    def __init__(self, folder, env):
        self.folder = folder
        self.log = folder / "cann.log"
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.env = {**env, "CANN_LOG": str(self.log), "TMPDIR": str(self.temporary)}

    def __call__(self, story):
        self.log.write_text("")
        script = PRELUDE + textwrap.dedent(story)
        return run(sys.executable, "-uc", script, cwd=self.folder, env=self.env).splitlines()

    def calls(self, function):
        return logged_calls(self.log, function)


@pytest.fixture(scope="module")
def cann_env(tmp_path_factory):
    libraries = build_cann(tmp_path_factory.mktemp("cann"))
    folder = tmp_path_factory.mktemp("wheel")
    ops_build(folder, "--soc", "cpu", "--only", "graph_session")
    return {"PYTHONPATH": f"{folder}/staging:{CANN_SITE}", "LD_LIBRARY_PATH": str(libraries)}


@pytest.fixture
def process(tmp_path, cann_env):
    save_model(tmp_path / "model.onnx", scale(2))
    return Process(tmp_path, cann_env)


def test_model_runs_on_every_npu_in_turn_and_is_freed(process):
    story = """
        with start(device_ids=None, instance_count=4) as session:
            for rows in 1, 1, 2, 2:
                x = np.random.rand(rows, 2).astype(np.float32)
                assert np.array_equal(session.run({"x": x})["y"], x)
        os._exit(0)  # so that only close() frees anything
    """
    assert process(story) == []
    assert [call["device"] for call in process.calls("aclmdlExecuteAsync")[4:]] == list("0101")
    assert [call["input_shape"] for call in process.calls("aclgrphBuildModel")] == [
        "x:1,2",
        "x:2,2",
    ]
    assert len(process.calls("aclmdlUnload")) == 6
    assert not list(process.temporary.glob("graph_session-*"))
    assert len(process.calls("aclrtFree")) == len(process.calls("aclrtMalloc")) > 0


def test_batches_of_1_to_64_need_seven_compiles(process):
    process("""
        with start(instance_count=4) as session, ThreadPoolExecutor(4) as pool:
            xs = [np.random.rand(rows, 2).astype(np.float32) for rows in [*range(1, 65)] * 2]
            for x, outputs in zip(xs, pool.map(session.run, [{"x": x} for x in xs])):
                assert np.array_equal(outputs["y"], x)
    """)
    shapes = [call["input_shape"] for call in process.calls("aclgrphBuildModel")]
    assert sorted(shapes) == sorted(f"x:{2**power},2" for power in range(7))
    assert most_loaded_models(process.log) <= 4 * 7


ANY_SHAPE = "g (float[N, ?] x) => (float[N, ?] y) { y = Softmax<axis = 0>(x) }"
TWICE_OVER_20_SHAPES = """
    with start() as session:
        for size in [*range(2, 22)] * 2:
            for x in X, np.random.rand(size, size).astype(np.float32):
                assert np.array_equal(session.run({"x": x})["y"], x)
"""


def test_slot_loads_eight_shapes_and_compiles_each_shape_once(process, tmp_path):
    save_model(tmp_path / "model.onnx", ANY_SHAPE)
    assert process(TWICE_OVER_20_SHAPES) == []
    shapes = [call["input_shape"] for call in process.calls("aclgrphBuildModel")]
    assert shapes == ["x:1,1", "x:1,2", *(f"x:{size},{size}" for size in range(2, 22))]
    assert most_loaded_models(process.log) == 8
    assert len(process.calls("aclmdlLoadFromFile")) == 20, "the shape in steady use stays loaded"
    assert not list(tmp_path.rglob("*.om"))


def test_compiled_models_on_disk_have_a_limit(process, tmp_path):
    save_model(tmp_path / "model.onnx", ANY_SHAPE)
    story = f"""
from amct_ops.graph_session import _om_cache
_om_cache._MAX_BYTES = 21  # three of the stand-in's files
{textwrap.dedent(TWICE_OVER_20_SHAPES)}
    print(len(list(_om_cache.Path().rglob("*.om"))))
"""
    assert process(story) == ["4"]


def test_session_starts_after_another_library_has_initialised_acl(process):
    story = """
        import ctypes
        assert ctypes.CDLL("libascendcl.so").aclInit(None) == 0  # as Tensor.to("npu:0") does
        serve()
    """
    assert process(story) == [SERVED]
    repeat_initialize = "100002"
    assert [call["status"] for call in process.calls("aclInit")] == ["0", repeat_initialize]
    assert not process.calls("aclFinalize")


def test_device_that_does_not_exist_is_refused(process):
    (refusal,) = process("serve(device_ids=[0, 7])")
    assert refusal.startswith("refused: cannot start")


def test_dump_graph_leaves_no_compiled_model_for_the_next_one(process, tmp_path):
    save_model(tmp_path / "other.onnx", scale(3))
    story = """
        serve(**STATIC, dump_graph=True)
        serve("other.onnx", **STATIC)
    """
    assert process(story) == [SERVED, SERVED]
    assert len(process.calls("aclgrphBuildModel")) == 2
    assert len(list(tmp_path.glob("CANNExecutionProvider_*.onnx"))) == 1
    assert not list(tmp_path.glob("*.om"))


def test_stray_compiled_model_is_told_and_not_run(process, tmp_path):
    plain = """
        import onnxruntime
        session = onnxruntime.InferenceSession(
            os.path.abspath("model.onnx"), providers=["CANNExecutionProvider"]
        )
        session.run(None, {"x": X})
    """
    process(plain)
    (stray,) = tmp_path.glob("*.om")
    save_model(tmp_path / "model.onnx", scale(3))
    process(plain)
    assert process.calls("aclmdlLoadFromFile"), "left to itself, the provider runs the old weights"

    warning, result = process("serve()")
    assert warning.startswith("warning at <string>: GraphSession ignores 1 .om file")
    assert stray.name in warning
    assert result == SERVED
    assert not process.calls("aclmdlLoadFromFile")


def test_compiled_model_that_was_asked_for_serves_only_the_same_model(process, tmp_path):
    def compiles(**options):
        output = process(f"serve(**STATIC, graph={{'dump_om_model': True, **{options}}})")
        assert output[-1] == SERVED
        return not process.calls("aclmdlLoadFromFile")

    assert compiles()
    assert not compiles()
    assert compiles(precision_mode="force_fp32")
    save_model(tmp_path / "model.onnx", scale(3))
    assert compiles()


def test_compiled_model_is_not_used_after_external_weights_change(process, tmp_path):
    proto = onnx.load(tmp_path / "model.onnx")
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([2, 2]), "w"))
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(proto, tmp_path / "model.onnx", **external)
    story = """
        serve(graph={"dump_om_model": True})
        np.float32([3, 3]).tofile("weights")
        serve()
    """
    assert process(story)[-1] == SERVED
    assert len(process.calls("aclgrphBuildModel")) == 2


@pytest.mark.parametrize("mode", ["{}", "STATIC", "ONE_BATCH"])
def test_no_model_runs_on_two_streams(process, mode):
    process(f"""
        with start(**{mode}, instance_count=3) as session, ThreadPoolExecutor(6) as pool:
            list(pool.map(session.run, [{{"x": X}}] * 60))
    """)
    pairs = {(call["model"], call["stream"]) for call in process.calls("aclmdlExecuteAsync")}
    assert len(pairs) == len({model for model, _ in pairs}) == 3


def test_second_model_cannot_have_other_compiler_options(process):
    story = """
        serve(graph={"precision_mode": "force_fp32"})
        serve(graph={"precision_mode": "force_fp16"})
        serve()
        serve(graph={"precision_mode": "force_fp32", "op_select_impl_mode": "high_precision"})
        serve(graph={"precision_mode": "force_fp32", "optypelist_for_implmode": "Gelu"})
        serve(graph={"ge.exec.precision_mode": "force_fp32"})
        serve(device="cpu")
    """
    first, other, default, mode, operators, same, on_cpu = process(story)
    assert (first, same, on_cpu) == (SERVED, SERVED, "[[2.0, 4.0]]")
    assert "needs precision_mode 'force_fp16', but an earlier model set it to 'force_fp32'" in other
    assert default == other
    assert "needs op_select_impl_mode 'high_precision'" in mode
    assert "needs optypelist_for_implmode 'Gelu'" in operators
    (options,) = process.calls("aclgrphBuildInitialize")
    assert options["ge.exec.precision_mode"] == "force_fp32"


@pytest.mark.parametrize(
    "function", ["aclgrphParseONNXFromMem", "aclgrphBuildModel", "aclmdlLoadFromMem"]
)
def test_model_that_cann_refuses_fails_in_the_constructor(process, function):
    story = f"""
        os.environ["CANN_FAIL"] = "{function}"
        serve(**STATIC)
        serve(**ONE_BATCH, instance_count=2)
        serve()
        del os.environ["CANN_FAIL"]
        serve(**STATIC)
    """
    *refusals, result = process(story)
    assert len(refusals) == 3
    assert all("CANN cannot compile it" in line and function in line for line in refusals)
    assert result == SERVED


def test_single_operator_that_cann_refuses_fails_in_the_constructor(process, tmp_path):
    save_model(tmp_path / "model.onnx", "g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }")
    story = """
        serve(graph={"enable_cann_graph": False})
        os.environ["CANN_FAIL"] = "aclopCompileAndExecute"
        serve(graph={"enable_cann_graph": False})
    """
    result, refusal = process(story)
    assert result == SERVED
    assert "CANN cannot compile it" in refusal


def test_dynamic_model_need_not_compile_for_the_smallest_sizes(process, tmp_path):
    save_model(tmp_path / "model.onnx", ANY_SHAPE)
    story = """
        os.environ["CANN_FAIL"] = "x:1,1"
        serve()
    """
    assert process(story)[-1] == SERVED


@pytest.mark.parametrize("mode", ["{}", "STATIC"])
def test_failed_compile_frees_the_device_even_if_the_error_is_kept(process, mode):
    process(f"""
        os.environ["CANN_FAIL"] = "aclgrphBuildModel"
        try:
            start(**{mode}, instance_count=2)
        except RuntimeError:
            os._exit(0)
    """)
    assert len(process.calls("aclrtFree")) == len(process.calls("aclrtMalloc")) > 0


def test_static_model_that_refuses_made_up_values_still_starts(process):
    story = """
        os.environ["CANN_FAIL"] = "aclmdlExecuteAsync"
        session = start(**STATIC)
        del os.environ["CANN_FAIL"]
        print(session.run({"x": X})["y"].tolist())
    """
    output = process(story)
    assert output[0].startswith("warning at <string>: GraphSession could not check")
    assert output[-1] == SERVED
    assert len(process.calls("aclgrphBuildModel")) == 1


def test_forked_child_is_told_that_it_cannot_use_the_npu(process):
    story = """
        with start() as session:
            if os.fork() == 0:
                try:
                    session.run({"x": X})
                except RuntimeError as error:
                    print(error)
                os._exit(0)
            os.wait()
            print(session.run({"x": X})["y"].tolist())
    """
    refusal, result = process(story)
    assert "'spawn'" in refusal
    assert result == SERVED
