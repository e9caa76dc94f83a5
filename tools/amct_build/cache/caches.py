"""All that one run keeps for the next, in one object. The values in model.py hold none of it."""

import contextlib

from ..model import Note, Report, Toolchain, Tree
from ..settings import Settings
from .digests import DigestCache
from .generated import GeneratedFiles
from .inputs import Observer
from .store import Store
from .tracer import Tracer


class Caches:
    def __init__(
        self, tree: Tree, settings: Settings, report: Report, *, clean: bool = False
    ) -> None:
        def explain(problem: str) -> None:
            report(Note(f"builds cannot be watched here, so none is kept or continued: {problem}"))

        self.tree = tree
        self.store = Store(settings.cache_dir, settings.cache_size)
        self.digests = DigestCache(tree.digest_cache, self.store.digests_file, forget=clean)
        self.generated = GeneratedFiles(tree, self.digests)
        self.tracer = Tracer(tree.private / "tracer", explain)
        self._observers: dict[tuple[str, bool], Observer] = {}

    def save(self) -> None:
        """Failing to is no error: the next run only takes longer."""
        with contextlib.suppress(OSError):
            self.digests.save()
            if self.store.has_grown:
                self.digests.share(self.tree.home)

    def forget_tree(self) -> None:
        """Have the tree's files looked up again, since a build or a restore has changed some."""
        for observer in self._observers.values():
            observer.forget_tree()

    def observer(self, toolchain: Toolchain) -> Observer:
        """An environment has one for builds with the toolkit, and one for builds without."""
        kind = (toolchain.python.executable, toolchain.toolkit is not None)
        if kind not in self._observers:
            self._observers[kind] = Observer(
                self.tree, toolchain.roots, toolchain.env, self.digests, self.generated
            )
        return self._observers[kind]
