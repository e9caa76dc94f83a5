"""`ops_build inspect`: the audit's report on any wheel.

The wheel may be anyone's. So its sizes are bounded, and no member is unpacked under its own name.
"""

import csv
import errno
import hashlib
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..action import Actions
from ..errors import DamagedError, Error
from ..manifest_format import MANIFEST, MANIFEST_FORMAT, SocRecord
from ..model import Finding, Member, Python, Tree
from ..pipeline import read_only_cache
from ..socs import Soc
from ..system import elf, files
from ..system.versions import version_order
from ..toolchain.cann import find_toolkits
from ..toolchain.python import find_python
from ..wheel.aclnn import check_aclnn
from ..wheel.audit import Expectation, errors_of, examine
from ..wheel.earlier import find_manifest
from ..wheel.loader import Loader
from ..wheel.zip import record_hash

MOST_MEMBERS = 100_000
MOST_BYTES = 32 << 30  # unpacked
_MOST_TEXT_BYTES = 64 << 20  # of the RECORD and of the manifest
_PLATFORM = re.compile(r"linux\w*?_(x86_64|aarch64|i686)")  # manylinux_2_28_aarch64
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")  # amct_ops-1.0.0.dist-info/RECORD
_FIX = "download or build the wheel again"


class Inspection(NamedTuple):
    path: Path
    members: list[Member]
    findings: list[Finding]
    manifest: dict[str, Any] | None  # as it was read, in any format
    socs: list[SocRecord]  # of the manifest, if its format is known

    @property
    def archs(self) -> list[str]:
        return sorted({arch for m in self.members if m.binary for arch in m.binary.archs})

    @property
    def errors(self) -> tuple[Error, ...]:
        return errors_of(self.findings)


def inspect(path: Path, interpreter: str | None) -> Inspection:
    python = find_python(interpreter)
    if not path.is_file():
        raise DamagedError(f"{path} is not a file", fix="give the path of a wheel")
    with tempfile.TemporaryDirectory(prefix="ops_build-") as scratch:
        findings: list[Finding] = []
        members, package, manifest = _read(path, Path(scratch), findings)
        socs = _socs_of(manifest, path)
        platform = _PLATFORM.search(path.name.rpartition("-")[2])
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        folders.append(python.site)
        if home := os.environ.get("ASCEND_HOME_PATH"):
            folders.append(f"{home}/lib64")
        machine = platform[1] if platform else None
        loader = Loader(machine, python.frameworks, list(filter(None, folders)))
        expected = Expectation(machine, loader)
        actions = read_only_cache(Tree(Path(scratch), Path(scratch)))
        if not socs:
            findings += examine(members, expected, actions)
        findings += _check_aclnn(members, socs, package, machine or python.machine, actions)
        for soc in socs:
            folder = os.path.normpath(f"{package}/{soc['folder']}")
            own = [m for m in members if len(socs) == 1 or files.is_inside(m.name, folder)]
            is_comparable = machine == python.machine and _was_built_with(python, manifest, soc)
            frameworks = python.frameworks if is_comparable else None
            for_soc = expected._replace(soc=Soc(soc["name"], soc["arch"]), frameworks=frameworks)
            for_soc = for_soc._replace(other_archs=soc.get("other_archs", ()))
            findings += examine(own, for_soc, actions)
    if manifest and not socs:
        message = (
            f"its manifest has format {manifest['format']}, which is newer than this ops_build"
        )
        findings.append(Finding("warning", "manifest", message, MANIFEST, "upgrade ops_build"))
    return Inspection(path.absolute(), members, list(dict.fromkeys(findings)), manifest, socs)


def _check_aclnn(
    members: list[Member], socs: list[SocRecord], package: str, machine: str, actions: Actions
) -> Iterator[Finding]:
    """Check against this machine's toolkit, if it has one, the builds that are not for a newer."""
    try:
        (toolkit,) = find_toolkits((), machine)
    except Error:
        return
    here = version_order(toolkit.version)[:2]
    newer = [soc for soc in socs if version_order(soc.get("cann", ""))[:2] > here]
    unused = {soc["folder"] for soc in newer} - {soc["folder"] for soc in socs if soc not in newer}
    starts = tuple(f"{package}/{folder}/" for folder in unused)
    yield from check_aclnn([m for m in members if not m.name.startswith(starts)], toolkit, actions)


def _was_built_with(python: Python, manifest: dict[str, Any], soc: SocRecord) -> bool:
    """Tell whether this torch built the wheel. Another says nothing about its symbols."""
    linked = {name: minor for name, minor in soc["links"].items() if name != "python"}
    for name, minor in linked.items():
        found = python.frameworks.get(name)
        versions = str(manifest.get(name)).split(", ")
        if not found or found.minor != minor or found.version not in versions:
            return False
    return bool(linked)


def _read(path: Path, scratch: Path, findings: list[Finding]) -> tuple[list[Member], str, Any]:
    """Read the wheel's members, check them against its RECORD, and unpack the binaries.

    Also our manifest, if it has one, and the package that holds it. A damaged library is added
    to `findings`, so that the others are still judged.
    """
    name = ""
    try:
        with zipfile.ZipFile(path) as archive:
            listed = [info for info in archive.infolist() if not info.is_dir()]
            _check_limits(path, len(listed), sum(info.file_size for info in listed))
            record = _record(archive)
            members = []
            for number, info in enumerate(listed):
                name = info.filename
                member = _unpack(archive, info, scratch / str(number), record.pop(name, ""))
                members.append(_with_binary(member, findings))
            if name := next(iter(record), ""):
                raise ValueError("it is in the RECORD, but not in the wheel")
            name = find_manifest({member.name for member in members})
            manifest = json.loads(_text(archive, name)) if name else None
            return members, name.partition("/")[0], manifest
    except Error:
        raise
    except Exception as error:  # zipfile and its decompressors raise all kinds
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.ENOSPC):
            raise
        cause = f"{name}: {error}" if name else str(error)
        problem = f"{path.name} is not a sound wheel: {cause}"
        raise DamagedError(problem, where=path, fix=_FIX) from None


def _check_limits(path: Path, count: int, size: int) -> None:
    if count > MOST_MEMBERS:
        raise DamagedError(
            f"{path.name} has {count:,} members; the limit is {MOST_MEMBERS:,}", where=path
        )
    if size > MOST_BYTES:
        raise DamagedError(
            f"{path.name} unpacks to {size >> 30} GiB; the limit is {MOST_BYTES >> 30} GiB",
            where=path,
        )


def _text(archive: zipfile.ZipFile, name: str) -> str:
    if archive.getinfo(name).file_size > _MOST_TEXT_BYTES:
        raise ValueError(f"{name} is over the limit of 64 MiB")
    return archive.read(name).decode()


def _record(archive: zipfile.ZipFile) -> dict[str, str]:
    for name in archive.namelist():
        if _RECORD.fullmatch(name):
            rows = csv.reader(_text(archive, name).splitlines())
            pairs = (row[:2] for row in rows if len(row) > 1)
            return {path: digest for path, digest in pairs if digest and not path.endswith("/")}
    raise ValueError("it has no .dist-info/RECORD")


def _unpack(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: Path, recorded: str) -> Member:
    digest = hashlib.sha256()
    with archive.open(info) as source:
        head = source.read(len(elf.MAGIC))
        digest.update(head)
        wanted = head == elf.MAGIC or elf.is_library_name(info.filename)
        with open(path if wanted else os.devnull, "wb") as target:
            target.write(head)
            for chunk in files.chunks(source):
                digest.update(chunk)
                target.write(chunk)
    spellings = (record_hash(digest.hexdigest()), f"sha256={digest.hexdigest()}")
    if recorded.startswith("sha256=") and recorded.rstrip("=") not in spellings:
        raise ValueError("it does not match its hash in the RECORD")
    return Member(info.filename, path, digest.hexdigest(), info.file_size, origin=info.filename)


def _with_binary(member: Member, findings: list[Finding]) -> Member:
    if not member.path.exists():  # only binaries are unpacked
        return member
    try:
        return member._replace(binary=elf.read_binary(member.path, member.name))
    except DamagedError as error:
        findings.append(Finding("error", "damaged", error.message, member.name, error.fix))
        return member


def _socs_of(manifest: Any, path: Path) -> list[SocRecord]:
    try:
        if manifest is None or manifest["format"] > MANIFEST_FORMAT:
            return []
        socs = list(manifest["socs"])
        texts = []
        for soc in socs:
            texts += [soc["name"], soc["arch"], soc["folder"], *soc["operators"], *soc["links"]]
            texts += [*soc.get("other_archs", ()), soc.get("cann", "")]
        if texts and all(isinstance(text, str) for text in texts):
            return socs
    except (KeyError, TypeError):
        pass
    raise DamagedError(f"{MANIFEST} in {path.name} is damaged", where=path, fix=_FIX)
