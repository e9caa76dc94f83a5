"""Read what one Python file imports, defines and opens, without running it.

A statement always runs if it stands at the top of the file or of a class. What stands under `try`,
`if`, `with` or a loop, or in a function, is optional.
"""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..action import Actions, cached_call
from ..model import Member
from .path_expressions import SITE, Paths

ANY = "*"

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SIMPLE_STATEMENTS = (ast.Expr, ast.Assign, ast.AnnAssign)
_IMPORTING = (ast.Import, ast.ImportFrom, ast.Call)
_OPENERS = ("CDLL", "PyDLL", "LoadLibrary", "dlopen")
_BINDING_ANY_NAME = {"globals", "locals", "vars", "setattr", "exec", "__dict__"}
_LIBRARY = re.compile(r"[\w.+*-]*\.so(\.[\d*]+)*\*?")  # libx.so.1 or _C*.so
_PLACEHOLDER = re.compile(r"%s|\{\w*\}")  # lib%s.so or lib{}.so
_EAGER_MODE = re.compile(r"([\w.]*RTLD_(GLOBAL|LOCAL|NOW)( \| )?)+")  # os.RTLD_NOW | os.RTLD_GLOBAL

_Node = TypeVar("_Node", bound=ast.AST)
Import = tuple[str, Sequence[str]]  # a module's full name, and the names that are taken from it


class Source(NamedTuple):
    """What a Python file does when it is imported."""

    imports: Sequence[Import] = ()  # that always run
    opened: Sequence[str] = ()  # the libraries that it always opens, by their paths in the wheel
    packages: Sequence[str] = ()  # the top-level names that it may import as it starts
    attributes: Sequence[str] = ()  # that it may bind; or ANY
    stars: Sequence[str] = ()  # the modules that it may import * from
    planted: Sequence[str] = ()  # what it may add elsewhere: `acme.old`, `.attribute` or ANY
    libraries: Sequence[str] = ()  # that it names anywhere, as patterns
    unguarded: Sequence[str] = ()  # those of them, and the modules, that it names outside `try`
    looks_beside_itself: bool = False
    extends_path: bool = False  # it changes its `__path__`
    changes_binding: bool = False  # it may make symbols global, or let them be bound late


# Of an extension module, or of a file that needs a newer Python than ours.
UNREADABLE = Source(attributes=[ANY], libraries=["*.so*"], extends_path=True)


def names_library(patterns: Sequence[str], library: str) -> bool:
    """Tell whether one of `Source.libraries` may mean this file name. It may be only its end."""
    return any(fnmatchcase(library, f"*{pattern}") for pattern in patterns if ".so" in pattern)


def read_source(member: Member, module: str, actions: Actions) -> Source:
    """Read a member that is imported as `module`. The result is remembered by its content."""
    return Source(*cached_call(actions, _parse, member.content, member.name, module))


def _parse(content: Path | bytes, file: str, module: str) -> Source:
    text = content.read_bytes() if isinstance(content, Path) else content
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as those of an invalid escape sequence
            tree = ast.parse(text)
        return _Reader(tree, file, module).read()
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return UNREADABLE


class _Reader:
    def __init__(self, tree: ast.Module, file: str, module: str) -> None:
        self._tree = tree
        self._module = module
        self._package = module if file.endswith("/__init__.py") else module.rpartition(".")[0]
        self._nodes = _walk(tree, ())
        self._globals = {name for node in self._of_type(ast.Global) for name in node.names}
        renamed = self._of_type(ast.alias)
        aliases = {node.asname: node.name.rpartition(".")[2] for node in renamed if node.asname}
        self._paths = Paths(file, module, aliases)
        self._imports: list[Import] = []
        self._opened: dict[ast.Call, str] = {}

    def _of_type(self, kind: type[_Node]) -> list[_Node]:
        return [node for node in self._nodes if type(node) is kind]

    def read(self) -> Source:
        self._follow(self._tree.body)
        calls = self._of_type(ast.Call)
        references = [*self._of_type(ast.Name), *self._of_type(ast.Attribute)]
        names = set(map(self._paths.name_of, references))
        effects = [*calls, *self._of_type(ast.Attribute), *self._of_type(ast.Subscript)]
        at_top = _walk(self._tree, (*_FUNCTIONS, ast.ClassDef))
        imports = [found for node in at_top for found in self._imported_by(node)]
        attributes = {*self._attributes(at_top), *self._globals}
        extends_path = "__path__" in attributes or any(map(_extends_path, effects))
        if names & _BINDING_ANY_NAME or "__getattr__" in attributes:
            attributes = {ANY}
        return Source(
            imports=self._imports,
            opened=sorted(set(self._opened.values())),
            packages=sorted({module.partition(".")[0] for module, _ in imports}),
            attributes=sorted(attributes),
            stars=[module for module, taken in imports if ANY in taken],
            planted=sorted({name for node in effects for name in self._planted_by(node)}),
            libraries=sorted(_libraries(self._nodes)),
            unguarded=sorted(self._unguarded()),
            looks_beside_itself=bool(names & {"__file__", "__path__", "files"}),
            extends_path=extends_path or "declare_namespace" in names,
            changes_binding=any(map(self._changes_binding, calls)),
        )

    def _follow(self, statements: Sequence[ast.stmt]) -> None:
        """Collect the imports and the libraries of the statements that always run."""
        for statement in statements:
            if isinstance(statement, ast.ClassDef):
                outside = dict(self._paths.known)
                self._follow(statement.body)
                self._paths.known = outside
            elif isinstance(statement, (ast.Import, ast.ImportFrom, *_SIMPLE_STATEMENTS)):
                for node in _always_evaluated(statement):
                    self._imports += self._imported_by(node)
                    self._note_library(node)
            self._bind(statement)

    def _bind(self, statement: ast.stmt) -> None:
        """Keep the path that a statement assigns, and forget those that it may change."""
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if (
                value and name not in self._globals and (path := self._paths.value_of(value))
            ):
                self._paths.known[name] = path
                return
        changed = {name for node in _walk(statement, _FUNCTIONS) for name in _bound_by(node)}
        # `if not os.path.exists(path): compile_it()` makes the file at run time.
        if isinstance(statement, ast.If) and not isinstance(statement.body[-1], ast.Raise):
            changed |= {node.id for node in ast.walk(statement.test) if isinstance(node, ast.Name)}
        for name in changed - {"__name__", "__file__"}:
            self._paths.known.pop(name, None)

    def _imported_by(self, node: ast.AST) -> list[Import]:
        match node:
            case ast.Import(aliases):
                return [(alias.name, []) for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                name = self._full_name("." * level + (module or ""))
                return [(name, [alias.name for alias in aliases])]
            case ast.Call(function, [first, *_]) if (
                self._paths.name_of(function) == "import_module"
            ):
                name = self._paths.value_of(first) or ""
                is_from_here = ast.unparse(node).endswith(("__package__)", "__name__)"))
                if name and (is_from_here or not name.startswith(".")):
                    return [(self._full_name(name), [])]
        return []

    def _full_name(self, name: str) -> str:
        """Resolve a relative import. One that climbs above the top level stays as it is."""
        rest = name.lstrip(".")
        level = len(name) - len(rest)
        parts = self._package.split(".") if self._package else []
        if not 0 < level <= len(parts):
            return name
        return ".".join(filter(None, [*parts[: len(parts) - level + 1], rest]))

    def _is_opener(self, function: ast.expr) -> bool:
        name = self._paths.name_of(function)
        if name == "load_library" and isinstance(function, ast.Attribute):
            return self._paths.name_of(function.value) in ("ops", "classes")  # torch's
        return name in _OPENERS

    def _note_library(self, node: ast.AST) -> None:
        if isinstance(node, ast.Call) and node.args and self._is_opener(node.func):
            path = posixpath.normpath(self._paths.value_of(node.args[0]) or "")
            if path.startswith(SITE):
                self._opened[node] = path.removeprefix(SITE)

    def _changes_binding(self, node: ast.Call) -> bool:
        if not self._is_opener(node.func):
            return self._paths.name_of(node.func) in ("setdlopenflags", "dl_open_guard")
        modes = [*node.args[1:2], *(word.value for word in node.keywords if word.arg == "mode")]
        # The symbols of the wheel's own libraries are known, so those may be made global.
        is_ours = node in self._opened
        return any(not (is_ours and _EAGER_MODE.fullmatch(ast.unparse(mode))) for mode in modes)

    def _attributes(self, at_top: Sequence[ast.AST]) -> Iterator[str]:
        for node in at_top:
            if isinstance(node, ast.ImportFrom) and self._imported_by(node)[0][0] == self._module:
                # In `__init__.py`, `from . import _C` is no proof that there is a `_C`.
                yield from (alias.asname for alias in node.names if alias.asname)
            else:
                yield from _bound_by(node)

    def _planted_by(self, node: ast.AST) -> list[str]:
        name_of = self._paths.name_of
        match node:
            case ast.Subscript(table, key, ast.Store()) if name_of(table) == "modules":
                return [self._paths.value_of(key) or ANY]
            case ast.Attribute(table, "setdefault" | "update") if name_of(table) == "modules":
                return [ANY]
            case ast.Attribute(_, "meta_path"):
                return [ANY]
            case ast.Attribute(owner, name, ast.Store()) if name_of(owner) != "self":
                return [f".{name}"]
            case ast.Call(ast.Name("setattr"), [_, ast.Constant(str(name)), _]):
                return [f".{name}"]
        return []

    def _unguarded(self) -> set[str]:
        nodes = _walk(self._tree, (ast.Try,))
        importing = (node for node in nodes if isinstance(node, _IMPORTING))
        imports = [found for node in importing for found in self._imported_by(node)]
        modules = {name for module, taken in imports for name in (*module.split("."), *taken)}
        return (modules - {ANY}) | _libraries(nodes)


def _walk(top: ast.AST, closed: tuple[type, ...]) -> list[ast.AST]:
    """Return a node and all below it, without entering those of the `closed` types."""
    nodes = [top]
    for node in nodes:  # which grows
        if not isinstance(node, closed):
            nodes += ast.iter_child_nodes(node)
    return nodes


def _always_evaluated(node: ast.AST) -> Iterator[ast.AST]:
    children = list(ast.iter_child_nodes(node))
    is_comprehension = any(isinstance(child, ast.comprehension) for child in children)
    if not is_comprehension and not isinstance(node, (ast.IfExp, ast.BoolOp, ast.Lambda)):
        yield node
        for child in children:
            yield from _always_evaluated(child)


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store()):
            return [name]
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            names = (alias.asname or alias.name.partition(".")[0] for alias in aliases)
            return [name for name in names if name != ANY]
    return []


def _extends_path(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ast.Name("__path__"), _, ast.Store()):  # __path__[:] = folders
            return True
        case ast.Attribute(ast.Name("__path__")):  # __path__.append
            return True
        case ast.Attribute(ast.Attribute(_, "__path__")):  # sys.modules[__name__].__path__.append
            return True
    return False


def _libraries(nodes: Sequence[ast.AST]) -> set[str]:
    """Return the file names of libraries in texts. Of f"lib{name}_ops.so", that is `_ops.so`."""
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    texts = (value for value in values if isinstance(value, str) and ".so" in value)
    patterns = (_PLACEHOLDER.sub("*", posixpath.basename(text)) for text in texts)
    return set(filter(_LIBRARY.fullmatch, patterns))
