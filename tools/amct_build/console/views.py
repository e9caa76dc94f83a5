"""Format each command's result, as lines for people and as data for `--json`.

Nothing here prints. The keys of the data are a promise to users: see docs/json.md.
"""

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..action import RESULT_FOLDER
from ..errors import Error
from ..manifest_format import SocRecord
from ..model import Job, Member, Outcome, Python, Tree, Wheel
from ..system.elf import is_library_name
from ..wheel.pack import EDITABLE, is_sanitized
from .stream import Part, counted, short, size

if TYPE_CHECKING:
    from ..commands.doctor import Diagnosis
    from ..commands.inspect import Inspection
    from ..commands.test import Untested

Lines = Iterator[Sequence[Part]]

_MOST_LIBRARIES = 6
# Requires-Dist: torch==2.9.0+cpu
_LABELLED_PIN = re.compile(r"^Requires-Dist: torch *\(?==([\d.]+\+\w+)", re.MULTILINE)
_COLOURS = {"ok": "green", "current": "green", "cached": "green", "problem": "bold red"}


def error_text(errors: Sequence[Error]) -> str | None:
    return "\n".join(map(str, errors)) or None


def build_data(outcome: Outcome) -> dict[str, Any]:
    wheel = outcome.wheel
    return {
        "wheel": str(wheel.path) if wheel else None,
        "sha256": wheel.sha256 if wheel else None,
        "installers": [str(path) for path in wheel.installers] if wheel else [],
        "debug_archive": str(wheel.debug_archive) if wheel and wheel.debug_archive else None,
        "socs": [soc.name for soc in outcome.socs],
        "operators": [
            {
                "name": job.operator.name,
                "soc": job.soc.name,
                "environment": job.toolchain.name or None,
                "status": "built" if job.status == "to build" else job.status,  # under --dry-run
                "reason": job.reason or None,
                "cache": job.cache if job.status == "cached" else None,
                "steps": {source: job.steps.get(source, 0) for source in ("ran", "local", "team")},
                "seconds": round(job.seconds, 3),
            }
            for job in outcome.jobs
        ],
        "findings": [finding._asdict() for finding in outcome.findings],
        "error": error_text(outcome.errors),
    }


def summary(tree: Tree, outcome: Outcome, *, quiet: bool = False) -> Lines:
    wheel = outcome.wheel
    if not wheel:
        return
    if quiet:
        yield [short(wheel.path)]
        return
    socs = ", ".join(soc.name for soc in outcome.socs)
    yield [(short(wheel.path), "bold"), f"  {size(wheel.size)}, for {socs}"]
    yield from _contents(wheel)
    for path in wheel.installers:
        yield [(short(path), "bold"), f"  {size(path.stat().st_size)}, a vendor installer"]
    if archive := wheel.debug_archive:
        yield [(short(archive), "bold"), f"  {size(archive.stat().st_size)}, debug symbols"]
    python = outcome.jobs[0].toolchain.python
    hook = _editable_hook(tree, python)
    same_socs = ascii(",".join(soc.name for soc in outcome.socs)) in hook
    if same_socs and (tree.staging / EDITABLE).is_dir() and not is_sanitized(wheel.contents):
        yield ["the editable install is up to date"]
        return
    if hook:
        yield ["the editable install is of another build, and is unchanged; this replaces it:"]
    yield ["install: ", (_install_command(wheel, python), "cyan")]


def _editable_hook(tree: Tree, python: Python) -> str:
    """Read the .pth file of this tree's editable install, which names its SOCs; "" if none."""
    paths = (Path(site, f"_{tree.package}_editable.pth") for site in python.search_path)
    hooks = (path.read_text("utf-8") for path in paths if os.path.isfile(path))
    return next((hook for hook in hooks if ascii(str(tree.root)) in hook), "")


def _contents(wheel: Wheel) -> Lines:
    socs = wheel.contents.manifest["socs"]
    for soc in socs:
        if len(socs) > 1:
            yield [(f"  {_variant(soc)}:", "cyan")]
        packages = [package for names in soc["operators"].values() for package in names]
        top = posixpath.normpath(f"{wheel.contents.package}/{soc['folder']}")
        start = "" if top == "." else f"{top}/"
        members: dict[str, list[Member]] = {package: [] for package in packages}
        for member in wheel.contents.members:
            if member.operator and (len(socs) == 1 or member.name.startswith(start)):
                package = member.name.removeprefix(start).partition("/")[0]
                members.setdefault(package, []).append(member)
        width = max(map(len, members), default=0)
        for package, found in members.items():
            yield [f"  {package:{width}}  ", (_files(found), "dim")]


def _variant(soc: SocRecord) -> str:
    return f"{soc['name']}-{soc['environment']}" if "environment" in soc else soc["name"]


def _files(members: Sequence[Member]) -> str:
    libraries = [member for member in members if is_library_name(member.name)][:_MOST_LIBRARIES]
    words = [posixpath.basename(member.name) for member in libraries]
    if rest := len(members) - len(libraries):
        sign = "+" if words else ""
        words.append(sign + counted(rest, "file"))
    return " ".join(words)


def _install_command(wheel: Wheel, python: Python) -> str:
    pip = shutil.which("pip") or ""
    ours = os.path.dirname(pip) == os.path.dirname(python.executable)
    command = ["pip"] if ours else [short(python.executable), "-m", "pip"]
    # pip keeps an installed wheel of the same version, whatever is in it.
    record = f"{wheel.contents.stem}.dist-info"
    if any(os.path.isdir(f"{site}/{record}") for site in python.search_path):
        options = ["--force-reinstall", "--no-deps"]
    else:
        options = ["--no-deps"] if _has_clashing_pin(wheel, python) else []
    return shlex.join([*command, "install", *options, short(wheel.path)])


def _has_clashing_pin(wheel: Wheel, python: Python) -> bool:
    """Recognise a torch_npu that demands `torch==2.9.0+cpu`, which no index has."""
    torch, torch_npu = (python.frameworks.get(name) for name in ("torch", "torch_npu"))
    if not (torch and torch_npu and wheel.contents.manifest["torch_npu"]):
        return False
    paths = torch_npu.folder.parent.glob("torch_npu-*.dist-info/METADATA")
    pins = [pin for path in paths for pin in _LABELLED_PIN.findall(path.read_text("utf-8"))]
    return bool(pins) and torch.version not in pins


def test_data(status: int | None, found: "Untested") -> dict[str, Any]:
    return {"pytest": status, "chip": found.chip or None, "no_kernel_ran_for": found.socs}


def untested(found: "Untested") -> Lines:
    if found.socs:
        machine = f"is {found.chip}" if found.chip else "has no NPU"
        said = f"no NPU kernel ran for {', '.join(found.socs)}"
        yield [(said, "bold yellow"), f": this machine {machine}"]


def dry_run(jobs: Sequence[Job]) -> Lines:
    verbs = {"to build": "build", "cached": "restore", "current": "keep", "skipped": "leave out"}
    return _table(
        [(job.operator.name, job.variant, f"would {verbs[job.status]}", job.reason) for job in jobs]
    )


def _state(job: Job) -> str:
    if job.status != "to build":
        return job.status
    return "stale" if (job.folder / RESULT_FOLDER).exists() else "not built"


def list_data(root: Path, jobs: Sequence[Job]) -> dict[str, Any]:
    operators = [
        {
            "name": job.operator.name,
            "soc": job.soc.name,
            "environment": job.toolchain.name or None,
            "packages": list(job.operator.packages),
            "state": _state(job),
            "reason": job.reason or None,
        }
        for job in jobs
    ]
    return {"tree": str(root), "operators": operators, "error": None}


def listing(jobs: Sequence[Job]) -> Lines:
    for variant in dict.fromkeys(job.variant for job in jobs):
        rows = [_row_of_listing(job) for job in jobs if job.variant == variant]
        header, *body = _table([("operator", "packages", variant, ""), *rows])
        yield [(text, "bold") for text, _ in header]
        yield from body


def _row_of_listing(job: Job) -> tuple[str, str, str, str]:
    packages = ", ".join(job.operator.packages) or "-"
    state = _state(job)
    reason = job.reason if state in ("stale", "skipped") else ""
    return job.operator.name, packages, state, reason


def diagnosis_data(found: "Diagnosis") -> dict[str, Any]:
    checks = [check._asdict() for check in found.checks]
    return {"socs": found.socs, "checks": checks, "error": found.error}


def diagnosis(found: "Diagnosis") -> Lines:
    width = max(len(check.name) for check in found.checks)
    for check in found.checks:
        yield [
            (f"{check.status:8}", _COLOURS.get(check.status, "yellow")),
            f"{check.name:{width}}  ",
            check.detail,
        ]
        if check.fix:
            yield [" " * (width + 10), ("fix: ", "cyan"), check.fix]
    ready = (f"ready to build for {', '.join(found.socs)}", "bold green")
    yield [(found.error, "bold red") if found.error else ready]


def inspection_data(found: "Inspection") -> dict[str, Any]:
    binaries = [
        {
            "path": m.name,
            "size": m.size,
            "machine": b.machine,
            "archs": b.archs,
            "needed": b.needed,
            "runpath": b.search_path,
        }
        for m in found.members
        if (b := m.binary)
    ]
    return {
        "wheel": str(found.path),
        "archs": found.archs,
        "binaries": binaries,
        "findings": [finding._asdict() for finding in found.findings],
        "manifest": found.manifest,
        "error": error_text(found.errors),
    }


def inspection(found: "Inspection") -> Lines:
    yield [
        (short(found.path), "bold"),
        f"  {size(found.path.stat().st_size)}, {len(found.members)} files",
    ]
    yield [("  device code: ", "cyan"), ", ".join(found.archs) or "none"]
    for soc in found.socs:
        yield [(f"  {_variant(soc)}: ", "cyan"), ", ".join(soc["operators"]), f" ({soc['arch']})"]
    for field in ("cann", "torch", "torch_npu", "compiler", "glibc", "not_a_release"):
        if value := (found.manifest or {}).get(field):
            yield [(f"  {field.replace('_a_', ' a ')}: ", "cyan"), str(value)]
    loose: dict[str, int] = {}
    for member in found.members:
        if member.binary and member.binary.machine == "ascend":
            loose[member.binary.archs[0]] = loose.get(member.binary.archs[0], 0) + 1
        elif binary := member.binary:
            yield [
                (member.name, "bold"),
                f"  {size(member.size)}, {', '.join([binary.machine, *binary.archs])}",
            ]
            for label, items in (("needs", binary.needed), ("RUNPATH", binary.search_path)):
                if items:
                    yield [(f"  {label}: ", "cyan"), " ".join(items)]
    for arch, count in loose.items():
        yield [f"{counted(count, 'loose file')} of {arch} device code"]


def paths(verb: str, found: Sequence[Path]) -> Lines:
    return ([(f"{verb} ", "dim"), short(path)] for path in found)


def created(name: str, found: Sequence[Path]) -> Lines:
    yield from paths("wrote", found)
    yield ["next: ", (f"ops_build test --soc cpu {name}", "cyan")]


def _table(rows: Sequence[tuple[str, str, str, str]]) -> Iterator[list[tuple[str, str]]]:
    """Format rows of two names, a state and a reason."""
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    for one, other, state, reason in rows:
        names = f"{one:{first}}  {other:{second}}  "
        yield [
            (names, ""),
            (state, _COLOURS.get(state, "yellow")),
            (f": {reason}" if reason else "", "dim"),
        ]
