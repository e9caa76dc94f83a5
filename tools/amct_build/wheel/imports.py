"""Check that the wheel's imports and entry points lead to its files."""

import os
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence

from ..model import Contents, Finding, Python
from .findings import severity
from .modules import Modules, with_parents
from .python_source import ANY

# acme-run = acme.cli:main [extra]
_ENTRY_POINT = re.compile(
    r"(?m)^(?P<name>[^=\[#\n]+?) *= *(?P<module>[\w.]+) *(?:: *(?P<attribute>\w+))?"
)
_AFTER_NAME = re.compile(r"[^\w.-].*", re.DOTALL)  # >=2.7, in torch-npu>=2.7


def entry_modules(contents: Contents) -> list[str]:
    entry_points = _ENTRY_POINT.finditer(_entry_points(contents))
    return [found["module"] for found in entry_points]


def check_imports(modules: Modules, always_run: Sequence[str], variant: str) -> Iterator[Finding]:
    """Report missing modules. Only a module that is `always_run` can make that an error."""
    planted = {name for module in always_run for name in modules.sources[module].planted}
    for name, member in modules.members.items():
        for missing in modules.missing_imports(name):
            spellings = {ANY, *with_parents(missing), "." + missing.rpartition(".")[2]}
            is_certain = name in always_run and not spellings & planted
            message = f"{name} imports {missing}, which is not in the wheel for {variant}"
            fix = "have the build make it for this SOC too, and do not exclude it"
            yield Finding(severity(is_certain), "missing-module", message, member.origin, fix)


def check_entry_points(
    contents: Contents, variants: Sequence[Modules], python: Python
) -> Iterator[Finding]:
    """Report entry points that lead nowhere. One that serves only some SOCs is no error."""
    required = [
        _AFTER_NAME.sub("", line) for line in contents.metadata.core.get_all("Requires-Dist")
    ]
    elsewhere = {*sys.stdlib_module_names, *(name.lower().replace("-", "_") for name in required)}
    for found in _ENTRY_POINT.finditer(_entry_points(contents)):
        module, attribute = found["module"], found["attribute"]
        top = module.partition(".")[0]
        if any(modules.has(top) for modules in variants):
            failures = [not _leads_somewhere(modules, module, attribute) for modules in variants]
            is_certain = all(failures)
        else:
            failures = [top.lower() not in elsewhere]
            # A requirement may have another name than its package, as PyYAML has.
            is_certain = not (required and os.path.isdir(posixpath.join(python.site, top)))
        if any(failures):
            target = f"{module}:{attribute}" if attribute else module
            message = f"the entry point {found['name']} names {target}, which is not in the wheel"
            fix = "correct the entry point, or ship that module"
            yield Finding(severity(is_certain), "entry-point", message, "", fix)


def _leads_somewhere(modules: Modules, module: str, attribute: str | None) -> bool:
    if modules.lacks(module):
        return False
    if not attribute or modules.has(f"{module}.{attribute}"):
        return True
    return modules.may_define(module, attribute)


def _entry_points(contents: Contents) -> str:
    return contents.metadata.files.get("entry_points.txt", b"").decode()
