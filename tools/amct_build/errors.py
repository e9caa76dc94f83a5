"""Define the failures that users can meet. Each says what happened, where, and what to do next."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_TEXT = 500
_LIKENESS = 0.66  # `cup` has two of the three letters of `cpu` in order


class Error(Exception):
    """An expected failure, shown without a traceback."""

    def __init__(
        self,
        message: str,
        *,
        where: Path | str = "",
        fix: str = "",
        output: str = "",
        log: Path | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.where = where
        self.fix = fix
        self.output = output
        self.log = log

    def __str__(self) -> str:
        notes = {"in": self.where, "log": self.log, "fix": self.fix}
        lines = [self.message, *(f"    {line}" for line in self.output.splitlines())]
        return "\n".join(lines + [f"  {label}: {text}" for label, text in notes.items() if text])


class SettingsError(Error):
    """A flag, an environment variable or a settings file is wrong."""

    def __init__(self, message: str, *, where: Path | str = "", fix: str = "") -> None:
        # Both may quote the file, where one key or value can be as long as a book.
        super().__init__(_cut_short(message), where=where, fix=_cut_short(fix))


def _cut_short(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}...{text[-half:]}"


class TreeError(Error):
    """The operator folders cannot be built as they lie."""


class ToolchainError(Error):
    """A program, a Python package or the toolkit is missing or unusable."""


class BuildError(Error):
    """An operator's own build failed."""


class CommandError(BuildError):
    """A command of a build failed. The steps that succeeded need not run again."""


class AbortedError(BuildError):
    """A build was cut short, as by a signal or a full disk. Running it again would not help."""


class DamagedError(Error):
    """A library or a wheel cannot be read."""


class AuditError(Error):
    """The wheel would not work where it is meant to."""


class FileError(Error):
    """The operating system refused a file operation."""


class Interrupted(BaseException):
    """A signal asked the program to stop."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


def suggestion(word: str, choices: Iterable[str], noun: str) -> str:
    """Suggest the choice that is near an unknown word, or else list all of them."""
    known = sorted(choices)
    if near := nearest(word, known):
        return f"did you mean {near}?"
    return f"the {noun} are {', '.join(known)}"


def nearest(word: str, choices: Iterable[str], likeness: float = _LIKENESS) -> str | None:
    """Return the choice that `word` may be a misspelling of, or None."""
    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[matches[0]] if matches else None


_FIXES = {
    errno.ENOSPC: "free some disk space, then build again",
    errno.EDQUOT: "free some disk space, then build again",
    errno.EFBIG: "raise the limit on file size (ulimit -f)",
    errno.EROFS: "build in a folder that can be written",
    errno.EACCES: "check the permissions of that path and of its folder",
    errno.EPERM: "check the permissions of that path and of its folder",
    errno.EEXIST: "move that file away: a folder of that name is needed",
    errno.ENOTDIR: "move the file away that stands where a folder is needed",
}


@contextmanager
def file_errors(subject: Path | str = "") -> Iterator[None]:
    """Turn an `OSError` into a `FileError`, about `subject` if it names no file itself."""
    try:
        yield
    except OSError as error:
        raise FileError(
            error.strerror or str(error),
            where=str(error.filename2 or error.filename or subject),
            fix=_FIXES.get(error.errno or 0, ""),
        ) from error
