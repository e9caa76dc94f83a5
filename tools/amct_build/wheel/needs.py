"""Tell which versions of Python, torch and torch_npu a variant's libraries work with."""

import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from ..action import Actions, cached_call
from ..model import Member, Variant
from ..system import elf
from ..system.versions import version_order
from . import policies
from .loader import TORCH_LIBRARY
from .symbols import PYTHON_SYMBOL, TORCH_CPP_SYMBOL

LINKS = {"torch": TORCH_LIBRARY, "torch_npu": re.compile(r"libtorch_npu\.so")}
# libpython3.11.so or _a.cpython-311-x86_64-linux-gnu.so
_FOR_ONE_PYTHON = re.compile(r"libpython3\.|libtorch_python\.|\.cpython-\d+")
_ABI3_TAG = re.compile(r"cp3(?P<minor>\d+)-abi3-")  # cp39-abi3-linux_x86_64


class Needs(NamedTuple):
    """Minor versions, by their packages. Python counts as the package `python`."""

    exactly: dict[str, str]
    at_least: dict[str, str]


def needs_of(variant: Variant, own_tag: str, actions: Actions, *, with_python: bool) -> Needs:
    """Work out a variant's needs. `own_tag` is that of its back end's wheel, or ""."""
    needs = Needs({}, {})
    libraries = [member for member in variant.members if member.is_host_code]
    for package, found in variant.toolchain.python.frameworks.items():
        users = [member for member in libraries if _links(member, package)]
        if not users or not found.version:
            continue
        if package == "torch" and all(_keeps_to_stable_torch(user, actions) for user in users):
            targets = [user.binary.stable_torch for user in users if user.binary]
            needs.at_least[package] = max(targets, key=version_order)
        else:
            needs.exactly[package] = found.minor
    if with_python:
        _add_python(needs, variant, own_tag, actions)
    return needs


def _links(member: Member, package: str) -> bool:
    return bool(member.binary and any(map(LINKS[package].match, member.binary.needed)))


def _keeps_to_stable_torch(member: Member, actions: Actions) -> bool:
    """Check the symbols as well as the note, since a static library may have brought in more."""
    is_marked = member.binary and member.binary.stable_torch
    return bool(is_marked and not cached_call(actions, _uses_torchs_cpp, member.path))


def _uses_torchs_cpp(library: Path) -> bool:
    return any(map(TORCH_CPP_SYMBOL.match, elf.read_symbols(library).required))


def _add_python(needs: Needs, variant: Variant, own_tag: str, actions: Actions) -> None:
    built_with = variant.toolchain.python.minor
    uses = {
        member.name: _python_use(member, actions)
        for member in variant.members
        if member.is_host_code
    }
    users = {name: use for name, use in uses.items() if use}
    if not users:
        return
    # Macros compile to direct reads of Python's structures, so the symbols alone prove nothing.
    # The name says that its author compiled it for the stable ABI.
    if "unstable" in users.values() or not all(name.endswith(".abi3.so") for name in users):
        needs.exactly["python"] = built_with
    else:
        modules = [member for member in variant.members if member.name in users]
        claimed = _ABI3_TAG.match(own_tag)
        default = f"3.{claimed['minor']}" if claimed else built_with
        targets = [_limited_api(module, variant) or default for module in modules]
        needs.at_least["python"] = max([*targets, *users.values()], key=version_order)


def _python_use(member: Member, actions: Actions) -> str:
    """Return the oldest Python whose stable ABI has all it uses; else "unstable"; "" for none."""
    assert member.binary
    if any(map(_FOR_ONE_PYTHON.search, [member.name, *member.binary.needed])):
        return "unstable"
    used = cached_call(actions, _python_symbols, member.path)
    if not used:
        return ""
    stable = policies.stable_python_symbols()
    if not all(symbol in stable for symbol in used):
        return "unstable"
    return "{}.{}".format(*max(stable[symbol] for symbol in used))


def _python_symbols(library: Path) -> list[str]:
    required = elf.read_symbols(library).required
    return sorted(os.fsdecode(symbol) for symbol in required if PYTHON_SYMBOL.match(symbol))


def _limited_api(module: Member, variant: Variant) -> str:
    """Return the version that its own target was compiled for, or "" if CMake has not told."""
    for job in variant.jobs:
        if job.result and job.operator.name == module.operator:
            return job.info.limited_apis.get(posixpath.basename(module.name), "")
    return ""
