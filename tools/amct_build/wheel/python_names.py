"""Find libraries that a package's Python opens, and that the wheel lacks."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..cache.digests import DigestCache
from ..model import Finding, Member

_LIBRARY = re.compile(rb"""["'/](lib[\w+-]+\.so(?:\.\d+)*)["']""")  # "libsvd_quant.so"
_LOOKS_BESIDE_ITSELF = re.compile(rb"__file__|__path__|importlib.resources|\bfiles\(")
# CANN's, the driver's and torch's are absent from many build machines.
_PROVIDED = re.compile(
    r"lib(ascend|acl|hccl|opapi|nnopbase|runtime|dcmi|atb|torch|c10|cuda)\w*\.so"
)


def missing_libraries(
    members: Sequence[Member], is_on_machine: Callable[[str], bool], digests: DigestCache
) -> Iterator[Finding]:
    shipped = {posixpath.basename(member.name) for member in members}
    for member in members:
        if not member.name.endswith(".py"):
            continue
        for name in _named_by(member, digests):
            if name not in shipped and not _PROVIDED.match(name) and not is_on_machine(name):
                message = f"{posixpath.basename(member.name)} names {name}, which nothing built"
                fix = "build it with CMake or with `commands`, and see that it is not excluded"
                yield Finding("warning", "not-built", message, member.origin, fix)


def _named_by(member: Member, digests: DigestCache) -> list[str]:
    def read() -> list[str]:
        content = member.content
        text = content.read_bytes() if isinstance(content, Path) else content
        code = b"\n".join(line for line in text.splitlines() if not line.lstrip().startswith(b"#"))
        if not _LOOKS_BESIDE_ITSELF.search(code):
            return []
        return sorted(set(map(os.fsdecode, _LIBRARY.findall(code))))

    return list(digests.answer(f"libraries named by {member.digest}", read))
