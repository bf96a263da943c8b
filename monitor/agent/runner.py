"""One model's evaluation: from the ledger to its report and its next alert state."""

import time
from datetime import datetime, timedelta

from monitor.alerts.incidents import AlertState
from monitor.config.streams import StreamName
from monitor.counts import Counts
from monitor.ledger.completeness import unobserved
from monitor.ledger.ledger import Ledger
from monitor.ledger.windows import Periods
from monitor.pipeline import Pipeline
from monitor.report import ModelReport
from monitor.sources.base import StreamKey

REPEATS_SHARE_OF_A_CORE = 0.005
REPEATS_LONGEST_SECONDS = 3600


class ModelRunner:
    """It shares nothing with other models' runners, and holds nothing that cannot be read again."""

    def __init__(self, name: str, ledger: Ledger) -> None:
        self._name, self._ledger, self._tables = name, ledger, ledger.tables[name]
        self._pipeline = Pipeline(name, self._tables, Periods.sliding(self._tables.model))
        self._repeats_due = 0.0

    def step(
        self, state: AlertState, behind: frozenset[StreamName], now: datetime, elapsed: timedelta
    ) -> tuple[ModelReport, AlertState]:
        model = self._tables.model
        outcomes = self._ledger.streams.get(StreamKey(self._name, "outcomes"))
        counts = self._pipeline.count(now, unobserved(model, outcomes, now) if outcomes else ())
        report, after = self._pipeline.step(state, counts, behind, now, elapsed)
        # Repeats cost a scan, so they may be old. A burst of retries since then must not page.
        due = time.monotonic() >= self._repeats_due and "predictions" not in behind
        if model.predictions.subject and (due or not _raised(after) <= _raised(state)):
            self._measure_repeats(counts)
            return self._pipeline.step(state, counts, behind, now, elapsed)
        return report, after

    def _measure_repeats(self, counts: Counts) -> None:
        start = time.monotonic()
        self._pipeline.measure_repeats(counts)
        pause = (time.monotonic() - start) / REPEATS_SHARE_OF_A_CORE
        self._repeats_due = start + min(pause, REPEATS_LONGEST_SECONDS)


def _raised(state: AlertState) -> set[tuple[str, ...]]:
    return {
        (incident.metric, incident.attribute, version, group, severity)
        for incident in state.incidents
        for version in incident.versions
        for group, severity in incident.group_severities.items()
    }
