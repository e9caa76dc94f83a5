"""Read, from the generated rules, the outputs that a project declares outside its build folder."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..system import files
from ..system.safe_paths import without_safe_link
from .context import NINJA, Build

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


def read_rules(build: Build) -> list[set[str]]:
    """Return the outputs of each rule that writes outside the build folder."""
    own = os.path.realpath(build.folder)
    rules = []
    for names in (_ninja_rules if build.generator == NINJA else _make_rules)(build.folder):
        outside = (name for name in names if name.startswith(("/", "../")))
        paths = (os.path.split(os.path.join(own, without_safe_link(name))) for name in outside)
        real = (f"{os.path.realpath(folder)}/{name}" for folder, name in paths)
        if outputs := {path for path in real if not files.is_inside(path, own)}:
            rules.append(outputs)
    return rules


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
