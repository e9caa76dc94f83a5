"""Set up ccache, and through it a shared Redis cache and distcc."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ..model import Note, Report, Toolchain
from ..system import files

_PATIENCE_SECONDS = 0.5


def ccache_variables(toolchain: Toolchain, report: Report) -> dict[str, str]:
    """Return the variables that set ccache up, or none if it is not to be used."""
    env = toolchain.env
    if "ccache" not in toolchain.programs:
        return {}
    folder = env.get("CCACHE_DIR") or env.get("XDG_CACHE_HOME") or "~/.cache"
    if not files.can_write(Path(os.path.expanduser(folder))):
        report(Note("ccache is not used: its folder cannot be written"))
        return {}
    programs = ("the C compiler", "the C++ compiler", "the assembler")
    namespace = files.hash_value([toolchain.key[name] for name in programs])[:16]
    settings = {
        # Direct mode would miss a new header that hides an old one further down the path.
        "CCACHE_NODIRECT": "1",
        # Both are for precompiled headers. The time macros are expanded in what ccache hashes.
        "CCACHE_SLOPPINESS": ",".join(filter(None, [env.get("CCACHE_SLOPPINESS"), "time_macros"])),
        "CCACHE_PCH_EXTSUM": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_NAMESPACE": f"{env.get('CCACHE_NAMESPACE', 'ops_build')}-{namespace}",
    }
    if env.get("DISTCC_HOSTS") and shutil.which("distcc", path=env.get("PATH")):
        settings["CCACHE_PREFIX"] = env.get("CCACHE_PREFIX", "distcc")
    if stores := env.get("CCACHE_REMOTE_STORAGE", "").split():
        alive = list(filter(_answers, stores))
        if alive != stores:
            report(Note("a Redis server for ccache does not answer; going on without it"))
            settings["CCACHE_REMOTE_STORAGE"] = " ".join(alive)
    return settings


def compiles_elsewhere(variables: Mapping[str, str], toolchain: Toolchain) -> bool:
    """Tell whether other machines share the compiles, under what `ccache_variables` returned."""
    env = {**toolchain.env, **variables}
    return bool(variables and (env.get("CCACHE_PREFIX") or env.get("CCACHE_REMOTE_STORAGE")))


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
