"""Recognise a project that has a build back end of its own, such as setuptools."""

import os
from pathlib import Path

from ..errors import SettingsError
from ..model import Operator
from ..settings import OperatorSettings, Settings
from ..settings.toml import read_toml
from ..settings.values import is_import_name, underscored

_OURS = "amct_build.backend"
_TABLE = "[tool.ops_build.backend]"


def has_back_end(folder: Path) -> bool:
    """Tell whether pip would build the folder with another back end than ours."""
    system = read_toml(folder / "pyproject.toml").get("build-system")
    name = system.get("build-backend") if isinstance(system, dict) else None
    return name != _OURS if name else os.path.isfile(folder / "setup.py")


def read_project(root: Path, settings: Settings) -> Operator:
    """Return the project as an operator. Its packages are known only once it is built."""
    path = root / "pyproject.toml"
    if not has_back_end(root):
        problem = f"there is a {_TABLE}, but the project has no back end of its own"
        raise SettingsError(
            problem, where=path, fix="name one in [build-system], or remove that table"
        )
    _refuse_what_the_back_end_decides(settings, path)
    project = read_toml(path).get("project")
    name = underscored(str(project.get("name", ""))) if isinstance(project, dict) else ""
    name = name if is_import_name(name) else "project"
    own = settings.backend or OperatorSettings()
    return Operator(name, root, {}, None, own, wheel_folder="", has_back_end=True)


def _refuse_what_the_back_end_decides(settings: Settings, path: Path) -> None:
    for name in ("project", "package", "defines", "debug"):
        if getattr(settings, name):
            fix = f"tell the back end with `environment` or `config_settings` in {_TABLE}"
            if name in ("project", "package"):
                fix = f"remove {name} from [tool.ops_build]"
            problem = f"{name} cannot be set for a project that its own back end builds"
            raise SettingsError(problem, where=path, fix=fix)
