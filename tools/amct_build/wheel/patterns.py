"""Match an operator's `exclude` and `include` against its files."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ..system import files


def matches(patterns: Sequence[str], name: str, package: str = "") -> bool:
    """Match as .gitignore does: a pattern may name a folder, and one with no / fits any depth."""
    if not patterns:
        return False
    parts = name.split("/")
    starts = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
    for given in patterns:
        pattern = given.removeprefix("./").rstrip("/")
        candidates = parts
        if "/" in pattern:
            candidates = [*starts, *(f"{package}/{start}" for start in starts if package)]
        spellings = {pattern.lstrip("/"), pattern.replace("**/", "").lstrip("/")}
        if any(fnmatchcase(text, spelling) for text in candidates for spelling in spellings):
            return True
    return False


def asks_for_hidden(patterns: Sequence[str], name: str) -> bool:
    """Tell whether a pattern means a dot file or a backup on purpose, which `*` does not."""
    parts = (part for pattern in patterns for part in pattern.split("/"))
    return any(files.is_hidden_or_leftover(part) and fnmatchcase(name, part) for part in parts)
