"""rotate_quant in NumPy, and inputs for it. Dtypes go by their names in torch."""

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
FP4, E4M3, E5M2 = "float4_e2m1fn_x2", "float8_e4m3fn", "float8_e5m2"
INTEGERS = {"int8": 127, "quint4x2": 7}
ELEMENTS = {
    FP4: ml_dtypes.float4_e2m1fn,
    E4M3: ml_dtypes.float8_e4m3fn,
    E5M2: ml_dtypes.float8_e5m2,
}
FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])

MX_MODES = [
    *({"dst_dtype": dst, "scale_alg": alg} for dst in (E4M3, E5M2) for alg in (0, 1)),
    *(
        {"dst_dtype": FP4, "round_mode": mode, "scale_alg": 2 if top else 0, "dst_type_max": top}
        for mode in ("rint", "round", "floor")
        for top in (0.0, 6.0, 7.0, 9.3)
    ),
    {"dst_dtype": FP4, "scale_alg": 2, "dst_type_max": 12.0, "alpha": 0.9},
    {"dst_dtype": FP4, "round_mode": "floor", "alpha": 0.3},
    {"dst_dtype": E4M3, "alpha": 0.7},
    {"dst_dtype": E5M2, "scale_alg": 1, "alpha": 0.01},
]
MODES = [*({"dst_dtype": dst} for dst in INTEGERS), *MX_MODES]


def mode_id(mode):
    return "-".join(map(str, mode.values()))


def rounded(values, dtype):
    return np.asarray(values).astype(np.float32).astype(dtype).astype(np.float64)


def rotate(x, rotation):
    runs = x.astype(np.float64).reshape(-1, x.shape[-1] // rotation.shape[-1], rotation.shape[-1])
    product = np.swapaxes(np.swapaxes(runs, 0, 1) @ rotation.astype(np.float64), 0, 1)
    # A sum that starts from +0 is never -0.
    return product.reshape(x.shape) + 0.0


@np.errstate(all="ignore")
def rotate_quant(x, rotation, dst_dtype="int8", **options):
    """Return y and scale, with the one-byte float types as uint8."""
    if dst_dtype in INTEGERS:
        return _to_integer(rounded(rotate(x, rotation), x.dtype), INTEGERS[dst_dtype])
    return _to_mx(rounded(rotate(x, rotation), BF16), dst_dtype, **options)


def _to_integer(values, top):
    largest = np.abs(values).max(axis=1).astype(np.float32)
    factor = np.float32(top) / largest
    usable = np.isfinite(largest) & np.isfinite(factor)
    y = np.where(usable[:, None], np.rint(values.astype(np.float32) * factor[:, None]), 0)
    scale = np.where(np.isfinite(largest), largest * np.float32(1 / top), np.float32("nan"))
    if top == 127:
        return y.astype(np.int8), scale
    nibbles = y.astype(np.int64).reshape(len(y), y.shape[1] // 8, 8) % 16
    return (nibbles @ 16 ** np.arange(8)).astype(np.uint32).view(np.int32), scale


def _to_mx(values, dst, alpha=0.0, round_mode="rint", scale_alg=0, dst_type_max=0.0):
    *lead, n = values.shape
    blocks = values.reshape(-1, 32)
    broken = ~np.isfinite(blocks).all(axis=1, keepdims=True)
    blocks = np.where(broken, 0, blocks)
    alpha = rounded(alpha, BF16)
    if 0 < alpha < 1:
        bound = rounded(alpha * np.abs(blocks).max(axis=1, keepdims=True), BF16)
        blocks = np.copysign(np.minimum(np.abs(blocks), bound), blocks)

    top = float(ml_dtypes.finfo(ELEMENTS[dst]).max)
    largest = np.abs(blocks).max(axis=1, keepdims=True)
    if scale_alg == 0 or dst_type_max in (6, 7):
        code = _scale_from_exponent(largest, top, dst_type_max)
        blocks = np.where(code == 0, np.copysign(0, blocks), blocks)
    else:
        code = _scale_from_quotient(largest, dst_type_max or top, scale_alg)

    scaled = np.clip(rounded(blocks * 2.0 ** (127 - code), BF16), -top, top)
    y = (
        _round_elements(scaled, round_mode)
        .astype(ELEMENTS[dst])
        .view(np.uint8)
        .reshape(values.shape)
    )
    scale = np.zeros((*lead, -(-n // 64) * 2), np.uint8)
    scale[..., : n // 32] = np.where(broken, 255, code).reshape(*lead, n // 32)
    packed = y[..., ::2] + 16 * y[..., 1::2] if dst == FP4 else y
    return packed, scale.reshape(*lead, -(-n // 64), 2)


def _scale_from_exponent(largest, top, dst_type_max):
    exponent = np.floor(np.log2(largest))
    code = exponent + 127 - np.floor(np.log2(top))
    carry = largest / 2**exponent > dst_type_max / 4 if dst_type_max else 0
    return np.where(code < 0, 0, code + carry)


def _scale_from_quotient(largest, top, scale_alg):
    quotient = (largest.astype(np.float32) * np.float32(1 / top)).astype(np.float64)
    code = np.maximum(np.ceil(np.log2(quotient)) + 127, 0)
    return np.where((quotient < 2.0**-126) & (scale_alg == 2), 0, code)


def _round_elements(values, round_mode):
    if round_mode == "rint":
        return values
    if round_mode == "round":
        middles = (FP4_VALUES[1:] + FP4_VALUES[:-1]) / 2
        return np.copysign(FP4_VALUES[np.searchsorted(middles, np.abs(values), "right")], values)
    grid = np.concatenate([-FP4_VALUES[:0:-1], FP4_VALUES])
    return np.copysign(grid[np.searchsorted(grid, values, "right") - 1], values)


def steps(y, dst):
    """Unpack y into each element's position among the type's values, counted from zero."""
    if dst == "int8":
        return y.astype(np.int64)
    codes = y.view(np.uint8).astype(np.int64)
    if dst in ("quint4x2", FP4):
        codes = np.stack([codes % 16, codes // 16], axis=-1).reshape(*y.shape[:-1], -1)
    if dst == "quint4x2":
        return np.where(codes < 8, codes, codes - 16)
    sign = 8 if dst == FP4 else 128
    return np.where(codes < sign, codes, sign - codes)


@np.errstate(all="ignore")
def dequantize(y, scale, dst, dtype):
    """Take y and scale as `rotate_quant` above gives them."""
    if dst in INTEGERS:
        return (
            (steps(y, dst) * scale.astype(np.float64)[..., None]).astype(np.float32).astype(dtype)
        )
    if dst == FP4:
        y = np.stack([y % 16, y // 16], axis=-1).reshape(*y.shape[:-1], -1)
    factors = scale.view(ml_dtypes.float8_e8m0fnu).astype(np.float64).reshape(*y.shape[:-1], -1)
    factors = np.repeat(factors, 32, axis=-1)[..., : y.shape[-1]]
    return (y.view(ELEMENTS[dst]).astype(np.float64) * factors).astype(np.float32).astype(dtype)


def every_code_and_scale(rng, dst, n):
    """Random y of 256 rows with N = n, and a scale that is different in each of them."""
    in_byte = 2 if dst in ("quint4x2", FP4) else 1
    y = rng.permuted(np.resize(np.arange(256, dtype=np.uint8), (256, n // in_byte)), axis=1)
    if dst in ELEMENTS:
        shifts = np.arange(-(-n // 64) * 2).reshape(-1, 2)
        return y, (np.arange(256)[:, None, None] + 7 * shifts).astype(np.uint8)
    scale = rng.integers(0, 1 << 31, 256, np.int32).view(np.float32)
    scale[:4] = [0, np.nan, np.inf, 1e-42]
    return y.view(np.int8 if dst == "int8" else np.int32), scale


def signed_permutation(rng, k, dtype):
    return (rng.permutation(np.eye(k)) * rng.choice([-1, 1], k)).astype(dtype)


def exact_operands(rng, shape, rotation_shape, dtype):
    """Dense operands whose sums are exact in fp32 in any order, though not in 16 bits."""
    x = rng.integers(-100, 101, shape) * 2.0 ** rng.integers(-12, 0, (*shape[:-1], 1))
    return x.astype(dtype), (rng.integers(-15, 16, rotation_shape) / 8).astype(dtype)


@np.errstate(all="ignore")
def every_magnitude(rng, dtype, stride=1):
    """Rows of 32, one led by each magnitude of the type (NaN and Inf too), the rest no larger."""
    leaders = np.arange(0, 1 << 15, stride)[:, None]
    # Few enough binades down that most of the elements quantise to something other than zero.
    reach = rng.choice([3, 8, 36], leaders.shape) << ml_dtypes.finfo(dtype).nmant
    bits = np.maximum(leaders - rng.integers(0, reach, (len(leaders), 32)), 0)
    bits[:, :1] = leaders
    bits[:, 1] = np.minimum(bits[:, 1], rng.integers(0, 300, len(leaders)))
    return (bits + (rng.integers(0, 2, bits.shape) << 15)).astype(np.uint16).view(dtype)
