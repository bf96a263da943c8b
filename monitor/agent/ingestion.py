"""Brings events from a source's buffer into the ledger, and tracks how far that has come."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from monitor.agent.failures import COUNTING, Failures
from monitor.config.model import Model
from monitor.config.root import Config
from monitor.config.streams import Stream
from monitor.errors import StateError
from monitor.events.batch import Batch, attribute_column
from monitor.events.decode import Decoder
from monitor.events.isolation import merged
from monitor.events.layout import layout_for
from monitor.events.registry import Registry, RegistryUnavailable
from monitor.events.routing import Router
from monitor.health import StreamHealth
from monitor.ledger.bookmarks import open_bookmarks
from monitor.ledger.ledger import Ledger
from monitor.ledger.streams import StreamState, written_at
from monitor.sources.base import RECORDS, Fetched, Records, Rows, StreamKey, Subscription
from monitor.sources.folders.subscription import FileSubscription
from monitor.sources.mixed import MixedSource

log = logging.getLogger(__name__)
QUIET_SECONDS = 60
"""One stream's rejects for one reason are logged at most this often."""
MODELS_PER_TRANSACTION = 10
"""The scratch tables of each model's batch stay in memory until the commit."""
NO_RECORDS = Records("", pa.Table.from_batches([], RECORDS))


@dataclass(frozen=True, slots=True)
class StreamProgress:
    """How far the ledger, not merely the source, has come in a stream."""

    reached_at: float | None = None
    lag: int | None = None
    problem: str | None = None
    troubled_at: float | None = None
    """When a problem first arose. It is cleared on reaching an end that was fetched after that."""
    seen_at: datetime | None = None
    """`reached_at` by the wall clock of the time. The two clocks part while a host is suspended."""

    def following(self, before: Self) -> Self:
        """Return this progress, with `troubled_at` and `seen_at` carried on from `before`.

        A client that fails over and over must not look well between its failures.
        """
        since = before.troubled_at
        if self.problem:
            since = since or time.monotonic()
        elif since and self.reached_at and self.reached_at > since:
            since = None
        seen_at = before.seen_at
        if self.reached_at and self.reached_at != before.reached_at:
            seen_at = datetime.now(UTC) - timedelta(seconds=time.monotonic() - self.reached_at)
        return replace(self, troubled_at=since, seen_at=seen_at)

    def health(
        self, key: StreamKey, stream: Stream, state: StreamState, within: timedelta
    ) -> StreamHealth:
        """Return the stream's health. It is caught up if it lately reached an end, untroubled."""
        fresh_from = time.monotonic() - within.total_seconds()
        fresh = self.reached_at is not None and self.reached_at >= fresh_from
        caught_up = fresh and not self.troubled_at
        lost_at = self.seen_at or datetime.now(UTC)
        return StreamHealth(
            key.model,
            key.stream,
            stream.topic or "",
            caught_up=caught_up,
            lag=self.lag,
            problem=self.problem,
            started_at=state.started_at,
            first_record_at=state.first_record_at,
            last_record_at=state.last_record_at,
            gaps=state.gaps,
            behind_since=None if caught_up else state.behind_since or lost_at,
            path=stream.path,
        )


def remember(ledger: Ledger, streams: Iterable[StreamHealth], cluster_id: str | None) -> None:
    """Store what a restart must not forget: when a stream fell behind, and the cluster."""
    states = {}
    for stream in streams:
        before = ledger.streams[key := StreamKey(stream.model, stream.stream)]
        after = before.but(
            behind_since=stream.behind_since, cluster_id=cluster_id or before.cluster_id
        )
        if after != before:
            states[key] = after
    if states:
        ledger.record({}, states)


class DecodedFetch(NamedTuple):
    """What a stream has read, decoded and waiting to be counted."""

    fetched: Fetched
    """The fetch without its records, since counting needs the memory."""
    batch: Batch | None
    again: Batch | None
    """The events that are read a second time, which the totals already hold."""


class EventIngestion:
    """The `Ingestion` of all the models whose events the agent counts itself."""

    def __init__(
        self,
        config: Config,
        models: Mapping[str, Model],
        source: MixedSource,
        ledger: Ledger,
        failures: Failures,
    ) -> None:
        self._config, self._source, self._ledger = config, source, ledger
        self._failures = failures
        registry = Registry(config.schema_registry) if config.schema_registry else None
        self._models, self._registry = models, registry
        self._streams = {
            StreamKey(name, stream): settings
            for name, model in models.items()
            for stream, settings in model.streams.items()
        }
        self._decoders = {
            key: Decoder(
                models[key.model],
                key.stream,
                registry=registry,
                cased_ids=ledger.tables[key.model].cased_ids,
            )
            for key in self._streams
        }
        self._progress = dict.fromkeys(self._streams, StreamProgress())
        self._written_at: dict[StreamKey, datetime | None] = dict.fromkeys(self._streams)
        self._undecoded: dict[StreamKey, Fetched] = {}
        self._uncounted: dict[StreamKey, DecodedFetch] = {}
        self.waiting: set[StreamKey] = set()
        """The streams that have left a file for the moment, since it is still being written."""
        self._stored_positions: dict[StreamKey, str] = {}
        """The positions that the ledger has stored, and of which the source has not been told."""
        self._logged_at: dict[tuple[StreamKey, str], float] = {}

    def take_over(self, before: Self) -> None:
        """Keep the progress of each stream that goes on from where `before` left it."""
        for key in self._streams.keys() & before._streams.keys():
            state = self._ledger.streams[key]
            if state.position and not state.rewind:
                self._progress[key] = before._progress[key]
                self._written_at[key] = before._written_at[key]

    def start(self, wake: Callable[[], None]) -> None:
        self._source.start({key: self._subscription(key) for key in self._streams}, wake)

    def _subscription(self, key: StreamKey) -> Subscription | FileSubscription:
        stream, state = self._streams[key], self._ledger.streams[key]
        whence = state.position, state.rewind, self._progress[key].reached_at
        if not stream.path:
            return Subscription(stream.origin, *whence)
        tables, decoder = self._ledger.tables[key.model], self._decoders[key]
        layout = layout_for(tables.model, key.stream, self._config.files, decoder)
        bookmarks = open_bookmarks(tables, key.stream, afresh=state.position is None)
        return FileSubscription(stream.path, *whence, layout, bookmarks)

    def ingest(self, now: datetime) -> None:
        """Store all that has been read. If this raises, the source has moved on: stop the agent.

        What cannot be decoded or counted waits here, with its stream paused, for the next call.
        """
        self._undecoded |= self._source.poll(paused={*self._undecoded, *self._uncounted})
        self._decode_all(now)
        models = sorted({key.model for key in self._uncounted} - self._failures.by_model().keys())
        for start in range(0, len(models), MODELS_PER_TRANSACTION):
            try:
                # Sharing a transaction is cheaper. If it fails, the loop below counts each model
                # apart, and so finds which is at fault.
                self._count(models[start : start + MODELS_PER_TRANSACTION], now)
            except StateError:
                raise
            except Exception:
                pass
        for model in {key.model for key in self._uncounted}:
            with self._failures.guard(model, COUNTING):
                self._count({model}, now)
        for key in self._uncounted:
            self._hold_up(key, "Its events cannot be counted.")
        # Only once, since each commit has the source copy the positions of all its streams.
        if positions := self._stored_positions:
            self._stored_positions = {}
            self._source.commit(positions)

    def health(self) -> list[StreamHealth]:
        within = self._config.caught_up_within
        return [
            replace(
                self._progress[key].health(key, stream, self._ledger.streams[key], within),
                written_at=self._written_at[key],
            )
            for key, stream in self._streams.items()
        ]

    def close(self) -> None:
        self._source.close()

    def _decode_all(self, now: datetime) -> None:
        """Decode every stream's waiting records. A failure holds up only that stream."""
        shares = ((fetched.records, self._streams[key]) for key, fetched in self._undecoded.items())
        router = Router(shares, self._registry)
        for key in list(self._undecoded):
            with self._failures.guard(key.model, f"Decoding its {key.stream}"):
                self._decode(key, router, now)

    def _decode(self, key: StreamKey, router: Router, now: datetime) -> None:
        """Move a stream's records from `_undecoded` to `_uncounted`, or else hold the stream up."""
        fetched = self._undecoded[key]

        decoder = self._decoders[key]

        def batch_of(parts: list[Records | Rows]) -> Batch | None:
            batches = [
                decoder.decode_share(part, router, now)
                if isinstance(part, Records)
                else decoder.decode(part, now)
                for part in parts
            ]
            if not batches:
                return None
            return self._drop_old_and_log(key, merged(batches), fetched.records, now)

        try:
            batch, again = batch_of(fetched.parts), batch_of(fetched.parts_again)
        except RegistryUnavailable as error:
            self._hold_up(key, str(error), (fetched.lag or 0) + len(fetched.records.table))
            if self._may_log(key, "registry"):
                log.warning("The %s of %s are paused. %s", key.stream, key.model, error)
            return
        except Exception:
            self._hold_up(key, "Its events cannot be decoded.")
            raise
        # A file's time comes from the agent's own clock, or from before the file was copied.
        if batch and not self._streams[key].path:
            self._written_at[key] = written_at(fetched.records.table)
        self._uncounted[key] = DecodedFetch(
            replace(fetched, records=NO_RECORDS, again=None, rows=(), rows_again=()), batch, again
        )
        del self._undecoded[key]

    def _count(self, models: Collection[str], now: datetime) -> None:
        """Store these models' decoded batches with their positions, in one transaction."""
        ready = {key: decoded for key, decoded in self._uncounted.items() if key.model in models}
        if reread := {key: decoded.again for key, decoded in ready.items() if decoded.again}:
            # Events that are read again are stored apart, so that none is taken for superseded.
            # After a crash they merely come once more.
            self._ledger.record(reread, {})
        batches = {key: decoded.batch for key, decoded in ready.items() if decoded.batch}
        states = {}
        for key, decoded in ready.items():
            state = before = self._ledger.streams[key]
            if decoded.again:
                state = state.having_read(decoded.again, now)
            if decoded.batch:
                state = state.after(decoded.batch, now)
            state = state.at(decoded.fetched, now)
            if state != before:
                states[key] = state
        if states:
            bookmarks = {key: ready[key].fetched.bookmarks for key in states}
            changed = {key: changes for key, changes in bookmarks.items() if changes}
            self._ledger.record(batches, states, changed)
        for key, decoded in ready.items():
            del self._uncounted[key]
            fetched = decoded.fetched
            progress = StreamProgress(fetched.reached_at, fetched.lag, fetched.problem)
            self._progress[key] = progress.following(self._progress[key])
            (self.waiting.add if fetched.is_waiting else self.waiting.discard)(key)
        self._stored_positions |= {
            key: state.position for key, state in states.items() if state.position
        }

    def _hold_up(self, key: StreamKey, problem: str, lag: int | None = None) -> None:
        """Give the stream a problem, and leave its progress where it was."""
        before = self._progress[key]
        self._progress[key] = StreamProgress(before.reached_at, lag, problem).following(before)

    def _drop_old_and_log(
        self, key: StreamKey, batch: Batch, records: Records, now: datetime
    ) -> Batch:
        """Return the batch without the events that are too old to count, and log its faults."""
        batch = self._ledger.without_too_old(key, batch, now)
        tallies = {"Rejected": batch.rejected, "Could not use a field in": batch.unusable}
        for fate, tally in tallies.items():
            for reason, (events, partition, offset, advice) in tally.items():
                if self._may_log(key, reason):
                    topic, file = records.origin, records.files.get(partition)
                    place = {"topic": topic, "partition": partition, "offset": offset}
                    where = f"{topic}[{partition}] offset {offset}"
                    if file:
                        place, where = {"file": file, "line": offset}, f"{file}, line {offset}"
                    log.warning(
                        "%s %d of the %s of %s as %s, first at %s. %s",
                        fate,
                        events,
                        key.stream,
                        key.model,
                        reason,
                        where,
                        advice,
                        extra=key._asdict() | place | {"reason": reason},
                    )
        self._log_absent_attributes(key, batch)
        return batch

    def _log_absent_attributes(self, key: StreamKey, batch: Batch) -> None:
        """Warn of each attribute that no prediction in the batch has.

        The alert for this waits a quarter of an hour, but whoever has just started the agent should
        not have to.
        """
        model = self._ledger.tables[key.model].model
        if key.stream != "predictions" or model.people or len(batch.table) < model.min_group_size:
            return
        for name, attribute in model.attributes.items():
            absent = not pc.max(batch.table[attribute_column(name)]).as_py()
            if absent and self._may_log(key, attribute_column(name)):
                log.warning(
                    "None of %d predictions of %s has `%s`, so %s is not judged. "
                    "Run `fairmon check`.",
                    len(batch.table),
                    key.model,
                    attribute.field,
                    name,
                )

    def _may_log(self, key: StreamKey, reason: str) -> bool:
        """Return True at most once in `QUIET_SECONDS` for each stream and reason."""
        last = self._logged_at.get((key, reason))
        if last is not None and time.monotonic() - last < QUIET_SECONDS:
            return False
        self._logged_at[key, reason] = time.monotonic()
        return True
