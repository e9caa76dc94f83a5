"""The reasons for the tool's decisions, which `OPS_BUILD_LOG=debug` shows on standard error.

`logging` would do, but importing it takes a tenth of an idle build.
"""

import contextlib
import os
import sys
import time

VARIABLE = "OPS_BUILD_LOG"
IS_ON = os.environ.get(VARIABLE, "").lower() == "debug"

_START = time.monotonic()


def say(text: str) -> None:
    if IS_ON:
        printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
        with contextlib.suppress(OSError):
            sys.stderr.write(f"debug: {time.monotonic() - _START:.3f} s: {printable}\n")
