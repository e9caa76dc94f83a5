"""Runs the requests that Triton has put into one batch."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._session import GraphSession

Arrays = dict[str, NDArray[Any]]


def run_alone(session: GraphSession, feeds: Arrays) -> Arrays | Exception:
    try:
        return session.run(feeds)
    except (ValueError, RuntimeError) as error:
        return error


def run_joined(
    session: GraphSession, requests: list[Arrays], wanted: set[str]
) -> list[Arrays | Exception]:
    """Return each request's error, or at least its `wanted` outputs.

    Requests whose rows have the same shapes share one run.
    """
    groups: dict[object, list[int]] = {}
    for index, feeds in enumerate(requests):
        row_shapes = frozenset((name, array.shape[1:]) for name, array in feeds.items())
        groups.setdefault(row_shapes, []).append(index)
    results: dict[int, Arrays | Exception] = {}
    for indexes in groups.values():
        group = [requests[index] for index in indexes]
        results.update(zip(indexes, _run_group(session, group, wanted)))
    return [results[index] for index in range(len(requests))]


def _run_group(
    session: GraphSession, group: list[Arrays], wanted: set[str]
) -> list[Arrays | Exception]:
    if len(group) > 1 and group[0]:
        joined = {name: np.concatenate([feeds[name] for feeds in group]) for name in group[0]}
        outputs = run_alone(session, joined)
        ends = np.cumsum([len(next(iter(feeds.values()))) for feeds in group]).tolist()
        if not isinstance(outputs, Exception) and _have_rows(outputs, wanted, ends[-1]):
            return [
                {name: outputs[name][start:end] for name in wanted}
                for start, end in zip([0, *ends], ends)
            ]
    # Only a run of its own shows which request is bad, or which part of an output is whose.
    return [run_alone(session, feeds) for feeds in group]


def _have_rows(outputs: Arrays, names: set[str], rows: int) -> bool:
    return all(outputs[name].shape[:1] == (rows,) for name in names)
