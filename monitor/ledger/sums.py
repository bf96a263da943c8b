"""The counts that the agent would have read at each time of a history.

The ledger keeps only the events that stand. Here each event stands from its own time until the
next one of its id, so an outcome counts once it is known, and a correction once it is made.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from monitor.config.streams import StreamName
from monitor.config.values import minutes
from monitor.counts import LOST, NEVER, Counts, Floats, GroupCounts, Ints
from monitor.ledger.cells import cell_columns, placed
from monitor.ledger.database import minute_of, texts
from monitor.ledger.groups import MOST_VERSIONS, Sums, shown_group, tally, version_name
from monitor.ledger.join import EARLIEST_FIRST, KEYS, LATEST_FIRST
from monitor.ledger.repeats import repeaters
from monitor.ledger.schema import Tables
from monitor.ledger.windows import ALWAYS, LAST_MINUTE, Span, joins_nothing, overlap_share


@dataclass(frozen=True, slots=True)
class Changes:
    """At the minute `known`, `n` predictions of an earlier `minute` join or leave a `place`.

    The arrays are parallel and in order of `minute`. A place is a flat position in `shape`.
    """

    shape: tuple[int, ...]
    place: Ints
    minute: Ints
    known: Ints
    n: Ints

    @classmethod
    def of(cls, sums: dict[str, Ints], **axes: int) -> Self:
        order = np.argsort(sums["minute"], kind="stable")
        place = _flat(sums, axes)
        return cls(
            tuple(axes.values()), place[order], *(sums[c][order] for c in ("minute", "known", "n"))
        )

    def within(self, times: Ints, length: int, delay: int) -> Ints:
        """[time, *shape], for a window of `length` minutes moved back by `delay`."""
        reach = np.array([times[0] - length, times[-1]]) - delay
        near = slice(*np.searchsorted(self.minute, reach, side="right"))
        minute, known, place, n = (
            self.minute[near],
            self.known[near],
            self.place[near],
            self.n[near],
        )
        entered = _running(times, self.shape, np.maximum(known, minute + delay), place, n)
        left = _running(times, self.shape, np.maximum(known, minute + delay + length), place, n)
        return entered - left


@dataclass(frozen=True, slots=True)
class Pairs:
    """Predictions in order of subject and place, then of `minute`."""

    shape: tuple[int, ...]
    place: Ints
    minute: Ints
    position: Ints
    """Rises with the order, and leaps between subjects by more than any window."""

    @classmethod
    def of(cls, rows: dict[str, Ints], **axes: int) -> Self:
        place = _flat(rows, axes)
        _, run = np.unique(rows["subject"] * prod(axes.values()) + place, return_inverse=True)
        position = (run << 33) + rows["minute"]
        order = np.argsort(position)
        return cls(tuple(axes.values()), place[order], rows["minute"][order], position[order])

    def within(self, times: Ints, length: int, delay: int) -> Ints:
        """[time, *shape]: the ordered pairs of predictions in the window that share a subject."""
        near = (self.minute > times[0] - delay - length) & (self.minute <= times[-1] - delay)
        minute, place, position = self.minute[near], self.place[near], self.position[near]
        index = np.arange(len(position))
        # A pair is in the window from when its later half enters until its earlier half leaves.
        earlier = index - np.searchsorted(position, position - length, side="right")
        later = np.searchsorted(position, position + length) - index - 1
        entered = _running(times, self.shape, minute + delay, place, earlier)
        return 2 * (entered - _running(times, self.shape, minute + delay + length, place, later))


def _flat(columns: dict[str, Ints], axes: dict[str, int]) -> Ints:
    place = np.zeros_like(columns["minute"])
    for axis, size in axes.items():
        place = place * size + columns[axis]
    return place


def _running(times: Ints, shape: tuple[int, ...], when: Ints, place: Ints, n: Ints) -> Ints:
    """[time, *shape]: the sum of `n` over all that has happened by each time."""
    size, steps = prod(shape), len(times) + 1
    sums = np.bincount(np.searchsorted(times, when) * size + place, n, steps * size)
    return sums.astype(np.int64).reshape(steps, *shape)[:-1].cumsum(axis=0)


class Timeline:
    def __init__(
        self, tables: Tables, period: Span = ALWAYS, unobserved: Sequence[Span] = ()
    ) -> None:
        """`tables` holds every event, as `append` stores them, and is used up."""
        self._model = model = tables.model
        minute = minute_of("micros")
        tables.db.run(f"""
            DELETE FROM {tables["predictions"]}
            WHERE {minute} < {period.start} OR {minute} >= {period.end}
        """)
        _keep_latest(tables, "people")
        found = _tally_changes(tables)
        self._pairs = _pairs(tables, found) if model.predictions.subject else {}
        for sums in found.sums.values():
            for start, end in [ALWAYS] if joins_nothing(model, found) else unobserved:
                sums["result"][(sums["minute"] >= start) & (sums["minute"] < end)] = LOST
        self._versions, self._groups, self._pooled = found.versions, found.groups, found.pooled
        versions, totals = len(found.versions), found.totals
        self._changes = {
            name: Changes.of(
                sums, version=versions, group=len(found.groups[name]), decision=2, result=4
            )
            for name, sums in found.sums.items()
        }
        self._overlap = Changes.of(totals, overlap=3)
        self._minutes = [
            np.unique(np.append(totals["minute"][(totals["version"] == v) | (v == 0)], NEVER))
            for v in range(versions)
        ]
        self.busy: Ints = self._minutes[0][1:]
        """The minutes that have predictions."""
        self.last = int(self._minutes[0][-1])
        """The minute of the last prediction, or `NEVER`."""
        self.first = int(totals["minute"].min(initial=self.last))

    def counts(self, times: Ints) -> Counts:
        """`times` are minutes, in rising order."""
        delay = minutes(self._model.delay)
        return Counts(
            times=times,
            versions=self._versions,
            windows=self._model.windows,
            attributes={name: self._group_counts(name, times) for name in self._groups},
            earliest=self.first,
            latest=np.stack(
                [each[np.searchsorted(each, times, side="right") - 1] for each in self._minutes], 1
            ),
            overlap=overlap_share(self._windows(self._overlap, times, 0, axis=1)),
            matured_overlap=overlap_share(self._windows(self._overlap, times, delay, axis=1)),
        )

    def _group_counts(self, name: str, times: Ints) -> GroupCounts:
        changes, delay = self._changes[name], minutes(self._model.delay)
        recent = _with_pool(self._windows(changes, times, 0).sum(axis=-1))
        matured = _with_pool(self._windows(changes, times, delay))
        on_record = minutes(self._model.retention) - delay
        return GroupCounts(
            self._groups[name],
            recent,
            matured,
            history=_with_pool(changes.within(times, on_record, delay)),
            recent_repeats=self._repeats(name, times, 0, recent.sum(axis=-1)),
            matured_repeats=self._repeats(name, times, delay, matured.sum(axis=(-1, -2))),
            pooled=self._pooled[name],
        )

    def _repeats(self, name: str, times: Ints, delay: int, sizes: Ints) -> Floats:
        if not self._pairs:
            return np.full(sizes.shape, float(self._model.repeats))
        return 1 + self._windows(self._pairs[name], times, delay) / np.maximum(sizes, 1)

    def _windows(self, sums: Changes | Pairs, times: Ints, delay: int, axis: int = 2) -> Ints:
        lengths = (minutes(window.length) for window in self._model.windows)
        return np.stack([sums.within(times, length, delay) for length in lengths], axis)


def _with_pool(counts: Ints) -> Ints:
    counts[:, 0] = counts.sum(axis=1)
    return counts


def _keep_latest(tables: Tables, stream: StreamName) -> None:
    tables.db.run(f"""
        DELETE FROM {tables[stream]} WHERE rowid IN (
            SELECT rowid FROM {tables[stream]}
            QUALIFY row_number() OVER (PARTITION BY {KEYS[stream]} ORDER BY {LATEST_FIRST}) > 1
        )
    """)


def _tally_changes(tables: Tables) -> Sums:
    db, model, minute = tables.db, tables.model, minute_of("micros")
    for stream in ("predictions", "outcomes"):
        db.keep(
            f"standing_{stream}",
            f"""
            SELECT *, {minute} AS since, lead({minute}, 1, {LAST_MINUTE})
                OVER (PARTITION BY {KEYS[stream]} ORDER BY {EARLIEST_FIRST}) AS until
            FROM {tables[stream]} QUALIFY since < until
            """,
        )
    predictions, people = "standing_predictions", tables["people"]
    alone = placed(
        model, predictions, "(FROM standing_outcomes LIMIT 0)", people, "p.since, p.until"
    )
    both = "greatest(p.since, o.since) AS since, least(p.until, o.until) AS until"
    db.keep("joined", placed(model, predictions, "standing_outcomes", people, both))
    db.keep(
        "spans",
        f"""
        SELECT *, 1 AS n FROM ({alone})
        UNION ALL SELECT *, 1 FROM joined WHERE result IS NOT NULL AND since < until
        UNION ALL SELECT * REPLACE (NULL AS result, false AS late), -1 FROM joined
            WHERE result IS NOT NULL AND since < until
        """,
    )
    db.forget("standing_predictions", "standing_outcomes", "joined")
    _sum_by_cell(tables, cell_columns(model))
    return tally(db, model, "timeline_cells", "minute, known", model.min_group_size, MOST_VERSIONS)


def _sum_by_cell(tables: Tables, columns: Sequence[str]) -> None:
    listed, delay = ", ".join(columns), minutes(tables.model.delay)
    same = " AND ".join(f"cells.{each} IS NOT DISTINCT FROM spans.{each}" for each in columns)
    tables.db.keep(
        "timeline_cells",
        f"SELECT row_number() OVER () AS cell, * FROM (SELECT DISTINCT {listed} FROM spans)",
    )
    placed_spans = f"spans JOIN timeline_cells cells ON {same}"
    # An outcome that is known before its prediction matures might as well be known at once.
    # Saying so merges most changes of a minute.
    early = "cells.result IS NOT NULL OR spans.n < 0"
    known = f"CASE WHEN ({early}) AND {{0}} <= minute + {delay} THEN minute ELSE {{0}} END"
    tables.db.keep(
        "sums",
        f"""
        SELECT cell, minute, known, sum(n) AS n, minute AS first, minute AS last FROM (
            SELECT cell, minute, {known.format("since")} AS known, n FROM {placed_spans}
            UNION ALL
            SELECT cell, minute, {known.format("until")}, -n FROM {placed_spans}
            WHERE until < {LAST_MINUTE}
        ) GROUP BY ALL HAVING sum(n) <> 0
        """,
    )


def _pairs(tables: Tables, found: Sums) -> dict[str, Pairs]:
    _keep_latest(tables, "predictions")
    _keep_latest(tables, "outcomes")
    tables.db.keep("repeaters", repeaters(tables))
    version = f"list_position([{texts(found.versions[1:])}]::VARCHAR[], {version_name()})"
    pairs = {}
    for name, groups in found.groups.items():
        shown = shown_group(tables.model, name, groups)
        group = f"list_position([{texts(groups)}]::VARCHAR[], {shown})"
        rows = tables.db.arrays(f"""
            FROM (
                SELECT dense_rank() OVER (ORDER BY subject) AS subject, minute,
                    {group} - 1 AS "group", unnest([0, {version}]) AS version
                FROM repeaters
            ) WHERE "group" IS NOT NULL AND version IS NOT NULL
        """)
        pairs[name] = Pairs.of(rows, version=len(found.versions), group=len(groups))
    return pairs
