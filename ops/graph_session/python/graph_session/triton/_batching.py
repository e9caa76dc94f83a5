"""Runs the requests that Triton has put into one batch."""

from __future__ import annotations

import dataclasses

import numpy as np

from .._config import Config
from .._runner import Runner
from .._signature import OPEN, Arrays, Signature
from .._trial import made_up_inputs


def check_batches(runner: Runner, signature: Signature, config: Config) -> None:
    """Refuse a model that runs one row and not two, although its inputs' axis 0 is open."""
    if config.max_batch_size < 2 or config.static_model or config.dump_data:
        return
    batched = dataclasses.replace(signature, max_batch_size=config.max_batch_size)
    shapes = {}
    for name, dims in config.inputs.items():
        shape = [OPEN, *dims]
        shapes[name] = list(map(max, shape, signature.inputs[name].shape or shape))
    if shapes.keys() != signature.inputs.keys():
        return
    for one, two in zip(made_up_inputs(batched, shapes), made_up_inputs(batched, shapes, rows=2)):
        if isinstance(run_alone(runner, one), Exception):
            continue
        if isinstance(error := run_alone(runner, two), Exception):
            raise ValueError(
                f"max_batch_size is {config.max_batch_size}, but the model runs only one row; "
                f"set static_model to run the rows one by one. With two rows, {error}"
            )
        return


def run_alone(runner: Runner, feeds: Arrays) -> Arrays | Exception:
    try:
        return runner.run(feeds)
    except (ValueError, RuntimeError) as error:
        return error


def run_joined(
    runner: Runner, requests: list[Arrays], wanted: set[str]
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
        results.update(zip(indexes, _run_group(runner, group, wanted)))
    return [results[index] for index in range(len(requests))]


def _run_group(runner: Runner, group: list[Arrays], wanted: set[str]) -> list[Arrays | Exception]:
    if len(group) > 1 and group[0]:
        joined = {name: np.concatenate([feeds[name] for feeds in group]) for name in group[0]}
        outputs = run_alone(runner, joined)
        ends = np.cumsum([len(next(iter(feeds.values()))) for feeds in group]).tolist()
        if not isinstance(outputs, Exception) and _have_rows(outputs, wanted, ends[-1]):
            return [
                {name: outputs[name][start:end] for name in wanted}
                for start, end in zip([0, *ends], ends)
            ]
    # Only a run of its own shows which request is bad, or which part of an output is whose.
    return [run_alone(runner, feeds) for feeds in group]


def _have_rows(outputs: Arrays, names: set[str], rows: int) -> bool:
    return all(outputs[name].shape[:1] == (rows,) for name in names)
