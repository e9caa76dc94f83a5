"""Run a build back end's hook script, and write down what the tree's setup.py reads.

Usage: watch_setup.py REPORT SCRIPT [ARGUMENT]...
"""

from __future__ import annotations

import functools
import json
import os
import runpy
import sys
from collections.abc import Callable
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

    def spy(owner: Any, name: str, tell: Callable[..., None]) -> None:
        real = getattr(owner, name)

        def watched(*args: Any, **options: Any) -> Any:
            if args and by_the_tree():
                tell(*args)
            return real(*args, **options)

        # Like a built-in, and unlike a function, it must not bind when pathlib keeps it in a class.
        stand_in = functools.partial(watched) if owner is os else watched
        for supported in (os.supports_follow_symlinks, os.supports_dir_fd, os.supports_fd):
            if real in supported:
                supported.add(stand_in)
        setattr(owner, name, stand_in)

    for name in ("stat", "lstat", "access"):
        spy(os, name, lambda path, *rest: note("exists", path))
    spy(type(os.environ), "__getitem__", lambda environ, name: seen["env"].add(os.fsdecode(name)))
    spy(type(os.environ), "__iter__", lambda environ: seen["env"].add("*"))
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
