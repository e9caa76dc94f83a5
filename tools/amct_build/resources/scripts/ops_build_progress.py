"""Note which test pytest is running, so that a crash can be blamed on it. This is a plug-in.

`ops_build test` copies it into a folder of its own. Each process keeps one note there.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NOTE = os.path.join(os.path.dirname(os.path.abspath(__file__)), f"{os.getpid()}.progress")
# Opened now, and written with no help from Python's files, which a test may replace with mocks.
_descriptor = os.open(_NOTE, os.O_WRONLY | os.O_CREAT)
_write, _truncate = os.pwrite, os.ftruncate


def _note(text: str) -> None:
    data = text.encode(errors="replace")
    _write(_descriptor, data, 0)
    _truncate(_descriptor, len(data))


def pytest_collectstart(collector: Any) -> None:
    _note(f"while importing {collector.nodeid or 'the tests'}")


def pytest_runtest_logstart(nodeid: str) -> None:
    _note(f"in {nodeid}")


def pytest_unconfigure() -> None:
    """Empty the note, to say that pytest ended normally."""
    _note("")
