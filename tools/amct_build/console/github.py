"""Write GitHub Actions' workflow commands: folded logs, and annotations.

Other programs' output goes through `Stream.block`, so that no line of it is taken for a command.
"""

import os
import re
from collections.abc import Iterable

from ..errors import Error
from .stream import Stream

# a/a.c:2:14: error: expected expression
_LOCATION = re.compile(
    r"^(/?[^\s:][^:\n]*):(\d+):(?:\d+:)? (?:fatal |致命|嚴重)?(?:error:|错误|錯誤)", re.MULTILINE
)
# CMake Error at CMakeLists.txt:7 (message):
_CMAKE_LOCATION = re.compile(r"^CMake Error at (.+?):(\d+) .*\n\s*(.*)", re.MULTILINE)


def fold(stream: Stream, title: str, lines: Iterable[str]) -> None:
    stream.say(f"::group::{_escape(title)}")
    stream.block(lines)
    stream.say("::endgroup::")


def annotate(stream: Stream, severity: str, error: Error) -> None:
    """Mark the error in the job's summary and, if it has a line, in the pull request."""
    location = ""
    if found := _LOCATION.search(error.output) or _CMAKE_LOCATION.search(error.output):
        path = os.path.join(os.path.dirname(error.where), found[1])  # CMake's are relative
        if os.path.isfile(path):
            name = _escape(os.path.relpath(path, os.environ.get("GITHUB_WORKSPACE")))
            location = f" file={name.replace(':', '%3A').replace(',', '%2C')},line={found[2]}"
    stream.say(f"::{severity}{location}::{_escape(str(error))}")


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
