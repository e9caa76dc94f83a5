"""Choose a precompiled header for each object that is about to be compiled.

One that is in the cache is always used. Making one takes as long as two compiles, so it is done
only where that pays: for more sources than can be compiled in two rounds, or for a source that is
being edited.
"""

import contextlib
import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...action import Input, Kind, SafeRebuild
from ...errors import CommandError
from ...model import Job
from ...system import files, logs
from ...system.safe_paths import cmake_safe
from .. import file_api, path_maps
from ..ccache import compiles_elsewhere
from ..context import WITHOUT_PCH, Build
from ..diagnose import FailedCommandError
from ..rules import is_host_compiler
from . import rules
from .commands import Compile, compiles_against_torch
from .headers import Header, PchKey, header_action, header_in
from .includes import Includes, beginnings

_log = logging.getLogger(__name__)

HEADER_SIZE = 1 << 30  # the room that the store must have; all of torch takes about 600 MB

_FOLDER = ".headers"
_ROUNDS = 2
_SOURCE_ENDINGS = (".cpp", ".cc", ".cxx")
# Failures that the header may have caused. It does not hold the state of `#pragma GCC diagnostic`.
_SUSPECT = re.compile(rb"\bPCH\b|precompiled header|internal compiler error|\[-Werror")


class PchUse(NamedTuple):
    """One compile, and the header that it is given."""

    command: Compile
    header: Header
    hiding_paths: frozenset[str]  # nothing may be there, or it would hide a part of the header


class Precompiler:
    """Shares the precompiled headers among the jobs of one run."""

    def __init__(
        self, jobs: Sequence[Job], budget: int, on_waiting: Callable[[], None], *, has_room: bool
    ) -> None:
        """Start with no header. Call `on_waiting` when a job waits for one that another makes."""
        self._budget = budget
        self._on_waiting = on_waiting
        self._has_room = has_room
        self._is_one_operator = len({job.operator.name for job in jobs}) == 1
        self._to_come = {job.folder: job for job in jobs}  # whose flags are not known yet
        self._foreseen: dict[str, Counter[Includes]] = {}  # by operator
        self._guessed: set[Includes] = set()
        self._wanted: set[PchKey] = set()
        self._turns: dict[PchKey, threading.Lock] = {}
        self._impossible: set[PchKey] = set()
        self._choosing = threading.Lock()

    @contextlib.contextmanager
    def applied_to(self, build: Build) -> Iterator[None]:
        """Put headers into a configured project's rules. Afterwards, check that they did fit."""
        uses = self._apply(build) if build.sandbox.is_traced else []
        misfit = SafeRebuild("a precompiled header did not fit it", [WITHOUT_PCH])
        try:
            yield
        except FailedCommandError as failure:
            if uses and (logs.search(failure.done, _SUSPECT) or not _still_fit(uses, build)):
                raise misfit from None
            raise
        if uses and not _still_fit(uses, build):
            raise misfit

    def _apply(self, build: Build) -> list[PchUse]:
        job = build.job
        compiler = _compiler(build)
        commands = list(_to_compile(build, compiler)) if compiler else []
        choices: dict[Compile, list[PchKey]] = {}
        for command in commands if _may_precompile(build) else ():
            runs = beginnings(command.source, command)
            choices[command] = [PchKey.of(job.toolchain, compiler, command.flags, r) for r in runs]
        with self._choosing:
            self._to_come.pop(job.folder, None)
            chosen = self._choose(choices, build)

        headers = {key: self._require(key, build) for key in dict.fromkeys(chosen.values())}
        found = (_use_of(headers[key], command, build) for command, key in chosen.items())
        uses = list(filter(None, found))
        additions: dict[str, rules.Addition | None] = {c.output: None for c in commands}
        for command, header, _ in uses:
            path = cmake_safe(header.lay_out(job.folder / _FOLDER))
            additions[command.output] = rules.Addition(path, command.has_debug_information)
        rules.amend(build.folder, build.generator, additions)
        return uses

    def _choose(
        self, choices: Mapping[Compile, list[PchKey]], build: Build
    ) -> dict[Compile, PchKey]:
        """Choose among each compile's possible headers, which come longest first."""
        is_edit = build.sandbox.is_incremental and self._is_one_operator
        users = Counter(key for keys in choices.values() for key in keys)
        sources = sum(map(bool, choices.values()))
        chosen = {}
        for command, keys in choices.items():
            key = next((key for key in keys if self._is_at_hand(key, build)), None)
            if not key and self._has_room:
                worth_making = (
                    key
                    for key in keys
                    if (is_edit and users[key] == sources)
                    or self._is_in_demand(key, users[key], command)
                )
                key = next(worth_making, None)
            if key:
                self._wanted.add(key)
                chosen[command] = key
            elif keys:
                _log.debug(f"{command.source}: too few sources need a precompiled header")
        return chosen

    def _is_at_hand(self, key: PchKey, build: Build) -> bool:
        return key in self._wanted or build.sandbox.has_result(header_action(key, build))

    def _is_in_demand(self, key: PchKey, users: int, command: Compile) -> bool:
        enough = _ROUNDS * self._budget
        if users > enough:
            return True
        # The other jobs may turn out to have other flags, so this is guessed only once.
        if key.includes in self._guessed:
            return False
        for job in self._to_come.values():
            name = job.operator.name
            if name not in self._foreseen:
                runs = (run for path in _sources_of(job) for run in beginnings(path, command))
                self._foreseen[name] = Counter(runs)
            users += self._foreseen[name][key.includes]
            if users > enough:
                self._guessed.add(key.includes)
                return True
        return False

    def _require(self, key: PchKey, build: Build) -> Header | None:
        """Return the header, and make it if need be. Try that only once in a run."""
        turn = self._turns.setdefault(key, threading.Lock())
        if turn.locked():
            self._on_waiting()
        with turn, contextlib.suppress(CommandError):
            if key not in self._impossible:
                self._impossible.add(key)
                if header := header_in(build.sandbox.require(header_action(key, build)), key):
                    self._impossible.remove(key)
                    return header
        return None


def _may_precompile(build: Build) -> bool:
    is_wanted = build.context.settings.precompile and WITHOUT_PCH not in build.workarounds
    # Other machines cannot use a header that was made here, nor a step that used it.
    is_for_team = bool(build.context.settings.cache_url) and not build.sandbox.is_incremental
    return (
        is_wanted and not is_for_team and not compiles_elsewhere(build.ccache, build.job.toolchain)
    )


def _compiler(build: Build) -> str:
    """Return the C++ compiler, if its objects are known to be the same with a header."""
    toolchain = build.job.toolchain
    compiler = file_api.read_project(build.folder).compilers.get("CXX")
    if not compiler or compiler.family != "GNU" or not is_host_compiler(compiler, toolchain):
        return ""
    return compiler.path if path_maps.knows_flag(compiler, toolchain) else ""


def _to_compile(build: Build, compiler: str) -> Iterator[Compile]:
    """Yield the compiles that could take a header. A stale object has been removed by now."""
    for command in compiles_against_torch(build.folder, compiler):
        if (build.folder / command.output).exists():
            continue
        if rules.has_plain_rules(build.folder, build.generator, compiler, command.output):
            yield command


def _use_of(header: Header | None, command: Compile, build: Build) -> PchUse | None:
    if not header:
        return None
    paths = frozenset(path for top in command.other_folders for path in header.hiding_paths(top))
    if hiding := next(filter(os.path.lexists, paths), None):
        _log.debug(f"{command.source}: no precompiled header, as {hiding} hides a part of it")
        return None
    for path in paths:  # without the header, the compiler would have probed for these itself
        build.sandbox.declare_input(Input(Kind.EXISTS, path))
    _log.debug(f"{command.source}: has {', '.join(header.key.includes)} precompiled")
    return PchUse(command, header, paths)


def _still_fit(uses: Sequence[PchUse], build: Build) -> bool:
    """Tell whether the headers were right when the compiler ran. The build may write headers."""
    modified = build.sandbox.observe().modified
    for command, header, hiding_paths in uses:
        if any(path in modified or os.path.lexists(path) for path in hiding_paths):
            return False
        if header.key.includes not in beginnings(command.source, command):
            return False
    return True


def _sources_of(job: Job) -> Iterator[str]:
    paths = files.walk_sources(job.operator.folder)
    return (path for path in paths if path.endswith(_SOURCE_ENDINGS))
