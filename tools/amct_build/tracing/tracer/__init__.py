"""Prepare the tracer, a small C program that runs a command and logs each path that it uses.

It is compiled on first use, since the tool is pure Python and a C compiler is there anyway. It then
tests itself in each run, since the same machine may trace today and run under strace tomorrow.
"""

import os
import platform
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from ...action import Action, Actions, Keep, Outputs, Sandbox
from ...errors import ToolchainError
from ...system import files, process

SOURCES = Path(__file__).parent
FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror")
_PROGRAM = "tracer"
_COMPILERS = ("cc", "gcc", "clang")


class Tracer:
    def __init__(self, folder: Path, actions: Actions, on_problem: Callable[[str], None]) -> None:
        self._folder = folder
        self._actions = actions
        self._on_problem = on_problem
        self._preparing = threading.Lock()
        self._program: Path | None = None
        self._is_prepared = False
        self.can_stand_in = False  # for a command; it is known once `program` has returned

    def program(self) -> Path | None:
        """Return the tracer, or None if it cannot run here. Tell `on_problem` why, once."""
        with self._preparing:
            if not self._is_prepared:
                self._program = self._prepare()
                self._is_prepared = True
        return self._program

    def _prepare(self) -> Path | None:
        key = {"the machine": os.uname().machine, "the C library": str(platform.libc_ver())}
        action = Action("compiling the tracer", key, self._compile, self._folder, keep=Keep.SHARED)
        try:
            program = self._actions.require(action).path(_PROGRAM)
            problem = self._test(program)
        except ToolchainError as error:
            problem = error.message
        if problem:
            self._on_problem(problem)
            return None
        return program

    def _compile(self, sandbox: Sandbox) -> Outputs:
        # The system's compiler comes first: the user's may be a wrapper, or for another machine.
        folders = f"{os.defpath}:{os.environ.get('PATH', '')}"
        found = (shutil.which(name, path=folders) for name in _COMPILERS)
        compiler = next(filter(None, found), None) or shutil.which(os.environ.get("CC", "cc"))
        if not compiler:
            raise ToolchainError("there is no C compiler to build the tracer with")
        # One file and no optimisation take a quarter of the time, and trace just as fast.
        program = self._folder / _PROGRAM
        joined = program.with_suffix(".c")
        joined.write_bytes(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.c"))))
        command: process.Command = [compiler, *FLAGS, f"-I{SOURCES}", joined, "-o", program]
        done = process.capture(command, {"PATH": folders, "TMPDIR": str(self._folder)})
        if done.code:
            errors = [line for line in done.text.splitlines() if "error" in line]
            raise ToolchainError(f"the tracer does not compile: {(errors or [done.text])[0]}")
        return Outputs({_PROGRAM: program})

    def _test(self, program: Path) -> str:
        scratch = files.fresh_folder(self._folder / "self-test")
        done = process.capture([program, "--self-test", scratch])
        files.remove(scratch)
        if not done.code:
            self.can_stand_in = "with steps" in done.text
            return ""
        first_line = done.text.partition("\n")[0]
        if "ptrace" in first_line:  # Docker before 19.03 forbids it
            first_line += " (in Docker, start the container with --cap-add SYS_PTRACE)"
        return first_line.replace("tracer:", "the tracer", 1) or "the tracer was killed"
