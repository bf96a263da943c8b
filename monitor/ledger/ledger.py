"""The ledger: events in, counts out."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.model import Model
from monitor.config.values import MINUTES_PER_DAY, format_duration, minutes
from monitor.events.batch import Batch, Rejection
from monitor.ledger.bookmarks import save_bookmarks
from monitor.ledger.config_change import apply_config, publish_schemas, rewind
from monitor.ledger.database import (
    BLOCK_BYTES,
    MICROS_PER_MINUTE,
    from_micros,
    text,
    texts,
    to_minute,
)
from monitor.ledger.expiry import StoredClock, compact, expire
from monitor.ledger.join import take_in
from monitor.ledger.schema import open_database, reopen
from monitor.ledger.streams import StreamState
from monitor.ledger.uuids import normalise_stored
from monitor.sources.base import StreamKey

COMPACT_AT_GROWTH = 1.25
MANY_MODELS, SMALL_BLOCK_BYTES = 50, 2**15
"""However few its rows, a table takes a whole block on disk, and in memory once it is read."""
MB_PER_BATCH = 1
"""What DuckDB may hold for a model's batch until a checkpoint, and cannot spill."""


class Ledger:
    """The agent's stored events, counts and stream positions, for all its models.

    It is not thread-safe. After a `StateError`, close it: the file holds the last transaction.
    """

    def __init__(
        self,
        path: Path,
        models: Mapping[str, Model],
        *,
        memory_mb: int = 200,
        allow_data_loss: bool | Collection[str] = False,
    ) -> None:
        """Open or create the ledger, and apply the models' settings to it.

        Raise a `ConfigError` if every model is refused because it would lose history.
        `allow_data_loss` names the models that may lose some, or is true for all.
        """
        block = SMALL_BLOCK_BYTES if len(models) > MANY_MODELS else BLOCK_BYTES
        self.db = open_database(path, memory_mb=memory_mb, block_bytes=block)
        self._memory_mb, self._held_mb = memory_mb, 0
        self._compacted_rows: dict[tuple[str, str], int] = {}
        try:
            self._apply_config(models, allow_data_loss)
            self.config_change.require(models)
        except BaseException:
            self.db.close()
            raise

    def apply_config(self, models: Mapping[str, Model]) -> None:
        """Go over to a reloaded config. A model that would lose history is left out."""
        self.save_clocks()  # They are read back from the file below.
        self._apply_config(models, False)

    def reread(self, names: Collection[str]) -> None:
        """Mark these models' streams to be read again from their earliest record."""
        for key in [key for key in self.streams if key.model in names]:
            rewind(self.db, *key, "again")
        self._load_states()

    def _apply_config(self, models: Mapping[str, Model], allowed: bool | Collection[str]) -> None:
        """Fit the tables to the models, publish their schemas, and load the stored states."""
        self.config_change, self.tables = apply_config(self.db, models, allowed)
        publish_schemas(self.db)
        self._load_states()

    def _load_states(self) -> None:
        """Read the streams' states and the clocks from the file, also of models that do not run."""
        self.streams = {
            StreamKey(name, stream): StreamState()
            for name, tables in self.tables.items()
            for stream in tables.model.streams
        }
        for model, stream, state in self.db.rows("FROM streams"):
            self.streams[StreamKey(model, stream)] = StreamState.model_validate_json(state)
        self._clocks = {
            name: StoredClock.model_validate_json(clock)
            for name, clock in self.db.rows("SELECT model, clock FROM models")
        }

    def pass_time(self, wall: datetime, elapsed: timedelta) -> None:
        """Advance every model's stored clock by the time for which the agent has run."""
        for clock in self._clocks.values():
            clock.run(elapsed, wall)

    def saw_prediction(self, name: str, time: datetime, wall: datetime) -> int:
        """Move a model's clock to a prediction's time; return the first minute still kept."""
        self._clocks[name].see(time, wall, self.tables[name].model.retention)
        return self.oldest(name, wall)

    def without_too_old(self, key: StreamKey, batch: Batch, wall: datetime) -> Batch:
        """Return a batch without the predictions that have expired, which are counted as rejected.

        The model's clock first moves to the batch's newest prediction. The batch's `too_old` gets
        the decisions, by day, that come too late for the history. Other streams' batches pass
        unchanged.
        """
        if key.stream != "predictions" or not len(batch.table):
            return batch
        micros = batch.table["micros"]
        times = pc.min_max(micros).as_py()
        oldest = self.saw_prediction(key.model, from_micros(times["max"]), wall) * MICROS_PER_MINUTE
        # Once retention has grown, a window may take a prediction whose day the history has closed.
        open_from = max(oldest, self.expired_before(key.model) * MICROS_PER_MINUTE)
        if times["min"] >= open_from:
            return batch
        listed, expired = batch.table["listed"], pc.less(micros, oldest)
        rejects = batch.table.filter(pc.and_(expired, listed))
        rejected = dict(batch.rejected)
        if len(rejects):
            kept = format_duration(self.tables[key.model].model.retention)
            first_place = (rejects["partition"][0].as_py(), rejects["offset"][0].as_py())
            advice = f"The agent keeps only the last {kept}. To keep more, add a longer window."
            rejected["too_old"] = Rejection(len(rejects), *first_place, advice)
        too_old = _decisions_by_day(batch.table.filter(pc.and_(pc.less(micros, open_from), listed)))
        table = batch.table.filter(pc.invert(expired))
        return replace(batch, table=table, rejected=rejected, too_old=too_old)

    def record(
        self,
        batches: Mapping[StreamKey, Batch],
        states: Mapping[StreamKey, StreamState],
        bookmarks: Mapping[StreamKey, Mapping[int, str | None]] | None = None,
    ) -> None:
        """Store and count batches, and save their streams' new states, in one transaction.

        The states hold the positions after the batches, and `bookmarks` those within files.
        """
        states, models = dict(states), dict.fromkeys(key.model for key in batches)
        # One transaction: saved apart, positions and counts could disagree after a crash.
        with self.db.transaction():
            for name in models:
                tables = self.tables[name]
                events = {
                    key.stream: batch.table
                    for key, batch in batches.items()
                    if key.model == name and len(batch.table)
                }
                if events:
                    if tables.cased_ids:
                        normalise_stored(tables, events.values())
                    superseded = take_in(tables, events, to_minute(self._clocks[name].time))
                    if state := states.get(key := StreamKey(name, "predictions")):
                        states[key] = state.but(superseded=state.superseded + superseded)
            for key, changes in (bookmarks or {}).items():
                save_bookmarks(self.tables[key.model], key.stream, changes)
            self.save(states, models)
        self._held_mb += MB_PER_BATCH * len(models)
        if self._held_mb >= self._memory_mb / 2:
            self._held_mb = 0
            self.db.checkpoint()

    def save(self, states: Mapping[StreamKey, StreamState], models: Collection[str] = ()) -> None:
        """Store these streams' states, with the clocks of their models and of any more `models`.

        Call this within a transaction.
        """
        self.streams.update(states)
        if streams := ", ".join(
            f"({text(key.model)}, {text(key.stream)}, {text(state.model_dump_json())})"
            for key, state in states.items()
        ):
            saved = texts(f"{key.stream} {key.model}" for key in states)
            self.db.run(f"""
                DELETE FROM streams WHERE stream || ' ' || model IN ({saved});
                INSERT INTO streams VALUES {streams}
            """)
        if clocks := ", ".join(
            f"({text(name)}, {text(self._clocks[name].model_dump_json())})"
            for name in {*models, *(key.model for key in states)}
        ):
            self.db.run(f"""
                UPDATE models SET clock = new.clock FROM (VALUES {clocks}) new (model, clock)
                WHERE models.model = new.model
            """)

    def save_clocks(self) -> None:
        """Store every model's clock. One that a crash sets back only delays expiry."""
        with self.db.transaction():
            self.save({}, self._clocks)

    def tidy(
        self,
        wall: datetime,
        guard: Callable[[str], AbstractContextManager[object]] = nullcontext,
        spare: Collection[str] = (),
    ) -> None:
        """Delete what has expired, and give back its room on disk and in memory.

        `guard` is entered with each model's name, and may keep its exception from the others.
        The models in `spare` lose nothing, because the history has not yet copied their days.
        """
        states: dict[StreamKey, StreamState] = {}
        for name in self.tables:
            with guard(name):
                if name not in spare:
                    states |= self._expire(name, wall)
                self._compact(name)
        with self.db.transaction():
            self.save(states, self._clocks)
        self.db.checkpoint()
        reopen(self.db)

    def trusted_time(self, wall: datetime) -> datetime | None:
        """Return the latest of the models' clocks, by which anything may be deleted.

        Return None while any clock is in doubt.
        """
        if any(clock.doubted_for for clock in self._clocks.values()):
            return None
        return max((clock.read(wall) for clock in self._clocks.values()), default=None)

    def close(self) -> None:
        self.db.close()

    def _expire(self, name: str, wall: datetime) -> dict[StreamKey, StreamState]:
        """Delete a model's expired days, and return its streams' states without their old gaps.

        The states also forget the predictions that were too old. While the model's clock is in
        doubt, nothing is done.
        """
        if self._clocks[name].doubted_for:
            return {}
        tables, oldest, states = (
            self.tables[name],
            self.oldest(name, wall) // MINUTES_PER_DAY * MINUTES_PER_DAY,
            {},
        )
        with self.db.transaction():
            if expire(tables, oldest):
                self._clocks[name].expired_before = max(oldest, self.expired_before(name))
                self.save({}, [name])
        for key in (StreamKey(name, stream) for stream in tables.model.streams):
            # A damaged file is a fault for as long as it lies there, however old it is.
            gaps = (
                gap for gap in self.streams[key].gaps if gap.fault or to_minute(gap.end) >= oldest
            )
            states[key] = self.streams[key].but(gaps=tuple(gaps), too_old=(), mended=())
        return states

    def _compact(self, name: str) -> None:
        """Compact each of a model's tables of counts that has grown enough since last time."""
        for table in reversed(self.tables[name].counting):
            size = f"SELECT count(*) FROM {self.tables[name][table]}"
            if self.db.value(size) > COMPACT_AT_GROWTH * self._compacted_rows.get((name, table), 0):
                with self.db.transaction():
                    compact(self.tables[name], table)
                self._compacted_rows[name, table] = self.db.value(size)

    def oldest(self, name: str, wall: datetime) -> int:
        """Return the first minute that a window can show. Its day is the first that is kept."""
        retention = minutes(self.tables[name].model.retention)
        return to_minute(self._clocks[name].read(wall)) + 1 - retention

    def expired_before(self, name: str) -> int:
        """Return the first minute of the days of which the ledger has deleted nothing."""
        return self._clocks[name].expired_before


def _decisions_by_day(predictions: pa.Table) -> dict[int, int]:
    """Return how many decisions some predictions stand for, by their day since 1970."""
    days = predictions["micros"].to_numpy() // (MINUTES_PER_DAY * MICROS_PER_MINUTE)
    has_counts = "count" in predictions.column_names
    counts = predictions["count"].fill_null(1).to_numpy() if has_counts else None
    distinct, positions = np.unique(days, return_inverse=True)
    totals = np.bincount(positions, counts).astype(np.int64)
    return dict(zip(distinct.tolist(), totals.tolist(), strict=True))
