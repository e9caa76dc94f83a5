"""Turn what a build read into the facts that its result depends on."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..model import Job
from ..system import files
from .paths import absolute, cmake_safe

UNSETTLED = "changed while it was being built"


class Watch:
    """The facts of one build, gathered path by path."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.observer = job.toolchain.observer
        self.root = self.observer.roots["tree"]
        self.facts: set[str] = set()
        self.uncacheable_reason = (
            "" if job.operator.settings.cache else "its op.toml says cache = false"
        )
        # Texts in which a path may be spelt out, and so stay the same when the tree moves.
        self.literals = [*job.defines.values()]
        # Whether configuring compiled something, and so may have read any header.
        self.trial_compiles = False
        self._own_build = str(job.operator.folder / "build")
        self._ancestors: set[str] = set()

    def add(self, kind: str, path: str) -> None:
        """Watch a path that the build may have read or written. `<op>/build` is for writing."""
        if not files.is_inside(path, self._own_build):
            self.facts.update(self.facts_of(kind, path))

    def is_near(self, folder: str) -> bool:
        """Whether a folder is the user's, and near enough the tree to be watched to any depth."""
        if self.observer.is_installed(folder) or files.is_inside(self.root, folder):
            return False
        return files.is_inside(folder, os.path.dirname(self.root).rstrip("/"))

    def add_operator(self) -> None:
        """Watch all of the operator, its Python files included."""
        operator = self.job.operator
        for folder in (operator.folder, operator.source or operator.folder):
            self.add("folder", str(folder))

    def add_named(self, words: Iterable[str], starts: Sequence[str]) -> None:
        """Watch each word that is the path of a file, or of a folder or a pattern near the tree."""
        for path in {absolute(word, start) for word in words if word for start in starts}:
            folder, name = os.path.split(path)
            if os.path.isfile(path):
                self.add("file", path)
            elif os.path.isdir(path) and self.is_near(path):
                self.add("folder", path)
            elif "*" in name and (folder == self.root or self.is_near(folder)):
                self.add_matches(path)

    def add_matches(self, pattern: str) -> None:
        self.add("glob", pattern)
        for path in self.observer.matches(self.observer.subject(pattern)):
            self.add("file", path)

    def add_search(self, folder: str) -> None:
        """Watch a folder in which something was looked for, and may yet appear."""
        if self.is_near(folder) and folder != str(self.job.operator.folder):
            self.add("glob", f"{folder}/**/*")
        elif not self.observer.is_installed(folder):
            for place in ("", "/lib", "/lib64", "/include"):
                self.add("names", folder + place)

    def facts_of(self, kind: str, path: str) -> list[str]:
        if files.is_inside(path, self.observer.roots["build"]):
            ours = files.is_inside(path, self.job.folder) or "/.ops_build/" in path
            if ours or kind != "file":
                return []
        subject = self.observer.subject(path)
        if subject != path or self.observer.is_installed(path):
            return [f"{kind}:{subject}"]
        # A neighbour of the tree may have been reached from it, and would then move with it.
        ancestor = os.path.commonpath([path, self.root])
        if ancestor == "/":
            return [f"{kind}:{path}"]
        self._ancestors.add(ancestor)
        moved = f"{kind}:{{tree}}/{os.path.relpath(path, self.root)}"
        return [moved, f"{kind}:{path}"] if any(ancestor in t for t in self.literals) else [moved]

    def add_variable(self, name: str) -> None:
        self.facts.add(f"env:{name}")
        if name != "PATH":
            self.literals.append(self.job.toolchain.env.get(name, ""))

    def add_program(self, name: str) -> None:
        if not re.fullmatch(r"python3?", name):  # those are the target interpreter
            self.facts.add(f"program:{name}")

    def distrust(self, reason: str) -> None:
        self.uncacheable_reason = self.uncacheable_reason or reason

    def places(self, made: Iterable[Path]) -> list[str]:
        """The facts that tie a result to each folder whose path it holds."""
        places = {f"{{{name}}}": root for name, root in self.observer.roots.items()}
        places |= {f"{{tree}}/{os.path.relpath(p, self.root)}": p for p in self._ancestors}
        needles = {os.fsencode(cmake_safe(root)): subject for subject, root in places.items()}
        overlap = max(map(len, needles))
        held: set[str] = set()
        for path in made:
            with path.open("rb") as stream:
                tail = b""
                for chunk in files.chunks(stream):
                    window, tail = tail + chunk, chunk[-overlap:]
                    held.update(subject for needle, subject in needles.items() if needle in window)
        return [f"place:{subject}" for subject in sorted(held)]

    def observe(self, started_ns: int) -> dict[str, str]:
        """Each fact with its value. One that moved during the run can never hold again."""
        own = self.facts - self.job.key.keys()
        values = {fact: self.observer[fact] for fact in sorted(own)}
        now_ns = self.job.log.stat().st_ctime_ns + 60 * 10**9  # later times are another clock's
        for fact in self.facts | self.job.key.keys():
            if any(started_ns < moment < now_ns for moment in self._change_times(fact)):
                values[fact] = UNSETTLED
        return values

    def _change_times(self, fact: str) -> Iterable[int]:
        kind, _, subject = fact.partition(":")
        if kind in ("file", "folder", "names"):
            paths = [self.observer.expand(subject)]
            if kind == "folder" and os.path.isdir(paths[0]):
                paths = list(self.observer.walk(os.path.normpath(paths[0]), hidden=True))
            for path in paths:
                if os.path.exists(path):
                    yield os.stat(path).st_ctime_ns
