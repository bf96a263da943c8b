"""Adding up the sums of cells by named group, for each version and each segment's values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from monitor.config.attributes import OTHER
from monitor.config.model import Model
from monitor.counts import ALL_VERSIONS, FAVOURABLE, Bools, Ints, Slice
from monitor.ledger.cuts import cut_columns, rows_at_cut, with_cuts
from monitor.ledger.groups import decision_level, result_side, version_name
from monitor.ledger.measures import any_left, measures, sums_as_limbs
from monitor.ledger.naming import NO_NAME, Names, group_names, newest_versions, shown_groups
from monitor.ledger.rollups import GroupingSets, covering, grouping_sets
from monitor.ledger.schema import Tables

MAX_LIVE_VERSIONS, MAX_VERSIONS = 20, 200
"""How many versions are measured apart, the newest first: in the agent, and in a finite history."""


Columns = dict[str, Ints]
"""A table of whole numbers, as one array per column. Positions may have only 16 bits."""
BY_VERSION = ""
"""The key of the breakdown by version, where the others go by their segment's name."""
NO_SIDE = -1
"""The `decision` of undecided predictions, until they are moved to a column of their own."""
MAX_ROWS_AT_ONCE = 300_000
"""About how many rows of sums one statement adds up for several attributes, to bound its memory."""


@dataclass(frozen=True, slots=True)
class Breakdown:
    """Sums that hold every prediction once, divided by version or by one segment's values.

    Rows are in order of `minute`: from the minute `known` on, that minute has `n` more predictions.
    Each of the model's measures has its `limbs` beside `n`, and each cut has a column, as
    `cuts.py` describes. The other columns are positions.
    """

    names: tuple[str, ...]
    """`(all)`, and then the versions or the values. A row's `version` is a position here, and is 0
    for predictions that are counted in the pool alone."""
    attributes: dict[str, Columns]
    """Each attribute's rows, by `version`, `group`, `decision` and `result`.

    The column `undecided` has the predictions without a usable decision, which are in no other sum.
    """
    totals: Columns
    """Everyone's rows: by `overlap` and `late`, not `group`, with a `first` and `last` minute."""


@dataclass(frozen=True, slots=True)
class Sums:
    """What the ledger reads out for one model, from which windows are counted at any time."""

    groups: dict[str, tuple[str, ...]]
    pooled: dict[str, int]
    """How many of each attribute's groups are in `(other)` because there are too many."""
    breakdowns: dict[str, Breakdown]
    """The breakdown `BY_VERSION` first, and then one under each segment's name."""

    @property
    def by_version(self) -> Breakdown:
        return self.breakdowns[BY_VERSION]

    @property
    def slices(self) -> dict[Slice, tuple[Breakdown, int]]:
        """The slices in the order of `Counts`, each with its breakdown and its position there."""
        return {
            Slice(segment=segment, value=name) if segment else Slice(name): (breakdown, position)
            for segment, breakdown in self.breakdowns.items()
            for position, name in enumerate(breakdown.names)
            if position or segment == BY_VERSION
        }

    def by_cut(self, model: Model) -> dict[str | None, "Sums"]:
        """Return these sums under None, and under each cut's name the two-sided sums at that cut.

        A cut is left out if there are predictions, and none of them was counted at it.
        """
        by_cut: dict[str | None, Sums] = {None: self}
        for cut, column in cut_columns(model).items():
            breakdowns = {
                segment: Breakdown(
                    breakdown.names,
                    {name: rows_at_cut(r, column) for name, r in breakdown.attributes.items()},
                    rows_at_cut(breakdown.totals, column),
                )
                for segment, breakdown in self.breakdowns.items()
            }
            if len(breakdowns[BY_VERSION].totals["n"]) or not len(self.by_version.totals["n"]):
                by_cut[cut] = replace(self, breakdowns=breakdowns)
        return by_cut


def sum_by_group(
    tables: Tables,
    cells_table: str,
    min_size: int,
    max_versions: int,
    sets: GroupingSets | None = None,
) -> Sums:
    """Turn the temporary table `sums`, which is by cell, into `Sums` by named group, and drop it.

    That table has `cell`, `minute`, `known`, `first`, `last` and the summed columns. A group, a
    version or a segment's value is named once it has `min_size` predictions. `sets` are the
    grouping sets of `cells_table`, if they are not the model's usual ones.
    """
    [sums] = sum_in_portions(tables, cells_table, min_size, max_versions, sets)
    return sums


def sum_in_portions(
    tables: Tables,
    cells_table: str,
    min_size: int,
    max_versions: int,
    sets: GroupingSets | None = None,
    *,
    portions: int = 1,
    attributes: Collection[str] | None = None,
) -> Iterator[Sums]:
    """Yield what `sum_by_group` returns, with each value of a segment in only one of the portions.

    Every portion has all the names, and the whole breakdown by version. Given `attributes`, it has
    only those.
    """
    model = tables.model
    cells = _Cells(tables, cells_table, sets or grouping_sets(model))
    shown = {
        attribute: shown_groups(cells.groups_in(attribute, BY_VERSION), cells.sizes, min_size)
        for attribute in model.parts
        if attributes is None or attribute in attributes
    }
    groups = {attribute: shown[attribute].groups for attribute in shown}
    names, versions = Names.of(cells.table["version"]), tuple[str, ...]()
    if model.predictions.version:
        of_totals = names.only(cells.is_total(BY_VERSION))
        versions = newest_versions(of_totals, cells.sizes, cells["last"], min_size, max_versions)
    by_version = {BY_VERSION: cells.breakdown(BY_VERSION, groups, names, versions)}
    pooled = {attribute: shown[attribute].pooled for attribute in shown}

    def by_value(segment: str, portion: int) -> Breakdown:
        names = group_names(tables, segment, cells.table)
        values = shown_groups(names.only(cells.is_total(segment)), cells.sizes, min_size).groups
        return cells.breakdown(segment, groups, names, values, slice(portion, None, portions))

    for portion in range(portions if model.segments else 1):
        yield Sums(groups, pooled, by_version | {s: by_value(s, portion) for s in model.segments})
    tables.db.forget("sums")


class _Cells:
    """A model's cells, with their sizes in the table `sums`. `cells["last"]` gives a column."""

    def __init__(self, tables: Tables, cells_table: str, sets: GroupingSets) -> None:
        self._db, self._model, self._sets = tables.db, tables.model, sets
        self.table = tables.db.table(f"""
            SELECT cell, grouping_set, {version_name()} AS version, overlap, late::INTEGER AS late,
                coalesce({decision_level(self._model)}, {NO_SIDE}) AS decision,
                {result_side(self._model)} AS result, {", ".join(tables.attribute_columns)},
                coalesce(size, 0)::BIGINT AS size, coalesce(last, 0) AS last,
                coalesce(rows_of_sums, 0) AS rows_of_sums
            FROM {cells_table} LEFT JOIN (
                SELECT cell, sum(n) AS size, max(last) AS last, count(*) AS rows_of_sums
                FROM sums GROUP BY cell
            ) USING (cell)
        """)
        self.sizes = self["size"]
        self._is_decided = self["decision"] != NO_SIDE
        self._groups = {name: group_names(tables, name, self.table) for name in self._model.parts}

    def __getitem__(self, column: str) -> Ints:
        return np.asarray(self.table[column], np.int64)

    def is_total(self, segment: str) -> Bools:
        """Return the cells that count each decided prediction once, in a breakdown's totals."""
        return np.asarray(self._counts_by((), segment) & self._is_decided)

    def groups_in(self, attribute: str, segment: str) -> Names:
        """Return the groups of the cells that count each prediction once in an attribute."""
        is_counted = self._is_decided | self._model.counts_undecided(attribute)
        parts = self._model.parts[attribute]
        return self._groups[attribute].only(self._counts_by(parts, segment) & is_counted)

    def _counts_by(self, factors: Sequence[str], segment: str) -> Bools:
        wanted = [*factors, segment] if segment else factors
        return np.asarray(self["grouping_set"] == covering(self._sets, wanted))

    def breakdown(
        self,
        segment: str,
        groups: Mapping[str, tuple[str, ...]],
        names: Names,
        slices: tuple[str, ...],
        portion: slice = slice(None),
    ) -> Breakdown:
        """Return the rows of `sums` added up by slice and group.

        `names` has each cell's version, or its value of the segment, and `slices` those that are
        shown. Any other version counts in the pool alone, and any other value or group under
        `(other)`. Only the slices at the positions `portion` get rows.
        """
        slice_of_cell = 1 + names.among(slices, _position_of_other(slices) if segment else NO_NAME)
        group_of_cell = [
            self.groups_in(attribute, segment).among(shown, _position_of_other(shown))
            for attribute, shown in groups.items()
        ]
        # The totals are one more part, whose "group" holds a cell's `overlap` and `late`.
        in_totals = np.where(self.is_total(segment), 2 * self["overlap"] + self["late"], NO_NAME)
        is_wanted = np.isin(slice_of_cell, np.arange(1 + len(slices))[portion])
        parts = np.where(is_wanted, [*group_of_cell, in_totals], NO_NAME)
        statements = (parts != NO_NAME).sum(0) @ self["rows_of_sums"] // MAX_ROWS_AT_ONCE + 1
        summed = (
            rows
            for some_parts in np.array_split(parts, min(statements, len(parts)))
            for rows in self._summed(slice_of_cell, some_parts)
        )
        attributes = {}
        for attribute, rows in zip(groups, summed, strict=False):
            del rows["first"], rows["last"]
            attributes[attribute] = with_cuts(self._model, _with_undecided(self._model, rows))
        [totals] = summed
        totals["overlap"], totals["late"] = np.divmod(totals.pop("group"), 2)
        return Breakdown((ALL_VERSIONS, *slices), attributes, with_cuts(self._model, totals))

    def _summed(self, slice_of_cell: Ints, groups: Ints) -> Iterator[Columns]:
        """Yield each part's rows of `sums`, added up by slice and group, in order of minute.

        `groups` is [part, cell].
        """
        part, position = np.nonzero(groups != NO_NAME)
        keys = {
            "part": part,
            "version": slice_of_cell[position],
            "group": groups[part, position],
            "decision": self["decision"][position],
            "result": self["result"][position],
        }
        # Narrow keys are grouped nearly twice as fast, and halve the rows' memory.
        members = {key: pa.array(values, pa.int16()) for key, values in keys.items()}
        with self._db.viewing("members", pa.table(members | {"cell": self["cell"][position]})):
            rows = self._db.arrays(f"""
                SELECT part, version, "group", decision, result, minute, known,
                    min(first) AS first, max(last) AS last, {sums_as_limbs(self._model)}
                FROM sums JOIN members USING (cell) GROUP BY ALL HAVING {any_left(self._model)}
            """)
        order = np.lexsort((rows["minute"], rows["part"]))
        edges = rows.pop("part")[order].searchsorted(np.arange(len(groups) + 1))
        # Column by column, since a segment can have millions of rows.
        for key, values in rows.items():
            kind: type = np.int16 if key in keys else np.int64
            rows[key] = values.astype(kind, copy=False)[order]
        for start, end in pairwise(edges):
            yield {key: values[start:end] for key, values in rows.items()}


def _position_of_other(names: Sequence[str]) -> int:
    return names.index(OTHER) if OTHER in names else NO_NAME


def _with_undecided(model: Model, rows: Columns) -> Columns:
    """Return the rows with the predictions of `NO_SIDE` moved from `n` to `undecided`."""
    is_decided = rows["decision"] != NO_SIDE
    if is_decided.all():
        return rows | {"undecided": np.broadcast_to(0, is_decided.shape)}
    summed = ["n", *(limb for measure in measures(model) for limb in measure.limbs)]
    return rows | {
        **{column: rows[column] * is_decided for column in summed},
        "decision": np.where(is_decided, rows["decision"], FAVOURABLE),
        "undecided": rows["n"] * ~is_decided,
    }
