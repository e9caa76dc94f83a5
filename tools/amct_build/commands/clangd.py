"""Write the tree's compilation database, which clangd reads.

Host code keeps its true command. clangd cannot use bisheng's: it knows neither the flags nor the
language, and bisheng finds the toolkit's headers with no flag. So Ascend C gets a command for Clang
that means nearly the same. That command is for editors only, and cannot build a kernel.
"""

import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..model import COMPILE_COMMANDS, TOOL, Job, Tree
from ..system import files

_RECORD = "compile_commands"  # in the private folder: the digest of what we wrote last
_BUILT_INS = TOOL / "resources/scripts/ascend_c.h"
_NAMED_VALUE = re.compile(r"\{(env|define):([^{}]+)\}")  # {define:MIRROR}
# -xasc, --asc-aicore-lang, --npu-arch=dav-2201 or --cce-aicore-arch=dav-c220
_ASCEND_C_FLAG = re.compile(r"-x(asc|cce)$|--(asc-aicore-lang|cce-aicore-|npu-arch|npu-soc)")
# The flags that change what a source means: -DTILE=8, -Iinclude, -std=c++20
_MEANINGFUL_FLAG = re.compile(r"-[DUI]|-i(system|quote|dirafter|nclude|macros)|-std=|--sysroot")
_FLAGS_WITH_VALUE = (
    *("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros", "--sysroot"),
)
_AS_CUDA = (
    *("-x", "cuda", "--cuda-host-only", "-nocudainc", "-nocudalib"),
    *("-Xclang", "-fcuda-allow-variadic-functions"),
    "-ferror-limit=0",  # else Clang gives up in the toolkit's headers
    "-std=c++17",
)
# In the toolkit's folder for this host. The headers of releases before 8.5 are in tikcpp/.
_HEADER_FOLDERS = (
    *("asc", "asc/include", "asc/include/*", "asc/include/basic_api/reg_compute"),
    *("asc/include/adv_api/matmul", "asc/impl/*", "asc/impl/basic_api/reg_compute"),
    *("tikcpp/tikcfw", "tikcpp/tikcfw/interface", "tikcpp/tikcfw/impl"),
    *("include", "include/ascendc/highlevel_api", "include/ascendc/host_api"),
)


def own_database(tree: Tree) -> Path | None:
    """Return the path of the tree's database, unless another program has written one there."""
    path = tree.build / COMPILE_COMMANDS
    is_ours = not os.path.lexists(path) or (
        path.is_file() and files.read_record(tree.private / _RECORD) == files.hash_file(path)
    )
    return path if is_ours else None


def write_database(tree: Tree, jobs: Sequence[Job]) -> None:
    """Write one database for the first SOC and environment, where clangd looks for it."""
    if path := own_database(tree):
        shipped = (
            job for job in jobs if job.variant == jobs[0].variant and job.status != "skipped"
        )
        for_ascend_c = functools.cache(lambda: _flags_for_ascend_c(tree, jobs[0]))
        commands = (command for job in shipped for command in _commands(job, for_ascend_c))
        lines = (json.dumps(command, ensure_ascii=False) for command in commands)
        if _update(path, os.fsencode("[" + ",\n ".join(lines) + "]")):
            files.write_record(tree.private / _RECORD, files.hash_file(path))


def _commands(job: Job, for_ascend_c: Callable[[], list[str]]) -> Iterator[dict[str, object]]:
    expand = job.toolchain.roots.expand_text
    for command in json.loads(job.result.path(COMPILE_COMMANDS).read_bytes()) if job.result else ():
        source = expand(command["file"])
        arguments = [_with_values(expand(word), job) for word in command["arguments"]]
        if _is_ascend_c(source, arguments):
            arguments = ["clang++", *for_ascend_c(), *_meaningful(arguments), "-c", source]
        yield {"directory": expand(command["directory"]), "file": source, "arguments": arguments}


def _update(path: Path, data: bytes) -> bool:
    """Write a file unless it holds this already, as an editor would read all sources again."""
    is_new = not path.is_file() or path.read_bytes() != data
    if is_new:
        files.write_atomically(path, data)
    return is_new


def _with_values(word: str, job: Job) -> str:
    sources = {"env": job.own_toolchain.env, "define": job.defines}
    return _NAMED_VALUE.sub(lambda found: sources[found[1]].get(found[2], ""), word)


def _is_ascend_c(source: str, arguments: Sequence[str]) -> bool:
    """Recognise a kernel by its ending or, as it may be a .cpp file, by a flag."""
    # "-x asc" is the same as "-xasc".
    words = [*arguments, *map("".join, itertools.pairwise(arguments))]
    return source.endswith((".asc", ".cce")) or any(map(_ASCEND_C_FLAG.match, words))


def _meaningful(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the macros, the include folders and the standard. Other flags may be bisheng's."""
    words = iter(arguments)
    for word in words:
        if word in _FLAGS_WITH_VALUE:
            yield word
            yield next(words, "")
        elif _MEANINGFUL_FLAG.match(word):
            yield word


def _flags_for_ascend_c(tree: Tree, job: Job) -> list[str]:
    # A copy, because pip may run the tool from an environment that it then removes.
    built_ins = tree.private / _BUILT_INS.name
    _update(built_ins, _BUILT_INS.read_bytes())
    flags = [*_AS_CUDA, "-include", str(built_ins)]

    arch_number = job.soc.arch.removeprefix("dav-")
    if arch_number.isdigit():
        flags.append(f"-D__NPU_ARCH__={arch_number}")
    if toolkit := job.toolchain.toolkit:
        top = toolkit.home / job.toolchain.arch_dir
        folders = (path for pattern in _HEADER_FOLDERS for path in sorted(top.glob(pattern)))
        # Searched last, so that they hide no header of the operator's or the system's.
        flags += [f"-idirafter{folder}" for folder in folders if folder.is_dir()]
    return flags
