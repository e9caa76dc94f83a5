"""Operators for Ascend NPUs. Each one is imported when it is first used."""

# Start-up time is why this file does without `typing` and `importlib.util`.
from importlib import import_module as _import_module
from types import ModuleType as _ModuleType


def __getattr__(name: str) -> _ModuleType:
    module = f"{__name__}.{name}"
    if not name.startswith("_"):
        try:
            return _import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
    raise AttributeError(f"this {__name__} wheel holds no operator named {name!r}")
