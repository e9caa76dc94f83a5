"""Find the `aclnn` functions that the wheel's operators will look up, and that nothing has.

An operator asks for such a function by name at its first call, so the loader cannot notice a lack.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..action import Action, Actions, Outputs, Sandbox, cached_call
from ..model import Finding, Member, Toolkit
from ..system import elf
from .binaries import is_linked_code
from .symbols import not_in

_TWIN = b"GetWorkspaceSize"
_NAME = re.compile(rb"aclnn[A-Z]\w{0,200}(?=\0)")  # aclnnAddGetWorkspaceSize, as a C string
_LIBRARIES = (  # from the toolkit's folder
    "lib64/libopapi*.so",
    "lib64/libaclnn*.so",
    "*-linux/lib64/libopapi*.so",
    "opp/built-in/op_impl/ai_core/tbe/op_api/lib/linux/*/libopapi*.so",
    "opp/vendors/*/op_api/lib/*.so",
)


def check_aclnn(members: Sequence[Member], toolkit: Toolkit, actions: Actions) -> Iterator[Finding]:
    code = list(filter(is_linked_code, members))
    for member in (member for member in code if "/vendors/" not in member.name):
        if wanted := cached_call(actions, _looked_up, member.path):
            provided = [
                path for pattern in _LIBRARIES for path in sorted(toolkit.home.glob(pattern))
            ]
            libraries = [*(other.path for other in code), *provided]
            if missing := _defined_nowhere(wanted, libraries, actions):
                yield _finding(member, missing, toolkit.version, has_operators=bool(provided))


def _looked_up(library: Path) -> list[str]:
    """Return the functions whose names, and whose twins' names, are strings in a library."""
    names = {name for piece in elf.read_constants(library) for name in _NAME.findall(piece)}
    return sorted(os.fsdecode(name) for name in names if name + _TWIN in names)


def _defined_nowhere(
    names: Sequence[str], libraries: Sequence[Path], actions: Actions
) -> list[str]:
    def search(sandbox: Sandbox) -> Outputs:
        both = {os.fsencode(name) + ending for name in names for ending in (b"", _TWIN)}
        lacking = {symbol.removesuffix(_TWIN) for symbol in not_in(both, libraries, sandbox)}
        return Outputs(value=sorted(map(os.fsdecode, lacking)))

    key = {"the aclnn functions": repr(names), "the libraries": repr(libraries)}
    return list(actions.require(Action("searching for aclnn functions", key, search)).value)


def _finding(
    member: Member, missing: Sequence[str], version: str, *, has_operators: bool
) -> Finding:
    name = posixpath.basename(member.name)
    toolkit = f"CANN {version}" if version else "the toolkit"
    message = f"{name} looks up {', '.join(missing)}, which neither the wheel nor {toolkit} has"
    fix = "ship the vendor package that has it, or build with a CANN that does"
    if not has_operators:
        fix = "install CANN's package of operators, as the toolkit has no libopapi.so to check"
    return Finding("warning", "aclnn", message, member.origin, fix)
