"""Find the variables that a build may have read, by their names. No system call shows them.

In a script or a program of the project's or the toolkit's, any word may be one. In other installed
CMake files, which are full of words, only `$ENV{NAME}` and the like count.
"""

import mmap
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from ..system.scripts import read_text

_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)  # TILE_SIZE
_WORD_IN_PROGRAM = re.compile(rb"\b[A-Za-z_]\w*(?=\0)")  # a C string's last word
_IN_CMAKE = re.compile(r"\bENV[{ ]\s*(\w+)\b(?!\$)", re.ASCII)  # $ENV{NAME}, or HINTS ENV NAME
_IN_CODE = re.compile(r"""getenv\s*\(\s*"(\w+)""", re.ASCII)  # getenv("NAME")
_COMPUTES_NAME = re.compile(
    r"""\bENV\{\w*[$@]                    # CMake's $ENV{${name}_HOME}, and Perl's
      | \$\{!\w | \beval\b.*\\\$           # the shell's ${!name}, and eval echo \$$name
      | \benvsubst\b | \bprintenv\s+"?\w*\$ | \b(print)?env\s*\|\s*(grep|sed|awk)
      | \$\(\w*\$[({*]\w*[)}]?\w*\)                     # Make's $($(name)_TILE)
      | \b(environ(\[|\.(get|pop|setdefault)\()|getenv\()   # Python's, unless a plain "NAME"
        (?!\s*["']\w+["']\s*[,)\]])
      | \benviron\.(items|keys)\( | \bfor\s+\w+\s+in\s+(sorted\(|list\()?(os\.)?environ\b
      | \bexpandvars\(
    """,
    re.VERBOSE,
)
# $ENV{PATH}, $(PATH) or "PATH"
_USES_PATH = re.compile(r"""ENV\{PATH\}|\$[{(]?PATH\b|["']PATH["']""")
_USES_HOME = re.compile(r"~/|expanduser|Path\.home")  # ~/.config
_PACKAGE_HINT = re.compile(r"(\w+)_(ROOT|DIR)")  # find_package(Foo) reads Foo_ROOT and FOO_ROOT
# These differ between two terminals, two logins, two runs of CI or of pip, or two users of a cache.
_OF_THE_SESSION = re.compile(
    r"""TERM\w* | COLORTERM | COLUMNS | LINES | LS_COLORS | NO_COLOR | SHELL | TMUX\w* | STY
      | WINDOW(ID)? | (WAYLAND_)?DISPLAY | (DBUS|VSCODE|VTE|GNOME|KITTY|ITERM|WT|XDG_SESSION)_\w+
      | XDG_RUNTIME_DIR | SSH_\w+ | GPG_TTY | USER | LOGNAME | HOSTNAME | MAIL | TMPDIR
      | CI | (CI|GITHUB|RUNNER|ACTIONS|GITLAB|JENKINS|HUDSON|BUILDKITE|CIRCLE|TRAVIS)_\w+
      | BUILD_(ID|NUMBER|TAG|URL|DISPLAY_NAME) | JOB_(NAME|URL|BASE_NAME) | EXECUTOR_NUMBER
      | NODE_(NAME|LABELS) | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID | PIP_BUILD_TRACKER
      | (AWS|OPS_BUILD)_\w+
    """,
    re.VERBOSE,
)
# Installed files use these to find things, which are traced themselves, or to choose a language.
_INCIDENTAL = re.compile(r"PATH|HOME|LANG|LANGUAGE|LC_\w+")

# The shell sets these, whatever the user does.
VOLATILE = frozenset(("_", "OLDPWD", "PWD", "SHLVL"))
_ALL = "*"  # among hashed words: a name is computed


def named_in_script(path: Path, variables: Iterable[str], is_toolkits: bool) -> list[str] | None:
    """Return those of the `variables` that a script may read, or None if it is no script."""
    text = read_text(str(path))
    return named_in_text(text, variables, is_toolkits=is_toolkits) if text else None


def named_in_text(text: str, variables: Iterable[str], *, is_toolkits: bool = False) -> list[str]:
    candidates = for_programs(variables) if is_toolkits else set(variables) - VOLATILE
    words = _words_of_script(text)
    computes = not is_toolkits and _ALL in words
    # A script may say "TILE_" + name.
    starts = tuple(word for word in words if word.endswith("_") and word.strip("_"))
    packages = {word.lower() for word in words} if "find_package" in text.lower() else set()

    def is_named(name: str) -> bool:
        hint = _PACKAGE_HINT.fullmatch(name)
        if name in words or (hint and hint[1].lower() in packages):
            return True
        if computes and not _OF_THE_SESSION.fullmatch(name):
            return True
        return not is_toolkits and name.startswith(starts)

    return sorted(filter(is_named, candidates))


def _words_of_script(text: str) -> set[str]:
    words = set(_WORD.findall(text))
    if not _USES_PATH.search(text):  # PATH is also a keyword of CMake's
        words.discard("PATH")
    if _USES_HOME.search(text):
        words.add("HOME")
    if _COMPUTES_NAME.search(text):
        words.add(_ALL)
    return words


def for_programs(variables: Iterable[str]) -> set[str]:
    """Leave out those that every large program names, and that decide nothing of its output."""
    names = set(variables) - VOLATILE
    return {n for n in names if not _INCIDENTAL.fullmatch(n) and not _OF_THE_SESSION.fullmatch(n)}


def is_in_program(path: Path, name: str) -> bool:
    # Go and Rust end no string with a zero. Without one, a short name would be found anywhere.
    wanted = os.fsencode(name if "_" in name else f"{name}\0")
    try:
        with open(path, "rb") as stream:
            return mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ).find(wanted) >= 0
    except (OSError, ValueError):  # it is gone, or empty
        return False


def hash_words(texts: Iterable[str], programs: Iterable[str]) -> str:
    """Sum up scripts and programs that another checkout will not have. Words may be secret."""
    words = {word for text in texts for word in _words_of_script(text)}
    for path in programs:
        with open(path, "rb") as stream:
            words |= for_programs(map(bytes.decode, _WORD_IN_PROGRAM.findall(stream.read())))
    return ",".join(sorted(map(_hash, words)))


def among_hashed(hashes: str, variables: Iterable[str]) -> list[str]:
    """Return those of the `variables` that the files behind `hash_words` may read."""
    known = set(hashes.split(","))
    computes = _hash(_ALL) in known
    return [
        name
        for name in sorted(set(variables) - VOLATILE)
        if _hash(name) in known or (computes and not _OF_THE_SESSION.fullmatch(name))
    ]


def has_hashed(hashes: str, names: Iterable[str]) -> bool:
    """Tell whether the texts behind `hash_words` have the first word of any of the names."""
    words = (word for name in names for word in _WORD.findall(name)[:1])
    return not set(hashes.split(",")).isdisjoint(map(_hash, words))


def _hash(word: str) -> str:
    return f"{zlib.crc32(os.fsencode(word)):x}"


def read_by_cmake_file(path: Path) -> list[str]:
    """Return the variables that a CMake file reads as `$ENV{NAME}` and the like."""
    return _find_reads(_IN_CMAKE, path)


def read_by_source(path: Path) -> list[str]:
    """Return the variables that a C source reads with `getenv("NAME")`."""
    return _find_reads(_IN_CODE, path)


def _find_reads(pattern: re.Pattern[str], path: Path) -> list[str]:
    names = set(pattern.findall(read_text(str(path)))) - VOLATILE
    return sorted(name for name in names if not _INCIDENTAL.fullmatch(name))
