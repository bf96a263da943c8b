"""Keeping the history in step with the ledger, for the agent and for `import`."""

import logging
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from sqlite3 import Connection

from monitor.config.streams import StreamName
from monitor.config.values import MINUTES_PER_DAY, minutes
from monitor.counts import NO_OUTCOME, Loss
from monitor.fairness import design_effect
from monitor.ledger import lineage
from monitor.ledger.breakdowns import Sums
from monitor.ledger.completeness import counted_losses, unobserved
from monitor.ledger.database import from_minute, to_minute
from monitor.ledger.days import daily_sums, pack
from monitor.ledger.ledger import Ledger
from monitor.ledger.lineage import LineageChange
from monitor.ledger.stored_schema import StoredSchema
from monitor.ledger.streams import StreamState
from monitor.ledger.windows import FIRST_MINUTE, Periods, Span
from monitor.offline.omissions import ledger_omissions
from monitor.pipeline import Pipeline
from monitor.sources.base import StreamKey
from monitor.store import history, journal
from monitor.store.history import HistoryProgress, Omission
from monitor.store.sqlite import Store

log = logging.getLogger(__name__)


class HistoryWriter:
    """Copies the ledger's days into the history. Use it only on the ledger's one thread."""

    def __init__(self, ledger: Ledger, history_store: Store, alert_store: Store) -> None:
        self._ledger, self.store, self.alert_store = ledger, history_store, alert_store
        self.writes = Counter[str]()
        """How often each model's days have been written, which tells a reader to read again."""

    def follow_lineage(self, now: datetime) -> None:
        """Rename, seal or delete history, as the ledger did with its models. Call it first.

        Each step can be repeated, since a kill may come before its change has left the queue.
        """
        for place, change in lineage.queued(self._ledger.db).items():
            with self.store.transaction() as db:
                if change.kind == "renamed":
                    history.rename(db, change.former_name, change.model)
                    with self.alert_store.transaction() as alerts:
                        journal.rename(alerts, change.former_name, change.model)
                elif change.kind == "restarted":
                    self._restart(db, change)
                else:
                    _seal(db, change.model, change.at)
            lineage.dequeue(self._ledger.db, place)
        with self.store.transaction() as db:
            stored = history.read_progress(db)
            for name in self._ledger.tables:
                if name not in stored:
                    self._begin_again(db, name, now)
                elif self._accepted(name) < stored[name].accepted:
                    _seal(db, name, now)

    def write(
        self,
        name: str,
        now: datetime,
        *,
        is_caught_up: bool,
        design_effects: history.StoredDesignEffects | None = None,
    ) -> None:
        """Copy one model's days out of the agent's ledger.

        Give the `design_effects` of the last evaluation if it had them, which saves a scan.
        """
        with self.store.transaction() as db:
            progress = history.progress_of(db, name)
            read_until = to_minute(now) if is_caught_up else progress.read_until or 0
            topics = StoredSchema.of(self._ledger.tables[name].model).topics
            if any(topics.get(stream, topic) != topic for stream, topic in progress.topics.items()):
                progress = _rereading(progress, progress.updated_at or now)
            progress = progress.but(updated_at=now, read_until=read_until, topics=topics)
            if is_caught_up:
                progress = self._finish_refill(db, name, progress, now)
            self._write(db, name, progress, design_effects)

    def write_import(
        self, name: str, now: datetime, covered: Span, left_out: Mapping[int, int]
    ) -> None:
        """Copy one model's days after an import, which says nothing of how far the topics are read.

        The import stored the minutes in `covered`. `left_out` has its older predictions by day.
        """
        with self.store.transaction() as db:
            progress = history.progress_of(db, name)
            if progress.read_until is None:
                topics = StoredSchema.of(self._ledger.tables[name].model).topics
                progress = progress.but(updated_at=now, topics=topics)
            before = history.predictions_by_day(db, name)
            self._write(db, name, progress, None)
            history.delete_omissions_within(db, name, *covered)
            # Most files repeat what the agent has counted, so only a larger number shows a lack.
            in_files = Counter(left_out)
            for omission in history.read_omissions(db, name):
                if omission.cause == "not_imported":
                    day = omission.start // MINUTES_PER_DAY
                    earlier = before.get(day, 0) + (omission.predictions or 0)
                    in_files[day] = max(in_files[day], earlier)
            missing = in_files - Counter(history.predictions_by_day(db, name))
            omissions = {f"import {day}": _not_imported(day, missing[day]) for day in in_files}
            history.write_omissions(db, name, progress.topics, omissions)

    def expire(self, now: datetime, keep: timedelta) -> None:
        """Delete the days and journal entries that are older than `keep`, by the ledger's clock."""
        if trusted := self._ledger.trusted_time(now):
            with self.store.transaction() as db:
                history.expire(db, to_minute(trusted - keep) // MINUTES_PER_DAY)
            with self.alert_store.transaction() as db:
                journal.expire(db, trusted - keep)

    def _write(
        self,
        db: Connection,
        name: str,
        progress: HistoryProgress,
        design_effects: history.StoredDesignEffects | None,
    ) -> None:
        assert progress.updated_at
        self.writes[name] += 1
        tables, minute = self._ledger.tables[name], to_minute(progress.updated_at)
        known_at = minute if progress.read_until is None else progress.read_until
        unseen, losses = self._missing_outcomes(name, progress.updated_at)
        by_day = daily_sums(tables, minute, unseen)
        if design_effects is None:
            design_effects = (
                self._measure_design_effects(name, progress.updated_at) if by_day else {}
            )
        days = [_day(day, sums, design_effects, losses, known_at) for day, sums in by_day.items()]
        held_from = self._ledger.expired_before(name) // MINUTES_PER_DAY
        history.write_days(db, name, days, progress.topics, held_from, minutes(tables.model.delay))
        omissions = ledger_omissions(tables.model, self._stream(name, "predictions"), progress)
        history.write_omissions(db, name, progress.topics, omissions)
        history.write_progress(db, name, progress.but(accepted=self._accepted(name)))

    def _measure_design_effects(self, name: str, now: datetime) -> history.StoredDesignEffects:
        """Return the design effects that an audit of the whole ledger would find."""
        tables = self._ledger.tables[name]
        pipeline = Pipeline(name, tables, Periods.whole(tables.model))
        tally = pipeline.tally(now)
        pipeline.measure_design_effects(tally)
        return design_effect.to_store(pipeline.complete(tally))

    def _finish_refill(
        self, db: Connection, name: str, progress: HistoryProgress, now: datetime
    ) -> HistoryProgress:
        """Settle what a new ledger can stand in for, once it has read its topics to their end."""
        predictions = self._stream(name, "predictions")
        if progress.is_restarting:
            # The topics are the same ones, so the new counts are whole wherever they have no gap.
            unseen, losses = self._missing_outcomes(name, now)
            omitted = ledger_omissions(
                self._ledger.tables[name].model, predictions, HistoryProgress()
            )
            missed = [omission for parts in omitted.values() for omission in parts]
            partial = [*unseen, *(Span(part.start, part.end) for part in losses)]
            partial += [Span(omission.start, omission.end) for omission in missed]
            first_day = self._ledger.oldest(name, now) // MINUTES_PER_DAY + 1
            whole = (
                day
                for day in history.predictions_by_day(db, name)
                if day >= first_day
                and not any(
                    start < (day + 1) * MINUTES_PER_DAY and day * MINUTES_PER_DAY < end
                    for start, end in partial
                )
            )
            history.unseal(db, name, whole)
        elif progress.interrupted_at:
            resumed_at = to_minute(predictions.first_record_at or now)
            if progress.interrupted_at < resumed_at:
                lost = Omission("state_lost", progress.interrupted_at, resumed_at)
                history.write_omissions(db, name, progress.topics, {f"ledger {lost.start}": [lost]})
        return progress.but(is_restarting=False, interrupted_at=None)

    def _restart(self, db: Connection, change: LineageChange) -> None:
        """Follow a model that starts afresh. What was counted from a wrong topic is deleted."""
        name = change.model
        summary = "The model started afresh, because the loss of its data was allowed."
        progress = history.progress_of(db, name)
        if change.wrong_topics:
            wrong = " and ".join(change.wrong_topics.values())
            summary += (
                f" What was counted from {wrong} was deleted, because it came from the wrong "
                "stream."
            )
            if deleted := history.delete_counted_from(db, name, change.wrong_topics):
                read_until = min(progress.read_until or 0, deleted[0] * MINUTES_PER_DAY)
                progress = progress.but(read_until=read_until)
        history.write_progress(db, name, progress.but(is_restarting=True))
        details = {"wrong_topics": change.wrong_topics}
        self._note(
            journal.JournalEntry(
                at=change.at, model=name, kind="restarted", summary=summary, details=details
            )
        )

    def _begin_again(self, db: Connection, name: str, now: datetime) -> None:
        """Start the history of a model that the ledger already had, and say that none was found."""
        history.write_progress(db, name, HistoryProgress())
        predictions, oldest = self._stream(name, "predictions"), self._ledger.oldest(name, now)
        if not (predictions.accepted or predictions.imported):
            return
        summary = (
            f"{history.FILE} is missing, or has nothing of {name}, so its history begins again "
            "with what the ledger holds. If it had earlier days, restore the state from a snapshot."
        )
        log.warning("%s", summary)
        self._note(journal.JournalEntry(at=now, model=name, kind="loss", summary=summary))
        began = predictions.first_record_at or from_minute(oldest)
        if min((began, *(first for first, _ in predictions.imported))) < from_minute(oldest):
            lost = Omission("state_lost", FIRST_MINUTE, oldest)
            history.write_omissions(db, name, {}, {f"history {oldest}": [lost]})

    def _note(self, entry: journal.JournalEntry) -> None:
        with self.alert_store.transaction() as db:
            journal.add(db, entry)

    def _missing_outcomes(self, name: str, now: datetime) -> tuple[list[Span], tuple[Loss, ...]]:
        """Return the predictions whose outcomes went unobserved, and the counted losses."""
        model = self._ledger.tables[name].model
        if not model.outcomes:
            return [], ()
        outcomes = self._stream(name, "outcomes")
        return unobserved(model, outcomes, now), counted_losses(model, outcomes)

    def _stream(self, name: str, stream: StreamName) -> StreamState:
        return self._ledger.streams[StreamKey(name, stream)]

    def _accepted(self, name: str) -> int:
        return self._stream(name, "predictions").accepted


def _seal(db: Connection, name: str, now: datetime) -> None:
    """Keep a model's stored days from being replaced by what a new or older ledger holds."""
    progress = _rereading(history.progress_of(db, name), now)
    history.seal(db, name)
    history.write_progress(db, name, progress.but(accepted=0, interrupted_at=progress.read_until))


def _rereading(progress: HistoryProgress, since: datetime) -> HistoryProgress:
    """Return the progress of a model whose topics are read again from `since` on."""
    return progress.but(
        reread_at=since, settled_before=(progress.read_until or 0) // MINUTES_PER_DAY
    )


def _day(
    day: int,
    sums: Sums,
    design_effects: history.StoredDesignEffects,
    losses: tuple[Loss, ...],
    known_at: int,
) -> history.Day:
    counts = sums.by_version.totals["n"]
    return history.Day(
        day,
        predictions=int(counts.sum()),
        outcomes=int(counts[sums.by_version.totals["result"] < NO_OUTCOME].sum()),
        sums=pack(sums),
        design_effects=design_effects,
        losses=[
            loss
            for loss in losses
            if loss.start // MINUTES_PER_DAY <= day <= (loss.end - 1) // MINUTES_PER_DAY
        ],
        known_at=known_at,
    )


def _not_imported(day: int, count: int) -> list[Omission]:
    start = day * MINUTES_PER_DAY
    return [Omission("not_imported", start, start + MINUTES_PER_DAY, count)] if count else []
