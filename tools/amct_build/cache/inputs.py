"""Facts: named observations of the machine, on which a kept result depends.

A fact's name is `kind:subject`, as in `file:{tree}/a/kernel.cpp`. A result is good for as long as
each of its facts is seen again with the same value. Subjects start from named roots, so a result
is as good in another checkout.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ..system import files
from .digests import ABSENT, FOLDER, DigestCache

Facts = Mapping[str, str]

_SYSTEM = re.compile(r"/(usr/(local/)?)?(include|lib\w*|s?bin|share|etc|proc|sys|dev)(/|$)")
_VOLATILE_VARIABLES = {"_", "OLDPWD", "PWD", "SHLVL"}
_DESCRIPTIONS = {
    "env": "${}",
    "names": "the list of files in {}",
    "glob": "what matches {}",
    "module": "the Python package {}",
    "place": "the place of {}",
    "define": "the definition of {}",
}


class Observer:
    """Looks facts up, each once in a run."""

    def __init__(
        self,
        roots: Mapping[str, str],
        outputs: Sequence[Path],
        env: Mapping[str, str],
        search_path: Sequence[str],
        digest_cache: DigestCache,
    ) -> None:
        self.roots = roots
        self.digest_cache = digest_cache
        self._outputs = [str(folder) for folder in outputs]
        self._env = env
        self._search_path = search_path
        self._deepest_first = sorted(roots.items(), key=lambda root: -len(root[1]))
        self._seen: dict[str, str] = {}
        self._kinds: dict[str, Callable[[str], str]] = {
            "file": lambda subject: digest_cache.digest(self.expand(subject)),
            "exists": self._exists,
            "names": self._names,
            "folder": self._folder,
            "glob": self._glob,
            "env": self._variable,
            "program": self._program,
            "module": self._module,
            "place": lambda subject: os.path.normpath(self.expand(subject)),
            "processor": lambda subject: _processor(),
        }

    def __getitem__(self, fact: str) -> str:
        if fact not in self._seen:
            kind, _, subject = fact.partition(":")
            self._seen[fact] = self._kinds[kind](subject) if kind in self._kinds else ABSENT
        return self._seen[fact]

    def changed(self, facts: Facts) -> list[str]:
        # An operator that includes torch has 5,000 facts, most of them seen for the one before.
        seen, digest, expand = self._seen, self.digest_cache.digest, self.expand
        for fact in facts.keys() - seen.keys():
            seen[fact] = digest(expand(fact[5:])) if fact.startswith("file:") else self[fact]
        return [fact for fact, value in facts.items() if seen[fact] != value]

    def subject(self, path: str) -> str:
        """An absolute path, from the nearest root if it lies in one."""
        for name, root in self._deepest_first:
            if path.startswith(root) and path[len(root) : len(root) + 1] in ("", "/"):
                return f"{{{name}}}{path[len(root) :]}"
        return path

    def expand(self, subject: str) -> str:
        if subject[:1] != "{":
            return subject
        name, _, rest = subject[1:].partition("}")
        return self.roots.get(name, "/nonexistent") + rest

    def portable(self, text: str) -> str:
        """Text that may hold paths anywhere, with the roots in it replaced by their names."""
        for name, root in self._deepest_first:
            if root in text:
                text = re.sub(re.escape(root) + r"(?![\w.-])", f"{{{name}}}", text)
        return text

    def local(self, text: str) -> str:
        """The reverse of `portable`."""
        return re.sub(r"\{(\w+)\}", lambda found: self.roots.get(found[1], found[0]), text)

    def is_output(self, path: str) -> bool:
        return any(files.is_inside(path, folder) for folder in self._outputs)

    def is_installed(self, path: str) -> bool:
        """Whether a path belongs to the system, Python or the toolkit, not to the user's work."""
        subject = self.subject(path)
        return not subject.startswith("{tree}") if subject != path else bool(_SYSTEM.match(path))

    def walk(self, folder: str, *, hidden: bool = False) -> Iterator[str]:
        """The user's files below `folder`: no litter, and nothing that a build wrote."""

        def skip(entry: os.DirEntry[str]) -> bool:
            if hidden and entry.name.startswith("."):
                return entry.is_dir()
            return self._is_noise(entry)

        return files.walk(folder, skip)

    def _is_noise(self, entry: os.DirEntry[str]) -> bool:
        if files.is_litter(entry.name) or entry.path in self._outputs:
            return True
        if entry.name != "build":
            return False
        parent = os.path.dirname(entry.path)  # <op>/build is what the script built in
        in_tree = os.path.dirname(parent) == self.roots["tree"]
        return in_tree and os.path.isfile(f"{parent}/CMakeLists.txt")

    def _exists(self, subject: str) -> str:
        path = self.expand(subject)
        return FOLDER if os.path.isdir(path) else "file" if os.path.exists(path) else ABSENT

    def _names(self, subject: str) -> str:
        try:
            with os.scandir(os.path.normpath(self.expand(subject))) as scan:
                names = [e.name for e in scan if not (self._is_noise(e) or is_passive(e.name))]
        except OSError:
            return ABSENT
        return files.hash_value(sorted(names))

    def _folder(self, subject: str) -> str:
        folder = os.path.normpath(self.expand(subject))
        if not os.path.isdir(folder):
            return self.digest_cache.digest(folder)
        paths = self.walk(folder, hidden=True)
        return files.hash_value(
            [(path[len(folder) :], self.digest_cache.digest(path)) for path in paths]
        )

    def _glob(self, subject: str) -> str:
        return files.hash_value([self.subject(path) for path in self.matches(subject)])

    def matches(self, subject: str) -> list[str]:
        """The paths that a pattern matches; `**` stands for any depth."""
        import glob

        root = subject[: subject.find("}") + 1] if subject.startswith("{") else ""
        found = glob.glob(glob.escape(self.expand(root)) + subject[len(root) :], recursive=True)
        return sorted(p for p in found if not self.is_output(p) and "__pycache__" not in p)

    def _variable(self, name: str) -> str:
        # Hashed, because entries are shared and a variable may hold a secret.
        if name == "*":
            names = sorted(self._env.keys() - _VOLATILE_VARIABLES)
            return files.hash_value([(other, self._variable(other)) for other in names])
        return files.hash_value(self.portable(self._env[name])) if name in self._env else ABSENT

    def _program(self, name: str) -> str:
        path = shutil.which(name, path=self._env.get("PATH"))
        return self.digest_cache.digest(path) if path else ABSENT

    def _module(self, name: str) -> str:
        for folder in self._search_path:
            for path in (f"{folder}/{name}/__init__.py", f"{folder}/{name}.py"):
                if os.path.isfile(path):
                    releases = [n for n in os.listdir(folder) if n.lower().startswith(f"{name}-")]
                    content = self.digest_cache.digest(path)
                    if not releases and path.endswith("__init__.py"):
                        content = self._folder(os.path.dirname(path))
                    return files.hash_value([self.subject(path), content, sorted(releases)])
        return ABSENT


def is_passive(name: str) -> bool:
    """Whether no compiler would read this file, so that it counts only once a build names it."""
    return name.endswith((".py", ".pyi", ".md")) or name == "py.typed"


def differences(old: Facts, new: Facts) -> list[str]:
    return [fact for fact in {**new, **old} if old.get(fact) != new.get(fact)]


def describe(changes: Sequence[str]) -> str:
    """Why a result is out of date, in a user's words."""
    kind, _, subject = changes[0].partition(":")
    subject = subject.removeprefix("{tree}/").replace("{tree}", "the tree")
    more = f" (and {len(changes) - 1} more)" if len(changes) > 1 else ""
    return f"{_DESCRIPTIONS.get(kind, '{}').format(subject or kind)} changed{more}"


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    keys = ("model name", "flags", "CPU part", "Features")
    return files.hash_value(sorted({line for line in lines if line.startswith(keys)}))
