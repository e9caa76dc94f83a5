"""Run other programs, and end them."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from . import files

Command = Sequence[str | Path]
Environment = Mapping[str, str]

# Ninja puts each compiler in a process group of its own, and kill -9 leaves nobody who knows
# them. So every process of a build carries this variable, and is found again by it.
TAG = "AMCT_BUILD_TAG"
_GRACE_SECONDS = 1.0
_PATIENCE_SECONDS = 10.0
_WRITER_SECONDS = 60.0  # as long as the tracer waits
_POLL_SECONDS = 0.02  # they are not our children, and kernels before 5.3 cannot wait for others


class Finished(NamedTuple):
    code: int
    output: bytes
    errors: bytes = b""

    @property
    def text(self) -> str:
        return decode(self.output + self.errors).strip()


class Logged(NamedTuple):
    """A command that has ended. Its output may be too long for memory, so it stays in the log."""

    code: int
    log: Path
    start: int  # of its output in the log


def capture(
    command: Command, env: Environment | None = None, cwd: Path | None = None, given: bytes = b""
) -> Finished:
    """Run a command quietly on the input `given`. One that cannot start fails with 127."""
    try:
        done = subprocess.run(
            command, env=env, cwd=cwd, input=given, capture_output=True, check=False
        )
    except OSError as error:
        return Finished(127, b"", os.fsencode(f"{command[0]}: {error.strerror}"))
    return Finished(done.returncode, done.stdout, done.stderr)


def run_logged(
    command: Command,
    log: Path,
    env: Environment,
    cwd: Path,
    *,
    prefix: Command = (),
    fds: Sequence[int] = (),
) -> Logged:
    """Run a command with all that it prints appended, byte for byte, to `log`.

    `prefix` is a program that runs the command, and that the log need not show.
    """
    with log.open("a+b", buffering=0) as stream:
        stream.write(os.fsencode(f"$ {shlex.join(map(str, command))}\n"))
        start = stream.tell()
        code = subprocess.call(
            [*prefix, *command],
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            pass_fds=fds,
        )
        if not log.exists():  # the command has emptied its build folder
            log.parent.mkdir(parents=True, exist_ok=True)
            stream.seek(0)
            with log.open("wb") as copy:
                copy.writelines(files.chunks(stream))
    return Logged(code, log, start)


def run_attached(command: Command, env: Environment, *, stdout: int | None = None) -> int:
    """Run a command on the user's own terminal."""
    return subprocess.call(command, env=env, stdout=stdout)


def end_tagged(tag: str) -> None:
    """End every process that carries `tag`, and return when they are gone."""
    start = time.monotonic()
    while (pids := _tagged(tag)) and (waited := time.monotonic() - start) < _PATIENCE_SECONDS:
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGTERM if waited < _GRACE_SECONDS else signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def wait_for_writers(tag: str, paths: Collection[str]) -> str:
    """Wait until no process with `tag` writes any of the paths. Return one that is still open."""
    start = time.monotonic()
    while open_files := [path for pid in _tagged(tag) for path in _writes(pid) if path in paths]:
        if time.monotonic() - start > _WRITER_SECONDS:
            return open_files[0]
        time.sleep(_POLL_SECONDS)
    return ""


def _writes(pid: int) -> list[str]:
    """List the files that a process has open for writing, as the modes of their links show."""
    paths = []
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if link.lstat().st_mode & 0o200:
                    paths.append(os.readlink(link))
    return paths


def _tagged(tag: str) -> list[int]:
    wanted = f"{TAG}={tag}".encode()
    pids = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if wanted in Path("/proc", name, "environ").read_bytes().split(b"\0"):
                pids.append(int(name))
    return [pid for pid in pids if pid != os.getpid()]


def decode(output: bytes) -> str:
    """Decode a program's output. Toolchains on Chinese systems often print GBK."""
    return "\n".join(map(_decode_line, output.splitlines()))


def _decode_line(line: bytes) -> str:
    for encoding in ("utf-8", "gb18030"):
        with contextlib.suppress(UnicodeDecodeError):
            return line.decode(encoding)
    return line.decode(errors="replace")
