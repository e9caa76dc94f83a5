"""Choose a precompiled header for each object that is about to be compiled.

One that is in the cache is always used. Making one takes as long as two compiles, so it is done
only where that pays: for more sources than can be compiled in two rounds, or for a source that is
being edited.
"""

import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...cache.processes import COMPILE
from ...cache.watch import Watch
from ...model import Facts, Job, Note
from ...system import files, logs, process
from ...system.safe_paths import cmake_safe
from .. import file_api, path_maps
from ..configure import Options
from ..rules import is_host_compiler
from ..runner import Runner, Workspace
from . import headers, rules
from .commands import Compile, compiles_against_torch
from .headers import Header, Recipe
from .includes import Includes, beginnings

_log = logging.getLogger(__name__)

_FOLDER = ".headers"
_ROOM = 1 << 30  # a header with all of torch has about 600 MB
_ROUNDS = 2
_SOURCE_ENDINGS = (".cpp", ".cc", ".cxx")
# Failures that the header may have caused. It does not hold the state of `#pragma GCC diagnostic`.
_SUSPECT = re.compile(rb"\bPCH\b|precompiled header|internal compiler error|\[-Werror")


class Offer(NamedTuple):
    command: Compile
    includes: Includes
    facts: Facts  # of the header
    places: frozenset[str]  # where nothing may be, or it would hide a part of the header

    def held(self, watch: Watch) -> bool:
        """Whether it was still right when the compiler ran: the build may have written headers."""
        is_hidden = any(path in watch.old_states or os.path.lexists(path) for path in self.places)
        return not is_hidden and self.includes in beginnings(self.command.source, self.command)

    def add_looks(self, watch: Watch) -> None:
        """Let the step count as if it had looked in those places itself."""
        for step in list(watch.activities):
            kind, _, rest = step.partition(" ")
            if kind == COMPILE and self.command.output.endswith(rest.partition(" ")[0]):
                watch.add_misses(step, self.places)


def may_have_failed_by(offers: Sequence[Offer], done: process.Logged) -> bool:
    return bool(offers and done.code and logs.search(done, _SUSPECT))


class Precompiler:
    """The headers of one run, which its jobs share."""

    def __init__(self, jobs: Sequence[Job], runner: Runner, budget: int) -> None:
        self._runner = runner
        self._budget = budget
        self._is_one_operator = len({job.operator.name for job in jobs}) == 1
        self._to_come = {job.folder: job for job in jobs}  # whose flags are not known yet
        self._foreseen: dict[str, Counter[Includes]] = {}  # by operator
        self._guessed: set[Includes] = set()
        self._wanted: set[Recipe] = set()
        self._known: dict[Recipe, Header | None] = {}
        self._choosing = threading.Lock()

    def offer(self, space: Workspace, options: Options, *, is_continued: bool) -> list[Offer]:
        """Amend the rules of a configured project."""
        job = space.job
        compiler = self._compiler(space)
        commands = list(_to_compile(space, options, compiler)) if compiler else []
        is_wanted = self._runner.context.settings.precompile and options.precompiles
        choices: dict[Compile, list[Recipe]] = {}
        if is_wanted and not self._runner.compiles_elsewhere(job):
            for command in commands:
                runs = beginnings(command.source, command)
                choices[command] = [Recipe.of(job, compiler, command.flags, run) for run in runs]
        with self._choosing:
            self._to_come.pop(job.folder, None)
            chosen = self._choose(choices, space, is_edit=is_continued and self._is_one_operator)

        offers = []
        additions: dict[str, rules.Addition | None] = {c.output: None for c in commands}
        for command, recipe in chosen.items():
            header = self._obtain(recipe, space)
            if header and (offer := _offer_of(header, recipe, command)):
                path = cmake_safe(header.lay_out(job.folder / _FOLDER))
                additions[command.output] = rules.Addition(path, command.has_debug_information)
                offers.append(offer)
        rules.amend(space.build_dir, options.generator, additions)
        return offers

    def _compiler(self, space: Workspace) -> str:
        """The C++ compiler, if its objects are known to be the same with a precompiled header."""
        toolchain = space.job.toolchain
        compiler = file_api.read_project(space.build_dir).compilers.get("CXX")
        if not compiler or compiler.family != "GNU" or not is_host_compiler(compiler, toolchain):
            return ""
        digests = self._runner.context.caches.digests
        return compiler.path if path_maps.knows_flag(compiler, toolchain, digests) else ""

    def _choose(
        self, choices: dict[Compile, list[Recipe]], space: Workspace, *, is_edit: bool
    ) -> dict[Compile, Recipe]:
        users = Counter(recipe for recipes in choices.values() for recipe in recipes)
        sources = sum(map(bool, choices.values()))
        chosen = {}
        for command, recipes in choices.items():
            recipe = next((recipe for recipe in recipes if self._is_at_hand(recipe, space)), None)
            if not recipe and self._runner.context.caches.store.has_room(_ROOM):
                worth_making = (
                    recipe
                    for recipe in recipes
                    if (is_edit and users[recipe] == sources)
                    or self._is_in_demand(recipe, users[recipe], command)
                )
                recipe = next(worth_making, None)
            if recipe:
                self._wanted.add(recipe)
                chosen[command] = recipe
            elif recipes:
                _log.debug(f"{command.source}: too few sources need a precompiled header")
        return chosen

    def _is_at_hand(self, recipe: Recipe, space: Workspace) -> bool:
        may_look = recipe not in self._wanted and not self._runner.context.clean
        if may_look and (entry := headers.find_entry(recipe, space, self._runner)):
            self._known[recipe] = headers.header_in(entry)
            self._wanted.add(recipe)
        return recipe in self._wanted

    def _is_in_demand(self, recipe: Recipe, users: int, command: Compile) -> bool:
        enough = _ROUNDS * self._budget
        if users > enough:
            return True
        # The other jobs may turn out to have other flags, so this is guessed only once.
        if recipe.includes in self._guessed:
            return False
        for job in self._to_come.values():
            name = job.operator.name
            if name not in self._foreseen:
                runs = (run for path in _sources_of(job) for run in beginnings(path, command))
                self._foreseen[name] = Counter(runs)
            users += self._foreseen[name][recipe.includes]
            if users > enough:
                self._guessed.add(recipe.includes)
                return True
        return False

    def _obtain(self, recipe: Recipe, space: Workspace) -> Header | None:
        runner = self._runner
        with runner.waiting_for(recipe):
            if recipe not in self._known:
                self._known[recipe] = None
                runner.context.report(Note("precompiling torch's headers, for later builds too"))
                headers.make_entry(recipe, space, runner)
                if entry := headers.find_entry(recipe, space, runner):
                    self._known[recipe] = headers.header_in(entry)
        return self._known[recipe]


def _to_compile(space: Workspace, options: Options, compiler: str) -> Iterator[Compile]:
    """Those that could take a header. An object that is out of date has been removed by now."""
    build_dir = space.build_dir
    for command in compiles_against_torch(build_dir, compiler):
        if (build_dir / command.output).exists():
            continue
        if rules.has_plain_rules(build_dir, options.generator, compiler, command.output):
            yield command


def _offer_of(header: Header, recipe: Recipe, command: Compile) -> Offer | None:
    places = frozenset(path for top in command.other_folders for path in header.places_in(top))
    if hiding := next(filter(os.path.lexists, places), None):
        _log.debug(f"{command.source}: no precompiled header, as {hiding} hides a part of it")
        return None
    _log.debug(f"{command.source}: has {', '.join(recipe.includes)} precompiled")
    return Offer(command, recipe.includes, header.facts, places)


def _sources_of(job: Job) -> Iterator[str]:
    paths = files.walk_sources(job.operator.folder)
    return (path for path in paths if path.endswith(_SOURCE_ENDINGS))
