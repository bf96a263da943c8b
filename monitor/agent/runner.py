"""One model's evaluation: from the ledger to its report and its next alert state."""

import time
from datetime import datetime, timedelta

from monitor.alerts.incidents import AlertState, advance
from monitor.config.streams import StreamName
from monitor.counts import Counts
from monitor.fairness.evaluate import measure
from monitor.ledger.completeness import unobserved
from monitor.ledger.database import to_minute
from monitor.ledger.ledger import Ledger
from monitor.ledger.repeats import Repeats, measure_repeats, with_repeats
from monitor.ledger.windows import Look, read_counts, sliding
from monitor.report import ModelReport
from monitor.sources.base import StreamKey

REPEATS_SHARE_OF_A_CORE = 0.005
REPEATS_LONGEST_SECONDS = 3600


class ModelRunner:
    """It shares nothing with other models' runners, and holds nothing that cannot be read again."""

    def __init__(self, name: str, ledger: Ledger) -> None:
        self._name, self._ledger, self._tables = name, ledger, ledger.tables[name]
        self._repeats: Repeats = {}
        self._repeats_due = 0.0

    def step(
        self, state: AlertState, behind: frozenset[StreamName], now: datetime, elapsed: timedelta
    ) -> tuple[ModelReport, AlertState]:
        model = self._tables.model
        outcomes = self._ledger.streams.get(StreamKey(self._name, "outcomes"))
        look = sliding(model, to_minute(now), unobserved(model, outcomes, now) if outcomes else ())
        counts = read_counts(self._tables, look)

        def judged() -> tuple[ModelReport, AlertState]:
            report = measure(self._name, model, with_repeats(counts, self._repeats), behind)
            return report, advance(state, report, behind=behind, now=now, elapsed=elapsed)

        report, after = judged()
        # Repeats cost a scan, so they may be old. A burst of retries since then must not page.
        due = time.monotonic() >= self._repeats_due and "predictions" not in behind
        if model.predictions.subject and (due or not _raised(after) <= _raised(state)):
            self._measure_repeats(look, counts)
            return judged()
        return report, after

    def _measure_repeats(self, look: Look, counts: Counts) -> None:
        start = time.monotonic()
        self._repeats = measure_repeats(self._tables, look, counts)
        pause = (time.monotonic() - start) / REPEATS_SHARE_OF_A_CORE
        self._repeats_due = start + min(pause, REPEATS_LONGEST_SECONDS)


def _raised(state: AlertState) -> set[tuple[str, ...]]:
    return {
        (incident.metric, incident.attribute, version, group, severity)
        for incident in state.incidents
        for version in incident.versions
        for group, severity in incident.group_severities.items()
    }
