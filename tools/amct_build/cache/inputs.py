"""Facts: what a kept result depends on, and how each one is looked up again.

A fact's name is `kind:subject`. A result is good while each of its facts has the value that it had.

    file:PATH      the file's content, and whether it is executable
    exists:PATH    whether it is absent, a file, a folder, or a link and to where
    names:PATH     the names in the folder
    made:PATH      the build wrote or removed this; see changes.py
    kernel:PATH    the content of a file in /sys, whose size and times mean nothing
    index:PATH     what git's index lists, which is all in it but a cache of file times
    named:PATH     the variables whose names stand in this script or program
    words:HASHES   the same, for the scripts and programs that the build itself made
    env:NAME       a variable, hashed because results are shared and it may hold a secret
    program:NAME   what PATH leads to
    prefixes:      the folders above those of PATH that hold CMake packages
    place:PATH     where a folder is, for a result that holds its path
    processor:     this machine's, for `-march=native`; `processor:features` leaves its model out
    day:           today's date, here and in UTC
    content:PATH   a file, or all files below a folder, with links followed
    glob:PATTERN   the paths that match
"""

import itertools
import json
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from ..model import Facts, Tree
from ..roots import Roots
from ..system import files, process
from . import changes, variables
from .digests import ABSENT, FOLDER, LINK_TO, DigestCache
from .generated import GeneratedFiles

UNSETTLED = "changed while it was being built"  # a value that no fact ever has again

_CMAKE_PACKAGE_FOLDERS = ("lib/cmake", "lib64/cmake", "share/cmake", "cmake")
_FEATURE_FIELDS = ("flags", "Features")  # of /proc/cpuinfo
_MODEL_FIELDS = ("model name", "CPU part")
_DESCRIPTIONS = {
    "env": "${}",
    "names": "the list of files in {}",
    "glob": "what matches {}",
    "place": "the place of {}",
    "define": "the definition of {}",
    "program": "the {} on PATH",
    "prefixes": "the set of CMake packages beside PATH",
    "processor": "the processor",
    "day": "the date",
}


class Observer:
    """Looks facts up, each once in a run."""

    def __init__(
        self,
        tree: Tree,
        roots: Roots,
        env: Mapping[str, str],
        digests: DigestCache,
        generated: GeneratedFiles,
    ) -> None:
        self.roots = roots
        self.digests = digests
        self.generated = generated
        self.changes_by_digest: dict[str, list[str]] = {}  # for groups of facts; see store.py
        self._env = env
        self._variable_names = files.hash_value([sorted(env), digests.digest(variables.__file__)])
        self._ours = {*map(str, tree.outputs), str(tree.root / "staging")}
        self._ours |= {str(operator.folder / "build") for operator in tree.operators}
        self._our_names: dict[str, set[str]] = {}  # the same, by the folders that hold them
        for folder, name in map(os.path.split, self._ours):
            self._our_names.setdefault(folder, set()).add(name)
        # acme, acme-1.0.dist-info or _acme_editable.pth
        self._own_wheel = re.compile(rf"_?({'|'.join(tree.import_names)})(-.*|_editable\..*)?")
        self._seen: dict[str, str] = {}
        self._by_path: dict[str, Callable[[str], str]] = {
            "file": self._file,
            "made": self._file,
            "kernel": _kernel_file,
            "exists": self._exists,
            "names": self._names,
            "index": self._git_index,
            "named": self._named,
            "place": self._place,
            "content": self._content,
        }
        self._by_name: dict[str, Callable[[str], str]] = {
            "glob": lambda pattern: files.hash_value([*map(roots.shorten, self.matches(pattern))]),
            "env": self._variable,
            "program": self._program,
            "prefixes": lambda _: self._prefixes(),
            "processor": _processor,
            "day": lambda _: time.strftime("%F ") + time.strftime("%F", time.gmtime()),
            "words": lambda hashes: self._settings(variables.among_hashed(hashes, env)),
        }

    def __getitem__(self, fact: str) -> str:
        if fact not in self._seen:
            self._seen[fact] = self.look_up(fact)
        return self._seen[fact]

    def look_up(self, fact: str) -> str:
        """A fact's value at this moment."""
        kind, _, subject = fact.partition(":")
        if kind in self._by_path:
            path = self.roots.expand(subject)
            return self._by_path[kind](os.path.normpath(path) if "/.." in path else path)
        return self._by_name[kind](subject)

    def forget_tree(self) -> None:
        self._seen = {fact: value for fact, value in self._seen.items() if "{tree}" not in fact}

    def changed(self, facts: Facts) -> list[str]:
        """The facts that no longer hold."""
        seen = self._seen
        causes = []
        made = {}
        # In their own order, which is by folder: the kernel then finds each path faster.
        for fact, value in facts.items():
            if fact not in seen:
                seen[fact] = self.look_up(fact)
            if seen[fact] == value:
                continue
            if fact.startswith(changes.MADE):
                made[fact] = changes.Change.of(value)
            else:
                causes += self._causes(fact, value, seen[fact])
        return [*causes, *changes.unmet(made, seen, self._is_generated)]

    def _is_generated(self, fact: str) -> bool:
        return bool(self.generated.get(self._path_of(fact)))

    def _path_of(self, fact: str) -> str:
        return os.path.normpath(self.roots.expand(fact.partition(":")[2]))

    def _causes(self, fact: str, old: str, new: str) -> list[str]:
        kind = fact.partition(":")[0]
        if kind == "names" and old.startswith("[") and self._is_listed_as(old, self._path_of(fact)):
            return []
        if kind in ("named", "words"):
            settings = set(old.split()) ^ set(new.split())
            return sorted({f"env:{setting.partition('=')[0]}" for setting in settings})
        return [fact]

    def listing_in_tree(
        self,
        folder: str,
        names: Collection[str],
        operator: str,
        *,
        changed: Collection[str],
        generated: Collection[str],
    ) -> str:
        """Give the value of a `names` fact for a folder that the operator may write into.

        The `changed` names have facts of their own. A file that another build of the operator adds
        later does not count, since a fresh clone lacks it. The `generated` ones were seen, and do.
        """
        digest = self.listing_value(folder, set(names).difference(changed))
        return json.dumps([digest, operator, sorted(changed), sorted(generated)])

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
        return bool(self.listing_value(folder, names) == digest)

    def state_value(self, state: str) -> str:
        """The value of an `exists` fact, from the state that the tracer logged."""
        if state.startswith("l"):
            return LINK_TO + self.roots.shorten_text(state[1:])
        return {"-": ABSENT, "d": FOLDER, "f": "file", "x": "program"}.get(state[:1], "other")

    def listing_value(self, folder: str, names: Iterable[str]) -> str:
        """The value of a `names` fact."""
        listed = set(itertools.filterfalse(files.is_leftover, names))
        listed -= self._our_names.get(folder, set())
        if folder.endswith("-packages"):  # installing the wheel must not make it stale
            listed = set(itertools.filterfalse(self._own_wheel.fullmatch, listed))
        return files.hash_value(sorted(listed))

    def matches(self, pattern: str) -> list[str]:
        """The paths that a pattern matches; `**` stands for any depth."""
        import glob

        root = pattern[: pattern.find("}") + 1] if pattern.startswith("{") else ""
        found = glob.glob(
            glob.escape(self.roots.expand(root)) + pattern[len(root) :], recursive=True
        )
        ours = (*(f"{folder}/" for folder in self._ours),)
        return sorted(p for p in found if not f"{p}/".startswith(ours) and "__pycache__" not in p)

    def _file(self, path: str) -> str:
        found = self.digests.fingerprint(path)
        return self.roots.shorten_text(found) if found.startswith(LINK_TO) else found

    def _exists(self, path: str) -> str:
        try:
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                return self.state_value(f"l{os.readlink(path)}")
        except OSError:
            return ABSENT
        if stat.S_ISREG(mode):
            return self.state_value("x" if mode & stat.S_IXUSR else "f")
        return self.state_value("d" if stat.S_ISDIR(mode) else "o")

    def _names(self, folder: str) -> str:
        try:
            return self.listing_value(folder, os.listdir(folder))
        except OSError:
            return ABSENT

    def _git_index(self, path: str) -> str:
        def ask_git() -> str:
            command = ["git", f"--git-dir={os.path.dirname(path)}", "ls-files", "--stage", "-v"]
            done = process.capture(command, self._env, Path("/"))
            return digest if done.code else files.hash_value(done.output.hex())

        digest = self._file(path)
        return str(self.digests.answer(["git index", digest], ask_git))

    def _named(self, path: str) -> str:
        is_toolkits = self.roots.is_in_toolkit(path)
        content = self._file(path)

        def holds(name: str) -> bool:
            # A compiler has a hundred megabytes, so a new variable must not search for all again.
            question = f"{name} in {content}"
            return bool(self.digests.answer(question, lambda: variables.is_in_program(name, path)))

        def find_names() -> list[str]:
            if text := variables.read_text(path):
                return variables.named_in(text, self._env, is_toolkits=is_toolkits)
            return sorted(filter(holds, variables.for_programs(self._env)))

        question = ["named", content, self._variable_names, is_toolkits]
        return self._settings(self.digests.answer(question, find_names))

    def _settings(self, names: Iterable[str]) -> str:
        return " ".join(f"{name}={self[f'env:{name}']}" for name in names)

    def _place(self, path: str) -> str:
        name = self.roots.name_of(path)
        if self.roots.folders.get(name) != path:
            return path
        return "\n".join(folder for folder, other in self.roots.spellings if other == name)

    def _content(self, folder: str) -> str:
        if not os.path.isdir(folder):
            return self.digests.digest(folder)

        def skip(entry: os.DirEntry[str]) -> bool:
            if entry.name.startswith("."):
                return entry.is_dir()
            return files.is_leftover(entry.name) or entry.path in self._ours

        paths = files.walk(folder, skip)
        return files.hash_value([(p[len(folder) :], self.digests.digest(p)) for p in paths])

    def _variable(self, name: str) -> str:
        if name not in self._env:
            return ABSENT
        return files.hash_value(self.roots.shorten_text(self._env[name]))

    def _program(self, name: str) -> str:
        for folder in os.get_exec_path(self._env):
            path = f"{folder}/{name}"
            if os.access(path, os.X_OK):
                return self.roots.shorten(f"{os.path.realpath(folder)}/{name}")
        return ABSENT

    def _prefixes(self) -> str:
        prefixes = [folder.removesuffix("/bin") for folder in os.get_exec_path(self._env)]
        holding = [
            self.roots.shorten(os.path.realpath(f"{prefix}/{inner}"))
            for prefix in prefixes
            for inner in _CMAKE_PACKAGE_FOLDERS
            if os.path.isdir(f"{prefix}/{inner}")
        ]
        return files.hash_value(list(dict.fromkeys(holding)))


def differences(old: Facts, new: Facts) -> list[str]:
    return [fact for fact in {**new, **old} if old.get(fact) != new.get(fact)]


def describe(changes: Sequence[str]) -> str:
    """Why a result is out of date, in a user's words."""
    kind, _, subject = changes[0].partition(":")
    subject = subject.removeprefix("{tree}/").replace("{tree}", "the tree")
    more = f" (and {len(changes) - 1} more)" if len(changes) > 1 else ""
    return f"{_DESCRIPTIONS.get(kind, '{}').format(subject or kind)} changed{more}"


def _processor(part: str) -> str:
    fields = _FEATURE_FIELDS if part == "features" else (*_FEATURE_FIELDS, *_MODEL_FIELDS)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return files.hash_value(sorted({line for line in lines if line.startswith(fields)}))


def _kernel_file(path: str) -> str:
    try:
        return files.hash_file(path)
    except OSError:
        return ABSENT
