"""Decoded events as the ledger takes them, and how a batch of them is built."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.model import Model
from monitor.config.streams import StreamName

ORDER = {
    "micros": pa.int64(),
    "record_ms": pa.int64(),
    "partition": pa.int32(),
    "offset": pa.int64(),
    "item": pa.int32(),
}
"""The columns that order events. Among several events with one id, the last counts.

`item` is the row in its event. For a change to a table, it is the low bits of its log position.
"""
UNAVAILABLE = "__debezium_unavailable_value"
"""An attribute that an update left out, since it did not change. The ledger keeps its value."""
AN_AMOUNT = "(amount)"
"""The decision or result of an event whose stream has only an amount."""
EMPTY, SET_ASIDE = "(EMPTY)", "(SET ASIDE)"
"""The decision of a prediction that was rejected: for an empty decision, or for a bad field.

No event can say these, since a normalised value has no capitals.
"""


def attribute_column(attribute: str) -> str:
    """Return the name of an attribute's column in a batch."""
    return f"attribute:{attribute}"


def batch_schema(model: Model, stream: StreamName) -> pa.Schema:
    """Return the columns of a stream's batches.

    Decisions, results and attributes are normalised but otherwise as the event gave them: no
    side, bin or merge is applied. An attribute or version that the event lacks is the empty text.
    A null `result` retracts an outcome, and `erased` a person's attributes.
    In `id` and `subject` a UUID is in lower case, and in `given_id` and `given_subject` as it came.
    """
    attributes = {attribute_column(name): pa.string() for name in model.factors}
    by_stream = {
        "predictions": {
            "version": pa.string(),
            "subject": pa.string(),
            "given_subject": pa.string(),
            "decision": pa.string(),
            "score": pa.float64(),
            **attributes,
        },
        "outcomes": {"result": pa.string()},
        "people": {"erased": pa.bool_(), **attributes},
    }
    ids = {"id": pa.string(), "given_id": pa.string()}
    numbers = dict.fromkeys(model.streams[stream].numbers, pa.float64())
    return pa.schema({**ids, **ORDER, **by_stream[stream], **numbers, "listed": pa.bool_()})


class Rejection(NamedTuple):
    """Events set aside for one reason, and where the first of them is."""

    events: int
    partition: int
    offset: int
    advice: str
    """The field or limit concerned, and the fix. It holds no value from the event."""


@dataclass(frozen=True, slots=True)
class Batch:
    """The decoded events of one stream, and a tally of the events that were set aside.

    Each event is in `table` with `listed` true, or else in `rejected` or `skipped`. An event whose
    decision or result is in neither list is rejected, and is also in `table` with `listed` false:
    it is stored, so that it counts once the lists are mended. So is a prediction whose decision is
    `EMPTY` or `SET_ASIDE`. Until then each of them counts as undecided.
    """

    table: pa.Table
    rejected: Mapping[str, Rejection]
    skipped: Mapping[str, int]
    too_old: Mapping[int, int] = field(default_factory=dict)
    """How many predictions came too late for the history to count them, by day since 1970."""
    unusable: Mapping[str, Rejection] = field(default_factory=dict)
    """Events in `table` that had a bad field, which only some measures need."""
    rejected_decisions: int = 0
    """How many decisions the rejected events stood for, as far as their `count` says."""


Column: TypeAlias = pa.Array | pa.ChunkedArray


class BatchBuilder:
    """A table that each step adds columns to and takes rows from, so a row has one fate.

    In every mask, null means false.
    """

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.rejected: dict[str, Rejection] = {}
        self.skipped: Counter[str] = Counter()
        self.unusable: dict[str, Rejection] = {}
        self.rejected_decisions = 0
        self._keeps_rejected = False

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return self._position(name) >= 0

    def __getitem__(self, name: str) -> Column:
        return self.table[name]

    def get(self, name: str) -> Column | None:
        return self.table[name] if name in self else None

    def __setitem__(self, name: str, column: Column) -> None:
        if (position := self._position(name)) >= 0:
            self.table = self.table.set_column(position, name, column)
        else:
            self.table = self.table.append_column(name, column)

    def discard(self, *names: str) -> None:
        """Drop these columns, if they are there."""
        self.table = self.table.drop_columns([name for name in names if name in self])

    def update(self, columns: pa.Table) -> None:
        """Add or replace each of these columns."""
        for name in columns.column_names:
            self[name] = columns[name]

    def fill(self, name: str, value: object, kind: pa.DataType) -> None:
        """Set a column that has the same value in every row."""
        self[name] = pa.repeat(pa.scalar(value, kind), len(self))

    def skip(self, mask: Column, reason: str) -> None:
        """Drop these rows, and count them as left out on purpose."""
        if count := pc.sum(mask).as_py():
            self.skipped[reason] += count
            self._drop(mask)

    def reject(self, mask: Column, reason: str, advice: str) -> None:
        """Count these rows as rejected, and drop them unless within `keeping_rejected`."""
        if not pc.any(mask).as_py():
            return
        self.report(mask, reason, advice)
        if self._keeps_rejected:
            self._flag("set_aside", mask)
        else:
            self._drop(mask)

    @contextmanager
    def keeping_rejected(self) -> Iterator[None]:
        """Keep the rows that the block rejects, and flag them in the column `set_aside`."""
        self._keeps_rejected = True
        try:
            yield
        finally:
            self._keeps_rejected = False

    def report(self, mask: Column, reason: str, advice: str) -> None:
        """Count these rows as rejected, but keep them, flagged in the column `is_rejected`."""
        mask = self._not_yet_rejected(mask)
        if not self._tally(self.rejected, mask, reason, advice):
            return
        self._flag("is_rejected", mask)
        if "count" in self:
            decisions = pc.abs(self["count"].filter(mask).fill_null(1))
            self.rejected_decisions += int(pc.sum(pc.min_element_wise(decisions, 2.0**53)).as_py())

    def report_unusable(self, mask: Column, reason: str, advice: str) -> None:
        """Count these rows as having a bad field. They stay, for the measures that do without."""
        self._tally(self.unusable, self._not_yet_rejected(mask), reason, advice)

    def _position(self, name: str) -> int:
        """Return where a column is in the table, or -1 if it is not there."""
        return int(self.table.schema.get_field_index(name))

    def _not_yet_rejected(self, mask: Column) -> Column:
        return pc.and_not(mask, self["is_rejected"]) if "is_rejected" in self else mask

    def _flag(self, name: str, mask: Column) -> None:
        flags = mask.fill_null(False)
        self[name] = pc.or_(self[name], flags) if name in self else flags

    def _tally(self, tallies: dict[str, Rejection], mask: Column, reason: str, advice: str) -> int:
        """Add these rows to the reason's tally, and return how many they are."""
        count: int = pc.sum(mask, min_count=0).as_py()
        if count:
            first = pc.index(mask, True).as_py()
            partition, offset = self["partition"][first].as_py(), self["offset"][first].as_py()
            known = tallies.get(reason, Rejection(0, partition, offset, advice))
            tallies[reason] = known._replace(events=known.events + count)
        return count

    def _drop(self, mask: Column) -> None:
        self.table = self.table.filter(pc.invert(mask.fill_null(False)))
