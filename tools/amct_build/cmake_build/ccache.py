"""Settings for ccache, and through it for a shared Redis cache and for distcc."""

import os
import shutil
from pathlib import Path

from ..model import Note, Report, Toolchain
from ..system import files

_PATIENCE_SECONDS = 0.5


def ccache_environment(toolchain: Toolchain, report: Report, *, clean: bool) -> dict[str, str]:
    """The variables to add; none if ccache is not to be used."""
    env = toolchain.env
    if "ccache" not in toolchain.programs:
        return {}
    folder = env.get("CCACHE_DIR") or env.get("XDG_CACHE_HOME") or "~/.cache"
    if not files.can_write(Path(os.path.expanduser(folder))):
        report(Note("ccache is not used: its folder cannot be written"))
        return {}
    compilers = [value for fact, value in toolchain.identity.items() if "compiler" in fact]
    namespace = files.hash_value([*compilers, toolchain.identity["tool:the assembler"]])[:16]
    settings = {
        # Direct mode would miss a new header that hides an old one further down the path.
        "CCACHE_NODIRECT": "1",
        # Both are for precompiled headers. The time macros are expanded in what ccache hashes.
        "CCACHE_SLOPPINESS": ",".join(filter(None, [env.get("CCACHE_SLOPPINESS"), "time_macros"])),
        "CCACHE_PCH_EXTSUM": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_NAMESPACE": f"{env.get('CCACHE_NAMESPACE', 'ops_build')}-{namespace}",
    }
    if clean:
        settings["CCACHE_RECACHE"] = "1"
    if env.get("DISTCC_HOSTS") and shutil.which("distcc", path=env.get("PATH")):
        settings["CCACHE_PREFIX"] = env.get("CCACHE_PREFIX", "distcc")
    if stores := env.get("CCACHE_REMOTE_STORAGE", "").split():
        alive = list(filter(_answers, stores))
        if alive != stores:
            report(Note("a Redis server for ccache does not answer; going on without it"))
            settings["CCACHE_REMOTE_STORAGE"] = " ".join(alive)
    return settings


def _answers(store: str) -> bool:
    """Ask a Redis server once, since ccache would wait ten seconds for it at every file."""
    if not store.startswith("redis://"):
        return True
    import socket
    from urllib.parse import urlsplit

    try:
        url = urlsplit(store.partition("|")[0])
        with socket.create_connection((url.hostname, url.port or 6379), _PATIENCE_SECONDS) as link:
            link.sendall(b"PING\r\n")
            return bool(link.recv(1))  # a demand for the password is an answer too
    except (OSError, ValueError):
        return False
