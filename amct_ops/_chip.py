"""Ask CANN which chip this machine has. No device is claimed."""

from __future__ import annotations

import os
import sys

_LIBRARY = "libascendcl.so"


def chip_name() -> str:
    """The chip's name, or "" if there is no device or no CANN to ask."""
    try:
        import ctypes
    except ImportError:
        return ""
    home = os.environ.get("ASCEND_HOME_PATH")
    for path in [_LIBRARY, f"{home}/lib64/{_LIBRARY}"] if home else [_LIBRARY]:
        try:
            ask = ctypes.CDLL(path).aclrtGetSocName
        except (OSError, AttributeError):
            continue
        ask.restype = ctypes.c_char_p
        return str((ask() or b"").decode(errors="replace"))
    return ""


def chip_name_in_subprocess() -> str:
    """`chip_name`, without loading CANN's libraries into this process."""
    import subprocess

    done = subprocess.run([sys.executable, "-IS", __file__], capture_output=True, check=False)
    return done.stdout.decode(errors="replace").partition("\nchip=")[2].partition("\n")[0]


def has_device_files() -> bool:
    """Whether the driver shows an NPU, which it does even where CANN is not set up."""
    return any(name.startswith("davinci") and name[7:].isdigit() for name in os.listdir("/dev"))


if __name__ == "__main__":
    print(f"\nchip={chip_name()}")
