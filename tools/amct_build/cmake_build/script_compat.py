"""Habits that were harmless under the script, which built one SOC at a time in `<op>/build`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..model import Job, Tree
from .file_api import RUNNERS, Command
from .paths import VIEW, cmake_safe


def mentions(commands: Sequence[Command], folder: Path) -> bool:
    """Whether any command names `folder`, or something in it, by its full path."""
    pattern = re.compile(re.escape(cmake_safe(folder)) + r"(?![\w.-])")
    return any(pattern.search(arg) for command in commands for arg in command.args)


def may_write_sources(commands: Sequence[Command], job: Job, tree: Tree) -> bool:
    """Whether the build could write into the tree, where a build for another SOC would read it."""
    for command in commands:
        text = " ".join(command.args).replace(job.toolchain.python.executable, "")
        writer = command.name in ("configure_file", "file") and not re.match(
            "GLOB|READ|STRINGS", text
        )
        writer |= command.name in RUNNERS or "OUTPUT_" in text
        if writer and cmake_safe(tree.root) in text.replace(cmake_safe(tree.build), ""):
            return True
    return bool(job.inner)


def climbs_out(commands: Sequence[Command], job: Job) -> bool:
    """Whether the project reaches for its sources from the build folder, as `-I../include` does."""
    for command in commands:
        text = " ".join(command.args)
        # Most commands take a relative path from the source folder. These hand it to a program.
        verbatim = command.name.endswith(("_options", "add_definitions")) or "_FLAGS " in text
        verbatim |= command.name in RUNNERS and "WORKING_DIRECTORY" not in command.args
        start = r"(^|[\s=,@>]|-[IL])" if verbatim else r"(-[IL]|-Wl,\S*[=,])"
        climbing = f"{cmake_safe(job.build_dir)}/.." in text or re.search(start + r"\.\./", text)
        if climbing and not job.toolchain.observer.is_installed(command.file):
            return not job.operator.settings.source
    return False


def in_a_view(job: Job) -> Job:
    """The job with a build folder that seems to be `<op>/build`, among links to the sources."""
    return job._replace(inner=f"{VIEW}/{job.operator.name}/build")


def lay_out_view(job: Job, tree: Tree) -> None:
    job.build_dir.mkdir(parents=True)
    for real, view in ((job.operator.folder, job.build_dir.parent), (tree.root, job.folder / VIEW)):
        for path in real.iterdir():
            if path not in tree.outputs and not os.path.lexists(view / path.name):
                (view / path.name).symlink_to(path)
