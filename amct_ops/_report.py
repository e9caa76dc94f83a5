"""What `python -m amct_ops` prints."""

from __future__ import annotations

import os
from typing import Any

from . import _runtime


def report(manifest: dict[str, Any]) -> int:
    """Print what the wheel holds and what it sees here. Gives 1 if it cannot be imported."""
    print(f"{manifest['name']} {manifest['version']} in {os.path.dirname(__file__)}\n\nThe wheel")
    for soc in manifest["socs"]:
        _row(soc["name"], f"{', '.join(soc['operators']) or 'no operators'} ({soc['arch']})")
    for field in ("tag", "cann", "torch", "torch_npu", "compiler", "glibc"):
        if manifest[field]:
            _row(field, manifest[field])

    print("\nThis machine")
    for package in ("torch", "torch_npu"):
        _row(package, _runtime.installed_version(package) or "not installed")
    try:
        chip, seen = _runtime.detect(manifest)
        _row("chip", f"{chip} ({seen['name'] if seen else 'unknown'})" if chip else "none found")
        _row("uses", _runtime.prepare(manifest)["name"])
    except ImportError as error:
        _row("problem", str(error))
        return 1
    return 0


def _row(label: str, text: str) -> None:
    print(f"  {label:<13} {text}")
