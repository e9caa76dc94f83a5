"""Start the command, and end it, as fast as Python allows."""

import contextlib
import gc
import os
import sys
from pathlib import Path
from typing import NoReturn


def main(fallback: Path | None = None) -> NoReturn:
    # Collecting while modules load, and freeing them all at the end, took a fifth of an idle build.
    gc.set_threshold(200_000)
    from .cli import run

    status = run(sys.argv[1:], fallback)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
