"""Find the tree, its operators, and the ones that this build is for."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from ..errors import SettingsError, TreeError, nearest, suggestion
from ..model import BUNDLED, DEFAULT_PACKAGE, Operator, Selection, Tree
from ..settings import Settings, load_operator_settings
from ..settings.mistakes import check_project_name
from ..socs import Soc, find_soc
from ..system import files
from . import back_end
from .init_imports import imported_by_init
from .root_project import is_root_project, read_root_project, table_to_start_from
from .unread_settings import refuse_unread_settings

_OUTPUT_NAMES = ("build", "dist", "staging")
_LOADS = re.compile(rb"load_library|CDLL|LoadLibrary")  # torch.ops.load_library
_LAYOUT = """\
ops_init.py             becomes amct_ops/__init__.py
<op>/CMakeLists.txt     builds the operator's library
<op>/python/<pkg>/      becomes amct_ops.<pkg>"""


def locate(start: Path, *, bundled: bool = False, fallback: Path | None = None) -> Tree:
    """Find the tree that is meant from the folder `start`, without its operators."""
    if not start.is_dir():
        raise TreeError(f"{start} is not a folder", fix="give -C the folder of the operators")
    start = start.resolve()
    if bundled:
        return Tree(BUNDLED / "ops", start)
    root = find_root(start)
    if not root and back_end.has_back_end(start):
        return Tree(start, start)
    root = root or (fallback and find_root(fallback))
    if not root:
        raise _no_operators(start)
    is_beside = root.name == "ops" and not is_root_project(root)
    return Tree(root, root.parent if is_beside else root)


def find_root(start: Path) -> Path | None:
    near = (start, start / "ops")
    roots = chain(
        filter(_is_marked, near),
        (folder for folder in near if any(map(_is_full_operator, _subfolders(folder)))),
        filter(_is_marked, start.parents),
    )
    return next(roots, None)


def _is_marked(folder: Path) -> bool:
    return os.path.isfile(folder / "ops_init.py") or is_root_project(folder)


def discover(tree: Tree, settings: Settings) -> Tree:
    """Return the tree with its operators."""
    operators: tuple[Operator, ...]
    if settings.backend or find_root(tree.root) != tree.root:
        operators = (back_end.read_project(tree.root, settings),)
        package = operators[0].name
    elif settings.project:
        operators = (read_root_project(tree.root, settings.project, settings.package),)
        package = operators[0].name
    else:
        if not settings.package:
            check_project_name(tree.root / "pyproject.toml")
        package = settings.package or DEFAULT_PACKAGE
        found = (_read_operator(folder, package) for folder in _subfolders(tree.root))
        operators = tuple(operator for operator in found if operator)
    operators = tuple(_with_soc_names(operator, settings.socs) for operator in operators)
    for operator in operators:
        _check_tables_for_socs(operator, settings.socs)
    if not operators:
        raise _no_operators(tree.root)
    names = [operator.name for operator in operators]
    for operator in operators:
        for needed in set(_needs_of(operator)) - set(names):
            raise SettingsError(
                f"{operator.name} needs {needed!r}, which is no operator of this tree",
                where=operator.settings_file,
                fix=suggestion(needed, names, "operators"),
            )
    tree = tree._replace(operators=operators, package=package)
    refuse_unread_settings(tree)
    return tree


def check_outputs(tree: Tree, outputs: Sequence[Path | None]) -> None:
    """Refuse an output inside an operator, as it would be an input of the next build."""
    folders = [tree.staging / name for name in tree.import_names]
    for operator in tree.operators:
        folders += operator.packages.values() if operator.is_root_project else [operator.folder]
    for output in filter(None, outputs):
        for folder in folders:
            if files.is_inside(os.path.realpath(output), folder):
                problem = f"output cannot go inside {os.path.relpath(folder, tree.home)}"
                raise SettingsError(problem, where=output, fix="choose a folder outside it")


def select(tree: Tree, words: Sequence[str], held: Iterable[str] = ()) -> Selection:
    """Choose the operators that `words` name (all, if none), and those that must come along."""
    owners = {package: op.name for op in tree.operators for package in op.packages}
    imported = [owners[name] for name in imported_by_init(tree) if name in owners]
    named = [find_operator(tree, word).name for word in words]
    wanted = dict.fromkeys(named or [operator.name for operator in tree.operators], "")
    for name in imported:
        wanted.setdefault(name, "ops_init.py imports it")
    needs = {operator.name: _needs_of(operator) for operator in tree.operators}
    for name in filter(needs.__contains__, held):
        wanted.setdefault(name, "the last wheel held it")
    queue = list(wanted)
    for name in queue:
        for needed in needs[name]:
            if needed not in wanted:
                wanted[needed] = f"{name} needs it"
                queue.append(needed)
    return Selection(wanted, frozenset(named), frozenset(imported))


def find_operator(tree: Tree, word: str) -> Operator:
    """Find the operator that a name or a path means."""
    if tree.is_root_project and word == tree.package:
        return tree.operators[0]
    by_folder = {operator.folder: operator for operator in tree.operators}
    for start in (tree.root, Path.cwd(), tree.home) if word else ():
        if operator := by_folder.get(Path(os.path.normpath(start / word))):
            return operator
    names = [operator.name for operator in tree.operators]
    fix = "name the one that you mean; `ops_build list` shows them all"
    if near := nearest(Path(word).name, names):
        fix = f"did you mean {near}? `ops_build list` shows them all"
    raise TreeError(f"there is no operator {word!r}", where=tree.root, fix=fix)


def _no_operators(folder: Path) -> TreeError:
    if os.path.isfile(folder / "CMakeLists.txt"):
        return table_to_start_from(folder)
    fix = "start one with `ops_build new NAME`, or build the tool's own with --bundled"
    projects = [sub.name for sub in _subfolders(folder) if os.path.isfile(sub / "CMakeLists.txt")]
    if projects:
        fix = f"if {projects[0]} is one, add {projects[0]}/python/<pkg>/; else {fix}"
    problem = "found no operators; a tree of them looks like this:"
    return TreeError(problem, output=_LAYOUT, where=folder, fix=fix)


def _subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    names = sorted(name for name in os.listdir(folder) if not files.is_hidden_or_leftover(name))
    return [folder / name for name in names if os.path.isdir(folder / name)]


def _is_full_operator(folder: Path) -> bool:
    has_build = any(os.path.isfile(folder / name) for name in ("CMakeLists.txt", "op.toml"))
    return has_build and os.path.isdir(folder / "python")


def _with_soc_names(operator: Operator, known: Sequence[Soc]) -> Operator:
    words = operator.settings.socs
    try:
        socs = words and tuple(find_soc(word, known).name for word in words)
    except SettingsError as error:
        error.where = operator.settings_file
        raise
    return operator._replace(settings=operator.settings._replace(socs=socs))


def _check_tables_for_socs(operator: Operator, known: Sequence[Soc]) -> None:
    names = [soc.name for soc in known]
    for name, settings in operator.settings.by_soc.items():
        if name not in names:
            fix = suggestion(name, names, "SOCs")
            raise SettingsError(f"for.{name} names no SOC", where=operator.settings_file, fix=fix)
        if settings.source and not os.path.isfile(settings.source / "CMakeLists.txt"):
            problem = f"the source for {name}, {settings.source}, has no CMakeLists.txt"
            raise SettingsError(problem, where=operator.settings_file)


def _needs_of(operator: Operator) -> list[str]:
    return [name for settings in operator.all_settings for name in settings.needs]


def _read_operator(folder: Path, package: str) -> Operator | None:
    if folder.name in _OUTPUT_NAMES and not _is_full_operator(folder):
        return None
    settings = load_operator_settings(folder)
    source: Path | None = settings.source or folder
    if source and not os.path.isfile(source / "CMakeLists.txt"):
        if settings.source:
            problem = f"the source of {folder.name}, {source}, has no CMakeLists.txt"
            raise SettingsError(problem, where=folder / "op.toml")
        source = None
    names = list(_packages(folder / "python"))
    if not names:
        _check_no_package_is_meant(folder)
    if not (names or source or settings.commands or settings.by_soc):
        return None
    if not names and any(
        s.install and not s.install_to for s in (settings, *settings.by_soc.values())
    ):
        names = [folder.name]
    packages = {name: folder / "python" / name for name in names}
    return Operator(folder.name, folder, packages, source, settings, f"{package}/")


def _check_no_package_is_meant(folder: Path) -> None:
    """Refuse python/__init__.py, which would leave an operator out of the wheel in silence."""
    if not any(os.path.isfile(folder / name) for name in ("CMakeLists.txt", "op.toml")):
        return
    for path in sorted(folder.glob("python/*.py")):
        is_binding = path.name != "setup.py" and path.is_file() and _LOADS.search(path.read_bytes())
        if path.name == "__init__.py" or is_binding:
            problem = (
                f"{folder.name}/python/ has {path.name}, but no package, so nothing would ship"
            )
            fix = f"move it to {folder.name}/python/{folder.name}/__init__.py"
            raise TreeError(problem, where=path, fix=fix)


def _packages(python: Path) -> Iterator[str]:
    for name in sorted(os.listdir(python)) if os.path.isdir(python) else ():
        folder = python / name
        if name.startswith("_") or files.is_hidden_or_leftover(name):
            continue
        if os.path.islink(folder) and not os.path.exists(folder):
            raise TreeError(f"the link {name} leads nowhere", where=folder, fix="mend or remove it")
        if not folder.is_dir():
            continue
        leftover = name in ("build", "dist") and not (folder / "__init__.py").is_file()
        # Git leaves a folder behind for its __pycache__ when a package is renamed.
        if not leftover and os.listdir(folder) != ["__pycache__"]:
            yield name
