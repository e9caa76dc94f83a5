"""Work out how many compilers this machine, or this container, has room for."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_MEMORY_PER_JOB = 1536 << 20  # about what g++ takes for a file that includes all of torch
# Above memory.high nothing is killed, but the kernel slows the whole group to a crawl.
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")

_NUMBER = re.compile(r"-?\d+")  # 200000, -1
_AVAILABLE_KIB = re.compile(r"MemAvailable: *(\d+)")  # MemAvailable:  8388608 kB
_ANONYMOUS_BYTES = re.compile(r"^(?:anon|total_rss) (\d+)", re.MULTILINE)  # anon 4096
# hierarchical_memory_limit 8589934592: version 1's least limit of all the groups above
_INHERITED_LIMIT = re.compile(r"^hierarchical_memory_limit (\d+)", re.MULTILINE)
# 33 25 0:28 /docker/1 /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
_CGROUP_MOUNT = re.compile(
    r"^\S+ \S+ \S+ (?P<group>\S+) (?P<folder>\S+) .* - (?P<type>cgroup2?) \S+ (?P<options>\S+)$",
    re.MULTILINE,
)
_ESCAPE = re.compile(r"\\([0-7]{3})")  # \040, which is a space
# 3:cpuacct,cpu:/docker/1 in version 1, and 0::/pod/box in version 2
_MEMBERSHIP = re.compile(r"^\d+:(?P<controllers>[^:\n]*):(?P<group>/.*)$", re.MULTILINE)


class _Mount(NamedTuple):
    folder: Path
    controllers: frozenset[str]  # in version 2, only ""
    group: str = "/"  # the group that `folder` shows


def default_jobs(root: Path = Path("/")) -> int:
    """Return as many jobs as the CPU affinity, the cgroup quota and the free memory allow."""
    cores = [len(os.sched_getaffinity(0))]
    free_bytes = [1024 * size for size in _numbers(root / "proc/meminfo", _AVAILABLE_KIB)]
    for group in _cgroups(root):
        cores += _cores_of(group)
        free_bytes += _free_bytes_of(group)
    by_memory = [free // _MEMORY_PER_JOB for free in free_bytes]
    return max(1, min(cores + by_memory))


def _cores_of(group: Path) -> list[int]:
    """Return the group's CPU quota in whole cores, if it has one."""
    numbers = _numbers(group / "cpu.max")
    if not numbers:
        numbers = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
    if len(numbers) != 2 or min(numbers) <= 0:
        return []
    quota, period = numbers
    return [math.ceil(quota / period)]


def _free_bytes_of(group: Path) -> list[int]:
    """Return what is left under each of the group's memory limits."""
    limits = _numbers(group / "memory.stat", _INHERITED_LIMIT)
    for name in _MEMORY_LIMITS:
        limits += _numbers(group / name)
    # The page cache gives way to compilers, so only anonymous memory counts as taken.
    taken = sum(_numbers(group / "memory.stat", _ANONYMOUS_BYTES))
    return [limit - taken for limit in limits]


def _cgroups(root: Path) -> set[Path]:
    """List the folders of this process's control groups and all above them, in versions 1 and 2."""
    folders = {root / "sys/fs/cgroup"}
    mounts = list(_listed_mounts(root)) or list(_usual_mounts(root))
    for member in _MEMBERSHIP.finditer(_read(root / "proc/self/cgroup")):
        # The order of the controllers here need not be their order in the mount's name.
        controllers = member["controllers"].split(",")
        group = PurePosixPath(member["group"])
        for mount in mounts:
            if mount.controllers.isdisjoint(controllers):
                continue
            folders.add(mount.folder)
            if group.is_relative_to(mount.group):
                below = group.relative_to(mount.group)
                folders.update(mount.folder / path for path in (below, *below.parents))
    return folders


def _listed_mounts(root: Path) -> Iterator[_Mount]:
    for mount in _CGROUP_MOUNT.finditer(_read(root / "proc/self/mountinfo")):
        controllers = mount["options"].split(",") if mount["type"] == "cgroup" else [""]
        folder = root / _unescape(mount["folder"]).lstrip("/")
        yield _Mount(folder, frozenset(controllers), _unescape(mount["group"]))


def _usual_mounts(root: Path) -> Iterator[_Mount]:
    """Guess the mounts in a sandbox that lists none. Version 1 names each after its controllers."""
    top = root / "sys/fs/cgroup"
    yield _Mount(top, frozenset([""]))
    for folder in top.glob("*"):
        yield _Mount(folder, frozenset(folder.name.split(",")))


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 8)), text)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _numbers(path: Path, pattern: re.Pattern[str] = _NUMBER) -> list[int]:
    return [int(number) for number in pattern.findall(_read(path))]
