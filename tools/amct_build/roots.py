"""Name the folders that lie elsewhere in another checkout, or on another machine.

What is kept says `{tree}/a/a.c` or `{cann}/include`, so that it is as good anywhere.
"""

import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

TEMPORARY = "temporary"  # with a number, a file or folder in /tmp that one step is given

_NAME = re.compile(r"\{(\w+)\}")  # {tree}
# Below it, CMake repeats the full path of a source outside the project: a.dir/home/me/tree/k.c.o
_OBJECT_FOLDER = re.compile(r".*?/CMakeFiles/[^/]+?\.dir(?=[/{])")
_END_OF_FOLDER_NAME = r"(?![\w.-])"  # so that /a/tree is not found in /a/tree2


class Roots(NamedTuple):
    folders: Mapping[str, str]  # by name, with no link in them
    spellings: tuple[tuple[str, str], ...]  # each way to write a folder and its name, longest first

    @classmethod
    def of(cls, given: Mapping[str, str]) -> "Roots":
        """Name the given folders. Of two names for one folder, use the first."""
        folders = {name: os.path.realpath(folder) for name, folder in given.items()}
        names: dict[str, str] = {}
        for name, folder in given.items():
            names.setdefault(folder, name)
            names.setdefault(folders[name], name)
        return cls(folders, tuple(sorted(names.items(), key=lambda pair: -len(pair[0]))))

    def with_more(self, folders: Mapping[str, str]) -> "Roots":
        more = Roots.of(folders)
        spellings = sorted((*self.spellings, *more.spellings), key=lambda pair: -len(pair[0]))
        return Roots({**self.folders, **more.folders}, tuple(spellings))

    def name_of(self, path: str) -> str:
        """Name the nearest root that holds an absolute path, or return "" if none does."""
        return self._nearest(path)[1]

    def is_in_toolkit(self, path: str) -> bool:
        return self.name_of(path).startswith("cann")

    def shorten(self, path: str) -> str:
        """Write an absolute path from the nearest root, if it lies in one."""
        folder, name = self._nearest(path)
        if not name:
            return path
        rest = path[len(folder) :]
        if found := "/CMakeFiles/" in rest and _OBJECT_FOLDER.match(rest):
            rest = found[0] + self.shorten(rest[found.end() :])
        return f"{{{name}}}{rest}"

    def expand(self, path: str) -> str:
        """Undo `shorten`."""
        if path[:1] != "{":
            return path
        name, _, rest = path[1:].partition("}")
        if found := "/CMakeFiles/" in rest and _OBJECT_FOLDER.match(rest):
            rest = found[0] + self.expand(rest[found.end() :])
        return self.folders.get(name, "/nonexistent") + rest

    def shorten_text(self, text: str) -> str:
        """Replace the roots by their names, wherever they stand in a text."""
        for folder, name in self.spellings:
            if folder in text:
                text = re.sub(re.escape(folder) + _END_OF_FOLDER_NAME, f"{{{name}}}", text)
        return text

    def expand_text(self, text: str) -> str:
        """Undo `shorten_text`."""
        return _NAME.sub(lambda found: self.folders.get(found[1], found[0]), text)

    def moved_text(self, text: str, to: "Roots", spell: Callable[[str], str] = str) -> str:
        """Replace these roots in a text by those of the same names. `spell` escapes a path."""
        moves = {
            spell(folder): spell(folder if (folder, name) in to.spellings else to.folders[name])
            for folder, name in self.spellings
            if name in to.folders
        }
        pattern = f"({'|'.join(map(re.escape, moves))}){_END_OF_FOLDER_NAME}"
        return re.sub(pattern, lambda found: moves[found[1]], text) if moves else text

    def _nearest(self, path: str) -> tuple[str, str]:
        return _nearest(self.spellings, path)


@functools.lru_cache(maxsize=1 << 15)  # each operator reads the same thousands of headers
def _nearest(spellings: tuple[tuple[str, str], ...], path: str) -> tuple[str, str]:
    for folder, name in spellings:
        if path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/"):
            return folder, name
    return "", ""
