"""Run a build back end's hook script, and write down what the tree's setup.py reads.

Usage: watch_setup.py REPORT SCRIPT [ARGUMENT]...
"""

from __future__ import annotations

import functools
import json
import os
import runpy
import sys
from typing import Any

_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "socket.connect")


def main() -> None:
    report, sys.argv = sys.argv[1], sys.argv[2:]
    here = os.getcwd()
    seen: dict[str, set[str]] = {
        kind: set() for kind in ("file", "names", "exists", "env", "doubt")
    }

    def by_the_tree() -> bool:
        """Whether the tree's own code is asking, not setuptools."""
        frame: Any = sys._getframe(2)
        while frame and not {"site-packages", "dist-packages"} & set(
            frame.f_code.co_filename.split("/")
        ):
            name = frame.f_code.co_filename
            if name == "<string>" or (os.path.abspath(name).startswith(here) and name[0] != "<"):
                return True
            if "importlib" in name:
                return False
            frame = frame.f_back
        return False

    def note(kind: str, path: object) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            seen[kind].add(os.path.abspath(os.fsdecode(path)))

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
            note("file", args[0])
        elif event in ("os.listdir", "os.scandir") and by_the_tree():
            note("names", args[0] or ".")
        elif event in _STARTS and by_the_tree():
            seen["doubt"].add(event)

    stat, variable = os.stat, type(os.environ).__getitem__

    def watched_stat(path: Any, *args: Any, **options: Any) -> os.stat_result:
        if by_the_tree():
            note("exists", path)
        return stat(path, *args, **options)

    def watched_variable(environ: Any, name: Any) -> Any:
        if by_the_tree():
            seen["env"].add(os.fsdecode(name))
        return variable(environ, name)

    # Like the built-in, and unlike a function, it must not bind when pathlib keeps it in a class.
    unbound_stat = functools.partial(watched_stat)
    for supported in (os.supports_follow_symlinks, os.supports_dir_fd, os.supports_fd):
        supported.add(unbound_stat)
    setattr(os, "stat", unbound_stat)  # noqa: B010
    setattr(type(os.environ), "__getitem__", watched_variable)  # noqa: B010
    sys.addaudithook(audit)
    sys.path[0] = os.path.dirname(sys.argv[0])
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        for module in list(sys.modules.values()):  # one loaded from byte code was never opened
            note("file", getattr(module, "__dict__", {}).get("__file__"))
        text = json.dumps({kind: sorted(values) for kind, values in seen.items()})
        with open(report, "w") as stream:
            stream.write(text)


if __name__ == "__main__":
    main()
