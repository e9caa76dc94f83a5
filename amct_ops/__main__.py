"""Show, for `python -m amct_ops`, what the wheel holds and what it sees on this machine."""

import sys
from importlib import import_module

from ._report import report

if __name__ == "__main__":
    sys.exit(report(import_module(f"{__package__}._start").MANIFEST))
