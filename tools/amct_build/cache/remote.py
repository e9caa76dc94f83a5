"""Read and write named objects in a shared folder or an S3 bucket, without ever waiting long."""

import os
import queue
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import unquote

from ..errors import Error

_PATIENCE_SECONDS = 2.5
# A request may take this long before it counts against the patience.
_USUAL_SECONDS = 0.3
_USUAL_BYTES_PER_SECOND = 2 << 20
_STATUS = re.compile(r"status code: (\d{3} [A-Za-z ]{0,40}\w)")  # status code: 403 Forbidden
_SOURCES_OF_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_", "AWS_CONTAINER_", "AWS_METADATA_")
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")

_T = TypeVar("_T")


class RemoteError(Error):
    """The store failed, or was too slow. The message holds no key."""


class _Objects(Protocol):
    """Each method raises FileNotFoundError for an object that is not there."""

    def get(self, name: str) -> bytes: ...
    def check(self, name: str) -> None: ...
    def put(self, name: str, data: bytes) -> None: ...
    def times(self, folder: str) -> dict[str, float]: ...


class Remote:
    def __init__(self, url: str) -> None:
        self.url = url
        self._objects: _Objects | None = None
        self._lost_seconds = 0.0

    def get(self, name: str) -> bytes | None:
        try:
            return self._request(lambda objects: objects.get(name))
        except FileNotFoundError:
            return None

    def has(self, name: str) -> bool:
        try:
            self._request(lambda objects: objects.check(name))
        except FileNotFoundError:
            return False
        return True

    def put(self, name: str, data: bytes) -> None:
        try:
            self._request(lambda objects: objects.put(name, data), len(data))
        except FileNotFoundError:
            raise RemoteError("it does not exist") from None

    def newest_first(self, folder: str) -> list[str]:
        try:
            times = self._request(lambda objects: objects.times(folder))
        except FileNotFoundError:
            return []
        return sorted(times, key=times.__getitem__, reverse=True)

    def _request(self, call: Callable[[_Objects], _T], size: int = 0) -> _T:
        """Make a request in a thread that can be abandoned, as even a folder may hang under NFS."""
        objects = self._open()
        answers: queue.SimpleQueue[_T | Exception] = queue.SimpleQueue()

        def work() -> None:
            try:
                answers.put(call(objects))
            except Exception as error:  # obstore has kinds of its own
                answers.put(error)

        start = time.monotonic()
        threading.Thread(target=work, daemon=True).start()
        try:
            answer = answers.get(
                timeout=max(_USUAL_SECONDS, _PATIENCE_SECONDS - self._lost_seconds)
            )
        except queue.Empty:
            raise RemoteError("it is too slow, or does not answer") from None
        size += len(answer) if isinstance(answer, bytes) else 0
        usual = _USUAL_SECONDS + size / _USUAL_BYTES_PER_SECOND
        self._lost_seconds += max(0.0, time.monotonic() - start - usual)
        if isinstance(answer, FileNotFoundError):
            raise answer
        if isinstance(answer, Exception):
            raise RemoteError(_describe(answer)) from None
        return answer

    def _open(self) -> _Objects:
        scheme, _, rest = self.url.partition("://")
        if not self._objects:
            self._objects = _Folder(Path(unquote(rest))) if scheme == "file" else _Bucket(rest)
        return self._objects


class _Folder:
    def __init__(self, top: Path) -> None:
        self._top = top

    def get(self, name: str) -> bytes:
        return (self._top / name).read_bytes()

    def check(self, name: str) -> None:
        (self._top / name).stat()

    def put(self, name: str, data: bytes) -> None:
        path = self._top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{os.urandom(8).hex()}")  # others may be writing the same
        try:
            temporary.write_bytes(data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)

    def times(self, folder: str) -> dict[str, float]:
        paths = (path for path in (self._top / folder).iterdir() if path.name[0] != ".")
        return {f"{folder}/{path.name}": path.stat().st_mtime for path in paths}


class _Bucket:
    def __init__(self, location: str) -> None:
        try:
            from obstore.store import S3Store
        except ImportError:
            raise RemoteError("obstore is not installed; pip install obstore") from None

        bucket, _, prefix = location.strip("/").partition("/")
        config: Any = {}
        if endpoint := next(filter(None, map(os.environ.get, _ENDPOINTS)), ""):
            config["endpoint"] = endpoint
        # With no keys, obstore would ask a cloud's metadata address, which most machines lack.
        if not any(name.startswith(_SOURCES_OF_KEYS) and os.environ[name] for name in os.environ):
            config["skip_signature"] = True
        try:
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                config=config,
                client_options={"allow_http": endpoint.startswith("http://")},
                retry_config={"max_retries": 1},
            )
        except Exception:
            raise RemoteError("its URL or an AWS_ variable is not valid") from None

    def get(self, name: str) -> bytes:
        return bytes(self._store.get(name).bytes())

    def check(self, name: str) -> None:
        self._store.head(name)

    def put(self, name: str, data: bytes) -> None:
        self._store.put(name, data, use_multipart=False)

    def times(self, folder: str) -> dict[str, float]:
        objects = self._store.list(folder).collect()
        return {one["path"]: one["last_modified"].timestamp() for one in objects}


def _describe(error: Exception) -> str:
    """Say what went wrong in our own words, as a server's answer may quote the key."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    status = _STATUS.search(str(error))
    return f"it answers {status[1]}" if status else "it cannot be reached"
