"""The list of the files that builds wrote into the tree.

The files stay where they are, as they do under plain CMake and Make. The list tells them from the
user's own: a file counts as generated only while it has the content that a build gave it.
"""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..model import Job, Tree
from ..system import files
from .digests import DigestCache

PATCHED = ""  # the content of a user's file that a build changed; no file ever matches it

_FORMAT = 2


class Generated(NamedTuple):
    content: str  # as `DigestCache.fingerprint` gives it
    operator: str
    soc: Sequence[str]  # its names, as `names_of_soc` gives them
    build: str  # the same for all the files that one build wrote or took over
    step: str


def names_of_soc(job: Job) -> list[str]:
    """List the words by which a file's name may say that it is for this job's SOC."""
    soc = job.soc
    return [soc.chip, soc.chip.lower(), soc.name, soc.arch, soc.arch.removeprefix("dav-")]


def new_build_id() -> str:
    return os.urandom(8).hex()


def list_file(tree: Tree) -> Path:
    """Return the file that holds the list. `clean` keeps it, as it keeps the listed files."""
    return tree.private / "generated"


class GeneratedFiles:
    def __init__(self, tree: Tree, digests: DigestCache) -> None:
        self._file = list_file(tree)
        self._start = f"{tree.home}/"  # paths are kept from here, so the tree may move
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
