"""Time the HiFloat4 round trip on one thread against a clone() of the same tensor.

Run it with the `--soc cpu` wheel importable. AMCT_OPS_CPU=portable times the fallback.
"""

from functools import partial

import torch
from amct_ops.hifloat4_cast import hifloat4_fake_quant

from timing import best_times, print_table, verdict

TARGET = 5.0


def measure(name: str, values: torch.Tensor, qdim: int, *, has_target: bool) -> list[str]:
    cast = partial(hifloat4_fake_quant, values, qdim)
    best = best_times({"cast": cast, "clone": values.clone}, repeats=300 if has_target else 50)
    ratio = best["cast"] / best["clone"]
    times = [f"{seconds * 1e3:.3f}" for seconds in best.values()]
    target = f"at most {TARGET:g}x: {verdict(ratio, at_most=TARGET)}" if has_target else "none"
    return [name, str(values.dtype).removeprefix("torch."), *times, f"{ratio:.2f}x", target]


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = []
    for dtype in (torch.float16, torch.bfloat16):
        matrix = torch.randn(2048, 2048).to(dtype)
        filters = torch.randn(455, 1024, 3, 3).to(dtype)
        rows += [
            measure("2048 x 2048, qdim=-1", matrix, -1, has_target=True),
            measure("2048 x 2048, qdim=0", matrix, 0, has_target=True),
            measure("455 x 1024 x 3 x 3, qdim=1", filters, 1, has_target=False),
            measure("2048 x 2048 transposed, qdim=-1", matrix.T, -1, has_target=False),
        ]
    print_table(["Input", "Type", "Cast (ms)", "clone() (ms)", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
