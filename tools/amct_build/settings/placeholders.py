"""Fill in the placeholders of the settings, such as `{build}`."""

import re
from collections.abc import Mapping

# In doubled braces, one of these is still a placeholder. Any other name is then text.
_NEVER_TEXT = ("soc", "npu_arch", "cann", "build", "chip", "chip_lower", "torch", "torch_npu")
NAMES = (*_NEVER_TEXT, "root", "cann_version", "cxx11_abi")

_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")  # {soc}, but not ${HOME}
_DOUBLED = re.compile(r"(?<!\$)\{(\{([A-Za-z_]\w*)\})\}")  # {{name}}
_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+", re.ASCII)  # /a/b-1.0, which no shell would change
# All that changes how a shell reads what follows, and the placeholders themselves.
_SHELL_TOKEN = re.compile(r"""\\.|\$\(|[()"'`]|""" + _PLACEHOLDER.pattern, re.DOTALL)
_CLOSERS = {"$(": ")", "(": ")", '"': '"', "'": "'", "`": "`"}
_OPENERS = {'"': ("$(", "`"), "'": ()}  # inside quotes; elsewhere all of the above open


def named_in(text: str) -> list[str]:
    unescaped = _DOUBLED.sub(lambda found: found[1] if found[2] in _NEVER_TEXT else "", text)
    return _PLACEHOLDER.findall(unescaped)


def first_unknown(text: str) -> str | None:
    """Find a `{name}` that is no placeholder, and whose braces are not doubled."""
    return next((name for name in named_in(text) if name not in NAMES), None)


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill in the placeholders that have a value, and turn `{{name}}` into `{name}`."""

    def replace(found: re.Match[str]) -> str:
        escaped, name = found[2], found[3]
        if escaped in _NEVER_TEXT:
            return f"{{{values.get(escaped, found[1])}}}"
        return found[1] if escaped else values.get(name, found[0])

    return re.sub(f"{_DOUBLED.pattern}|{_PLACEHOLDER.pattern}", replace, text)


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
