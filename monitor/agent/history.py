"""Copying each day's sums out of the ledger, again and again, until the ledger lets that day go."""

import logging
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path

from monitor.counts import NO_OUTCOME
from monitor.errors import StateError
from monitor.ledger.completeness import counted_losses, unobserved
from monitor.ledger.database import to_minute
from monitor.ledger.days import DAY, daily_sums, pack
from monitor.ledger.ledger import Ledger
from monitor.report import ModelReport, Report
from monitor.sources.base import StreamKey
from monitor.store import history, journal
from monitor.store.sqlite import Store

log = logging.getLogger(__name__)
SHARE_OF_A_CORE = 0.002
LONGEST_PAUSE_SECONDS = 3600


class HistoryWriter:
    """Like every user of the ledger, it runs on the schedule's thread."""

    def __init__(self, directory: Path, ledger: Ledger, alert_store: Store) -> None:
        self.store = Store(directory, history.MIGRATIONS, history.FILE)
        self._ledger, self._alert_store = ledger, alert_store
        self._report: Report | None = None
        self._written: dict[str, object] = {}
        """By model: the counts of its events when it was last written."""
        self._due = 0.0
        with self.store.transaction() as db:
            for name, tables in ledger.tables.items():
                if not tables.db.value(f"SELECT count(*) FROM {tables['counts']}"):
                    history.seal(db, name)

    def follow(self, report: Report) -> None:
        """After an evaluation: write the models that have news, as often as that stays cheap."""
        self._report, start = report, time.monotonic()
        if start < self._due:
            return
        for name in self._ledger.tables.keys() - self._behind():
            events = [each for each in report.events if each.model == name]
            if self._written.get(name) != events:
                self._write(name, report.evaluated_at)
                self._written[name] = events
        self._due = start + min((time.monotonic() - start) / SHARE_OF_A_CORE, LONGEST_PAUSE_SECONDS)

    def write_all(self, now: datetime, keep: timedelta) -> None:
        """Before the ledger expires anything, and at a stop."""
        for name in self._ledger.tables:
            self._write(name, now)
        if trusted := self._ledger.trusted_time(now):
            with self.store.transaction() as db:
                history.expire(db, to_minute(trusted - keep) // DAY)
            with self._alert_store.transaction() as db:
                journal.expire(db, trusted - keep)

    def rename(self, renamed: Mapping[str, str]) -> None:
        """Give each new name the days and the journal of its old one."""
        for store, kept in ((self.store, history), (self._alert_store, journal)):
            with store.transaction() as db:
                for new, old in renamed.items():
                    kept.rename(db, old, new)

    def close(self) -> None:
        self.store.close()

    def _behind(self) -> set[str]:
        if not (self._report and self._report.health):
            return set(self._ledger.tables)
        return {stream.model for stream in self._report.health.streams if not stream.caught_up}

    def _write(self, name: str, now: datetime) -> None:
        tables, outcomes = self._ledger.tables[name], StreamKey(name, "outcomes")
        state = self._ledger.streams.get(outcomes)
        try:
            missed = unobserved(tables.model, state, now) if state else ()
            sums = daily_sums(tables, to_minute(now), missed)
        except StateError:
            raise
        except Exception:  # One model's fault must not stop the others.
            log.exception("The history of %s was not brought up to date.", name)
            return
        reports = self._report.models if self._report else ()
        effects = next((_design_effects(each) for each in reports if each.name == name), {})
        losses = counted_losses(tables.model, state) if state else ()
        days = [
            history.Day(
                day,
                int(of.totals["n"].sum()),
                int(of.totals["n"][of.totals["result"] < NO_OUTCOME].sum()),
                pack(of),
                effects,
                [each for each in losses if each.start // DAY <= day <= (each.end - 1) // DAY],
            )
            for day, of in sums.items()
        ]
        oldest = max(self._ledger.oldest(name, now) // DAY, min(sums, default=0))
        with self.store.transaction() as db:
            history.write(db, name, days, now, oldest, name in self._behind())


def _design_effects(report: ModelReport) -> history.DesignEffects:
    """Those of the longest window. Repeats do not add up over days, so these stand in."""
    return {
        attribute: {
            group: round(effect, 2)
            for group, effect in zip(of.groups, of.recent_repeats[0, 0, -1].tolist(), strict=True)
            if effect > 1
        }
        for attribute, of in report.counts.attributes.items()
    }
