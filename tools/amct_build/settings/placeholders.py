"""Fill in the placeholders of `defines` and `commands`, such as `{build}`."""

import re
from collections.abc import Mapping

NAMES = ("soc", "npu_arch", "cann", "build", "chip", "chip_lower", "torch", "torch_npu")

_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")  # {soc}, but not ${HOME}
_DOUBLED = re.compile(r"(?<!\$)\{(\{([A-Za-z_]\w*)\})\}")  # {{name}}
_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+", re.ASCII)  # /a/b-1.0, which no shell would change
# All that changes how a shell reads what follows, and the placeholders themselves.
_SHELL_TOKEN = re.compile(r"""\\.|\$\(|[()"'`]|""" + _PLACEHOLDER.pattern, re.DOTALL)
_CLOSERS = {"$(": ")", "(": ")", '"': '"', "'": "'", "`": "`"}
_OPENERS = {'"': ("$(", "`"), "'": ()}  # inside quotes; elsewhere all of the above open


def named_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def first_unknown(text: str) -> str | None:
    """Find a `{name}` that is no placeholder, and whose braces are not doubled."""
    return next((name for name in named_in(_DOUBLED.sub("", text)) if name not in NAMES), None)


def unescape(text: str) -> str:
    """Turn `{{name}}` into `{name}`. `{{soc}}` stays: it is a placeholder between braces."""
    return _DOUBLED.sub(lambda found: found[0] if found[2] in NAMES else found[1], text)


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill in the placeholders. Leave one that has no value as it is."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def shell_variable(name: str) -> str:
    return f"AMCT_{name.upper()}_PLACEHOLDER"


def fill_shell_line(line: str, values: Mapping[str, str]) -> str:
    """Fill in a shell line, so that each value stays one word, inside quotes or outside them.

    A value with any special character is not written into the line at all. The line names its
    `shell_variable`, so a shell never reads the value as code.
    """
    open_marks = [""]
    pieces = []
    position = 0
    while found := _SHELL_TOKEN.search(line, position):
        token, name, inside = found[0], found[1], open_marks[-1]
        if inside == "'" and token.startswith("\\"):  # there a backslash is only itself
            token = "\\"
        pieces.append(line[position : found.start()])
        pieces.append(_word(name, values[name], inside) if name in values else token)
        position = found.start() + len(token)
        if token == _CLOSERS.get(inside):
            open_marks.pop()
        elif token in _OPENERS.get(inside, _CLOSERS):
            open_marks.append(token)
    return "".join(pieces) + line[position:]


def _word(name: str, value: str, inside: str) -> str:
    if _PLAIN_WORD.fullmatch(value):
        return value
    reference = f"${{{shell_variable(name)}}}"
    if inside == '"':
        return reference
    return f"'\"{reference}\"'" if inside == "'" else f'"{reference}"'
