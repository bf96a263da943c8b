"""How much of a group's evidence is one person asking again.

The design effect is the sum of m squared over the sum of m, where m is each subject's number of
predictions in the window. That is 1 plus the ordered pairs that share a subject, per prediction.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import prod

import numpy as np

from monitor.counts import ALL_VERSIONS, Counts, Floats, GroupCounts, Ints
from monitor.ledger.cells import placed_alone
from monitor.ledger.database import name, text, texts
from monitor.ledger.groups import (
    Columns,
    Sums,
    decision_side,
    group_name,
    shown_group,
    version_name,
)
from monitor.ledger.join import keep_latest
from monitor.ledger.schema import Tables, column
from monitor.ledger.windows import Period, Periods, flat_place, running_sum

DesignEffects = dict[tuple[str, str, str], Floats]
"""By attribute, version or segment, and group: those of the recent windows, then the matured."""


def measure_repeats(tables: Tables, periods: Periods, counts: Counts) -> DesignEffects:
    """At the one time of `counts`, by a scan of the predictions."""
    db, minute = tables.db, int(counts.times[0])
    spans = [periods.span(period, minute) for period in (*periods.recent, *periods.matured)]
    within = ", ".join(
        f"count(*) FILTER (minute >= {span.start} AND minute < {span.end}) AS m{index}"
        for index, span in enumerate(spans)
    )
    attributes = ", ".join(tables.attribute_columns)
    db.keep(
        "subjects",
        f"""
        SELECT subject, {version_name()} AS version, {attributes}, {within}
        FROM ({_repeaters(tables)}) GROUP BY ALL
        """,
    )
    scopes = [(text(ALL_VERSIONS), counts), ("version", counts)][: len(counts.versions)]
    scopes += [(segment_name(tables, name, of), of) for name, of in counts.segments.items()]
    summed = ", ".join(f"sum(m{index})::DOUBLE AS m{index}" for index in range(len(spans)))
    pairs = ", ".join(f"sum(m{index} * (m{index} - 1))" for index in range(len(spans)))
    effects = {}
    for version, scope in scopes:
        for attribute, of in scope.attributes.items():
            sizes, group = _sizes(of)[0], group_name(tables.model, attribute)
            with named(tables, "subjects", {"name": (attribute, group)}) as subjects:
                rows = db.rows(f"""
                    SELECT shown, name, {pairs} FROM (
                        SELECT subject, {version} AS shown, name, {summed}
                        FROM ({subjects}) GROUP BY ALL
                    ) WHERE list_contains([{texts(of.groups)}]::VARCHAR[], name)
                        AND shown IN ({texts(scope.versions)})
                    GROUP BY ALL
                """)
            for row in rows:
                size = sizes[scope.versions.index(row[0]), :, of.groups.index(row[1])]
                effects[attribute, row[0], row[1]] = _design_effect(np.array(row[2:]), size)
    db.forget("subjects")
    return effects


@contextmanager
def named(tables: Tables, rows: str, names: Mapping[str, tuple[str, str]]) -> Iterator[str]:
    """A query for a table with more columns, each given as an attribute and SQL that names it.

    A name costs a regular expression, so it is worked out once for each value.
    """
    lookups, joins = [name(f"names:{each}") for each in names], ""
    for lookup, (label, (attribute, sql)) in zip(lookups, names.items(), strict=True):
        parts = [*map(column, tables.model.parts.get(attribute, [attribute]))]
        distinct = f"SELECT DISTINCT {', '.join(parts)} FROM {rows}"
        tables.db.keep(lookup, f"SELECT *, {sql} AS {name(label)} FROM ({distinct})")
        same = " AND ".join(f"own.{each} IS NOT DISTINCT FROM {lookup}.{each}" for each in parts)
        joins += f" JOIN {lookup} ON {same}"
    yield f"SELECT own.*, {', '.join(map(name, names))} FROM {rows} own {joins}"
    tables.db.forget(*lookups)


def segment_name(tables: Tables, name: str, of: Counts | Sums) -> str:
    values = [each.removeprefix(f"{name}=") for each in of.versions[1:]]
    return f"{text(name + '=')} || {shown_group(tables.model, name, values)}"


def with_repeats(counts: Counts, effects: DesignEffects) -> Counts:
    """The effects go by name, since they may have been measured on earlier counts."""
    attributes = {}
    for attribute, of in counts.attributes.items():
        found = np.ones((*of.recent.shape[:2], 2 * len(counts.windows), len(of.groups)))
        for v, version in enumerate(counts.versions):
            for g, group in enumerate(of.groups):
                found[0, v, :, g] = effects.get((attribute, version, group), 1)
        attributes[attribute] = _scaled(of, found)
    segments = {name: with_repeats(each, effects) for name, each in counts.segments.items()}
    return replace(counts, attributes=attributes, segments=segments)


class Pairs:
    """The predictions of subjects who have several, for counting their pairs at many times."""

    def __init__(self, rows: Columns, periods: Iterable[Period], **axes: int) -> None:
        self._shape, place = tuple(axes.values()), flat_place(rows, axes)
        _, run = np.unique(rows["subject"] * prod(self._shape) + place, return_inverse=True)
        # Rises with the minute, and leaps between subjects and places by more than any window.
        position = (run << 33) + rows["minute"]
        order = np.argsort(position)
        place, minute, position = place[order], rows["minute"][order], position[order]
        index = np.arange(len(position))
        self._by_length: dict[int, Ints] = {}
        """By minute: that, the place, and the pairs with earlier and with later predictions."""
        for length in {leaves - enters for enters, leaves in periods}:
            earlier = index - np.searchsorted(position, position - length, side="right")
            later = np.searchsorted(position, position + length) - index - 1
            paired = np.flatnonzero(earlier + later)
            paired = paired[np.argsort(minute[paired])]
            columns = [each[paired] for each in (minute, place, earlier, later)]
            self._by_length[length] = np.array(columns, np.int32)

    def within(self, times: Ints, period: Period) -> Ints:
        """[time, *axes]: the ordered pairs of predictions in the period that share a subject."""
        enters, leaves = period
        rows = self._by_length[leaves - enters]
        reach = np.array([times[0] - leaves, times[-1] - enters], np.int32)
        gone, near = rows[0].searchsorted(reach, side="right")
        # A pair is in the period from when its later half enters until its earlier half leaves.
        _, place, earlier, later = rows[:, :gone]
        before = np.bincount(place, earlier - later, prod(self._shape)).astype(np.int64)
        minute, place, earlier, later = rows[:, gone:near].astype(np.int64)
        entries, exits = (minute + enters, earlier), (minute + leaves, later)
        pairs = running_sum(times, self._shape, place, entries, exits)
        return 2 * (pairs + before.reshape(self._shape))


def pairs_over_time(tables: Tables, sums: Sums, periods: Periods) -> dict[str, dict[str, Pairs]]:
    """By segment ("" for none) and attribute. Of the events in `tables`, it leaves the latest."""
    keep_latest(tables, "predictions")
    tables.db.keep("repeaters", _repeaters(tables))
    return {"": _pairs(tables, sums, periods, version_name())} | {
        name: _pairs(tables, each, periods, segment_name(tables, name, each))
        for name, each in sums.segments.items()
    }


def _pairs(tables: Tables, sums: Sums, periods: Periods, scope: str) -> dict[str, Pairs]:
    version = f"list_position([{texts(sums.versions[1:])}]::VARCHAR[], {scope})"
    pairs, both = {}, (*periods.recent, *periods.matured)
    for attribute, groups in sums.groups.items():
        shown = shown_group(tables.model, attribute, groups)
        group = f"list_position([{texts(groups)}]::VARCHAR[], {shown}) - 1"
        with named(tables, "repeaters", {"group": (attribute, group)}) as repeaters:
            rows = tables.db.arrays(f"""
                FROM (
                    SELECT subject, minute, "group", unnest([0, {version}]) AS version
                    FROM ({repeaters})
                ) WHERE "group" IS NOT NULL AND version IS NOT NULL
            """)
        pairs[attribute] = Pairs(rows, both, version=len(sums.versions), group=len(groups))
    return pairs


def with_pairs(
    counts: Counts, periods: Periods, pairs: Mapping[str, Mapping[str, Pairs]]
) -> Counts:
    if not pairs:
        return counts
    segments = {n: with_pairs(each, periods, {"": pairs[n]}) for n, each in counts.segments.items()}
    attributes, both = dict(counts.attributes), (*periods.recent, *periods.matured)
    for attribute, each in pairs[""].items():
        found = np.stack([each.within(counts.times, period) for period in both], axis=2)
        of = attributes[attribute]
        attributes[attribute] = _scaled(of, _design_effect(found, _sizes(of)))
    return replace(counts, attributes=attributes, segments=segments)


def design_effect_of(subjects: Ints) -> float:
    """Of single predictions, given each one's subject."""
    _, m = np.unique(subjects, return_counts=True)
    return float(_design_effect(m @ (m - 1), m.sum()))


def _design_effect(pairs: Ints, predictions: Ints) -> Floats:
    return 1 + pairs / np.maximum(predictions, 1)


def _sizes(of: GroupCounts) -> Ints:
    """[time, version, period, group], with the recent windows before the matured."""
    return np.concatenate([of.recent.sum(-1), of.matured.sum((-1, -2))], axis=2)


def _scaled(of: GroupCounts, effects: Floats) -> GroupCounts:
    recent, matured = np.split(effects, 2, axis=2)
    return replace(
        of, recent_repeats=of.recent_repeats * recent, matured_repeats=of.matured_repeats * matured
    )


def _repeaters(tables: Tables) -> str:
    """A query for the counted predictions of subjects who have several, who get numbers."""
    several = f"""
        SELECT subject AS hashed, row_number() OVER () AS subject FROM {tables["predictions"]}
        GROUP BY hashed HAVING count(*) > 1
    """
    return f"""
        SELECT subject, minute, version, {", ".join(tables.attribute_columns)}
        FROM ({placed_alone(tables, "p.subject AS hashed")}) JOIN ({several}) USING (hashed)
        WHERE {decision_side(tables.model)} IS NOT NULL
    """
