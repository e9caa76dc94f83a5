"""Operators for Ascend NPUs. Each one is imported when it is first used."""

# Start-up time is why this file does without `typing` and `importlib.util`.
import sys as _sys
from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

# ops_build writes the module `_start`, and imports it before this file runs.
if _start := _sys.modules.get(f"{__name__}._start"):
    __version__: str = _start.MANIFEST["version"]


def __getattr__(name: str) -> _ModuleType:
    module = f"{__name__}.{name}"
    if not name.startswith("_"):
        try:
            return _import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
    raise AttributeError(f"this {__name__} wheel holds no operator named {name!r}")


def __dir__() -> list[str]:
    import pkgutil

    folders = _sys.modules[__name__].__path__
    packages = (module.name for module in pkgutil.iter_modules(folders) if module.ispkg)
    operators = (name for name in packages if not name.startswith("_"))
    return sorted({*globals(), *operators})
