"""One reading of a `where` field for all the models that share a topic."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.streams import Stream
from monitor.config.values import fold_side
from monitor.events.fields import text_column
from monitor.events.records import locate_in, read_events
from monitor.events.registry import Registry
from monitor.events.values import respell
from monitor.sources.base import Records

FEWEST_STREAMS = 3
"""Routing parses each record once more, which fewer streams would not win back."""


class Router:
    """For one poll. It takes from a stream only records that its decoder would skip by `where`.

    A record that is at fault, or a deletion, still goes to every stream, to meet its fate there.
    """

    def __init__(self, shares: Iterable[tuple[Records, Stream]], registry: Registry | None) -> None:
        self._registry = registry
        self._readers = Counter(
            _reading(records, stream, field) for records, stream in shares for field in stream.where
        )
        self._values: dict[object, tuple[Records, dict[str, int], np.ndarray]] = {}
        """The records are kept so that their `id` stays theirs."""

    def share(self, records: Records, stream: Stream) -> tuple[Records, int]:
        """The records that may be the stream's, and how many are not."""
        kept = np.ones(len(records.table), bool)
        for field, wanted in stream.where.items():
            reading = _reading(records, stream, field)
            if reading and self._readers[reading] >= FEWEST_STREAMS:
                if reading not in self._values:
                    self._values[reading] = records, *self._read(records, stream, field)
                _, codes, coded = self._values[reading]
                kept &= np.isin(coded, [-1, *(codes[each] for each in wanted if each in codes)])
        if kept.all():
            return records, 0
        table = records.table.filter(kept).combine_chunks()
        return replace(records, table=table), len(kept) - len(table)

    def _read(
        self, records: Records, stream: Stream, field: str
    ) -> tuple[dict[str, int], np.ndarray]:
        """A code for each value of the field, and each record's: -1 where it cannot be told."""
        size = len(records.table)
        numbered = replace(records, table=records.table.append_column("nth", [np.arange(size)]))
        events = read_events(numbered, stream, {field: locate_in(stream, field)}, self._registry)
        events.skip(events["deleted"], "tombstone")
        values = respell(events[text_column(field)], fold_side)
        distinct: pa.Array = pc.unique(values)
        coded = np.full(size, -1, np.int32)
        coded[events["nth"].to_numpy()] = np.asarray(pc.index_in(values, distinct))
        return {value: code for code, value in enumerate(distinct.to_pylist())}, coded


def _reading(records: Records, stream: Stream, field: str) -> object:
    """All that a field's value depends on; None where a record may have several, or tensors."""
    location = locate_in(stream, field)
    if location.place == "$row" or stream.envelope == "open_inference":
        return None
    return id(records), location, stream.format, stream.envelope, stream.rows, stream.is_table
