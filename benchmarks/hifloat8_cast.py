"""Time the HiFloat8 casts on one thread against a clone() that moves as many bytes.

Run it with the `--soc cpu` wheel importable. AMCT_OPS_CPU=portable times the fallback.
"""

from functools import partial

import torch
from amct_ops.hifloat8_cast import decode_from_hifloat8, encode_to_hifloat8

from timing import best_times, print_table

SIDE = 2048
ELEMENTS = SIDE * SIDE


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # A cast moves three bytes for each element; a clone reads half of its bytes and writes half.
    same_traffic = torch.ones(ELEMENTS * 3 // 2, dtype=torch.uint8)
    rows = []
    for dtype in (torch.float16, torch.bfloat16):
        values = torch.randn(SIDE, SIDE).to(dtype)
        codes = encode_to_hifloat8(values)
        tiny = (torch.randn(ELEMENTS) * 1e-5).to(dtype)
        any_bits = torch.randint(-(2**15), 2**15, (ELEMENTS,), dtype=torch.int16).view(dtype)
        casts = {
            "encode": partial(encode_to_hifloat8, values),
            "decode": partial(decode_from_hifloat8, codes, dtype),
            "encode, tiny values": partial(encode_to_hifloat8, tiny),
            "encode, random bits": partial(encode_to_hifloat8, any_bits),
            "encode, transposed": partial(encode_to_hifloat8, values.T),
            "decode, transposed": partial(decode_from_hifloat8, codes.T, dtype),
        }
        for name, cast in casts.items():
            best = best_times({"cast": cast, "clone": same_traffic.clone}, repeats=300)
            ratio = best["cast"] / best["clone"]
            times = [f"{seconds * 1e3:.3f}" for seconds in best.values()]
            rows.append([name, str(dtype).removeprefix("torch."), *times, f"{ratio:.2f}x"])
    print_table(["Cast", "Type", "Cast (ms)", "clone() (ms)", "Ratio"], rows)


if __name__ == "__main__":
    main()
