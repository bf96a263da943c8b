"""All that the rows of one metric on one attribute show, as arrays.

Results take less memory than the comparisons behind them, and any selection of rows is read
straight off them.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from monitor.counts import Floats, Ints
from monitor.fairness.accepted import acceptances_that_hold
from monitor.fairness.statuses import UNCHECKED, Judgement, worse_rate


class Results(NamedTuple):
    """Arrays end in the axes [time, slice, window, group]. Each cell is of its worse rate."""

    attribute: str
    metric: str
    rates: Sequence[str]
    references: Sequence[str | None]
    """The name of each position of a reference."""
    floats: Floats
    """On the first axis: `value`, `lower`, `upper`, `p_value` and `cases_to_settle`."""
    counts: Ints
    """On the first axis: `hits`, `trials`, `reference_hits` and `reference_trials`."""
    positions: NDArray[np.int16]
    """On the first axis: the positions in `STATUSES`, `REASONS`, `rates` and `references`."""
    estimates: Mapping[str, Floats]
    acceptances: NDArray[np.object_] | None
    """Each cell's `Acceptance`, or None. The array is None if the model accepts no gap."""

    @classmethod
    def of(cls, judgements: Sequence[Judgement]) -> Self:
        """Return a metric's results, given a judgement of each of its rates."""
        comparisons = [judgement.comparison for judgement in judgements]
        first, worse = comparisons[0], worse_rate(judgements) if judgements[1:] else 0

        def of_worse_rate(by_rate: Sequence[Sequence[Any]], kind: type) -> NDArray[Any]:
            """Stack some fields, which `by_rate` has for each rate."""
            stacked: NDArray[Any] = np.empty((len(by_rate[0]), *first.value.shape), kind)
            for position, fields in enumerate(by_rate):
                is_shown = position == 0 or worse == position
                for field, values in zip(stacked, fields, strict=True):
                    np.copyto(field, values, where=is_shown)
            return stacked

        floats = [
            (j.comparison.value, j.lower, j.upper, j.p_value, j.cases_to_settle) for j in judgements
        ]
        counts = [
            (c.hits, c.trials, c.gap.reference_hits, c.gap.reference_trials) for c in comparisons
        ]
        is_reference = reduce(np.logical_and, [c.is_shown_as_reference for c in comparisons])
        positions = [
            (
                np.where(is_reference, UNCHECKED, judgement.status),
                judgement.reason,
                position,
                judgement.comparison.reference.position,
            )
            for position, judgement in enumerate(judgements)
        ]
        estimates = [comparison.estimates for comparison in comparisons]
        estimated = of_worse_rate([[*by_name.values()] for by_name in estimates], float)
        acceptances = None
        if first.context.model.accepted:
            holding = [[acceptances_that_hold(judgement.compared)] for judgement in judgements]
            [acceptances] = of_worse_rate(holding, object)
        return cls(
            first.attribute,
            first.metric,
            [comparison.rate.name for comparison in comparisons],
            first.reference_names,
            of_worse_rate(floats, float),
            of_worse_rate(counts, np.int64),
            of_worse_rate(positions, np.int16),
            dict(zip(estimates[0], estimated, strict=True)),
            acceptances,
        )

    def at(self, time: int) -> Self:
        """Return the results at one position on the axis of times."""
        times = slice(time, time + 1)
        return self._replace(
            floats=self.floats[:, times],
            counts=self.counts[:, times],
            positions=self.positions[:, times],
            estimates={name: values[times] for name, values in self.estimates.items()},
            acceptances=None if self.acceptances is None else self.acceptances[times],
        )
