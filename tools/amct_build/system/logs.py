"""Read a build's log a piece at a time. It can be far larger than memory."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from .files import CHUNK
from .process import Logged, decode

_OVERLAP = 4096  # the longest match that is sure to be found
_LONGEST_LINE = 1 << 16
_HEAD = 256  # bytes that tell one log from the next
_PATIENCE_SECONDS = 1.0  # with a line that has no end yet


def search(done: Logged, pattern: re.Pattern[bytes]) -> tuple[int, re.Match[bytes]] | None:
    """Return the first match in a command's output, with its offset in the log."""
    with done.log.open("rb") as stream:
        offset = done.start
        while True:
            stream.seek(offset)
            piece = stream.read(CHUNK + _OVERLAP)
            found = pattern.search(piece)
            if found and found.start() < CHUNK:
                return offset + found.start(), found
            if len(piece) <= CHUNK:
                return None
            offset += CHUNK


def read_part(log: Path, start: int, end: int) -> str:
    with log.open("rb") as stream:
        stream.seek(start)
        return decode(stream.read(max(0, end - start)))


def encodings(*texts: str) -> list[bytes]:
    """List each text as the programs of a UTF-8 locale print it, and as those of a GBK one do."""
    return list(dict.fromkeys(text.encode(name) for text in texts for name in ("utf-8", "gbk")))


def count_warnings(log: Path) -> int:
    """Count the warnings of compilers, in English or Chinese, and those of the CMake files."""
    words = encodings(": warning: ", ": 警告", "CMake Warning at ", "CMake Warning in ")
    total = 0
    last = b""
    with log.open("rb") as stream:
        while piece := stream.read(CHUNK):
            total += sum((last[1 - len(word) :] + piece).count(word) for word in words)
            last = piece
    return total


def lines(log: Path) -> Iterator[str]:
    """Yield each line as text. A very long one comes in parts."""
    with log.open("rb") as stream:
        while line := stream.readline(_LONGEST_LINE):
            yield decode(line)


class Tail:
    """Reads what is added to a log. It starts again when the log is replaced.

    A second run empties the log, which may have grown past our offset when we look. So a new
    log is known by its first bytes, where that run gives its reason.
    """

    def __init__(self, log: Path) -> None:
        self._log = log
        self._head = b""
        self._offset = 0
        self._last_line_time = time.monotonic()

    def new_lines(self, *, is_complete: bool = False) -> list[str]:
        """Return the next piece's lines, if there are new ones. A complete log grows no more."""
        piece = self._read()
        has_waited = time.monotonic() - self._last_line_time > _PATIENCE_SECONDS
        end = piece.rfind(b"\n") + 1
        if not end and (is_complete or has_waited or len(piece) == _LONGEST_LINE):
            end = len(piece)
        if end or not piece:
            self._last_line_time = time.monotonic()
        if not end:
            return []

        self._offset += end
        return [decode(line) for line in piece[:end].splitlines()]

    def _read(self) -> bytes:
        try:
            # By its name each time, because its folder may have been replaced.
            with self._log.open("rb", buffering=0) as stream:
                stream.seek(self._offset)
                piece = stream.read(_LONGEST_LINE)
                stream.seek(0)
                head = stream.read(_HEAD)  # last, so that it vouches for the piece
        except OSError:
            return b""
        is_same_log = head.startswith(self._head)
        self._head = head
        if is_same_log:
            return piece
        self._offset = 0
        return self._read()
