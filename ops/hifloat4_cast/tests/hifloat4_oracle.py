"""HiFloat4 in NumPy, and inputs that reach every decision in it.

The oracle computes in float64, where each product is exact, and shares no step with the kernels:
it chooses scales and codes from lists of their possible values. Products are then rounded to
float32, as the format says. That changes only those of a float32 input.
"""

from functools import cache

import ml_dtypes
import numpy as np

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32}
BITS = {"float16": np.uint16, "bfloat16": np.uint16, "float32": np.uint32}
SCALES = np.array([m * 2.0**e for e in range(-48, 16) for m in (1, 1.25, 1.5, 1.75)])[:-1]
HALFWAY_CODES = (np.arange(7) + 0.5) / 4


def product(a, b):
    return (a * b).astype(np.float32).astype(np.float64)


def to_bfloat16(values):
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def nearest_scale(wanted):
    """Scales at even places in the list have an even mantissa, and win ties."""
    halfway = (SCALES[:-1] + SCALES[1:]) / 2
    lower = np.searchsorted(halfway, wanted, side="left")
    upper = np.searchsorted(halfway, wanted, side="right")
    return SCALES[np.where(lower % 2 == 0, lower, upper)]


def expected_bits(bits, dtype, qdim=-1):
    """Take and return the bit patterns of the type named `dtype`."""
    rows = np.moveaxis(bits, qdim, -1)
    with np.errstate(invalid="ignore"):
        values = rows.reshape(-1, 8, 2, 4).view(DTYPES[dtype]).astype(np.float64)
    finite = np.isfinite(values).all(axis=(1, 2, 3), keepdims=True)
    sizes = np.where(finite, np.abs(values), 0)

    largest = sizes.max(axis=(1, 2, 3), keepdims=True)
    scale = nearest_scale(to_bfloat16(product(largest, 73 / 512)))
    scaled = product(sizes, to_bfloat16(1 / scale))
    group = np.where(scaled.max(axis=(2, 3), keepdims=True) >= 4, 2, 1)
    quad = np.where(scaled.max(axis=3, keepdims=True) / group >= 2, 2, 1)
    codes = np.searchsorted(HALFWAY_CODES, to_bfloat16(scaled / group / quad), side="right")

    results = np.where(finite, np.copysign(codes / 4 * group * quad * scale, values), np.nan)
    results = results.astype(np.float32).astype(DTYPES[dtype]).view(BITS[dtype])
    return np.moveaxis(results.reshape(rows.shape), -1, qdim)


def bits_of(values, dtype):
    return np.asarray(values, np.float32).astype(DTYPES[dtype]).view(BITS[dtype])


def scrambled(blocks):
    """Give random signs and places. An XOR of the index keeps quads and groups together."""
    random = np.random.default_rng(0)
    order = np.arange(64) ^ random.integers(64, size=(len(blocks), 1))
    signs = random.integers(2, size=blocks.shape, dtype=np.uint16) << 15
    return np.take_along_axis(blocks, order, axis=1) | signs


def every_largest(dtype):
    """Each magnitude, NaNs and infinity too, as the largest of a block of smaller random ones."""
    largest = np.arange(2**15)[:, None]
    binade = 2 ** ml_dtypes.finfo(DTYPES[dtype]).nmant
    below = np.random.default_rng(1).integers(6 * binade, size=(len(largest), 64))
    below[:, 0] = 0
    return np.maximum(largest - below, 0).astype(np.uint16)


def every_element(dtype, largest):
    """Each magnitude that can get a code beside `largest`, with each doubling of its scale."""
    smallest, middle, top = bits_of([largest / 128, largest * 0.4, largest], dtype).tolist()
    # The tested element, and the largest other one in its quad and in the other quad of its group.
    cases = [
        (element, mate, 0, 0, other, 0, 0, 0)
        for element in range(smallest, top + 1)
        for mate, other in [(0, 0), (middle, 0), (top, 0), (0, top), (1, element)]
    ]
    groups = np.resize(np.array(cases, np.uint16), (len(cases) // 7 + 1, 56))
    return np.hstack([np.full((len(groups), 8), top, np.uint16), groups])


def float32_blocks():
    """bfloat16's hard blocks with more bits, and the neighbours of each value that decides."""
    widened = hard_blocks("bfloat16")[::8].astype(np.uint32) << 16
    blocks = [widened | np.random.default_rng(2).integers(2**16, size=widened.shape, dtype="u4")]
    # Each product that is rounded to bfloat16 changes its result just around these.
    ties = (np.arange(0x3D00, 0x4100, dtype=np.uint32) << 16 | 0x8000).view(np.float32)
    for offset in range(-2, 3):
        largest = np.zeros((len(ties), 64), np.uint32)
        largest[:, 0] = bits_of(ties / np.float32(73 / 512), "float32").astype(int) + offset
        blocks.append(largest)
        for mantissa in (1, 1.25, 1.5, 1.75):
            deciding = np.concatenate([ties[ties < 7], [2, 4]]) / to_bfloat16(1 / mantissa)
            elements = np.resize(bits_of(deciding, "float32").astype(int) + offset, (143, 7))
            groups = np.zeros((143, 64), np.uint32)
            groups[:, 0], groups[:, 8::8] = bits_of(7 * mantissa, "float32"), elements
            blocks.append(groups)
    return np.vstack(blocks)


@cache
def hard_blocks(dtype):
    """Every scale, and every rounding for each of a scale's four mantissas. A block to a row."""
    if dtype == "float32":
        return float32_blocks()
    blocks = [every_largest(dtype)]
    blocks += [every_element(dtype, 7 * mantissa) for mantissa in (1, 1.25, 1.5, 1.75)]
    # Results that are subnormal in float16, and scales that are clamped in bfloat16.
    extremes = [2.0**-13, 2.0**-17] if dtype == "float16" else [2.0**-47, 1e6]
    blocks += [every_element(dtype, largest) for largest in extremes]
    return scrambled(np.vstack(blocks))


def some_blocks(dtype, slabs, columns):
    """A sample of the hard blocks, in the shape (slabs, 64, columns)."""
    chosen = np.random.default_rng(columns).choice(hard_blocks(dtype), (slabs, columns))
    return np.ascontiguousarray(chosen.transpose(0, 2, 1))
