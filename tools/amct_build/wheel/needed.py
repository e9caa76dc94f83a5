"""Tell which of the files that git ignores a wheel's other files cannot do without."""

import ast
import posixpath
import warnings
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from ..cache.digests import DigestCache
from ..model import Member, Python
from ..regex import regex
from ..system import elf
from .copies import names_in_code
from .modules import extension_endings
from .python_source import names_library, read_source

_FILE_NAME = regex(r"[^\s\0]{1,255}")  # data/table.bin, but no sentence
_PLACEHOLDER = regex(r"%[sd]|\{\w*\}")  # %s.bin or {}.bin
_SUFFIXED_PATTERN = regex(r".*\*.*\.\w+")  # *.bin, but not *
_CHECKS = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "access"}


class Needed:
    def __init__(self, members: Sequence[Member], python: Python, digests: DigestCache) -> None:
        self._digests = digests
        self._endings = extension_endings(python)
        self._code = [member for member in members if member.is_host_code]
        self._libraries = {posixpath.basename(member.name) for member in members if member.binary}
        self._modules = {_without_ending(member.name) for member in self._code}
        self._folders = {folder for member in members for folder in _folders_of(member.name)}
        self._unguarded: set[str] = set()
        self._texts: set[str] = set()
        self._beside: dict[str, set[str]] = {}  # their parts, by the folders of __file__
        for member in members:
            if member.name.endswith(".py"):
                self._read(member)
        self._parts = set().union(*self._beside.values())
        self._patterns = set(filter(_SUFFIXED_PATTERN.fullmatch, self._parts))

    def _read(self, member: Member) -> None:
        source = read_source(member, "module.module", self._digests)
        question = ["required texts", member.digest, self._digests.digest(__file__)]
        texts = self._digests.answer(question, lambda: _required_texts(member.path.read_bytes()))
        self._unguarded.update(source.unguarded)
        self._texts.update("/".join(_parts(text)) for text in texts)
        if source.looks_beside_itself:
            parts = (part for text in texts for part in _parts(text))
            self._beside.setdefault(posixpath.dirname(member.name), set()).update(parts)

    def needs(self, name: str) -> bool:
        """`name` is the one that the file would have in the wheel."""
        return self._needs_library(name) if elf.is_library_name(name) else self._needs_data(name)

    def _needs_library(self, name: str) -> bool:
        library = posixpath.basename(name)
        module = library.partition(".")[0]
        if library in self._libraries:
            return False
        if module in self._unguarded and library.removeprefix(module) in self._endings:
            return _without_ending(name) not in self._modules
        # A pattern such as lib*.so that a shipped library meets says nothing of this one.
        patterns = [text for text in self._unguarded if names_library([text], library)]
        unmet = (
            text
            for text in patterns
            if not any(names_library([text], shipped) for shipped in self._libraries)
        )
        return any(unmet) or any(names_in_code(one, library, self._digests) for one in self._code)

    def _needs_data(self, name: str) -> bool:
        parts = name.split("/")
        if any("/".join(parts[start:]) in self._texts for start in range(len(parts))):
            return True
        folder, base = posixpath.split(name)
        patterns = self._patterns if parts[-2] in self._parts else self._beside.get(folder, set())
        if any(fnmatchcase(base, text) for text in self._patterns.intersection(patterns)):
            return True
        # A folder is needed whole only if nothing else of it ships.
        absent = set(_folders_of(name)) - self._folders
        return any(posixpath.basename(one) in self._parts for one in absent)


def _without_ending(name: str) -> str:
    folder, base = posixpath.split(name)
    return f"{folder}/{base.partition('.')[0]}"


def _folders_of(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name):
        yield name


def _parts(text: str) -> list[str]:
    return [part for part in text.split("/") if part not in ("", ".", "..")]


def _required_texts(source: bytes) -> list[str]:
    """Return the texts that may be names of files, less those that the code can do without."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as those of an invalid escape sequence
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    guards = list(filter(_is_guard, ast.walk(module)))
    optional = {name for guard in guards for name in _names_in(getattr(guard, "test", guard))}

    texts = set()
    nodes: list[ast.AST] = [module]
    for node in nodes:  # which grows
        is_optional = isinstance(node, ast.Assign) and optional & _names_in(node.targets[0])
        if not is_optional and not _is_guard(node):
            texts.update(_patterns_of(node))
            nodes += ast.iter_child_nodes(node)
    return sorted(filter(_FILE_NAME.fullmatch, texts))


def _patterns_of(node: ast.AST) -> list[str]:
    match node:
        case ast.JoinedStr(values):  # f"{soc}.bin"
            return ["".join(str(v.value) if isinstance(v, ast.Constant) else "*" for v in values)]
        case ast.BinOp(_, ast.Add(), ast.Constant(str(ending))):  # soc + ".bin"
            return [f"*{ending}"]
        case ast.Constant(str(text)):
            return [_PLACEHOLDER.sub("*", text)]
    return []


def _is_guard(node: ast.AST) -> bool:
    """Tell whether code goes on without a file: it catches the error, or it asks first."""
    match node:
        case ast.Try(handlers=handlers):
            return any(not isinstance(handler.body[-1], ast.Raise) for handler in handlers)
        case ast.If(body=[*_, ast.Raise()]) | ast.If(orelse=[*_, ast.Raise()]):
            return False
        case ast.If(test) | ast.IfExp(test):
            called = {part.attr for part in ast.walk(test) if isinstance(part, ast.Attribute)}
            return not _CHECKS.isdisjoint(called | _names_in(test))
    return False


def _names_in(top: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(top) if isinstance(node, ast.Name)}
