"""all_to_all_quant_matmul for all ranks in one NumPy process, and inputs for it.

A case is a list with each rank's keyword arguments. Dtypes go by their names in torch.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
E4M3, E5M2, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu
FP4 = "float4_e2m1fn_x2"

# What x1 and x2 hold, and any further arguments.
MODES = {
    "int8": (BF16, np.int8, {}),
    "int8-smoothed": (np.float16, np.int8, {"y_dtype": "float16"}),
    "int4-smoothed": (BF16, "int4", {"y_dtype": "bfloat16"}),
    "static-int4": ("int4", "int4", {"x1_quant_mode": 3, "x2_quant_mode": 2}),
    "fp8-default": (np.float16, E4M3, {}),
    "fp8-e4m3": (BF16, E5M2, {"x1_quant_dtype": "float8_e4m3fn", "y_dtype": "bfloat16"}),
    "mx-fp8": (E4M3, E5M2, {"x1_quant_mode": 6, "x2_quant_mode": 6, "group_sizes": [1, 1, 32]}),
    "mx-fp4": (
        FP4,
        FP4,
        {"x1_quant_mode": 6, "x2_quant_mode": 6, "x1_dtype": FP4, "x2_dtype": FP4},
    ),
}


def make_case(mode, ranks, m, h, n, seed=0):
    """H and N are rounded up to what the mode needs."""
    rng = np.random.default_rng(seed)
    x1_type, x2_type, options = MODES[mode]
    mx = mode.startswith("mx")
    h += -h % (64 if mx else 8 if x1_type == "int4" else 1)
    n += -n % (8 if x2_type == "int4" else 1)

    def one_rank():
        arguments = {
            "x1": _random(rng, x1_type, ranks * m, h, fp4_axis=1),
            "x2": _random(rng, x2_type, ranks * h, n, fp4_axis=0),
            "x2_scale": rng.uniform(0.001, 0.01, n).astype(np.float32),
            "bias": rng.normal(size=n).astype(np.float32),
        }
        if mx:
            for name, shape in (("x1", (ranks * m, h // 64)), ("x2", (n, ranks * h // 64))):
                arguments[f"{name}_scale"] = rng.integers(124, 130, (*shape, 2), np.uint8).view(
                    E8M0
                )
        elif mode == "static-int4":
            arguments["x1_scale"] = rng.uniform(0.5, 2, ranks * m).astype(np.float32)
        elif mode.endswith("smoothed"):
            arguments["x1_scale"] = rng.uniform(0.5, 2, ranks * h).astype(x1_type)
            arguments["bias"] = arguments["bias"].astype(x1_type)
        return {**arguments, **options}

    return [one_rank() for _ in range(ranks)]


def _random(rng, kind, rows, columns, fp4_axis):
    if kind == "int4":
        return rng.integers(-(2**31), 2**31, (rows, columns // 8), np.int32)
    if kind == FP4:
        shape = (rows, columns // 2) if fp4_axis else (rows // 2, columns)
        return rng.integers(0, 256, shape, np.uint8)
    if kind == np.int8:
        return rng.integers(-128, 128, (rows, columns), np.int8)
    return rng.normal(size=(rows, columns)).astype(kind)


def exchanged(case, rank, name="x1"):
    return np.concatenate([np.split(other[name], len(case))[rank] for other in case], axis=1)


def _decode(stored, fp4_axis):
    if stored.dtype == np.int32:
        nibbles = (stored[..., None] >> 4 * np.arange(8)) % 16
        return np.where(nibbles < 8, nibbles, nibbles - 16.0).reshape(len(stored), -1)
    if stored.dtype == np.uint8:
        codes = np.stack([stored % 16, stored // 16], axis=fp4_axis + 1)
        shape = (len(stored), -1) if fp4_axis else (-1, stored.shape[1])
        stored = codes.reshape(shape).view(ml_dtypes.float4_e2m1fn)
    return stored.astype(np.float64)


def _mx_scales(scale):
    return np.repeat(scale.astype(np.float64).reshape(len(scale), -1), 32, axis=1)


class Expected(NamedTuple):
    y: np.ndarray
    tolerance: np.ndarray


@np.errstate(all="ignore")
def expected_y(case, rank):
    own = case[rank]
    a, weights = _decode(exchanged(case, rank), fp4_axis=1), _decode(own["x2"], fp4_axis=0)
    bias = own.get("bias", np.float32(0)).astype(np.float32)
    y_dtype = np.dtype(own.get("y_dtype", "float32"))
    if own.get("x1_quant_mode") == 6:
        a = a * _mx_scales(exchanged(case, rank, "x1_scale"))
        return _float_product(a, weights * _mx_scales(own["x2_scale"]).T, bias, 1, y_dtype)
    if own["x2"].dtype in (E4M3, E5M2):
        a, scale = _to_fp8(a, np.dtype(own.get("x1_quant_dtype", "float8_e5m2")))
        return _float_product(a, weights, bias, scale * own["x2_scale"], y_dtype)

    if own.get("x1_quant_mode") == 3:
        scale = np.split(own["x1_scale"], len(case))[rank][:, None]
    else:
        smoothing = own.get("x1_scale", np.float32(1)).astype(np.float64)
        a, scale = _to_integer(a * smoothing, 127 if own["x2"].dtype == np.int8 else 7)
    y = (a @ weights).astype(np.float32) * scale * own["x2_scale"] + bias
    return Expected(y.astype(y_dtype).astype(np.float64), np.zeros(y.shape))


def _to_integer(a, top):
    a = a.astype(np.float32)
    largest = np.abs(a).max(axis=1, keepdims=True)
    factor = np.float32(top) / largest
    quantised = np.where(np.isfinite(factor), np.rint(a * factor), 0)
    return quantised.astype(np.float64), largest / np.float32(top)


def _to_fp8(a, dtype):
    a, top = a.astype(np.float32), np.float32(ml_dtypes.finfo(dtype).max)
    largest = np.abs(a).max(axis=1, keepdims=True)
    scale = np.where(largest == 0, np.float32(1), largest / top)
    return np.clip(a / scale, -top, top).astype(dtype).astype(np.float64), scale.astype(np.float64)


def _float_product(a, weights, bias, scale, y_dtype):
    y = (a @ weights + bias) * scale
    # One fp32 rounding for each term that is not zero, a few for the rest, and then y's own.
    roundings = (a != 0).astype(float) @ (weights != 0) + 4
    in_fp32 = roundings * 2.0**-24 * (np.abs(a) @ np.abs(weights) + np.abs(bias)) * np.abs(scale)
    info = ml_dtypes.finfo(y_dtype)
    return Expected(y, in_fp32 + np.abs(y) * float(info.eps) / 2 + float(info.smallest_subnormal))


@np.errstate(all="ignore")
def check_y(y, case, rank):
    wanted, tolerance = expected_y(case, rank)
    assert (y.shape, y.dtype.name) == (wanted.shape, case[rank].get("y_dtype", "float32"))
    y = y.astype(np.float64)
    close = np.isfinite(wanted) & (np.abs(y - wanted) <= tolerance)
    np.testing.assert_array_equal(np.where(close, wanted, y), wanted, err_msg=f"rank {rank}")
