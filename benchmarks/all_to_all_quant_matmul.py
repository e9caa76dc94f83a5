"""Time all_to_all_quant_matmul beside the same steps in eager torch, and with one row a rank.

Run it with a `--soc cpu` wheel importable. It starts two gloo ranks on loopback.
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from amct_ops.all_to_all_quant_matmul import all_to_all_quant_matmul

from timing import best_times, print_table

RANKS, BS, H, N = 2, 512, 2048, 2048


def eager(
    x1: torch.Tensor, x2: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor, sums: torch.dtype
) -> torch.Tensor:
    """The operator's steps, with the matmul in `sums`. Only float64 is sure to be exact."""
    received = torch.empty_like(x1)
    dist.all_to_all_single(received.view(torch.uint8), x1.view(torch.uint8))
    a = received.view(RANKS, -1, H).transpose(0, 1).reshape(-1, RANKS * H).float()
    largest = a.abs().amax(dim=1, keepdim=True)
    quantised = a.mul_(torch.tensor(127.0) / largest).round_()
    product = (quantised.to(sums) @ x2.to(sums)).float()
    return product.mul_(largest / 127).mul_(scale).add_(bias)


def together(step: Callable[[], object]) -> Callable[[], None]:
    """Make a step last until its slowest rank has finished."""

    def run() -> None:
        step()
        dist.barrier()

    return run


def measure(x1: torch.Tensor, x2: torch.Tensor) -> list[str]:
    scale, bias = torch.rand(N), torch.randn(N)
    group = dist.group.WORLD
    assert group is not None
    ours = partial(all_to_all_quant_matmul, x1, x2, group, RANKS, x2_scale=scale, bias=bias)
    exact = torch.tensor(torch.equal(ours()[0], eager(x1, x2, scale, bias, torch.float64)))
    dist.all_reduce(exact, dist.ReduceOp.MIN)
    theirs = partial(eager, x1, x2, scale, bias, torch.float32)
    times = best_times({"eager": together(theirs), "ours": together(ours)}, repeats=20)
    ratio = times["eager"] / times["ours"]
    cells = [f"{times[name] * 1e3:.1f} ms" for name in ("eager", "ours")]
    return [*cells, f"{ratio:.2f}x", "yes" if exact else "NO"]


def one_row_calls() -> dict[str, dict[str, Any]]:
    """Return the arguments for each type of weights."""
    depth = RANKS * H
    x1, fp8 = torch.randn(RANKS, H).bfloat16(), torch.randn(depth, N).to(torch.float8_e4m3fn)
    any_bytes = torch.randint(256, (depth, N), dtype=torch.uint8)
    dynamic = {"x1": x1, "x2_scale": torch.rand(N)}
    mx = {
        "x1_scale": torch.ones(RANKS, H // 64, 2).to(torch.float8_e8m0fnu),
        "x2_scale": torch.ones(N, depth // 64, 2).to(torch.float8_e8m0fnu),
        "x1_quant_mode": 6,
        "x2_quant_mode": 6,
    }
    fp4 = any_bytes.view(torch.float4_e2m1fn_x2)
    return {
        "int8": {**dynamic, "x2": any_bytes.view(torch.int8)},
        "int4": {**dynamic, "x2": any_bytes[:, : N // 2].contiguous().view(torch.int32)},
        "fp8": {**dynamic, "x2": fp8},
        "MX fp8": {**mx, "x1": x1.to(fp8.dtype), "x2": fp8},
        "MX fp4": {**mx, "x1": fp4[:RANKS, : H // 2], "x2": fp4[: depth // 2]},
    }


def transposed(x2: torch.Tensor) -> torch.Tensor:
    """Return the same values in column-major order. torch cannot copy every one-byte dtype."""
    plain = x2.view(torch.uint8) if x2.itemsize == 1 else x2
    return plain.t().contiguous().t().view(x2.dtype)


def measure_one_row(arguments: dict[str, Any]) -> list[str]:
    sent = arguments["x1"].view(torch.uint8).contiguous()
    received = torch.empty_like(sent)
    left, right, y = torch.randn(1, RANKS * H), torch.randn(RANKS * H, N), torch.empty(1, N)

    def bare() -> None:
        dist.all_to_all_single(received, sent)
        torch.mm(left, right, out=y)

    group = dist.group.WORLD
    assert group is not None
    cells = []
    for x2 in (arguments["x2"], transposed(arguments["x2"])):
        call = {**arguments, "x2": x2}
        ours = partial(all_to_all_quant_matmul, hcom=group, world_size=RANKS, **call)
        times = best_times({"bare": together(bare), "ours": together(ours)}, repeats=50)
        cells += [f"{times['bare'] * 1e3:.2f} ms", f"{times['ours'] / times['bare']:.2f}x"]
    return cells


def run_rank(rank: int, store: str, all_threads: int) -> None:
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    x1 = torch.randn(BS, H).bfloat16()
    x2 = torch.randint(-128, 128, (RANKS * H, N), dtype=torch.int8)
    layouts = {"contiguous": x2, "transposed": transposed(x2)}
    rows = []
    for threads in sorted({1, all_threads}):
        torch.set_num_threads(threads)
        rows += [[threads, name, *measure(x1, weights)] for name, weights in layouts.items()]
    torch.set_num_threads(1)
    single_rows = [[name, *measure_one_row(call)] for name, call in one_row_calls().items()]
    if rank == 0:
        print(f"all_to_all_quant_matmul, int8 weights, {RANKS} ranks, BS={BS}, H={H}, N={N}\n")
        print_table(["Threads a rank", "x2", "Eager", "Ours", "Speed-up", "Exact"], rows)
        print("\nOne row and one thread a rank: time as a multiple of exchange and fp32 matmul\n")
        print_table(["Weights", "Bare", "Contiguous x2", "Bare", "Transposed x2"], single_rows)
    dist.destroy_process_group()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (f"{folder}/store", torch.get_num_threads())
        torch.multiprocessing.spawn(run_rank, arguments, RANKS)  # type: ignore[attr-defined, no-untyped-call]


if __name__ == "__main__":
    main()
