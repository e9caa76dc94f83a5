"""Writes the back end `npu_ge` into a Triton server's folder of back ends."""

import argparse
import sys
from pathlib import Path

# The code stays in the wheel, so that a new wheel needs no new install.
_MODEL_PY = '''\
"""The back end npu_ge. The Python that Triton runs must have the amct_ops wheel."""

from amct_ops.graph_session.triton._backend import TritonPythonModel

__all__ = ["TritonPythonModel"]
'''


def main() -> None:
    parser = argparse.ArgumentParser("python -m amct_ops.graph_session.triton", description=__doc__)
    parser.add_argument(
        "backends", metavar="BACKENDS", type=Path, help="for example /opt/tritonserver/backends"
    )
    backends = parser.parse_args().backends
    folder = backends / "npu_ge"
    if libraries := sorted(folder.glob("*npu_ge.so")):
        sys.exit(f"error: {libraries[0]} is another back end of this name; move it away first")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.py").write_text(_MODEL_PY)
    except OSError as error:
        sys.exit(f"error: cannot write the back end: {error}")
    print(f"wrote {folder / 'model.py'}")
    if not (backends / "python").is_dir():
        print(
            f"warning: npu_ge needs Triton's Python back end in {backends / 'python'}",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
