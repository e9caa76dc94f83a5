"""Define the frozen values that the stages of a build hand to one another."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from .action import LOG, ActionResult, Environment, Owner, Workspace
from .core_metadata import CoreMetadata
from .errors import Error
from .manifest_format import Manifest
from .roots import Roots
from .settings import OperatorSettings
from .settings.values import underscored
from .socs import Soc
from .system.elf import DEVICE, Binary

TOOL = Path(__file__).resolve().parent
# An installed tool carries amct_ops/ and ops/ inside itself; a checkout has them at its root.
BUNDLED = TOOL / "_bundled" if (TOOL / "_bundled").is_dir() else TOOL.parents[1]
DEFAULT_PACKAGE = "amct_ops"
RUNTIME = BUNDLED / "amct_ops"  # the code that every wheel runs at import
PROJECT_RUNTIME = "_ops_build"  # its folder in a root project's packages, whose names are their own
OWN_WHEEL = "wheel"  # in a result, the folder with the files of a back end's wheel
COMPILE_COMMANDS = "compile_commands.json"
# A vendor tree's AI CPU kernels, which are aarch64 code whatever the host is.
_AI_CPU_FOLDER = re.compile(r"/op_impl/.*(aicpu|/op_master_device/)|/op_impl/cpu/")


class Operator(NamedTuple):
    """An operator's folder, or a root project."""

    name: str
    folder: Path
    packages: Mapping[str, Path]  # their folders, by their names
    source: Path | None  # its CMake root, if it has one
    settings: OperatorSettings
    wheel_folder: str  # that holds its packages, with a final /; "" is the wheel's root
    has_back_end: bool = False  # it is a root project whose own back end makes a wheel

    def for_soc(self, soc: Soc) -> "Operator":
        """Return it with the settings of its `for.<soc>` table."""
        settings = self.settings.by_soc.get(soc.name, self.settings)
        return self._replace(settings=settings, source=settings.source or self.source)

    @property
    def all_settings(self) -> list[OperatorSettings]:
        return [self.settings, *self.settings.by_soc.values()]

    @property
    def is_root_project(self) -> bool:
        return not self.wheel_folder

    @property
    def has_build(self) -> bool:
        return bool(self.source or self.settings.commands or self.has_back_end)

    @property
    def settings_file(self) -> Path:
        return self.folder / ("pyproject.toml" if self.is_root_project else "op.toml")

    @property
    def library_folders(self) -> list[str]:
        """List the wheel's folders that get the libraries from the top of its build folder."""
        folders = [self.wheel_folder + name for name in self.packages]
        return folders[:1] if self.is_root_project else folders

    @property
    def install_folders(self) -> list[str]:
        """List the wheel's folders that get what it installs."""
        return [self.settings.install_to] if self.settings.install_to else self.library_folders


class Tree(NamedTuple):
    root: Path
    home: Path  # where build/, staging/ and dist/ go
    operators: tuple[Operator, ...] = ()
    package: str = DEFAULT_PACKAGE  # the wheel's import name

    @property
    def is_root_project(self) -> bool:
        return any(operator.is_root_project for operator in self.operators)

    @property
    def has_back_end(self) -> bool:
        return any(operator.has_back_end for operator in self.operators)

    @property
    def import_names(self) -> list[str]:
        """List the wheel's top-level packages."""
        return list(self.operators[0].packages) if self.is_root_project else [self.package]

    @property
    def build(self) -> Path:
        # A project with a back end has uses of its own for build/, and may remove it.
        return self.home / (".ops_build" if self.has_back_end else "build")

    @property
    def private(self) -> Path:
        return self.build / (".private" if self.has_back_end else ".ops_build")

    @property
    def lock_file(self) -> Path:
        return self.private / "lock"

    @property
    def scratch(self) -> Path:
        return self.private / "scratch"

    @property
    def staging(self) -> Path:
        # Nothing is staged for a back end, whose search for packages would find the folder.
        return (self.private if self.has_back_end else self.home) / "staging"

    @property
    def dist(self) -> Path:
        return self.home / "dist"

    @property
    def outputs(self) -> tuple[Path, ...]:
        return (self.build, self.staging, self.dist)

    @property
    def workspace(self) -> Workspace:
        return Workspace(
            root=self.root,
            home=self.home,
            outputs=self.outputs,
            private=self.private,
            shims=self.private / "prefix/bin",
            scratch=self.scratch,
            operators=[operator.folder for operator in self.operators],
            sources=[one.source for op in self.operators for one in op.all_settings if one.source],
            packages=[path for operator in self.operators for path in operator.packages.values()],
            import_names=self.import_names,
        )


class Selection(NamedTuple):
    """The operators to build, and why for each one that the user did not name."""

    wanted: Mapping[str, str]
    named: frozenset[str]
    imported: frozenset[str]  # by ops_init.py, whatever happens


class Distribution(NamedTuple):
    version: str
    folder: Path

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])


class Python(NamedTuple):
    """The interpreter that the wheel is for."""

    executable: str
    version: str
    tag: str
    machine: str
    prefix: str
    base_prefix: str
    site: str
    include: str
    search_path: tuple[str, ...]
    frameworks: Mapping[str, Distribution]  # torch and torch_npu, where installed
    environment: str = ""  # its `versions`, if the wheel is for several

    @property
    def minor(self) -> str:
        return self.version.rpartition(".")[0]

    @property
    def markers(self) -> dict[str, str]:
        """Return what a requirement's marker may ask, where it differs from our own Python's."""
        return {
            "python_version": self.minor,
            "python_full_version": self.version,
            "platform_machine": self.machine,
            "extra": "",
        }

    @property
    def versions(self) -> str:
        """Name the versions that a build depends on, as in cp311-torch2.13."""
        frameworks = [f"{name}{found.minor}" for name, found in self.frameworks.items()]
        return "-".join([self.tag.split("-")[1], *frameworks])


class Toolkit(NamedTuple):
    home: Path
    version: str
    compiler: Path | None
    env: Mapping[str, str]
    label: str = ""  # such as cann9.0, if the wheel is for several


class Toolchain(NamedTuple):
    python: Python
    toolkit: Toolkit | None
    environment: Environment
    programs: Mapping[str, str]  # cmake, ninja, make, ccache, patchelf, cc, c++: those found
    compiler: str  # the host compiler's own version line
    key: Mapping[str, str]  # the declared inputs that every build has

    @property
    def env(self) -> Mapping[str, str]:
        return self.environment.variables

    @property
    def roots(self) -> Roots:
        return self.environment.roots

    def with_variables(self, variables: Mapping[str, str]) -> "Toolchain":
        """Return it with further variables in its environment, and in its key."""
        if not variables:
            return self
        environment = Environment({**self.env, **variables}, self.roots, self.python.executable)
        hashes = {f"${name}": environment.hash_text(text) for name, text in variables.items()}
        return self._replace(environment=environment, key={**self.key, **hashes})

    @property
    def name(self) -> str:
        """Name what sets it apart in the wheel, as in cp311-torch2.13-cann9.0; "" if nothing."""
        labels = [self.python.environment, self.toolkit.label if self.toolkit else ""]
        return "-".join(filter(None, labels))

    @property
    def arch_dir(self) -> str:
        return f"{self.python.machine}-linux"

    @property
    def sites(self) -> list[str]:
        """List the folders whose packages lie beside amct_ops once it is installed."""
        beside = (str(found.folder.parent) for found in self.python.frameworks.values())
        return list(dict.fromkeys([self.python.site, *beside]))


class Target(NamedTuple):
    """What one variant of the wheel is built for, and with."""

    soc: Soc
    toolchain: Toolchain


class BuildInfo(NamedTuple):
    """What an operator's build learnt, beside its files. It is the value of its result."""

    libraries: Sequence[str] = ()  # the names of all that the build made, shipped or not
    aliases: Mapping[str, str] = {}  # for a libx.so that ships as libx.so.1, that name
    unused_defines: Sequence[str] = ()  # the user's definitions that CMake never read
    linked_from: Sequence[str] = ()  # the tree's folders that its libraries' RUNPATHs named
    limited_apis: Mapping[str, str] = {}  # by library, the Python in its Py_LIMITED_API
    skipped_kernel: str = ""  # a file of Ascend C that a target lists, and CMake does not compile
    is_native: bool = False  # it was compiled for this machine's processor, as by -march=native
    rule_outputs: Sequence[str] = ()  # the paths from the tree that its rules declare, in packages


Status = Literal["to build", "built", "current", "cached", "skipped", "failed"]


class Job(NamedTuple):
    """One operator for one SOC. Its status is what is planned, then what happened."""

    operator: Operator
    soc: Soc
    toolchain: Toolchain  # that all jobs for its SOC and environment share
    own_toolchain: Toolchain  # the same, with the variables that only this build gets
    folder: Path
    status: Status
    reason: str = ""
    defines: Mapping[str, str] = {}
    key: Mapping[str, str] = {}  # of its action
    result: ActionResult | None = None
    cache: Literal["local", "team"] | None = None  # that has its result, if its status is cached
    seconds: float = 0.0  # that it took in this run
    last_seconds: float = 0.0  # that its last clean build took
    error: Error | None = None
    steps: Mapping[str, int] = {}  # how many "ran", and came from the "local" or the "team" cache

    @property
    def variant(self) -> str:
        return variant_name(self.soc, self.toolchain)

    @property
    def label(self) -> str:
        return f"{self.operator.name} ({self.variant})"

    @property
    def log(self) -> Path:
        return self.folder / LOG

    @property
    def info(self) -> BuildInfo:
        return BuildInfo(*self.result.value) if self.result else BuildInfo()

    @property
    def owner(self) -> Owner:
        operator, soc = self.operator, self.soc
        names = [soc.chip, soc.chip.lower(), soc.name, soc.arch, soc.arch.removeprefix("dav-")]
        packages = list(operator.packages.values())
        has_source = bool(operator.settings.source)
        return Owner(operator.name, operator.folder, packages, names, has_source)


def variant_name(soc: Soc, toolchain: Toolchain) -> str:
    """Name the folder for one SOC and one environment, in build/ and in the wheel."""
    return f"{soc.name}-{toolchain.name}" if toolchain.name else soc.name


class Declared(NamedTuple):
    """What the tree's setup.py says about the wheel's files, by their names in it."""

    names: Collection[str] = ()  # that it would ship
    excluded: Collection[str] = ()  # explicitly
    added: Mapping[str, Path] = {}  # that it adds to staging/, or changes
    # For a root project, whose setup.py builds nothing here:
    others: Mapping[str, str] = {}  # scripts, data files and extensions; words for them by patterns
    command_classes: Sequence[str] = ()
    failure: str = ""  # why nothing is known
    where: str = ""  # the file that declares all this


class Metadata(NamedTuple):
    core: CoreMetadata
    files: Mapping[str, bytes]  # the others of the .dist-info folder
    declared: Declared = Declared()
    tag: str = ""  # of the project's own wheel, if its back end made one

    @property
    def name(self) -> str:
        return underscored(self.core.get("Name"))

    @property
    def version(self) -> str:
        return self.core.get("Version")


class Member(NamedTuple):
    """One file of the wheel."""

    name: str
    content: Path | bytes
    digest: str
    size: int
    executable: bool = False
    binary: Binary | None = None
    operator: str = ""
    origin: str = ""  # where users would look for it
    is_built: bool = False  # a build made it, in the tree or not

    @classmethod
    def of(cls, name: str, data: bytes) -> "Member":
        return cls(name, data, hashlib.sha256(data).hexdigest(), len(data))

    @property
    def path(self) -> Path:
        """Return the path of a member that is a file, as every binary is."""
        assert isinstance(self.content, Path)
        return self.content

    @property
    def is_for_installer(self) -> bool:
        """Tell whether it is metadata, a script or other data that pip installs elsewhere."""
        return self.name.partition("/")[0].endswith((".dist-info", ".data"))

    @property
    def is_host_code(self) -> bool:
        binary = self.binary
        return bool(binary and binary.machine != DEVICE and not _AI_CPU_FOLDER.search(self.name))


class Finding(NamedTuple):
    severity: Literal["error", "warning"]
    code: str
    message: str
    where: str = ""
    fix: str = ""


class Variant(NamedTuple):
    """All that the wheel holds for one SOC and one environment."""

    soc: Soc
    toolchain: Toolchain
    folder: str  # of the wheel, that holds its packages; "." is the root
    jobs: tuple[Job, ...]
    members: tuple[Member, ...]
    debug_parts: tuple[Member, ...] = ()  # what was stripped from its libraries
    findings: tuple[Finding, ...] = ()  # on what it lacks
    init: Path | None = None  # the tree's `__init__.py`, if setup.py has changed it
    other_archs: Sequence[str] = ()  # of a project that chooses among its device code itself


class Contents(NamedTuple):
    """A wheel before it is written."""

    metadata: Metadata
    tag: str
    package: str
    members: tuple[Member, ...]
    manifest: Manifest
    installers: Mapping[str, Path] = {}
    debug_parts: tuple[Member, ...] = ()
    warnings: tuple[Finding, ...] = ()

    @property
    def stem(self) -> str:
        return f"{self.metadata.name}-{self.metadata.version}"

    @property
    def file_name(self) -> str:
        return f"{self.stem}-{self.tag}.whl"


class Wheel(NamedTuple):
    path: Path
    sha256: str
    size: int
    contents: Contents
    installers: tuple[Path, ...]
    debug_archive: Path | None = None
    removed: tuple[Path, ...] = ()  # the older wheels that it took the place of


class Outcome(NamedTuple):
    socs: tuple[Soc, ...] = ()
    jobs: tuple[Job, ...] = ()
    findings: tuple[Finding, ...] = ()
    wheel: Wheel | None = None
    errors: tuple[Error, ...] = ()


class Note(NamedTuple):
    text: str


class Planned(NamedTuple):
    jobs: tuple[Job, ...]


class Progress(NamedTuple):
    job: Job
    phase: Literal["configuring", "compiling", "done"]


Report = Callable[[Note | Planned | Progress], None]
