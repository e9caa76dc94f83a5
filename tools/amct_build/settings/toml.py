"""Read a settings file as any editor saves it."""

import codecs
import os
import re
import sys
from pathlib import Path
from typing import Any

from ..errors import SettingsError

SIZE_LIMIT = 1 << 20
# tomllib needs a kilobyte for each table, and memory that grows with the square of a key's parts.
_MOST_ITEMS = 30_000
_DEEPEST = 32
_LONGEST_WORD = 1000
# "text", 'text', the same in three quotes, or # a comment. One with no end takes all that is left.
_STRING_OR_COMMENT = re.compile(
    r'"""(?s:.*?)(?:(?<!\\)"{3,5}|\Z)|".*?(?:(?<!\\)"|$)'
    r"|'''(?s:.*?)(?:'{3,5}|\Z)|'.*?(?:'|$)|#.*",
    re.MULTILINE,
)
_BRACKET = re.compile(r"[\[\]{}]")  # each of the four in [{}]
_KEY_OR_VALUE = re.compile(r"[^=,\[\]{}\n]+")  # a.b and 1, in a.b = 1
_POSITION = re.compile(r"at line (\d+), column (\d+)")  # Invalid value (at line 2, column 7)


class TypedFloat(float):
    """A decimal number that knows how it was written: as a version, 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self.digits = text.replace("_", "")


def read_text(path: Path) -> str:
    """Read a UTF-8 or UTF-16 file. Drop its byte order mark, and make its line ends plain."""
    if not path.is_file():
        raise SettingsError(f"{path.name} is not a readable file", where=path)
    with path.open("rb") as stream:
        data = stream.read(SIZE_LIMIT + 1)
    if len(data) > SIZE_LIMIT:
        raise SettingsError(f"{path.name} is over the limit of 1 MiB", where=path)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"line {line} of {path.name} is not UTF-8"
        raise SettingsError(problem, where=path, fix="save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Return an empty table if there is no such file."""
    if not os.path.lexists(path):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    text = read_text(path)
    if limit := _passed_limit(text):
        raise SettingsError(f"{path.name} is over the limit of {limit}", where=path)
    try:
        return tomllib.loads(text, parse_float=TypedFloat)
    except ValueError as error:
        problem = f"{path.name} is not valid TOML: {error}"
        raise SettingsError(problem, where=path, fix=_fix_for_syntax(text, error)) from None


def _passed_limit(text: str) -> str | None:
    """Name a limit that the text passes, without parsing it."""
    # With the escaped backslashes gone, a backslash before a quote always escapes it.
    bare = _STRING_OR_COMMENT.sub("", text.replace("\\\\", "_"))
    depth = 0
    for bracket in _BRACKET.finditer(bare):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > _DEEPEST:
            return f"{_DEEPEST} nested arrays and tables"
    for item in _KEY_OR_VALUE.finditer(bare):
        if item[0].count(".") >= _DEEPEST:
            return f"{_DEEPEST} parts in a dotted key"
        if len(item[0].strip()) > _LONGEST_WORD:
            return f"{_LONGEST_WORD:,} characters in a number, or in a key without quotes"
    if sum(map(bare.count, "=.,[{")) > _MOST_ITEMS:
        return f"{_MOST_ITEMS:,} keys and values"
    return None


def _fix_for_syntax(text: str, error: Exception) -> str:
    """Point out a full-width comma or a no-break space, which looks like the right character."""
    import unicodedata

    position = _POSITION.search(str(error))
    if not position:
        return ""
    line = text.split("\n")[int(position[1]) - 1]
    character = line[int(position[2]) - 1 :][:1]
    if character.isascii():
        return ""
    name = unicodedata.name(character, "unnamed").lower()
    return f"the character there is U+{ord(character):04X} ({name}); outside quotes, use only ASCII"
