"""Record what a step printed, and print it again."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ...tracing import log
from ...tracing.infer_step import NotAStepError
from ...tracing.steps import Step

Printed = Sequence[tuple[int, str]]  # each piece, with its descriptor

_MOST_DATA = 32 << 10  # a write that fills a pipe may be cut short, and the log does not show that
_LEAKED_BY_CMAKE = ("/CMakeConfigureLog.yaml", "/link.txt")  # to each program that it starts
_JOB_SERVER = re.compile(r"--jobserver-(?:auth|fds)=(\d+),(\d+)")  # --jobserver-auth=3,4


def check_descriptors(step: Step, job_server: str) -> None:
    """Refuse a step that has inherited more than its three streams and a job server."""
    targets = step.descriptors
    job_servers = {job_server}
    for read, write in _JOB_SERVER.findall(step.variables.get("MAKEFLAGS", "")):
        if targets.get(int(read)) == targets.get(int(write)):  # Make may have closed them
            job_servers.add(targets.get(int(read), ""))
    for number, target in targets.items():
        if number > 2 and target not in job_servers and not target.endswith(_LEAKED_BY_CMAKE):
            raise NotAStepError(f"it has inherited {target}")


def record(step: Step, build_log: str) -> Printed:
    """Return what it printed. The build's log is for people, and other streams may hold data."""
    source, output, errors = (step.descriptors.get(number, "") for number in range(3))
    numbers = {errors: 2, output: 1}
    printed = []
    for kind, _, detail, subject in step.records:
        if kind == log.PRINTED and subject in numbers:
            printed.append((numbers[subject], os.fsdecode(bytes.fromhex(detail))))
        elif kind == log.USED_STREAM and subject == source:
            raise NotAStepError("it reads its standard input")
        elif kind == log.USED_STREAM and subject in numbers.keys() - {build_log, os.devnull}:
            raise NotAStepError("not all that it prints can be seen")
        elif kind == log.LINK and subject.startswith("/proc/") and detail in (source, *numbers):
            raise NotAStepError("it opens one of its streams by name")
    data = sum(len(text) for number, text in printed if number == 1)
    if data > _MOST_DATA and output not in (errors, build_log, os.devnull):
        raise NotAStepError("it prints much data")
    check_can_print(step, printed, build_log)
    return printed


def check_can_print(step: Step, printed: Printed, build_log: str) -> None:
    """Refuse to print into a file, as we cannot move the parent's position in it."""
    for number in {number for number, _ in printed}:
        target = step.descriptors.get(number, "")
        if target not in (build_log, os.devnull) and not target.startswith("pipe:"):
            raise NotAStepError(f"it prints into {target}")


def print_again(step: Step, printed: Printed, relocate: Callable[[str], str]) -> None:
    for number in (1, 2):
        if text := "".join(text for stream, text in printed if stream == number):
            with Path(f"/proc/{step.pid}/fd/{number}").open("ab") as stream:
                stream.write(os.fsencode(relocate(text)))
