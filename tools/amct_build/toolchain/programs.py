"""Find the programs that build, and the facts about them that every result depends on.

These facts are part of each cache key. So they hold versions and digests, which are the same on
another machine, and not the programs' paths.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from .. import __version__
from ..cache.caches import Caches
from ..cache.digests import DigestCache
from ..model import TOOL, Python, Toolchain, Toolkit, Tree
from ..roots import Roots
from ..settings import Settings
from ..system import process
from ..system.clock import timestamp

_COMPILERS = {"cc": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}
# Programs read these, so they count though no script names them.
_VARIABLES = """
    CFLAGS CXXFLAGS CPPFLAGS ASMFLAGS ASCFLAGS LDFLAGS CC CXX ASM CPATH C_INCLUDE_PATH
    CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH LD_LIBRARY_PATH LD_PRELOAD GCC_EXEC_PREFIX
    COMPILER_PATH CCC_OVERRIDE_OPTIONS PKG_CONFIG_PATH PKG_CONFIG_LIBDIR PKG_CONFIG_SYSROOT_DIR
    PYTHONPATH PYTHONHOME PYTHONOPTIMIZE GIT_DIR GIT_WORK_TREE SOURCE_DATE_EPOCH
    AR ARFLAGS AS ASFLAGS CPP LD LDLIBS MAKEFILES AMCT_SANITIZER_FLAGS
""".split()  # noqa: SIM905
# Each would take a nested build out of the job budget, or send files elsewhere.
_DROPPED = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR")
_GCC_NAME = re.compile(r"(gcc|g\+\+)(-\d+)?$")  # x86_64-linux-gnu-g++-12
# The parts of the tool that decide what a result holds.
_OWN_CODE = ("cache", "cmake", "cmake_build", "project", "resources/scripts", "system")


def find_toolchain(
    tree: Tree, python: Python, toolkit: Toolkit | None, settings: Settings, caches: Caches
) -> Toolchain:
    env = {k: v for k, v in (toolkit.env if toolkit else os.environ).items() if k not in _DROPPED}
    # Else `import torch` in a CMake file imports torch_npu, which fails without a driver.
    env.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    if env.pop("SOURCE_DATE_EPOCH", ""):  # without one, only compilers get our default
        env["SOURCE_DATE_EPOCH"] = str(timestamp())
    programs = _find_programs(env, use_ccache=settings.ccache)
    if settings.sanitizer:
        env |= _with_sanitizer(settings.sanitizer, programs, env, toolkit)
    digests = caches.digests
    banners = {
        name: _banner(compiler_command(name, programs, env), env, digests) for name in _COMPILERS
    }
    compiler = banners["c++"] or banners["cc"]
    toolchain = Toolchain(
        python, toolkit, env, programs, compiler, _roots(tree, python, toolkit), {}
    )

    observer = caches.observer(toolchain)
    names = [*_VARIABLES, *sorted(name for name in env if name.startswith("CMAKE_"))]
    own_code = [observer[f"content:{TOOL / folder}"][:12] for folder in _OWN_CODE]
    identity = {
        "tool:ops_build": " ".join([__version__, *own_code]),
        "tool:CMake": digests.digest(programs.get("cmake", "")),
        "tool:Make": digests.digest(programs.get("make", "")),
        "tool:the use of ccache": str("ccache" in programs),
        "tool:the C compiler": f"{banners['cc']} {digests.digest(programs.get('cc', ''))}",
        "tool:the C++ compiler": f"{banners['c++']} {digests.digest(programs.get('c++', ''))}",
        "tool:the assembler": digests.digest(shutil.which("as", path=env.get("PATH")) or ""),
        "tool:Python": f"{python.version} {python.tag}",
        **{f"tool:{name}": found.version for name, found in python.frameworks.items()},
        **{f"env:{name}": observer[f"env:{name}"] for name in names if name in env},
    }
    if toolkit:
        identity["tool:the toolkit"] = f"{toolkit.version} {digests.digest(toolkit.compiler or '')}"
    return toolchain._replace(identity=identity)


def _with_sanitizer(
    name: str, programs: Mapping[str, str], env: Mapping[str, str], toolkit: Toolkit | None
) -> dict[str, str]:
    from . import sanitizer

    # A missing runtime is told now. Later it would show as a compiler that CMake calls broken.
    for language in _COMPILERS:
        if command := compiler_command(language, programs, env):
            sanitizer.find_runtime(name, command, env)
    return sanitizer.build_variables(name, env, has_toolkit=bool(toolkit))


def _roots(tree: Tree, python: Python, toolkit: Toolkit | None) -> Roots:
    roots: dict[str, Path | str] = {"tree": tree.root, "build": tree.build, "tool": TOOL}
    roots |= {name: found.folder for name, found in python.frameworks.items()}
    roots |= {"site": python.site, "python": python.base_prefix, "venv": python.prefix}
    if toolkit:
        roots["cann"] = toolkit.home
        roots |= {f"cann{n}": folder for n, folder in enumerate(_releases_behind(toolkit.home), 1)}
    for name in roots.keys() - {"tree", "build"}:
        if str(roots[name]) in ("/", "/usr", "/usr/local"):  # the same on every machine
            del roots[name]
    return Roots.of({name: str(folder) for name, folder in roots.items()})


def _releases_behind(home: Path) -> list[Path]:
    """Before CANN 8.5, latest/ is a folder of links, such as compiler -> ../8.2.RC2/compiler."""
    real_home = home.resolve()
    start = f"{real_home.parent}/"
    with os.scandir(real_home) as scan:
        targets = [os.path.realpath(entry) for entry in scan if entry.is_symlink()]
    beside = (target.removeprefix(start) for target in targets if target.startswith(start))
    names = {path.partition("/")[0] for path in beside} - {real_home.name}
    return [real_home.with_name(name) for name in sorted(names)]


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


def _banner(command: list[str], env: Mapping[str, str], digests: DigestCache) -> str:
    """A compiler's version line, which sees through wrappers whose own bytes never change."""

    def ask() -> str:
        text = process.capture([*command, "--version"], {**env, "LC_ALL": "C"}).text
        return " ".join(word for word in text.partition("\n")[0].split() if "/" not in word)

    if not command:
        return ""
    # The system's own compiler is no wrapper, so its bytes settle the answer.
    real = os.path.realpath(command[0])
    native = real.startswith("/usr/bin/") and _GCC_NAME.search(real)
    return str(digests.answer([command, digests.digest(real)], ask)) if native else ask()
