"""Look each step of one attempt up when it starts, and keep it when it ends."""

import contextlib
import functools
import logging
import os
import shlex
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...action import LOG, RESULT_FOLDER, Action, ActionResult, Input, Inputs, Kind
from ...roots import TEMPORARY, Roots
from ...system import files
from ...system.digests import Digests
from ...tracing import log
from ...tracing.areas import Area, Areas, is_installed
from ...tracing.fingerprints import Fingerprints
from ...tracing.follow import Witness
from ...tracing.infer_step import NotAStepError, infer_effects
from ...tracing.outputs import state_now
from ...tracing.steps import Step
from ...tracing.trace import Trace
from .. import results
from ..relocation import locations_held, relocate, with_movable_texts
from . import outputs, streams
from .index import Index
from .key import key_of, variables_set_by_build, with_temporary_roots
from .outputs import Output

if TYPE_CHECKING:
    from ..action_cache import ActionCache

_log = logging.getLogger(__name__)


class _Value(NamedTuple):
    """The value of a step's result."""

    outputs: list[Output]
    printed: streams.Printed
    programs: list[str]  # the user's files that it ran
    spellings: list[tuple[str, str]]  # of the roots where it ran


class Keeper:
    """It is the `StepKeeper` of tracing/follow.py. Its methods are called from many threads."""

    def __init__(self, action: Action, cache: "ActionCache", trace: Trace) -> None:
        assert action.folder
        assert cache.launcher
        self._action = action
        self._cache = cache
        self._trace = trace
        self._job_server = cache.launcher.inherited_pipe
        self._build_log = os.path.realpath(action.folder / LOG)
        self._fingerprints = fingerprints = cache.fingerprints(action.environment)
        self._areas = Areas(
            cache.workspace, action.environment, [action.folder], cache.store.folder, Area.USER
        )
        key = cache.full_key({"the steps of": action.name})
        self._local_index = Index(cache.store, key, fingerprints)
        self._team_index = Index(cache.team, key, fingerprints) if cache.team else None
        self._sources: list[str] = []  # of each step: ran, local or team
        self._common_inputs: dict[str, Inputs] = {}  # the last that were read, by their digest

    @functools.cached_property
    def programs(self) -> Collection[str]:
        indexes = filter(None, (self._local_index, self._team_index))
        return {name for index in indexes for name in index.programs if not self._cache.clean}

    def stand_in(self, step: Step, witness: Witness) -> bool:
        with self._scratch(step, "runs") as folder:
            if self._trace.has_changed_installed:  # their fingerprints are taken once in a run
                raise NotAStepError("the build has changed an installed file")
            key, fingerprints = self._identify(step)
            if found := self._fetch(key, fingerprints, folder):
                result, source = found
                self._replay(step, result, fingerprints, witness)
                self._count(step, result, source)
                return True
        return False

    def keep(self, step: Step, seconds: float) -> bool:
        with self._scratch(step, "is not kept") as folder:
            key, fingerprints = self._identify(step)
            result = self._create(step, key, fingerprints, folder, seconds)
            stored = self._cache.store.add(result, link=True)
            if not stored:
                raise NotAStepError("an input changed meanwhile, or the cache has no room")
            if self._cache.team:
                self._cache.team.add(stored)
            self._count(step, result, "ran")
            return True
        return False

    def finish(self) -> Counter[str]:
        """Save the lists of steps. Return how many ran, and how many came from each cache."""
        if self._sources:
            with tempfile.TemporaryDirectory(dir=self._cache.workspace.scratch) as folder:
                for index in filter(None, (self._local_index, self._team_index)):
                    index.save(Path(folder))
        return Counter(self._sources)

    @contextlib.contextmanager
    def _scratch(self, step: Step, consequence: str) -> Iterator[Path]:
        """Yield the path for a folder, and turn a refusal or a failure into a line of the log."""
        folder = self._cache.workspace.scratch / f"step-{os.urandom(8).hex()}"
        try:
            yield folder
        except (NotAStepError, OSError) as problem:
            _log.debug(f"{self._describe(step)} {consequence}: {problem}")
        finally:
            with contextlib.suppress(OSError):
                files.remove(folder)

    def _describe(self, step: Step) -> str:
        """Name a step by its files. Its other arguments may be secret."""
        paths = [
            word for word in step.arguments[1:] if os.path.isfile(os.path.join(step.folder, word))
        ]
        names = map(os.path.basename, [step.program, *paths[:3]])
        return f"{self._action.name}: the step `{shlex.join(names)}`"

    def _count(self, step: Step, result: ActionResult, source: str) -> None:
        _log.debug(f"{self._describe(step)} {'is kept' if source == 'ran' else 'is cached'}")
        self._sources.append(source)
        self._local_index.add(result, step.program)
        if self._team_index and source != "local":
            self._team_index.add(result, step.program)

    def _identify(self, step: Step) -> tuple[Mapping[str, str], Fingerprints]:
        """Return a step's key, and fingerprints that see the files as they are at this moment."""

        def is_new(path: str) -> bool:
            return self._trace.old_states.get(path) == log.NOTHING or not os.path.lexists(path)

        streams.check_descriptors(step, self._job_server)
        action = self._action
        assert action.key_of_steps is not None
        environment = with_temporary_roots(step, action.environment, self._areas.temporary, is_new)
        key = self._cache.full_key(key_of(step, environment, action.key_of_steps))
        return key, self._fingerprints.afresh(environment)

    def _may_write(self, path: str, roots: Roots) -> bool:
        areas = self._trace.areas
        if roots.name_of(path).startswith(TEMPORARY):
            return True
        return (areas[path] is Area.OWN or areas.is_in_tree(path)) and "/.git/" not in f"{path}/"

    def _is_generated(self, path: str) -> bool:
        is_this_builds = self._trace.areas[path] is Area.OWN or path in self._trace.old_states
        return is_this_builds or bool(self._cache.generated.get(path))

    def _may_replace(self, path: str) -> bool:
        return self._is_generated(path) or not self._trace.areas.is_in_tree(path)

    def _create(
        self,
        step: Step,
        key: Mapping[str, str],
        fingerprints: Fingerprints,
        folder: Path,
        seconds: float,
    ) -> ActionResult:
        roots = fingerprints.roots
        may_write = functools.partial(self._may_write, roots=roots)
        effects = infer_effects(step, self._areas, fingerprints, self._cache.started_ns, may_write)
        printed = streams.record(step, self._build_log)
        described = outputs.describe(effects.outputs, roots, seconds)
        written = outputs.files_of(described, roots)
        text = "".join(text for _, text in printed)
        names = "\n".join(f"{output.path} {output.target}" for output in described)
        variables = {**fingerprints.environment.variables, **step.variables}
        outputs.check_nothing_private(
            written.values(), text + names, variables, self._trace.areas.is_in_tree
        )

        settings = filter(None, variables_set_by_build(step, fingerprints.environment).values())
        inputs = with_movable_texts(effects.inputs, self._is_generated, fingerprints)
        users, installed = relocate(inputs, [*step.arguments, *settings], fingerprints)
        fixed = [path for path in written.values() if not outputs.is_dependency_file(path)]
        users |= locations_held(fixed, users, fingerprints)
        ties = outputs.temporary_names_held(roots, fixed, roots.shorten_text(text) + names)
        ties += outputs.roots_in_names(described, roots)
        users |= {input: fingerprints[input] for input in ties}

        ran = [roots.shorten(path) for path in effects.programs if not is_installed(path, roots)]
        value = _Value(described, printed, sorted(ran), list(roots.spellings))
        tree = str(self._cache.workspace.root)
        result = ActionResult(folder / RESULT_FOLDER, key, {}, {}, value, tree, seconds=seconds)
        result = results.with_files(result, written, Digests())
        return results.with_inputs(result, users, installed, Digests())

    def _fetch(
        self, key: Mapping[str, str], fingerprints: Fingerprints, folder: Path
    ) -> tuple[ActionResult, str] | None:
        """Copy a result that fits into the folder. Also name the cache that had it."""
        store, team = self._cache.store, self._cache.team
        found = store.find(key, fingerprints)
        if copy := found and store.restore(found, folder, Digests()):
            return copy, "local"
        names = self._team_index.names_for(files.hash_value(key)) if self._team_index else []
        found = team.find(key, fingerprints, names) if team and names else None
        if team and found and (copy := team.download(found, folder)):
            store.add(copy)
            return copy, "team"
        return None

    def _replay(
        self, step: Step, result: ActionResult, fingerprints: Fingerprints, witness: Witness
    ) -> None:
        roots = fingerprints.roots
        value = _Value(*result.value)
        described = [Output(*row) for row in value.outputs]
        may_write = functools.partial(self._may_write, roots=roots)
        outputs.check_room(described, roots, may_write, self._may_replace)
        streams.check_can_print(step, value.printed, self._build_log)

        own = results.located(result.inputs, fingerprints)
        paths = [
            one
            for one in own
            if fingerprints.has_path(one) and not is_installed(one.subject, roots)
        ]
        programs = set(map(roots.expand, value.programs))
        accesses = [record for input in paths for record in _access(input, programs, step.pid)]
        # The records hold the files' states, which must be those that the result was checked for.
        if fingerprints.afresh(fingerprints.environment).changed(result.inputs):
            raise NotAStepError("an input changed meanwhile")
        others = {input: own[input] for input in own.keys() - paths}
        start = (log.STOOD_IN, step.pid, "", "")
        records = [start, *accesses, *outputs.changes(described, roots, step.pid)]
        witness(records, {**self._common_inputs_of(result), **others})

        old_roots = Roots({}, tuple((folder, name) for folder, name in value.spellings))
        outputs.put_in_place(result, described, roots, old_roots)
        with contextlib.suppress(OSError):  # its reader has gone
            streams.print_again(step, value.printed, lambda text: old_roots.moved_text(text, roots))

    def _common_inputs_of(self, result: ActionResult) -> Inputs:
        digest = result.digests.get(results.COMMON_INPUTS, "")
        known = self._common_inputs
        if digest not in known:
            known = {digest: results.located(results.common_inputs(result), self._fingerprints)}
            self._common_inputs = known
        return known[digest]


def _access(input: Input, programs: Collection[str], pid: str) -> Iterator[log.Record]:
    """Yield the record from which the build infers this input of a step."""
    kind, path = input
    state = state_now(path)
    if kind in (Kind.FILE, Kind.TEXT, Kind.GIT_INDEX):
        yield log.EXECUTE if path in programs else log.READ, pid, state, path
    elif kind is Kind.LISTING and state == "d":
        yield log.LIST, pid, "".join(f"{name}/" for name in os.listdir(path)), path
    elif state == "l":
        yield log.LINK, pid, os.readlink(path), path
    else:
        yield log.PROBE, pid, state, path
