"""One decoding for the small batches of streams that differ only in their topics.

A batch of a few records costs as much to decode as one of a thousand, and the models of one
platform are often set up from one template.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import pyarrow as pa

from monitor.config.model import Model
from monitor.events.batch import Batch
from monitor.events.decode import Decoder
from monitor.sources.base import Records, StreamKey

MOST_RECORDS = 1000
MOST_STREAMS = 16
"""One record that is set aside sends all of them back to be decoded apart."""


class Alike:
    def __init__(self, models: Mapping[str, Model], cased_ids: Collection[str] = ()) -> None:
        """`cased_ids` names the models whose `Decoder` has it."""
        kinds: list[tuple[Model, bool]] = []
        self._sets: dict[tuple[int, str], tuple[Decoder, list[StreamKey]]] = {}
        for name, model in models.items():
            if (kind := (_without_names(model), name in cased_ids)) not in kinds:
                kinds.append(kind)
            for stream, settings in model.streams.items():
                # In the others a record may give several rows, or wait for a registry.
                if settings.format == "json" and not (settings.row_array or settings.where):
                    if (place := (kinds.index(kind), stream)) not in self._sets:
                        self._sets[place] = Decoder(model, stream, cased_ids=kind[1]), []
                    self._sets[place][1].append(StreamKey(name, stream))

    def decode(self, read: Mapping[StreamKey, Records], now: datetime) -> dict[StreamKey, Batch]:
        """For some of the streams, what their own decoders would give."""
        batches: dict[StreamKey, Batch] = {}
        for decoder, keys in self._sets.values():
            small = [key for key in keys if key in read and 0 < len(read[key].table) < MOST_RECORDS]
            for start in range(0, len(small) - 1, MOST_STREAMS):
                some = small[start : start + MOST_STREAMS]
                # A fault must show as its own model's, which decoding them apart sees to.
                with suppress(Exception):
                    parts = _together(decoder, [read[key].table for key in some], now)
                    batches.update(zip(some, parts, strict=False))
        return batches


def _without_names(model: Model) -> Model:
    streams = {str(name): stream.but(topic=None) for name, stream in model.streams.items()}
    return model.but(labels={}, **streams)


def _together(decoder: Decoder, tables: Sequence[pa.Table], now: datetime) -> Iterator[Batch]:
    """A batch for each table, or none unless every record gave just one row."""
    records = pa.concat_tables(tables).combine_chunks()
    whole, start = decoder.decode(Records("", records), now), 0
    if len(whole.table) == len(records) and not (whole.rejected or whole.skipped):
        for table in tables:
            yield Batch(whole.table.slice(start, len(table)), {}, {})
            start += len(table)
