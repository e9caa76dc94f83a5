"""List the codes of the findings, and apply the setting `allow`, which names such codes."""

import posixpath
from collections.abc import Sequence
from typing import Literal

from ..errors import SettingsError, suggestion
from ..model import Finding

# The audit can be wrong about these, since it cannot know all that users' machines have.
_WORTH_ALLOWING = {
    *("entry-point", "executable-stack", "libpython", "missing-module", "no-device-code"),
    *("not-built", "not-found", "not-stripped", "undefined-symbol"),
}
CODES = frozenset(
    {
        *_WORTH_ALLOWING,
        *("aclnn", "duplicate", "hidden-module", "left-out", "not-portable", "not-sanitized"),
        *("not-shipped", "requirement", "runpath", "settings", "system-library"),
        *("build-requirement", "torch-symbol", "unknown-arch", "wrong-arch", "wrong-machine"),
    }
)


def severity(is_certain: bool) -> Literal["error", "warning"]:
    return "error" if is_certain else "warning"


def check_allowed(allowed: Sequence[str]) -> None:
    """Refuse an entry of `allow` that can accept nothing."""
    for entry in allowed:
        code, colon, file = entry.partition(":")
        if code not in CODES:
            problem = f"allow has the unknown code {code!r:.80}"
            raise SettingsError(problem, fix=suggestion(code, CODES, "codes"))
        if colon and (not file or file != file.strip()):
            problem = f"allow needs a file's name right after the colon in {entry!r:.80}"
            raise SettingsError(problem, fix=f'write "{code}" or "{code}:libx.so"')


def is_allowed(finding: Finding, allowed: Sequence[str]) -> bool:
    """Match `code`, or `code:file` with a file that the finding is in or that it names."""
    paths = [finding.where, *(word.rstrip(",:") for word in finding.message.split())]
    for entry in allowed:
        code, _, file = entry.partition(":")
        is_meant = not file or any(f"/{path}".endswith(f"/{file}") for path in paths)
        if code == finding.code and is_meant:
            return True
    return False


def with_way_to_allow(finding: Finding) -> Finding:
    """Add to an error's fix the entry of `allow` that accepts it."""
    if finding.severity != "error" or finding.code not in _WORTH_ALLOWING:
        return finding
    folder, file = posixpath.split(finding.where)
    if file == "__init__.py":
        file = f"{posixpath.basename(folder)}/{file}"
    entry = f"{finding.code}:{file}" if file else finding.code
    return finding._replace(fix=f"{finding.fix}. {way_to_allow(entry)}")


def way_to_allow(entry: str) -> str:
    return f'If the wheel is right as it is, set allow = ["{entry}"] in [tool.ops_build]'
