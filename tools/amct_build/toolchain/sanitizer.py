"""Build host code with a sanitizer, and find the runtime that Python must load before it.

The flags reach CMake's compilers through a launcher, `sanitize.sh`. Nested projects inherit it, a
project's own `set(CMAKE_CXX_FLAGS ...)` does not undo it, and it leaves Ascend C alone. CXXFLAGS
would reach bisheng too, so the usual variables are used only when there is no toolkit.
"""

import os
from collections.abc import Collection, Mapping, Sequence

from ..errors import ToolchainError
from ..model import TOOL
from ..system import process
from ..system.safe_paths import cmake_safe

_LAUNCHER = TOOL / "resources/scripts/sanitize.sh"
_SHORT_NAMES = {"address": "asan", "undefined": "ubsan"}
_CLANG_RUNTIMES = {"address": "asan", "undefined": "ubsan_standalone"}
_FLAGS = {
    "address": "-fsanitize=address",
    # The check of virtual tables needs type information, which torch hides for many classes.
    "undefined": "-fsanitize=undefined -fno-sanitize=vptr",
}
# A build may run programs of its own. The search for leaks cannot work under the tracer, and a
# build's Python that loads a new library has no preloaded runtime.
_OPTIONS_WHILE_BUILDING = "detect_leaks=0:verify_asan_link_order=0"


def build_variables(sanitizer: str, env: Mapping[str, str], *, has_toolkit: bool) -> dict[str, str]:
    """Return what to add to a build's environment."""
    flags = f"{_FLAGS[sanitizer]} -fno-omit-frame-pointer -g"
    variables = {
        "AMCT_SANITIZER_FLAGS": flags,
        "ASAN_OPTIONS": f"{env.get('ASAN_OPTIONS', '')}:{_OPTIONS_WHILE_BUILDING}",
    }
    for language in ("C", "CXX"):
        variables[f"CMAKE_{language}_COMPILER_LAUNCHER"] = cmake_safe(_LAUNCHER)
        variables[f"CMAKE_{language}_LINKER_LAUNCHER"] = cmake_safe(_LAUNCHER)
    if not has_toolkit:
        for name in ("CFLAGS", "CXXFLAGS", "LDFLAGS"):
            variables[name] = f"{env.get(name, '')} {flags}".lstrip()
    return variables


def find_runtime(
    sanitizer: str, compiler: Sequence[str], env: Mapping[str, str], needed: Collection[str] = ()
) -> str:
    """Find the library to preload for this compiler's code, which links the `needed` ones."""
    gcc_name = f"lib{_SHORT_NAMES[sanitizer]}.so"
    # GCC links its runtime by the full name. Without the number, the file may be a linker script.
    linked = sorted(name for name in needed if name.startswith(gcc_name))
    if linked:
        return _ask_for_file(linked[0], compiler, env) or linked[0]

    if "clang" in process.capture([*compiler, "--version"], env).text:
        stem = f"libclang_rt.{_CLANG_RUNTIMES[sanitizer]}"
        names = [f"{stem}-{os.uname().machine}.so", f"{stem}.so"]
        package = "libclang-rt-dev on Debian and Ubuntu, compiler-rt elsewhere"
    else:
        names = [gcc_name]
        package = f"lib{_SHORT_NAMES[sanitizer]} on openEuler and Red Hat"
    for name in names:
        if path := _ask_for_file(name, compiler, env):
            return path
    raise ToolchainError(
        f"{compiler[0]} has no runtime for the {sanitizer} sanitizer: it finds no {names[0]}",
        fix=f"install that library ({package}), or name another compiler in CC and CXX",
    )


def _ask_for_file(name: str, compiler: Sequence[str], env: Mapping[str, str]) -> str:
    # A compiler that lacks the file prints the bare name.
    path = process.capture([*compiler, f"-print-file-name={name}"], env).text
    return os.path.realpath(path) if os.path.isabs(path) and os.path.isfile(path) else ""
