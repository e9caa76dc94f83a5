"""Check a project's build requirements in the target interpreter, as nothing installs them."""

import importlib.metadata
import shlex
from collections.abc import Collection, Iterable

from packaging.requirements import InvalidRequirement, Requirement

from ..errors import SettingsError, ToolchainError
from ..model import Operator, Python

_CODE = "build-requirement"  # in the setting `allow`


def check_requirements(
    lines: Iterable[str], project: Operator, python: Python, allowed: Collection[str]
) -> None:
    """Raise an error that names each requirement which is neither met nor allowed."""
    unmet = {}
    for line in sorted(lines) if _CODE not in allowed else ():
        try:
            requirement = Requirement(line)
        except InvalidRequirement as error:
            problem = f"the build requirement {line!r} is not valid: {error}"
            raise SettingsError(problem, where=project.settings_file) from None
        if f"{_CODE}:{requirement.name}" not in allowed and (lack := _lack(requirement, python)):
            requirement.marker = None
            unmet[str(requirement)] = lack
    if unmet:
        command = shlex.join([python.executable, "-m", "pip", "install", *unmet])
        raise ToolchainError(
            f"the build of {project.name} needs {', '.join(unmet)}",
            output="\n".join(unmet.values()),
            where=project.folder,
            fix=f'{command}; or, to build as it is, set allow = ["{_CODE}"] in [tool.ops_build]',
        )


def _lack(requirement: Requirement, python: Python) -> str:
    """Say how a requirement is not met, or return "" if it is."""
    if requirement.marker and not requirement.marker.evaluate(python.markers):
        return ""
    name, path = requirement.name, list(python.search_path)
    installed = next(iter(importlib.metadata.distributions(name=name, path=path)), None)
    if not installed:
        return f"{name} is not installed"
    is_fit = requirement.specifier.contains(installed.version, prereleases=True)
    return "" if is_fit else f"{name} {installed.version} is installed"
