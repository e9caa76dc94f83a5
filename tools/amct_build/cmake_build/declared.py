"""Remove the outputs that a project's rules declare in the tree, as `make clean` would.

Make would take such a file for up to date, though it was made for another SOC or from an older
input that the rule does not name. It is removed only if running its rule again can lose nothing.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from ..cache.generated import GeneratedFiles
from ..model import Operator
from ..system import files, git
from ..system.safe_paths import without_safe_link

_log = logging.getLogger(__name__)

# /a/v.h: /a/spec, and the first line of its recipe
_MAKE_RULE = re.compile(
    r"^(?P<output>(\\.|[^\s:#])+):(?P<needs>.*)\n\t(?P<recipe>.*)", re.MULTILINE
)
_FURTHER_OUTPUT = " -E touch_nocreate "  # the recipe of each output after a rule's first
_MAKE_ESCAPE = re.compile(r"\\(.)|\$(\$)")  # a\ b, or $$
# build /a/v.h | v.h: CUSTOM_COMMAND /a/spec
_NINJA_RULE = re.compile(r"^build (?P<outputs>(\$.|[^:$\n])+): (?!phony\b)", re.MULTILINE)
_NINJA_WORD = re.compile(r"(?:\$.|[^ $])+")  # a$ b
_NINJA_ESCAPE = re.compile(r"\$(.)")
_SETUPTOOLS_FOLDER = re.compile(r".*/build/(lib|temp)\.linux-[^/]+/")  # build/lib.linux-x86_64-3.9/


def read_rules(build_dir: Path, *, is_ninja: bool) -> list[set[str]]:
    """Return the outputs of each rule that writes outside the build folder."""
    own = os.path.realpath(build_dir)
    rules = []
    for names in _ninja_rules(build_dir) if is_ninja else _make_rules(build_dir):
        outside = (name for name in names if name.startswith(("/", "../")))
        paths = (os.path.split(os.path.join(own, without_safe_link(name))) for name in outside)
        real = (f"{os.path.realpath(folder)}/{name}" for folder, name in paths)
        if outputs := {path for path in real if not files.is_inside(path, own)}:
            rules.append(outputs)
    return rules


def remove_outputs(
    rules: Collection[set[str]], operator: str, generated: GeneratedFiles, keep: Collection[str]
) -> None:
    """Remove what can be made again, except for the paths to `keep`."""
    rows = generated.written_by(operator)
    built_before = [paths for paths in rules if any(p in rows and p not in keep for p in paths)]
    if not built_before:
        return
    tracked = git.tracked(rows)

    def is_users(path: str) -> bool:
        return os.path.lexists(path) and (path in tracked or not generated.get(path))

    # A rule may write more than it declares, as when it unpacks or patches behind a stamp.
    undeclared = rows.keys() - set().union(*rules)
    unsafe_steps = {rows[path].step for path in undeclared if is_users(path)}
    for outputs in built_before:
        steps = {rows[path].step for path in outputs if path in rows}
        if any(map(is_users, outputs)) or steps & unsafe_steps:
            _log.debug(f"{operator}: {min(outputs)} stays, as its rule wrote a file of the user's")
            continue
        for path in outputs.difference(keep):
            files.remove_output(path)


def empty_old_build_folders(operator: Operator, generated: GeneratedFiles) -> None:
    """Remove our builds' files from <op>/build/, which the script emptied, and from setuptools'.

    setuptools does not look at headers, so it would take an old extension for up to date.
    """
    own = f"{operator.folder.resolve()}/build/"
    by_folder = defaultdict(set)
    for path in generated.written_by(operator.name):
        if path.startswith(own) and not operator.is_root_project:
            by_folder[own].add(path)
        elif found := _SETUPTOOLS_FOLDER.match(path):
            by_folder[found[0]].add(path)
    for paths in by_folder.values():
        present = set(filter(os.path.lexists, paths))
        if all(map(generated.get, present)) and not git.tracked(present):
            for path in sorted(present, reverse=True):
                files.remove_output(path)


def _make_rules(build_dir: Path) -> Iterator[set[str]]:
    listing = _text(build_dir / "CMakeFiles/TargetDirectories.txt")
    for folder in listing.splitlines():
        by_first_output = defaultdict(set)
        for rule in _MAKE_RULE.finditer(_text(Path(folder, "build.make"))):
            is_further = _FURTHER_OUTPUT in rule["recipe"]
            first = rule["needs"].strip() if is_further else rule["output"]
            by_first_output[first].add(_MAKE_ESCAPE.sub(r"\1\2", rule["output"]))
        yield from by_first_output.values()


def _ninja_rules(build_dir: Path) -> Iterator[set[str]]:
    for rule in _NINJA_RULE.finditer(_text(build_dir / "build.ninja")):
        yield {_NINJA_ESCAPE.sub(r"\1", word) for word in _NINJA_WORD.findall(rule["outputs"])}


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""
