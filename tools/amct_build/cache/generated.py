"""The files that builds were seen to write into the tree.

Such a file is no source, and must not steer the next build: Make would take it for up to date. So
it is set aside while its operator is built again, and put back if that build does not write it.
A file that anyone has changed since the build wrote it is the user's, and is left alone.
"""

import contextlib
import os
import stat
import threading
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..model import Tree
from ..system import files

_FORMAT = 1


class _File(NamedTuple):
    operator: str
    mark: str
    # Whether the build needs it, or makes it every time. If not, it counts in its folder's listing.
    is_product: bool


def mark_of(path: str) -> str:
    """Stays the same while a file does. A hard link or a move changes the ctime, so not that."""
    try:
        status = os.lstat(path)
    except OSError:
        return ""
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


class GeneratedFiles:
    def __init__(self, tree: Tree) -> None:
        self._record = tree.private / "generated"
        self._aside = tree.private / "set-aside"
        self._changing = threading.RLock()
        kept = files.read_record(self._record)
        rows = kept[1] if isinstance(kept, list) and kept[0] == _FORMAT else {}
        self._files = {path: _File(*fields) for path, fields in rows.items()}

    def __contains__(self, path: str) -> bool:
        file = self._files.get(path)
        return bool(file and file.mark == mark_of(path))

    def is_product(self, path: str) -> bool:
        file = self._files.get(path)
        return bool(file and file.is_product and file.mark == mark_of(path))

    def products_in(self, folder: str) -> set[str]:
        with self._changing:
            paths = [path for path in self._files if os.path.dirname(path) == folder]
        return {os.path.basename(path) for path in paths if self.is_product(path)}

    def of(self, operator: str) -> list[str]:
        with self._changing:
            return [path for path, file in self._files.items() if file.operator == operator]

    def add(self, operator: str, paths: Iterable[str], products: Collection[str]) -> None:
        with self._changing:
            before = dict(self._files)
            for path in paths:
                if mark := mark_of(path):
                    self._files[path] = _File(operator, mark, path in products or path in before)
            if self._files != before:
                self._save()

    def forget(self, paths: Collection[str]) -> None:
        with self._changing:
            if paths:
                self._files = {p: file for p, file in self._files.items() if p not in paths}
                self._save()

    def set_aside(self, operator: str, paths: Iterable[str]) -> None:
        # In this order, a folder comes after all that is in it.
        for path in sorted(filter(self.__contains__, paths), reverse=True):
            if mark_of(path) == "folder":
                with contextlib.suppress(OSError):  # it holds something of the user's
                    os.rmdir(path)
            else:
                files.move(path, f"{self._aside / operator}{path}")

    def put_back(self, operator: str) -> list[str]:
        """Return the files that were set aside and not written again. Gives their paths."""
        folder = self._aside / operator
        returned = []
        for parent, folders, names in os.walk(folder):
            links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
            for name in [*names, *links]:
                path = f"{parent.removeprefix(str(folder))}/{name}"
                if not os.path.lexists(path):
                    files.move(f"{parent}/{name}", path)
                    returned.append(path)
        files.remove(folder)
        self.add(operator, returned, ())  # a move to another file system gives another mark
        return returned

    def recover(self) -> None:
        """Put back what a build that was killed had set aside."""
        for operator in os.listdir(self._aside) if self._aside.is_dir() else ():
            self.put_back(operator)

    def _save(self) -> None:
        files.write_record(self._record, [_FORMAT, self._files])
