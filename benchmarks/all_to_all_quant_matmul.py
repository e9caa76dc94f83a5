"""Time all_to_all_quant_matmul with int8 weights beside the same steps in eager torch.

Run it with a `--soc cpu` wheel importable. It starts two gloo ranks on loopback.
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial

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
    times = best_times({"eager": together(theirs), "ours": together(ours)})
    ratio = times["eager"] / times["ours"]
    cells = [f"{times[name] * 1e3:.1f} ms" for name in ("eager", "ours")]
    return [*cells, f"{ratio:.2f}x", "yes" if exact else "NO"]


def run_rank(rank: int, store: str, all_threads: int) -> None:
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    torch.manual_seed(rank)
    x1 = torch.randn(BS, H).bfloat16()
    x2 = torch.randint(-128, 128, (RANKS * H, N), dtype=torch.int8)
    layouts = {"contiguous": x2, "transposed": x2.t().contiguous().t()}
    rows = []
    for threads in sorted({1, all_threads}):
        torch.set_num_threads(threads)
        rows += [[threads, name, *measure(x1, weights)] for name, weights in layouts.items()]
    if rank == 0:
        print(f"all_to_all_quant_matmul, int8 weights, {RANKS} ranks, BS={BS}, H={H}, N={N}\n")
        print_table(["Threads a rank", "x2", "Eager", "Ours", "Speed-up", "Exact"], rows)
    dist.destroy_process_group()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = (f"{folder}/store", torch.get_num_threads())
        torch.multiprocessing.spawn(run_rank, arguments, RANKS)  # type: ignore[attr-defined, no-untyped-call]


if __name__ == "__main__":
    main()
