"""Find the programs that build, and the facts about them that every result depends on."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from .. import __version__
from ..cache.digests import DigestCache
from ..cache.inputs import Observer
from ..model import TOOL, Python, Toolchain, Toolkit, Tree
from ..settings import Settings
from ..system import process
from ..wheel.zip import timestamp

_COMPILERS = {"cc": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}
_VARIABLES = """
    CFLAGS CXXFLAGS CPPFLAGS ASMFLAGS ASCFLAGS LDFLAGS CC CXX ASM CPATH C_INCLUDE_PATH
    CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH GCC_EXEC_PREFIX COMPILER_PATH PKG_CONFIG_PATH
    SOURCE_DATE_EPOCH
""".split()  # noqa: SIM905
# Each would take a nested build out of the job budget, or send files elsewhere.
_DROPPED = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR")


def find_toolchain(
    tree: Tree,
    python: Python,
    toolkit: Toolkit | None,
    settings: Settings,
    digest_cache: DigestCache,
) -> Toolchain:
    env = {k: v for k, v in (toolkit.env if toolkit else os.environ).items() if k not in _DROPPED}
    # Else `import torch` in a CMake file imports torch_npu, which fails without a driver.
    env.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    env["SOURCE_DATE_EPOCH"] = str(timestamp())  # fixes __DATE__ too
    programs = _find_programs(env, use_ccache=settings.ccache)
    search_path = [*filter(None, env.get("PYTHONPATH", "").split(":")), *python.search_path]
    observer = Observer(_roots(tree, python, toolkit), tree.outputs, env, search_path, digest_cache)

    banners = {
        name: _banner(compiler_command(name, programs, env), env, digest_cache)
        for name in _COMPILERS
    }
    watched = [f"env:{name}" for name in _VARIABLES]
    watched += [f"env:{name}" for name in sorted(env) if name.startswith("CMAKE_")]
    watched += ["program:as", "program:ld"]
    own_code = (TOOL / "cmake_build", TOOL / "resources", TOOL / "cmake", TOOL / "cache")
    identity = {
        "tool:ops_build": " ".join(
            [__version__, *(observer[f"folder:{p}"][:12] for p in own_code)]
        ),
        "tool:CMake": digest_cache.digest(programs.get("cmake", "")),
        "tool:the use of ccache": str("ccache" in programs),
        "tool:the C compiler": f"{banners['cc']} {digest_cache.digest(programs.get('cc', ''))}",
        "tool:the C++ compiler": f"{banners['c++']} {digest_cache.digest(programs.get('c++', ''))}",
        "tool:Python": f"{python.version} {python.tag}",
        **{f"tool:{name}": found.version for name, found in python.frameworks.items()},
        **{fact: observer[fact] for fact in watched},
    }
    if toolkit:
        identity["tool:the toolkit"] = (
            f"{toolkit.version} {digest_cache.digest(toolkit.compiler or '')}"
        )
    compiler = banners["c++"] or banners["cc"]
    return Toolchain(python, toolkit, env, programs, compiler, observer, identity)


def _roots(tree: Tree, python: Python, toolkit: Toolkit | None) -> dict[str, str]:
    """The folders that lie elsewhere on another machine. Of two that are equal, the first wins."""
    roots: dict[str, Path | str] = {"tree": tree.root, "build": tree.build, "tool": TOOL}
    roots |= {name: found.folder for name, found in python.frameworks.items()}
    roots |= {"site": python.site, "python": python.base_prefix, "venv": python.prefix}
    if toolkit:
        roots |= {"cann": toolkit.home, "cann_real": toolkit.home.resolve()}
    return {name: str(p) for name, p in roots.items() if str(p) not in ("/", "/usr", "/usr/local")}


def _find_programs(env: Mapping[str, str], *, use_ccache: bool) -> dict[str, str]:
    def on_path(*names: str) -> str | None:
        found = (shutil.which(name, path=env.get("PATH")) for name in names)
        return next((os.path.abspath(path) for path in found if path), None)

    programs = {name: _packaged(name) or on_path(name) for name in ("cmake", "ninja", "patchelf")}
    programs["make"] = on_path("make", "gmake")
    programs["ccache"] = on_path("ccache") if use_ccache else None
    for name, (variable, *defaults) in _COMPILERS.items():
        programs[name] = on_path(*(_words(env.get(variable, ""), env)[:1] or defaults))
    return {name: path for name, path in programs.items() if path}


def _packaged(name: str) -> str | None:
    """The native program from a package of ours; pip's launcher would add 0.1 s to each call.

    PATH has it only in an activated environment, and `ninja.BIN_DIR` is empty under pip's
    isolation, so it is looked for from the site-packages folder.
    """
    for site in filter(None, sys.path):
        places = [f"{site}/{name}/data/bin/{name}"]
        if name != "cmake" and site.endswith("-packages"):
            places += [f"{site}/../../../bin/{name}"]
        for place in places:
            if os.access(place, os.X_OK):
                return os.path.abspath(place)
    return None


def _words(command: str, env: Mapping[str, str]) -> list[str]:
    """`CXX` may be a path with spaces, or a program with arguments, as CMake reads it."""
    if shutil.which(command, path=env.get("PATH")):
        return [command]
    try:
        return shlex.split(command)
    except ValueError:
        return [command]


def compiler_command(name: str, programs: Mapping[str, str], env: Mapping[str, str]) -> list[str]:
    """How `cc` or `c++` is run; nothing if there is none."""
    arguments = _words(env.get(_COMPILERS[name][0], ""), env)[1:]
    return [programs[name], *arguments] if name in programs else []


def _banner(command: list[str], env: Mapping[str, str], digest_cache: DigestCache) -> str:
    """A compiler's version line, which sees through wrappers whose own bytes never change."""

    def ask() -> str:
        text = process.capture([*command, "--version"], {**env, "LC_ALL": "C"}).text
        return " ".join(word for word in text.partition("\n")[0].split() if "/" not in word)

    if not command:
        return ""
    # The system's own compiler is no wrapper, so its bytes settle the answer.
    real = os.path.realpath(command[0])
    native = real.startswith("/usr/bin/") and re.search(r"(gcc|g\+\+)(-\d+)?$", real)
    return str(digest_cache.answer([command, digest_cache.digest(real)], ask)) if native else ask()
