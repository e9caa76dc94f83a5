"""Ask CMake's file API for a configured project's compilers and libraries."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import BuildError
from ..system.safe_paths import without_safe_link
from ..system.versions import version_order

_API = ".cmake/api/v1"
_MODEL = "codemodel-v2"
_TOOLCHAINS = "toolchains-v1"
_SHARED = ("SHARED_LIBRARY", "MODULE_LIBRARY")
_LINKED_IN = ("OBJECT_LIBRARY", "STATIC_LIBRARY")
# Py_LIMITED_API=0x030A0000
_LIMITED_API = re.compile(r"\bPy_LIMITED_API=0x0?3(?P<minor>[0-9a-f]{2})[0-9a-f]{4}", re.IGNORECASE)


class Compiler(NamedTuple):
    path: str
    family: str  # as CMake calls it: GNU, Clang, ...
    version: str


class Project(NamedTuple):
    compilers: Mapping[str, Compiler]  # by language
    libraries: list[Path]  # that its own shared-library targets make
    limited_apis: Mapping[str, str]  # by a library's name, the oldest Python that it is for
    kernel_commands: list[dict[str, str]]  # for its ASC sources, as in compile_commands.json
    skipped_kernel: str  # a file of Ascend C that a library lists, but that has no compiler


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
        listed = model["configurations"][0]["targets"]
        targets = [_parse(replies / entry["jsonFile"]) for entry in listed]
        libraries = list(_libraries(model["paths"]["source"], targets, build_dir))
    except (OSError, ValueError, KeyError):  # CMake does not fail when it cannot write them
        problem = "CMake left no whole description of the project"
        raise BuildError(problem, where=replies, fix="see that there is free disk space") from None
    compilers = {}
    for toolchain in toolchains:
        fields = (toolchain["compiler"].get(name, "") for name in ("path", "id", "version"))
        compilers[toolchain["language"]] = Compiler(*fields)
    commands = list(_kernel_commands(model["paths"], targets, compilers))
    skipped = next(_skipped_kernels(model["paths"]["source"], targets), "")
    return Project(compilers, libraries, dict(_limited_apis(targets)), commands, skipped)


def _skipped_kernels(top: str, targets: Sequence[Any]) -> Iterator[str]:
    """Yield the kernels that CMake silently takes for headers, as it lacks the ASC language."""
    for target in targets:
        for source in target.get("sources", ()) if target["type"] in _SHARED + _LINKED_IN else ():
            if source["path"].endswith((".asc", ".cce")) and "compileGroupIndex" not in source:
                yield without_safe_link(os.path.join(top, source["path"]))


def _kernel_commands(
    tops: Mapping[str, str], targets: Sequence[Any], compilers: Mapping[str, Compiler]
) -> Iterator[dict[str, str]]:
    compiler = compilers["ASC"].path if "ASC" in compilers else "bisheng"
    for target in targets:
        folder = os.path.normpath(os.path.join(tops["build"], target["paths"]["build"]))
        for group in target.get("compileGroups", ()):
            if group["language"] != "ASC":
                continue
            words = [compiler, "--asc-aicore-lang"]
            words += [f"-D{item['define']}" for item in group.get("defines", ())]
            words += [f"-I{item['path']}" for item in group.get("includes", ())]
            quoted = [item["fragment"] for item in group.get("compileCommandFragments", ())]
            for index in group["sourceIndexes"]:
                source = os.path.join(tops["source"], target["sources"][index]["path"])
                command = " ".join([shlex.join(words), *quoted, "-c", shlex.quote(source)])
                yield {"directory": folder, "file": source, "command": command}


def _libraries(source: str, targets: Sequence[Any], build_dir: Path) -> Iterator[Path]:
    for target in targets:
        folder = Path(without_safe_link(source), without_safe_link(target["paths"]["source"]))
        is_fetched = folder.is_relative_to(build_dir)
        if target["type"] in _SHARED and not is_fetched:
            yield build_dir / without_safe_link(target["artifacts"][0]["path"])


def _limited_apis(targets: Sequence[Any]) -> Iterator[tuple[str, str]]:
    """Yield each library's Py_LIMITED_API, if all its sources get one on the command line."""
    linked_in = {target["id"]: target for target in targets if target["type"] in _LINKED_IN}
    for target in targets:
        if target["type"] not in _SHARED:
            continue
        own = _versions_defined(target)
        versions = list(own)
        for dependency in target.get("dependencies", ()):
            versions += filter(None, _versions_defined(linked_in.get(dependency["id"], {})))
        if versions and all(own):
            yield target["nameOnDisk"], max(versions, key=version_order)


def _versions_defined(target: Any) -> list[str]:
    """List Py_LIMITED_API as a version, or "", for each group of a target's C and C++ sources."""
    versions = []
    for group in target.get("compileGroups", ()):
        if group["language"] in ("C", "CXX"):
            flags = json.dumps([group.get("defines"), group.get("compileCommandFragments")])
            found = _LIMITED_API.search(flags)
            versions.append(f"3.{int(found['minor'], 16)}" if found else "")
    return versions


def _parse(path: Path) -> Any:
    return json.loads(os.fsdecode(path.read_bytes()))
