"""Check that the loader will find and accept the libraries that the wheel's libraries need."""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ..action import Actions
from ..model import Finding, Member, Variant
from ..system import elf
from ..system.versions import version_order
from . import policies
from .contents import is_excluded
from .findings import severity
from .loader import Loader, comes_with_torch, find_off_the_path
from .modules import Modules
from .python_names import Loading
from .symbols import read_installed

_ORIGIN = ("$ORIGIN", "${ORIGIN")
_FROM_ORIGIN = re.compile(r"^\$ORIGIN/(.*/)?")  # before the name of a needed library
_STRICT_GLIBC = "2.41"  # from which dlopen refuses a library that asks for an executable stack
_LOCATIONS = {
    "cann": "a folder of the toolkit that set_env.sh does not put on LD_LIBRARY_PATH",
    "tree": "the tree, but not in the wheel",
}
_PYTHON_ENVIRONMENT = "the Python environment, where the loader does not look"


class Build(NamedTuple):
    """What a build knows of its wheel, and `inspect` does not. It makes some findings certain."""

    variant: Variant
    libraries: Collection[str]  # all that it made, shipped or not
    loading: Loading
    find_off_the_path: Callable[[str], str | None]
    actions: Actions

    @classmethod
    def of(cls, variant: Variant, modules: Modules, actions: Actions) -> "Build":
        built = {name for job in variant.jobs if job.result for name in job.info.libraries}
        find = functools.cache(lambda name: find_off_the_path(name, variant.toolchain))
        return cls(variant, built, Loading(modules, variant.members), find, actions)


def check_links(
    member: Member, shipped: Collection[str], loader: Loader, build: Build | None
) -> Iterator[Finding]:
    binary = member.binary
    assert binary
    name, where = posixpath.basename(member.name), member.origin
    foreign = [entry or "." for entry in binary.search_path if not entry.startswith(_ORIGIN)]
    if foreign:
        message = f"{name} has a RUNPATH outside the wheel: {', '.join(foreign)}"
        yield Finding("warning", "runpath", message, where, "see that users' machines have it too")
    absent = []
    for needed in binary.needed:
        if needed.startswith("libpython"):
            is_found = loader.has(needed, binary.search_path)
            is_certain = bool(build and not is_found and _lacks_libpython(member, needed, build))
            fix = "link Python3::Module, not Python3::Python: many interpreters have no libpython"
            yield Finding(severity(is_certain), "libpython", f"{name} links {needed}", where, fix)
        elif _FROM_ORIGIN.sub("", needed) in shipped or policies.THE_LOADER.fullmatch(needed):
            continue
        elif build and posixpath.basename(needed) in build.libraries:
            message = f"{name} needs {needed}, which was built here but is not shipped"
            fix = "put it at the top of the build folder or install it, and do not exclude it"
            yield Finding("error", "not-shipped", message, where, fix)
        elif loader.has(needed, binary.search_path) or (not build and comes_with_torch(needed)):
            continue
        elif build and (error := _out_of_reach(member, needed, build)):
            yield error
        else:
            absent.append(needed)
    if absent:
        message = f"{name} needs {', '.join(absent)}: neither in the wheel nor on this machine"
        fix = "what the driver or CANN does not supply belongs in the package"
        yield Finding("warning", "not-found", message, where, fix)


def _lacks_libpython(member: Member, needed: str, build: Build) -> bool:
    interpreter = read_installed(Path(build.variant.toolchain.python.executable), build.actions)
    if not interpreter or needed in map(posixpath.basename, interpreter.needed):
        return False
    return build.loading.is_unaided(member)


def _out_of_reach(member: Member, needed: str, build: Build) -> Finding | None:
    """Return an error if a needed library lies where the wheel can never look for it."""
    if build.loading.names(needed) or not build.loading.is_unaided(member):
        return None
    jobs = (job for job in build.variant.jobs if job.operator.name == member.operator)
    if any(is_excluded(job, needed) for job in jobs):  # users are meant to have their own
        return None
    path = build.find_off_the_path(needed)
    if not path:
        return None
    location = _LOCATIONS.get(build.variant.toolchain.roots.name_of(path), _PYTHON_ENVIRONMENT)
    message = f"{posixpath.basename(member.name)} needs {path}, which lies in {location}"
    fix = f"copy {needed} into the package, link it statically, or load it first by its path"
    return Finding("error", "not-found", message, member.origin, fix)


def check_stack(member: Member, is_unaided: Callable[[Member], bool]) -> Iterator[Finding]:
    if member.binary and member.binary.has_executable_stack and elf.is_library_name(member.name):
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
        is_certain = version_order(glibc) >= version_order(_STRICT_GLIBC) and is_unaided(member)
        name = posixpath.basename(member.name)
        message = f"{name} asks for an executable stack, which glibc {_STRICT_GLIBC}+ refuses"
        fix = "link it with -Wl,-z,noexecstack"
        yield Finding(severity(is_certain), "executable-stack", message, member.origin, fix)


def check_system_libraries(variant: Variant, loader: Loader) -> Iterator[Finding]:
    """Report a library that this machine has, but that nothing puts on the user's."""
    machine = variant.toolchain.python.machine
    code = [member for member in variant.members if member.is_host_code]
    from_system = loader.from_system(code)
    names = sorted({name for needed in from_system.values() for name in needed})
    newest = policies.manylinux(machine)[-1:] if names else []
    unusual = [name for policy in newest for name in names if not policy.has_library(name)]
    for member in code:
        assert member.binary
        # One that is absent here too, or that its RUNPATH leads to, is judged by the links.
        needed = [name for name in from_system[member.name] if name in unusual]
        if lent := [name for name in needed if loader.has(name) and "libpython" not in name]:
            name = posixpath.basename(member.name)
            message = f"{name} needs {', '.join(lent)} of this machine, which users may lack"
            fix = "link it statically, put it in the package, or tell users to install it"
            yield Finding("warning", "system-library", message, member.origin, fix)
