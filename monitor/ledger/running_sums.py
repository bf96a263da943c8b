"""Adding up rows of sums over many stretches of minutes at once.

The sum over a stretch is a running sum at its end, less the running sum at its start. Every array
that is returned has Fortran's order, for the reason that `monitor/counts.py` gives.
"""

from functools import cached_property
from math import prod

import numpy as np

from monitor.counts import Ints
from monitor.ledger.breakdowns import Columns


class Stretches:
    """The minutes that some periods hold at each of some rising times."""

    def __init__(self, times: Ints, starts: Ints, ends: Ints) -> None:
        """`starts` and `ends` are [period, time], and never fall as the time goes on."""
        self.times, self.starts, self.ends = times, starts, np.maximum(starts, ends)
        self.edges = np.unique([self.starts, self.ends])
        """Every minute at which a stretch starts or ends, in order."""
        self.start_edges, self.end_edges = self.edges.searchsorted([self.starts, self.ends])


class Changes:
    """Rows of sums that can be added up over any stretches, into an array with the given axes."""

    def __init__(self, rows: Columns, **axes: int) -> None:
        """Take the rows, and as keywords the columns that are axes, each with its size."""
        self._shape, self._place = tuple(axes.values()), flat_place(rows, axes)
        self._minute, self._known, self._rows = rows["minute"], rows["known"], rows

    def within(self, stretches: Stretches, column: str = "n") -> Ints:
        """Return as [time, period, *axes] the sum of one column over the rows in each stretch.

        A row counts only once it is known.
        """
        before_edges = self._sums_before(stretches.edges, column)
        sums = before_edges.take(stretches.end_edges, axis=-1)
        sums -= before_edges.take(stretches.start_edges, axis=-1)
        in_stretches: Ints = sums.T
        late = self._late_rows
        late = late[self._known[late] > stretches.times[0]]
        if len(late := late[self._minute[late] < stretches.edges[-1]]):
            in_stretches -= self._not_yet_known(stretches, late, column)
        return in_stretches

    def _sums_before(self, edges: Ints, column: str) -> Ints:
        """Return as [*axes reversed, edge] the sum of the rows from the first edge up to each."""
        rows = slice(*self._minute.searchsorted(edges[[0, -1]]))
        place = self._place[rows] * len(edges) + edges_passed(edges, self._minute[rows])
        sums = np.zeros((*self._shape[::-1], len(edges)), np.int64)
        np.add.at(sums.ravel(), place, self._rows[column][rows])
        return sums.cumsum(axis=-1, out=sums)

    @cached_property
    def _late_rows(self) -> Ints:
        """The positions of the rows that became known after their minute, as only a replay has."""
        return np.flatnonzero(self._known > self._minute)

    def _not_yet_known(self, stretches: Stretches, rows: Ints, column: str) -> Ints:
        """Return as [time, period, *axes] the sum of those `rows` in each stretch still unknown."""
        times, minute = stretches.times, self._minute[rows]
        known_at = times.searchsorted(self._known[rows])
        place, amounts = self._place[rows], self._rows[column][rows]
        sums = np.zeros((len(times), len(stretches.ends), *self._shape), np.int64, order="F")
        for period, (starts, ends) in enumerate(zip(stretches.starts, stretches.ends, strict=True)):
            entries = edges_passed(ends, minute)
            if len(hidden := np.flatnonzero(entries < known_at)):
                exits = np.minimum(edges_passed(starts, minute[hidden]), known_at[hidden])
                changes = (entries[hidden], amounts[hidden]), (exits, amounts[hidden])
                sums[:, period] = running_sum(len(times), self._shape, place[hidden], *changes)
        return sums


def edges_passed(edges: Ints, minutes: Ints) -> Ints:
    """Return for each of the rising `minutes` how many of the rising `edges` it has reached.

    That is `edges.searchsorted(minutes, "right")`, with a search for each edge, not each row.
    """
    bounds = np.concatenate([[0], minutes.searchsorted(edges), [len(minutes)]])
    return np.repeat(np.arange(len(edges) + 1), bounds[1:] - bounds[:-1])


def flat_place(rows: Columns, axes: dict[str, int]) -> Ints:
    """Return each row's position in a flattened array, whose axes are these columns and sizes."""
    place = np.zeros(len(rows["minute"]), np.int64)
    for axis, size in reversed(axes.items()):
        place = place * size + rows[axis]
    return place


def running_sum(
    times: int,
    shape: tuple[int, ...],
    place: Ints,
    entries: tuple[Ints, Ints],
    exits: tuple[Ints, Ints],
) -> Ints:
    """Return as [time, *shape] the total that has entered and not yet left at each of the times.

    `place` is each row's position in the flattened shape. `entries` and `exits` each give every
    row's amount after its position among the times, which may be one past the last.
    """
    change = np.zeros(prod(shape) * (times + 1), np.int64)
    for apply, (when, amounts) in ((np.add, entries), (np.subtract, exits)):
        apply.at(change, place * (times + 1) + when, amounts)
    return change.reshape(*shape[::-1], times + 1)[..., :-1].cumsum(axis=-1).T
