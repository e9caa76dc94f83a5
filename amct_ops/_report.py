"""Print the report of `python -m amct_ops`."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import _cann, _runtime, _versions


def report(manifest: dict[str, Any]) -> int:
    """Print what the wheel holds and what it sees here. Gives 1 if it cannot be imported."""
    held = {
        _name_of(soc): f"{', '.join(soc['operators']) or 'no operators'} ({soc['arch']})"
        for soc in manifest["socs"]
    }
    fields = ("tag", "cann", "torch", "torch_npu", "compiler", "glibc", "not_a_release")
    held |= {field: manifest[field] for field in fields if manifest.get(field)}

    seen = {
        name: _versions.installed_version(name) or "not installed"
        for name in ("torch", "torch_npu")
    }
    try:
        seen["cann"] = _cann.installed_version() or "not found"
        chip, soc = _runtime.detect(manifest)
        seen["chip"] = f"{chip} ({soc['name'] if soc else 'unknown'})" if chip else "none found"
        seen["uses"] = _name_of(_runtime.prepare(manifest))
    except ImportError as error:
        seen["problem"] = str(error)

    lines = [f"{manifest['name']} {manifest['version']} in {os.path.dirname(__file__)}"]
    for title, rows in (("The wheel", held), ("This machine", seen)):
        lines += ["", title, *(f"  {label:<13} {text}" for label, text in rows.items())]
    _print_to_any_reader("\n".join(lines))
    return int("problem" in seen)


def _print_to_any_reader(text: str) -> None:
    """Print the report. A reader that stops early, as `head` does, is no error."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # Python flushes again at exit, and would then report the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _name_of(soc: dict[str, Any]) -> str:
    return "-".join(filter(None, [soc["name"], soc.get("environment")]))
