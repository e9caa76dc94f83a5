"""Keep the results of the actions that return only a value. They are many and small."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..action import ActionResult
from ..system import files
from ..tracing.fingerprints import Fingerprints
from .results import inputs_from_json, inputs_to_json


class Values:
    """A table of the inputs and the value for each key, in one file."""

    def __init__(self, record: Path, tool: str, *, forget: bool) -> None:
        """Load the table, unless a tool with another hash than `tool` wrote it."""
        self._record = record
        self._tool = tool
        kept = None if forget else files.read_record(record)
        self._rows: dict[str, Any] = kept[1] if kept and kept[0] == tool else {}
        self._used: set[str] = set()
        self._has_changed = False

    def find(self, key: Mapping[str, str], fingerprints: Fingerprints) -> ActionResult | None:
        name = files.hash_value(key)
        self._used.add(name)
        if name not in self._rows:
            return None
        by_kind, value = self._rows[name]
        inputs = inputs_from_json(by_kind)
        if inputs and fingerprints.changed(inputs):
            return None
        return ActionResult(self._record, key, inputs, {}, value)

    def add(self, result: ActionResult) -> None:
        if not result.uncacheable_reason:
            self._rows[files.hash_value(result.key)] = [inputs_to_json(result.inputs), result.value]
            self._has_changed = True

    def save(self) -> None:
        if self._has_changed:
            rows = files.without_surplus(self._rows, self._used)
            files.write_record(self._record, [self._tool, rows])
