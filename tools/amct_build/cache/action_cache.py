"""Look an action up, run it if need be, and keep its result."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..action import RESULT_FOLDER, Action, ActionResult, Environment, Keep, Owner, Workspace
from ..generated import GeneratedFiles
from ..system import files
from ..system.digests import Digests
from ..system.jobserver import Launcher
from ..tracing.fingerprints import Fingerprints
from ..tracing.tracer import Tracer
from . import results, team
from .restore import repeat_tree_changes
from .store import Store
from .values import Values

if TYPE_CHECKING:
    from .attempt import Attempt, Mode

_log = logging.getLogger(__name__)

_TOOL = Path(__file__).resolve().parents[1]


class Lookup(NamedTuple):
    status: Literal["current", "cached", "to build"]
    result: ActionResult | None = None
    reason: str = ""  # why the folder's last result does not fit; "" if there is none
    last: ActionResult | None = None  # that result

    @property
    def cache(self) -> Literal["local", "team"] | None:
        """Name the cache that has the result, unless it is the folder's last."""
        if not self.result or self.status != "cached":
            return None
        return "team" if self.result.folder == team.FOLDER else "local"


class ActionCache:
    """The cache for one run in one tree. With `clean`, it uses no result of an earlier run."""

    def __init__(
        self,
        workspace: Workspace,
        store: Store,
        say: Callable[[str], None],
        *,
        team_store: team.TeamStore | None = None,
        launcher: Launcher | None = None,
        started_ns: int = 0,
        clean: bool = False,
    ) -> None:
        """Open the cache. `started_ns` is when the run began, by the file system's clock."""
        self.workspace = workspace
        self.store = store
        self.team = team_store
        self.launcher = launcher
        self.started_ns = started_ns
        self.clean = clean
        self._say = say
        self._digests_file = workspace.private / "digests"
        self.digests = Digests() if clean else Digests(self._digests_file, store.digests_file)
        self.generated = GeneratedFiles(workspace, self.digests)
        self.tracer = Tracer(workspace.private / "tracer", self, self._say_untraceable)
        self.attempts: dict[Path, Attempt] = {}  # the last of this run in each folder
        self._tool = _hash_tool(self.digests)
        self._values = Values(workspace.private / "values", self._tool, forget=clean)
        self._fingerprints: dict[Environment, Fingerprints] = {}
        self._locks: dict[Path | None, threading.Lock] = {}
        self._held: dict[Path, ActionResult | None] = {}

    def run(self, action: Action, mode: Mode | None = None) -> ActionResult:
        """Return an action's result. Run the action unless a kept result fits.

        With a `mode`, run it in any case: `plan.py` has looked each job up before it is started.
        """
        if mode is None and (result := self.find(action)):
            return result

        attempt = self._attempt(action, mode)  # incremental if that is safe, else clean
        while mode := attempt.mode_for_rerun():  # a safe build, or an untraced one
            self._say(attempt.explain_rerun(mode))
            attempt = self._attempt(action, mode)

        if isinstance(attempt.outcome, Exception):
            self._keep_folder(attempt, None)  # the next build need not repeat what succeeded
            raise attempt.outcome

        inputs = attempt.inputs()  # traced, inherited and declared
        result = results.create(attempt, attempt.outcome, inputs)
        return self._keep(attempt, result)

    def require(self, action: Action) -> ActionResult:
        """Call `run`. Of several threads that need one action, only the first runs it."""
        if not action.folder:
            return self.run(action)
        with self._locks.setdefault(action.folder, threading.Lock()):
            return self.run(action)

    def digest(self, path: Path | str) -> str:
        return self.digests.digest(path)

    def find(self, action: Action) -> ActionResult | None:
        """Return a kept result that fits the action, with its files in place."""
        fingerprints = self.fingerprints(action.environment)
        if not action.folder:
            return self._values.find(action.key, fingerprints)
        if self.clean and action.folder not in self.attempts:
            return None
        if action.keep is Keep.STORE_ONLY:
            return self.store.lend(self.full_key(action.key), fingerprints)
        found = self.look_up(action.key, action.folder, action.environment, action.keep).result
        return found and self.restore(found, action.folder, action.environment, action.owner)

    def look_up(
        self, key: Mapping[str, str], folder: Path, environment: Environment, keep: Keep
    ) -> Lookup:
        """Check the folder's last result, then the store, then the team's. Change nothing."""
        key = self.full_key(key)
        fingerprints = self.fingerprints(environment)
        last = results.load(folder / RESULT_FOLDER, key)
        if last:
            reason = results.why_unusable(last, key, fingerprints)
        else:
            reason = "ops_build changed" if results.is_saved_in(folder / RESULT_FOLDER) else ""
        if last and not reason:
            return Lookup("current", last, "", last)
        stored = self.store.find(key, fingerprints) if keep is not Keep.LOCAL else None
        if not stored and keep is Keep.SHARED and self.team and not self.clean:
            stored = self.team.find(key, fingerprints)
        return Lookup("cached" if stored else "to build", stored, reason, last)

    def restore(
        self, result: ActionResult, folder: Path, environment: Environment, owner: Owner | None
    ) -> ActionResult | None:
        """Copy a result into the folder, and repeat its changes to the tree. None if damaged."""
        is_current = result.folder == folder / RESULT_FOLDER
        if self.team and result.folder == team.FOLDER:
            if copy := self.team.download(result, folder):
                self.store.add(copy)
        else:
            copy = result if is_current else self.store.restore(result, folder, self.digests)
        if copy and owner and copy.tree_changes:
            fingerprints = self.fingerprints(environment)
            if repeat_tree_changes(copy, owner, fingerprints, is_current=is_current):
                self.forget_tree()
        return copy

    def commit(self) -> None:
        """Save the results that wrote into the tree. Call this once no two builds can conflict."""
        for folder, result in self._held.items():
            self._save(self.attempts[folder], result)
        self._held.clear()

    def discard(self, folder: Path) -> None:
        """Forget a build that conflicted with another, and will not run again."""
        self._held.pop(folder, None)

    def close(self) -> None:
        """Save what speeds up the next run. A failure to do so is no error."""
        with contextlib.suppress(OSError):
            self.digests.save(self._digests_file)
            self._values.save()
            if self.store.has_grown:
                self.digests.save_installed(self.store.digests_file, self.workspace.home)
        if self.team:
            self.team.finish_uploads()

    def full_key(self, key: Mapping[str, str]) -> dict[str, str]:
        return {results.TOOL: self._tool, **key}

    def fingerprints(self, environment: Environment) -> Fingerprints:
        if environment not in self._fingerprints:
            new = Fingerprints(self.workspace, environment, self.digests, self.generated, self)
            self._fingerprints.setdefault(environment, new)
        return self._fingerprints[environment]

    def forget_tree(self) -> None:
        for fingerprints in list(self._fingerprints.values()):
            fingerprints.forget_tree()

    def _attempt(self, action: Action, mode: Mode | None) -> Attempt:
        from .attempt import Attempt, Mode  # a build with no change needs none of its modules

        mode = mode or Mode()
        before = self.attempts.get(action.folder) if action.folder and mode.reason else None
        attempt = Attempt(action, self, mode, before)
        if action.folder:
            self.attempts[action.folder] = attempt
            self.discard(action.folder)
        attempt.execute()
        if attempt.written or action.own_folders:
            self.forget_tree()
        return attempt

    def _keep(self, attempt: Attempt, result: ActionResult) -> ActionResult:
        """Keep a new result where its action wants it, and return it as it lies there."""
        action = attempt.action
        if result.uncacheable_reason:
            _log.debug(f"{action.name}: is not cached, as {result.uncacheable_reason}")
        if not action.folder:
            self._values.add(result)
        elif action.keep is Keep.STORE_ONLY:
            return self.store.move_in(result, action.folder, self.digests)
        else:
            self._keep_folder(attempt, result)
        return result

    def _keep_folder(self, attempt: Attempt, result: ActionResult | None) -> None:
        """Save now, unless the build wrote into the tree and so may conflict with another."""
        action = attempt.action
        if action.folder and action.owner and attempt.written:
            self._held[action.folder] = result
        else:
            self._save(attempt, result)

    def _save(self, attempt: Attempt, result: ActionResult | None) -> None:
        attempt.save_state()
        attempt.forget_inputs()
        if result:
            results.save(result)
        if result and attempt.action.keep is Keep.SHARED:
            self.store.add(result)
            if self.team:
                self.team.add(result)

    def _say_untraceable(self, problem: str) -> None:
        self._say(f"builds cannot be traced here, so none is cached or incremental: {problem}")


def _hash_tool(digests: Digests) -> str:
    """Hash all of the tool's files. `_bundled` holds operators, which are traced like any."""

    def skip(entry: os.DirEntry[str]) -> bool:
        return entry.name == "_bundled" or files.is_leftover(entry.name)

    start = len(str(_TOOL))
    paths = files.walk(_TOOL, skip)
    return files.hash_value([(path[start:], digests.digest(path)) for path in paths])
