import os
import threading
import weakref
from types import SimpleNamespace

import onnx
import pytest

# ONNX Runtime reads this as it loads, and would otherwise report every session over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

CANN = "CANNExecutionProvider"
# The sum over axis 0 shows whether rows ran together or one by one.
GRAPH = """
    g (float[N, ?] x, float[N, 1] b) => (float[N, ?] y, float[1, ?] total) <int64[1] axis = {0}> {
        shifted = Add(x, b)
        y = Tanh(shifted)
        total = ReduceSum(x, axis)
    }
"""


@pytest.fixture
def save_model(tmp_path, monkeypatch):
    """Save a graph, given in ONNX's text form, in an empty current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GE_NPU_CONFIG", raising=False)

    def save(graph, name="model.onnx"):
        header = '<ir_version: 10, opset_import: ["": 21]>'
        onnx.save(onnx.parser.parse_model(header + graph), tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def model(save_model):
    return save_model(GRAPH)


@pytest.fixture
def spy(monkeypatch):
    """Watch the real ONNX Runtime's sessions, with hooks that can stall or fail them."""
    import onnxruntime

    spy = SimpleNamespace(alive=weakref.WeakSet(), on_start=lambda: None, on_run=lambda _: None)
    lock = threading.Lock()

    class Watched(onnxruntime.InferenceSession):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            with lock:
                spy.alive.add(self)
            spy.on_start()

        def run(self, *args):
            spy.on_run(self)
            return super().run(*args)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Watched)
    return spy


@pytest.fixture
def cann_options(spy, monkeypatch):
    """Pass the CPU provider off as CANN's, and collect the options that each session gives it."""
    import onnxruntime

    given = []

    class Disguised(onnxruntime.InferenceSession):
        def __init__(self, source, options, providers, **kwargs):
            ((name, provider_options),) = providers
            if name == CANN:
                given.append(provider_options)
            super().__init__(source, options, ["CPUExecutionProvider"], **kwargs)

        def get_providers(self):
            return [CANN, *super().get_providers()]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Disguised)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CANN])
    monkeypatch.setattr("amct_ops.graph_session._cann._process_options", {})
    return given
