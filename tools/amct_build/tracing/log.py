"""Read the tracer's log.

A record is four fields, each ended by a zero byte: its kind, a process id, a detail and a subject.
Paths are absolute, and hold no link or `..`. The detail of most kinds is the path's *state* just
before the call: `-` absent, `d` a folder, `l` a link, `o` something else, or `f` a file (`x` if
executable) followed by its signature.
"""

import os
from collections.abc import Iterator
from typing import IO

from ..system import files

# Records about a process.
STARTED = "F"  # the detail is its parent's id; 0 for the command itself; a thread has a subject
BECAME = "X"  # the detail is its arguments, and the subject is its program
ENDED = "Z"  # the detail is its wait status

# Records about a path that it accessed without changing it.
READ = "R"
EXECUTE = "E"
STAT = "S"  # asked for its size and its times
PROBE = "P"  # asked only whether it is there
LINK = "L"  # the detail is the link's target
LIST = "D"  # the detail is the folder's names, with a / after each

# Records about a path that it changed, or tried to.
REPLACE = "W"  # nothing of the old content stays
UPDATE = "U"
MAKE_FOLDER = "M"
DELETE = "K"
TOUCH = "T"  # its mode, owner or times

# Other records.
CONNECT = "N"  # the subject is the address
BIND = "B"
UNCACHEABLE = "?"  # it may have read what the log does not show; the subject says why
UNTRACEABLE = "!"  # it would have done otherwise without the tracer; the subject says why
ABANDONED = "A"  # it was killed at the end; the subject is a file that it was writing, or ""
FINISHED = "."

# Records for steps. Bytes that may hold a zero are in hexadecimal.
CONTEXT = "C"  # after BECAME: the time, arguments, variables and descriptors; and its folder
PRINTED = "O"  # the bytes, and where its standard output or error leads
USED_STREAM = "I"  # any other use of one of its three streams, and where that leads
NEEDS_ABSENT = "V"  # the REPLACE that follows fails if something is there
STARTING = "<"  # it waits for an answer after its exec; the detail is the time in milliseconds
ENDING = ">"  # the same, before it exits with 0
STOOD_IN = "="  # never in a log: the records that follow come from a kept result

ACCESSES = frozenset((READ, EXECUTE, STAT, PROBE, LINK, LIST))
CHANGES = frozenset((REPLACE, UPDATE, MAKE_FOLDER, DELETE, TOUCH))
FOR_STEPS = frozenset((CONTEXT, PRINTED, USED_STREAM, NEEDS_ABSENT))
ARGUMENT_END = "\x1f"
NOTHING = "-"

_FIELDS = 4
_LONGEST_RECORD = 64 << 20

Record = tuple[str, str, str, str]


class BrokenLogError(Exception):
    """The log is cut off or damaged, so it may lack some reads."""


class Reader:
    """Reads a log while it grows. Each method raises BrokenLogError if it is damaged."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._rest = b""
        self._is_finished = False

    def new_records(self) -> Iterator[list[Record]]:
        """Yield the records that have been added, a piece at a time."""
        try:
            for chunk in files.chunks(self._stream):
                yield self._records_in(chunk)
        except OSError as error:
            raise BrokenLogError from error

    def check_whole(self) -> None:
        if self._rest or not self._is_finished:
            raise BrokenLogError

    def _records_in(self, chunk: bytes) -> list[Record]:
        fields = os.fsdecode(self._rest + chunk).split("\0")
        whole = (len(fields) - 1) // _FIELDS * _FIELDS
        self._rest = os.fsencode("\0".join(fields[whole:]))
        if self._is_finished or len(self._rest) > _LONGEST_RECORD:
            raise BrokenLogError
        each = iter(fields[:whole])
        records = list(zip(each, each, each, each, strict=True))
        self._is_finished = bool(records) and records[-1][0] == FINISHED
        return records[:-1] if self._is_finished else records
