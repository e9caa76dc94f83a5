"""`ops_build doctor`: what this machine has for building, and how to mend what it lacks.

A lack is a problem only if this tree needs the thing for the chosen SOC. Otherwise it is a warning.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ..builder.build_requirements import check_requirements
from ..errors import Error
from ..model import Python, Toolchain, Toolkit, Tree
from ..pipeline import read_only_cache, team_store
from ..settings import Settings
from ..settings.toml import read_toml
from ..socs import Soc, soc_of_chip
from ..system import process
from ..system.versions import version_order
from ..toolchain.cann import find_toolkits
from ..toolchain.programs import compiler_command, find_toolchain
from ..toolchain.python import ask_chip, find_pythons, find_socs
from ..tracing.tracer import Tracer

# The words in a CMakeLists.txt that show each need, as in find_package(ASC).
_NEEDS = {
    "torch": r"(?i)torch",
    "torch_npu": r"torch_npu|(NPU|ASC)_SOURCES",
    "ASC": r"\bASC\b|ASC_SOURCES",
    "Python.h": r"Development|nanobind|pybind11",
}

_CMAKE_COMMENT = re.compile(r"#.*")  # to the end of its line
_VERSION = re.compile(r"\d+(\.\d+)+")  # 3.26.4
# g++ (GCC) 7.3.1 20180303 (Red Hat 7.3.1-5), or Debian clang version 14.0.6
_COMPILER_VERSION = re.compile(r"(?:(?P<clang>clang) version|\)) (?P<version>\d+(\.\d+)+)")
# From each release of torch on, the oldest compilers that its headers accept.
_OLDEST_COMPILERS = (
    ([2, 14], {"GCC": 11, "Clang": 10}),  # the first to report all of C++20 in __cplusplus
    ([2, 2, 2], {"GCC": 9, "Clang": 9}),
    ([2, 1], {"GCC": 7, "Clang": 5}),  # C++17
)
_CCACHE_FEATURES = re.compile(r"^Features: (.*)", re.MULTILINE)  # Features: file-storage
# The first release of ccache that reads each variable. Older ones ignore it without a word.
_CCACHE_VARIABLES = {
    "CCACHE_REMOTE_STORAGE": "4.7",
    "CCACHE_REMOTE_ONLY": "4.7",
    "CCACHE_SECONDARY_STORAGE": "4.4",
}


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "problem"]  # a problem stops the build, or its import
    detail: str
    fix: str = ""


class Diagnosis(NamedTuple):
    socs: list[str]
    checks: list[Check]

    @property
    def error(self) -> str | None:
        problems = ", ".join(check.name for check in self.checks if check.status == "problem")
        return f"not ready for {', '.join(self.socs)}: see {problems}" if problems else None


def examine(tree: Tree, settings: Settings) -> Diagnosis:
    found = [_examine_for(python, tree, settings) for python in find_pythons(settings.python)]
    checks = dict.fromkeys(check for diagnosis in found for check in diagnosis.checks)
    return Diagnosis(found[0].socs, [*checks, *_check_team_cache(settings)])


def _check_team_cache(settings: Settings) -> Iterator[Check]:
    """Check the team's cache. No build needs it, so the worst is a warning."""
    if not (store := team_store(settings, lambda event: None)):
        return
    if problem := store.check():
        fix = "check cache_url and the AWS_ variables; to only read it, set cache_upload = false"
        yield Check("team cache", "warning", f"{settings.cache_url}: {problem}", fix)
    else:
        use = "read and written" if settings.cache_upload else "read"
        yield Check("team cache", "ok", f"{settings.cache_url} can be {use}")


def _examine_for(python: Python, tree: Tree, settings: Settings) -> Diagnosis:
    socs = find_socs(
        settings, lambda: find_toolkits(settings.cann, python.machine)[-1], tree.operators
    )
    for_npu = not all(soc.is_cpu for soc in socs)
    needs = _needs(tree, socs) - (set() if for_npu else {"torch_npu", "ASC"})
    checks = [Check("Python", "ok", f"{python.version}, {python.executable}")]
    toolkit = None
    if for_npu:
        try:
            for toolkit in find_toolkits(settings.cann, python.machine):
                checks += _check_toolkit(toolkit, needs)
        except Error as error:
            checks.append(
                Check("toolkit", "problem", f"{error.message} {error.where}".strip(), error.fix)
            )
    toolchain = find_toolchain(tree, python, toolkit, settings, read_only_cache(tree, settings))
    checks += _check_programs(toolchain, needs)
    checks.append(_check_ccache(toolchain, enabled=settings.ccache))
    checks.append(_check_tracer())
    checks += _check_python(python, needs, for_npu=for_npu)
    checks += _check_autoload(python, needs)
    if tree.has_back_end:
        checks.append(_check_build_requirements(tree, python, settings))
    if toolkit:
        checks.append(_check_chip(ask_chip(toolkit), socs, settings.socs))
    return Diagnosis([soc.name for soc in socs], checks)


def _needs(tree: Tree, socs: Sequence[Soc]) -> set[str]:
    """Return what the tree's operators need or, with no tree, what a new one will."""
    if not tree.operators:
        return {"torch", "torch_npu", "ASC"}
    text = "".join(
        (operator.source / "CMakeLists.txt").read_text(errors="replace")
        for operator in tree.operators
        if operator.source
        and any(soc.name in (operator.settings.socs or [soc.name]) for soc in socs)
    )
    text = _CMAKE_COMMENT.sub("", text)
    return {name for name, pattern in _NEEDS.items() if re.search(pattern, text)}


def _check_build_requirements(tree: Tree, python: Python, settings: Settings) -> Check:
    """Check those in pyproject.toml. The back end may ask for more when it runs."""
    system = read_toml(tree.root / "pyproject.toml").get("build-system")
    lines = system.get("requires", ()) if isinstance(system, dict) else ["setuptools"]
    try:
        check_requirements(map(str, lines), tree.operators[0], python, settings.allow)
    except Error as error:
        return Check("build requirements", "problem", error.message, error.fix)
    return Check("build requirements", "ok", ", ".join(map(str, lines)) or "none")


def _lack(name: str, detail: str, fix: str, *, needed: bool) -> Check:
    return Check(name, "problem" if needed else "warning", detail, fix)


def _check_toolkit(toolkit: Toolkit, needs: set[str]) -> Iterator[Check]:
    found = f"CANN {toolkit.version or 'of unknown version'}, {toolkit.home}"
    if toolkit.version and version_order(toolkit.version) < [8, 5] and "ASC" in needs:
        yield Check(
            "toolkit", "warning", found, "if find_package(ASC) fails, install CANN 9.0 or later"
        )
    else:
        yield Check("toolkit", "ok", found)
    if toolkit.compiler:
        yield Check("bisheng", "ok", str(toolkit.compiler))
    else:
        fix = "install the whole CANN toolkit, not only its runtime"
        yield _lack("bisheng", "not in the toolkit", fix, needed="ASC" in needs)


def _check_programs(toolchain: Toolchain, needs: set[str]) -> Iterator[Check]:
    programs = toolchain.programs
    yield _check_compiler("C compiler", "cc", "c", toolchain)
    compiler = _check_compiler("C++ compiler", "c++", "cpp", toolchain)
    yield _too_old_for_torch(compiler, toolchain.python, needs) or compiler
    wanted = (
        ("CMake", "cmake", [3, 26], "pip install -U cmake", True),
        ("Ninja", "ninja", [1, 13], "pip install -U ninja", "make" not in programs),
        ("Make", "make", [4], "install make: under Ninja, many operators do not build", False),
    )
    for name, program, least, fix, needed in wanted:
        version = _version(programs, program, toolchain.env)
        if not version:
            yield _lack(name, "not found", fix, needed=needed)
        elif version_order(version) < least:
            oldest = ".".join(map(str, least))
            yield _lack(name, f"{version} is older than {oldest}", fix, needed=needed)
        else:
            yield Check(name, "ok", version)


def _too_old_for_torch(compiler: Check, python: Python, needs: set[str]) -> Check | None:
    torch = python.frameworks.get("torch")
    found = _COMPILER_VERSION.search(compiler.detail)
    if compiler.status != "ok" or not torch or not found:
        return None
    family = "Clang" if found["clang"] else "GCC"
    release = version_order(torch.version)
    least = next((oldest[family] for first, oldest in _OLDEST_COMPILERS if release >= first), 0)
    if version_order(found["version"]) >= [least]:
        return None
    detail = f"{family} {found['version']} is too old for torch {torch.version}"
    fix = f"install {family} {least} or later, and name it in CC and CXX"
    return _lack(compiler.name, detail, fix, needed="torch" in needs)


def _check_ccache(toolchain: Toolchain, *, enabled: bool) -> Check:
    """Check ccache. No build needs it, so the worst is a warning."""
    env = toolchain.env
    version = _version(toolchain.programs, "ccache", env)
    asked = [name for name in (*_CCACHE_VARIABLES, "DISTCC_HOSTS") if env.get(name)]
    if not version:
        detail = "not found" if enabled else "turned off"
        fix = "install ccache" if enabled else "set ccache = true"
        if asked:
            detail += f", so {' and '.join(asked)} will be ignored"
        return Check("ccache", "warning", detail, f"{fix}, for faster rebuilds of C and C++")
    for detail, fix in _ccache_shortcomings(toolchain, version):
        return Check("ccache", "warning", detail, fix)
    return Check("ccache", "ok", version)


def _ccache_shortcomings(toolchain: Toolchain, version: str) -> Iterator[tuple[str, str]]:
    env = toolchain.env
    for variable, least in _CCACHE_VARIABLES.items():
        if env.get(variable) and version_order(version) < version_order(least):
            yield f"{version} ignores {variable}", f"install ccache {least} or later"
    if version_order(version) < [4]:
        yield f"{version} is older than 4", "install ccache 4 or later"
    banner = process.capture([toolchain.programs["ccache"], "--version"], env).text
    features = _CCACHE_FEATURES.search(banner)
    stores = env.get("CCACHE_REMOTE_STORAGE", "").split()
    if features and "redis" not in features[1] and any(s.startswith("redis") for s in stores):
        detail = f"{version} was built without Redis, which CCACHE_REMOTE_STORAGE names"
        yield detail, "install a ccache whose --version lists redis-storage"
    if env.get("DISTCC_HOSTS") and not shutil.which("distcc", path=env.get("PATH")):
        yield f"{version} cannot use DISTCC_HOSTS: distcc is not found", "install distcc"


def _version(programs: Mapping[str, str], name: str, env: Mapping[str, str]) -> str:
    text = process.capture([programs[name], "--version"], env).text if name in programs else ""
    found = _VERSION.search(text)
    return found[0] if found else ""


def _check_compiler(name: str, program: str, suffix: str, toolchain: Toolchain) -> Check:
    variable, package = ("CC", "gcc") if program == "cc" else ("CXX", "g++")
    fix = f"install {package}, or name a working compiler in {variable}"
    command = compiler_command(program, toolchain.programs, toolchain.env)
    if not command:
        return Check(name, "problem", "not found", fix)
    with tempfile.TemporaryDirectory() as folder:
        header = "stdio.h" if program == "cc" else "string"
        Path(folder, f"probe.{suffix}").write_text(f"#include <{header}>\nint probe;\n")
        done = process.capture(
            [*command, "-shared", "-fPIC", f"probe.{suffix}"], toolchain.env, Path(folder)
        )
    if done.code:
        reason = done.text.partition("\n")[0]
        return Check(name, "problem", f"{command[0]} cannot make a library: {reason}", fix)
    banner = process.capture([*command, "--version"], toolchain.env).text
    return Check(name, "ok", banner.partition("\n")[0])


def _check_tracer() -> Check:
    problems: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        cache = read_only_cache(Tree(Path(folder), Path(folder)))
        tracer = Tracer(Path(folder, "tracer"), cache, problems.append)
        if tracer.program():
            how = "step by step" if tracer.can_stand_in else "but only as a whole"
            return Check("tracer", "ok", f"builds can be traced, and so cached, {how}")
    fix = (
        "allow ptrace and seccomp (in Docker, with --cap-add SYS_PTRACE),"
        " and use no strace or qemu-user; until then no build is cached"
    )
    return Check("tracer", "warning", problems[0], fix)


def _check_python(python: Python, needs: set[str], *, for_npu: bool) -> Iterator[Check]:
    if os.path.isfile(f"{python.include}/Python.h"):
        yield Check("Python.h", "ok", python.include)
    else:
        fix = "install python3-dev (Debian) or python3-devel (openEuler)"
        yield _lack("Python.h", f"not in {python.include}", fix, needed="Python.h" in needs)
    pip = f"{python.executable} -m pip install"
    torch, torch_npu = (python.frameworks.get(name) for name in ("torch", "torch_npu"))
    if torch:
        yield Check("torch", "ok", torch.version)
    else:
        pin = f"=={_release(torch_npu.version)}" if torch_npu else ""
        yield _lack("torch", "not installed", f"{pip} torch{pin}", needed="torch" in needs)
    if not for_npu and not torch_npu:
        return
    fix = f"{pip} 'torch-npu=={_release(torch.version)}.*'" if torch else f"{pip} torch-npu"
    if not torch_npu:
        yield _lack("torch_npu", "not installed", fix, needed="torch_npu" in needs)
    elif torch and _release(torch.version) != _release(torch_npu.version):
        detail = f"{torch_npu.version} is not made for torch {torch.version}"
        yield _lack(
            "torch_npu", detail, fix, needed="torch_npu" in needs and torch.minor != torch_npu.minor
        )
    else:
        yield Check("torch_npu", "ok", torch_npu.version)


def _check_autoload(python: Python, needs: set[str]) -> Iterator[Check]:
    """Find a torch_npu that breaks torch. From 2.5 on, torch imports it, and it needs CANN."""
    torch = python.frameworks.get("torch")
    if not torch or "torch_npu" not in python.frameworks or version_order(torch.version) < [2, 5]:
        return
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1" or _has_cann(python):
        return
    detail = "fails, because it loads torch_npu, and this machine has no CANN"
    fix = (
        "install CANN, or export TORCH_DEVICE_BACKEND_AUTOLOAD=0,"
        f" or run {python.executable} -m pip uninstall torch-npu"
    )
    yield _lack("import torch", detail, fix, needed="torch" in needs)


def _has_cann(python: Python) -> bool:
    """Look for the toolkit, or for the libraries of a CANN that has only its runtime."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    try:
        find_toolkits((), python.machine)
    except Error:
        return any(os.path.isfile(f"{folder}/libhccl.so") for folder in folders)
    return True


def _release(version: str) -> str:
    return ".".join(map(str, version_order(version)[:3]))


def _check_chip(chip: str, chosen: Sequence[Soc], known: Sequence[Soc]) -> Check:
    soc = soc_of_chip(chip, known)
    if not chip:
        return Check(
            "chip", "warning", "none found", "nothing, to build; to run, check `npu-smi info`"
        )
    if not soc:
        return Check("chip", "warning", f"{chip} is unknown", "add it to [[tool.ops_build.socs]]")
    if soc.arch not in (other.arch for other in chosen):
        return Check(
            "chip",
            "warning",
            f"{chip} cannot run this wheel",
            f"for this machine: --soc {soc.name}",
        )
    return Check("chip", "ok", f"{chip} ({soc.name})")
