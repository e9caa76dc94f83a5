"""Make a precompiled header, as an action.

GCC never checks that the headers in it are unchanged, and a compile that uses it does not open
them. So the cache checks its inputs, and they become inputs of each build that requires it.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...action import Action, ActionResult, Keep, Kind, Observed, Outputs, Sandbox
from ...errors import CommandError
from ...model import Note, Toolchain
from ...system import files, logs
from ...system.clock import timestamp
from ...system.safe_paths import cmake_safe
from .. import path_maps
from ..context import Build
from ..rules import NO_REALPATH
from .includes import Includes

_TEXT = "first.h"
_BINARY = "first.h.gch"
_ERROR_IN_CODE = re.compile(rb":\d+: error: ")  # a.h:3:7: error: ...
# To write a header, GCC sorts millions of scattered records. Huge pages save a tenth in all.
_HUGE_PAGES = f"glibc.malloc.hugetlb=1:glibc.malloc.top_pad={64 << 20}"
_READ_BY_GCC = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
    "SOURCE_DATE_EPOCH",
)


class PchKey(NamedTuple):
    """What a header is made from."""

    command: tuple[str, ...]  # the compiler and its flags
    includes: Includes
    variables: tuple[str, ...]  # the hashes of those that GCC reads

    @classmethod
    def of(
        cls, toolchain: Toolchain, compiler: str, flags: Sequence[str], includes: Includes
    ) -> "PchKey":
        command = (compiler, NO_REALPATH, *path_maps.flags_for_python(toolchain), *flags)
        variables = tuple(toolchain.key.get(f"${name}", "") for name in _READ_BY_GCC)
        return cls(command, includes, variables)

    @property
    def text(self) -> bytes:
        return "".join(f"#include <{name}>\n" for name in self.includes).encode()


class Header(NamedTuple):
    key: PchKey
    binary: Path  # in the store, under a name that stands for all of its inputs
    names: Sequence[str]  # that the compiler looked for on its search path

    def lay_out(self, folder: Path) -> Path:
        """Write the file to include. If the store drops the binary meanwhile, GCC reads this."""
        identity = files.hash_value(str(self.binary))
        path = folder / f"{identity[:16]}.h"
        if not path.exists():
            files.write_atomically(path, self.key.text)
            Path(f"{path}.gch").symlink_to(self.binary)
            # ccache hashes this in place of the binary, which has hundreds of megabytes.
            Path(f"{path}.gch.sum").write_text(identity)
        return path

    def hiding_paths(self, folder: str) -> Iterator[str]:
        """Yield the paths in another folder of the search path that would hide a part of it."""
        real = os.path.realpath(folder)
        for name in self.names:
            top = f"{real}/{name.partition('/')[0]}"
            is_plain_folder = os.path.isdir(top) and not os.path.islink(top)
            yield f"{real}/{name}" if is_plain_folder else top


def header_action(key: PchKey, build: Build) -> Action:
    digest = files.hash_value(key)
    folder = build.context.tree.private / "headers" / digest[:16]
    return Action(
        name="precompiling",
        key={"the precompiled header": digest},
        run=lambda sandbox: _precompile(key, folder, build, sandbox),
        folder=folder,
        environment=build.job.toolchain.environment,
        keep=Keep.STORE_ONLY,
    )


def header_in(result: ActionResult, key: PchKey) -> Header | None:
    """Return None if the result only records that this header cannot be made."""
    return Header(key, result.path(_BINARY), result.value) if _BINARY in result.digests else None


def _precompile(key: PchKey, folder: Path, build: Build, sandbox: Sandbox) -> Outputs:
    toolchain = build.job.toolchain
    build.context.report(Note("precompiling torch's headers, for later builds too"))
    (folder / _TEXT).write_bytes(key.text)
    # What the compiler looks for in these two empty folders is what any other folder could hide.
    first, last = (files.fresh_folder(folder / name) for name in ("first", "last"))
    compiler, *flags = key.command
    command = [compiler, f"-I{cmake_safe(first)}", *flags, f"-isystem{cmake_safe(last)}"]
    command += ["-x", "c++-header", cmake_safe(folder / _TEXT)]
    variables = {
        "SOURCE_DATE_EPOCH": str(timestamp()),
        "CCACHE_DISABLE": "1",  # the compiler may be a link to ccache, which would keep a copy
        "GLIBC_TUNABLES": toolchain.env.get("GLIBC_TUNABLES", _HUGE_PAGES),
    }
    done = sandbox.run(command, folder, variables)
    if done.code and not logs.search(done, _ERROR_IN_CODE):
        raise CommandError("precompiling failed")  # as on a full disk, so this is not remembered

    observed = sandbox.observe()
    has_warned = done.log.stat().st_size > done.start  # the compiles that use it would not
    if done.code or has_warned or _is_near_tree(observed, toolchain):
        return Outputs()
    return Outputs({_BINARY: folder / _BINARY}, _names_looked_for(observed, [first, last]))


def _names_looked_for(observed: Observed, folders: Sequence[Path]) -> list[str]:
    starts = [f"{folder.resolve()}/" for folder in folders]
    paths = observed.absent
    return sorted({p.removeprefix(top) for top in starts for p in paths if p.startswith(top)})


def _is_near_tree(observed: Observed, toolchain: Toolchain) -> bool:
    """Tell whether it holds a file whose name in `__FILE__` depends on where the tree is."""
    roots = toolchain.roots
    parent = os.path.dirname(roots.folders["tree"])
    read = (input.subject for input in observed.inputs if input.kind is Kind.FILE)
    near = (path for path in read if files.is_inside(path, parent))
    return any(roots.name_of(path) in ("", "tree", "build") for path in near)
