"""Tell whether a package that was installed or removed can have made a difference to a build.

Python lists site-packages once, and then looks names up in its memory. So an import that failed
leaves no trace. A package counts if any code that the build read has its name.
"""

import os
import re
from collections.abc import Iterable, Iterator

from ..action import Action, Input, Inputs, Kind, Outputs
from ..system import files
from ..system.scripts import may_be_script, read_text
from . import variables
from .fingerprints import Fingerprints

# A script that may find a package without having its name.
_ENUMERATES = re.compile(
    r"""\b(import_module|__import__|find_spec|version|distribution)\((?!\s*["'][\w.-]+["']\s*[,)])
      | \b(iter_modules|walk_packages|distributions|working_set|pip|exec\(|eval\()
    """,
    re.VERBOSE,
)
_FINDS_SITE = re.compile(r"purelib|platlib|getsitepackages|-packages|sys\.path")
_LISTS = re.compile(r"\b(listdir|scandir|iterdir|r?glob|walk)\(")  # os.listdir(folder)
_METADATA = re.compile(r"/([^/]+\.dist-info)(/|$)")  # {site}/six-1.17.0.dist-info/METADATA
_GROUP = re.compile(r"^\[(?!console_scripts|gui_scripts)(.+)\]", re.MULTILINE)  # [torch.backends]
_RUNS_AT_START = re.compile(r".*\.(pth|egg|egg-link)|(site|user)customize\b.*")  # a.pth


def may_enumerate(texts: Iterable[str]) -> bool:
    """Tell whether the user's Python may depend on packages that it does not name."""
    return any(
        _ENUMERATES.search(text) or (_FINDS_SITE.search(text) and _LISTS.search(text))
        for text in texts
    )


def may_be_unrelated(input: Input) -> bool:
    return input.kind is Kind.PACKAGES or ".dist-info" in input.subject


def without_unrelated(
    changed: list[Input], own: Inputs, installed: Inputs, fingerprints: Fingerprints
) -> list[Input]:
    """Return `changed`, or nothing if only packages that the build has no name of have changed."""
    entries: set[str] = set()
    for input in changed:
        if input.kind is Kind.PACKAGES:
            names = {*installed[input].split("/")} ^ {*fingerprints[input].split("/")}
            entries.update(f"{fingerprints.path_of(input)}/{name}" for name in names if name)
        elif found := _METADATA.search(fingerprints.path_of(input)):  # as read for entry points
            entries.add(found.string[: found.end(1)])
        else:
            return changed
    if any(_RUNS_AT_START.fullmatch(os.path.basename(entry)) for entry in entries):
        return changed
    words = sorted({word for entry in entries for word in _words_for(entry)})
    is_named = _is_named_by_user(words, own, fingerprints)
    return changed if is_named or _is_named_by_installed(words, installed, fingerprints) else []


def _words_for(entry: str) -> Iterator[str]:
    """Yield the words by which code can find `six.py`, `six/` or `six-1.17.0.dist-info/`."""
    yield re.split(r"[-.]", os.path.basename(entry))[0]
    yield from _GROUP.findall(read_text(f"{entry}/entry_points.txt"))


def _any_of(words: Iterable[str]) -> str:
    """Return a pattern for the words, in which a distribution's - . and _ are alike."""
    return "|".join("[-_.]".join(map(re.escape, word.split("_"))) for word in words)


def _is_named_by_user(words: list[str], inputs: Inputs, fingerprints: Fingerprints) -> bool:
    pattern = re.compile(rf"\b({_any_of(words)})\b", re.IGNORECASE)
    paths = (fingerprints.path_of(one) for one in inputs if one.kind is Kind.VARIABLES_IN)
    texts = [*map(read_text, paths), *fingerprints.environment.variables.values()]
    hashed = (input.subject for input in inputs if input.kind is Kind.VARIABLES_AMONG)
    is_in_generated = any(variables.has_hashed(hashes, words) for hashes in hashed)
    return is_in_generated or any(map(pattern.search, texts))


def _is_named_by_installed(words: list[str], inputs: Inputs, fingerprints: Fingerprints) -> bool:
    """Search only the imports and strings of installed scripts. Their comments have any word."""
    pattern = re.compile(rf"""((import|from) +([\w. ]+, *)*|["'])({_any_of(words)})\b""", re.I)
    read = {one.subject: inputs[one] for one in inputs if one.kind is Kind.FILE}

    def search(sandbox: object) -> Outputs:
        paths = (fingerprints.roots.expand(name) for name in read if not _METADATA.search(name))
        texts = (read_text(path) for path in paths if may_be_script(path))
        quick = [word.split("_")[0].lower() for word in words]
        holding = (text for text in texts if any(word in text.lower() for word in quick))
        return Outputs(value=any(map(pattern.search, holding)))

    key = {"the packages": repr(words), "the installed files": files.hash_value(read)}
    return bool(fingerprints.actions.require(Action("searching for packages", key, search)).value)
