"""Find the CANN toolkit, and load its environment.

The environment comes from running the toolkit's own set_env.sh, because it differs in each release.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import SettingsError, ToolchainError
from ..model import Toolkit
from ..system import files, process
from ..system.versions import version_order

_FIX = "set ASCEND_HOME_PATH to the toolkit's folder, or build without one: --soc cpu"
_INSTALL_RECORDS = ("~/Ascend/ascend_cann_install.info", "/etc/Ascend/ascend_cann_install.info")
_RECORD = "ascend_toolkit_install.info"
_INSTALL_ROOTS = ("~/Ascend", "/usr/local/Ascend")
_PATH_LISTS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CMAKE_PREFIX_PATH")
_HOME_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
# set_env.sh may print, read its arguments, and run commands that fail.
_LOADER = 'script=$1; shift; source "$script" >&2 || true; exec /usr/bin/env -0'


def find_toolkits(folders: Sequence[str], machine: str) -> tuple[Toolkit, ...]:
    """Find the toolkits that were asked for, the oldest first, or else this machine's."""
    if not folders:
        return (_find_usual_toolkit(machine),)
    by_label: dict[str, Toolkit] = {}
    for folder in {os.path.realpath(folder): folder for folder in folders}.values():
        toolkit = _open_given(Path(folder), machine)
        label = "cann" + ".".join(map(str, version_order(toolkit.version)[:2]))
        if other := by_label.get(label):
            problem = f"{other.home} and {toolkit.home} are both CANN {label.removeprefix('cann')}"
            raise SettingsError(problem, fix="give --cann one of them: no import could choose")
        by_label[label] = toolkit
    if len(by_label) == 1:
        return tuple(by_label.values())
    return tuple(
        by_label[label]._replace(label=label) for label in sorted(by_label, key=version_order)
    )


def _open_given(home: Path, machine: str) -> Toolkit:
    fix = "give --cann a folder such as /usr/local/Ascend/cann-9.0.0 or .../ascend-toolkit/8.2.RC1"
    script = _set_up_script(home)
    problem = "it has no set_env.sh in it or above it" if home.is_dir() else "it is not a folder"
    if script and (_is_release(home, machine) or script.parent == home):
        # Else a library that this toolkit lacks would be found in the one that the shell has.
        toolkit = _open(home, script, machine, _point_at(home, dict(os.environ)))
        if len(version_order(toolkit.version)) >= 2:
            return toolkit
    if script:
        problem = f"it has no version in {machine}-linux/{_RECORD}"
    raise ToolchainError(f"{home} is no CANN toolkit: {problem}", fix=fix)


def _find_usual_toolkit(machine: str) -> Toolkit:
    if given := os.environ.get("ASCEND_HOME_PATH"):
        home = Path(os.path.abspath(given))
    elif found := next(filter(_set_up_script, _standard_homes()), None):
        home = found
    else:
        folders = " or ".join(_INSTALL_ROOTS)
        problem = f"found no CANN toolkit: ASCEND_HOME_PATH is not set, and none is in {folders}"
        raise ToolchainError(problem, fix=_FIX)
    script = _set_up_script(home)
    if not script:
        problem = "has no set_env.sh in it or above it" if home.is_dir() else "is not a folder"
        raise ToolchainError(f"ASCEND_HOME_PATH {problem}", where=home, fix=_FIX)
    return _open(home, script, machine, os.environ)


def _open(home: Path, script: Path, machine: str, outer: Mapping[str, str]) -> Toolkit:
    env = _load(script, home, outer)
    if _is_release(home, machine):
        env = _point_at(home, env)
    home = Path(os.path.abspath(env.setdefault("ASCEND_HOME_PATH", str(home))))
    # find_package(ASC) looks here, but not every release's script says so.
    env["CMAKE_PREFIX_PATH"] = f"{env.get('CMAKE_PREFIX_PATH', '')}:{home}/lib64/cmake"
    for name in _PATH_LISTS:
        # An empty entry, which the script leaves behind, would mean the current folder.
        entries = dict.fromkeys(filter(None, env.pop(name, "").split(":")))
        if entries:
            env[name] = ":".join(entries)
    host = home / f"{os.uname().machine}-linux"  # not the target's, in a cross-build
    compiler = shutil.which("bisheng", path=f"{host}/ccec_compiler/bin:{env.get('PATH', '')}")
    version = _field(host / _RECORD, "version") or _field(
        home / f"{machine}-linux" / _RECORD, "version"
    )
    return Toolkit(home, version, Path(compiler) if compiler else None, env)


def _standard_homes() -> Iterator[Path]:
    recorded = [_field(Path(os.path.expanduser(p)), "Install_Path") for p in _INSTALL_RECORDS]
    for root in (Path(os.path.expanduser(p)) for p in (*recorded, *_INSTALL_ROOTS) if p):
        yield root / "cann"
        yield from sorted(root.glob("cann-*"), key=lambda p: version_order(p.name), reverse=True)
        yield root / "ascend-toolkit/latest"


def _set_up_script(home: Path) -> Path | None:
    if not os.path.isdir(home):
        return None
    scripts = (
        home / "set_env.sh",
        home.parent / "set_env.sh",
        home / "bin/setenv.bash",
        home.resolve().parent / "set_env.sh",
    )
    return next(filter(os.path.isfile, scripts), None)


def _is_release(folder: Path, machine: str) -> bool:
    """Tell whether a toolkit lies here, and not only a script that leads to one."""
    return any(os.path.isdir(folder / name) for name in (f"{machine}-linux", "compiler", "opp"))


def _point_at(home: Path, env: dict[str, str]) -> dict[str, str]:
    """Return the environment, with `home` wherever the set-up script has named another toolkit.

    Before CANN 8.5, all installed releases share one script, which always names `latest`.
    """
    real_home = home.resolve()
    others = {env.get(name, "").rstrip("/") for name in _HOME_VARIABLES}
    for other in filter(os.path.isabs, sorted(others)):
        real_other = Path(other).resolve()
        if real_other.is_relative_to(real_home) or real_home.is_relative_to(real_other):
            continue
        env = {name: _move_paths(value, other, str(home)) for name, value in env.items()}
    return env


def _move_paths(value: str, old: str, new: str) -> str:
    """Replace a folder in `value`, which is a path, a list of paths, or any other text."""
    entries = value.split(":")
    moved = [new + entry[len(old) :] if files.is_inside(entry, old) else entry for entry in entries]
    return ":".join(moved)


def _load(script: Path, home: Path, outer: Mapping[str, str]) -> dict[str, str]:
    # SHELLOPTS would carry a caller's `set -u` into a script that fails under it.
    env = {name: value for name, value in outer.items() if name != "SHELLOPTS"}
    env["ASCEND_HOME_PATH"] = str(home)
    done = process.capture(["bash", "--norc", "-c", _LOADER, "bash", script], env)
    if done.code or not done.output:
        raise ToolchainError(
            "the toolkit's set-up script stopped before its end",
            output=process.decode(done.errors),
            where=script,
            fix="see that `source` runs it through in bash",
        )
    pairs = (os.fsdecode(item).partition("=") for item in done.output.split(b"\0") if item)
    return {name: value for name, _, value in pairs}


def _field(path: Path, name: str) -> str:
    text = path.read_text(errors="replace") if os.access(path, os.R_OK) else ""
    found = re.search(rf"^{name}=(.*)$", text, re.MULTILINE)
    return found[1].strip().strip('"') if found else ""
