"""Show the builds' logs while they are written, each line under its operator's name.

Builds write straight into their log files, so a slow terminal never holds a compiler up. One thread
reads the files a piece at a time, so a log of any length costs no memory.
"""

import threading
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ..system.logs import Tail
from .stream import Stream

_PAUSE_SECONDS = 0.05
_SHORTEST_PAUSE_SECONDS = 0.001  # lets another thread take the lock


class Follower:
    """Its methods must be called with `turn` held. That lock keeps lines from mixing."""

    def __init__(self, stream: Stream, turn: AbstractContextManager[object], width: int) -> None:
        self._stream = stream
        self._turn = turn
        self._width = width  # of the longest label
        self._tails: dict[str, Tail] = {}
        self._is_closed = False
        threading.Thread(target=self._keep_up, daemon=True).start()

    def follow(self, label: str, log: Path) -> None:
        """Call this only once the build has emptied its log. A second call changes nothing."""
        self._tails.setdefault(label, Tail(log))

    def finish(self, label: str) -> None:
        """Show the rest of a log whose build has ended."""
        tail = self._tails.pop(label, None)
        while tail and (lines := tail.new_lines(is_complete=True)):
            self._show(label, lines)

    def close(self) -> None:
        self._is_closed = True

    def _keep_up(self) -> None:
        # If nobody listens any more, the main thread finds that out at its own next line.
        with suppress(OSError):
            while not self._is_closed:
                is_busy = self._show_a_piece_of_each()
                time.sleep(_SHORTEST_PAUSE_SECONDS if is_busy else _PAUSE_SECONDS)

    def _show_a_piece_of_each(self) -> bool:
        is_busy = False
        with self._turn:
            for label, tail in self._tails.items():
                if not self._is_closed and (lines := tail.new_lines()):
                    self._show(label, lines)
                    is_busy = True
        return is_busy

    def _show(self, label: str, lines: list[str]) -> None:
        self._stream.labelled(f"{label:{self._width}} | ", lines)
