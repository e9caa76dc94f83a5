"""Start the command, and end it, as fast as Python allows."""

from __future__ import annotations

import gc
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path
    from typing import NoReturn


def main(fallback: Path | None = None) -> NoReturn:
    # While the modules load there is nothing to tidy, so Ctrl-C ends the program at once.
    signal.signal(signal.SIGINT, lambda number, frame: os._exit(128 + number))
    # Collecting while modules load, and freeing them all at the end, took a fifth of an idle build.
    gc.set_threshold(200_000)
    import contextlib

    from .cli import run

    status = run(sys.argv[1:], fallback)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
