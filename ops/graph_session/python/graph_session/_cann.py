"""What ONNX Runtime's CANN provider shares between sessions: its options, and .om files."""

from __future__ import annotations

import ctypes
import hashlib
import warnings
from collections.abc import Iterable
from pathlib import Path

import onnx

from ._config import Config
from ._options import COMPILER_DEFAULTS

PROVIDER = "CANNExecutionProvider"

_process_options: dict[str, str] = {}


def count_npus() -> int:
    try:
        acl = ctypes.CDLL("libascendcl.so")
    except OSError as error:
        raise RuntimeError(f"cannot count the NPUs: {error}; source CANN's set_env.sh") from error
    count = ctypes.c_uint32()
    status = acl.aclrtGetDeviceCount(ctypes.byref(count))
    if status or not count.value:
        raise RuntimeError(f"found no NPU (aclrtGetDeviceCount returned {status})")
    return count.value


def check_process_options(config: Config) -> None:
    """Refuse a config whose compiler options CANN would ignore."""
    for name, wanted in _compiler_options(config).items():
        in_use = _process_options.get(name, wanted)
        if wanted != in_use:
            raise RuntimeError(
                f"this model needs {name} {wanted!r}, but an earlier model set it to {in_use!r}, "
                "and CANN takes it only once in a process. Use the same value, or another process"
            )


def record_process_options(config: Config) -> None:
    _process_options.update(_compiler_options(config))


def _compiler_options(config: Config) -> dict[str, str]:
    if not config.compiles_graphs:
        return {}
    given = config.provider_options
    return {name: given.get(name, default) for name, default in COMPILER_DEFAULTS.items()}


def safe_graph_name(proto: onnx.ModelProto, weights: Iterable[Path], config: Config) -> str | None:
    """Return a name for the graph that no other model's .om file has, or None if none is needed.

    Before it compiles a graph, the provider looks for an .om file in the current folder. It chooses
    the file by names and shapes, so it would run a file that has other weights or precision.
    """
    if not config.compiles_graphs:
        return None
    files = sorted(file.name for file in Path().glob(f"*{PROVIDER}_*.om"))
    if not files and config.provider_options.get("dump_om_model") != "1":
        return None
    name = _digest(proto, weights, config)
    if strays := [file for file in files if name not in file]:
        warnings.warn(
            f"GraphSession ignores {len(strays)} .om file(s) in {Path.cwd()}, such as {strays[0]}: "
            "they may be compiled from another model. Delete them if no program needs them",
            stacklevel=4,
        )
    return name


def _digest(proto: onnx.ModelProto, weights: Iterable[Path], config: Config) -> str:
    digest = hashlib.sha256(proto.SerializeToString())
    digest.update(repr([_compiler_options(config), config.session_options]).encode())
    for path in weights:
        try:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        except OSError as error:
            raise RuntimeError(f"cannot read the model's weights: {error}") from error
    return digest.hexdigest()[:32]
