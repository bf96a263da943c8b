"""Which group, version and segment's value each cell counts under, and which of them are shown.

Names stay in Arrow arrays, so that an attribute with a million values never becomes Python objects.
"""

import re
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.attributes import MAX_GROUPS, MISSING, OTHER, UNNAMED
from monitor.counts import NEVER, Bools, Ints
from monitor.events.batch import attribute_column
from monitor.ledger.groups import group_name
from monitor.ledger.schema import Tables

NO_NAME = -1
"""The position of a cell that has no name, as it is from before its attribute was configured."""


class Names(NamedTuple):
    """The name of each cell, as a position among the distinct names."""

    distinct: pa.StringArray
    positions: Ints

    @classmethod
    def of(cls, texts: pa.ChunkedArray) -> Self:
        coded = pc.dictionary_encode(texts.combine_chunks())
        return cls(coded.dictionary, np.asarray(coded.indices.fill_null(NO_NAME), np.int64))

    def only(self, cells: Bools) -> Self:
        """Return these names for some of the cells, and `NO_NAME` for the others."""
        return self._replace(positions=np.where(cells, self.positions, NO_NAME))

    def sizes(self, cell_sizes: Ints) -> Ints:
        """Return how many predictions each distinct name has."""
        sizes = np.zeros(len(self.distinct) + 1, np.int64)
        np.add.at(sizes, self.positions, cell_sizes)
        return sizes[:NO_NAME]

    def among(self, shown: tuple[str, ...], otherwise: int) -> Ints:
        """Return each cell's position in `shown`, or `otherwise` if its name is not shown."""
        in_shown = pc.index_in(self.distinct, pa.array(shown, pa.string())).fill_null(otherwise)
        return np.asarray(np.append(in_shown, NO_NAME)[self.positions], np.int64)


def group_names(tables: Tables, attribute: str, cells: pa.Table) -> Names:
    """Return each cell's group in an attribute, an intersection or a segment.

    The SQL that names a group takes far longer to plan than to run. So it is run on the distinct
    values alone, and only when those differ from the last time.
    """
    parts = tables.model.parts.get(attribute, (attribute,))
    stored = cells.select([attribute_column(part) for part in parts])
    if not len(stored):
        return Names.of(stored[0])
    combination = first = np.zeros(len(cells), np.int64)
    for values in map(Names.of, stored.columns):
        combined = combination * (len(values.distinct) + 1) + values.positions
        _, first, combination = np.unique(combined, return_index=True, return_inverse=True)
    distinct, known = stored.take(first), tables.group_names.get(attribute)
    if not (known and known[0].equals(distinct)):
        with tables.db.viewing("stored_values", distinct), tables.db.working_on(len(distinct)):
            sql = f"SELECT ({group_name(tables.model, attribute)})::VARCHAR FROM stored_values"
            known = tables.group_names[attribute] = distinct, tables.db.table(sql)[0]
    names = Names.of(known[1])
    return names._replace(positions=names.positions[combination])


class Shown(NamedTuple):
    groups: tuple[str, ...]
    """In display order."""
    pooled: int
    """How many groups are in `(other)` only because there are too many."""


def shown_groups(names: Names, cell_sizes: Ints, min_size: int) -> Shown:
    """Return the groups that have `min_size` predictions and are among the `MAX_GROUPS` largest.

    The rest are merged into `(other)`.
    """
    sizes = names.sizes(cell_sizes)
    is_unnamed = np.asarray(pc.is_in(names.distinct, pa.array(UNNAMED)))
    large = np.flatnonzero(~is_unnamed & (sizes >= max(min_size, 1)))
    largest = _first_by(-sizes[large], names.distinct.take(large), MAX_GROUPS)
    unnamed = names.distinct.filter(is_unnamed & (sizes > 0)).to_pylist()
    has_others = np.count_nonzero(~is_unnamed & (sizes > 0)) > len(largest)
    groups = {*largest, *unnamed, *([OTHER] if has_others else [])}
    return Shown(tuple(sorted(groups, key=display_order)), len(large) - len(largest))


def newest_versions(
    names: Names, cell_sizes: Ints, last_minutes: Ints, min_size: int, limit: int
) -> tuple[str, ...]:
    """Return up to `limit` of the most recently used versions that have `min_size` predictions.

    They are sorted by name, with `v9` before `v10`.
    """
    last = np.full(len(names.distinct) + 1, NEVER)
    np.maximum.at(last, names.only(cell_sizes > 0).positions, last_minutes)
    large = np.flatnonzero(names.sizes(cell_sizes) >= max(min_size, 1))
    newest = _first_by(-last[large], names.distinct.take(large), limit)
    return tuple(sorted(newest, key=_natural_order))


def _first_by(ranks: Ints, names: pa.StringArray, limit: int) -> list[str]:
    """Return the names with the lowest ranks, in any order. Equal ranks go by name."""
    if len(names) <= limit:
        return list(names.to_pylist())
    keys = [("rank", "ascending"), ("name", "ascending")]
    order = pc.sort_indices(pa.table({"rank": ranks, "name": names}), keys)
    return list(names.take(order[:limit]).to_pylist())


@lru_cache(maxsize=4096)
def display_order(group: str) -> tuple[object, ...]:
    """Return a sort key that puts groups in natural order, then `(other)`, then `(missing)`."""
    # The lowest bin, `<25`, would otherwise follow those that start with a digit.
    return group == MISSING, group == OTHER, _natural_order(group.replace("<", "0"))


def _natural_order(name: str) -> list[tuple[str, int]]:
    """Return a sort key that compares digits as numbers, so that `v9` comes before `v10`."""
    return [(word, int(digits or 0)) for word, digits in re.findall(r"(\D*)(\d{0,18})", name)]
