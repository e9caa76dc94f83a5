"""Find the names of the files that a Python file cannot do without.

Of a path, only the end is known. `os.path.join(here, "tiles", f"{soc}.bin")` gives `tiles/*.bin`.
"""

import ast
import re
import warnings
from pathlib import Path

_FILE_NAME = re.compile(r"[^\s\0]{1,255}")  # data/table.bin, but no sentence
_PLACEHOLDER = re.compile(r"%[sd]|\{\w*\}")  # %s.bin or {}.bin
_UNKNOWN_START = re.compile(r"^((\*|\.{0,2})/)+")  # */ or ../
_CHECKS = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "access"}


def required_by(path: Path) -> list[str]:
    """Return the texts that may be names of files, less those that are optional."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as those of an invalid escape sequence
            return _required_in(ast.parse(path.read_bytes()))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _required_in(module: ast.Module) -> list[str]:
    guards = filter(_is_guard, ast.walk(module))
    optional = {name for guard in guards for name in _names_in(getattr(guard, "test", guard))}
    texts = set()
    nodes: list[ast.AST] = [module]
    for node in nodes:  # which grows
        is_optional = isinstance(node, ast.Assign) and optional & _names_in(node.targets[0])
        if not is_optional and not _is_guard(node):
            texts.add(_UNKNOWN_START.sub("", _pattern_of(node, nodes)).rstrip("/"))
    return sorted(filter(_FILE_NAME.fullmatch, texts - {"*"}))


def _pattern_of(node: ast.AST, unread: list[ast.AST]) -> str:
    """Return a path with * for each unknown part. The code of those parts is added to `unread`."""
    match node:
        case ast.Constant(str(text)):
            return _PLACEHOLDER.sub("*", text)
        case ast.JoinedStr(parts):
            return "".join(_pattern_of(part, unread) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return _pattern_of(left, unread) + _pattern_of(right, unread)
        case ast.BinOp(left, ast.Div(), right):
            return f"{_pattern_of(left, unread)}/{_pattern_of(right, unread)}"
        case ast.Call(ast.Attribute(owner, "join" | "joinpath" | "glob" | "rglob"), parts):
            return "/".join(_pattern_of(part, unread) for part in (owner, *parts))
    unread += ast.iter_child_nodes(node)
    return "*"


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
