"""Find the symbols that a library uses and that nothing will give it."""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..action import Action, Actions, Input, Kind, Outputs, Sandbox, cached_call
from ..model import Distribution, Finding, Member
from ..system import elf, files
from ..system.digests import signature_of
from ..system.elf import Binary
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
        actions: Actions,
    ) -> None:
        self._code = code
        self._frameworks = frameworks
        self._loader = loader
        self._actions = actions
        self._by_name = {posixpath.basename(member.name): member for member in code}
        self._loaded_with = functools.cache(self._find_loaded_with)

    def check(self, member: Member, is_unaided: Callable[[Member], bool]) -> Iterator[Finding]:
        """Yield a library's findings. `is_unaided` tells if it gets no help in loading."""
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
        shipped, outside = self._loaded_with(member.operator)
        paths = [other.path for other in shipped if other.name != member.name]

        def resolve(sandbox: Sandbox) -> Outputs:
            wanted = not_in(_required(member.path), paths, sandbox)
            of_torch = set(filter(_is_torchs, wanted))
            homeless: set[bytes] = set()
            # What an absent library defines is unknown, and its absence is told already.
            if None not in outside:
                homeless = not_in(wanted - of_torch, filter(None, outside), sandbox)
            of_torch = not_in(of_torch, self._framework_libraries, sandbox)
            return Outputs(value=[_names(of_torch), _names(homeless)])

        # Most edits leave what a library requires as it was, and then no other symbols are read.
        key = {
            "the required symbols": cached_call(self._actions, _hash_of_required, member.path),
            "the libraries": repr([paths, outside, self._framework_libraries]),
        }
        of_torch, homeless = self._actions.require(Action("resolving symbols", key, resolve)).value
        return of_torch, homeless

    def _defined_nowhere(self, symbols: Sequence[str]) -> list[str]:
        """Return those that nothing defines which a process may have loaded before."""
        folders = map(Path, self._loader.provided_folders)
        provided = [path for folder in folders for path in sorted(folder.glob("*.so*"))]
        libraries = [member.path for member in self._code]
        libraries += [*filter(None, self._loaded_for(self._code)), *filter(Path.is_file, provided)]

        def search(sandbox: Sandbox) -> Outputs:
            wanted = {os.fsencode(name) for name in symbols if not _CANN_SYMBOL.match(name)}
            return Outputs(value=_names(not_in(wanted, libraries, sandbox)))

        key = {"the symbols": repr(symbols), "the libraries": repr(libraries)}
        return list(self._actions.require(Action("searching for symbols", key, search)).value)

    def _find_loaded_with(self, operator: str) -> tuple[list[Member], list[Path | None]]:
        """Return what may be loaded with an operator: from the wheel, and from this machine."""
        shipped = [member for member in self._code if member.operator == operator]
        names = {posixpath.basename(member.name) for member in shipped}
        for user in shipped:  # which grows
            for name in user.binary.needed if user.binary else ():
                if name in self._by_name and name not in names:
                    names.add(name)
                    shipped.append(self._by_name[name])
        return shipped, self._loaded_for(shipped)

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
                inner = read_installed(Path(path), self._actions) if path else None
                found.append(Path(path) if path and inner else None)
                if path and inner:
                    queue.append((inner, os.path.dirname(os.path.realpath(path))))
        return found


def read_installed(path: Path, actions: Actions) -> Binary | None:
    """Read a binary of this machine. It may be too large to hash."""

    def read(sandbox: Sandbox) -> Outputs:
        sandbox.declare_input(Input(Kind.SIGNATURE, str(path)))
        return Outputs(value=elf.read_binary(path, ""))

    fields = actions.require(Action("reading a library", {"the library": str(path)}, read)).value
    return Binary(*fields) if fields else None


def _names(symbols: Iterable[bytes]) -> list[str]:
    return sorted(map(os.fsdecode, symbols))


def _required(library: Path) -> set[bytes]:
    """Return the symbols that a library requires, less those that any process will have."""
    required = elf.read_symbols(library).required
    return {
        one for one in required if not (PYTHON_SYMBOL.match(one) or _SANITIZER_SYMBOL.match(one))
    }


def _hash_of_required(library: Path) -> str:
    return files.hash_value(_names(_required(library)))


def _first_of(names: Sequence[str]) -> str:
    return f"{names[0]} (and {len(names) - 1} more)" if len(names) > 1 else names[0]


def _is_torchs(symbol: bytes) -> bool:
    return bool(TORCH_CPP_SYMBOL.match(symbol)) or symbol.startswith(b"aoti_torch_")


def not_in(symbols: set[bytes], libraries: Iterable[Path], sandbox: Sandbox) -> set[bytes]:
    for library in libraries:
        if not symbols:
            break
        sandbox.declare_input(Input(Kind.SIGNATURE, str(library)))
        symbols = symbols - _defined(library, signature_of(library))
    return symbols


@functools.cache
def _defined(library: Path, signature: str) -> set[bytes]:
    """Read a library's symbols once for all operators, and again if its signature changes."""
    return elf.read_symbols(library).defined if elf.is_elf(library) else set()
