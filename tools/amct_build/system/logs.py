"""Reading a build's log a piece at a time. It can be far larger than memory."""

import re
from collections.abc import Iterator
from pathlib import Path

from .files import CHUNK
from .process import Logged, decode

_OVERLAP = 4096  # the longest match that is sure to be found
_LONGEST_LINE = 1 << 16


def search(done: Logged, pattern: re.Pattern[bytes]) -> tuple[int, re.Match[bytes]] | None:
    """The first match in a command's output, with its offset in the log."""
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


def count(log: Path, word: bytes) -> int:
    total = 0
    tail = b""
    with log.open("rb") as stream:
        while piece := stream.read(CHUNK):
            window = tail + piece
            total += window.count(word)
            tail = window[1 - len(word) :]
    return total


def lines(log: Path) -> Iterator[str]:
    """Each line as text. A very long one comes in parts."""
    with log.open("rb") as stream:
        while line := stream.readline(_LONGEST_LINE):
            yield decode(line)
