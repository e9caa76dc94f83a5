"""Change a library for the wheel. The build's own file stays as it is."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..cache.digests import DigestCache
from ..errors import ToolchainError
from ..model import Member, Toolchain, Tree
from ..system import elf, files, process


def is_linked_code(member: Member) -> bool:
    """Tell a host library or program from device code, object files and data."""
    return bool(member.is_host_code and member.binary and not member.binary.is_object)


class Editor:
    """Keeps the changed copies for one variant in a folder, and makes each only once."""

    def __init__(
        self, tree: Tree, variant: str, toolchain: Toolchain, digests: DigestCache
    ) -> None:
        self._folder = tree.private / "patched" / variant
        self._toolchain = toolchain
        self._digests = digests

    def relinked(self, member: Member, runpath: str, renamed: Mapping[str, str]) -> Member:
        """With this RUNPATH, and with other names for some of the libraries that it needs."""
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
        answer = self._digests.answer
        if answer(["can be mapped", changed.digest], lambda: elf.can_be_mapped(changed.path)):
            return changed
        if answer(["has symbols", member.digest], lambda: elf.has_symbols_to_strip(member.path)):
            return None
        return member  # it came stripped

    def debug_part(self, member: Member) -> Member:
        """What `stripped` takes away."""
        return self._edit(member, "debug", self._objcopy(), [["--only-keep-debug"]])

    def _objcopy(self) -> str:
        objcopy = shutil.which("objcopy", path=self._toolchain.env.get("PATH"))
        if not objcopy:
            raise ToolchainError("found no objcopy, which --strip needs", fix="install binutils")
        return objcopy

    def _edit(
        self, member: Member, kind: str, program: str, calls: Sequence[Sequence[str]]
    ) -> Member:
        path = self._folder / kind / member.name

        def edit() -> str:
            files.remove(path)
            files.copy(member.path, path)
            path.chmod(0o755)
            for arguments in calls:
                done = process.capture([program, *arguments, path])
                if done.code:
                    problem = f"{Path(program).name} could not change {path.name}"
                    raise ToolchainError(problem, output=done.text, where=member.origin)
            return self._digests.digest(path, ours=True)

        question = ["edit", member.digest, calls, self._digests.digest(program)]
        digest = self._digests.answer(question, edit)
        if digest != self._digests.digest(path):  # it was remembered, but the file has changed
            digest = edit()
        return member._replace(content=path, digest=digest, size=path.stat().st_size)
