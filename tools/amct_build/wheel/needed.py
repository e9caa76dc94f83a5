"""Tell which of the files that git ignores a wheel's other files cannot do without."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ..action import Actions, cached_call
from ..model import Member, Python
from ..system import elf
from ..system.files import folders_above
from . import file_names
from .copies import names_in_code
from .modules import extension_endings
from .python_source import names_library, read_source

_SUFFIXED_PATTERN = re.compile(r".*\*.*\.\w+")  # *.bin or tiles/*/k.json, but not *


class Needed:
    def __init__(self, members: Sequence[Member], python: Python, actions: Actions) -> None:
        self._actions = actions
        self._endings = extension_endings(python)
        self._code = [member for member in members if member.is_host_code]
        self._libraries = {posixpath.basename(member.name) for member in members if member.binary}
        self._modules = {_without_ending(member.name) for member in self._code}
        self._folders = {folder for member in members for folder in folders_above(member.name)}
        self._unguarded: set[str] = set()
        self._texts: set[str] = set()
        self._beside: set[tuple[str, str]] = set()  # a folder, and a text of Python there
        for member in members:
            if member.name.endswith(".py"):
                self._read(member)
        self._named_folders = {_last_folder(text) for _, text in self._beside}
        self._patterns = [pair for pair in self._beside if _SUFFIXED_PATTERN.fullmatch(pair[1])]

    def _read(self, member: Member) -> None:
        source = read_source(member, "module.module", self._actions)
        texts = cached_call(self._actions, file_names.required_by, member.path)
        self._unguarded.update(source.unguarded)
        self._texts.update(texts)
        if source.looks_beside_itself:
            self._beside.update((posixpath.dirname(member.name), text) for text in texts)

    def needs(self, name: str) -> bool:
        """Tell whether the members need the file that would have this name in the wheel."""
        return self._needs_library(name) if elf.is_library_name(name) else self._needs_data(name)

    def _needs_library(self, name: str) -> bool:
        library = posixpath.basename(name)
        module = library.partition(".")[0]
        if library in self._libraries:
            return False
        if module in self._unguarded and library.removeprefix(module) in self._endings:
            return _without_ending(name) not in self._modules
        # A pattern such as lib*.so that a shipped library meets says nothing of this one.
        patterns = [text for text in self._unguarded if names_library([text], library)]
        unmet = (
            text
            for text in patterns
            if not any(names_library([text], shipped) for shipped in self._libraries)
        )
        return any(unmet) or any(names_in_code(one, library, self._actions) for one in self._code)

    def _needs_data(self, name: str) -> bool:
        parts = name.split("/")
        if any("/".join(parts[start:]) in self._texts for start in range(len(parts))):
            return True
        if any(self._matches(name, home, pattern) for home, pattern in self._patterns):
            return True
        # A folder is needed whole only if nothing else of it ships.
        absent = set(folders_above(name)) - self._folders
        return any(posixpath.basename(folder) in self._named_folders for folder in absent)

    def _matches(self, name: str, home: str, pattern: str) -> bool:
        """Match a name against a pattern from a Python file in the folder `home`."""
        parts = name.split("/")
        count = pattern.count("/") + 1
        is_in_reach = count > 1 or parts[:-1] == home.split("/") or parts[-2] in self._named_folders
        return is_in_reach and fnmatchcase("/".join(parts[-count:]), pattern)


def _last_folder(text: str) -> str:
    """Return `kernels` for `data/kernels` and for `kernels/*`."""
    return posixpath.basename(text.rstrip("*/"))


def _without_ending(name: str) -> str:
    folder, base = posixpath.split(name)
    return f"{folder}/{base.partition('.')[0]}"
