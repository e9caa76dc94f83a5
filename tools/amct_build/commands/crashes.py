"""Say why a run of pytest failed, even if the interpreter died with no word.

pytest captures what a test prints, and a crash takes that along. So all that matters is written to
files in one folder: where pytest is, by a plug-in, and each report, by the sanitizer itself.
"""

import re
import signal
from collections.abc import Iterator
from pathlib import Path

from ..errors import Error
from ..model import TOOL
from ..system import files, logs

PLUGIN = "ops_build_progress"
REPORT = "report"  # a sanitizer adds its process's number: report.1234

_SEE_OUTPUT = "add `-- -s` to see what it printed last"
_MOST_REPORTS = 3
_MOST_LINES = 80  # of one report
_LINE_START, _LINE_END = 140, 100  # characters that are kept of a longer line
# "==12==ERROR: AddressSanitizer: heap-use-after-free" or "a.c:3:14: runtime error: shift exponent".
# A file with neither holds only warnings, or is what the runtime says as it starts.
_FINDING = re.compile(r"ERROR: \w+Sanitizer|runtime error: |ASan runtime |Sanitizer:? CHECK failed")
_CAUGHT_SIGNAL = re.compile(r"Sanitizer: (SEGV|BUS|FPE|ILL|ABRT) on ")  # SEGV on unknown address
_FRAME = re.compile(r"\s+#\d+ 0x")  # "    #0 0x7f12 in value a/a.c:3"
# "#7 0x7f12 in _PyEval_EvalFrameDefault Python/ceval.c:4769" or "#3 0x7f12 (/lib/libffi.so.8+0x6f)"
_INTERPRETER_FRAME = re.compile(
    r"\s+#[1-9]\d* 0x.*( in _?Py(Eval|Object)_|/libffi[.-]|/lib(torch_)?python|/bin/python[\d.]*\+)"
)


def install_plugin(folder: Path) -> None:
    files.copy(TOOL / f"resources/scripts/{PLUGIN}.py", folder / f"{PLUGIN}.py")


def explain(status: int, folder: Path, *, has_sanitizer: bool) -> Error | None:
    """Return the error, if any, of a run that ended with `status` and left files in `folder`."""
    notes = [path.read_text("utf-8") for path in sorted(folder.glob("*.progress"))]
    moment = " and ".join(filter(None, notes))
    reports = _reports(folder)
    output = "\n\n".join(reports[:_MOST_REPORTS])
    if len(reports) > _MOST_REPORTS:
        output += f"\n\n(and {len(reports) - _MOST_REPORTS} more reports)"

    if status < 0:
        problem = f"the interpreter was killed by {_signal_name(-status)}"
        moment = moment or "before the first test or after the last"
        fix = "" if reports else _fix(-status, has_sanitizer=has_sanitizer)
        return Error(f"{problem} {moment}", output=output, fix=fix)
    if caught := _CAUGHT_SIGNAL.search(output):
        return Error(f"the sanitizer caught SIG{caught[1]} {moment}".rstrip(), output=output)
    if reports:  # even with status 0: it may be about a process that a test started
        return Error(f"the sanitizer found a fault {moment}".rstrip(), output=output)
    if moment:
        problem = f"the interpreter ended early, with status {status}, {moment}"
        return Error(problem, fix=_SEE_OUTPUT)
    if status:
        return Error(f"the tests did not pass: pytest ended with status {status}")
    return None


def _signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:
        return f"signal {number}"


def _fix(number: int, *, has_sanitizer: bool) -> str:
    if number == signal.SIGKILL:
        return "see whether the machine ran out of memory"
    if has_sanitizer:
        return _SEE_OUTPUT
    return f"{_SEE_OUTPUT}, or `--sanitize address` to find a memory error"


def _reports(folder: Path) -> list[str]:
    paths = sorted(folder.glob(f"{REPORT}.*"), key=lambda path: path.stat().st_mtime_ns)
    return [report for path in paths if (report := "\n".join(_telling_lines(path)).strip())]


def _telling_lines(report: Path) -> Iterator[str]:
    """Yield the first finding up to its summary, without the interpreter's many stack frames."""
    count = 0
    is_in_interpreter = False
    for line in logs.lines(report):
        if not count and not _FINDING.search(line):
            continue
        if not _FRAME.match(line):
            is_in_interpreter = False
        elif _INTERPRETER_FRAME.match(line):
            is_in_interpreter = True
        if not is_in_interpreter:
            count += 1
            yield _shortened(line)
        if line.startswith("SUMMARY: ") or count == _MOST_LINES:
            return


def _shortened(line: str) -> str:
    """Shorten a name from torch's templates, but keep the file and the line after it."""
    if len(line) <= _LINE_START + _LINE_END:
        return line
    return f"{line[:_LINE_START]} ... {line[-_LINE_END:]}"
