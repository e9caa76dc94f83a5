"""What test_tensor_npu.py runs under AddressSanitizer, with runtime_acl.cpp as libascendcl.so."""

import copy
import ctypes
import gc
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from amct_ops.graph_session import GraphSession
from amct_ops.tensor import DataType, Tensor, TensorDesc

acl = ctypes.CDLL("libascendcl.so")
acl.aclInit(None)  # as torch_npu would, before the first Tensor
ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)


def blocks():
    return [acl.standin_blocks(device) for device in (0, 1)]


@pytest.fixture
def fail():
    armed = []

    def arm(call, nth=1):
        armed.append(call.encode())
        acl.standin_fail(call.encode(), nth)

    yield arm
    for call in armed:
        acl.standin_fail(call, 0)


@pytest.fixture
def no_leak():
    before = blocks()
    yield
    gc.collect()
    assert blocks() == before


@pytest.fixture
def model(tmp_path):
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[] x) => (float[] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    return tmp_path


@pytest.mark.usefixtures("no_leak")
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5), (1 << 17,)])
def test_values_survive_every_route(dtype, shape):
    host = Tensor(np.random.default_rng(0).integers(1, 99, shape).astype(dtype))
    for first, second in itertools.product(["cpu", "npu:0", "npu:1"], repeat=2):
        moved = Tensor(host.to(first).to(second))
        assert (moved.device, moved.tensor_desc) == (second, host.tensor_desc)
        np.testing.assert_array_equal(moved.numpy(copy=True), host.numpy(), strict=True)


def test_each_tensor_holds_one_block_until_it_dies():
    start = np.array(blocks())
    first = Tensor(ARRAY).to("npu:1")
    clone, other = Tensor(first), first.to("npu:0")
    array = first.numpy(copy=True)
    assert (blocks() - start).tolist() == [1, 2]
    del first, other
    assert (blocks() - start).tolist() == [0, 1]
    assert str(clone) == str(Tensor(ARRAY))
    del clone
    assert (blocks() - start).tolist() == [0, 0]
    assert np.array_equal(array, ARRAY)


@pytest.mark.usefixtures("no_leak")
def test_device_memory_is_never_viewed():
    bits = Tensor(np.ones(2, np.uint16), TensorDesc(DataType.DT_BF16, [2]))
    for tensor in Tensor(ARRAY).to("npu:1"), bits.to("npu:1"):
        assert tensor.__dlpack_device__() == (12, 1)
        with pytest.raises(RuntimeError, match="on an NPU; pass copy=True"):
            tensor.numpy()
        with pytest.raises(BufferError, match=r"to\('cpu'\)"):
            tensor.__dlpack__()


@pytest.mark.usefixtures("no_leak")
def test_numpy_pickle_and_copy_take_a_device_tensor():
    tensor = Tensor(ARRAY.astype(ml_dtypes.bfloat16)).to("npu:1")
    assert np.array_equal(np.asarray(tensor), ARRAY)
    with pytest.raises(ValueError, match="copy=False"):
        Tensor(ARRAY).to("npu:1").__array__(copy=False)
    for twin in pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor):
        assert (twin.device, twin.tensor_desc) == ("npu:1", tensor.tensor_desc)
        assert np.array_equal(twin.numpy(copy=True), ARRAY)


@pytest.mark.parametrize("array", [ARRAY, ARRAY[:0]])
def test_missing_device_is_named(array):
    with pytest.raises(RuntimeError, match="aclrtSetDevice failed on npu:2 with ACL error 100000"):
        Tensor(array).to("npu:2")


@pytest.mark.usefixtures("no_leak")
@pytest.mark.parametrize(
    ("call", "nth"),
    [
        *(("aclrtSetDevice", n) for n in (1, 2, 3)),
        ("aclrtMalloc", 1),
        ("aclrtMemcpy", 1),
        ("aclrtMemcpy", 2),
    ],
)
def test_each_failing_call_raises_and_leaks_nothing(fail, call, nth):
    source = Tensor(ARRAY).to("npu:0")
    fail(call, nth)
    with pytest.raises(RuntimeError, match=f"{call} failed on npu:. with ACL error 507899"):
        source.to("npu:1")
    assert np.array_equal(source.to("npu:1").numpy(copy=True), ARRAY)


@pytest.mark.usefixtures("no_leak")
@pytest.mark.parametrize("call", ["aclrtGetCurrentContext", "aclrtSetCurrentContext"])
def test_copy_survives_a_context_that_cannot_be_restored(fail, call):
    assert acl.aclrtSetDevice(0) == 0
    fail(call)
    assert np.array_equal(Tensor(ARRAY).to("npu:1").numpy(copy=True), ARRAY)


@pytest.mark.parametrize("call", ["aclrtSetDevice", "aclrtFree"])
def test_failed_free_is_reported(fail, capfd, call):
    tensor = Tensor(ARRAY).to("npu:0")
    fail(call)
    del tensor
    assert f"leaked device memory: {call} failed on npu:0" in capfd.readouterr().err


def test_thread_keeps_its_device():
    assert acl.aclrtSetDevice(0) == 0
    Tensor(ARRAY).to("npu:1").to("cpu")
    assert acl.standin_current_device() == 0


@pytest.mark.usefixtures("no_leak")
def test_tensors_pass_between_threads():
    with ThreadPoolExecutor(4) as pool:
        tensors = list(pool.map(lambda n: Tensor(ARRAY + n).to(f"npu:{n % 2}"), range(200)))
    with ThreadPoolExecutor(4) as pool:
        arrays = list(pool.map(lambda _: tensors.pop().numpy(copy=True), range(200)))
    assert sorted(array[0, 0] for array in arrays) == list(range(200))


@pytest.mark.parametrize("view_of", [Tensor.numpy, np.from_dlpack, Tensor.__dlpack__])
def test_last_view_frees_the_host_storage(view_of):
    allocated = ctypes.CDLL(None)["__sanitizer_get_current_allocated_bytes"]
    allocated.restype = ctypes.c_size_t
    array = np.ones(8 << 20, np.uint8)
    gc.collect()
    start = allocated()
    view = view_of(Tensor(array))
    assert round((allocated() - start) / array.nbytes) == 1
    del view
    assert round((allocated() - start) / array.nbytes) == 0


@pytest.mark.usefixtures("no_leak")
def test_session_takes_a_device_tensor(model):
    with GraphSession(model) as session:
        assert np.array_equal(session.run({"x": Tensor(ARRAY).to("npu:1")})["y"], -ARRAY)


def test_session_defaults_to_every_npu(model, monkeypatch, fail):
    asked = []

    def refuse(source, options, providers, **kwargs):
        asked.append(providers[0][1]["device_id"])
        raise RuntimeError("no chip")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CANNExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", refuse)
    with pytest.raises(RuntimeError, match="no chip"):
        GraphSession(model, {"device": "npu"})
    assert sorted(asked) == ["0", "1"]
    fail("aclrtGetDeviceCount")
    with pytest.raises(RuntimeError, match=r"found no NPU .*507899"):
        GraphSession(model, {"device": "npu"})
