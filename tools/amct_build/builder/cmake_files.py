"""Read the code of an operator's CMake files, without their comments."""

import os
import re

from ..action import Observed
from ..model import Operator
from ..system import files
from ..system.scripts import is_cmake_file, read_text

_COMMENT = re.compile(r"^[ \t]*#(?!\[).*", re.MULTILINE)  # a line, but not the start of #[[ ]]
# include(a.cmake), or add_subdirectory("${CMAKE_CURRENT_SOURCE_DIR}/src")
_INCLUSION = re.compile(
    r"""\b(?:include|add_subdirectory)\s*\(\s*"?(?:\$\{\w+_DIR\}/)?([\w./+-]+)""", re.IGNORECASE
)


def code_of(path: str) -> str:
    return _COMMENT.sub("", read_text(path))


def code_to_be_read(operator: Operator) -> str:
    """Return the code of CMakeLists.txt, and of the files that it includes by a plain path."""
    paths = [os.path.realpath(operator.source) + "/CMakeLists.txt"] if operator.source else []
    texts = []
    for path in paths:  # which grows
        texts.append(code_of(path))
        for name in _INCLUSION.findall(texts[-1]):
            target = os.path.realpath(os.path.join(os.path.dirname(path), name))
            included = f"{target}/CMakeLists.txt" if os.path.isdir(target) else target
            if included not in paths:
                paths.append(included)
    return "\n".join(texts)


def code_read(operator: Operator, observed: Observed, *, is_traced: bool) -> str:
    """Return the code that a build read. Without a trace, return all in the operator's folder."""
    if is_traced:
        paths = list(observed.scripts)
    else:
        paths = list(files.walk(operator.folder, lambda entry: entry.name == "build"))
    return "\n".join(map(code_of, filter(is_cmake_file, paths)))
