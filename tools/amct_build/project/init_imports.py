"""Find the packages that ops_init.py imports whatever happens. A wheel cannot do without them."""

import ast
from collections.abc import Iterator

from ..errors import TreeError
from ..model import Tree


def imported_by_init(tree: Tree) -> list[str]:
    path = tree.root / "ops_init.py"
    if tree.is_root_project or not path.is_file():
        return []
    package = tree.package
    try:
        module = ast.parse(path.read_bytes(), path.name)
    except (SyntaxError, ValueError) as error:
        raise TreeError(f"ops_init.py is not valid Python: {error}", where=path) from None
    names = (name for statement in module.body for name in _imported_by(statement, package))
    return [name.split(".")[1] for name in names if name.startswith(f"{package}.")]


def _imported_by(statement: ast.stmt, package: str) -> Iterator[str]:
    """Yield the full names that a statement imports, such as amct_ops.a.b."""
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom):
        parts = [package] if statement.level == 1 else []
        if statement.module:
            parts.append(statement.module)
        yield from (".".join([*parts, alias.name]) for alias in statement.names)
    elif isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call):
        call = statement.value
        if ast.unparse(call.func).endswith("import_module") and call.args:
            name = str(getattr(call.args[0], "value", ""))
            yield package + name if name.startswith(".") else name
