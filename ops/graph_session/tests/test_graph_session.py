"""Models, shapes and dumps, against onnx.reference."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from amct_ops.graph_session import GraphSession
from amct_ops.graph_session._reading import read_model
from onnx.reference import ReferenceEvaluator

STATIC = {"static_model": True, "inputs": {"x": [2, 3], "b": [2, -1]}}
ONE_BATCH = {"static_model": True, "max_batch_size": 4, "inputs": {"x": [3]}}


def feeds(rows=2, width=3):
    rng = np.random.default_rng(rows)
    return {"x": rng.random((rows, width), np.float32), "b": rng.random((rows, 1), np.float32)}


def assert_like_reference(outputs, model, inputs):
    reference = ReferenceEvaluator(str(model))
    assert list(outputs) == reference.output_names
    for output, expected in zip(outputs.values(), reference.run(None, inputs)):
        assert (output.dtype, output.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(output, expected, rtol=1e-5)


@pytest.mark.usefixtures("save_model")
def test_readme_example_runs():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    exec(example, {})


def test_dynamic_mode_takes_the_models_own_shapes(model):
    with GraphSession(model, {"inputs": {"x": [2, 3]}}) as session:
        results = [
            (feeds(*shape), session.run(feeds(*shape))) for shape in [(1, 1), (9, 4), (0, 2)]
        ]
    for inputs, outputs in results:
        assert_like_reference(outputs, model, inputs)


def test_static_mode_pins_even_unnamed_dimensions(model, spy):
    with GraphSession(model, STATIC) as session:
        assert [[i.shape for i in s.get_inputs()] for s in spy.alive] == [[[2, 3], [2, 1]]]
        assert_like_reference(session.run(feeds()), model, feeds())
        with pytest.raises(ValueError, match=r"'x' must have shape \[2, 3\], not \[2, 4\]"):
            session.run(feeds(width=4))


@pytest.mark.parametrize("rows", [1, 4])
def test_one_batch_mode_runs_row_by_row_in_order(model, spy, rows):
    inputs = feeds(rows)
    with GraphSession(model, ONE_BATCH) as session:
        assert [[i.shape for i in s.get_inputs()] for s in spy.alive] == [[[1, 3], [1, 1]]]
        outputs = session.run(inputs)
    (expected,) = ReferenceEvaluator(str(model)).run(["y"], inputs)
    np.testing.assert_allclose(outputs["y"], expected, rtol=1e-5)
    np.testing.assert_array_equal(outputs["total"], inputs["x"])


def test_one_batch_mode_batches_a_model_made_for_one_row(save_model):
    model = save_model("g (float[1, 2] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    with GraphSession(model, {"static_model": True, "max_batch_size": 2}) as session:
        assert session.run({"x": np.float32([[1, 2], [3, 4]])})["y"].tolist() == [3, 7]


@pytest.mark.parametrize(
    ("config", "shapes"),
    [
        ({}, {"x": (-1, -1), "b": (-1, 1), "y": (-1, -1), "total": (1, -1)}),
        ({"dump_data": True}, {"x": (-1, -1), "b": (-1, 1), "y": (-1, -1), "total": (1, -1)}),
        (STATIC, {"x": (2, 3), "b": (2, 1), "y": (-1, -1), "total": (1, -1)}),
        (ONE_BATCH, {"x": (-1, 3), "b": (-1, 1), "y": (-1, -1), "total": (-1, -1)}),
    ],
)
def test_inputs_and_outputs_are_listed_as_callers_see_them(model, config, shapes):
    with GraphSession(model, config) as session:
        assert (list(session.inputs), list(session.outputs)) == (["x", "b"], ["y", "total"])
        values = {**session.inputs, **session.outputs}.values()
    assert {value.name: value.shape for value in values} == shapes
    assert {value.dtype for value in values} == {np.dtype("float32")}


@pytest.mark.parametrize(("declared", "shape"), [("[2, 3]", (3, 2)), ("[]", None)])
def test_output_without_a_shape_gets_one_where_it_can_be_inferred(save_model, declared, shape):
    model = save_model(f"g (int32{declared} x) => (int32[] y) {{ y = Transpose(x) }}")
    with GraphSession(model) as session:
        assert session.outputs["y"].shape == shape


def test_ragged_rows_are_an_error(save_model):
    model = save_model("g (float[N, 2] x) => (int64[2, ?] y) { y = NonZero(x) }")
    session = GraphSession(model, {"static_model": True, "max_batch_size": 2})
    with session, pytest.raises(RuntimeError, match="rows of output 'y' cannot be joined"):
        session.run({"x": np.float32([[1, 0], [1, 1]])})


@pytest.mark.parametrize("config", [ONE_BATCH, {"max_batch_size": 4}])
@pytest.mark.parametrize("inputs", [feeds(0), feeds(5), {**feeds(2), "b": feeds(1)["b"]}])
def test_inputs_share_a_batch_size_within_the_maximum(model, config, inputs):
    with GraphSession(model, config) as session, pytest.raises(ValueError, match="from 1 to 4"):
        session.run(inputs)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"x": feeds()["x"]}, ValueError, r"inputs are \['x', 'b'\], not \['x'\]"),
        ({**feeds(), "z": np.ones(1)}, ValueError, "'z'"),
        ({**feeds(), "x": np.ones((2, 3))}, ValueError, "'x' must hold float32, not float64"),
        ({**feeds(), "x": np.ones((2, 3), ">f4")}, ValueError, "not >f4"),
        ({**feeds(), "x": np.ones(3, "f4")}, ValueError, "'x' must have shape"),
        ({**feeds(), "b": np.ones((2, 3), "f4")}, ValueError, "'b' must have shape"),
        ({**feeds(), "x": [[1.0]]}, TypeError, "'x' must be an ndarray or a Tensor, not list"),
        ([np.ones(1)], TypeError, "must be a dict"),
        ({**feeds(2), "b": feeds(3)["b"]}, RuntimeError, "failed to run"),
    ],
)
def test_bad_inputs_are_named_and_cost_no_slot(model, inputs, error, message):
    with GraphSession(model) as session:
        with pytest.raises(error, match=message):
            session.run(inputs)
        assert_like_reference(session.run(feeds()), model, feeds())


@pytest.mark.parametrize(
    ("shape", "config", "message"),
    [
        ("[N, 3]", {"static_model": True}, r"every size of input 'x', whose shape is \[-1, 3\]"),
        ("[N, ?]", {"static_model": True, "max_batch_size": 2}, "every size"),
        ("[]", {"static_model": True}, "shape is unknown"),
        ("[N, 3]", {"inputs": {"z": [1]}}, r"inputs are \['x'\], not \['z'\]"),
        ("[N, 3]", {"static_model": True, "inputs": {"x": [1, 4]}}, r"model has \[-1, 3\]"),
        ("[N, 3]", {"max_batch_size": 2, "inputs": {"x": [1, 3]}}, r"configured as \[-1, 1, 3\]"),
        ("[2, 3]", {"static_model": True, "max_batch_size": 2}, "fixed at 2"),
        ("[1, 3]", {"max_batch_size": 8}, "fixed at 1; set static_model"),
        ("[8, 3]", {"max_batch_size": 8}, "fixed at 8; set it to 0"),
        ("", {"max_batch_size": 2}, "no axis to batch"),
    ],
)
def test_shapes_that_cannot_be_resolved_are_refused(save_model, shape, config, message):
    model = save_model(f"g (float{shape} x) => (float[] y) {{ y = Neg(x) }}")
    with pytest.raises(ValueError, match=message):
        GraphSession(model, config)


@pytest.mark.parametrize(
    ("kind", "array"),
    [
        ("float", np.float32([np.nan, np.inf, -np.inf, -0.0])),
        ("float16", np.arange(6, dtype=np.float16).reshape(2, 3).T),
        ("int64", np.arange(6)[::-2]),
        ("bool", np.array(True)),
        ("bfloat16", np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3).T),
        ("bfloat16", np.array(1.5, ml_dtypes.bfloat16)),
    ],
)
@pytest.mark.parametrize("static", [False, True])
def test_values_pass_through_untouched(save_model, kind, array, static):
    model = save_model(f"g ({kind}[] x) => ({kind}[] y) {{ y = Identity(x) }}")
    with GraphSession(model, {"static_model": static, "inputs": {"x": array.shape}}) as session:
        y = session.run({"x": array})["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert not np.shares_memory(y, array)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("float8e4m3fnuz", ml_dtypes.float8_e4m3fnuz),
        ("float8e5m2", ml_dtypes.float8_e5m2),
        ("int4", ml_dtypes.int4),
        ("uint4", ml_dtypes.uint4),
    ],
)
def test_narrow_types_are_arrays_of_ml_dtypes(save_model, kind, dtype):
    number = getattr(onnx.TensorProto, kind.upper())
    narrow = save_model(f"g (float[] x) => ({kind}[] y) {{ y = Cast<to = {number}>(x) }}", "n.onnx")
    widen = save_model(f"g ({kind}[] x) => (float[] y) {{ y = Cast<to = 1>(x) }}", "w.onnx")
    grid = np.float32([[1, 2, 3], [4, 6, 7], [0, 1, 2 if kind == "uint4" else -2]])
    with GraphSession(narrow) as narrowing, GraphSession(widen) as widening:
        for x in grid, grid[:0], np.array(grid[2, 2]):
            y = narrowing.run({"x": x})["y"]
            assert (y.dtype, y.astype(np.float32).tolist()) == (dtype, x.tolist())
            assert widening.run({"x": y.T})["y"].tolist() == x.T.tolist()


def test_types_that_cannot_share_a_run_are_refused_at_the_start(save_model):
    graph = "g (string[1] x) => (bfloat16[1] y) { n = Cast<to = 1>(x) y = Cast<to = 16>(n) }"
    with pytest.raises(RuntimeError, match=r"cannot return 'y'.*strings or sequences \['x'\]"):
        GraphSession(save_model(graph))
    graph = "g (bfloat16[1] x) => (string[1] y) { n = Cast<to = 1>(x) y = Cast<to = 8>(n) }"
    with GraphSession(save_model(graph)) as session:
        assert session.run({"x": np.ones(1, ml_dtypes.bfloat16)})["y"].tolist() == ["1"]


def test_strings_of_every_kind_arrive_whole(save_model):
    text = np.array(["abcdef", "昇腾"])
    with GraphSession(
        save_model("g (string[2] x) => (string[2] y) { y = Identity(x) }")
    ) as session:
        for array in text, text.astype(object), np.char.encode(text, "utf-8"):
            assert session.run({"x": array})["y"].tolist() == text.tolist()
        for array in np.array([b"\xff", b""]), np.array([1, "a"], object), np.ones(2):
            with pytest.raises(ValueError, match=r"'x' must hold .*strings"):
                session.run({"x": array})


@pytest.mark.parametrize("config", [{}, {"static_model": True}, {"dump_data": True}])
def test_weights_may_be_external_and_listed_as_inputs(save_model, tmp_path, config):
    proto = onnx.load(
        save_model("g (float[512] x, float[512] w) => (float[512] y) { y = Mul(x, w) }")
    )
    weights = np.arange(512, dtype=np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    (tmp_path / "big").mkdir()
    onnx.save(proto, tmp_path / "big/net.onnx", save_as_external_data=True, location="weights")
    assert (tmp_path / "big/weights").stat().st_size == weights.nbytes
    with GraphSession("big", config) as session:
        np.testing.assert_array_equal(session.run({"x": weights})["y"], weights**2)


@pytest.fixture
def snapshot(save_model, tmp_path):
    """A model and its weights behind links, as in Hugging Face's cache."""
    proto = onnx.load(save_model("g (float[512] x) => (float[512] y) { y = Mul(x, w) }"))
    weights = onnx.numpy_helper.from_array(np.full(512, 3, np.float32), "w")
    proto.graph.initializer.append(weights)
    (tmp_path / "blobs").mkdir()
    onnx.save(proto, tmp_path / "blobs/1f", save_as_external_data=True, location="model.data")
    (tmp_path / "blobs/model.data").rename(tmp_path / "blobs/2e")
    folder = tmp_path / "snapshots/main"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../blobs/1f")
    (folder / "model.data").symlink_to("../../blobs/2e")
    return folder


NPU = {"device": "npu", "device_ids": [0]}


@pytest.mark.usefixtures("cann_options")
@pytest.mark.parametrize("config", [{}, {"static_model": True}, {"dump_data": True}, NPU])
def test_weights_may_be_behind_links_but_not_elsewhere(snapshot, tmp_path, config):
    with GraphSession(snapshot, config) as session:
        assert session.run({"x": np.ones(512, np.float32)})["y"].tolist() == [3] * 512
    (snapshot / "model.data").unlink()
    (snapshot / "model.data").symlink_to((tmp_path / "blobs/2e").rename(tmp_path / "other"))
    with pytest.raises(RuntimeError, match=r"outside its folder|escapes"):
        GraphSession(snapshot, config)


def test_only_tensors_go_in_and_out(save_model):
    with pytest.raises(ValueError, match="'y' is not one"):
        GraphSession(save_model("g (float[1] x) => (seq(float[1]) y) { y = SequenceConstruct(x) }"))


def test_path_must_lead_to_one_model(model, tmp_path):
    (tmp_path / "empty").mkdir()
    for path in "missing.onnx", "empty":
        with pytest.raises(FileNotFoundError, match=path):
            GraphSession(path)
    (tmp_path / "other.onnx").write_bytes(model.read_bytes())
    with pytest.raises(ValueError, match=r"several models.*model\.onnx.*other\.onnx"):
        GraphSession(tmp_path)


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_damaged_model_is_named(model, content):
    model.write_bytes(content)
    with pytest.raises(RuntimeError, match=r"cannot read .*model\.onnx as ONNX"):
        GraphSession(model)


def test_model_is_read_as_onnx_reads_it_and_not_when_cut_short(model):
    # Fields of a later ONNX, one for each way in which protobuf stores a value.
    unknown = b"\xf8\x07\x81\x01" + b"\xf9\x07" + bytes(8) + b"\xfd\x07" + bytes(4)
    whole = model.read_bytes()
    model.write_bytes(whole + unknown)
    assert read_model(model) == onnx.load(model)
    for size in range(len(whole)):
        model.write_bytes(whole[:size])
        with pytest.raises(RuntimeError, match=r"cannot (read|start) .*model\.onnx"):
            GraphSession(model)


GRAPH_DEF = b"\x0a\x10" + b"\x0a\x01x" + b"\x12\x0bPlaceholder"  # one node: its name and op
SAVED_MODEL = b"\x08\x01" + b"\x12\x14" + b"\x12\x12" + GRAPH_DEF  # version, meta graph, graph


@pytest.mark.parametrize(
    ("name", "content", "option"),
    [
        ("frozen.pb", GRAPH_DEF, "--graphdef '{}/frozen.pb'"),
        ("saved_model.pb", SAVED_MODEL, "--saved-model '{}'"),
    ],
    ids=["frozen", "saved"],
)
def test_tensorflow_graph_is_refused_with_the_command_to_convert_it(
    tmp_path, name, content, option
):
    folder = tmp_path / "my net"
    folder.mkdir()
    (folder / name).write_bytes(content)
    command = f"python -m tf2onnx.convert {option.format(folder)} "
    for path in folder, folder / name:
        with pytest.raises(ValueError, match=re.escape(command)):
            GraphSession(path)


def test_onnx_in_a_pb_file_is_not_taken_for_tensorflow(model):
    expected = model.read_bytes()
    with GraphSession(model.rename("net.pb")) as session:
        model.write_bytes(expected)
        assert_like_reference(session.run(feeds()), model, feeds())


def test_nothing_is_dumped_unasked(model, tmp_path):
    with GraphSession(model) as session:
        session.run(feeds())
    assert list(tmp_path.iterdir()) == [model]


def test_dump_graph_writes_a_file_for_each_start(model):
    for _ in range(2):
        GraphSession(model, {"dump_graph": True, "device_ids": "0,1", "instance_count": 4}).close()
    files = list(Path("dump_graph").iterdir())
    assert len(files) == 2
    for file in files:
        assert "Tanh" in [node.op_type for node in onnx.load(file).graph.node]


def test_dump_data_holds_every_value_of_each_call(model):
    with GraphSession(model, {"dump_data": True}) as session:
        for rows in 1, 2:
            assert_like_reference(session.run(feeds(rows)), model, feeds(rows))
    files = sorted(Path("dump_data").iterdir())
    assert len(files) == 2
    for rows, file in enumerate(files, 1):
        expected = ReferenceEvaluator(str(model)).run(None, feeds(rows), intermediate=True)
        with np.load(file) as dump:
            assert sorted(dump) == ["b", "shifted", "total", "x", "y"]
            for name, value in dump.items():
                np.testing.assert_allclose(value, expected[name], rtol=1e-5)


def test_one_batch_call_is_one_dump(model):
    with GraphSession(model, {**ONE_BATCH, "dump_data": True}) as session:
        outputs = session.run(feeds())
    (file,) = Path("dump_data").iterdir()
    with np.load(file) as dump:
        assert sorted(dump) == ["b", "shifted[0]", "shifted[1]", "total", "x", "y"]
        np.testing.assert_array_equal(dump["shifted[1]"], (dump["x"] + dump["b"])[1:])
        np.testing.assert_array_equal(dump["y"], outputs["y"])
    assert list(outputs) == ["y", "total"]


@pytest.mark.parametrize(
    ("node", "key", "expected"),
    [
        ("Cast<to = 8>", "file", ["2"]),
        ("Cast<to = 16>", "file", [2]),
        ("Cast<to = 17>", "file", [2]),
        ("SequenceConstruct", "file[0]", [2]),
    ],
)
def test_dump_takes_awkward_names_and_types(save_model, node, key, expected):
    model = save_model(f"g (int32[1] x) => (int32[1] y) {{ file = {node}(x) y = Neg(x) }}")
    with GraphSession(model, {"dump_data": True}) as session:
        assert session.run({"x": np.int32([2])})["y"].tolist() == [-2]
    with np.load(*Path("dump_data").iterdir()) as dump:
        assert dump[key].tolist() == expected
