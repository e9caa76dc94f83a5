"""The quantisation operators under torch.compile, with NPU tensors. test_quant_builds.py runs it.

The real torchair turns each function into a graph for CANN's graph engine. Its compiled modules,
which would hand that graph to CANN, are mocks. No graph is run.
"""

import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch_npu
from amct_ops.all_to_all_quant_matmul import all_to_all_quant_matmul
from amct_ops.rotate_quant import rotate_quant
from torch._dynamo.backends.common import aot_autograd
from torch.testing._internal.distributed.fake_pg import FakeStore

sys.path.insert(0, str(Path(__file__).parents[2] / "ops/all_to_all_quant_matmul/tests"))
from all_to_all_cluster import to_torch
from all_to_all_oracle import make_case

FP4, E4M3 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn
RAW_MATMUL = torch.ops.amct.all_to_all_quant_matmul


@pytest.fixture(scope="module")
def torchair():
    binding = mock.Mock(TorchNpuGraphBase=type("Graph", (), {"__init__": lambda *_: None}))
    binding.check_cann_compat.return_value = ""
    sys.modules["torchair.core._torchair"] = binding
    sys.modules["torchair.core._npu_graph_executor"] = mock.Mock()
    import torchair

    return torchair


@pytest.fixture
def convert(torchair):
    """A function that compiles a call, and returns the nodes of its graph."""
    from torchair._ge_concrete_graph.fx2ge_converter import GeConcreteGraph

    class Converted(Exception):
        pass

    def stop(self, *args, **kwargs):
        raise Converted(self.graph)

    def run(function, *args, **kwargs):
        torch.compiler.reset()
        backend = torchair.get_npu_backend()
        compiled = torch.compile(lambda: function(*args, **kwargs), backend=backend, fullgraph=True)
        with mock.patch.object(GeConcreteGraph, "__call__", stop), pytest.raises(Converted) as info:
            compiled()
        return list(info.value.args[0].op)

    return run


def described(nodes, kind):
    """What the one node of this kind is given: its inputs' dtypes, and its attributes."""
    (node,) = (node for node in nodes if node.type == kind)
    sources = zip(node.input_desc, node.input, strict=False)
    inputs = {desc.name: desc.dtype for desc, source in sources if source}
    return inputs, {name: value for name, value in node.attr.items() if not name.startswith("_")}


def to_npu(tensor):
    return tensor.contiguous().view(torch.uint8).npu().view(tensor.dtype)


def matmul_call(mode, views=(), **changes):
    host = to_torch(make_case(mode, 2, m=3, h=64, n=16)[0])
    call = {name: to_npu(v) if torch.is_tensor(v) else v for name, v in host.items()}
    call.update({name: call[name].view(dtype) for name, dtype in dict(views).items()})
    return {**call, "hcom": "ranks", "world_size": 2, **changes}


@pytest.mark.parametrize(
    ("function", "dst", "code"),
    [
        (rotate_quant, None, 1),
        (torch.ops.amct.rotate_quant, torch.int4, 16),
        (rotate_quant, E4M3, 24),
        (rotate_quant, FP4, 296),
    ],
)
def test_rotate_quant_becomes_torch_npus_node(convert, function, dst, code):
    from torchair.ge._ge_graph import torch_dtype_value_to_ge_type

    x, rotation = torch.ones(4, 128).half().npu(), torch.ones(32, 32).half().npu()
    options = {}
    if dst == FP4:
        options = {"alpha": torch.tensor(0.5).bfloat16().npu(), "round_mode": "floor"}
    nodes = convert(function, x, rotation, dst_dtype=dst, **options)
    inputs, attributes = described(nodes, "RotateQuant")
    assert list(inputs) == ["x", "rotation", *(["alpha"] if options else [])]
    assert attributes["y_dtype"].i == torch_dtype_value_to_ge_type(code)
    if options:
        assert attributes["round_mode"].s == b"floor"
    if code in (1, 16):  # torch_npu's Meta kernel fails for the MX types.
        theirs = convert(torch_npu.npu_rotate_quant, x, rotation, dst_dtype=code)
        assert [node.type for node in nodes] == [node.type for node in theirs]
        assert (inputs, attributes) == described(theirs, "RotateQuant")


SCALES_AS_BYTES = {"x1_scale": torch.uint8, "x2_scale": torch.uint8}
MX = {"x1_scale_dtype": 293, "x2_scale_dtype": 293, "group_sizes": [1, 1, 32], "x1_quant_dtype": 23}


@pytest.mark.parametrize(
    ("mode", "our_views", "our_options", "their_views", "their_options"),
    [
        (
            "fp8-default",
            {},
            {"all2all_out_flag": False},
            {},
            {"all2all_out_flag": False, "x1_quant_dtype": 23},
        ),
        ("fp8-e4m3", {"x2": torch.uint8}, {"x2_dtype": 291, "all2all_axes": []}, {}, {}),
        ("mx-fp8", {"x1": torch.uint8}, {"x1_dtype": E4M3}, SCALES_AS_BYTES, MX),
        ("mx-fp4", {}, {}, SCALES_AS_BYTES, {**MX, "x1_dtype": 296, "x2_dtype": 296}),
    ],
)
def test_matmul_becomes_torch_npus_node(
    convert, mode, our_views, our_options, their_views, their_options
):
    ours = convert(all_to_all_quant_matmul, **matmul_call(mode, our_views, **our_options))
    their_call = matmul_call(mode, their_views, **their_options)
    theirs = convert(torch_npu.npu_all_to_all_quant_matmul, **their_call)
    assert described(ours, "AlltoAllMatmul") == described(theirs, "AlltoAllMatmul")


def test_a_matmul_whose_results_are_not_used_stays_in_the_graph(convert):
    call = matmul_call("fp8-default")
    nodes = convert(lambda: (RAW_MATMUL(**call), call["bias"] + 1)[1])
    (matmul,) = (node for node in nodes if node.type == "AlltoAllMatmul")
    (output,) = (node for node in nodes if node.type == "NetOutput")
    assert f"{matmul.name}:-1" in output.input


@pytest.mark.parametrize(
    ("mode", "views", "message"),
    [("int8", {}, "x2 of fp8 or fp4"), ("mx-fp4", {"x2": FP4}, "fp4 as uint8")],
)
def test_what_torchair_cannot_convert_is_refused_with_advice(convert, mode, views, message):
    with pytest.raises(RuntimeError, match=f"graph mode needs {message}"):
        convert(all_to_all_quant_matmul, **matmul_call(mode, views))


@pytest.fixture
def groups():
    """Two groups of two ranks, whose communicators are named after the group and this rank."""

    def get_backend(group, device):
        backend = mock.Mock(spec=torch_npu._C._distributed_c10d.ProcessGroupHCCL)
        backend.get_hccl_comm_name.side_effect = f"{device} in {group.group_name} at {{}}".format
        return backend

    dist.init_process_group("fake", rank=3, world_size=4, store=FakeStore())
    made = dist.new_group([2, 3]), dist.new_group([1, 3])
    with mock.patch.object(dist.ProcessGroup, "_get_backend", get_backend):
        yield made
    dist.destroy_process_group()


@pytest.mark.parametrize("like_inductor", [False, True])
def test_a_group_is_compiled_to_the_name_of_its_hccl_communicator(groups, like_inductor):
    call = matmul_call("fp8-default")
    names = []

    def record(graph, _):
        for node in graph.graph.nodes:
            if node.target == RAW_MATMUL._unordered:
                names.append(("unordered", node.args[2]))
            if node.target == torch.ops.higher_order.with_effects:
                names.append(("ordered", node.args[4]))
        return torch._functorch.aot_autograd.make_boxed_func(lambda *_: [call["bias"]] * 2)

    @torch.compile(backend=aot_autograd(fw_compiler=record), fullgraph=True)
    def layers(*groups):
        return [all_to_all_quant_matmul(**{**call, "hcom": group})[0] for group in groups]

    torch.compiler.reset()
    with torch._functorch.config.patch(unlift_effect_tokens=like_inductor):
        layers(*groups)
        layers(*reversed(groups))
    kind = "ordered" if like_inductor else "unordered"
    called = [*groups, *reversed(groups)]
    assert names == [(kind, f"npu:0 in {group.group_name} at 3") for group in called]


def test_a_group_of_another_size_is_refused(groups):
    with pytest.raises(RuntimeError, match="world_size is 4, but the group has 2 ranks"):
        all_to_all_quant_matmul(**matmul_call("fp8-default", hcom=groups[0], world_size=4))
