"""The days before the ledger, which the history supplies to a slow model's long windows."""

from dataclasses import dataclass
from datetime import datetime

from monitor.config.meaning import CHANGES_A_DAY, settings_by_meaning
from monitor.config.model import Model
from monitor.config.values import MINUTES_PER_DAY, minutes
from monitor.fairness.design_effect import DayEffects
from monitor.ledger import slow
from monitor.ledger.cuts import boundary_columns
from monitor.ledger.database import to_minute
from monitor.ledger.days import concatenate, unpacked
from monitor.ledger.windows import FIRST_MINUTE, Periods, Span, next_midnight
from monitor.offline.history import intact_days, unobserved_days
from monitor.offline.history_writer import HistoryWriter
from monitor.offline.omissions import not_yet_read, without_passes
from monitor.pipeline import Past
from monitor.report import ModelReport
from monitor.store import history, journal
from monitor.store.history import Omission

SAME_BOUNDARIES = dict.fromkeys(
    f"predictions.{key}" for key in ("decision.favourable", "decision.unfavourable", "score.cutoff")
)
"""Laid over settings, this blanks those that say where the boundaries are."""


@dataclass(frozen=True)
class StoredDays:
    """What the history adds to the ledger, and what both of them lack."""

    past: Past
    first_day: int
    """No stored day before this one is used."""
    omissions: list[Omission]
    later_predictions: int
    """How many predictions the history has of the days that are taken from the ledger."""

    def without_passes(self, report: ModelReport, in_ledger: int) -> ModelReport:
        """Withhold each `ok` of a long window that lacks predictions, as `history` does.

        `in_ledger` is how many predictions the ledger gave.
        """
        counts, model = report.counts, report.settings
        minute, omissions = int(counts.times[0]), self.omissions
        # A ledger that was lost or started afresh lacks days that the history still has.
        if (lacking := self.later_predictions - in_ledger) > 0:
            omissions = [*omissions, Omission("state_lost", self.past.end, minute + 1, lacking)]
        periods = Periods.sliding(model).with_long_windows(model, self.past.since)
        for window in range(len(counts.own_windows), len(counts.windows)):
            start = periods.span(periods.matured[window], minute).start
            start = max(start, self.first_day * MINUTES_PER_DAY)
            inside = [omission for omission in omissions if omission.overlaps(start, minute + 1)]
            report = without_passes(report, inside, window)
        return report


class StoredDaysReader:
    """Reads one model's stored days: once a day, and again whenever they have been written."""

    def __init__(self, name: str, model: Model, writer: HistoryWriter) -> None:
        self._name, self._model, self._writer = name, model, writer
        self._read_for: object = None
        self._days: StoredDays | None = None

    def at(self, now: datetime, *, keep: bool) -> StoredDays | None:
        """Return the days for the long windows, or None if the model has no such windows now.

        With `keep`, a model that was slow once has them although it is busy.
        """
        minute = to_minute(now)
        # The ledger is taken from its first whole day on, which the other windows all lie after.
        end = next_midnight(minute + 1 - minutes(self._model.retention))
        today = minute // MINUTES_PER_DAY
        if (wanted := (today, end, keep, self._writer.writes[self._name])) != self._read_for:
            self._days, self._read_for = self._read(today, end, keep=keep), wanted
        return self._days

    def _read(self, today: int, end: int, *, keep: bool) -> StoredDays | None:
        name, model = self._name, self._model
        with self._writer.store.transaction() as db:
            sizes = history.predictions_by_day(db, name)
            omissions = history.read_omissions(db, name)
        first = _first_whole_day(omissions)
        turns = slow.turns({day: sizes[day] for day in sizes if day >= first}, today)
        if not turns or not (turns[-1].is_slow or keep):
            return None
        with self._writer.alert_store.transaction() as db:
            entries = journal.read(db, name)
        first = max(first, self._first_day_under_these_settings(entries, today))
        since = max(turns[-1].since, min(first, today - slow.DAYS)) * MINUTES_PER_DAY
        periods = Periods.sliding(model).with_long_windows(model, since)
        oldest = periods.span(periods.matured[-1], today * MINUTES_PER_DAY).start
        span = Span(max(oldest, first * MINUTES_PER_DAY), (today + 1) * MINUTES_PER_DAY)
        with self._writer.store.transaction() as db:
            progress = history.progress_of(db, name)
            days, tables, damaged = intact_days(db, name, span)
        earlier = [day for day in days if day.day * MINUTES_PER_DAY < end]
        two_sided = journal.last_two_sided_settings(entries) if model.cuts else None
        past = Past(
            since,
            end,
            unpacked(concatenate(model, tables[: len(earlier)], two_sided)),
            unobserved=unobserved_days(model, earlier, today * MINUTES_PER_DAY),
            losses=frozenset(loss for day in earlier for loss in day.losses),
            effects=[DayEffects(day.day, day.predictions, day.design_effects) for day in days],
        )
        unread = [part for part in not_yet_read(earlier, progress) if part.start < end]
        return StoredDays(
            past,
            first,
            [*omissions, *damaged, *unread],
            later_predictions=sum(day.predictions for day in days[len(earlier) :]),
        )

    def _first_day_under_these_settings(
        self, entries: list[journal.JournalEntry], today: int
    ) -> int:
        """Return the day after the settings last changed what a day's sums mean.

        A stored day is never counted again, so a mistake in the config, such as the wrong
        favourable side, would otherwise stay in the long windows for a year.
        """
        day = today
        for entry in reversed(entries):
            if earlier := journal.last_settings([entry]):
                if not _count_alike(earlier, self._model):
                    return day + 1
                day = to_minute(entry.at) // MINUTES_PER_DAY
        return FIRST_MINUTE // MINUTES_PER_DAY


def _count_alike(one: Model, other: Model) -> bool:
    """Return whether two settings give the same sums for the attributes and segments of both.

    Where either has several cuts, one boundary in common is enough, since a stored day counts only
    at the cuts that it has.
    """
    shared = one.factors.keys() & other.factors.keys()
    first, second = (settings_by_meaning(m, CHANGES_A_DAY, factors=shared) for m in (one, other))
    if (one.cuts or other.cuts) and boundary_columns(one) & boundary_columns(other):
        return first | SAME_BOUNDARIES == second | SAME_BOUNDARIES
    return first == second


def _first_whole_day(omissions: list[Omission]) -> int:
    """Return the first day after any time that the history lacks from the very beginning.

    The topic may have lost a part of the first day that the agent read. Counting that day would
    keep the long windows from being `ok` for a year.
    """
    ends = (omission.end for omission in omissions if omission.start == FIRST_MINUTE)
    return next_midnight(max(ends, default=FIRST_MINUTE)) // MINUTES_PER_DAY
