"""Timing and tables for the benchmark scripts beside this file."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

__all__ = ["best_times", "print_table"]


def best_times(
    contenders: Mapping[str, Callable[[], object]], repeats: int = 30
) -> dict[str, float]:
    """Return each contender's shortest call in seconds, after one call to warm up.

    They take turns, so that a busy spell slows them all, and noise can only add to a time.
    """
    for run in contenders.values():
        run()
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(repeats):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table whose columns also line up in a terminal."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        print(f"| {' | '.join(cells)} |")
