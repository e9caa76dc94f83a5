"""Write a wheel: the same bytes for the same members, in little time and memory.

`zipfile` can neither take isal's deflate, which is many times faster than zlib's, nor copy a
member that is already compressed. So the format is written here.
"""

import base64
import hashlib
import itertools
import os
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ..errors import TreeError
from ..model import Member
from ..system import files
from ..system.clock import timestamp

METHOD = 2  # raise it when the same member is compressed into other bytes

_LEVEL = 1  # level 3 gives other bytes on other processors
_FULL = 0xFFFFFFFF
_ZIP64_FROM = 1 << 31  # leaves room for deflate to grow a member
_UTF8 = 0x800
_DEFLATE = 8


class Span(NamedTuple):
    """Where a member's compressed bytes lie in a wheel."""

    offset: int
    length: int
    crc: int


def write_wheel(
    path: Path,
    members: Sequence[Member],
    old: Path | None = None,
    reusable: Mapping[str, Span] = {},
) -> dict[str, Span]:
    """Write the members, the last of which lies in .dist-info, and their RECORD.

    Gives each one's span by its digest. Those of an earlier call spare compressing them again.
    """
    when = time.gmtime(timestamp())
    stamp = (  # the time and the date, as MS-DOS packs them
        when.tm_hour << 11 | when.tm_min << 5 | when.tm_sec // 2,
        (when.tm_year - 1980) << 9 | when.tm_mon << 5 | when.tm_mday,
    )
    spans, directory = {}, []
    with path.open("wb") as out:
        for member in (*members, _record(members)):
            name, start = member.name.encode(), out.tell()
            out.write(_headers(member, name, stamp, start, Span(0, 0, 0))[0])
            offset = out.tell()
            if old and member.digest in reusable:
                crc = _copy_span(old, reusable[member.digest], out)
            else:
                crc = _compress(member, out)
            span = spans[member.digest] = Span(offset, out.tell() - offset, crc)
            local, central = _headers(member, name, stamp, start, span)
            out.seek(start)
            out.write(local)
            out.seek(0, os.SEEK_END)
            directory.append(central)
        start = out.tell()
        out.writelines(directory)
        out.write(_end(len(directory), start, out.tell()))
        out.flush()
        os.fsync(out.fileno())
    return spans


def record_hash(digest: str) -> str:
    """A SHA-256 as a RECORD spells it."""
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("=")


def _record(members: Sequence[Member]) -> Member:
    name = members[-1].name.partition("/")[0] + "/RECORD"
    rows = []
    for member in members:
        rows.append(f"{_for_csv(member.name)},{record_hash(member.digest)},{member.size}\n")
    return Member.of(name, "".join([*rows, f"{name},,\n"]).encode())


def _for_csv(text: str) -> str:
    if "," not in text and '"' not in text:
        return text
    doubled = text.replace('"', '""')
    return f'"{doubled}"'


def _pieces(member: Member) -> Iterator[bytes]:
    if isinstance(member.content, bytes):
        yield member.content
    else:
        with member.content.open("rb") as stream:
            yield from files.chunks(stream)


def _compress(member: Member, out: IO[bytes]) -> int:
    from isal import isal_zlib

    pieces = _pieces(member)
    first_piece = next(pieces, b"")
    # At a stream's first byte, isal hashes an address by mistake. One file in a few thousand then
    # gets other bytes in each run. So that byte is stored as it is, and isal goes on after it.
    head = first_piece[:1]
    out.write(_stored_block(head))
    deflater = isal_zlib.compressobj(_LEVEL, wbits=-15, zdict=head)
    crc = isal_zlib.crc32(head)
    digest = hashlib.sha256(head)
    for piece in itertools.chain([first_piece[1:]], pieces):
        crc = isal_zlib.crc32(piece, crc)
        digest.update(piece)
        out.write(deflater.compress(piece))
    out.write(deflater.flush())
    if digest.hexdigest() != member.digest:
        raise TreeError(
            "a file changed while the wheel was being written",
            where=member.origin,
            fix="build again",
        )
    return crc


def _stored_block(data: bytes) -> bytes:
    """A block of deflate's that is not compressed, and not the last."""
    return struct.pack("<B2H", 0, len(data), len(data) ^ 0xFFFF) + data


def _copy_span(old: Path, span: Span, out: IO[bytes]) -> int:
    with old.open("rb") as stream:
        stream.seek(span.offset)
        for done in range(0, span.length, files.CHUNK):
            out.write(stream.read(min(files.CHUNK, span.length - done)))
    return span.crc


def _headers(
    member: Member, name: bytes, stamp: tuple[int, int], start: int, span: Span
) -> tuple[bytes, bytes]:
    """A member's local header, and its entry in the central directory."""
    version = 20
    sizes = (span.length, member.size)
    offset = start
    local = central = b""  # the extra fields
    if max(member.size, start) >= _ZIP64_FROM:
        version = 45
        sizes = (_FULL, _FULL)
        offset = _FULL
        local = struct.pack("<2H2Q", 1, 16, member.size, span.length)
        central = struct.pack("<2H3Q", 1, 24, member.size, span.length, start)
    shared = struct.pack("<5H3LH", version, _UTF8, _DEFLATE, *stamp, span.crc, *sizes, len(name))
    mode = 0o100755 if member.executable else 0o100644
    place = struct.pack("<4H2L", len(central), 0, 0, 0, mode << 16, offset)
    return (
        b"PK\3\4" + shared + struct.pack("<H", len(local)) + name + local,
        b"PK\1\2" + bytes([version, 3]) + shared + place + name + central,
    )


def _end(count: int, start: int, end: int) -> bytes:
    size, large = end - start, b""
    if count >= 0xFFFF or end >= _ZIP64_FROM:
        large = struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, start)
        large += struct.pack("<4sLQL", b"PK\6\7", 0, end, 1)
        count, size, start = 0xFFFF, _FULL, _FULL
    return large + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, count, count, size, start, 0)
