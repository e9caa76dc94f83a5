"""Find the symbols that a library uses and that nothing will give it."""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..cache.digests import DigestCache, signature
from ..model import Binary, Distribution, Finding, Member
from ..system import elf, files
from .findings import severity
from .loader import Loader

TORCH_CPP_SYMBOL = re.compile(
    rb"_Z(T[VIST]|GV)?N?K?[RO]?(2at|3c10|4c10d|5torch|6caffe2|6at_npu|7c10_npu|9torch_npu)"
)
PYTHON_SYMBOL = re.compile(rb"_?Py[A-Z_]")  # PyList_New or _Py_NoneStruct
_SANITIZER_SYMBOL = re.compile(rb"__([a-z]+san|sanitizer)_")  # its runtime is preloaded
# aclrtMalloc, HcclAllReduce or ge::Tensor. aclrtlaunch_add is the project's own.
_CANN_SYMBOL = re.compile(
    r"acl(?!rtlaunch_)|rt[A-Z]|Hccl|Msprof"
    r"|_Z(T[VIST])?N?K?(2ge|2op|2fe|3atb|4gert|16platform_ascendc)"
)
# Every Python process has these.
_ALWAYS_LOADED = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0")


class Symbols:
    """Check the symbols of one variant's libraries."""

    def __init__(
        self,
        code: Sequence[Member],
        frameworks: Mapping[str, Distribution],
        loader: Loader,
        digests: DigestCache,
    ) -> None:
        self._code = code
        self._frameworks = frameworks
        self._loader = loader
        self._digests = digests
        self._by_name = {posixpath.basename(member.name): member for member in code}
        self._surroundings = functools.cache(self._find_surroundings)

    def check(self, member: Member, is_unaided: Callable[[Member], bool]) -> Iterator[Finding]:
        """`is_unaided` tells whether a library is sure to be loaded with no help."""
        of_torch, homeless = self._unresolved(member)
        name = posixpath.basename(member.name)
        torch = self._frameworks.get("torch")
        if torch and of_torch:
            message = f"{name} needs {_first_of(of_torch)}, which torch {torch.version} lacks"
            fix = "compile it with this torch's headers and its _GLIBCXX_USE_CXX11_ABI"
            yield Finding("error", "torch-symbol", message, member.origin, fix)
        if homeless:
            certain = self._defined_nowhere(homeless) if is_unaided(member) else []
            symbols = _first_of(certain or homeless)
            message = f"{name} needs {symbols}, which nothing that it links defines"
            fix = "add the source file to its target, or link the library that has it"
            yield Finding(severity(bool(certain)), "undefined-symbol", message, member.origin, fix)

    def _unresolved(self, member: Member) -> tuple[list[str], list[str]]:
        """Return the symbols that torch should define and does not, and the others it lacks."""
        shipped, outside, states = self._surroundings(member.operator)
        companions = [other for other in shipped if other.name != member.name]

        def look() -> tuple[list[str], list[str]]:
            required = elf.read_symbols(member.path).required
            wanted = {symbol for symbol in required if not _is_always_there(symbol)}
            wanted = _not_in(wanted, [other.path for other in companions])
            of_torch = set(filter(_is_torchs, wanted))
            # What an absent library defines is unknown, and its absence is told already.
            homeless = (
                set() if None in outside else _not_in(wanted - of_torch, filter(None, outside))
            )
            return _names(_not_in(of_torch, self._framework_libraries)), _names(homeless)

        # Most edits leave what a library needs as it was, and then no other symbols are read.
        needs = self._digests.answer(["needs", member.digest], lambda: _hash_of_needs(member))
        question = ["unresolved", needs, [other.digest for other in companions], states]
        of_torch, homeless = self._digests.answer(question, look)
        return of_torch, homeless

    def _defined_nowhere(self, symbols: Sequence[str]) -> list[str]:
        """Return those that nothing defines which a process may have loaded before."""
        folders = map(Path, self._loader.provided_folders)
        provided = [path for folder in folders for path in sorted(folder.glob("*.so*"))]
        libraries = [*filter(None, self._loaded_for(self._code)), *filter(Path.is_file, provided)]

        def look() -> list[str]:
            wanted = {os.fsencode(name) for name in symbols if not _CANN_SYMBOL.match(name)}
            wanted = _not_in(wanted, [member.path for member in self._code])
            return _names(_not_in(wanted, filter(elf.is_elf, libraries)))

        shipped = [member.digest for member in self._code]
        return list(self._digests.answer(["nowhere", symbols, shipped, _states(libraries)], look))

    def _find_surroundings(self, operator: str) -> tuple[list[Member], list[Path | None], str]:
        """Return what may be loaded with an operator's libraries.

        That is the wheel's libraries, this machine's, and a text that changes when those do.
        """
        shipped = [member for member in self._code if member.operator == operator]
        names = {posixpath.basename(member.name) for member in shipped}
        for user in shipped:  # which grows
            for name in user.binary.needed if user.binary else ():
                if name in self._by_name and name not in names:
                    names.add(name)
                    shipped.append(self._by_name[name])
        outside = self._loaded_for(shipped)
        return shipped, outside, _states([*outside, *self._framework_libraries])

    @functools.cached_property
    def _framework_libraries(self) -> list[Path]:
        folders = [found.folder / "lib" for found in self._frameworks.values()]
        patterns = ("libc10*.so", "libtorch*.so", "*.so")  # the likeliest first
        paths = (path for text in patterns for top in folders for path in sorted(top.glob(text)))
        return list(dict.fromkeys(paths))

    def _loaded_for(self, members: Sequence[Member]) -> list[Path | None]:
        """Return this machine's libraries that are loaded with these; None for one not found."""
        found: list[Path | None] = [
            Path(path) for name in _ALWAYS_LOADED if (path := self._loader.find(name))
        ]
        seen = {*_ALWAYS_LOADED, *self._by_name}
        queue = [(member.binary, "") for member in members if member.binary]
        for binary, folder in queue:  # which grows
            for name in binary.needed:
                if posixpath.basename(name) in seen:
                    continue
                seen.add(name)
                path = self._loader.find(name, [*binary.search_path, folder])
                inner = read_installed(Path(path), self._digests) if path else None
                found.append(Path(path) if path and inner else None)
                if path and inner:
                    queue.append((inner, os.path.dirname(os.path.realpath(path))))
        return found


def read_installed(path: Path, digests: DigestCache) -> Binary | None:
    """Read a binary of this machine. Its status stands for its content, which is slow to hash."""
    return digests.binary(path, "", _states([path]))


def _states(paths: Iterable[Path | None]) -> str:
    return files.hash_value([path and [str(path), signature(path.stat())] for path in paths])


def _names(symbols: Iterable[bytes]) -> list[str]:
    return sorted(map(os.fsdecode, symbols))


def _is_always_there(symbol: bytes) -> bool:
    return bool(PYTHON_SYMBOL.match(symbol) or _SANITIZER_SYMBOL.match(symbol))


def _hash_of_needs(member: Member) -> str:
    return files.hash_value(_names(elf.read_symbols(member.path).required))


def _first_of(names: Sequence[str]) -> str:
    return f"{names[0]} (and {len(names) - 1} more)" if len(names) > 1 else names[0]


def _is_torchs(symbol: bytes) -> bool:
    return bool(TORCH_CPP_SYMBOL.match(symbol)) or symbol.startswith(b"aoti_torch_")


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
