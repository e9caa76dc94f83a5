"""What CMake's file API says of a configured project: its compilers and its libraries."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import BuildError
from ..system.safe_paths import without_safe_link

_API = ".cmake/api/v1"
_MODEL = "codemodel-v2"
_TOOLCHAINS = "toolchains-v1"


class Compiler(NamedTuple):
    path: str
    family: str  # as CMake calls it: GNU, Clang, ...
    version: str


class Project(NamedTuple):
    compilers: Mapping[str, Compiler]  # by language
    libraries: list[Path]  # that its own shared-library targets make


def ask(build_dir: Path) -> None:
    """Have the next CMake run in this folder answer."""
    queries = build_dir / _API / "query"
    queries.mkdir(parents=True, exist_ok=True)
    for name in (_MODEL, _TOOLCHAINS):
        (queries / name).touch()


def read_project(build_dir: Path) -> Project:
    replies = build_dir / _API / "reply"
    try:
        index = _parse(max(replies.glob("index-*.json")))["reply"]
        toolchains = _parse(replies / index[_TOOLCHAINS]["jsonFile"])["toolchains"]
        model = _parse(replies / index[_MODEL]["jsonFile"])
        libraries = list(_libraries(model, replies, build_dir))
    except (OSError, ValueError, KeyError):  # CMake does not fail when it cannot write them
        problem = "CMake left no whole description of the project"
        raise BuildError(problem, where=replies, fix="see that there is free disk space") from None
    compilers = {}
    for toolchain in toolchains:
        fields = (toolchain["compiler"].get(name, "") for name in ("path", "id", "version"))
        compilers[toolchain["language"]] = Compiler(*fields)
    return Project(compilers, libraries)


def _libraries(model: Any, replies: Path, build_dir: Path) -> Iterator[Path]:
    source = without_safe_link(model["paths"]["source"])
    for entry in model["configurations"][0]["targets"]:
        target = _parse(replies / entry["jsonFile"])
        folder = Path(source, without_safe_link(target["paths"]["source"]))
        is_fetched = folder.is_relative_to(build_dir)
        if target["type"] in ("SHARED_LIBRARY", "MODULE_LIBRARY") and not is_fetched:
            yield build_dir / without_safe_link(target["artifacts"][0]["path"])


def _parse(path: Path) -> Any:
    return json.loads(os.fsdecode(path.read_bytes()))
