"""The tracer: a small C program that runs a command and logs each path that it uses.

It is compiled on first use, since the tool is pure Python and a C compiler is there anyway. It then
tests itself in each run, since the same machine may trace today and run under strace tomorrow.
"""

import os
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from ...system import files, process
from ...system.jobserver import Task

SOURCES = Path(__file__).parent
FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror")
_FOR_GCC = SOURCES / "preload/realpath.c"
_COMPILERS = ("cc", "gcc", "clang")


class Tracer:
    def __init__(self, folder: Path, on_problem: Callable[[str], None]) -> None:
        self._folder = folder
        self._on_problem = on_problem
        self._preparing = threading.Lock()
        self._program: Path | None = None
        self._is_prepared = False
        self._library: Path | None = None

    def program(self) -> Path | None:
        """The tracer, or None if it cannot run here. `on_problem` is told why, once."""
        with self._preparing:
            if not self._is_prepared:
                self._program = self._prepare()
                self._is_prepared = True
        return self._program

    def library_for_gcc(self) -> Path | None:
        """A library to preload into GCC, which spares it most of its stops in the tracer."""
        with self._preparing:
            if not self._library:
                self._library = self._prepare_library()
        return self._library if self._library.exists() else None

    def _prepare_library(self) -> Path:
        """Its path. Nothing is there if it does not compile."""
        source = _FOR_GCC.read_bytes()
        library = self._folder / f"realpath-{files.hash_value(source.hex())[:16]}.so"
        if not library.exists():
            self._compile(source, library, "-shared", "-fPIC", "-ldl")
        return library

    def _prepare(self) -> Path | None:
        source = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.c")))
        version = files.hash_value([source.hex(), files.hash_file(SOURCES / "tracer.h")])
        program = self._folder / f"tracer-{version[:16]}"
        if program.exists() and not self._test(program):
            return program
        files.fresh_folder(self._folder)
        library = Task(self._prepare_library)  # no build can start yet, so another core is idle
        problem = self._compile(source, program) or self._test(program)
        self._library = library.result()
        if problem:
            self._on_problem(problem)
            return None
        return program

    def _compile(self, source: bytes, program: Path, *flags: str) -> str:
        # The system's compiler comes first: the user's may be a wrapper, or for another machine.
        folders = f"{os.defpath}:{os.environ.get('PATH', '')}"
        found = (shutil.which(name, path=folders) for name in _COMPILERS)
        compiler = next(filter(None, found), None) or shutil.which(os.environ.get("CC", "cc"))
        if not compiler:
            return "there is no C compiler to build the tracer with"
        # One file and no optimisation take a quarter of the time, and trace just as fast.
        joined = program.with_suffix(".c")
        joined.write_bytes(source)
        draft = program.with_suffix(".draft")
        command: process.Command = [compiler, *FLAGS, f"-I{SOURCES}", joined, *flags, "-o", draft]
        done = process.capture(command, {"PATH": folders, "TMPDIR": str(self._folder)})
        joined.unlink()
        if done.code:
            errors = [line for line in done.text.splitlines() if "error" in line]
            return f"the tracer does not compile: {(errors or [done.text])[0]}"
        draft.replace(program)
        return ""

    def _test(self, program: Path) -> str:
        scratch = files.fresh_folder(self._folder / "self-test")
        done = process.capture([program, "--self-test", scratch])
        files.remove(scratch)
        if not done.code:
            return ""
        first_line = done.text.partition("\n")[0]
        if "ptrace" in first_line:  # Docker before 19.03 forbids it
            first_line += " (in Docker, start the container with --cap-add SYS_PTRACE)"
        return first_line.replace("tracer:", "the tracer", 1) or "the tracer was killed"
