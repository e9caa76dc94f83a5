"""Ask CANN which chip this machine has.

The question starts CANN's runtime, which reads ASCEND_RT_VISIBLE_DEVICES only once. A worker may
set that after the import, so a child process asks, and this one never loads CANN.
"""

from __future__ import annotations

import os
import sys

_LIBRARY = "libascendcl.so"
_PATIENCE_SECONDS = 20  # a broken driver may never answer
# This is text, because the package may lie in a zip file. Its arguments are libraries to try.
_QUESTION = """
import ctypes, os, sys
answer = os.dup(1)
os.dup2(2, 1)  # CANN may print
for path in sys.argv[1:]:
    try:
        ask = ctypes.CDLL(path).aclrtGetSocName
    except (OSError, AttributeError):
        continue
    ask.restype = ctypes.c_char_p
    os.write(answer, (ask() or b"") + b"\\n")
    break
os._exit(0)  # without CANN's own tidying, which is slow
"""


def chip_name() -> str:
    """Return the chip's name, or "" if there is no device, no CANN, or no answer."""
    libraries = find_libraries()
    python = _find_python() if libraries else None
    if not python:
        return ""
    try:
        answer = _first_output([python, "-ISc", _QUESTION, *libraries])
    except OSError:
        return ""
    return answer.decode(errors="replace").strip()


def has_device_files() -> bool:
    """Tell whether the driver shows an NPU, which it does even where CANN is not set up."""
    names = os.listdir("/dev") if os.access("/dev", os.R_OK) else []
    return any(name.startswith("davinci") and name[7:].isdigit() for name in names)


def find_libraries() -> list[str]:
    """List the copies of the library to try. Without CANN there is none, and no child starts."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    if home := os.environ.get("ASCEND_HOME_PATH"):
        folders.append(f"{home}/lib64")
    paths = [*_loaded_library(), *(f"{folder}/{_LIBRARY}" for folder in folders if folder)]
    found = list(filter(os.path.isfile, paths))
    # By its bare name, the loader also looks in the system's folders.
    return [*found, _LIBRARY] if has_device_files() else found


def _loaded_library() -> list[str]:
    """Find the copy that this process has loaded already, perhaps through a RUNPATH."""
    try:
        with open("/proc/self/maps", "rb") as stream:
            lines = [line for line in stream if f"/{_LIBRARY}".encode() in line]
    except OSError:
        return []
    return [os.fsdecode(line[line.index(b"/") : -1]) for line in lines[:1]]


def _find_python() -> str | None:
    """Find an interpreter. Where Python is embedded, `sys.executable` is the host, or is empty."""
    paths = [f"{sys.base_exec_prefix}/bin/python3.{sys.version_info[1]}"]
    if os.path.basename(sys.executable or "").startswith("python") and not hasattr(sys, "frozen"):
        paths.append(sys.executable)
    paths += [f"{folder}/python3" for folder in os.get_exec_path() if os.path.isabs(folder)]
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def _first_output(command: list[str]) -> bytes:
    """Run a command, and return what it first writes. `subprocess` is too slow to import."""
    import select

    ours, theirs = os.pipe()
    with open(ours, "rb", buffering=0) as pipe:
        with open(theirs, "wb"):
            streams = [
                (os.POSIX_SPAWN_DUP2, theirs, 1),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            child = os.posix_spawn(command[0], command, os.environ, file_actions=streams)
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        if not waiting.poll(_PATIENCE_SECONDS * 1000):
            os.kill(child, 9)  # with no wait: a process that hangs in a driver may never end
            return b""
        output = pipe.read(256)
    try:  # noqa: SIM105
        os.waitpid(child, 0)
    except ChildProcessError:  # the program ignores SIGCHLD, or collects its children itself
        pass
    return output


if __name__ == "__main__":
    print(f"chip={chip_name()}")
