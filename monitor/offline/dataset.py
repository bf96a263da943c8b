"""A finite history of one model's events, from files, data frames or its streams."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from monitor.config.model import Model
from monitor.config.root import Config
from monitor.config.streams import StreamName
from monitor.config.values import DAY
from monitor.errors import ConfigError
from monitor.events.batch import Batch
from monitor.events.decode import Decoder
from monitor.events.fields import find_column
from monitor.events.layout import layout_for
from monitor.events.registry import Registry
from monitor.health import Gap
from monitor.ledger.database import to_minute
from monitor.ledger.windows import FIRST_MINUTE, LAST_MINUTE, Span
from monitor.offline.summaries import MAX_BYTES, MAX_ROWS, find_totals
from monitor.offline.totals import in_footer
from monitor.sources.base import Records, Rows
from monitor.sources.files.accounting import number_fields
from monitor.sources.files.source import read_file, read_frame

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Table: TypeAlias = "Path | pd.DataFrame | pa.Table"

STREAM_EXAMPLES = {
    "outcomes": "{id: request_id, result: {field: repaid, favourable: [true]}}",
    "people": "{id: customer_id, match: subject}",
}


@dataclass(frozen=True, eq=False)
class Dataset:
    """One model's config, and the tables or streams that its history is read from."""

    config: Config
    name: str
    predictions: "Table | None"
    """None reads every stream from its topic or path."""
    outcomes: "Table | None" = None
    """None reads the outcomes from columns of `predictions`."""
    people: "Table | None" = None
    since: datetime | None = None
    until: datetime | None = None
    progress: Callable[[float], None] = lambda share: None
    """Called with the share of the current file that has been read."""
    people_follow: bool = False
    """Whether people who are in no file will come from their stream later, as after an import."""
    cased_ids: bool = False
    """Whether the events go into a ledger that may hold UUIDs in capitals."""

    def __post_init__(self) -> None:
        model, path = self.config.models[self.name], f"models.{self.name}"
        for stream, table in (("outcomes", self.outcomes), ("people", self.people)):
            if table is not None and self.predictions is None:
                raise ConfigError(f"--{stream} needs a file of predictions too.")
            if table is not None and stream not in model.streams:
                raise ConfigError(
                    f"--{stream} needs a config in which {path}.{stream} says how to read that "
                    f"file, such as `{stream}: {STREAM_EXAMPLES[stream]}`."
                )
        if self.since and self.until and self.since >= self.until:
            raise ConfigError("--from must be before --to.")
        if (self.since or self.until) and not self.has_times:
            raise ConfigError(f"{path}.predictions.time: --from and --to need it. Name its field.")
        by_id = self.outcomes is not None or (
            self.people is not None and model.people and model.people.match == "id"
        )
        if by_id and not model.predictions.id:
            raise ConfigError(f"{path}.predictions.id: Two files are joined by it. Name its field.")

    @cached_property
    def model(self) -> Model:
        """The model's settings, as they apply to the tables that were given."""
        model = self.config.models[self.name]
        if self.predictions is None:
            return model
        outcomes, prediction_id = model.outcomes, model.predictions.id
        if outcomes:
            outcomes = outcomes.but(id=prediction_id and (outcomes.id or prediction_id))
        # Without a file of people, the attributes must be among the predictions' own columns.
        has_people = self.people is not None or self.people_follow
        return model.but(outcomes=outcomes, people=model.people if has_people else None)

    @property
    def has_times(self) -> bool:
        return self.predictions is None or bool(self.config.models[self.name].predictions.time)

    @property
    def outcomes_have_times(self) -> bool:
        return self.predictions is None or bool(self.model.outcomes and self.model.outcomes.time)

    @property
    def period(self) -> Span:
        return Span(
            to_minute(self.since) if self.since else FIRST_MINUTE,
            to_minute(self.until) if self.until else LAST_MINUTE,
        )

    def steps(self, extra: Sequence[str] = ()) -> Iterator[dict[StreamName, Batch]]:
        """Yield all the events, with the batches that were decoded from the same rows together.

        Predictions carry the `extra` fields too.
        """
        now, settings = datetime.now(UTC), self.config.schema_registry
        registry = Registry(settings) if settings and self.predictions is None else None
        for streams in self._read_together():
            decoders = {
                stream: Decoder(
                    self.model,
                    stream,
                    registry=registry,
                    extra=extra if stream == "predictions" else (),
                    cased_ids=self.cased_ids,
                )
                for stream in streams
            }
            fields = {field for decoder in decoders.values() for field in decoder.fields}
            for part in self.parts(streams, fields):
                yield {stream: decoder.decode(part, now) for stream, decoder in decoders.items()}

    def parts(
        self, streams: Sequence[StreamName], fields: set[str] | None
    ) -> Iterator[Records | Rows]:
        """Return the undecoded events of streams that lie in one place, without rows of totals."""
        parts = self._read(streams, fields)
        if streams[0] != "predictions" or self.predictions is None or fields is None:
            return parts
        return (self._without_totals(part) for part in parts)

    @cached_property
    def total_rows(self) -> set[int]:
        """The numbers of the predictions' rows of totals. Reading adds those of a footer."""
        table, stream = self.predictions, self.model.predictions
        if table is None or (stream.id and not stream.numbers):
            return set()
        if isinstance(table, Path):
            is_small = table.is_file() and table.stat().st_size <= MAX_BYTES
        else:
            is_small = len(table) <= MAX_ROWS
        if not is_small and "count" not in stream.numbers:
            return set()
        return set(find_totals(self.model, self._read(["predictions"], None)))

    def _without_totals(self, part: Records | Rows) -> Records | Rows:
        totals = self.total_rows
        if isinstance(part, Records):
            kept = ~np.isin(part.table["offset"], list(totals))
            return replace(part, table=part.table.filter(kept)) if totals else part
        for attribute in self.model.attributes.values():
            if (groups := find_column(part, attribute.fields[0])) is not None:
                totals.update(part.numbers[position].as_py() for position in in_footer(groups))
        if not totals:
            return part
        kept = ~np.isin(part.numbers, list(totals))
        return Rows(part.origin, part.table.filter(kept), part.numbers.filter(kept))

    def _read(
        self, streams: Sequence[StreamName], fields: set[str] | None
    ) -> Iterator[Records | Rows]:
        numbers, decimal = number_fields(self.model), self.config.files.decimal
        table = getattr(self, streams[0])
        times = [time for stream in streams if (time := self.model.streams[stream].time)]
        if isinstance(table, Path):
            return read_file(
                table,
                self.config.files,
                fields=fields,
                times=times,
                numbers=numbers,
                landmarks=fields or self._fields(streams),
                progress=self.progress,
            )
        if table is not None:
            return read_frame(table, fields=fields, times=times, numbers=numbers, decimal=decimal)
        # A record may be a day older than its event, and any time younger; so may a correction.
        since = self.since - DAY if self.since and streams[0] != "people" else None
        if path := self.model.streams[streams[0]].path:
            return self._read_path(path, streams[0], fields, since)
        from monitor.sources.kafka.bounded import read_between

        kafka, topic = self.config.require_kafka(), self.topic(streams[0])
        return read_between(kafka, topic, since, None, partial(self.skipped.__setitem__, topic))

    def _read_path(
        self, path: str, stream: StreamName, fields: set[str] | None, since: datetime | None
    ) -> Iterator[Records | Rows]:
        from monitor.sources.folders.bounded import read_path

        self.config.require_streams()
        layout = layout_for(self.model, stream, self.config.files, Decoder(self.model, stream))
        files = self.files.setdefault(stream, {})
        return read_path(path, layout._replace(fields=fields), since, files)

    @cached_property
    def files(self) -> dict[StreamName, dict[int, str]]:
        """For each path that has been read: the file that each partition stands for."""
        return {}

    def _fields(self, streams: Sequence[StreamName]) -> set[str]:
        """Return the fields of these streams, and of any that are read together with them."""
        together = next(group for group in self._read_together() if streams[0] in group)
        return {field for stream in together for field in Decoder(self.model, stream).fields}

    def topic(self, stream: StreamName) -> str:
        return self.model.streams[stream].topic or ""

    @cached_property
    def skipped(self) -> dict[str, list[Gap]]:
        """The gaps that unreadable batches left, for each topic that has been read."""
        return {}

    @cached_property
    def held_from(self) -> dict[StreamName, datetime]:
        """The time of the first record, for each topic that has lost part of the period."""
        if self.predictions is not None or not self.config.reads_topics:
            return {}
        from monitor.sources.kafka.bounded import extent, holds

        kafka = self.config.require_kafka()
        return {
            stream: extent(kafka, self.topic(stream)).first or datetime.now(UTC)
            for stream in self.model.streams
            if stream != "people" and self.topic(stream)
            if not holds(kafka, self.topic(stream), self.since)
        }

    @cached_property
    def skips_earlier_predictions(self) -> bool:
        """Whether the stream has had predictions from before those that are read for the period."""
        if self.predictions is not None or not self.since:
            return False
        if path := self.model.predictions.path:
            from monitor.sources.folders.bounded import has_files_before

            return has_files_before(path, self.since - DAY)
        from monitor.sources.kafka.bounded import extent, holds

        kafka, topic = self.config.require_kafka(), self.topic("predictions")
        first = extent(kafka, topic).first
        return bool(first and first < self.since - DAY) or not holds(kafka, topic, None)

    def _read_together(self) -> list[list[StreamName]]:
        """Return the streams, grouped by the table, topic or path that holds them."""
        streams = list(self.model.streams)
        if self.people_follow and self.people is None and self.model.people:
            streams.remove("people")
        if self.predictions is not None and self.outcomes is None and self.model.outcomes:
            return [streams[:2], *([stream] for stream in streams[2:])]
        return [[stream] for stream in streams]
