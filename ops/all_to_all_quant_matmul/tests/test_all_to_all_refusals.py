import re

import all_to_all_cluster as ranks
import numpy as np
import pytest
import torch
from all_to_all_oracle import BF16, E4M3, E8M0, make_case
from amct_ops.all_to_all_quant_matmul import all_to_all_quant_matmul


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


# Changes to a good call with W = 2, BS = 6, H = 64 and N = 16.
REFUSALS = {
    "int8": [
        ({"world_size": 3}, "world_size must be 2, 4, 8 or 16, not 3"),
        ({"world_size": 0}, "world_size must be 2, 4, 8 or 16, not 0"),
        ({"hcom": ""}, "hcom must have 1 to 127 bytes, not 0"),
        ({"hcom": "g" * 128}, "hcom must have 1 to 127 bytes, not 128"),
        ({"x1": zeros(1, 6, 64, dtype=BF16)}, "x1 must have 2 dimensions"),
        ({"x2": zeros(128, dtype=np.int8)}, "x2 must have 2 dimensions"),
        ({"x1": zeros(0, 64, dtype=BF16)}, "not be empty, but has shape [0, 64]"),
        ({"x2": zeros(128, 0, dtype=np.int8)}, "not be empty, but has shape [128, 0]"),
        ({"x1": zeros(5, 64, dtype=BF16)}, "divisible by world_size 2, not 5"),
        ({"x1": zeros(2, 32768, dtype=BF16)}, "W * H must be at most 65535, not 65536"),
        ({"x2": zeros(64, 16, dtype=np.int8)}, "x2 must have shape [128, 16], not [64, 16]"),
        ({"x1": zeros(6, 64)}, "not x1 of float32 and x2 of int8"),
        ({"x2": zeros(128, 16, dtype=BF16)}, "not x1 of bfloat16 and x2 of bfloat16"),
        ({"x1": zeros(6, 64, dtype=np.float64)}, "x1 cannot be float64"),
        ({"x2": zeros(128, 16, dtype=np.uint8)}, "x2 is uint8, so x2_dtype must say what it holds"),
        ({"x2_dtype": "float8_e5m2"}, "x2_dtype says float8_e5m2, but x2 is int8"),
        ({"x1_quant_mode": 1}, "must be (7, 2), (3, 2) or (6, 6), not (1, 2)"),
        ({"x2_quant_mode": 6}, "must be (7, 2), (3, 2) or (6, 6), not (7, 6)"),
        ({"x1_quant_mode": 3}, "quant modes (3, 2) need both operands of int4"),
        ({"x2_scale": None}, "x2_scale is required: float32 of shape [16]"),
        ({"x2_scale": zeros(16, dtype=BF16)}, "x2_scale must be float32, not bfloat16"),
        ({"x2_scale": zeros(1, 16)}, "x2_scale must have shape [16], not [1, 16]"),
        ({"x1_scale": zeros(128)}, "x1_scale must be bfloat16, not float32"),
        ({"x1_scale": zeros(64, dtype=BF16)}, "x1_scale must have shape [128], not [64]"),
        ({"bias": zeros(15)}, "bias must have shape [16], not [15]"),
        ({"bias": zeros(16, dtype=BF16)}, "bias must be float32, not bfloat16"),
        ({"bias": zeros(16, dtype=BF16), "y_dtype": "float16"}, "or float16, not bfloat16"),
        ({"y_dtype": "int8"}, "y_dtype must be float32, float16 or bfloat16, not int8"),
        ({"common_scale": zeros(1)}, "common_scale is reserved"),
        ({"x1_offset": zeros(1)}, "x1_offset is reserved"),
        ({"x2_offset": zeros(1)}, "x2_offset is reserved"),
        ({"output_scale_dtype": "float32"}, "output_scale_dtype is reserved"),
        ({"comm_scale_dtype": "float32"}, "comm_scale_dtype is reserved"),
        ({"common_quant_mode": 1}, "common_quant_mode must be None or 0, not 1"),
        ({"comm_quant_dtype": 1}, "comm_quant_dtype must be None, -1 or 28, not 1"),
        ({"all2all_axes": [0, 1]}, "all2all_axes must be None, [] or [-2, -1], not [0, 1]"),
        ({"group_sizes": [1, 1]}, "three sizes from 0 to 65535, not [1, 1]"),
        ({"group_sizes": [1, 1, 65536]}, "three sizes from 0 to 65535, not [1, 1, 65536]"),
        ({"group_sizes": [-1, 1, 32]}, "three sizes from 0 to 65535, not [-1, 1, 32]"),
        ({"comm_mode": "dma"}, "'ai_cpu' or 'ccu', not 'dma'"),
    ],
    "static-int4": [
        ({"x1_scale": None}, "x1_scale is required: float32 of shape [6]"),
        ({"x1_scale": zeros(3)}, "x1_scale must have shape [6], not [3]"),
        ({"x2": zeros(128, 16, dtype=np.int8)}, "not x1 of int4 and x2 of int8"),
        ({"x1": zeros(6, 4096, dtype=np.int32)}, "W * H must be at most 65535, not 65536"),
    ],
    "fp8-e4m3": [
        ({"x1_scale": zeros(128, dtype=BF16)}, "x1_scale must be None with fp8 weights"),
        ({"x1_scale": zeros(6, dtype=np.float32)}, "x1_scale must be None with fp8 weights"),
        ({"x1_quant_dtype": "int8"}, "must be float8_e5m2 or float8_e4m3fn, not int8"),
        ({"bias": zeros(16, dtype=BF16)}, "bias must be float32, not bfloat16"),
    ],
    "mx-fp4": [
        (
            {"x2": zeros(128, 16, dtype=E4M3), "x2_dtype": None},
            "both operands of fp8 or both of fp4",
        ),
        ({"x2": zeros(128, 16, dtype=np.uint8)}, "x2 must have shape [64, 16], not [128, 16]"),
        ({"x1_dtype": "bfloat16"}, "or float8_e8m0fnu, not bfloat16"),
        (
            {"x1": zeros(6, 16, dtype=np.uint8), "x2": zeros(32, 16, dtype=np.uint8)},
            "H must be divisible by 64 for MX, not 32",
        ),
        ({"x1_scale": None}, "x1_scale is required: float8_e8m0fnu of shape [6, 1, 2]"),
        ({"x1_scale": zeros(6, 1, 2, dtype=np.uint8)}, "x1_scale_dtype must say what it holds"),
        ({"x2_scale": zeros(16)}, "x2_scale must be float8_e8m0fnu, not float32"),
        ({"x2_scale": zeros(2, 16, 2, dtype=E8M0)}, "shape [16, 2, 2], not [2, 16, 2]"),
        ({"group_sizes": [1, 1, 64]}, "must be [1, 1, 32] for MX"),
        ({"group_sizes": [2, 1, 32]}, "must be [1, 1, 32] for MX"),
    ],
}
every_refusal = pytest.mark.parametrize(
    ("mode", "changes", "message"),
    [pytest.param(mode, *row, id=row[1]) for mode, rows in REFUSALS.items() for row in rows],
)


def good_call(mode="int8", world_size=2):
    return make_case(mode, world_size, m=3, h=64, n=16)[0]


def on_meta(arguments):
    return {
        k: v.to("meta") if torch.is_tensor(v) else v for k, v in ranks.to_torch(arguments).items()
    }


def refusal_of_one_rank(cluster, arguments, **options):
    [(message, collectives)] = cluster.run(ranks.refusal, [arguments, None], **options)
    assert collectives == 0
    return message


def test_a_good_call_is_seen_to_communicate(cluster):
    # One collective compares the ranks' x1, and one exchanges it.
    assert cluster.run(ranks.refusal, [good_call()] * 2) == [(None, 2)] * 2


@pytest.mark.parametrize(
    ("usual", "odd", "described"),
    [
        (("int8", 3, 64), ("int8", 5, 64), ["bfloat16 of shape [{}, 64]"] * 2),
        (
            ("int8", 3, 64),
            ("int8", 6, 32),
            ["bfloat16 of shape [{}, 64]", "bfloat16 of shape [{}, 32]"],
        ),
        (
            ("int8", 3, 64),
            ("int8-smoothed", 3, 64),
            ["bfloat16 of shape [{}, 64]", "float16 of shape [{}, 64]"],
        ),
        (
            ("mx-fp8", 3, 64),
            ("mx-fp4", 3, 128),
            ["float8_e4m3fn of shape [{}, 64]", "float4_e2m1fn_x2 of shape [{}, 64]"],
        ),
    ],
    ids=["rows", "same size", "dtype", "same bytes"],
)
@pytest.mark.parametrize("world_size", [2, 4])
def test_ranks_that_differ_in_x1_all_raise(cluster, usual, odd, described, world_size):
    def arguments(mode, m, h):
        return {**make_case(mode, world_size, m, h, n=16)[0], "world_size": world_size}

    last = world_size - 1
    case = [arguments(*usual)] * last + [arguments(*odd)]
    first, second = (text.format(len(own["x1"])) for text, own in zip(described, case[::last]))
    message = (
        "all_to_all_quant_matmul: x1 must have the same shape and dtype on all ranks, "
        f"but is {first} on rank 0 of the group and {second} on rank {last}"
    )
    assert cluster.run(ranks.refusal, case) == [(message, 1)] * world_size
    # The group is still usable.
    assert cluster.run(ranks.refusal, [case[0]] * world_size)[0][0] is None


@every_refusal
def test_bad_arguments_raise_before_any_communication(cluster, mode, changes, message):
    raised = refusal_of_one_rank(cluster, {**good_call(mode), **changes})
    assert raised.startswith("all_to_all_quant_matmul: ")
    assert message in raised


@every_refusal
def test_the_meta_kernel_refuses_them_too(mode, changes, message):
    arguments = {"hcom": "group", "world_size": 2, **good_call(mode), **changes}
    with pytest.raises(RuntimeError, match=re.escape(message)):
        all_to_all_quant_matmul(**on_meta(arguments))


def test_the_group_must_exist_and_have_the_stated_size(cluster):
    raised = refusal_of_one_rank(cluster, {**good_call(), "hcom": "absent"})
    assert "group_name of a live process group, not 'absent'" in raised
    raised = refusal_of_one_rank(cluster, {**good_call(world_size=4), "world_size": 4})
    assert re.search("world_size is 4, but group .* has 2 ranks", raised)


def test_an_unknown_cpu_path_is_refused_before_any_communication(cluster):
    assert "AMCT_OPS_CPU is 'mmx'" in refusal_of_one_rank(cluster, good_call(), path="mmx")
    assert cluster.run(ranks.refusal, [good_call()] * 2) == [(None, 2)] * 2


@pytest.mark.parametrize("hcom", [None, torch.distributed.GroupMember.NON_GROUP_MEMBER])
def test_hcom_must_be_a_group_or_a_name(hcom):
    with pytest.raises(RuntimeError, match=f"a process group that this rank is in.*not {hcom}"):
        all_to_all_quant_matmul(hcom=hcom, world_size=2, **ranks.to_torch(good_call()))


def test_devices_must_agree():
    arguments = {**ranks.to_torch(good_call()), "bias": torch.empty(16, device="meta")}
    with pytest.raises(RuntimeError, match="bias is on meta, but x1 is on cpu"):
        all_to_all_quant_matmul(hcom="group", world_size=2, **arguments)


def test_sixteen_ranks_are_allowed():
    arguments = on_meta(good_call("static-int4", world_size=16))
    y, exchanged = all_to_all_quant_matmul(hcom="group", world_size=16, **arguments)
    assert (y.shape, exchanged.shape) == ((3, 16), (3, 16 * 64 // 8))
