"""Detect the compilers once and seed each build folder: 0.03 s an operator instead of 0.3."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..model import Job
from ..system import files
from .file_api import Command
from .paths import cmake_safe
from .runner import Runner

# With any of these, an operator has its own idea of the compiler, which a seed would hide.
_CHOICE = re.compile(
    r"CMAKE_((C|CXX)_COMPILER(?!_LAUNCHER)|TOOLCHAIN_FILE|SYSTEM_(NAME|PROC)|SYSROOT)"
)
# These steer detection, if they are set before it.
_INFLUENCE = re.compile(r"CMAKE_((C|CXX)_FLAGS(_INIT)?$|\w*LINKER|AR$|RANLIB$|TRY_COMPILE)|ENV\{")
_ENTRY = re.compile(
    r"^CMAKE_(?!MAKE_PROGRAM)\w+:FILEPATH=.*|^CMAKE_(?:EXECUTABLE_FORMAT|UNAME):.*", re.M
)


def reuse(job: Job, runner: Runner, generator: Sequence[str]) -> list[str]:
    """Seed the job's empty folder if that is safe, and give the arguments that go with it."""
    assert job.operator.source
    toolchain = job.toolchain
    languages = _languages((job.operator.source / "CMakeLists.txt").read_text(errors="replace"))
    names = [*job.defines, *toolchain.env]
    if not languages or any(_CHOICE.match(name) or _INFLUENCE.match(name) for name in names):
        return []
    question = [
        "seed",
        languages,
        toolchain.identity,
        toolchain.programs,
        toolchain.env.get("PATH"),
    ]
    with runner.turn((job.soc.is_cpu, languages)):
        try:
            seed = toolchain.observer.digest_cache.answer(
                question, lambda: _detect(job, runner, languages, generator)
            )
        except _UndetectedError:  # the operator's own run will say why
            return []
    for name, text in seed["files"].items():
        (job.build_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (job.build_dir / name).write_text(text, "utf-8", "surrogateescape")
    return [
        f"-D{entry}" for entry in (*seed["entries"], "CMAKE_PLATFORM_INFO_INITIALIZED:INTERNAL=1")
    ]


def misleads(commands: Sequence[Command]) -> bool:
    """Whether the project, as it ran, would have detected other compilers than the seed's."""
    steered = False
    for command in commands:
        if command.name in ("set", "unset") and command.args:
            if _CHOICE.match(command.args[0]):
                return True
            steered = steered or bool(_INFLUENCE.match(command.args[0]))
        elif steered and command.name in ("project", "enable_language") and command.args != ["ASC"]:
            return True
    return False


class _UndetectedError(Exception):
    pass


def _languages(text: str) -> str:
    call = re.search(r"^\s*project\s*\(\s*\S+?(\s[^)]*)?\)", text, re.IGNORECASE | re.MULTILINE)
    words = (call[1] or "").split() if call else ["NONE"]
    named = [language for language in ("C", "CXX") if language in words]
    return " ".join(named) if named or {"LANGUAGES", "NONE", "ASC"} & set(words) else "C CXX"


def _detect(job: Job, runner: Runner, languages: str, generator: Sequence[str]) -> Any:
    source = files.fresh_folder(job.build_dir / ".seed")
    text = f"cmake_minimum_required(VERSION 3.16)\nproject(seed LANGUAGES {languages})\n"
    (source / "CMakeLists.txt").write_text(text)
    folder = source / "build"
    command = [
        job.toolchain.programs["cmake"],
        "-S",
        cmake_safe(source),
        "-B",
        cmake_safe(folder),
        *generator,
    ]
    try:
        if runner.run(job, command).code:
            raise _UndetectedError
        found = folder.glob("CMakeFiles/[0-9]*/*.cmake")
        return {
            "files": {str(path.relative_to(folder)): _read(path) for path in found},
            "entries": _ENTRY.findall(_read(folder / "CMakeCache.txt")),
        }
    finally:
        files.remove(source)


def _read(path: Path) -> str:
    return path.read_text("utf-8", "surrogateescape")
