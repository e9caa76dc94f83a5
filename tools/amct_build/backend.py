"""Be a PEP 517 and 660 back end, on the same pipeline as the command.

Config settings are the command's settings: `pip install --no-build-isolation . -C soc=ascend950`.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import pipeline
from .commands.build import build
from .console import Console
from .core_metadata import CoreMetadata
from .errors import Error, Interrupted, SettingsError, TreeError, file_errors
from .model import TOOL, Member, Outcome, Tree, Wheel
from .pipeline import Request
from .settings import Settings
from .system import files, signals
from .wheel import editable
from .wheel.zip import add_members, record_of

__all__ = ["build_editable", "build_sdist", "build_wheel"]

ConfigSettings = Mapping[str, str | list[str]] | None

_ORIGIN = "the config settings"
_FRONT_END_DECIDES = {
    "python": "run pip, uv or build with the interpreter that you want",
    "out": "use the front end's own option, such as `pip wheel -w DIR`",
}


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _hook(config_settings) as (request, console):
        return _wheel_of(_build(request, Path(wheel_directory), console)).path.name


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    """Write a wheel that imports built files from staging/, and Python files from the tree."""
    with _hook(config_settings) as (request, console), tempfile.TemporaryDirectory() as scratch:
        outcome = _build(request._replace(is_editable=True), Path(scratch), console)
        contents = _wheel_of(outcome).contents
        arguments = _editable_arguments(request.tree, outcome)
        module = f"_{request.tree.package}_editable"
        line = f"import {module}; {module}.install(*{arguments!a})\n"
        members = [
            Member.of(f"{module}.py", (TOOL / "resources/scripts/editable.py").read_bytes()),
            Member.of(f"{module}.pth", line.encode()),
            *(member for member in contents.members if member.is_for_installer),
        ]
        wheel = Path(scratch, "editable")
        add_members(wheel, [*members, record_of(members)])
        files.copy(wheel, Path(wheel_directory, contents.file_name))
        return contents.file_name


def build_sdist(sdist_directory: str, config_settings: ConfigSettings = None) -> str:
    with _hook(config_settings) as (request, console):
        return pipeline.make_sdist(request, Path(sdist_directory).absolute(), console.report).name


@contextlib.contextmanager
def _hook(config: ConfigSettings) -> Iterator[tuple[Request, Console]]:
    """Open the tree, and end on an expected error as the command does: with no traceback."""
    console = Console()
    try:
        with signals.raised(), file_errors():
            _refuse_what_the_front_end_decides(config or {})
            # The front end chose the interpreter, whatever environment is active.
            flags = {**(config or {}), "python": sys.executable}
            request = pipeline.open_tree(Path.cwd(), flags, origin=_ORIGIN)
            if request.tree.root != Path.cwd():
                problem = "pyproject.toml must lie beside the operators"
                raise TreeError(problem, where=Path.cwd(), fix=f"move it to {request.tree.root}")
            yield request, console
    except Error as error:
        console.problem(error)
        sys.exit(1)
    except Interrupted as interrupted:
        sys.exit(128 + interrupted.signal)
    finally:
        console.stop_drawing()


def _editable_arguments(tree: Tree, outcome: Outcome) -> tuple[object, ...]:
    """Return the arguments of `install` in resources/scripts/editable.py."""
    packages = tree.operators[0].packages if tree.is_root_project else {}
    folders = {name: str(folder) for name, folder in packages.items()}
    own_folder = editable.folder_for(tree, outcome.jobs)
    socs = ",".join(soc.name for soc in outcome.socs)
    return str(tree.root), str(own_folder), tree.package, folders, socs


def _refuse_what_the_front_end_decides(config: Mapping[str, object]) -> None:
    for name, fix in _FRONT_END_DECIDES.items():
        if name in config:
            problem = f"{name} cannot be set here, because the front end decides it"
            raise SettingsError(problem, where=_ORIGIN, fix=fix)


def _for_an_sdist(settings: Settings, tree: Tree) -> Settings:
    """Keep an sdist's version, as installers refuse any other. pip refuses even a label."""
    information = tree.root / "PKG-INFO"
    if not information.is_file():
        return settings
    version = CoreMetadata.read(information).get("Version")
    return settings._replace(
        wheel_version=settings.wheel_version or version,
        keeps_version="PIP_BUILD_TRACKER" in os.environ,
    )


def _build(request: Request, folder: Path, console: Console) -> Outcome:
    settings = _for_an_sdist(request.settings._replace(out=folder.absolute()), request.tree)
    outcome = build(request._replace(settings=settings), console.report)
    console.conclude(outcome)
    return outcome


def _wheel_of(outcome: Outcome) -> Wheel:
    """Return the wheel, or exit: the errors have been shown."""
    return outcome.wheel or sys.exit(1)
