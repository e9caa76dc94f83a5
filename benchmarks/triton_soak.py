"""Many requests to the back end npu_ge in a real Triton, while its model is changed and killed.

Run it with the --soc cpu wheel importable. Its argument is the number of requests of each row.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import amct_ops

from timing import print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
cann = importlib.import_module("operators.cann_support")
soak = importlib.import_module("operators.soak")
support = importlib.import_module("operators.triton_support")

REQUESTS = 20_000
ROUNDS = 3  # of a second instance, a killed process and a reload


def measure(folder: Path, device: str, slots: int, requests: int) -> list[object]:
    wheel_site = Path(amct_ops.__path__[0]).parent
    log = folder / "cann.log"
    log.touch()
    on_npu = device == "npu"
    server = support.Server(folder, [wheel_site, cann.CANN_SITE if on_npu else support.TRITON_SITE])
    libraries = [cann.build_cann(folder)] if on_npu else []
    with server.running(libraries=libraries, env={"CANN_LOG": log}):
        report = soak.Soak(server, device, slots).run(requests, ROUNDS)
    outcomes = dict(report.outcomes)
    return [
        "CANN stand-in" if on_npu else "CPU",
        slots,
        outcomes.pop("right", 0),
        outcomes.pop("refused", 0),
        outcomes or 0,
        ", ".join(f"{size:.0f}" for size in report.megabytes.values()),
        f"{report.megabytes[1.0] / report.megabytes[0.6]:.3f}x",
        cann.most_loaded_models(log) if on_npu else "",
        cann.repeated_compiles(log) if on_npu else "",
    ]


def main() -> None:
    requests = int(sys.argv[1]) if sys.argv[1:] else REQUESTS
    rows = []
    for device, slots in ("cpu", 1), ("cpu", 2), ("npu", 2):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), device, slots, requests))
    header = ["Device", "Slots", "Right", "Bad, refused", "Other", "MB at 10, 60, 80, 100%"]
    print_table([*header, "100% over 60%", "Most loaded", "Compiled again"], rows)


if __name__ == "__main__":
    main()
