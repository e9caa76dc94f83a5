"""List the steps that an operator's builds have had, the last used first.

A build starts thousands of commands. With the list, the tracer asks only about the programs on it,
and the team's cache is asked only for results that it has. The list is a result with no input.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol

from ...action import ActionResult
from ...tracing.fingerprints import Fingerprints
from .. import results

_MOST_STEPS = 4000


class _Store(Protocol):
    def find(self, key: Mapping[str, str], fingerprints: Fingerprints) -> ActionResult | None: ...
    def add(self, result: ActionResult) -> object: ...


class Index:
    def __init__(self, store: _Store, key: Mapping[str, str], fingerprints: Fingerprints) -> None:
        self._store = store
        self._key = key
        self._fingerprints = fingerprints
        self._programs = self._read()  # by each result's name in the store
        self._used: dict[str, str] = {}
        self._by_key: dict[str, list[str]] = {}
        for name in self._programs:
            self._by_key.setdefault(name.partition("/")[0], []).append(name)

    @property
    def programs(self) -> Iterable[str]:
        return self._programs.values()

    def names_for(self, key_hash: str) -> list[str]:
        return self._by_key.get(key_hash, [])

    def add(self, result: ActionResult, program: str) -> None:
        self._used[results.name_in_store(result)] = os.path.basename(program)

    def save(self, empty_folder: Path) -> None:
        if self._used.keys() <= self._programs.keys() and len(self._programs) < _MOST_STEPS // 2:
            return
        # Another build may have added to it meanwhile.
        rows = list({**self._used, **self._read()}.items())[:_MOST_STEPS]
        self._store.add(ActionResult(empty_folder, self._key, {}, {}, rows))

    def _read(self) -> dict[str, str]:
        found = self._store.find(self._key, self._fingerprints)
        return dict(found.value) if found else {}
