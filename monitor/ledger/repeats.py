"""How much of a group's evidence is one person asking again.

The design effect is the sum of m squared over the sum of m, where m is each subject's number of
predictions in the window. That is 1 plus the ordered pairs that share a subject, per prediction.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np

from monitor.counts import ALL_VERSIONS, Counts, Floats, GroupCounts, Ints
from monitor.ledger.cells import placed_on_record
from monitor.ledger.database import text, texts
from monitor.ledger.groups import (
    Columns,
    Sums,
    decision_side,
    group_name,
    shown_group,
    version_name,
)
from monitor.ledger.join import keep_latest
from monitor.ledger.schema import Tables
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
            sizes = _sizes(of)[0]
            for row in db.rows(f"""
                SELECT shown, name, {pairs} FROM (
                    SELECT subject, {version} AS shown,
                        {group_name(tables.model, attribute)} AS name, {summed}
                    FROM subjects GROUP BY ALL
                ) WHERE list_contains([{texts(of.groups)}]::VARCHAR[], name)
                    AND shown IN ({texts(scope.versions)})
                GROUP BY ALL
            """):
                size = sizes[scope.versions.index(row[0]), :, of.groups.index(row[1])]
                effects[attribute, row[0], row[1]] = _design_effect(np.array(row[2:]), size)
    db.forget("subjects")
    return effects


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

    def __init__(self, rows: Columns, **axes: int) -> None:
        self._shape, place = tuple(axes.values()), flat_place(rows, axes)
        _, run = np.unique(rows["subject"] * prod(self._shape) + place, return_inverse=True)
        # Rises with the minute, and leaps between subjects and places by more than any window.
        position = (run << 33) + rows["minute"]
        order = np.argsort(position)
        self._place, self._minute = place[order], rows["minute"][order]
        self._position = position[order]

    def within(self, times: Ints, period: Period) -> Ints:
        """[time, *axes]: the ordered pairs of predictions in the period that share a subject."""
        enters, leaves = period
        near = (self._minute > times[0] - leaves) & (self._minute <= times[-1] - enters)
        minute, position = self._minute[near], self._position[near]
        index, length = np.arange(len(position)), leaves - enters
        # A pair is in the period from when its later half enters until its earlier half leaves.
        earlier = index - np.searchsorted(position, position - length, side="right")
        later = np.searchsorted(position, position + length) - index - 1
        entries, exits = (minute + enters, earlier), (minute + leaves, later)
        return 2 * running_sum(times, self._shape, self._place[near], entries, exits)


def pairs_over_time(tables: Tables, sums: Sums) -> dict[str, dict[str, Pairs]]:
    """By segment ("" for none) and attribute. Of the events in `tables`, it leaves the latest."""
    keep_latest(tables, "predictions")
    keep_latest(tables, "outcomes")
    tables.db.keep("repeaters", _repeaters(tables))
    return {"": _pairs(tables, sums, version_name())} | {
        name: _pairs(tables, each, segment_name(tables, name, each))
        for name, each in sums.segments.items()
    }


def _pairs(tables: Tables, sums: Sums, named: str) -> dict[str, Pairs]:
    version = f"list_position([{texts(sums.versions[1:])}]::VARCHAR[], {named})"
    pairs = {}
    for name, groups in sums.groups.items():
        shown = shown_group(tables.model, name, groups)
        group = f"list_position([{texts(groups)}]::VARCHAR[], {shown})"
        rows = tables.db.arrays(f"""
            FROM (
                SELECT dense_rank() OVER (ORDER BY subject) AS subject, minute,
                    {group} - 1 AS "group", unnest([0, {version}]) AS version
                FROM repeaters
            ) WHERE "group" IS NOT NULL AND version IS NOT NULL
        """)
        pairs[name] = Pairs(rows, version=len(sums.versions), group=len(groups))
    return pairs


def with_pairs(
    counts: Counts, periods: Periods, pairs: Mapping[str, Mapping[str, Pairs]]
) -> Counts:
    if not pairs:
        return counts
    segments = {n: with_pairs(each, periods, {"": pairs[n]}) for n, each in counts.segments.items()}
    attributes, both = dict(counts.attributes), (*periods.recent, *periods.matured)
    for name, each in pairs[""].items():
        found = np.stack([each.within(counts.times, period) for period in both], axis=2)
        of = attributes[name]
        attributes[name] = _scaled(of, _design_effect(found, _sizes(of)))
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
    """A query for the counted predictions of subjects who have several."""
    return f"""
        FROM ({placed_on_record(tables, "p.subject")})
        WHERE {decision_side(tables.model)} IS NOT NULL AND subject IN (
            SELECT subject FROM {tables["predictions"]} GROUP BY subject HAVING count(*) > 1
        )
    """
