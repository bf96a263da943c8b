"""Many audits of one model, such as a history's periods, judged side by side on the time axis.

Judging a small audit costs mostly the calls to NumPy, whatever the sizes of their arrays.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from monitor.config.model import Model
from monitor.counts import Counts
from monitor.fairness.evaluate import Evaluation, evaluate

MAX_CELLS_AT_ONCE = 10_000
"""About how many audits, slices and groups are judged together. It bounds the memory."""


def evaluate_audits(
    model: Model, audits: Sequence[Counts], *, name: str
) -> Iterator[tuple[int, Evaluation]]:
    """Yield each audit's position and its evaluation, with its checks judged, in any order."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for position, counts in enumerate(audits):
        alike[_layout(counts)].append(position)
    for positions in alike.values():
        step = MAX_CELLS_AT_ONCE // max(audits[positions[0]].cells_per_window, 1) + 1
        for start in range(0, len(positions), step):
            batch = [audits[position] for position in positions[start : start + step]]
            together = evaluate(model, _end_to_end(batch), name=name)
            yield from zip(positions[start:], together.one_by_one(batch), strict=False)


def _layout(counts: Counts) -> Hashable:
    """Return what audits must share to lie on one axis of times."""
    by_attribute = (*counts.attributes.values(), counts.totals)
    groups = tuple((counted.groups, counted.undecided is None) for counted in by_attribute)
    return counts.slices, groups, frozenset(counts.losses)


def _end_to_end(parts: Sequence[Any]) -> Any:
    """Join counts of one layout, or any one field of them, along the axis of times."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        return np.asfortranarray(np.concatenate(parts))
    if isinstance(first, Mapping):
        return {key: _end_to_end([part[key] for part in parts]) for key in first}
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first)]
        return replace(first, **{n: _end_to_end([getattr(p, n) for p in parts]) for n in names})
    return first
