"""Write a wheel's zip file: the same bytes for the same members."""

import base64
import csv
import hashlib
import io
import time
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import TreeError
from ..model import Member
from ..system import files
from ..system.clock import timestamp

_LEVEL = 1  # three times as fast as the default, for a tenth more bytes
_UNIX = 3


def add_members(path: Path, members: Iterable[Member]) -> None:
    """Append to a zip file, or create it."""
    with zipfile.ZipFile(path, "a") as archive:
        for member in members:
            _add(archive, member)


def record_of(members: Sequence[Member]) -> Member:
    """Return the RECORD of a wheel's members, the last of which lies in .dist-info."""
    name = members[-1].name.partition("/")[0] + "/RECORD"
    rows = [(member.name, record_hash(member.digest), member.size) for member in members]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*rows, (name, "", "")])
    return Member.of(name, text.getvalue().encode())


def record_hash(digest: str) -> str:
    """Spell a SHA-256 as a RECORD does."""
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("=")


def changed_meanwhile(member: Member) -> TreeError:
    problem = "a file changed while the wheel was being written"
    return TreeError(problem, where=member.origin, fix="build again")


def _add(archive: zipfile.ZipFile, member: Member) -> None:
    info = zipfile.ZipInfo(member.name, time.gmtime(timestamp())[:6])
    info.create_system = _UNIX
    info.external_attr = (0o100755 if member.executable else 0o100644) << 16
    info.file_size = member.size  # by this, zipfile chooses whether it needs ZIP64
    info.compress_type = zipfile.ZIP_DEFLATED
    info._compresslevel = _LEVEL  # type: ignore[attr-defined]  # it is public from Python 3.13 on

    content = member.content
    digest = hashlib.sha256()
    source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
    with source, archive.open(info, "w") as target:
        for chunk in files.chunks(source):
            digest.update(chunk)
            target.write(chunk)
    if digest.hexdigest() != member.digest:
        raise changed_meanwhile(member)
