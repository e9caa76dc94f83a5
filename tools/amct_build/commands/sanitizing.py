"""Prepare the tests of a sanitized wheel: preload the runtime, and set its options."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..model import COMPILE_COMMANDS, Finding, Job, Member, Outcome
from ..pipeline import Request
from ..toolchain.programs import compiler_command
from ..toolchain.sanitizer import find_runtime

# Users may override these. Python never frees much of its memory, so every run would show leaks.
_DEFAULTS = {
    "ASAN_OPTIONS": "detect_leaks=0",
    "UBSAN_OPTIONS": "print_stacktrace=1:halt_on_error=1",
}
# With 2, pytest's own handler of a signal cannot hide the place of the fault from the sanitizer.
_COMMON_DEFAULTS = "handle_segv=2:handle_sigbus=2:handle_sigfpe=2:allow_addr2line=1:color=never"


def with_sanitizer(request: Request, sanitizer: str) -> Request:
    """Add the sanitizer to a request, and drop the settings for a release: tags and stripping."""
    settings = request.settings._replace(sanitizer=sanitizer, portable=False, strip=False)
    return request._replace(settings=settings)


def report_variables(env: Mapping[str, str], report: Path) -> dict[str, str]:
    """Return the options that make a sanitizer write into files whose names start with `report`."""
    return {
        name: f'{_COMMON_DEFAULTS}:{defaults}:{env.get(name, "")}:log_path="{report}"'
        for name, defaults in _DEFAULTS.items()
    }


def preload_variables(
    sanitizer: str, jobs: Sequence[Job], members: Sequence[Member], env: Mapping[str, str]
) -> dict[str, str]:
    """Preload the sanitizer's runtime. It must be loaded first, and Python does not link it."""
    compiler = _compiler_of(jobs)
    if not compiler:
        return {}
    needed = {name for member in members if member.binary for name in member.binary.needed}
    runtime = find_runtime(sanitizer, compiler, jobs[0].toolchain.env, needed)
    # The runtime looks for C++'s `throw` as it starts, and Python does not link it. By its bare
    # name we get the interpreter's own libstdc++, which under conda is newer than the system's.
    libraries = [runtime, "libstdc++.so.6", env.get("LD_PRELOAD", "")]
    return {"LD_PRELOAD": ":".join(filter(None, libraries))}


def unchecked_operators(sanitizer: str, outcome: Outcome) -> Iterator[Finding]:
    """Warn of the operators built without the sanitizer. Their tests pass, and prove nothing."""
    if not sanitizer or not outcome.wheel:
        return
    members = outcome.wheel.contents.members
    for name, job in {job.operator.name: job for job in outcome.jobs}.items():
        binaries = [m.binary for m in members if m.operator == name and m.binary and m.is_host_code]
        if not binaries or any(sanitizer in binary.sanitizers for binary in binaries):
            continue
        # Simple code may need no check for undefined behaviour, and then shows no sign of the flag.
        if sanitizer == "undefined" and _host_compilers(job):
            continue
        yield Finding(
            "warning",
            "not-sanitized",
            f"the libraries of {name} have no checks of the {sanitizer} sanitizer",
            str(job.operator.folder),
            "use --soc cpu, and see that its build uses CFLAGS, CXXFLAGS and LDFLAGS",
        )


def _compiler_of(jobs: Sequence[Job]) -> list[str]:
    """Return the compiler that CMake used, which a project may choose, or else the usual one."""
    for job in jobs:
        if used := _host_compilers(job):
            return used[:1]
    programs, env = jobs[0].toolchain.programs, jobs[0].toolchain.env
    return compiler_command("c++", programs, env) or compiler_command("cc", programs, env)


def _host_compilers(job: Job) -> list[str]:
    if not job.result or COMPILE_COMMANDS not in job.result.digests:
        return []
    commands = json.loads(job.result.path(COMPILE_COMMANDS).read_bytes())
    programs = (command["arguments"][0] for command in commands)
    own = (program for program in programs if not program.startswith("{cann"))
    return [job.toolchain.roots.expand_text(program) for program in own]
