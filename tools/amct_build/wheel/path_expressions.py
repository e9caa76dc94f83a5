"""Work out the path that a Python expression gives, without running it."""

import ast
import posixpath
from collections.abc import Mapping

SITE = "/site-packages/"  # stands for the folder that the wheel is installed in

_UNCHANGING = (
    "str",
    "fspath",
    "abspath",
    "realpath",
    "normpath",
    "resolve",
    "absolute",
    "as_posix",
)
_JOINING = ("join", "joinpath", "Path", "PurePath", "PosixPath")


class UnknownError(Exception):
    """The value is known only at run time."""


class Paths:
    """The texts and paths that one module has bound so far."""

    def __init__(self, file: str, module: str, aliases: Mapping[str, str]) -> None:
        """Start on one module. `aliases` are the real names of what it imports with `as`."""
        self.known = {"__file__": SITE + file, "__name__": module}
        self._folder = posixpath.dirname(SITE + file)
        self._aliases = aliases

    def name_of(self, node: ast.expr) -> str:
        """Return the last name in `os.path.join` or `join`, whatever it was imported as."""
        if isinstance(node, ast.Name):
            return self._aliases.get(node.id, node.id)
        return node.attr if isinstance(node, ast.Attribute) else ""

    def value_of(self, node: ast.expr) -> str | None:
        try:
            return self._evaluate(node)
        except UnknownError:
            return None

    def _evaluate(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name) if name in self.known:
                return self.known[name]
            case ast.JoinedStr(parts):
                return "".join(map(self._evaluate, parts))
            case ast.FormattedValue(value, -1, None):
                return self._evaluate(value)
            case ast.BinOp(left, ast.Add(), right):
                return self._evaluate(left) + self._evaluate(right)
            case ast.BinOp(left, ast.Div(), right):
                return posixpath.join(self._evaluate(left), self._evaluate(right))
            case ast.Attribute(value, "parent"):
                return posixpath.dirname(self._evaluate(value))
            case ast.Subscript(ast.Name("__path__"), ast.Constant(0)):
                return self._folder
            case ast.Subscript(ast.Attribute(value, "parents"), ast.Constant(int(count))):
                return posixpath.normpath(self._evaluate(value) + "/.." * (count + 1))
            case ast.Call(function, [ast.Name("__name__" | "__package__")]) if (
                self.name_of(function) == "files"  # of importlib.resources
            ):
                return self._folder
            case ast.Call(function, arguments, []):
                return self._call(function, arguments)
        raise UnknownError

    def _call(self, function: ast.expr, arguments: list[ast.expr]) -> str:
        name = self.name_of(function)
        if isinstance(function, ast.Attribute):
            is_of_a_module = self.name_of(function.value) in ("os", "path", "pathlib")
            if name != "join" and self.value_of(function.value):  # a method of a Path
                arguments = [function.value, *arguments]
            elif not is_of_a_module:
                raise UnknownError
        match list(map(self._evaluate, arguments)):
            case [path] if name in _UNCHANGING:
                return posixpath.normpath(path) if path.startswith("/") else path
            case [path] if name == "dirname":
                return posixpath.dirname(path)
            case [path, other] if name == "with_name":
                return posixpath.join(posixpath.dirname(path), other)
            case [first, *rest] if name in _JOINING:
                return posixpath.join(first, *rest)
        raise UnknownError
