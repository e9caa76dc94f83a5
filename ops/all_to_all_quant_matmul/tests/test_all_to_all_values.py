import itertools

import all_to_all_cluster as ranks
import all_to_all_oracle as oracle
import numpy as np
import pytest
import torch
from all_to_all_oracle import BF16, E4M3, E5M2, E8M0, make_case
from hypothesis import given, settings
from hypothesis import strategies as st

every_mode = pytest.mark.parametrize("mode", oracle.MODES)
every_path = pytest.mark.parametrize("path", ["portable", ""], ids=["portable", "fastest"])


def check_results(results, case):
    assert len(results) == len(case)
    for rank, (y, exchanged) in enumerate(results):
        oracle.check_y(y, case, rank)
        wanted = oracle.exchanged(case, rank)
        assert (exchanged.shape, exchanged.dtype) == (wanted.shape, wanted.dtype)
        assert exchanged.tobytes() == wanted.tobytes()


def check(cluster, case, **options):
    results = cluster.run(ranks.call, case, **options)
    check_results(results, case)
    return [y for y, _ in results]


@every_mode
@every_path
@pytest.mark.parametrize("world_size", [2, 4])
def test_every_mode_matches_the_oracle(cluster, mode, path, world_size):
    check(cluster, make_case(mode, world_size, m=11, h=301, n=147), path=path)


def test_eight_ranks(cluster):
    check(cluster, make_case("int8-smoothed", 8, m=3, h=40, n=24))


@every_mode
def test_many_rows_and_transposed_weights_on_three_threads(cluster, mode):
    case = make_case(mode, 2, m=391, h=290, n=140)
    np.testing.assert_equal(
        check(cluster, case, threads=3, layout="transposed"), check(cluster, case, path="portable")
    )


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_any_shape_strides_and_special_values(cluster, data):
    mode = data.draw(st.sampled_from(sorted(oracle.MODES)))
    sizes = [data.draw(st.integers(1, top)) for top in (14, 130, 140)]
    seed = data.draw(st.integers(0, 1000))
    case = make_case(mode, data.draw(st.sampled_from([2, 4])), *sizes, seed)
    rng = np.random.default_rng(seed)
    for special in data.draw(st.lists(st.sampled_from([0, np.nan, np.inf, -np.inf]), max_size=3)):
        row, own = rng.integers(len(case[0]["x1"])), rng.choice(case)
        if special == 0:
            for other in case:
                other["x1"][row] = 0
        elif mode.startswith("mx"):
            own["x1_scale"][row, -1, rng.integers(2)] = np.nan
        elif mode != "static-int4":
            own["x1"][row, rng.integers(sizes[1])] = special
    if data.draw(st.booleans()):
        y_dtype = data.draw(st.sampled_from(["float32", "float16", "bfloat16"]))
        for own in case:
            del own["bias"]
            own["y_dtype"] = y_dtype
    layout = data.draw(st.sampled_from(sorted(ranks.LAYOUTS)))
    check(cluster, case, layout=layout, path=data.draw(st.sampled_from(["portable", ""])))


@every_path
def test_the_longest_int8_sums_are_exact(cluster, path):
    case = make_case("int8", 2, m=2, h=32767, n=3)
    for own in case:
        own["x1"][:] = 127
        own["x2"][:] = [-128, 127, 127]
        # The sum passes 2^28 on its way to 127, which fp32 cannot follow.
        own["x2"][32767:, 2] = -127
        own["x2"][0, 2] = 126
        own["x2_scale"][:], own["bias"][:] = 1, 0
    wanted = np.float32([-128 * 127 * 65534, 127 * 127 * 65534, -127])
    assert (np.array(check(cluster, case, path=path)) == wanted).all()


@pytest.mark.parametrize("mode", ["int8", "int4-smoothed", "fp8-default"])
def test_a_zero_row_gives_the_bias_and_a_broken_one_nan(cluster, mode):
    case = make_case(mode, 2, m=4, h=16, n=8)
    for own in case:
        own["x1"][0] = 0
    case[1]["x1"][1:3, 5] = [np.nan, -np.inf]
    y, other = (y.astype(np.float32) for y in check(cluster, case))
    scale = case[0]["x2_scale"] if mode == "fp8-default" else 1
    np.testing.assert_array_equal(y[0], case[0]["bias"].astype(np.float32) * scale)
    assert np.isnan(y).sum(axis=1).tolist() == [0, 8, 8, 0]
    assert np.isfinite(other).all()


@every_path
@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("target", ["int8", "float8_e4m3fn", "float8_e5m2"])
def test_every_16_bit_value_is_quantised_as_the_oracle_does(cluster, path, dtype, target):
    # Each row spans a range of magnitudes, and the identity shows what its values became.
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(16, 64, 64).transpose(0, 2, 1)
    halves = np.split(bits.reshape(1024, 64).view(dtype), 2, axis=1)
    rest = {
        "x2": np.eye(64).astype(np.int8 if target == "int8" else E4M3),
        "x2_scale": np.ones(64, np.float32),
        "x1_quant_dtype": target,
    }
    check(cluster, [{"x1": np.ascontiguousarray(half), **rest} for half in halves], path=path)


@every_path
@pytest.mark.parametrize("y_dtype", ["float16", "bfloat16"])
def test_y_is_rounded_once_to_nearest_even(cluster, path, y_dtype):
    # With zero rows y is the bias, here every 16-bit value and those around the ties between them.
    ties = np.arange(1 << 16, dtype=np.uint32) << 16
    if y_dtype == "float16":
        ties = (
            np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32).view(np.uint32)
        )
    half = 1 << (12 if y_dtype == "float16" else 15)
    bias = np.concatenate([ties + offset for offset in (0, half - 1, half, half + 1)])
    bias = np.concatenate(
        [bias.view(np.float32), np.arange(4096, dtype=np.float32) / 2**26, np.float32([1e6])]
    )
    case = make_case("int8", 2, m=1, h=1, n=len(bias))
    for own in case:
        own.update(x1=np.zeros_like(own["x1"]), bias=bias, y_dtype=y_dtype)
    check(cluster, case, path=path)


@every_path
@pytest.mark.parametrize("dtype", [E4M3, E5M2])
def test_every_fp8_code_and_mx_scale_is_decoded(cluster, path, dtype):
    case = make_case("mx-fp8", 2, m=256, h=64, n=512)
    codes = np.arange(256, dtype=np.uint8)
    for own in case:
        del own["bias"]
        own.update(x1=np.zeros((512, 64), dtype), x2=np.zeros((128, 512), dtype))
        own["x1_scale"][:], own["x2_scale"][:] = 1, 1
    # Only k = 0 is not zero, so y is an outer product: of all codes on rank 0, of all scales on 1.
    case[0]["x1"][:256, 0], case[0]["x2"][0, :256] = codes.view(dtype), codes.view(dtype)
    case[0]["x1"][256:, 0], case[1]["x2"][0] = 1, 1
    case[0]["x1_scale"][256:, 0, 0] = codes.view(E8M0)
    check(cluster, case, path=path)
    case[0]["x1_scale"][:] = 1
    case[1]["x2_scale"][:256, 0, 0] = codes.view(E8M0)
    check(cluster, case, path=path)


@every_mode
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_one_row_has_the_bits_that_it_has_in_a_batch(cluster, mode, layout):
    case = make_case(mode, 2, m=9, h=299, n=299)
    for own in case:
        # Every code of the weights, NaN too, in a column of its own.
        own["x2"].view(np.uint8)[5, :256] = np.arange(256)[: own["x2"][5].nbytes]
    for_rows = ["x1"] if mode.startswith(("int", "fp8")) else ["x1", "x1_scale"]
    first_rows = [{**own, **{name: own[name][::9] for name in for_rows}} for own in case]
    alone = cluster.run(ranks.call, first_rows, layout=layout)
    check_results(alone, first_rows)
    for (y, _), (batch, _) in zip(alone, cluster.run(ranks.call, case)):
        assert y.tobytes() == batch[0].tobytes()


@pytest.mark.parametrize(
    ("mode", "views", "labels"),
    [
        ("fp8-default", {"x2": torch.uint8}, {"x2_dtype": 256 + 36, "y_dtype": -1}),
        ("static-int4", {}, {"x1_dtype": torch.quint4x2, "x2_dtype": torch.int32}),
        ("int8", {}, {"x1_dtype": 256 + 27, "x1_quant_dtype": 999, "group_sizes": [7, 0, 65535]}),
        ("int8", {}, {"all2all_axes": [-2, -1], "comm_mode": "ccu", "group_sizes": []}),
        ("int8", {}, {"all2all_axes": [], "comm_quant_dtype": 28}),
        ("static-int4", {}, {"x1_dtype": torch.int4, "x2_dtype": torch.int4}),
        ("int8", {}, {"common_quant_mode": 0, "comm_quant_dtype": -1, "x1_quant_mode": 7}),
        (
            "mx-fp8",
            dict.fromkeys(["x1", "x2", "x1_scale", "x2_scale"], torch.uint8),
            {
                "x1_dtype": torch.float8_e4m3fn,
                "x2_dtype": 256 + 35,
                "x1_scale_dtype": torch.float8_e8m0fnu,
                "x2_scale_dtype": 256 + 37,
                "group_sizes": [0, 1, 0],
            },
        ),
        (
            "mx-fp4",
            dict.fromkeys(["x1", "x2"], torch.float4_e2m1fn_x2),
            {"x1_dtype": None, "x2_dtype": None},
        ),
    ],
)
def test_other_spellings_give_the_same_result(cluster, mode, views, labels):
    case = make_case(mode, 2, m=3, h=64, n=16)
    respelled = [{**own, **labels} for own in case]
    results = cluster.run(ranks.call, respelled, views=views, layout="transposed")
    np.testing.assert_equal([y for y, _ in results], check(cluster, case))


def test_ranks_may_differ_in_their_weights_and_in_how_they_label_x1(cluster):
    case = [make_case("mx-fp8", 2, m=3, h=64, n=n)[rank] for rank, n in enumerate([16, 5])]
    labelled = {**case[1], "x1": case[1]["x1"].view(np.uint8), "x1_dtype": "float8_e4m3fn"}
    for rank, (y, _) in enumerate(cluster.run(ranks.call, [case[0], labelled])):
        oracle.check_y(y, case, rank)


def test_the_exchanged_matrix_can_be_left_out(cluster):
    case = [{**own, "all2all_out_flag": False} for own in make_case("int8", 2, m=3, h=8, n=5)]
    for rank, (y, exchanged) in enumerate(cluster.run(ranks.call, case)):
        oracle.check_y(y, case, rank)
        assert exchanged is None
    assert [out.shape for _, out in cluster.run(ranks.call, case, raw=True)] == [(0,), (0,)]


@every_mode
def test_opcheck(cluster, mode):
    case = make_case(mode, 2, m=3, h=64, n=16)
    for outcomes in cluster.run(ranks.opcheck, case):
        assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("mode", ["int8-smoothed", "static-int4", "fp8-e4m3", "mx-fp4"])
def test_compiles_once_for_all_batch_sizes(cluster, mode):
    cases = [make_case(mode, 2, m, h=128, n=40) for m in (3, 7)]
    by_rank = cluster.run(ranks.call_compiled, list(zip(*cases)))
    for case, results in zip(cases, zip(*by_rank)):
        check_results(results, case)


@pytest.mark.parametrize(
    ("backend", "way", "wanted"),
    [
        *itertools.product(["aot_eager", "inductor"], ["function", "raw"], [[1], [1, 0], []]),
        *itertools.product(
            ["aot_eager"], ["checkpoint", "cond", "raw checkpoint", "raw cond"], [[1]]
        ),
        ("inductor", "raw checkpoint", [0, 1]),
    ],
    ids=str,
)
def test_compiled_ranks_stay_in_step_whichever_results_they_use(cluster, backend, way, wanted):
    cases = [make_case("int8", 2, m=3, h=8, n=5, seed=seed) for seed in (1, 2)]
    wanted_by_rank = [[0, 1], wanted]
    calls = [
        {"arguments": arguments, "wanted": indices}
        for arguments, indices in zip(zip(*cases), wanted_by_rank)
    ]
    by_rank = cluster.run(ranks.call_compiled_and_use_some, calls, backend=backend, way=way)
    for rank, results in enumerate(by_rank):
        assert len(results) == len(wanted_by_rank[rank])
        for index, y in zip(wanted_by_rank[rank], results):
            oracle.check_y(y, cases[index], rank)
