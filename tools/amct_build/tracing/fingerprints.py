"""Take the present fingerprint of any input, and find the inputs of a result that have changed."""

import functools
import glob
import itertools
import json
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from ..action import (
    Action,
    Actions,
    Environment,
    Input,
    Inputs,
    Kind,
    Outputs,
    Sandbox,
    Workspace,
    cached_call,
)
from ..generated import GeneratedFiles
from ..system import files, loader_cache, process
from ..system.digests import ABSENT, FOLDER, LINK_TO, Digests, signature_of
from ..system.scripts import read_text
from . import changes, variables

MODIFIED_DURING_BUILD = "modified during the build"  # no input ever has this fingerprint again

_CMAKE_PACKAGE_FOLDERS = ("lib/cmake", "lib64/cmake", "share/cmake", "cmake")
_HOW_IT_WAS_MADE = re.compile(r"^(command|prompt) = .*", re.MULTILINE)  # in pyvenv.cfg
_FEATURE_FIELDS = ("flags", "Features")  # of /proc/cpuinfo
_MODEL_FIELDS = ("model name", "CPU part")
# How messages name an input. For any other kind, they give its subject.
_DESCRIPTIONS = {
    Kind.LISTING: "the list of files in {}",
    Kind.PACKAGES: "the list of packages in {}",
    Kind.LOCATION: "the location of {}",
    Kind.GLOB: "what matches {}",
    Kind.VARIABLE: "${}",
    Kind.PROGRAM: "the {} on PATH",
    Kind.LIBRARY: "the system's {}",
    Kind.CMAKE_PREFIXES: "the set of CMake packages beside PATH",
    Kind.PROCESSOR: "the processor",
    Kind.DAY: "the date",
}


def describe(input: Input) -> str:
    """Name an input in a user's words."""
    subject = (
        input.subject.removeprefix("{tree}/").replace("{tree}/", "/").replace("{tree}", "the tree")
    )
    return _DESCRIPTIONS.get(input.kind, "{}").format(subject)


def variables_of(inputs: Inputs) -> set[str]:
    """Return the names of the variables that are among the inputs."""
    names = {input.subject for input in inputs if input.kind is Kind.VARIABLE}
    for input, fingerprint in inputs.items():
        if input.kind in (Kind.VARIABLES_IN, Kind.VARIABLES_AMONG):
            names.update(setting.partition("=")[0] for setting in fingerprint.split())
    return names


class Fingerprints:
    """The inputs' fingerprints in one environment. `fingerprints[input]` takes each only once."""

    def __init__(
        self,
        workspace: Workspace,
        environment: Environment,
        digests: Digests,
        generated: GeneratedFiles,
        actions: Actions,
    ) -> None:
        self.workspace = workspace
        self.environment = environment
        self.roots = environment.roots
        self.digests = digests
        self.generated = generated
        self.actions = actions
        self.lasting = self  # for installed files, which no build is expected to change
        self.changed_by_group: dict[str, list[Input]] = {}  # see cache/results.py
        self._env = environment.variables
        venv = self.roots.folders.get("venv")
        self._environment_folders = (venv, f"{venv}/bin") if venv else ()
        self._known: dict[Input, str] = {}
        self._ours = {*map(str, workspace.outputs), str(workspace.root / "staging")}
        self._ours |= {str(folder / "build") for folder in workspace.operators}
        self._our_names: dict[str, set[str]] = {}  # the same, by the folders that hold them
        for folder, name in map(os.path.split, self._ours):
            self._our_names.setdefault(folder, set()).add(name)
        # acme, acme-1.0.dist-info or _acme_editable.pth
        self._own_wheel = re.compile(rf"_?({'|'.join(workspace.import_names)})(-.*|_editable\..*)?")
        self._of_path: dict[Kind, Callable[[str], str]] = {
            Kind.FILE: self._file,
            Kind.TEXT: self._text,
            Kind.EXISTS: self._exists,
            Kind.LISTING: self._listing,
            Kind.PACKAGES: self._packages,
            Kind.CONTENT: self._content,
            Kind.SIGNATURE: signature_of,
            Kind.CHANGE: self._file,
            Kind.KERNEL_FILE: _kernel_file,
            Kind.GIT_INDEX: self._git_index,
            Kind.VARIABLES_IN: self._variables_in,
            Kind.LOCATION: self._location,
        }
        self._of_name: dict[Kind, Callable[[str], str]] = {
            Kind.GLOB: self._glob,
            Kind.VARIABLE: self._variable,
            Kind.VARIABLES_AMONG: self._variables_among,
            Kind.PROGRAM: self._program,
            Kind.LIBRARY: self._library,
            Kind.CMAKE_PREFIXES: self._cmake_prefixes,
            Kind.PROCESSOR: _processor,
            Kind.DAY: _day,
        }

    def __getitem__(self, input: Input) -> str:
        known = self._known
        if input not in known:
            known[input] = self.take(input)
        return known[input]

    def take(self, input: Input) -> str:
        """Return an input's fingerprint at this moment."""
        if input.kind in self._of_path:
            return self._of_path[input.kind](self.path_of(input))
        return self._of_name[input.kind](input.subject)

    def afresh(self, environment: Environment) -> "Fingerprints":
        """Return fingerprints that have taken none yet, for a look in the middle of a build."""
        fresh = Fingerprints(
            self.workspace, environment, self.digests, self.generated, self.actions
        )
        fresh.lasting = self.lasting
        return fresh

    def has_path(self, input: Input) -> bool:
        return input.kind in self._of_path

    def path_of(self, input: Input) -> str:
        """Return the absolute path for a subject such as `{tree}/../x.h` or `~/.gitconfig`."""
        if input.subject.startswith("~"):
            return self._env.get("HOME", "/nonexistent") + input.subject[1:]
        path = self.roots.expand(input.subject)
        return os.path.normpath(path) if "/.." in path else path

    def forget_tree(self) -> None:
        """Have the tree's files looked at again, after a build or a restore has changed some."""
        starts = ("{tree}", str(self.workspace.root))
        known = dict(self._known)  # another thread may be adding to it
        self._known = {one: known[one] for one in known if not one.subject.startswith(starts)}

    def changed(self, inputs: Inputs) -> list[Input]:
        """Return the inputs that no longer have these fingerprints."""
        causes = []
        tree_changes = {}
        # In their own order, which is by folder: the kernel then finds each path faster.
        for input, old in inputs.items():
            new = self[input]
            if new == old:
                continue
            if input.kind is Kind.CHANGE:
                tree_changes[input] = changes.Change.of(old)
            else:
                causes += self._causes(input, old, new)
        states = {input: self[input] for input in tree_changes}
        return [*causes, *changes.unmet(tree_changes, states, self._is_generated)]

    def of_state(self, state: str) -> str:
        """Return the fingerprint of an EXISTS input, from the state that the tracer logged."""
        if state.startswith("l"):
            return LINK_TO + self.roots.shorten_text(state[1:])
        return {"-": ABSENT, "d": FOLDER, "f": "file", "x": "program"}.get(state[:1], "other")

    def of_names(self, folder: str, names: Iterable[str]) -> str:
        """Return the fingerprint of a LISTING input, from the names that were seen."""
        if folder.endswith("-packages"):
            return files.hash_value(self.of_packages(names))
        listed = set(itertools.filterfalse(files.is_leftover, names))
        return files.hash_value(sorted(listed - self._our_names.get(folder, set())))

    def of_packages(self, names: Iterable[str]) -> str:
        """Return the fingerprint of a PACKAGES input. Installing our wheel must not change it."""
        others = itertools.filterfalse(self._own_wheel.fullmatch, names)
        return "/".join(sorted(itertools.filterfalse(files.is_leftover, others)))

    def of_names_in_tree(
        self,
        folder: str,
        names: Collection[str],
        operator: str,
        *,
        changed: Collection[str],
        generated: Collection[str],
    ) -> str:
        """Return the fingerprint of a LISTING input, in a folder that the operator may write into.

        The `changed` names are inputs of their own. A file that another build of the operator adds
        later does not count, since a fresh clone lacks it. The `generated` ones were seen, and do.
        """
        digest = self.of_names(folder, set(names).difference(changed))
        return json.dumps([digest, operator, sorted(changed), sorted(generated)])

    def matches(self, pattern: str) -> list[str]:
        """Return the paths that a pattern matches. `**` stands for any depth."""
        root = pattern[: pattern.find("}") + 1] if pattern.startswith("{") else ""
        absolute = glob.escape(self.roots.expand(root)) + pattern[len(root) :]
        found = glob.glob(absolute, recursive=True)
        ours = tuple(f"{folder}/" for folder in self._ours)
        return sorted(p for p in found if not f"{p}/".startswith(ours) and "__pycache__" not in p)

    def _is_generated(self, input: Input) -> bool:
        return bool(self.generated.get(self.path_of(input)))

    def _causes(self, input: Input, old: str, new: str) -> list[Input]:
        """Return what to blame for a new fingerprint, or nothing if it makes no difference."""
        if input.kind is Kind.LISTING and old.startswith("["):
            return [] if self._is_listed_as(old, self.path_of(input)) else [input]
        if input.kind in (Kind.VARIABLES_IN, Kind.VARIABLES_AMONG):
            settings = set(old.split()) ^ set(new.split())
            names = {setting.partition("=")[0] for setting in settings}
            return [Input(Kind.VARIABLE, name) for name in sorted(names)]
        return [input]

    def _is_listed_as(self, old: str, folder: str) -> bool:
        digest, operator, changed, generated = json.loads(old)
        try:
            names = set(os.listdir(folder)).difference(changed)
        except FileNotFoundError:
            names = set()
        except OSError:
            return False
        for name in names.difference(generated):
            row = self.generated.get(f"{folder}/{name}")
            if row and row.operator == operator:
                names.remove(name)
        return bool(self.of_names(folder, names) == digest)

    def _file(self, path: str) -> str:
        found = self.digests.fingerprint(path)
        folder = path.rpartition("/")[0]  # os.path.dirname is slow, and there are thousands
        if folder in self._environment_folders and not found.startswith(LINK_TO):
            # pyvenv.cfg and the first line of each script hold the environment's own path.
            text = read_text(path)
            if text and path.endswith("/pyvenv.cfg"):
                return self.environment.hash_text(_HOW_IT_WAS_MADE.sub("", text))
            if text.startswith("#!"):
                return f"{found.startswith('x')} {self.environment.hash_text(text)}"
        return self.roots.shorten_text(found) if found.startswith(LINK_TO) else found

    def _text(self, path: str) -> str:
        return f"{self._exists(path)} {self.environment.hash_text(read_text(path))}"

    def _exists(self, path: str) -> str:
        try:
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                return self.of_state(f"l{os.readlink(path)}")
        except OSError:
            return ABSENT
        if stat.S_ISREG(mode):
            return self.of_state("x" if mode & stat.S_IXUSR else "f")
        return self.of_state("d" if stat.S_ISDIR(mode) else "o")

    def _listing(self, folder: str) -> str:
        try:
            return self.of_names(folder, os.listdir(folder))
        except OSError:
            return ABSENT

    def _packages(self, folder: str) -> str:
        try:
            return self.of_packages(os.listdir(folder))
        except OSError:
            return ABSENT

    def _content(self, folder: str) -> str:
        if not os.path.isdir(folder):
            return self.digests.digest(folder)

        def skip(entry: os.DirEntry[str]) -> bool:
            if entry.name.startswith("."):
                return entry.is_dir()
            return files.is_leftover(entry.name) or entry.path in self._ours

        paths = files.walk(folder, skip)
        return files.hash_value([(p[len(folder) :], self.digests.digest(p)) for p in paths])

    def _git_index(self, path: str) -> str:
        digest = self._file(path)

        def list_index(sandbox: Sandbox) -> Outputs:
            command = ["git", f"--git-dir={os.path.dirname(path)}", "ls-files", "--stage", "-v"]
            done = process.capture(command, self._env, Path("/"))
            return Outputs(value=digest if done.code else files.hash_value(done.output.hex()))

        action = Action("listing git's index", {"git's index": digest}, list_index)
        return str(self.actions.require(action).value)

    def _variables_in(self, path: str) -> str:
        file, is_toolkits = Path(path), self.roots.is_in_toolkit(path)
        if not os.access(path, os.R_OK):
            return ""
        known = sorted(self._env)
        names = cached_call(self.actions, variables.named_in_script, file, known, is_toolkits)
        if names is None:
            # One by one: a compiler has 100 MB, so a new variable must not search for all again.
            names = [
                name
                for name in sorted(variables.for_programs(known))
                if cached_call(self.actions, variables.is_in_program, file, name)
            ]
        return self._settings(names)

    def _variables_among(self, hashes: str) -> str:
        return self._settings(variables.among_hashed(hashes, self._env))

    def _settings(self, names: Iterable[str]) -> str:
        return " ".join(f"{name}={self[Input(Kind.VARIABLE, name)]}" for name in names)

    def _variable(self, name: str) -> str:
        return self.environment.hash_text(self._env[name]) if name in self._env else ABSENT

    def _location(self, path: str) -> str:
        name = self.roots.name_of(path)
        if self.roots.folders.get(name) != path:
            return path
        return "\n".join(folder for folder, other in self.roots.spellings if other == name)

    def _glob(self, pattern: str) -> str:
        return files.hash_value(list(map(self.roots.shorten, self.matches(pattern))))

    def _program(self, name: str) -> str:
        for folder in os.get_exec_path(self._env):
            if os.access(f"{folder}/{name}", os.X_OK):
                return self.roots.shorten(f"{os.path.realpath(folder)}/{name}")
        return ABSENT

    @functools.cached_property
    def _system_libraries(self) -> Mapping[str, list[str]] | None:
        return loader_cache.read_entries()

    def _library(self, name: str) -> str:
        libraries = self.lasting._system_libraries
        if libraries is None:
            return self._file(loader_cache.PATH)
        return ", ".join(libraries.get(name, [ABSENT]))

    def _cmake_prefixes(self, _: str) -> str:
        prefixes = [folder.removesuffix("/bin") for folder in os.get_exec_path(self._env)]
        holding = [
            self.roots.shorten(os.path.realpath(f"{prefix}/{inner}"))
            for prefix in prefixes
            for inner in _CMAKE_PACKAGE_FOLDERS
            if os.path.isdir(f"{prefix}/{inner}")
        ]
        return files.hash_value(list(dict.fromkeys(holding)))


def _processor(part: str) -> str:
    fields = _FEATURE_FIELDS if part == "features" else (*_FEATURE_FIELDS, *_MODEL_FIELDS)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return files.hash_value(sorted({line for line in lines if line.startswith(fields)}))


def _day(_: str) -> str:
    return time.strftime("%F ") + time.strftime("%F", time.gmtime())


def _kernel_file(path: str) -> str:
    try:
        return files.hash_file(path)
    except OSError:
        return ABSENT
