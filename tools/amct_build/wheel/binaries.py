"""Read a library, or change it for the wheel. The build's own file stays as it is."""

import os
import posixpath
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..action import Action, Actions, Outputs, Sandbox, cached_call
from ..errors import ToolchainError
from ..model import Member, Toolchain, Tree
from ..system import elf, files, process
from .zip import changed_meanwhile

_CROSS_SYSTEMS = ("linux-gnu", "none-linux-gnu", "conda-linux-gnu")  # Debian's, Arm's and conda's


def read_binary(path: Path, name: str, actions: Actions) -> elf.Binary | None:
    """Call `elf.read_binary`, which is slow to import and to run, once for each content."""
    fields = cached_call(actions, elf.read_binary, path, name)
    return elf.Binary(*fields) if fields else None


def is_linked_code(member: Member) -> bool:
    """Tell a host library or program from device code, object files and data."""
    return bool(member.is_host_code and member.binary and not member.binary.is_object)


class Editor:
    """Keeps the changed copies for one variant in a folder, and makes each only once."""

    def __init__(self, tree: Tree, variant: str, toolchain: Toolchain, actions: Actions) -> None:
        self._folder = tree.private / "edited" / variant
        self._toolchain = toolchain
        self._actions = actions

    def relinked(self, member: Member, runpath: str, renamed: Mapping[str, str]) -> Member:
        """Give a library this RUNPATH, and other names for some of those that it needs."""
        binary = member.binary
        if not binary or (runpath == binary.runpath and not renamed):
            return member
        patchelf = self._toolchain.programs.get("patchelf")
        if not patchelf:
            problem = f"found no patchelf, which {member.name} needs"
            raise ToolchainError(problem, fix="pip install patchelf")
        calls = [["--replace-needed", old, new] for old, new in renamed.items()]
        if runpath != binary.runpath:
            kind = ["--force-rpath"] if binary.old_rpath else []
            calls.append([*kind, "--set-rpath", runpath] if runpath else ["--remove-rpath"])
        needed = [renamed.get(name, name) for name in binary.needed]
        changed = self._edit(member, "relinked", patchelf, calls)
        return changed._replace(binary=binary._replace(runpath=runpath, needed=needed))

    def stripped(self, member: Member) -> Member | None:
        """Strip a library, or return None: objcopy damages some that patchelf has edited."""
        changed = self._edit(member, "stripped", self._objcopy(), [["--strip-unneeded"]])
        if cached_call(self._actions, elf.can_be_mapped, changed.path):
            return changed
        if cached_call(self._actions, elf.has_symbols_to_strip, member.path):
            return None
        return member  # it came stripped

    def debug_part(self, member: Member) -> Member:
        """Return what `stripped` takes away."""
        return self._edit(member, "debug", self._objcopy(), [["--only-keep-debug"]])

    def _objcopy(self) -> str:
        env, machine = self._toolchain.env, self._toolchain.python.machine
        names, package = ["objcopy"], "binutils"
        if machine != os.uname().machine:  # the host's knows only its own machine
            names = [f"{machine}-{system}-objcopy" for system in _CROSS_SYSTEMS] + ["llvm-objcopy"]
            package = f"binutils-{machine}-linux-gnu, or llvm"
        for objcopy in filter(None, (shutil.which(name, path=env.get("PATH")) for name in names)):
            return objcopy
        raise ToolchainError(f"found no {names[0]}, which --strip needs", fix=f"install {package}")

    def _edit(
        self, member: Member, kind: str, program: str, calls: Sequence[Sequence[str]]
    ) -> Member:
        folder = self._folder / kind / member.name
        path = folder / posixpath.basename(member.name)

        def edit(sandbox: Sandbox) -> Outputs:
            files.copy(member.path, path)
            if files.hash_file(path) != member.digest:
                raise changed_meanwhile(member)
            path.chmod(0o755)
            for arguments in calls:
                done = process.capture([program, *arguments, path])
                if done.code:
                    problem = f"{Path(program).name} could not change {path.name}"
                    raise ToolchainError(problem, output=done.text, where=member.origin)
            return Outputs({path.name: path})

        key = {
            "the library": member.digest,
            "the program": self._actions.digest(program),
            "its arguments": repr(calls),
        }
        result = self._actions.require(Action(f"editing {path.name}", key, edit, folder))
        edited = result.path(path.name)
        size = edited.stat().st_size
        return member._replace(content=edited, digest=result.digests[path.name], size=size)
