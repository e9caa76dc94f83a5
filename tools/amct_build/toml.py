"""Reading a settings file as any editor saves it."""

import codecs
import os
import sys
from pathlib import Path
from typing import Any

from .errors import SettingsError

SIZE_LIMIT = 1 << 20


def read_text(path: Path) -> str:
    """The text of a UTF-8 or UTF-16 file, with no byte order mark and plain line ends."""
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
    """A TOML file's content; nothing if there is no such file."""
    if not os.path.lexists(path):
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path.name} is not valid TOML: {error}", where=path) from None
