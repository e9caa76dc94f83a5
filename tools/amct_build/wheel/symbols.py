"""Find the symbols that a library uses and that nothing will give it."""

import functools
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..cache.digests import DigestCache, signature
from ..model import Distribution, Finding, Member
from ..regex import regex
from ..system import elf, files
from .loader import Loader

TORCH_CPP_SYMBOL = regex(
    rb"_Z(T[VIST]|GV)?N?K?[RO]?(2at|3c10|4c10d|5torch|6caffe2|6at_npu|7c10_npu|9torch_npu)"
)
PYTHON_SYMBOL = regex(rb"_?Py[A-Z_]")  # PyList_New or _Py_NoneStruct
_SANITIZER_SYMBOL = regex(rb"__([a-z]+san|sanitizer)_")  # its runtime is preloaded
# Every Python process has these.
_ALWAYS_LOADED = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0")


def check_symbols(
    member: Member,
    others: Sequence[Member],
    frameworks: Mapping[str, Distribution],
    loader: Loader,
    digests: DigestCache,
) -> Iterator[Finding]:
    """`others` are the shipped libraries that may be loaded with it."""
    torch = frameworks.get("torch")
    core = digests.digest(torch.folder / "lib/libc10.so") if torch else ""
    # Most edits leave what a library needs as it was, and then torch's symbols need not be read.
    needs = digests.answer(["needs", member.digest], lambda: _hash_of_needs(member))
    question = ["unresolved", needs, [other.digest for other in others if other != member], core]
    question += [str(frameworks), loader.folders]
    of_torch, homeless = digests.answer(
        question, lambda: _unresolved(member, others, frameworks, loader)
    )
    name = posixpath.basename(member.name)
    if torch and of_torch:
        message = f"{name} needs {_first_of(of_torch)}, which torch {torch.version} lacks"
        fix = "compile it with this torch's headers and its _GLIBCXX_USE_CXX11_ABI"
        yield Finding("error", "torch-symbol", message, member.origin, fix)
    if homeless:
        message = f"{name} needs {_first_of(homeless)}, which nothing that it links defines"
        fix = "add the source file to its target, or link the library that has it"
        yield Finding("warning", "undefined-symbol", message, member.origin, fix)


def _hash_of_needs(member: Member) -> str:
    assert member.binary
    symbols = sorted(map(os.fsdecode, elf.read_symbols(member.path).required))
    return files.hash_value([symbols, member.binary.needed, member.binary.runpath])


def _first_of(names: Sequence[str]) -> str:
    return f"{names[0]} (and {len(names) - 1} more)" if len(names) > 1 else names[0]


def _is_torchs(symbol: bytes) -> bool:
    return bool(TORCH_CPP_SYMBOL.match(symbol)) or symbol.startswith(b"aoti_torch_")


def _unresolved(
    member: Member, others: Sequence[Member], frameworks: Mapping[str, Distribution], loader: Loader
) -> tuple[list[str], list[str]]:
    """Those that torch should define, and the rest."""
    wanted = {
        symbol
        for symbol in elf.read_symbols(member.path).required
        if not PYTHON_SYMBOL.match(symbol) and not _SANITIZER_SYMBOL.match(symbol)
    }
    wanted = _not_in(wanted, [other.path for other in others if other != member])
    of_torch = set(filter(_is_torchs, wanted))
    homeless = wanted - of_torch
    for path in _libraries_loaded_for(member, others, loader):
        if not homeless:
            break
        # What an absent library defines is unknown, and its absence is told already.
        homeless = _not_in(homeless, [path]) if path else set()

    folders = [found.folder / "lib" for found in frameworks.values()]
    patterns = ("libc10*.so", "libtorch*.so", "*.so")  # the likeliest first
    paths = (path for text in patterns for folder in folders for path in sorted(folder.glob(text)))
    of_torch = _not_in(of_torch, paths)
    return sorted(map(os.fsdecode, of_torch)), sorted(map(os.fsdecode, homeless))


def _libraries_loaded_for(
    member: Member, others: Sequence[Member], loader: Loader
) -> Iterator[Path | None]:
    """This machine's libraries that are loaded with it; None for one that is not found."""
    yield from (Path(path) for name in _ALWAYS_LOADED if (path := loader.find(name)))
    seen = {*_ALWAYS_LOADED, *(posixpath.basename(other.name) for other in others)}
    queue = [(shipped.binary, "") for shipped in (member, *others)]
    for binary, folder in queue:
        for name in binary.needed if binary else ():
            if posixpath.basename(name) in seen:
                continue
            seen.add(name)
            assert binary
            path = loader.find(name, [*binary.search_path, folder])
            if not path or not elf.is_elf(path):
                yield None
                continue
            yield Path(path)
            real = os.path.realpath(path)
            queue.append((elf.read_binary(Path(real), ""), os.path.dirname(real)))


def _not_in(symbols: set[bytes], libraries: Iterable[Path]) -> set[bytes]:
    for library in libraries:
        if not symbols:
            break
        symbols = symbols - _defined(library, signature(library.stat()))
    return symbols


@functools.cache
def _defined(library: Path, state: str) -> set[bytes]:
    """Read once for all operators; `state` sees that a changed file is read again."""
    return elf.read_symbols(library).defined
