"""Where the loader would find a library that the wheel does not hold, and who provides it."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..model import Distribution, Member, Toolchain
from ..system import files

_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib")
# torch's, CANN's and the driver's, which many build machines lack.
_WELL_KNOWN = re.compile(
    r"lib(ascend|acl|hccl|opapi|nnopbase|runtime|dcmi|drvdsmi|atb|torch|c10)\w*\.so"
)
_CLIMB = re.compile(r"^\$ORIGIN(/\.\.)+/")  # from a package up to site-packages


def is_well_known(name: str) -> bool:
    return bool(_WELL_KNOWN.match(name))


class Loader:
    def __init__(
        self,
        machine: str | None,
        frameworks: Mapping[str, Distribution],
        folders: Sequence[str],
        toolkit: Path | None = None,
    ) -> None:
        """`folders` are searched first, as LD_LIBRARY_PATH is."""
        own = [str(found.folder / "lib") for found in frameworks.values()]
        multiarch = [f"{lib}/{machine}-linux-gnu" for lib in ("/lib", "/usr/lib")]
        self.folders = [*folders, *own, *multiarch, *_SYSTEM_FOLDERS]
        in_toolkit = [folder for folder in folders if toolkit and files.is_inside(folder, toolkit)]
        self._provided_folders = [*own, *in_toolkit]
        self._found: dict[str, str | None] = {}

    @classmethod
    def of(cls, toolchain: Toolchain) -> "Loader":
        folders = toolchain.env.get("LD_LIBRARY_PATH", "").split(":")
        home = toolchain.toolkit.home if toolchain.toolkit else None
        if home:
            folders += [f"{home}/lib64", f"{home}/{toolchain.arch_dir}/lib64"]
        python = toolchain.python
        return cls(
            python.machine, python.frameworks, [*filter(None, folders), *toolchain.sites], home
        )

    def find(self, name: str, runpath: Sequence[str] = ()) -> str | None:
        if name not in self._found:
            self._found[name] = _first(name, self.folders)
        if self._found[name]:
            return self._found[name]
        entries = [_CLIMB.sub("", entry) for entry in runpath]
        return _first(name, [os.path.join(top, e) for e in entries for top in self.folders])

    def has(self, name: str, runpath: Sequence[str] = ()) -> bool:
        if self.find(name, runpath):
            return True
        cache = Path("/etc/ld.so.cache")
        return cache.is_file() and os.fsencode(f"/{name}\0") in cache.read_bytes()

    def is_provided(self, name: str) -> bool:
        """Whether it comes with torch, torch_npu, CANN or the driver, which users have."""
        return is_well_known(name) or bool(_first(name, self._provided_folders))

    def from_system(self, shipped: Sequence[Member]) -> dict[str, list[str]]:
        """By each member's name, what it needs that neither the wheel nor those provide."""
        needs = {member.name: member.binary.needed for member in shipped if member.binary}
        wanted = {name for names in needs.values() for name in names}
        in_wheel = set(map(posixpath.basename, needs))
        has_torch = any(name.startswith(("libtorch", "libc10")) for name in wanted)

        def is_missing(name: str) -> bool:
            if posixpath.basename(name) in in_wheel:
                return False
            # torch brings OpenMP, in its own folder or not, but only for those who load torch.
            return not has_torch if name == "libgomp.so.1" else not self.is_provided(name)

        missing = set(filter(is_missing, wanted))
        return {user: [name for name in names if name in missing] for user, names in needs.items()}


def _first(name: str, folders: Sequence[str]) -> str | None:
    paths = (os.path.join(folder, name) for folder in folders)
    return next(filter(os.path.exists, paths), None)
