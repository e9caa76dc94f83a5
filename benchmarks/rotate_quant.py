"""Time rotate_quant beside a bare fp32 matmul and the same steps in eager torch, and dequantize.

Run it with a `--soc cpu` wheel importable. Eager MX uses torchao's cast.
"""

from functools import partial

import torch
from amct_ops.rotate_quant import dequantize, hadamard, rotate_quant
from torchao.prototype.mx_formats.mx_tensor import to_mx  # type: ignore[import-untyped]

from timing import best_times, print_table

M, N = 512, 1024
# N and K.
ONE_ROW = [(1024, 128), (4096, 32), (4096, 128), (1024, 1024), (4096, 1024)]
OUTPUTS = {
    "int8": torch.int8,
    "int4": torch.quint4x2,
    "MX fp8": torch.float8_e4m3fn,
    "MX fp4": torch.float4_e2m1fn_x2,
}
DEQUANTIZED = {
    "int8": torch.int8,
    "int4": torch.quint4x2,
    "MX e4m3": torch.float8_e4m3fn,
    "MX e5m2": torch.float8_e5m2,
    "MX fp4": torch.float4_e2m1fn_x2,
}


def eager(x: torch.Tensor, rotation: torch.Tensor, dtype: torch.dtype) -> object:
    rotated = (x.float().view(-1, len(rotation)) @ rotation.float()).view(M, N).bfloat16()
    if dtype.is_floating_point:
        return to_mx(rotated, dtype, 32)
    top = 127 if dtype == torch.int8 else 7
    values = rotated.float()
    largest = values.abs().amax(dim=1, keepdim=True)
    y = values.mul_(top / largest).round_().to(torch.int8)
    if dtype == torch.quint4x2:
        y = (y[:, ::2] & 15 | y[:, 1::2] << 4).view(torch.int32)
    return y, largest / top


def measure(k: int, output: str) -> list[str]:
    dtype = OUTPUTS[output]
    x, rotation = torch.randn(M, N).bfloat16(), torch.randn(k, k).bfloat16()
    left, right = x.float().view(-1, k), rotation.float()
    times = best_times(
        {
            # Into a tensor that exists, so that page faults do not flatter the others.
            "matmul": partial(torch.mm, left, right, out=torch.empty_like(left)),
            "eager": partial(eager, x, rotation, dtype),
            "ours": partial(rotate_quant, x, rotation, dst_dtype=dtype),
        },
        repeats=100 if k == 128 else 20,
    )
    ours, theirs = (times[name] / times["matmul"] for name in ("ours", "eager"))
    return [f"{times['matmul'] * 1e3:.2f} ms", f"{theirs:.2f}x", f"{ours:.2f}x"]


def measure_one_row(n: int, k: int) -> list[str]:
    x, rotation = torch.randn(1, n).bfloat16(), torch.randn(k, k).bfloat16()
    left, right = x.float().view(-1, k), rotation.float()
    calls = [partial(rotate_quant, x, rotation, dst_dtype=dtype) for dtype in OUTPUTS.values()]
    matmul = partial(torch.mm, left, right, out=torch.empty_like(left))
    # A pair at a time, so that neither side finds its operands in the cache more often.
    pairs = [best_times({"matmul": matmul, "ours": ours}, 300) for ours in calls]
    fastest_matmul = min(times["matmul"] for times in pairs)
    ratios = [times["ours"] / times["matmul"] for times in pairs]
    return [f"{fastest_matmul * 1e6:.1f} µs", *(f"{ratio:.2f}x" for ratio in ratios)]


def measure_dequantize(output: str) -> list[str]:
    """Compare with quantising at K = 32, the smallest and so the fastest rotation for all types."""
    x = torch.randn(M, N).bfloat16()
    quantise = partial(rotate_quant, x, hadamard(32), dst_dtype=DEQUANTIZED[output])
    y, scale = quantise()
    contenders = {
        str(dtype): partial(dequantize, y, scale, dtype)
        for dtype in (torch.float32, torch.float16, torch.bfloat16)
    }
    times = best_times({"quantise": quantise, **contenders}, repeats=100)
    ratios = [times[name] / times["quantise"] for name in contenders]
    return [f"{times['quantise'] * 1e3:.2f} ms", *(f"{ratio:.2f}x" for ratio in ratios)]


def main() -> None:
    torch.manual_seed(0)
    rows = []
    single_rows = []
    inverse_rows = []
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        rows += [[threads, k, name, *measure(k, name)] for k in (128, 1024) for name in OUTPUTS]
        single_rows += [[threads, n, k, *measure_one_row(n, k)] for n, k in ONE_ROW]
        inverse_rows += [[threads, name, *measure_dequantize(name)] for name in DEQUANTIZED]
    print(f"rotate_quant, bfloat16, M={M}, N={N}: time as a multiple of the bare fp32 matmul\n")
    print_table(["Threads", "K", "Output", "Matmul", "Eager", "Ours"], rows)
    print("\nThe same with one row\n")
    print_table(["Threads", "N", "K", "Matmul", *OUTPUTS], single_rows)
    print(f"\ndequantize, M={M}, N={N}: time as a multiple of rotate_quant's with K=32\n")
    to_each_dtype = ["To float32", "To float16", "To bfloat16"]
    print_table(["Threads", "Type", "Quantise", *to_each_dtype], inverse_rows)


if __name__ == "__main__":
    main()
