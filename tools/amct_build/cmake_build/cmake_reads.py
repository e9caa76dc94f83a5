"""What a project's own CMake commands read, beyond the files that CMake lists itself."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path

from .file_api import RUNNERS, Command, Project
from .paths import absolute
from .runner_reads import watch_runner
from .watch import Watch

_SEARCH_PATH = re.compile(r"CMAKE_(PREFIX|MODULE|INCLUDE|LIBRARY)_PATH|(ENV\{)?PKG_CONFIG_PATH")
_TRIALS = re.compile(r"try_(compile|run)|check_\w*(source|include|symbol|type|struct|prototype)\w*")
_FINDERS = ("find_file", "find_library", "find_package", "find_path", "find_program")
_TESTS = re.compile(r"EXISTS|IS_(DIRECTORY|SYMLINK|READABLE|WRITABLE|EXECUTABLE)")
_FILE_MODES_WITHOUT_READS = re.compile(r"TO_\w+|\w+_PATH|MAKE_DIRECTORY|REMOVE\w*|LOCK|CHMOD\w*")


def watch_cmake(watch: Watch, project: Project) -> None:
    """Add the facts that configuring depended on, and those of the project's custom commands."""
    watch.add("file", project.cmake)
    for path in dict.fromkeys([*project.inputs, *(command.file for command in project.commands)]):
        _watch_text(watch, path)
        watch.add("file", path)
    for path in project.compilers:
        watch.facts.add(f"file:{watch.observer.subject(path)}")
        watch.add_program(os.path.basename(path))
    _watch_search_paths(watch, project.commands)
    settings = watch.job.operator.settings
    for command in project.commands:
        if command.name in RUNNERS:
            watch_runner(watch, command)
        elif command.name in _FINDERS:
            _watch_finder(watch, command)
        elif command.name == "file" and command.args:
            _watch_file_command(watch, command)
        elif command.name in ("if", "elseif", "while"):
            for test, path in pairwise(command.args):
                if _TESTS.fullmatch(test) and path:
                    watch.add("exists", absolute(path, command.folder))
        elif command.name in ("include", "configure_file"):
            for path in command.args[:2]:
                if "/" in path or "." in path:
                    watch.add("file", absolute(path, command.folder))
        elif command.name == "aux_source_directory":
            watch.add("names", absolute(command.args[0], command.folder))
        elif _TRIALS.fullmatch(command.name) and not watch.observer.is_installed(command.file):
            _watch_trial(watch, command, project.commands)
        elif command.name == "install" and (settings.install or settings.targets):
            watch.add_named(command.args, [command.folder])
        elif command.name.startswith("set_") and any(a.endswith("_DEPENDS") for a in command.args):
            listed = takewhile(lambda arg: not arg.endswith("_DEPENDS"), reversed(command.args))
            watch.add_named(listed, [command.folder])
        elif command.name == "externalproject_add":
            watch.distrust("it has a nested project, whose reads are not reported")
    if settings.source or settings.install or settings.targets:
        watch.add_operator()


def _watch_text(watch: Watch, path: str) -> None:
    installed = watch.observer.is_installed(path)
    if (installed and not path.endswith((".cmake", ".in"))) or not watch.facts_of("file", path):
        return
    try:
        text = Path(path).read_text(errors="surrogateescape")
    except OSError:
        return
    for name in re.findall(r"\bENV[{ ]\s*(\w+)\b(?!\$)", text):
        # CANN's and torch's files use these two to find things that are watched themselves.
        if not (installed and name in ("PATH", "HOME")):
            watch.add_variable(name)
    if not installed:
        watch.literals.append(text)
        if re.search(r"\bENV\{\w*\$", text):
            watch.add_variable("*")
        if watch.root in text:
            watch.facts.add("place:{tree}")


def _watch_search_paths(watch: Watch, commands: Sequence[Command]) -> None:
    """CMake's own modules look in these folders, and report only what they find."""
    given = {**watch.job.toolchain.env, **watch.job.defines}
    lists = [re.split("[;:]", value) for name, value in given.items() if _SEARCH_PATH.match(name)]
    lists += [
        [absolute(arg, command.folder) for arg in command.args[1:] if not arg.isupper()]
        for command in commands
        if command.name in ("set", "list") and any(map(_SEARCH_PATH.match, command.args[:2]))
    ]
    asks_pkg_config = any(command.name.startswith("pkg_") for command in commands)
    for folder in {absolute(path) for paths in lists for path in paths if os.path.isabs(path)}:
        watch.add_search(folder)
        for place in ("", "/lib*/pkgconfig", "/share/pkgconfig") if asks_pkg_config else ():
            watch.add_matches(f"{folder}{place}/*.pc")


def _watch_trial(watch: Watch, command: Command, commands: Sequence[Command]) -> None:
    """A trial compile reports no headers, so watch all of the user's that it was pointed to."""
    watch.trial_compiles = True
    required = (other.args for other in commands if "CMAKE_REQUIRED_" in " ".join(other.args[:2]))
    text = " ".join(arg for args in (command.args, *required) for arg in args)
    paths = re.split(r"""[\s"'<>=]+|(?<!\S)-I""", text)
    watch.add_named([path for path in paths if path != "."], [command.folder])
    for path in filter(os.path.isabs, paths):
        watch.add("exists", absolute(path))


def _watch_file_command(watch: Watch, command: Command) -> None:
    mode, *args = command.args
    if mode.startswith("GLOB"):
        for pattern in (arg for arg in args[1:] if re.search(r"[*?[.]", arg)):
            folder, name = os.path.split(absolute(pattern, command.folder))
            watch.add("glob", f"{folder}{'/**' * (mode == 'GLOB_RECURSE')}/{name}")
    elif mode == "DOWNLOAD" and not any(arg.startswith("EXPECTED_") for arg in args):
        watch.distrust("it downloads a file without a checksum")
    elif mode in ("WRITE", "APPEND", "READ", "STRINGS"):
        watch.add("file", absolute(args[0], command.folder))
    elif not _FILE_MODES_WITHOUT_READS.fullmatch(mode):
        sources = list(takewhile(lambda arg: arg != "DESTINATION", args))
        watch.add_named(sources, [command.folder])
        for destination in args[len(sources) + 1 : len(sources) + 2]:
            watch.add_named([destination], [str(watch.job.build_dir)])


def _watch_finder(watch: Watch, command: Command) -> None:
    """What was found is reported when it is used. This is for what was not found."""
    for arg in command.args[1:]:
        if os.path.isabs(arg) or arg.startswith("../"):
            watch.add_search(absolute(arg, command.folder))
        elif command.name == "find_program" and re.fullmatch(r"[a-z][\w.+-]*", arg):
            watch.add_program(arg)
    if command.name == "find_package":
        for name in {command.args[0], command.args[0].upper()}:
            watch.add_variable(f"{name}_ROOT")
            watch.add_variable(f"{name}_DIR")
