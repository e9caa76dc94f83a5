"""Take the files, the metadata and the packages from the wheel that a project's back end made."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..action import Actions, cached_call
from ..core_metadata import CoreMetadata
from ..errors import BuildError
from ..model import OWN_WHEEL, Job, Member, Metadata, Tree
from ..settings import Settings, is_import_name
from ..staged import tops_of
from .contents import File, member_of
from .modules import INSTALLED_AT_THE_TOP

_REWRITTEN = ("METADATA", "WHEEL", "RECORD", "RECORD.jws", "RECORD.p7s")
_TOP_LEVEL = "top_level.txt"
_INFORMATION = re.compile(r"[^/]+\.dist-info/(?P<name>.*)")  # acme-1.0.dist-info/METADATA
_MODULE_FILE = re.compile(r"(?P<top>[^/]+)/(.*/)?\w+(\.pyc?|(\.[\w-]+)?\.so)")  # a/b/c.abi3.so


def with_packages(
    tree: Tree, jobs: Sequence[Job], actions: Actions
) -> tuple[Tree, tuple[Job, ...]]:
    """Return the tree and its jobs with the packages that the wheels have turned out to hold."""
    built = [job for job in jobs if job.result]
    packages: dict[str, Path] = {}
    regular = set()
    for job in built:
        for name, path in _files_of(job).items():
            found = _MODULE_FILE.fullmatch(name)
            if found and is_import_name(found["top"]):
                packages.setdefault(found["top"], path.parents[name.count("/") - 1])
            if name.count("/") == 1 and name.endswith("/__init__.py"):
                regular.add(name.partition("/")[0])
    project = read_metadata(built[0], actions).name
    # The first holds the manifest. A wheel of single modules gets a package for that.
    ranked = sorted(
        packages,
        key=lambda top: (top != project, top not in regular, top in ("test", "tests"), top),
    )
    first = ranked[0] if ranked else f"_{project}_wheel"
    packages = {first: built[0].folder / first, **packages}

    def with_them(job: Job) -> Job:
        return job._replace(operator=job.operator._replace(packages=packages))

    operator = tree.operators[0]._replace(packages=packages)
    return tree._replace(operators=(operator,), package=first), tuple(map(with_them, jobs))


def members_of(job: Job, actions: Actions) -> list[Member]:
    """List the wheel's files outside its .dist-info folder."""
    members = []
    for name, path in _files_of(job).items():
        if not _INFORMATION.fullmatch(name):
            source = job.operator.folder / name
            file = File(path, str(source) if source.is_file() else name)
            members.append(member_of(name, file, job.operator.name, actions))
    return members


def read_metadata(job: Job, actions: Actions) -> Metadata:
    paths = _files_of(job)
    found = filter(None, map(_INFORMATION.fullmatch, paths))
    information = {match["name"]: paths[match.string] for match in found}
    core = _read_fields(information.get("METADATA"), actions)
    if core.get("Name") in ("", "UNKNOWN") or not core.get("Version"):
        raise BuildError(
            "the back end's wheel has no name or no version",
            where=job.operator.folder,
            log=job.log,
            fix="give both in setup.py or in [project]; an old setuptools does not read [project]",
        )
    tags = _read_fields(information.get("WHEEL"), actions).get_all("Tag")
    others = {
        name: information[name].read_bytes() for name in information if name not in _REWRITTEN
    }
    # A search for namespace packages finds dist/ too, from the second build on.
    if _TOP_LEVEL in others and "dist" not in tops_of(paths):
        lines = others[_TOP_LEVEL].splitlines(keepends=True)
        others[_TOP_LEVEL] = b"".join(line for line in lines if line.strip() != b"dist")
    return Metadata(core, others, tag=_joined(tags))


def common_metadata(by_variant: Mapping[str, Metadata], settings: Settings) -> Metadata:
    """Return the metadata for one wheel, with the requirements of all the variants."""
    (first_name, first), *others = by_variant.items()
    for name, other in others:
        differences = {
            "names": first.name != other.name,
            "versions": first.version != other.version and not settings.wheel_version,
            "entry points": first.files.get("entry_points.txt")
            != other.files.get("entry_points.txt"),
        }
        for words in filter(differences.__getitem__, differences):
            fix = "give --wheel-version, or " * (words == "versions") + "build a wheel for each"
            problem = f"the wheels for {first_name} and {name} have different {words}"
            raise BuildError(problem, fix=fix)
        wanted = ("Provides-Extra", "Requires-Dist")
        core = first.core.with_added(field for field in other.core.fields if field[0] in wanted)
        first = first._replace(core=core, tag=first.tag if first.tag == other.tag else "")
    return first


def _files_of(job: Job) -> dict[str, Path]:
    """Return the files by the names that they get in our wheel."""
    result = job.result
    assert result
    names = result.names(OWN_WHEEL)
    return {
        INSTALLED_AT_THE_TOP.sub("", name): result.path(f"{OWN_WHEEL}/{name}") for name in names
    }


def _read_fields(path: Path | None, actions: Actions) -> CoreMetadata:
    if not path:
        return CoreMetadata([])
    return CoreMetadata(*cached_call(actions, CoreMetadata.read, path))


def _joined(tags: Iterable[str]) -> str:
    """Return py2.py3-none-any for py2-none-any and py3-none-any."""
    parts = zip(*(tag.strip().split("-") for tag in tags), strict=False)
    return "-".join(".".join(sorted(set(part))) for part in parts)
