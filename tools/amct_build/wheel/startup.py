"""Add the code that a wheel runs at import: the checks, and the choice of a SOC's files.

A tree of operators has one package, which is ours. A root project's packages are the user's, so our
code lies in a sub-package of each. With several SOCs, each SOC has a whole copy of the project, and
the packages at the wheel's root only lead to the chosen one.
"""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import TreeError
from ..manifest_format import MANIFEST, Manifest
from ..model import PROJECT_RUNTIME, RUNTIME, Member, Tree, Variant

_TREE_HOOK = b"from ._start import MANIFEST as _MANIFEST"
_PROJECT_HOOK = f"from .{PROJECT_RUNTIME}._start import MANIFEST as _MANIFEST".encode()
_CODING_LINE = re.compile(r"\A((?:#.*\n)?#.*?coding[:=][ \t]*)[-\w.]+")  # -*- coding: gbk -*-
_MODULE = re.compile(r"(\w+)(\.py|(\.[\w-]+)?\.so)")  # acme.py or acme.abi3.so

_START = '''"""Made by ops_build. It repeats the manifest, as `json` is slow to import."""

from . import _runtime

MANIFEST = {manifest!a}

'''
_START_OF_TREE = """\
# Before the checks and the tree's own imports, which fail just when the report is needed.
if _runtime.is_run_as_program():
    from ._report import report

    raise SystemExit(report(MANIFEST))
_runtime.start(MANIFEST)
"""
_START_OF_PROJECT = "_runtime.start_project(MANIFEST, {package!a})\n"
_PACKAGE_LEAD = f'''"""Made by ops_build. This turns into the package for this machine's SOC."""

{_PROJECT_HOOK.decode()}

if __spec__.loader:
    __spec__.loader.exec_module(__import__("sys").modules[__name__])
'''
_MODULE_LEAD = '''"""Made by ops_build. This gives way to the module for this machine's SOC."""

import importlib.machinery
import importlib.util
import os
import sys

_folder = os.path.dirname(importlib.import_module({package!a}).__path__[0])
_spec = importlib.machinery.PathFinder.find_spec(__name__, [_folder])
if not _spec:
    raise ModuleNotFoundError(f"this wheel has no {{__name__}} for this SOC", name=__name__)
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
'''


def with_startup(tree: Tree, variants: Sequence[Variant], manifest: Manifest) -> list[Member]:
    """Return all of the wheel's members outside its .dist-info folder."""
    members: dict[str, Member] = {}
    for member in (member for variant in variants for member in variant.members):
        other = members.setdefault(member.name, member)
        if other.digest != member.digest:
            fix = f"have install_to lead into {tree.package}/, where each SOC has a folder"
            raise TreeError(f"{member.name} differs between SOCs", where=member.origin, fix=fix)

    start = _START.format(manifest=manifest)
    if tree.is_root_project:
        added = _for_project(tree, variants, members, start)
    else:
        added = _runtime_files(tree.package, start + _START_OF_TREE, with_report=True)
        init = tree.root / "ops_init.py"
        added[f"{tree.package}/__init__.py"] = _with_hook(variants[0].init or init, _TREE_HOOK)
    manifest_name = f"{tree.package}/{MANIFEST}"
    if manifest_name in members and tree.is_root_project:  # the project has a file of that name
        manifest_name = f"{tree.package}/{PROJECT_RUNTIME}/{MANIFEST}"
    added[manifest_name] = json.dumps(manifest, indent=2).encode() + b"\n"

    for name in added.keys() & members.keys():
        if not (tree.is_root_project and name.endswith("/__init__.py")):
            problem = f"{name} is a file that ops_build writes itself"
            raise TreeError(problem, where=members[name].origin, fix="rename or exclude it")
    for name, data in added.items():
        owner = members[name].operator if name in members else ""
        members[name] = Member.of(name, data)._replace(operator=owner)
    if not tree.is_root_project:
        name = f"{tree.package}/__init__.py"
        members[name] = members[name]._replace(origin=str(init))
    return [members[name] for name in sorted(members)]


def _runtime_files(folder: str, start: str, *, with_report: bool) -> dict[str, bytes]:
    names = ["_cann.py", "_chip.py", "_runtime.py", "_versions.py"]
    if with_report:
        names += ["_report.py", "__main__.py"]
    added = {f"{folder}/{name}": (RUNTIME / name).read_bytes() for name in names}
    return added | {f"{folder}/_start.py": start.encode()}


def _for_project(
    tree: Tree, variants: Sequence[Variant], members: Mapping[str, Member], start: str
) -> dict[str, bytes]:
    start += _START_OF_PROJECT.format(package=tree.package)
    added = {}
    if len(variants) == 1:
        packages = tree.import_names
        for package in packages:
            name = f"{package}/__init__.py"
            is_namespace = name not in members and tree.operators[0].packages[package].is_dir()
            if not is_namespace:  # other wheels may share a namespace, so it gets no file of ours
                content = members[name].content if name in members else None
                added[name] = _with_hook(
                    content if isinstance(content, Path) else None, _PROJECT_HOOK
                )
    else:
        packages, modules = _top_level_names(tree, variants)
        added |= {f"{package}/__init__.py": _PACKAGE_LEAD.encode() for package in packages}
        lead = _MODULE_LEAD.format(package=tree.package).encode()
        added |= {f"{module}.py": lead for module in modules}
    for package in packages:
        if f"{package}/__init__.py" in added or package == tree.package:
            folder = f"{package}/{PROJECT_RUNTIME}"
            added |= _runtime_files(folder, start, with_report=False)
            added[f"{folder}/__init__.py"] = b""
    return added


def _top_level_names(tree: Tree, variants: Sequence[Variant]) -> tuple[list[str], list[str]]:
    """List the packages and the single modules that can be imported from a SOC's folder."""
    packages, modules = set(tree.import_names), set()
    for variant in variants:
        for member in variant.members:
            top, _, rest = member.name.removeprefix(f"{variant.folder}/").partition("/")
            module = _MODULE.fullmatch(top)
            if rest == "__init__.py":
                packages.add(top)
            elif module and not rest and not (top.startswith("lib") and module[2] == ".so"):
                modules.add(module[1])
    return sorted(packages), sorted(modules)


def _with_hook(path: Path | None, hook: bytes) -> bytes:
    """Insert our checks into a package's `__init__`, after its docstring and `__future__`."""
    source = path.read_bytes() if path and path.is_file() else b""
    try:
        if path and not source.isascii():
            import tokenize

            with tokenize.open(path) as stream:
                source = _CODING_LINE.sub(r"\1utf-8", stream.read()).encode()
        module = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        problem = f"{path.name if path else ''} is not valid Python: {error}"
        raise TreeError(problem, where=path or "") from None

    preamble = module.body[:1] if ast.get_docstring(module) is not None else []
    for statement in module.body:
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            preamble.append(statement)
    if not preamble:
        return hook + b"\n" + source
    # On the same line, so that line numbers in tracebacks are those of the user's file.
    lines = source.splitlines(keepends=True)
    row, column = (preamble[-1].end_lineno or 1) - 1, preamble[-1].end_col_offset
    lines[row] = lines[row][:column] + b"; " + hook + lines[row][column:]
    return b"".join(lines)
