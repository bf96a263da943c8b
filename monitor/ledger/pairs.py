"""Counting the ordered pairs of predictions that share a subject, which give a design effect.

The agent and an audit count them at one time, in SQL, since they may not fit in memory. A replay
needs them at thousands of times, so it reads the predictions out once.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np
from numpy.typing import NDArray

from monitor.counts import Counts, Ints, Slice
from monitor.ledger.breakdowns import Columns, Sums
from monitor.ledger.cells import joined_without_outcomes
from monitor.ledger.database import name, texts
from monitor.ledger.groups import decision_level, shown_group, version_name
from monitor.ledger.running_sums import edges_passed, flat_place, running_sum
from monitor.ledger.schema import Tables, column
from monitor.ledger.windows import LAST_MINUTE, Periods, Sliding


def count_pairs(tables: Tables, periods: Periods, counts: Counts) -> dict[str, Ints]:
    """Return how many ordered pairs of predictions share a subject, at the one time of `counts`.

    Each attribute has an array of [1, slice, period, group]. The periods are the recent windows,
    and then the matured ones. The slices are those without a cut, since no cut changes a pair.
    """
    counts = counts.at_cut(None)
    db, minute = tables.db, int(counts.times[0])
    spans = [periods.span(period, minute) for period in (*periods.recent, *periods.matured)]
    within = ", ".join(
        f"count(*) FILTER (minute >= {span.start} AND minute < {span.end}) AS m{index}"
        for index, span in enumerate(spans)
    )
    db.keep(
        "subjects",
        f"""
        SELECT subject, version, {", ".join(tables.attribute_columns)}, {within}
        FROM ({_repeaters(tables)}) GROUP BY ALL
        """,
    )
    summed = ", ".join(f"sum(m{index}) AS m{index}" for index in range(len(spans)))
    paired = ", ".join(f"sum(m{index} * (m{index} - 1))" for index in range(len(spans)))
    pairs = {}
    for attribute, group_counts in counts.attributes.items():
        pairs[attribute] = np.zeros(group_counts.sizes().shape, np.int64)
        with _in_cells(tables, "subjects", counts.slices, attribute, group_counts.groups) as cells:
            rows = db.rows(f"""
                SELECT slice, "group", {paired}
                FROM (SELECT subject, slice, "group", {summed} FROM ({cells}) GROUP BY ALL)
                GROUP BY ALL
            """)
        for position, group, *by_period in rows:
            pairs[attribute][0, position, :, group] = by_period
    db.forget("subjects")
    return pairs


class PairsOverTime:
    """Counts a model's pairs at many times, for a replay."""

    def __init__(self, tables: Tables, sums: Sums, periods: Periods) -> None:
        """Read out the predictions of subjects who have several, as `sums_over_time` left them."""
        level = decision_level(tables.model)
        decided = f"SELECT cell FROM timeline_cells WHERE {level} IS NOT NULL"
        latest = f"(FROM spans WHERE until = {LAST_MINUTE} AND cell IN ({decided}))"
        tables.db.keep(
            "repeaters",
            f"""
            SELECT several.subject, minute, cell FROM {latest} spans
            JOIN ({_several(latest)}) several ON several.hashed = spans.subject
            """,
        )
        tables.db.forget("spans")
        self._pairs, windows = {}, (*periods.recent, *periods.matured)
        slices = tuple(sums.slices)
        for attribute, groups in sums.groups.items():
            with _in_cells(tables, "timeline_cells", slices, attribute, groups) as cells:
                tables.db.keep("places", f'SELECT cell, slice, "group" FROM ({cells})')
            rows = tables.db.arrays("""
                SELECT subject, minute, slice, "group" FROM repeaters JOIN places USING (cell)
            """)
            axes = {"slice": len(slices), "group": len(groups)}
            self._pairs[attribute] = _Pairs(rows, windows, **axes)

    def at(self, times: Ints) -> dict[str, Ints]:
        """Return each attribute's pairs as [time, slice, period, group]."""
        return {attribute: pairs.at(times) for attribute, pairs in self._pairs.items()}


@contextmanager
def _in_cells(
    tables: Tables, rows: str, slices: Sequence[Slice], attribute: str, groups: Sequence[str]
) -> Iterator[str]:
    """Yield a query for a table's rows, once for each `slice` that they are in, with their `group`.

    Both columns are positions.
    """
    group = shown_group(tables.model, attribute, groups)
    names = {"group": (attribute, f"{_position(groups, group)} - 1")}
    versions = [part.version for part in slices[1:] if not part.segment]
    positions, offset = ["0", _position(versions, version_name())], len(versions)
    for segment in tables.model.segments:
        values = segment_values(slices, segment)
        value = shown_group(tables.model, segment, values)
        names[f"slice:{segment}"] = segment, f"{offset} + {_position(values, value)}"
        positions.append(name(f"slice:{segment}"))
        offset += len(values)
    with with_names(tables, rows, names) as query:
        yield f"""
            FROM (SELECT *, unnest([{", ".join(positions)}]) AS slice FROM ({query}))
            WHERE "group" IS NOT NULL AND slice IS NOT NULL
        """


def _position(names: Sequence[str], value: str) -> str:
    """Return SQL for a value's place among some names, from 1. It is null for any other value."""
    return f"list_position([{texts(names)}]::VARCHAR[], {value})"


def segment_values(slices: Sequence[Slice], segment: str) -> list[str]:
    """Return the values of one segment that are among the slices, in their order."""
    return [part.value or "" for part in slices if part.segment == segment]


@contextmanager
def with_names(tables: Tables, rows: str, names: Mapping[str, tuple[str, str]]) -> Iterator[str]:
    """Yield a query for the table `rows` with more columns, which name each row's groups.

    `names` maps each new column to an attribute and the SQL that names its group. A name costs a
    regular expression, so it is worked out once for each distinct value, in lookup tables that last
    until the block ends.
    """
    lookups, joins = [name(f"names:{label}") for label in names], ""
    for lookup, (label, (attribute, sql)) in zip(lookups, names.items(), strict=True):
        parts = [*map(column, tables.model.parts.get(attribute, [attribute]))]
        distinct = f"SELECT DISTINCT {', '.join(parts)} FROM {rows}"
        tables.db.keep(lookup, f"SELECT *, {sql} AS {name(label)} FROM ({distinct})")
        same = " AND ".join(f"source.{part} IS NOT DISTINCT FROM {lookup}.{part}" for part in parts)
        joins += f" JOIN {lookup} ON {same}"
    yield f"SELECT source.*, {', '.join(map(name, names))} FROM {rows} source {joins}"
    tables.db.forget(*lookups)


class _Pairs:
    """The predictions of subjects who have several, for counting their pairs at many times."""

    def __init__(self, rows: Columns, periods: Sequence[Sliding], **axes: int) -> None:
        """Count for each prediction, and each length of period, the pairs that it is in.

        `rows` has a `subject`, a `minute` and a position on each of the `axes`, whose sizes are
        given.
        """
        self._periods, self._shape = periods, tuple(axes.values())
        minute, place = rows["minute"], flat_place(rows, axes)
        _, run = np.unique(rows["subject"] * prod(self._shape) + place, return_inverse=True)
        # Rises with the minute, and leaps between subjects and places by more than any window.
        position = (run << 33) + minute
        order = np.argsort(position)
        self._by_length: dict[int, NDArray[np.int32]] = {}
        """Each period length's paired predictions, in order of time.

        The four rows are their minutes, their places, and their numbers of pairs with earlier and
        with later predictions.
        """
        for length in sorted({period.leaves - period.enters for period in periods}, reverse=True):
            # Only the predictions that are paired in a longer period can be in a shorter one.
            is_near_next = np.diff(position[order]) < length
            is_paired = np.zeros(len(order), bool)
            is_paired[:-1] = is_near_next
            is_paired[1:] |= is_near_next
            order = order[is_paired]
            paired, index = position[order], np.arange(len(order))
            earlier = index - paired.searchsorted(paired - length, side="right")
            later = paired.searchsorted(paired + length) - index - 1
            columns = np.array([minute[order], place[order], earlier, later], np.int32)
            self._by_length[length] = columns.take(np.argsort(columns[0]), axis=1)

    def at(self, times: Ints) -> Ints:
        """Return as [time, slice, period, group] how many ordered pairs share a subject."""
        slices, groups = self._shape
        pairs = np.empty((len(times), slices, len(self._periods), groups), np.int64, order="F")
        for position, period in enumerate(self._periods):
            pairs[:, :, position] = self._within(times, period)
        return pairs

    def _within(self, times: Ints, period: Sliding) -> Ints:
        """Return the pairs in one period, as [time, slice, group].

        A pair is in the period from when its later half enters until its earlier half leaves.
        """
        enters, leaves = period.enters, period.leaves
        rows = self._by_length[leaves - enters]
        reach = np.array([times[0] - leaves, times[-1] - enters], np.int32)
        gone, near = rows[0].searchsorted(reach, side="right")
        _, place, earlier, later = rows[:, :gone]
        before = np.bincount(place, earlier - later, prod(self._shape)).astype(np.int64)
        minute, place, earlier, later = rows[:, gone:near].astype(np.int64)
        entries = edges_passed(times + 1 - enters, minute), earlier
        exits = edges_passed(times + 1 - leaves, minute), later
        pairs = running_sum(len(times), self._shape, place, entries, exits)
        return 2 * (pairs + before.reshape(self._shape, order="F"))


def _repeaters(tables: Tables) -> str:
    """Return SQL for the counted predictions of the subjects who have more than one."""
    predictions = joined_without_outcomes(tables, "p.subject AS hashed")
    return f"""
        SELECT subject, minute, version, {", ".join(tables.attribute_columns)}
        FROM ({predictions}) JOIN ({_several(tables["predictions"])}) USING (hashed)
        WHERE {decision_level(tables.model)} IS NOT NULL
    """


def _several(predictions: str) -> str:
    """Return SQL that numbers each `hashed` subject with several predictions as a `subject`."""
    return f"""
        SELECT subject AS hashed, row_number() OVER () AS subject FROM {predictions}
        GROUP BY hashed HAVING count(*) > 1
    """
