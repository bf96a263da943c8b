"""The incidents that a history would have raised, on a simulated clock."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

import numpy as np

from monitor.alerts.incidents import AlertState
from monitor.config.values import format_duration, minutes, parse_window
from monitor.counts import NEVER, Ints
from monitor.errors import ConfigError, InputError
from monitor.fairness.context import BATCH_ENDS_AFTER
from monitor.health import too_many_rejected
from monitor.ledger.database import from_minute, to_minute
from monitor.ledger.schema import scratch_tables
from monitor.metrics import METRICS
from monitor.offline.audit import taken_as_missing, unmeasured_versions
from monitor.offline.baselines import require_champions, require_pinned_periods
from monitor.offline.dataset import Dataset
from monitor.offline.ingest import Ingest
from monitor.pipeline import Timeline
from monitor.report import Incident, Reason, Report
from monitor.wording import REASONS, moment

CELLS_AT_ONCE = 400_000
"""How many times, versions, windows and groups one chunk multiplies to. It bounds the memory."""


def step_length(step: str | timedelta) -> timedelta:
    """Parse --step, the simulated time between evaluations."""
    try:
        return parse_window(step).length
    except ValueError as error:
        raise ConfigError(f"--step: {error}") from None


def run_replay(
    dataset: Dataset,
    step: timedelta,
    as_of: datetime | None,
    progress: Callable[[float], None] = lambda share: None,
) -> Report:
    """Return the replay's report, or raise if a check's baseline is not in the data."""
    require_pinned_periods(dataset)
    report = replay_report(dataset, step, as_of, progress)
    require_champions(report)
    return report


def replay_report(
    dataset: Dataset,
    step: timedelta,
    as_of: datetime | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Report:
    """Replay a history, and return the report of its incidents.

    Outcomes go on maturing after the last prediction, until `as_of` (by default, now).
    """
    if not dataset.has_times:
        raise ConfigError(
            f"models.{dataset.name}.predictions.time: A replay needs it. Name its field, "
            "or use `fairmon audit`."
        )
    model, replay = dataset.model, _Replay(dataset, minutes(step), as_of, progress)
    first, last = replay.timeline.first, replay.timeline.last
    if model.predictions.cadence:
        last += minutes(BATCH_ENDS_AFTER)
    matured = min(last + minutes(model.delay), to_minute(as_of or datetime.now(UTC)))
    if as_of:
        last = min(last, to_minute(as_of))
    if last < first:
        raise ConfigError("--as-of is before the first prediction. Give a later time.")

    replay.plan(first, max(last, matured))
    # The end of a file is not a silence: checks on decisions stop with the last of them.
    on_decisions = [
        incident for incident in replay.run(last) if not _on_outcomes(dataset, incident)
    ]
    decided, held = replay.last_time, replay.state
    on_outcomes = [incident for incident in replay.run(matured) if _on_outcomes(dataset, incident)]
    end = replay.last_time
    both = replay.timeline.count_for(held, np.array([decided, end]))
    closing = both.at(0).with_matured_of(both.at(1))
    notes = [
        f"Looked every {format_duration(step)} (--step) until {moment(from_minute(end + 1))}. "
        "The agent looks more often, so it can page a little sooner."
    ]
    report = replay.timeline.evaluate(closing, held).report
    notes += (
        f"{metric} by {attribute} could never be judged, so having no incident does not mean "
        "that it passed. "
        + REASONS[max(reasons, key=lambda reason: (reason != "no_trials", reasons[reason]))]
        for (metric, attribute), reasons in replay.unjudged.items()
        if (metric, attribute) not in report.dormant
    )
    return Report(
        evaluated_at=from_minute(end + 1),
        models=(report,),
        events=replay.ingest.events,
        incidents=tuple(
            sorted(on_decisions + on_outcomes, key=lambda incident: incident.opened_at)
        ),
        period=(from_minute(first), from_minute(replay.timeline.last)),
        notes=(*replay.ingest.notes(), *replay.remarks, *unmeasured_versions(closing), *notes),
    )


def _on_outcomes(dataset: Dataset, incident: Incident) -> bool:
    """Whether the incident's check needs outcomes."""
    check = dataset.model.check(incident.metric, incident.attribute)
    return check is not None and check.needs_outcomes


class _Replay:
    """Steps the alerts through a history.

    An evaluation's time is the last minute that it sees: 12:04 for the evaluation at 12:05.
    """

    def __init__(
        self, dataset: Dataset, step: int, as_of: datetime | None, progress: Callable[[float], None]
    ) -> None:
        self.model, self.step, self.progress = dataset.model, step, progress
        with scratch_tables(self.model) as tables:
            self.ingest = Ingest(dataset, tables, as_of)
            self.ingest.keep_all()
            self.remarks = list(taken_as_missing(tables))
            self.timeline = Timeline(dataset.name, tables, dataset.period, self.ingest.unobserved)
        if self.timeline.last == NEVER:
            problem = too_many_rejected(self.ingest.events) or (
                "There is no prediction to replay. Check `where`, the sides, --from and --to."
            )
            raise InputError("\n".join([problem, *self.ingest.notes()]))
        self.state = AlertState()
        self.ended: list[Incident] = []
        self.unjudged: dict[tuple[str, str], Counter[Reason]] = {
            (check.metric, attribute): Counter()
            for check in self.model.checks
            if not METRICS[check.metric].of_undecided
            for attribute in filter(check.covers, self.model.parts)
        }
        self.next_time = self.start = self.end = 0

    @property
    def last_time(self) -> int:
        return self.next_time - self.step

    def plan(self, first: int, last: int) -> None:
        """Set the first and the last minute that the replay will see."""
        self.next_time = self.start = self._time_that_sees(first)
        self.end = self._time_that_sees(last)

    def run(self, until: int) -> list[Incident]:
        """Go on to the time that sees this minute, and list the incidents so far."""
        for times in self._chunks(self._time_that_sees(until)):
            self._step_through(times)
            self.progress(int(times[-1] - self.start + 1) / (self.end - self.start + 1))
        return [*self.ended, *self.state.incidents]

    def _step_through(self, times: Ints) -> None:
        evaluation, self.state = self.timeline.step(self.state, times, timedelta(minutes=self.step))
        self.ended += self.state.ended
        for place in list(self.unjudged):
            if reasons := evaluation.why_unjudged(*place):
                self.unjudged[place] += reasons
            else:
                del self.unjudged[place]

    def _chunks(self, last: int) -> Iterator[Ints]:
        """Yield the evaluation times up to `last`, as many at once as the memory allows."""
        counts = self.timeline.count(np.array([self.start]))
        size = max(CELLS_AT_ONCE // (len(counts.windows) * counts.cells_per_window), 1)
        busy = self.timeline.busy
        while self.next_time <= last:
            # One row dated 1970 must not cost fifty years of empty evaluations.
            on_record = busy[busy > self.next_time - minutes(self.model.retention)]
            if not self.state.alerts and len(on_record):
                self.next_time = max(self.next_time, min(self._time_that_sees(on_record[0]), last))
            turn = self.timeline.same_windows_until(self.state, self.next_time)
            end = min(self.next_time + size * self.step, last + 1, turn)
            times = np.arange(self.next_time, end, self.step)
            self.next_time = int(times[-1]) + self.step
            yield times

    def _time_that_sees(self, minute: int) -> int:
        return (int(minute) // self.step + 1) * self.step - 1
