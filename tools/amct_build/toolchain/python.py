"""Find what the wheel is for: an interpreter, and one or more SOCs.

The target interpreter need not be ours. Its packages are found by their files, and never imported.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..errors import SettingsError, ToolchainError
from ..model import RUNTIME, Distribution, Operator, Python, Toolkit
from ..resources.scripts import describe_python
from ..settings import Settings
from ..socs import DEFAULT_SOC, Soc, choices, find_soc, soc_of_chip
from ..system import process
from ..system.versions import version_order

_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_OLDEST_PYTHON = [3, 9]
_CHIP_LINE = re.compile(r"^chip=(.*)$", re.MULTILINE)  # chip=Ascend910B3
# __version__ = '2.13.0+cpu'
_VERSION_LINE = re.compile(r"""^__version__\b[^=\n]*= *['"]([^'"]+)""", re.MULTILINE)


def find_socs(
    settings: Settings, toolkit: Callable[[], Toolkit], operators: Sequence[Operator] = ()
) -> tuple[Soc, ...]:
    """Find the chosen SOCs, in one order however they were given. `toolkit` serves `auto`."""
    known = settings.socs
    variable = os.environ.get("SOC_VERSION", "").strip()
    named = [soc for word in settings.soc for soc in _socs_meant_by(word, known, toolkit)]
    named = named or [_default_soc(variable, known)]
    if not operators or any(map(_is_told_the_chip, operators)):
        _check_one_chip_for_each(named)

    # Of those for one SOC, the first counts: a named chip, then SOC_VERSION's, then the usual one.
    best = [soc for soc in (*named, soc_of_chip(variable, known)) if soc and soc.named_chip] + named
    names = [soc.name for soc in known if any(soc.name == other.name for other in named)]
    return tuple(next(soc for soc in best if soc.name == name) for name in names)


def _socs_meant_by(word: str, known: Sequence[Soc], toolkit: Callable[[], Toolkit]) -> list[Soc]:
    if word.lower() == "all":
        return [soc for soc in known if soc.is_in_all]
    if word.lower() == "auto":
        return [_soc_of(ask_chip(toolkit()), known)]
    return [find_soc(word, known)]


def _default_soc(soc_version: str, known: Sequence[Soc]) -> Soc:
    try:
        return find_soc(soc_version or DEFAULT_SOC, known)
    except SettingsError as error:
        error.where = "$SOC_VERSION"
        error.fix = f"unset SOC_VERSION, or give --soc: {error.fix}"
        raise


def _is_told_the_chip(operator: Operator) -> bool:
    texts = (
        text
        for one in operator.all_settings
        for text in (*one.defines.values(), *one.commands, *one.environment.values())
    )
    return operator.is_root_project or any("{chip" in text for text in texts)


def _check_one_chip_for_each(socs: Sequence[Soc]) -> None:
    chips: dict[str, str] = {}
    for soc in socs:
        if soc.named_chip and (other := chips.setdefault(soc.name, soc.chip)) != soc.chip:
            problem = f"{other} and {soc.chip} are both {soc.name}, which a wheel holds only once"
            raise SettingsError(problem, fix="name one of them, or build a wheel for each")


def ask_chip(toolkit: Toolkit) -> str:
    """Return the name of this machine's chip, or "". Ask in a child, as a bad driver may crash."""
    done = process.capture([sys.executable, "-I", RUNTIME / "_chip.py"], toolkit.env)
    found = _CHIP_LINE.search(done.text)
    return found[1] if found else ""


def _soc_of(chip: str, known: Sequence[Soc]) -> Soc:
    if soc := soc_of_chip(chip, known):
        return soc
    problem = f"does not know the chip {chip}" if chip else "found no NPU on this machine"
    raise SettingsError(f"--soc auto {problem}", fix=f"name the SOC: {choices(known)}")


def find_pythons(choices: Sequence[str]) -> tuple[Python, ...]:
    """Find the interpreters that were asked for, in one order however they were given."""
    choices = list(dict.fromkeys(choices))
    if len(choices) <= 1:
        return (find_python(choices[0] if choices else None),)
    named: dict[str, Python] = {}
    for python in map(find_python, choices):
        name = python.versions
        if name in named:
            problem = f"{named[name].executable} and {python.executable} are both {name}"
            raise SettingsError(problem, fix="give --python one of them: no import could choose")
        named[name] = python._replace(environment=name)
    return tuple(sorted(named.values(), key=lambda python: version_order(python.environment)))


def find_python(choice: str | None) -> Python:
    """Find the interpreter that was asked for, else the active environment's, else our own."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if not choice and active and active != sys.prefix and os.path.exists(f"{active}/bin/python"):
        choice = f"{active}/bin/python"
    description = (
        _describe(choice) if choice and choice != sys.executable else describe_python.describe()
    )

    major, minor, _ = version = description["version"]
    if description["implementation"] != "cpython" or version < _OLDEST_PYTHON:
        problem = f"{description['executable']} is {description['implementation']} {major}.{minor}"
        raise ToolchainError(problem, fix="give --python a CPython of version 3.9 or later")
    machine = _MACHINES.get(description["machine"].lower())
    if choice and machine != _MACHINES.get(os.uname().machine):
        # Only the script that was given can run it here, as under qemu-user.
        description["executable"] = os.path.abspath(shutil.which(choice) or choice)
    if not machine:
        raise ToolchainError(
            f"this host is {description['machine']}; CANN runs on x86_64 and aarch64"
        )
    search_path = tuple(os.path.abspath(folder) for folder in description["search_path"] if folder)
    frameworks = {name: _find_package(name, search_path) for name in ("torch", "torch_npu")}
    return Python(
        version=".".join(map(str, version)),
        tag=f"cp{major}{minor}-cp{major}{minor}{description['abiflags']}-linux_{machine}",
        machine=machine,
        search_path=search_path,
        frameworks={name: found for name, found in frameworks.items() if found},
        **{
            name: description[name]
            for name in ("executable", "prefix", "base_prefix", "site", "include")
        },
    )


def _describe(executable: str) -> Any:
    done = process.capture([shutil.which(executable) or executable, describe_python.__file__])
    try:
        description = json.loads(done.output.splitlines()[-1])
    except (IndexError, ValueError):
        description = None
    if not isinstance(description, dict):
        raise ToolchainError(
            f"cannot run {executable} as the target interpreter",
            output=done.text,
            fix="give --python a CPython of version 3.9 or later",
        )
    return description


def _find_package(name: str, search_path: Sequence[str]) -> Distribution | None:
    """Find a package without importing it. torch takes seconds, and torch_npu needs a driver."""
    for site in search_path:
        folder = Path(site, name)
        if os.path.isfile(folder / "__init__.py"):
            return Distribution(_version_of(folder), folder)
    return None


def _version_of(package: Path) -> str:
    path = package / "version.py"
    text = path.read_text(errors="replace") if path.is_file() else ""
    found = _VERSION_LINE.search(text)
    releases = (
        path.stem.partition("-")[2] for path in package.parent.glob(f"{package.name}-*-info")
    )
    return found[1] if found else next(releases, "")
