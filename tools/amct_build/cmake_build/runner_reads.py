"""What the programs that a project runs may read: `execute_process` and custom commands."""

import os
import re
import sys
from collections.abc import Iterator
from itertools import pairwise, takewhile

from .file_api import Command
from .paths import cmake_safe
from .watch import Watch

# Programs that read only what their arguments name.
_PLAIN = re.compile(
    r"ar|cat|chmod|cp|echo|install|ld|ln|ls|mkdir|mv|objcopy|patchelf|printf|rm|sleep|strip|touch|true"
)
_NESTED = re.compile(r"g?make|\$\(MAKE\)|ninja|meson|cargo|bazel|scons|git")
_KEYWORD = re.compile(r"[A-Z_]{4,}")
_SHELL_CODE = re.compile(r"[*`]|&&|\$\(")
_VARIABLE = re.compile(r"""(?:\$[{(]?|environ(?:\.get)?[\[(]['"]|getenv\(['"])([A-Za-z_]\w*)""")


def watch_runner(watch: Watch, command: Command) -> None:
    args, text = command.args, " ".join(command.args)
    at_build_time = command.name.startswith("add_")
    starts = [after for word, after in pairwise(args) if word == "WORKING_DIRECTORY"]
    words = {*args, *re.split(r"""[\s"'=,()<>|&]+""", text)} - {*starts, "."}
    watch.add_named(words, [*starts, str(watch.job.build_dir), *[command.folder] * at_build_time])

    known = [_watch_program(watch, program, rest) for program, rest in _programs(command)]
    if all(known) and not _SHELL_CODE.search(text):
        return
    for name in _VARIABLE.findall(text):
        watch.add_variable(name)
    if "python" in text.lower():
        names = set(re.findall(r"\b[A-Za-z_]\w*", re.sub(r"/\S*", "", text)))
        watch.facts |= {f"module:{n}" for n in names - sys.stdlib_module_names if not n.isupper()}
    # It may read the operator's Python files too, once it can find them.
    for ours in (watch.job.toolchain.python.executable, cmake_safe(watch.observer.roots["build"])):
        text = text.replace(ours, "")
    if at_build_time or cmake_safe(watch.root) in text or "../" in text:
        watch.add_operator()


def _watch_program(watch: Watch, program: str, args: list[str]) -> bool:
    """Watch the program itself. Gives whether its arguments name all that it reads."""
    name = os.path.basename(program)
    if program == name:
        watch.add_program(name)
    mode = args[0] if name == "cmake" and args else ""
    nested = _NESTED.fullmatch(name) or (name == "cmake" and mode not in ("-E", "-P"))
    if nested and args != ["--version"]:
        watch.distrust(f"it runs {name}, whose reads are not reported")
    if mode == "-E":
        return args[1:2] not in (["env"], ["chdir"], ["time"])
    return bool(_PLAIN.fullmatch(name))


def _programs(command: Command) -> Iterator[tuple[str, list[str]]]:
    """Each program that a command starts, with its arguments."""
    args = command.args
    if command.name == "exec_program":
        args = ["COMMAND", *args]
    elif command.name == "add_custom_target":  # its first command needs no keyword
        first = args[2:] if args[1:2] == ["ALL"] else args[1:]
        args = ["COMMAND", *first] if first and not _KEYWORD.fullmatch(first[0]) else first
    for index, (word, program) in enumerate(pairwise(args)):
        if word in ("COMMAND", "&&", "||", "|"):
            yield program, list(takewhile(lambda a: not _KEYWORD.fullmatch(a), args[index + 2 :]))
