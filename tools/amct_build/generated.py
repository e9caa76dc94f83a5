"""Keep the list of the files that builds wrote into the tree.

The files stay where they are, as they do under plain CMake and Make. The list tells them from the
user's own: a file counts as generated only while it has the content that a build gave it.
"""

import logging
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .action import Workspace
from .system import files, git
from .system.digests import Digests

_log = logging.getLogger(__name__)

PATCHED = ""  # the content of a user's file that a build changed; no file ever matches it

_FORMAT = 2


class Generated(NamedTuple):
    content: str  # as `Digests.fingerprint` gives it
    operator: str
    soc_names: Sequence[str]
    build: str  # the same for all the files that one build wrote or took over
    task: str


def new_build_id() -> str:
    return os.urandom(8).hex()


def list_file(workspace: Workspace) -> Path:
    """Return the file that holds the list. `clean` keeps it, as it keeps the listed files."""
    return workspace.private / "generated"


class GeneratedFiles:
    def __init__(self, workspace: Workspace, digests: Digests) -> None:
        self._file = list_file(workspace)
        self._start = f"{workspace.home}/"  # paths are kept from here, so the tree may move
        self._digests = digests
        self._changing = threading.Lock()
        kept = files.read_record(self._file)
        rows = kept[1] if isinstance(kept, list) and kept[0] == _FORMAT else {}
        self._rows = {os.path.join(self._start, name): Generated(*rows[name]) for name in rows}

    def __bool__(self) -> bool:
        return bool(self._rows)

    def get(self, path: str) -> Generated | None:
        """Return a file's row, unless the file has been edited or removed since."""
        row = self._rows.get(path)
        return row if row and row.content == self._digests.fingerprint(path) else None

    def written_by(self, operator: str) -> dict[str, Generated]:
        """Return the rows of all that an operator's builds wrote, edited since or not."""
        return {path: row for path, row in self._rows.items() if row.operator == operator}

    def unedited(self, operator: str) -> dict[str, Generated]:
        return {path: row for path, row in self.written_by(operator).items() if self.get(path)}

    def add(self, rows: Mapping[str, Generated]) -> None:
        """Save these rows, and drop those of files that are gone."""
        with self._changing:
            merged = {**self._rows, **rows}
            present = {path: row for path, row in merged.items() if os.path.lexists(path)}
            if present != self._rows:
                self._rows = present
                named = {path.removeprefix(self._start): row for path, row in present.items()}
                files.write_record(self._file, [_FORMAT, named])

    def remove_outputs(
        self, rules: Collection[set[str]], operator: str, keep: Collection[str]
    ) -> None:
        """Remove the rules' outputs as `make clean` would, except for the paths to `keep`.

        Make would take such a file for up to date, though it was made for another SOC or from an
        older input. It is removed only if running its rule again can lose nothing.
        """
        rows = self.written_by(operator)
        built_before = [paths for paths in rules if any(p in rows and p not in keep for p in paths)]
        if not built_before:
            return
        tracked = git.tracked(rows)

        def is_users(path: str) -> bool:
            return os.path.lexists(path) and (path in tracked or not self.get(path))

        # A rule may write more than it declares, as when it unpacks or patches behind a stamp.
        undeclared = rows.keys() - set().union(*rules)
        unsafe_tasks = {rows[path].task for path in undeclared if is_users(path)}
        for outputs in built_before:
            tasks = {rows[path].task for path in outputs if path in rows}
            if any(map(is_users, outputs)) or tasks & unsafe_tasks:
                _log.debug(f"{operator}: {min(outputs)} stays, as its rule wrote a user's file")
                continue
            for path in outputs.difference(keep):
                files.remove_output(path)
