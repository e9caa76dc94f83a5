import copy
import ctypes
import gc
import pickle
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from amct_ops.tensor import DataType, Tensor, TensorDesc

NUMERIC = {
    "float32": DataType.DT_FLOAT,
    "float16": DataType.DT_FLOAT16,
    "float64": DataType.DT_DOUBLE,
    "int8": DataType.DT_INT8,
    "int16": DataType.DT_INT16,
    "int32": DataType.DT_INT32,
    "int64": DataType.DT_INT64,
    "uint8": DataType.DT_UINT8,
    "uint16": DataType.DT_UINT16,
    "uint32": DataType.DT_UINT32,
    "uint64": DataType.DT_UINT64,
    "bool": DataType.DT_BOOL,
}
SHAPES = [(), (0,), (2, 0, 3), (1,), (7,), (2, 3, 5)]


def random_bits(dtype, shape):
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    raw = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, size, np.uint8)
    return raw.view(dtype).reshape(shape)


def identical(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def test_readme_example_runs():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    exec(example, {})


def test_types_have_canns_numbers():
    assert {kind.name[3:]: kind.value for kind in DataType} == {
        "FLOAT": 0,
        "FLOAT16": 1,
        "INT8": 2,
        "INT32": 3,
        "UINT8": 4,
        "INT16": 6,
        "UINT16": 7,
        "UINT32": 8,
        "INT64": 9,
        "UINT64": 10,
        "DOUBLE": 11,
        "BOOL": 12,
        "STRING": 13,
        "BF16": 27,
    }


def test_descriptor_is_a_value():
    shape = [2, 3]
    desc = TensorDesc(DataType.DT_FLOAT, shape)
    shape.append(4)
    desc.shape.append(5)
    assert (desc.dtype, desc.shape) == (DataType.DT_FLOAT, [2, 3])
    assert {desc} == {TensorDesc(dtype=DataType.DT_FLOAT, shape=(2, np.int64(3)))}
    for other in TensorDesc(DataType.DT_INT32, [2, 3]), TensorDesc(desc.dtype, [3, 2]), None, 1:
        assert desc != other
    assert str(desc) == repr(desc) == "TensorDesc(dtype=DataType.DT_FLOAT, shape=[2, 3])"
    for name in "dtype", "shape":
        with pytest.raises(AttributeError):
            setattr(desc, name, getattr(desc, name))


@pytest.mark.parametrize(
    ("dtype", "shape", "error", "message"),
    [
        (0, [1], TypeError, "dtype must be a DataType, not int"),
        (None, [1], TypeError, "not NoneType"),
        (DataType.DT_FLOAT, "12", TypeError, "list or tuple, not str"),
        (DataType.DT_FLOAT, [True], TypeError, "ints, not bool"),
        (DataType.DT_FLOAT, [2.0], TypeError, "ints, not float"),
        (DataType.DT_FLOAT, [2, -1], ValueError, r"\[2, -1\] has a negative"),
        (DataType.DT_FLOAT, [-(2**70)], ValueError, "negative"),
        (DataType.DT_FLOAT, [2**70], ValueError, "overflows"),
        (DataType.DT_FLOAT, [2**61], ValueError, "overflows"),
        (DataType.DT_INT8, (0, 2**32, 2**32), ValueError, "overflows"),
    ],
)
def test_bad_descriptor_is_refused(dtype, shape, error, message):
    with pytest.raises(error, match=message):
        TensorDesc(dtype, shape)


@pytest.mark.parametrize("dtype", NUMERIC)
@pytest.mark.parametrize("shape", SHAPES)
def test_bits_and_shape_survive(dtype, shape):
    array = random_bits(dtype, shape)
    desc = TensorDesc(NUMERIC[dtype], shape)
    for tensor in Tensor(array), Tensor(array, desc), Tensor(Tensor(array), tensor_desc=desc):
        assert (tensor.tensor_desc, tensor.device) == (desc, "cpu")
        for result in tensor.numpy(), tensor.numpy(copy=True), np.from_dlpack(tensor):
            assert identical(result, array)


@pytest.mark.parametrize(("dtype", "kind"), [("q", DataType.DT_INT64), ("Q", DataType.DT_UINT64)])
def test_long_long_is_a_64_bit_integer(dtype, kind):
    assert Tensor(np.ones(1, dtype)).tensor_desc.dtype == kind


def test_every_float16_survives():
    array = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    assert identical(Tensor(array).numpy(), array)


@pytest.mark.parametrize("dtype", NUMERIC)
def test_views_share_and_copies_do_not(dtype):
    array = np.zeros((2, 3), dtype)
    tensor = Tensor(array)
    copies = [array, tensor.numpy(copy=True), Tensor(tensor).numpy(), tensor.to("cpu").numpy()]
    views = [tensor.numpy(), np.from_dlpack(tensor)]
    tensor.numpy()[1, 2] = 1
    assert [view[1, 2] for view in views] == [1, 1]
    assert not any(copy.any() for copy in copies)


@pytest.mark.parametrize("size", [100, 5 << 20])
@pytest.mark.parametrize("view_of", [Tensor.numpy, np.from_dlpack])
def test_view_outlives_its_tensor(view_of, size):
    array = random_bits("uint8", (size,))
    view = view_of(Tensor(array))[1:]
    gc.collect()
    reusers = [Tensor(np.zeros_like(array)) for _ in range(4)]
    assert identical(view, array[1:])
    assert not any(np.shares_memory(view, other.numpy()) for other in reusers)


def test_read_only_and_unaligned_arrays_are_copied():
    array = np.frombuffer(bytes(range(17)), np.float64, offset=1)
    view = Tensor(array).numpy()
    assert identical(view, array)
    assert view.flags.writeable
    assert view.flags.aligned


def test_every_bfloat16_widens_exactly():
    bits = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    array = bits.view(ml_dtypes.bfloat16)
    desc = TensorDesc(DataType.DT_BF16, [256, 256])
    for tensor in Tensor(array), Tensor(bits, desc), Tensor(Tensor(bits), desc):
        tensor.numpy()[:] = 0
        assert tensor.tensor_desc == desc
        assert identical(tensor.numpy(), array.astype(np.float32))
        assert identical(tensor.numpy(copy=True), array.astype(np.float32))


@pytest.mark.parametrize("shape", SHAPES)
def test_bfloat16_and_strings_keep_their_shape(shape):
    ones = np.ones(shape, np.float32)
    assert identical(Tensor(ones.astype(ml_dtypes.bfloat16)).numpy(), ones)
    text = Tensor(np.full(shape, "é"), TensorDesc(DataType.DT_STRING, shape)).numpy(copy=True)
    assert identical(text, np.full(shape, "é"))


def test_strings_are_utf8():
    text = np.array([["", "naïve"], ["昇腾 🚀", "a\0b"]])
    for tensor in Tensor(text), Tensor(np.char.encode(text, "utf-8")), Tensor(Tensor(text)):
        assert tensor.tensor_desc == TensorDesc(DataType.DT_STRING, [2, 2])
        assert identical(tensor.numpy(copy=True), text)
    with pytest.raises(RuntimeError, match="DT_STRING; pass copy=True"):
        tensor.numpy()
    with pytest.raises(RuntimeError, match="cannot leave the host"):
        tensor.to("npu:0")
    with pytest.raises(BufferError, match="DT_STRING"):
        tensor.__dlpack__()


TEXT = np.array([["", "naïve", "昇腾"], ["a", "bc", "a\0b"]])
BYTES = np.char.encode(TEXT, "utf-8")
STRING_ARRAYS = [TEXT, TEXT.astype(object), BYTES, BYTES.astype(object)]
if hasattr(np.dtypes, "StringDType"):
    STRING_ARRAYS.append(TEXT.astype(np.dtypes.StringDType()))


@pytest.mark.parametrize("array", STRING_ARRAYS, ids=lambda array: str(array.dtype))
def test_strings_may_have_any_dtype_and_strides(array):
    for view in np.asarray, np.transpose, lambda a: a[::-1, ::2], lambda a: a[:0]:
        tensor = Tensor(view(array))
        assert tensor.tensor_desc == TensorDesc(DataType.DT_STRING, view(TEXT).shape)
        assert tensor.numpy(copy=True).tolist() == view(TEXT).tolist()


def test_string_keeps_a_nul_at_its_end():
    assert Tensor(np.array(["a\0", "b"], object)).numpy(copy=True).tolist() == ["a\0", "b"]


def test_object_that_is_no_string_is_named():
    with pytest.raises(RuntimeError, match="an item of type NoneType"):
        Tensor(np.array(["a", None], object))


@pytest.mark.parametrize("dtype", [None, object])
@pytest.mark.parametrize("item", [b"\xff", "\ud800"])
def test_text_that_is_not_utf8_is_refused(item, dtype):
    with pytest.raises(ValueError, match="utf-8"):
        Tensor(np.array([item], dtype))


@pytest.mark.parametrize("data", [None, 140737488355328, [1.0], b"abc", np.float32(1)])
def test_data_must_be_an_array_or_tensor(data):
    with pytest.raises(TypeError, match="data must be an ndarray or a Tensor"):
        Tensor(data)


@pytest.mark.parametrize("dtype", ["complex64", "O", ">f4", ">U2", "M8[s]", "i2,i2", "longdouble"])
def test_unsupported_dtype_is_named(dtype):
    with pytest.raises(RuntimeError, match=re.escape(f"dtype {np.dtype(dtype)}")):
        Tensor(np.zeros(2, dtype))


@pytest.mark.parametrize("array", [np.ones((2, 3)).T, np.ones(4)[::2]])
def test_strided_array_of_numbers_is_refused(array):
    with pytest.raises(RuntimeError, match="not C-contiguous"):
        Tensor(array)


@pytest.mark.parametrize("wrap", [np.asarray, Tensor])
def test_descriptor_must_match(wrap):
    data = wrap(np.ones((2, 3), np.float16))
    with pytest.raises(RuntimeError, match=r"shape mismatch.*\[2, 3\].*\[3, 2\]"):
        Tensor(data, TensorDesc(DataType.DT_FLOAT16, [3, 2]))
    with pytest.raises(RuntimeError, match=r"dtype mismatch.*DT_FLOAT16.*DT_BF16"):
        Tensor(data, TensorDesc(DataType.DT_BF16, [2, 3]))
    with pytest.raises(TypeError, match="tensor_desc must be a TensorDesc"):
        Tensor(data, [2, 3])


@pytest.mark.parametrize("copy", [1, None, "yes", np.True_])
def test_copy_must_be_a_real_bool(copy):
    with pytest.raises(TypeError, match="copy must be a bool"):
        Tensor(np.ones(1)).numpy(copy)


@pytest.mark.parametrize(
    "device", ["", "npu", "npu:", "npu:-1", "npu:0 ", "npu:99999999999", "cuda:0"]
)
def test_malformed_device_is_refused(device):
    with pytest.raises(ValueError, match=f"'cpu' or 'npu:N', not '{device}'"):
        Tensor(np.ones(1)).to(device)


def test_device_must_be_text():
    with pytest.raises(TypeError, match="device must be a str"):
        Tensor(np.ones(1)).to(0)


@pytest.mark.parametrize("array", [np.arange(6).reshape(2, 3), np.array(["a", "é"]), np.array(1.5)])
def test_str_shows_values_and_descriptor(array):
    tensor = Tensor(array)
    assert str(tensor) == f"Tensor({array},tensor_desc={tensor.tensor_desc})"


def test_dlpack_keywords():
    tensor = Tensor(np.arange(3))
    assert tensor.__dlpack_device__() == (1, 0)
    assert '"dltensor"' in repr(tensor.__dlpack__())
    assert '"dltensor_versioned"' in repr(tensor.__dlpack__(max_version=(1, 0), dl_device=(1, 0)))
    for refused in {"dl_device": (2, 0)}, {"stream": 1}:
        with pytest.raises(BufferError):
            tensor.__dlpack__(**refused)


def test_numpy_takes_a_tensor_as_an_array():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    tensor = Tensor(array)
    assert identical(np.asarray(tensor), array)
    assert identical(np.asarray(tensor, np.int8), array.astype(np.int8))
    assert identical(np.asarray(Tensor(array.astype(ml_dtypes.bfloat16))), array)
    assert identical(np.asarray(Tensor(np.array(["a", "é"]))), np.array(["a", "é"]))
    assert np.sum(tensor) == 15
    for view in np.asarray(tensor), tensor.__array__(np.float32, copy=False):
        assert np.shares_memory(view, tensor.numpy())
    assert not np.shares_memory(np.array(tensor), tensor.numpy())


@pytest.mark.parametrize(
    ("array", "dtype", "message"),
    [
        (np.ones(2), np.int8, "dtype int8 needs a copy"),
        (np.ones(2, ml_dtypes.bfloat16), None, "DT_BF16 on cpu"),
        (np.array(["a"]), None, "DT_STRING on cpu"),
    ],
)
def test_numpy_is_told_when_a_copy_cannot_be_avoided(array, dtype, message):
    with pytest.raises(ValueError, match=f"copy=False, but .*{message}"):
        Tensor(array).__array__(dtype, copy=False)


class Producer:
    """Has DLPack, and is no ndarray."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize("dtype", NUMERIC)
@pytest.mark.parametrize("shape", SHAPES)
def test_dlpack_data_is_copied(dtype, shape):
    array = random_bits(dtype, shape)
    tensor = Tensor(Producer(array))
    assert tensor.tensor_desc == TensorDesc(NUMERIC[dtype], shape)
    assert identical(tensor.numpy(), array)
    assert not np.shares_memory(tensor.numpy(), array)


def test_old_and_broken_dlpack_producers():
    producer = Producer(np.arange(3))
    producer.__dlpack__ = lambda: np.arange(3).__dlpack__()
    assert Tensor(producer).numpy().tolist() == [0, 1, 2]
    for junk in None, 7:
        producer.__dlpack__ = lambda junk=junk: junk
        with pytest.raises(TypeError, match=r"data.__dlpack__\(\) gave no DLPack capsule"):
            Tensor(producer)


def test_dlpack_data_on_a_device_is_refused():
    capsule = np.arange(3).__dlpack__()
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    # In a DLTensor, the device's type follows the pointer to the data. An NPU's is 12.
    ctypes.c_int32.from_address(address + ctypes.sizeof(ctypes.c_void_p)).value = 12
    producer = Producer(np.arange(3))
    producer.__dlpack__ = lambda: capsule
    with pytest.raises(RuntimeError, match="not in host memory"):
        Tensor(producer)


def pickled(protocol):
    return lambda value: pickle.loads(pickle.dumps(value, protocol))


each_way_to_copy = pytest.mark.parametrize(
    "twin_of", [copy.copy, copy.deepcopy, pickled(0), pickled(2), pickled(pickle.HIGHEST_PROTOCOL)]
)


@each_way_to_copy
def test_pickle_and_copy_keep_every_bit(twin_of):
    arrays = [random_bits(dtype, shape) for dtype in NUMERIC for shape in SHAPES]
    arrays += [np.arange(2**16, dtype=np.uint16).view(ml_dtypes.bfloat16), np.array([["", "昇腾"]])]
    for tensor in map(Tensor, arrays):
        twin = twin_of(tensor)
        assert twin.tensor_desc == twin_of(tensor.tensor_desc) == tensor.tensor_desc
        assert identical(twin.numpy(copy=True), tensor.numpy(copy=True))
    assert twin_of(DataType.DT_BF16) is DataType.DT_BF16


class Named(Tensor):
    def __init__(self, name):
        super().__init__(np.zeros(2))
        self.name = name


@each_way_to_copy
def test_a_twin_keeps_its_class_and_has_its_own_storage(twin_of):
    tensor = Named("weights")
    twin = twin_of(tensor)
    tensor.numpy()[:] = 1
    assert (type(twin), twin.name, twin.numpy().tolist()) == (Named, "weights", [0, 0])


def test_process_exits_cleanly_while_daemon_threads_copy():
    script = """if True:
        import threading, numpy as np
        from amct_ops.tensor import DataType, Tensor, TensorDesc
        array, busy = np.ones(1 << 20, np.uint16), threading.Semaphore(0)
        def copy(dtype):
            while True:
                Tensor(array, TensorDesc(dtype, array.shape)).numpy(copy=True)
                busy.release()
        for dtype in DataType.DT_UINT16, DataType.DT_BF16:
            threading.Thread(target=copy, args=[dtype], daemon=True).start()
        print(all(busy.acquire(timeout=30) for _ in range(20)))
    """
    script = f"import sys; sys.path = {sys.path!r}\n{script}"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"
