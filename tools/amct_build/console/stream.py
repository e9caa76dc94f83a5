"""Print lines of text: styled in a terminal, plain in a pipe, and never read as markup.

rich is imported only for a terminal, because it would slow an idle build in a script.
"""

import codecs
import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    import rich.console

Part = str | tuple[str, str]  # text, or text and its style

_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0a-\x1f\x7f-\x9f]")  # any but the tab, such as escape
_WORKFLOW_COMMAND = re.compile(r"^(\s*):(?=:)")  # the first colon of ::add-mask::x


def _keep_or_escape(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


codecs.register_error("amct_build", _keep_or_escape)


class Stream:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.is_terminal = file.isatty() and os.environ.get("TERM") != "dumb"
        if reconfigure := getattr(file, "reconfigure", None):
            reconfigure(errors="amct_build")

    @functools.cached_property
    def rich(self) -> "rich.console.Console":
        from rich.console import Console

        colours = None if os.environ.get("NO_COLOR") else "auto"
        return Console(file=self.file, color_system=colours, soft_wrap=True)  # type: ignore[arg-type]

    def say(self, *parts: Part) -> None:
        pairs = [(part, "") if isinstance(part, str) else part for part in parts]
        pairs = [(harmless(text), style) for text, style in pairs]
        if self.is_terminal:
            from rich.text import Text

            self.rich.print(Text.assemble(*_wrapped(pairs, self.rich.width)))
        else:
            self.file.write("".join(text for text, _ in pairs) + "\n")
            self.file.flush()

    def block(self, lines: Iterable[str], style: str = "") -> None:
        """Print other programs' output, or lines that may quote it."""
        for line in (part for text in lines for part in text.splitlines() or [""]):
            # GitHub Actions takes such a line for a command, wherever it came from.
            quoted = _WORKFLOW_COMMAND.sub(r"\1: ", line) if on_github() else line
            self.say((quoted, style))

    def labelled(self, label: str, lines: Iterable[str]) -> None:
        """Print another program's lines, each after the label, in one write for speed."""
        label = harmless(label)
        if self.is_terminal:
            from rich.text import Text

            rows = (Text.assemble((label, "cyan"), (harmless(line), "dim")) for line in lines)
            self.rich.print(Text("\n").join(rows))
        else:
            self.file.write("".join(f"{label}{harmless(line)}\n" for line in lines))
            self.file.flush()


def _wrapped(pairs: list[tuple[str, str]], width: int) -> list[tuple[str, str]]:
    """Wrap the last of several parts under its own start. A command stays whole, to be pasted."""
    import textwrap

    *head, (text, style) = pairs
    indent = sum(len(part) for part, _ in head)
    if not 0 < indent < width - 30 or "pip install" in text:
        return pairs
    lines = textwrap.wrap(text, width - indent, break_long_words=False, break_on_hyphens=False)
    return [*head, (f"\n{' ' * indent}".join(lines), style)]


def harmless(text: str) -> str:
    """Change text so that it can steer neither a terminal nor GitHub's runner."""
    if "##[" in text and on_github():  # ##[error] is a command anywhere in a line
        text = text.replace("##[", "## [")
    return _CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text)


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def short(path: Path | str) -> str:
    """Return a path from the current folder, if it lies there."""
    return str(path).removeprefix(f"{os.getcwd()}/") if os.getcwd() != "/" else str(path)


def counted(count: int, noun: str) -> str:
    """Return "1 file" or "2 files", say."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            decimals = 0 if unit == "B" or count >= 100 else 1
            return f"{count:.{decimals}f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"
