"""Find where a package's Python would not get the library that it names."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..cache.digests import DigestCache
from ..model import Finding, Member, Python
from ..regex import regex
from .loader import is_well_known

_LIBRARY = regex(rb"""["'/](lib[\w+-]+\.so(?:\.\d+)*)["']""")  # "libsvd_quant.so"
# os.path.dirname(__file__)
_LOOKS_BESIDE_ITSELF = regex(rb"__file__|__path__|importlib.resources|\bfiles\(")
# An extension module's endings, in the order that Python tries them.
_ENDINGS = (".cpython-{version}-{machine}-linux-gnu.so", ".abi3.so", ".so")


def missing_libraries(
    members: Sequence[Member], is_on_machine: Callable[[str], bool], digests: DigestCache
) -> Iterator[Finding]:
    shipped = {posixpath.basename(member.name) for member in members}
    for member in members:
        if not member.name.endswith(".py"):
            continue
        for name in _named_by(member, digests):
            is_provided = is_well_known(name) or name.startswith("libcuda")
            if name not in shipped and not is_provided and not is_on_machine(name):
                message = f"{posixpath.basename(member.name)} names {name}, which nothing built"
                fix = "build it with CMake or with `commands`, and see that it is not excluded"
                yield Finding("warning", "not-built", message, member.origin, fix)


def hidden_modules(members: Sequence[Member], python: Python) -> Iterator[Finding]:
    """Two files that are one module, as when an old build has left one in the package."""
    version = python.minor.replace(".", "")
    endings = [ending.format(version=version, machine=python.machine) for ending in _ENDINGS]
    by_name = {member.name: member for member in members if member.binary}
    for name, member in by_name.items():
        module = name.rpartition("/")[2].partition(".")[0]
        stem = posixpath.join(posixpath.dirname(name), module)
        twins = [stem + ending for ending in endings if stem + ending in by_name]
        if twins[:1] == [name] and len(twins) > 1 and by_name[twins[1]].digest != member.digest:
            first, hidden = map(posixpath.basename, twins[:2])
            message = f"Python will import {first}, and never {hidden}"
            yield Finding("warning", "hidden-module", message, member.origin, "remove the old one")


def _named_by(member: Member, digests: DigestCache) -> list[str]:
    def read() -> list[str]:
        content = member.content
        text = content.read_bytes() if isinstance(content, Path) else content
        code = b"\n".join(line for line in text.splitlines() if not line.lstrip().startswith(b"#"))
        if not _LOOKS_BESIDE_ITSELF.search(code):
            return []
        return sorted(set(map(os.fsdecode, _LIBRARY.findall(code))))

    return list(digests.answer(f"libraries named by {member.digest}", read))
