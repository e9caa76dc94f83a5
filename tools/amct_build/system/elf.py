"""Read an ELF file without loading it. The audit judges what is found."""

import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import DamagedError
from .files import CHUNK
from .versions import version_order

MAGIC = b"\x7fELF"
DEVICE = "ascend"  # the machine of device code

_MACHINES = {3: "i686", 40: "arm", 62: "x86_64", 183: "aarch64", 0x1029: DEVICE}
# These come from public files and from no specification, so any other value is "unknown".
_ARCHS = {
    0x8A0000: "dav-2002",
    0x930000: "dav-2201",
    0x940000: "dav-2201",
    0x990000: "dav-3510",
    0x9A0000: "dav-3510",
}
_DEVICE_SECTIONS = (".aicore_binary", "__aicore_rel_binary", ".ascend.kernel.")
_STABLE_TORCH_MARK = ".note.amct.stable_torch."  # see cmake/stable_abi.cpp
_SANITIZERS = {b"__asan_init": "address", b"__tsan_init": "thread", b"__ubsan_handle": "undefined"}
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")  # liba.so.1.2
_GLIBC = re.compile(r"GLIBC_([\d.]+)")  # GLIBC_2.28
_WHOLE_HEADER = re.compile(rb"\x7fELF(?=[\x01\x02]{2}.{46})", re.DOTALL)
_HEADER_SIZE = 52
_OVERLAP = 256
_NOTE_HEADER_SIZE = 16  # three numbers, and "GNU"
_WEAK = 2
_DYNAMIC, _NO_BITS, _DYNAMIC_SYMBOLS, _REQUIRED_VERSIONS = 6, 8, 11, 0x6FFFFFFE  # types of section
_ALLOCATED, _COMPRESSED = 0x2, 0x800  # flags of a section
_EXECUTABLE = 0x1  # a flag of a segment


class Binary(NamedTuple):
    """What an ELF file says of itself."""

    machine: str
    archs: list[str]  # of the device code that it is or embeds
    needed: list[str]
    soname: str = ""
    runpath: str = ""
    old_rpath: bool = False  # DT_RPATH, not DT_RUNPATH
    glibc: str = ""  # the lowest version that can load it
    versions: Mapping[str, Sequence[str]] = {}  # of symbols, by the needed libraries
    build_id: str = ""
    is_object: bool = False  # it is not linked yet
    sanitizers: Sequence[str] = ()
    stable_torch: str = ""  # the version of torch's stable ABI that it was built on
    has_executable_stack: bool = False

    @property
    def search_path(self) -> list[str]:
        return self.runpath.split(":") if self.runpath else []


class _Section(NamedTuple):
    number: int
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int


class Symbols(NamedTuple):
    defined: set[bytes]
    required: set[bytes]


def is_library_name(name: str) -> bool:
    return bool(_LIBRARY_NAME.search(name))


def is_elf(path: Path | str) -> bool:
    with open(path, "rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC


def is_known(arch: str) -> bool:
    return arch in _ARCHS.values()


def read_binary(path: Path, name: str) -> Binary | None:
    """Read the file that users know as `name`. Return None if it is not ELF and need not be."""
    with path.open("rb") as stream:
        if stream.read(len(MAGIC)) != MAGIC:
            if is_library_name(name):
                raise _damaged(name, "is not an ELF library")
            return None
        try:
            return _parse(stream)
        except Exception as error:  # pyelftools raises all kinds on damaged input
            if is_library_name(name) or name.endswith(".o"):
                raise _damaged(
                    name, f"is a truncated or damaged ELF file ({error!s:.80})"
                ) from error
            return None


def find_build_id(path: Path) -> range | None:
    """Return the offsets of the bytes of a file's build id, if it has one."""
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as stream:
        elf: Any = ELFFile(stream)
        section = elf.get_section_by_name(".note.gnu.build-id")
        if not section:
            return None
        start = section["sh_offset"]
        return range(start + _NOTE_HEADER_SIZE, start + section["sh_size"])


def has_symbols_to_strip(path: Path) -> bool:
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as stream:
        sections = _list_sections(ELFFile(stream))
    return any(section.name.startswith((".symtab", ".debug_")) for section in sections)


def can_be_mapped(path: Path) -> bool:
    """Tell whether the loader would accept a file, and put each section at its address."""
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as stream:
        elf: Any = ELFFile(stream)
        segments = _segments(elf, "PT_LOAD")
        sections = _list_sections(elf)

    def is_mapped(section: _Section) -> bool:
        return any(
            section.address - segment["p_vaddr"] == section.offset - segment["p_offset"]
            and 0 <= section.offset - segment["p_offset"] <= segment["p_filesz"] - section.size
            for segment in segments
        )

    if any((one["p_vaddr"] - one["p_offset"]) % max(one["p_align"], 1) for one in segments):
        return False
    loaded = (one for one in sections if one.flags & _ALLOCATED and one.type != _NO_BITS)
    return all(is_mapped(section) for section in loaded if section.size)


def read_symbols(path: Path) -> Symbols:
    """Read a library's dynamic symbols. A weak reference is not required."""
    from elftools.elf.elffile import ELFFile

    symbols = Symbols(set(), set())
    try:
        with path.open("rb") as stream:
            elf: Any = ELFFile(stream)
            # pyelftools takes seconds over torch's symbols, one object each; struct does not.
            layout = "<>"[not elf.little_endian] + ("IBxH16x" if elf.elfclass == 64 else "I8xBxH")
            for table in _of_type(_DYNAMIC_SYMBOLS, _list_sections(elf), elf):
                names = table.stringtable.data()
                for start, info, section in struct.iter_unpack(layout, table.data()):
                    name = names[start : names.index(0, start)]
                    if section:
                        symbols.defined.add(name)
                    elif name and info >> 4 != _WEAK:
                        symbols.required.add(name)
    except Exception as error:
        raise _damaged(str(path), f"has a damaged symbol table ({error!s:.80})") from error
    return symbols


def read_constants(path: Path) -> Iterator[bytes]:
    """Yield a library's read-only data in pieces. They overlap, so that no short string is cut."""
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as stream:
        sections = (
            one for one in _list_sections(ELFFile(stream)) if one.name.startswith(".rodata")
        )
        for section in sections:
            for offset in range(0, section.size, CHUNK):
                stream.seek(section.offset + offset)
                yield stream.read(min(CHUNK + _OVERLAP, section.size - offset))


def _damaged(name: str, problem: str) -> DamagedError:
    fix = "rebuild or replace the file (if it is kept in Git LFS, run git lfs pull)"
    return DamagedError(f"{os.path.basename(name)} {problem}", where=name, fix=fix)


def _parse(stream: IO[bytes]) -> Binary:
    from elftools.elf.elffile import ELFFile

    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    machine, arch = _identify(stream.read(_HEADER_SIZE))
    elf: Any = ELFFile(stream)
    if elf["e_shoff"] + elf.num_sections() * max(elf["e_shentsize"], 1) > size:
        raise ValueError("its section table lies past its end")
    if machine == DEVICE:
        return Binary(machine, [arch], [])

    sections = _list_sections(elf)
    dynamic = _of_type(_DYNAMIC, sections, elf)
    for segment in () if sections else elf.iter_segments():
        if segment["p_offset"] + segment["p_filesz"] > size:
            raise ValueError("a segment lies past its end")
        if segment["p_type"] == "PT_DYNAMIC":
            dynamic.append(segment)
    tags: dict[str, list[str]] = {"needed": [], "soname": [], "runpath": [], "rpath": []}
    for tag in (tag for table in dynamic[:1] for tag in table.iter_tags()):
        if (kind := str(tag["d_tag"]).removeprefix("DT_").lower()) in tags:
            tags[kind].append(getattr(tag, kind))

    archs: set[str] = set()
    versions: dict[str, list[str]] = {}
    budget = size  # overlapping sections must not make a small file slow to scan
    for section in sections:
        if section.type != _NO_BITS and section.offset + section.size > size:
            raise ValueError("a section lies past its end")
        if section.name.startswith(_DEVICE_SECTIONS) and section.type != _NO_BITS:
            budget -= section.size
            if budget < 0:
                raise ValueError("its sections of device code overlap")
            archs.update(_embedded_archs(stream, section.offset, section.size))
        elif section.type == _REQUIRED_VERSIONS:
            versions = _required_versions(elf.get_section(section.number))
    names = (name for of_library in versions.values() for name in of_library)
    glibcs = [found[1] for name in names if (found := _GLIBC.fullmatch(name))]
    by_name = {section.name: section for section in sections}
    marks = [name for name in by_name if name.startswith(_STABLE_TORCH_MARK)]
    symbol_names = _data(by_name.get(".dynstr"), stream)
    return Binary(
        machine,
        sorted(archs),
        tags["needed"],
        "".join(tags["soname"]),
        ":".join(tags["runpath"] or tags["rpath"]),
        old_rpath=bool(tags["rpath"] and not tags["runpath"]),
        glibc=max(glibcs, key=version_order, default=""),
        versions=versions,
        build_id=_data(by_name.get(".note.gnu.build-id"), stream)[_NOTE_HEADER_SIZE:].hex(),
        is_object=elf["e_type"] == "ET_REL",
        sanitizers=[name for symbol, name in _SANITIZERS.items() if symbol in symbol_names],
        stable_torch=max(marks, key=version_order, default="").removeprefix(_STABLE_TORCH_MARK),
        has_executable_stack=_has_executable_stack(elf, machine),
    )


def _segments(elf: Any, kind: str) -> list[Any]:
    """Return the headers of the segments of one type, such as PT_LOAD."""
    headers = []
    for number in range(elf["e_phnum"]):
        elf.stream.seek(elf["e_phoff"] + number * elf["e_phentsize"])
        headers.append(elf.structs.Elf_Phdr.parse_stream(elf.stream))
    return [header for header in headers if header["p_type"] == kind]


def _has_executable_stack(elf: Any, machine: str) -> bool:
    if elf["e_type"] != "ET_DYN":
        return False
    if stack := _segments(elf, "PT_GNU_STACK"):
        return bool(stack[0]["p_flags"] & _EXECUTABLE)
    return machine != "aarch64"  # glibc's default for a library that does not say


def _list_sections(elf: Any) -> list[_Section]:
    """List the sections without pyelftools' parsing, which takes a second for torch's."""
    count = elf.num_sections()
    if not count:
        return []
    order = "<" if elf.little_endian else ">"
    layout = struct.Struct(order + ("IIQQQQ" if elf.elfclass == 64 else "IIIIII"))
    names = elf.get_section(elf.get_shstrndx())
    sections = []
    for number in range(count):
        elf.stream.seek(elf["e_shoff"] + number * elf["e_shentsize"])
        name, *fields = layout.unpack(elf.stream.read(layout.size))
        sections.append(_Section(number, names.get_string(name), *fields))
    return sections


def _of_type(wanted: int, sections: list[_Section], elf: Any) -> list[Any]:
    """Return the sections of one type, as pyelftools reads them."""
    return [elf.get_section(section.number) for section in sections if section.type == wanted]


def _data(section: _Section | None, stream: IO[bytes]) -> bytes:
    if not section or section.type == _NO_BITS or section.flags & _COMPRESSED:
        return b""
    stream.seek(section.offset)
    return stream.read(section.size)


def _required_versions(section: Any) -> dict[str, list[str]]:
    from itertools import islice

    most = min(section["sh_size"] // 16, 1024)  # a damaged count would go on for hours
    libraries = islice(section.iter_versions(), most)
    pairs = ((library.name, need.name) for library, needs in libraries for need in needs)
    versions: dict[str, list[str]] = {}
    for library, version in islice(pairs, most):
        versions.setdefault(library, []).append(version)
    return versions


def _identify(header: bytes) -> tuple[str, str]:
    """Return an ELF header's machine, and the arch that its flags would mean for device code."""
    order = ">" if header[5] == 2 else "<"
    (machine,) = struct.unpack_from(f"{order}H", header, 18)
    (flags,) = struct.unpack_from(f"{order}I", header, 48 if header[4] == 2 else 36)
    return _MACHINES.get(machine, f"machine {machine}"), _ARCHS.get(flags, f"unknown ({flags:#x})")


def _embedded_archs(stream: IO[bytes], start: int, size: int) -> Iterator[str]:
    for offset in range(0, size, CHUNK):
        stream.seek(start + offset)
        data = stream.read(min(CHUNK + _HEADER_SIZE - 1, size - offset))
        for found in _WHOLE_HEADER.finditer(data):
            machine, arch = _identify(data[found.start() : found.start() + _HEADER_SIZE])
            if machine == DEVICE:
                yield arch
