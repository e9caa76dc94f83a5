"""Create, save, load and check an `ActionResult`.

An action's folder holds its last result, and the store holds many. Both have one format: a record,
and a folder of files.
"""

import json
import logging
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..action import RESULT_FOLDER, ActionResult, Input, Inputs, Keep, Kind, Outputs
from ..system import files
from ..system.digests import ABSENT, Digests
from ..tracing.changes import has_changed_users_files
from ..tracing.fingerprints import MODIFIED_DURING_BUILD, Fingerprints
from ..tracing.fingerprints import describe as describe_input
from ..tracing.packages import may_be_unrelated, without_unrelated
from .relocation import locations_held, other_readings, relocate
from .restore import with_tree_changes

if TYPE_CHECKING:
    from .attempt import Attempt

_log = logging.getLogger(__name__)

TOOL = "ops_build"  # in a key, the name of the tool's own hash
# Most inputs are installed files, and the same for many operators. In a file of their own, they
# are read and checked once for all the results that have that file's digest.
COMMON_INPUTS = "common-inputs"

_RECORD = "entry"
# CMake looks among its modules for <project>Compatibility.cmake, so no two operators share that.
_NAMED_AFTER_PROJECT = "Compatibility.cmake"


def create(attempt: "Attempt", outputs: Outputs, inputs: Inputs) -> ActionResult:
    """Make a result whose inputs can be checked in any checkout. Its record is not saved yet."""
    action, fingerprints = attempt.action, attempt.fingerprints
    result = ActionResult(
        folder=Path(),
        key=attempt.key,
        inputs=inputs,
        digests={},
        value=json.loads(json.dumps(outputs.value)),  # as a later run will get it
        tree=str(fingerprints.workspace.root),
        uncacheable_reason=outputs.uncacheable_reason or attempt.uncacheable_reason,
        seconds=attempt.seconds_of_a_clean_build,
    )
    if not action.folder:
        return result

    result = result._replace(folder=files.fresh_folder(action.folder / RESULT_FOLDER))
    result = with_files(result, outputs.files, fingerprints.digests)
    if action.owner:
        result = with_tree_changes(result, action.owner, inputs, fingerprints)
    if action.keep is Keep.STORE_ONLY:
        # Its paths stay, so that builds with and without CANN share it.
        return with_inputs(result, {}, inputs, fingerprints.digests)
    users, installed = relocate(inputs, attempt.arguments, fingerprints)
    if action.keep is Keep.SHARED:
        users |= locations_held(map(result.path, result.digests), users, fingerprints)
    return with_inputs(result, users, installed, fingerprints.digests)


def save(result: ActionResult) -> None:
    files.write_atomically(result.folder / _RECORD, to_bytes(result))


def to_bytes(result: ActionResult) -> bytes:
    return files.pack_record([result.key, inputs_to_json(result.inputs), *result[3:]])


def may_be_shared(result: ActionResult) -> bool:
    is_unfit = result.uncacheable_reason or MODIFIED_DURING_BUILD in result.inputs.values()
    return not (is_unfit or result.is_local)


def name_in_store(result: ActionResult) -> str:
    """Return KEY/INPUTS, which are two hashes."""
    inputs = [inputs_to_json(result.inputs), result.digests.get(COMMON_INPUTS)]
    return f"{files.hash_value(result.key)}/{files.hash_value(inputs)}"


def is_saved_in(folder: Path) -> bool:
    return files.read_record(folder / _RECORD) is not None


def load(folder: Path, key: Mapping[str, str]) -> ActionResult | None:
    """Return the result in a folder, unless it is damaged or another release made it."""
    try:
        return from_bytes((folder / _RECORD).read_bytes(), folder, key)
    except OSError:
        return None


def from_bytes(data: bytes, folder: Path, key: Mapping[str, str]) -> ActionResult | None:
    record = files.unpack_record(data)
    if not is_by_same_tool(record, key):
        return None
    result = ActionResult(folder, record[0], inputs_from_json(record[1]), *record[2:])
    return None if any({"", ".."} & set(name.split("/")) for name in result.digests) else result


def is_by_same_tool(record: Any, key: Mapping[str, str]) -> bool:
    """Check a record that starts with its key. The tool's hash also stands for its format."""
    is_keyed = isinstance(record, list) and record and isinstance(record[0], dict)
    return bool(is_keyed and record[0].get(TOOL) == key[TOOL])


def why_unusable(result: ActionResult, key: Mapping[str, str], fingerprints: Fingerprints) -> str:
    """Say why a folder's last result cannot be used, or return "" if it can."""
    if result.uncacheable_reason:
        return result.uncacheable_reason
    if not is_whole(result, fingerprints.digests):
        return "its last result is damaged"
    changes = changes_since(result, key, fingerprints)
    for change in changes:
        _log.debug(f"{result.folder.parent}: {describe([change])}")
    return describe(changes) if changes else ""


def changes_since(
    result: ActionResult,
    key: Mapping[str, str],
    fingerprints: Fingerprints,
    read_common_inputs: Callable[[], bytes] | None = None,
) -> list[str]:
    """Name the inputs that have changed. Check first those that cost least."""
    names = [] if result.key == key else differences(result.key, key)
    changed = fingerprints.changed(result.inputs)
    if not names and not changed:
        changed = other_readings(result.inputs, result.tree, fingerprints)
        try:
            changed = changed or _changed_common_inputs(
                result, fingerprints.lasting, read_common_inputs
            )
        except (OSError, zlib.error):  # zlib has a checksum of its own
            return ["its last result"]
    return list(dict.fromkeys([*names, *map(describe_input, changed)]))


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [name for name in {**new, **old} if old.get(name) != new.get(name)]


def describe(changes: Sequence[str]) -> str:
    more = f" (and {len(changes) - 1} more)" if len(changes) > 1 else ""
    return f"{changes[0]} changed{more}"


def is_whole(result: ActionResult, digests: Digests) -> bool:
    return all(
        digests.digest(result.path(name), ours=True) == digest
        for name, digest in result.digests.items()
    )


def all_inputs(result: ActionResult, fingerprints: Fingerprints) -> Inputs:
    """Return the inputs, with this checkout's paths, for an action that requires this result."""
    try:
        inputs = {**result.inputs, **common_inputs(result)}
    except OSError:  # another process has just trimmed the store
        return {Input(Kind.FILE, str(result.folder)): MODIFIED_DURING_BUILD}
    return located(inputs, fingerprints)


def located(inputs: Inputs, fingerprints: Fingerprints) -> Inputs:
    """Restate the inputs of a result that fits for this checkout."""
    inherited = {}
    for input, fingerprint in inputs.items():
        # The result fits, so it holds for the packages as they are now.
        if may_be_unrelated(input) and fingerprint != MODIFIED_DURING_BUILD:
            fingerprint = fingerprints.lasting[input]
        if fingerprints.has_path(input):
            input = input._replace(subject=fingerprints.path_of(input))
        if input.kind is not Kind.LOCATION:  # that concerns only this result's own files
            inherited[input] = fingerprint
    return inherited


def inputs_to_json(inputs: Inputs) -> dict[str, dict[str, str]]:
    by_kind: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for (kind, subject), fingerprint in inputs.items():
        by_kind[kind.value][subject] = fingerprint
    return by_kind


def inputs_from_json(by_kind: Mapping[str, Mapping[str, str]]) -> dict[Input, str]:
    inputs: dict[Input, str] = {}
    for name, group in by_kind.items():
        kind = Kind(name)
        inputs.update({Input(kind, subject): value for subject, value in group.items()})
    return inputs


def with_files(
    result: ActionResult, contents: Mapping[str, Path | bytes], digests: Digests
) -> ActionResult:
    own = os.path.realpath(result.folder.parent)
    added = {}
    for name, content in sorted(contents.items()):
        if isinstance(content, bytes):
            files.write_atomically(result.path(name), content)
        else:
            # A file outside the action's folder may be written over in place, so it is copied.
            is_own = files.is_inside(os.path.realpath(content), own)
            files.copy(content, result.path(name), link=is_own)
    # Only now, since a second link to a file changes its signature.
    for name in sorted(contents):
        added[name] = digests.digest(result.path(name), ours=True)
    return result._replace(digests={**result.digests, **added})


def with_inputs(
    result: ActionResult, users: Inputs, installed: Inputs, digests: Digests
) -> ActionResult:
    own = dict(users)
    common: dict[Input, str] = {}
    for input, fingerprint in installed.items():
        is_particular = (
            fingerprint == MODIFIED_DURING_BUILD
            or input.kind is Kind.VARIABLES_AMONG
            or input.subject.endswith(_NAMED_AFTER_PROJECT)
            or (input.kind is Kind.LIBRARY and fingerprint == ABSENT)  # such as its own library
        )
        (own if is_particular else common)[input] = fingerprint
    if common:
        packed = zlib.compress(json.dumps(inputs_to_json(common)).encode(), 1)
        result = with_files(result, {COMMON_INPUTS: packed}, digests)
    executables = [name for name in result.digests if result.path(name).stat().st_mode & 0o100]
    is_local = result.is_local or has_changed_users_files(own)
    return result._replace(inputs=own, executables=executables, is_local=is_local)


def common_inputs(result: ActionResult, read: Callable[[], bytes] | None = None) -> Inputs:
    if COMMON_INPUTS not in result.digests:
        return {}
    packed = read() if read else result.path(COMMON_INPUTS).read_bytes()
    return inputs_from_json(json.loads(zlib.decompress(packed)))


def _changed_common_inputs(
    result: ActionResult, fingerprints: Fingerprints, read: Callable[[], bytes] | None
) -> list[Input]:
    known = fingerprints.changed_by_group
    digest = result.digests.get(COMMON_INPUTS, "")
    if digest not in known:
        known[digest] = fingerprints.changed(common_inputs(result, read))
    changed = known[digest]
    if any(input.kind is Kind.PACKAGES for input in changed):
        return without_unrelated(changed, result.inputs, common_inputs(result, read), fingerprints)
    return changed
