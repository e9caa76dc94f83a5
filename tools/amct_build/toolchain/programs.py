"""Find the programs that build, and the inputs that every build declares because of them.

These inputs are part of each cache key. So they hold versions and digests, which are the same on
another machine, and not the programs' paths.
"""

import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from ..action import Actions, Environment
from ..model import TOOL, Python, Toolchain, Toolkit, Tree
from ..roots import Roots
from ..settings import Settings
from ..system import files, process
from ..system.clock import timestamp

_COMPILERS = {"cc": ("CC", "cc", "gcc", "clang"), "c++": ("CXX", "c++", "g++", "clang++")}
# Programs read these, so they count though no script names them.
READ_BY_PROGRAMS = """
    CFLAGS CXXFLAGS CPPFLAGS ASMFLAGS ASCFLAGS LDFLAGS CC CXX ASM CPATH C_INCLUDE_PATH
    CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH LD_LIBRARY_PATH LD_PRELOAD GCC_EXEC_PREFIX
    COMPILER_PATH CCC_OVERRIDE_OPTIONS PKG_CONFIG_PATH PKG_CONFIG_LIBDIR PKG_CONFIG_SYSROOT_DIR
    PYTHONPATH PYTHONHOME PYTHONOPTIMIZE GIT_DIR GIT_WORK_TREE SOURCE_DATE_EPOCH
    AR ARFLAGS AS ASFLAGS CPP LD LDLIBS MAKEFILES AMCT_SANITIZER_FLAGS
""".split()  # noqa: SIM905
# Each would take a nested build out of the job budget, or send files elsewhere.
_DROPPED = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR")


def find_toolchain(
    tree: Tree, python: Python, toolkit: Toolkit | None, settings: Settings, actions: Actions
) -> Toolchain:
    env = {k: v for k, v in (toolkit.env if toolkit else os.environ).items() if k not in _DROPPED}
    # Else `import torch` in a CMake file imports torch_npu, which fails without a driver.
    env.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    if env.pop("SOURCE_DATE_EPOCH", ""):  # without one, only compilers get our default
        env["SOURCE_DATE_EPOCH"] = str(timestamp())
    programs = _find_programs(env, use_ccache=settings.ccache)
    if (
        tree.has_back_end
    ):  # it looks on PATH for meson and the like, even if nobody has activated them
        folders = map(os.path.dirname, (python.executable, *programs.values()))
        env["PATH"] = ":".join(dict.fromkeys([*os.get_exec_path(env), *folders]))
    if settings.sanitizer:
        env |= _with_sanitizer(settings.sanitizer, programs, env, toolkit)
    environment = Environment(env, _roots(tree, python, toolkit), python.executable)
    banners = {name: _banner(compiler_command(name, programs, env), env) for name in _COMPILERS}
    digests = {
        name: actions.digest(programs.get(name, "")) for name in ("cmake", "make", *_COMPILERS)
    }
    names = [*READ_BY_PROGRAMS, *sorted(name for name in env if name.startswith("CMAKE_"))]
    key = {
        "CMake": digests["cmake"],
        "Make": digests["make"],
        "the use of ccache": str("ccache" in programs),
        "the C compiler": f"{banners['cc']} {digests['cc']}",
        "the C++ compiler": f"{banners['c++']} {digests['c++']}",
        "the assembler": actions.digest(shutil.which("as", path=env.get("PATH")) or ""),
        "Python": f"{python.version} {python.tag}",
        **{name: found.version for name, found in python.frameworks.items()},
        **{f"${name}": environment.hash_text(env[name]) for name in names if name in env},
    }
    if toolkit:
        key["the toolkit"] = f"{toolkit.version} {actions.digest(toolkit.compiler or '')}"
    compiler = banners["c++"] or banners["cc"]
    if python.machine != os.uname().machine and not env.get("CXX"):
        compiler = ""  # a toolchain file names another
    return Toolchain(python, toolkit, environment, programs, compiler, key)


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
    # An environment may add another's packages, as by a .pth file.
    sites = (folder for folder in python.search_path if folder.endswith("-packages"))
    known = [str(folder) for folder in (python.site, python.base_prefix, python.prefix)]
    others = [site for site in sites if not any(files.is_inside(site, top) for top in known)]
    roots |= {f"site{number}": folder for number, folder in enumerate(others, 1)}
    roots["tool_site"] = sysconfig.get_path("purelib")  # with our CMake, if the target is elsewhere
    if toolkit:
        roots["cann"] = toolkit.home
        roots |= {f"cann{n}": folder for n, folder in enumerate(_releases_behind(toolkit.home), 1)}
    for name in roots.keys() - {"tree", "build"}:
        if str(roots[name]) in ("/", "/usr", "/usr/local"):  # the same on every machine
            del roots[name]
    return Roots.of({name: str(folder) for name, folder in roots.items()})


def _releases_behind(home: Path) -> list[Path]:
    """Follow the links in latest/ before CANN 8.5, such as compiler -> ../8.2.RC2/compiler."""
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
    """Find the native program in a package of ours; pip's launcher adds 0.1 s to each call.

    PATH has it only in an activated environment, and `ninja.BIN_DIR` is empty under pip's
    isolation, so it is looked for from the site-packages folder.
    """
    for site in filter(None, sys.path):
        paths = [f"{site}/{name}/data/bin/{name}"]
        if name != "cmake" and site.endswith("-packages"):
            paths += [f"{site}/../../../bin/{name}"]
        for path in paths:
            if os.access(path, os.X_OK):
                return os.path.abspath(path)
    return None


def _words(command: str, env: Mapping[str, str]) -> list[str]:
    """Split `CXX` as CMake does. It may be a path with spaces, or a program with arguments."""
    if shutil.which(command, path=env.get("PATH")):
        return [command]
    try:
        return shlex.split(command)
    except ValueError:
        return [command]


def compiler_command(name: str, programs: Mapping[str, str], env: Mapping[str, str]) -> list[str]:
    """Return the words that run `cc` or `c++`, or none if there is no such compiler."""
    arguments = _words(env.get(_COMPILERS[name][0], ""), env)[1:]
    return [programs[name], *arguments] if name in programs else []


def _banner(command: list[str], env: Mapping[str, str]) -> str:
    """Return a compiler's version line, which sees through a wrapper that never changes."""
    text = process.capture([*command, "--version"], {**env, "LC_ALL": "C"}).text if command else ""
    return " ".join(word for word in text.partition("\n")[0].split() if "/" not in word)
