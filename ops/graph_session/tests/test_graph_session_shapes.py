"""The dynamic mode of an NPU, with the CPU's provider in CANN's place so that values are real."""

import os
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from amct_ops.graph_session import GraphSession, _om_cache

NPU = {"device": "npu", "device_ids": [0]}
WEIGHTS = """
    float[2, 2] w = {1, 2, 3, 4}, float[2] v = {5, 6}, float[1, 1, 1] k = {2},
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-2},
    int64[3] image = {0, 1, 2}, int64[2] wide = {2, -1}, float[3, 1] tall = {1, 2, 3}
"""

pytestmark = pytest.mark.usefixtures("cann_options")


def check_against_plain_runtime(model, spy, feeds):
    """Return how many runs the session needed."""
    runs = []
    with GraphSession(model, NPU) as session:
        spy.on_run = runs.append
        y = session.run(feeds)["y"]
    count = len(runs)
    plain = onnxruntime.InferenceSession(model, None, [("CPUExecutionProvider", {})])
    np.testing.assert_allclose(y, plain.run(["y"], feeds)[0], rtol=1e-6, strict=True)
    return count


@pytest.mark.filterwarnings("ignore:GraphSession could not check")
@pytest.mark.parametrize(
    ("nodes", "pieces"),
    [
        ("a = MatMul(x, w) b = Add(a, v) y = Softmax(b)", 2),
        ("a = Gemm(x, w, v) y = Concat<axis = 1>(a, x)", 2),
        ("a = Reshape(x, image) b = Conv(a, k) y = Flatten(b)", 2),
        ("a = Reshape(x, image) y = Transpose<perm = [0, 2, 1]>(a)", 2),
        ("a = Cast<to = 7>(x) y = Gather(w, a)", 2),
        ("a = ReduceSum(x, one) y = Div(x, a)", 2),
        ("y = LayerNormalization(x, v)", 2),
        ("y = Softmax<axis = 0>(x)", 1),
        ("y = Softmax<axis = -2>(x)", 1),
        ("a = ReduceSum(x, back) y = Div(x, a)", 1),
        ("a = ReduceMax(x) y = Div(x, a)", 1),
        ("y = CumSum(x, zero)", 1),
        ("y = Concat<axis = 0>(x, x)", 1),
        ("y = Transpose(x)", 1),
        ("y = Reshape(x, wide)", 1),
        ("y = Add(x, tall)", 1),
        ("y = Add(x, k)", 1),
        ("y = Gemm<transB = 1>(x, x)", 1),
        ("a = ReduceSum<keepdims = 0>(x, one) b = ReduceSum(x, one) y = Add(a, b)", 1),
        ("a = Cast<to = 7>(x) y = Gather<axis = 1>(w, a)", 1),
        ("a, scale, offset = DynamicQuantizeLinear(x) y = Cast<to = 1>(a)", 1),
        ("y = Neg(v)", 1),
    ],
)
def test_batch_runs_in_pieces_only_if_that_changes_no_result(save_model, spy, nodes, pieces):
    model = save_model(f"g (float[N, 2] x) => (float[] y) <{WEIGHTS}> {{ {nodes} }}")
    x = np.float32([[0.1, 0.5], [1.2, 0.3], [0.7, 1.9]])
    assert check_against_plain_runtime(model, spy, {"x": x}) == pieces


@pytest.mark.parametrize(
    ("rows", "other_rows", "pieces"), [(0, 0, 1), (13, 13, 3), (200, 200, 4), (3, 1, 1)]
)
def test_pieces_cover_every_batch(save_model, spy, rows, other_rows, pieces):
    model = save_model("g (float[N, 2] x, float[M, 2] b) => (float[?, 2] y) { y = Add(x, b) }")
    values = np.random.default_rng(0).random((400, 2), np.float32)
    feeds = {"x": values[:rows], "b": values[200 : 200 + other_rows]}
    assert check_against_plain_runtime(model, spy, feeds) == pieces


def test_new_shape_never_runs_with_files_that_changed(save_model, tmp_path):
    proto = onnx.load(save_model("g (float[N, ?] x) => (float[N, ?] y) { y = Mul(x, w) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2]), "w"))
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(proto, tmp_path / "model.onnx", **external)
    with GraphSession("model.onnx", NPU) as session:
        os.remove("model.onnx")
        assert session.run({"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]
        np.float32([3, 3]).tofile("weights")
        with pytest.raises(RuntimeError, match="have changed; load the model again"):
            session.run({"x": np.float32([[1, 2, 3]])})


def test_slots_leave_no_thread_and_keep_the_current_folder(model, tmp_path):
    before = set(threading.enumerate())
    with GraphSession(model, {**NPU, "instance_count": 2}):
        threads = set(threading.enumerate()) - before
        assert os.getcwd() == str(tmp_path)
    for thread in threads:
        thread.join(30)
    assert not any(thread.is_alive() for thread in threads)


def test_session_that_cannot_keep_compiled_models_says_so(model, monkeypatch):
    monkeypatch.setattr(_om_cache, "_CLONE_FS", -1)  # which the kernel refuses

    def run(width):
        return session.run({"x": np.ones((1, width), "f4"), "b": np.ones((1, 1), "f4")})["total"]

    with GraphSession(model, NPU) as session:
        for width in range(1, 9):
            run(width)
        with pytest.warns(UserWarning, match="compile again.*dump_om_model"):
            assert run(9).tolist() == [[1] * 9]
