"""Turn what a build read into the facts that its result depends on."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ... import files
from ...model import Job
from .paths import plain

UNSETTLED = "changed while it was being built"


class Watch:
    """The facts of one build, gathered path by path."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.observer = job.toolchain.observer
        self.root = self.observer.roots["tree"]
        self.facts: set[str] = set()
        self.doubt = "" if job.operator.settings.cache else "its op.toml says cache = false"
        # Texts in which a path may be spelt out, and so stay the same when the tree moves.
        self.literals = [*job.defines.values()]
        self._own_build = str(job.operator.folder / "build")
        self._ancestors: set[str] = set()

    def add(self, kind: str, path: str) -> None:
        self.facts.update(self.facts_of(kind, path))

    def facts_of(self, kind: str, path: str) -> list[str]:
        if files.is_inside(path, self._own_build) or files.is_inside(
            path, self.observer.roots["build"]
        ):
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
        self.doubt = self.doubt or reason

    def add_places(self, made: Iterable[Path]) -> None:
        """Tie the result to each folder whose path it holds."""
        places = {f"{{{name}}}": root for name, root in self.observer.roots.items()}
        places |= {f"{{tree}}/{os.path.relpath(p, self.root)}": p for p in self._ancestors}
        needles = {os.fsencode(plain(root)): subject for subject, root in places.items()}
        overlap = max(map(len, needles))
        for path in made:
            with path.open("rb") as stream:
                tail = b""
                for chunk in files.chunks(stream):
                    window, tail = tail + chunk, chunk[-overlap:]
                    self.facts.update(
                        f"place:{s}" for needle, s in needles.items() if needle in window
                    )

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
