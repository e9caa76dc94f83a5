"""Share results between machines, through a store that may fail or be damaged at any time.

    v1/results/KEY/INPUTS   a result's record
    v1/files/DIGEST/N       piece N of a file, which all results that have this file share

Each object is compressed. A record is written after its files, and each file is checked when it is
read. So whatever goes wrong is a miss.
"""

import contextlib
import functools
import hashlib
import itertools
import logging
import os
import queue
import re
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ..action import RESULT_FOLDER, ActionResult
from ..system import files
from ..system.digests import LINK_TO
from ..tracing.changes import changes_in
from ..tracing.fingerprints import Fingerprints
from . import results
from .remote import Remote, RemoteError

_log = logging.getLogger(__name__)

FOLDER = Path("the team's cache")  # of a result that has not been downloaded

_PIECE = 2 << 20  # bytes; only a file's last piece is shorter
_LARGEST_RECORD = 64 << 20
_MOST_RECORDS = 20  # that are tried for one key, the newest first
_DIGEST = re.compile("[0-9a-f]{64}")  # a SHA-256
_NAME = re.compile(f"{_DIGEST.pattern}/{_DIGEST.pattern}")  # KEY/INPUTS


class _DamagedError(Exception):
    """An object is missing, or is not what its name says."""


class TeamStore:
    def __init__(self, url: str, say: Callable[[str], None], *, uploads: bool) -> None:
        self._remote = Remote(url)
        self._say = say
        self._uploads = uploads
        self._has_given_up = False
        self._has_met_damage = False  # then files are written even if the store has them
        self._to_upload: queue.Queue[ActionResult] = queue.Queue()
        self._uploaded: set[str] = set()  # digests
        self._read_common_inputs = functools.lru_cache(8)(lambda d: b"".join(self._read_file(d)))
        if uploads:  # while the build goes on; a daemon, so that Ctrl-C does not wait for it
            threading.Thread(target=self._upload_all, daemon=True).start()

    def find(
        self, key: Mapping[str, str], fingerprints: Fingerprints, names: Sequence[str] = ()
    ) -> ActionResult | None:
        """Return a result that fits, without its files. Try only the `names`, if any are given."""
        with self._giving_up("is not used"):
            for result in self._results_for(key, names) if not self._has_given_up else ():
                with contextlib.suppress(_DamagedError):
                    if self._fits(result, key, fingerprints):
                        return result
        return None

    def download(self, result: ActionResult, folder: Path) -> ActionResult | None:
        """Put a result that `find` gave into an action's folder. Return None if that fails."""
        copy = result._replace(folder=files.fresh_folder(folder / RESULT_FOLDER))
        with self._giving_up("is not used"), contextlib.suppress(_DamagedError):
            for name, digest in result.digests.items():
                path = copy.path(name)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as stream:
                    if name == results.COMMON_INPUTS:
                        stream.write(self._read_common_inputs(digest))
                    else:
                        stream.writelines(self._read_file(digest))
                path.chmod(0o755 if name in result.executables else 0o644)
            results.save(copy)
            return copy
        files.remove(copy.folder)
        return None

    def add(self, result: ActionResult) -> None:
        """Start to send a result, unless it holds for this checkout only."""
        if self._uploads and results.may_be_shared(result):
            self._to_upload.put(result)

    def finish_uploads(self) -> None:
        self._to_upload.join()

    def check(self) -> str:
        """Try the store as a build would use it. Say what is wrong, or return ""."""
        try:
            self._remote.newest_first("v1/check")
            if self._uploads:
                self._remote.put("v1/check/written", b"")
        except RemoteError as error:
            return error.message
        return ""

    @contextlib.contextmanager
    def _giving_up(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except RemoteError as error:
            if not self._has_given_up:
                self._say(f"the cache at {self._remote.url} {consequence}: {error.message}")
            self._has_given_up = True

    def _upload_all(self) -> None:
        while True:
            result = self._to_upload.get()
            # A later build may have replaced its files, or another process trimmed the store.
            with contextlib.suppress(_DamagedError, OSError), self._giving_up("cannot be written"):
                if not self._has_given_up:
                    self._upload(result)
            self._to_upload.task_done()

    def _upload(self, result: ActionResult) -> None:
        for name, digest in result.digests.items():
            if digest not in self._uploaded:
                self._write_file(result.path(name), digest)
                self._uploaded.add(digest)
        name = f"v1/results/{results.name_in_store(result)}"
        self._remote.put(name, zlib.compress(results.to_bytes(result), 1))

    def _results_for(self, key: Mapping[str, str], given: Sequence[str]) -> Iterator[ActionResult]:
        names = [f"v1/results/{name}" for name in given if _NAME.fullmatch(name)]
        names = names or self._remote.newest_first(f"v1/results/{files.hash_value(key)}")
        for name in names[:_MOST_RECORDS]:
            try:
                result = results.from_bytes(self._read(name, _LARGEST_RECORD), FOLDER, key)
            except (_DamagedError, ValueError, TypeError, LookupError, AttributeError):
                result = None
            if result:
                yield result
            else:
                _log.debug(f"{name} in the team's cache is damaged")

    def _fits(
        self, result: ActionResult, key: Mapping[str, str], fingerprints: Fingerprints
    ) -> bool:
        if not _keeps_to_its_folders(result, fingerprints):
            _log.debug("a result in the team's cache names a path outside the tree")
            return False

        def read_common_inputs() -> bytes:
            return self._read_common_inputs(result.digests[results.COMMON_INPUTS])

        changes = results.changes_since(result, key, fingerprints, read_common_inputs)
        if changes:
            _log.debug(f"a result in the team's cache does not fit: {results.describe(changes)}")
        return not changes

    def _read(self, name: str, most_bytes: int) -> bytes:
        if self._has_given_up:
            raise _DamagedError
        unpacker = zlib.decompressobj()
        with contextlib.suppress(zlib.error):
            data = unpacker.decompress(self._remote.get(name) or b"", most_bytes + 1)
            if unpacker.eof and len(data) <= most_bytes:
                return data
        self._has_met_damage = True
        raise _DamagedError

    def _read_file(self, digest: str) -> Iterator[bytes]:
        """Yield a file's pieces. Raise `_DamagedError`, at the latest at the end."""
        checksum = hashlib.sha256()
        for number in itertools.count():
            piece = self._read(f"v1/files/{digest}/{number}", _PIECE)
            checksum.update(piece)
            yield piece
            if len(piece) < _PIECE:
                break
        if checksum.hexdigest() != digest:
            self._has_met_damage = True
            raise _DamagedError

    def _write_file(self, path: Path, digest: str) -> None:
        last = path.stat().st_size // _PIECE
        # The last piece is written last, so it stands for all.
        if not self._has_met_damage and self._remote.has(f"v1/files/{digest}/{last}"):
            return
        if files.hash_file(path) != digest:
            raise _DamagedError
        with path.open("rb") as stream:
            for number in range(last + 1):
                self._remote.put(
                    f"v1/files/{digest}/{number}", zlib.compress(stream.read(_PIECE), 1)
                )


def _keeps_to_its_folders(result: ActionResult, fingerprints: Fingerprints) -> bool:
    """Tell whether restoring it would write only into its own folder and into the tree."""
    root = str(fingerprints.workspace.root)
    changes = changes_in(result.inputs, fingerprints.roots.expand)
    links = {path for path, change in changes.items() if change.after.startswith(LINK_TO)}

    def is_in_tree(name: str) -> bool:
        path = f"{root}/{name}"
        if {"", ".", "..", ".git"} & set(name.split("/")) or path not in changes:
            return False
        folder = os.path.dirname(path)
        return os.path.realpath(folder) == folder and links.isdisjoint(files.folders_above(path))

    has_digests = all(map(_DIGEST.fullmatch, result.digests.values()))
    return has_digests and all(map(is_in_tree, result.tree_changes))
