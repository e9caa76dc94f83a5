"""Tensor against NumPy. Run it with the --soc cpu wheel importable."""

from collections.abc import Callable

import numpy as np
from amct_ops.tensor import Tensor

from timing import best_times, print_table


def many(call: Callable[[], object]) -> Callable[[], None]:
    """One call is too short for the clock."""

    def run() -> None:
        for _ in range(1000):
            call()

    return run


def main() -> None:
    array = np.random.default_rng(0).random(16 << 20, np.float32)
    made = best_times({"ours": lambda: Tensor(array), "base": array.copy})
    viewed = best_times({"ours": many(Tensor(array).numpy), "base": many(Tensor(array[:1]).numpy)})
    rows = []
    for what, against, times in [
        ("Tensor(array), 64 MB", "ndarray.copy()", made),
        ("numpy(), 64 MB", "numpy(), 4 bytes", viewed),
    ]:
        ratio = times["ours"] / times["base"]
        rows.append([what, against, f"{ratio:.2f}x"])
    print_table(["tensor", "Against", "Time"], rows)


if __name__ == "__main__":
    main()
