"""Read the tracer's log.

A record is four fields, each ended by a zero byte: its kind, a process id, a detail and a subject.
Paths are absolute, and hold no link or `..`. The detail of most kinds is the path's *state* just
before the call: `-` absent, `d` a folder, `l` a link, `o` something else, or `f` a file (`x` if
executable) followed by its signature.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from ..system import files

# Records about a process.
STARTED = "F"  # the detail is its parent's id; 0 for the command itself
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

ACCESSES = frozenset((READ, EXECUTE, STAT, PROBE, LINK, LIST))
CHANGES = frozenset((REPLACE, UPDATE, MAKE_FOLDER, DELETE, TOUCH))
ARGUMENT_END = "\x1f"
NOTHING = "-"

_FIELDS = 4
_LONGEST_RECORD = 64 << 20

Record = tuple[str, str, str, str]


class BrokenLogError(Exception):
    """The log is cut off or damaged, so it may lack some reads."""


def read_log(path: Path) -> Iterator[Record]:
    """Yield each record. Raise BrokenLogError, at the latest at the end, if the log is damaged."""
    is_finished = False
    for record in _records(path):
        if is_finished:
            raise BrokenLogError
        is_finished = record[0] == FINISHED
        if not is_finished:
            yield record
    if not is_finished:
        raise BrokenLogError


def _records(path: Path) -> Iterator[Record]:
    rest = b""
    try:
        with path.open("rb") as stream:
            for chunk in files.chunks(stream):
                fields = os.fsdecode(rest + chunk).split("\0")
                whole = (len(fields) - 1) // _FIELDS * _FIELDS
                rest = os.fsencode("\0".join(fields[whole:]))
                if len(rest) > _LONGEST_RECORD:
                    raise BrokenLogError
                each = iter(fields[:whole])
                yield from zip(each, each, each, each, strict=True)
    except OSError as error:
        raise BrokenLogError from error
    if rest:
        raise BrokenLogError
