"""Keep a build folder for each configuration, so that switching back loses no work.

A build always runs in `build/<soc>/<operator>/`, since that path stands in its rules and is known
to users. The folders of its other configurations wait beside it, under hidden names.
"""

import contextlib
import glob
import logging
import os
from pathlib import Path

from ..model import Job
from ..system import files

_log = logging.getLogger(__name__)

_MOST_WAITING = 3  # for one operator and SOC: with the present one, two build types by two Pythons
_NAME_LENGTH = 12


def label_of(folder: Path) -> Path:
    """The file that names the configuration of a build folder."""
    return folder / ".configuration"


def take_up_folder(job: Job) -> None:
    """Have the job's folder be the one of its configuration, or none."""
    wanted = _configuration(job)
    present = files.read_record(label_of(job.folder))
    if present == wanted:
        return
    # Renaming a link would leave the place that the user chose for the build.
    if present and not job.folder.is_symlink():
        with contextlib.suppress(OSError):  # a mount point cannot be renamed; it is emptied instead
            _switch(job, present, wanted)
    label(job)


def label(job: Job) -> None:
    wanted = _configuration(job)
    if files.read_record(label_of(job.folder)) != wanted:
        files.write_record(label_of(job.folder), wanted)


def _switch(job: Job, present: str, wanted: str) -> None:
    leaving = _waiting_folder(job, present)
    files.remove(leaving)
    job.folder.rename(leaving)
    os.utime(leaving)
    _log.debug(f"{job.label}: the folder of its last configuration is kept as {leaving}")
    if (returning := _waiting_folder(job, wanted)).is_dir():
        returning.rename(job.folder)

    pattern = f".{glob.escape(job.operator.name)}-{'[0-9a-f]' * _NAME_LENGTH}"
    waiting = sorted(job.folder.parent.glob(pattern), key=os.path.getmtime, reverse=True)
    for folder in waiting[_MOST_WAITING:]:
        files.remove(folder)


def _configuration(job: Job) -> str:
    """What users switch between. After any other change, the old folder is of no more use."""
    chosen = {
        fact: value for fact, value in job.key.items() if fact.startswith(("define:", "env:"))
    }
    toolchain = job.toolchain
    return files.hash_value([chosen, toolchain.python.executable, toolchain.roots])[:_NAME_LENGTH]


def _waiting_folder(job: Job, configuration: str) -> Path:
    return job.folder.with_name(f".{job.operator.name}-{configuration}")
