"""Define the action: a piece of work whose result is kept while its inputs stay the same.

An operator's build is an action. So are compiler detection, a precompiled header, reading the
metadata, and the slow parts of the audit. They know the cache and the tracer only as a `Sandbox`.
"""

import enum
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from .roots import Roots
from .system import files
from .system.process import Command, Logged

# In an action's folder:
RESULT_FOLDER = ".result"  # its last result
LOG = "build.log"  # all that its commands printed
FIRST_LOG = "build.first.log"  # the same for the attempts before, if it had to run again
MARKER = ".ops_build"  # tells `clean` that the folder is ours


class Kind(str, enum.Enum):
    """What an input observes. `tracing/fingerprints.py` has a function for each kind."""

    # The subject is a path.
    FILE = "file"  # its content and whether it is executable, with no link followed
    TEXT = "text"  # the same for a generated text, in which the roots count by their names
    EXISTS = "exists"  # whether it is absent, a file, a folder, or a link and to where
    LISTING = "listing"  # the names in a folder
    PACKAGES = "packages"  # the same for site-packages; tracing/packages.py says which names count
    CONTENT = "content"  # a file, or all files below a folder, with links followed
    SIGNATURE = "signature"  # its size, times and inode, for a file that is too large to hash
    CHANGE = "change"  # the action wrote or removed it; see tracing/changes.py
    KERNEL_FILE = "kernel file"  # a file in /sys, whose size and times mean nothing
    GIT_INDEX = "git index"  # what git's index lists, without its cache of file times
    VARIABLES_IN = "variables in"  # the variables whose names stand in this script or program
    LOCATION = "location"  # where a folder is, for a result that holds its path

    # The subject is not a path.
    GLOB = "glob"  # the paths that match a pattern
    VARIABLE = "variable"  # its value, hashed because it may be secret
    VARIABLES_AMONG = "variables among"  # as VARIABLES_IN, for the hashed words of generated files
    PROGRAM = "program"  # what PATH leads to for this name
    LIBRARY = "library"  # what the loader's cache has for this name
    CMAKE_PREFIXES = "cmake prefixes"  # the folders above those of PATH that hold CMake packages
    PROCESSOR = "processor"  # its model and features; the subject "features" leaves the model out
    DAY = "day"  # today's date, here and in UTC


class Input(NamedTuple):
    """One thing that a result depends on, such as `Input(Kind.FILE, "/a/a.c")`."""

    kind: Kind
    subject: str = ""


# Each input with its fingerprint: a text that changes when the input does.
Inputs = Mapping[Input, str]


class Environment:
    """The variables that commands run with, and the folders that differ between machines."""

    def __init__(self, variables: Mapping[str, str], roots: Roots, python: str) -> None:
        self.variables = variables
        self.roots = roots
        self.python = python  # the interpreter that `python` and `python3` run

    def hash_text(self, text: str) -> str:
        """Hash a text that may be secret, so that the hash is the same in any checkout."""
        return files.hash_value(self.roots.shorten_text(text))


NO_ENVIRONMENT = Environment({}, Roots.of({}), sys.executable)


class Workspace(NamedTuple):
    """The folders of a tree, as far as the cache and the tracer need to know them."""

    root: Path
    home: Path  # holds the outputs
    outputs: Sequence[Path]  # build/, staging/ and dist/
    private: Path  # for the tool's own records
    shims: Path  # is first on a command's PATH
    scratch: Path
    operators: Sequence[Path]
    sources: Sequence[Path]  # the operators' CMake roots
    packages: Sequence[Path]
    import_names: Sequence[str]  # the wheel's top-level packages


class Owner(NamedTuple):
    """The operator and the SOC for which an action may write into the tree."""

    operator: str
    folder: Path
    packages: Sequence[Path]
    soc_names: Sequence[str]  # the words by which a file's name may say that it is for this SOC
    builds_another_folder: bool  # its `source` is elsewhere, so its outputs are too


class Keep(enum.Enum):
    """Where an action's result is kept."""

    SHARED = enum.auto()  # in its folder, in the store for other checkouts, and in a team's cache
    LOCAL = enum.auto()  # in its folder only
    STORE_ONLY = enum.auto()  # it is too large to copy, so it is used where it lies in the store


class Outputs(NamedTuple):
    """What an action returns."""

    files: Mapping[str, Path | bytes] = {}  # by the names that they get in the result
    value: Any = None  # anything that JSON can hold
    uncacheable_reason: str = ""


class Action(NamedTuple):
    """A piece of work. An action with no folder runs no command, and returns only a value."""

    name: str  # for messages
    key: Mapping[str, str]  # the declared inputs, by a user's words; the cache adds the tool's hash
    run: Callable[["Sandbox"], Outputs]
    folder: Path | None = None
    environment: Environment = NO_ENVIRONMENT
    keep: Keep = Keep.LOCAL
    owner: Owner | None = None
    uncacheable_reason: str = ""  # if there is one, the action runs untraced
    arguments: Sequence[str] = ()  # texts in which the user may have given it absolute paths
    own_folders: Sequence[Path] = ()  # further folders that hold its work, and no input
    key_of_steps: Mapping[str, str] | None = None  # if given, its slow commands are kept too


class ActionResult(NamedTuple):
    """An action's outputs, and the inputs that must be unchanged for them to be used again."""

    folder: Path
    key: Mapping[str, str]
    inputs: Inputs  # on the user's files; those on installed files lie in one of its files
    digests: Mapping[str, str]  # of its files, by their names
    value: Any = None
    tree: str = ""  # the root of the checkout that it was made in
    uncacheable_reason: str = ""
    seconds: float = 0.0
    is_local: bool = False  # it holds for this checkout only, and stays out of the store
    executables: Sequence[str] = ()  # of its files, whose modes a copied store may lose
    tree_changes: Mapping[str, str] = {}  # by each path from the tree, the task that changed it
    has_tree_files: bool = False  # whether it can repeat those changes

    def path(self, name: str) -> Path:
        return self.folder / "files" / name

    def names(self, part: str) -> list[str]:
        """List the files below the folder `part`, named from there."""
        return [name[len(part) + 1 :] for name in self.digests if name.startswith(f"{part}/")]


class Phase(enum.Enum):
    """What a command does, which tells an incremental build when it must run again."""

    CONFIGURE = "configure"  # if what it read has changed, the next build is clean
    BUILD = "build"  # Make or Ninja; each command that it starts is a task of its own
    INSTALL = "install"  # it runs every time


class Observed(NamedTuple):
    """What an action's commands did. All paths are absolute. Untraced, only `written` is known."""

    written: Collection[str] = ()  # outside its folder: changed, or taken over from an older build
    read: Collection[str] = ()  # opened before any change
    queried: Collection[str] = ()  # read or asked about before any change; no installed file
    absent: Collection[str] = ()  # probed for, and not there
    listed: Collection[str] = ()  # folders
    modified: Collection[str] = ()  # changed at any time, even if they are gone now
    scripts: Mapping[str, str] = {}  # the texts of the user's scripts that were read
    inputs: Mapping[Input, str] = {}  # inferred and declared so far
    variables: Collection[str] = ()  # the names of those among the inputs


class SafeRebuild(Exception):
    """An action raises this to be run again from an empty folder, with further work-arounds."""

    def __init__(self, reason: str, workarounds: Collection[str]) -> None:
        self.reason = reason
        self.workarounds = workarounds


class Actions(Protocol):
    """What code needs in order to use actions."""

    def require(self, action: Action) -> ActionResult:
        """Return an action's result. Inside another action, its inputs become that one's."""

    def digest(self, path: Path | str) -> str:
        """Return a file's SHA-256. The file is hashed again only if its signature has changed."""


class Sandbox(Actions, Protocol):
    """All that a running action knows of tracing and caching."""

    @property
    def is_traced(self) -> bool:
        """Tell whether the commands' file accesses are recorded."""

    @property
    def is_incremental(self) -> bool:
        """Tell whether the folder holds an earlier build, with its stale outputs removed.

        If not, the folder starts empty.
        """

    @property
    def workarounds(self) -> Collection[str]:
        """Return those that `SafeRebuild` asked for, in this run or an earlier one."""

    def run(
        self,
        command: Command,
        cwd: Path,
        variables: Mapping[str, str] = {},
        phase: Phase = Phase.CONFIGURE,
    ) -> Logged:
        """Run a command within the job budget. All that it reads becomes an input."""

    def has_result(self, action: Action) -> bool:
        """Tell whether `require` would return without running the action."""

    def declare_input(self, input: Input) -> None:
        """Add an input that Python reads itself. Call this before reading it."""

    def declare_outputs(self, rules: Collection[set[str]]) -> None:
        """Name each rule's outputs in the tree. Those of earlier builds may then be removed."""

    def observe(self) -> Observed:
        """Return what the commands did. No command may run after this."""


def cached_call(actions: Actions, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function as an action, and return its value as JSON gives it back.

    The function may use nothing but its arguments. A `Path` among them stands for its content.
    """

    def describe_arguments() -> str:
        return repr([actions.digest(a) if isinstance(a, Path) else a for a in arguments])

    def run(sandbox: Sandbox) -> Outputs:
        value = function(*arguments)
        has_changed = describe_arguments() != key["the arguments"]
        return Outputs(value=value, uncacheable_reason="a file changed" if has_changed else "")

    name = f"{function.__module__}.{function.__qualname__}"
    assert "<" not in name, "a lambda or an inner function can use more than its arguments"
    key = {"the function": name, "the arguments": describe_arguments(), "Python": sys.version}
    return actions.require(Action(name, key, run)).value
