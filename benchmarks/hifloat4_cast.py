"""Time the HiFloat4 round trip on one thread against a plain clone() of as many bytes.

Run it with the `--soc cpu` wheel importable. AMCT_OPS_CPU=portable times the fallback.
"""

from functools import partial

import torch
from amct_ops.hifloat4_cast import hifloat4_fake_quant

from timing import best_times, print_table


def measure(name: str, values: torch.Tensor, qdim: int) -> list[str]:
    cast = partial(hifloat4_fake_quant, values, qdim)
    best = best_times({"cast": cast, "clone": values.contiguous().clone}, repeats=150)
    ratio = best["cast"] / best["clone"]
    times = [f"{seconds * 1e3:.3f}" for seconds in best.values()]
    return [name, str(values.dtype).removeprefix("torch."), *times, f"{ratio:.2f}x"]


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = []
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        matrix = torch.randn(2048, 2048).to(dtype)
        filters = torch.randn(455, 1024, 3, 3).to(dtype)
        rows += [
            measure("2048 x 2048, qdim=-1", matrix, -1),
            measure("2048 x 2048, qdim=0", matrix, 0),
            measure("455 x 1024 x 3 x 3, qdim=1", filters, 1),
            measure("2048 x 2048 transposed, qdim=-1", matrix.T, -1),
            measure("2048 x 2048 transposed, qdim=0", matrix.T, 0),
        ]
    print_table(["Input", "Type", "Cast (ms)", "clone() (ms)", "Ratio"], rows)


if __name__ == "__main__":
    main()
