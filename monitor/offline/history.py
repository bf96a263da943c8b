"""A model's stored days and journal as one audit per period, whether or not the agent runs."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from pathlib import Path
from sqlite3 import Connection

import numpy as np

from monitor.alerts.baselines import by_group
from monitor.config.checks import Severity
from monitor.config.load import AGENT_KEYS, KAFKA_KEYS, load_config
from monitor.config.model import Model
from monitor.config.root import Config
from monitor.config.values import MINUTES_PER_DAY, minutes
from monitor.counts import WHOLE, Counts
from monitor.errors import ConfigError, InputError
from monitor.fairness import design_effect
from monitor.fairness.side_by_side import evaluate_audits
from monitor.ledger.breakdowns import Sums
from monitor.ledger.database import from_minute, to_minute
from monitor.ledger.days import UnpackedDay, concatenate, unpack, within
from monitor.ledger.windows import ALWAYS, Periods, Span, Windows
from monitor.metrics import METRICS
from monitor.offline.omissions import merged, not_yet_read, without_passes
from monitor.pipeline import complete
from monitor.present.reports.filing import past_acceptances
from monitor.present.reports.periods import By, History, PeriodReport
from monitor.report import ModelReport
from monitor.store import history, journal, sqlite
from monitor.store.history import Day, HistoryProgress, Omission
from monitor.store.notes import notes_in

MAX_PERIODS = 400
MONTHS = {"month": 1, "quarter": 3}


def run_history(
    config: Path | Config,
    model: str | None,
    since: datetime | None,
    until: datetime | None,
    by: By,
    *,
    checked_only: bool = False,
) -> History:
    """Judge each period of a model's history, in the state that the config names."""
    if isinstance(config, Path):
        config = load_config(config, ignore=tuple({*AGENT_KEYS, *KAFKA_KEYS} - {"state_dir"}))
    # A model that has left the config keeps its history.
    name = model or config.choose(None)[0]
    return read_history(
        config.state_dir, name, config.models.get(name), since, until, by, checked_only=checked_only
    )


def read_history(
    directory: Path,
    name: str,
    model: Model | None,
    since: datetime | None = None,
    until: datetime | None = None,
    by: By = "month",
    *,
    pool_rare_groups: bool = False,
    checked_only: bool = False,
    max_cells: float = math.inf,
) -> History:
    """Judge each period of a model's history in the state `directory`.

    `model` is None for one that has left the config, which is judged by its last settings. A page
    or a table shows the checked metrics only, which are quicker to judge than all. A history is
    refused if its groups, times its slices and periods, would be more than `max_cells`.
    """
    asked = Span(_day_start(since, ALWAYS.start), _day_start(until, ALWAYS.end))
    if asked.start >= asked.end:
        raise ConfigError("--from must be before --to.")
    stored = stored_models(directory)
    with sqlite.reading(directory) as db:
        entries = journal.read(db, name)
    model = model or journal.last_settings(entries)
    if model is None or (stored and name not in stored):
        raise InputError(f"{directory} has no history of {name}. It has: {', '.join(stored)}.")
    progress = stored.get(name, HistoryProgress())
    updated_at = progress.updated_at or datetime.now(UTC)
    # A baseline may lie outside what is asked for.
    days, omissions = _read_days(directory, name, ALWAYS if model.baselines else asked)
    omissions += not_yet_read(days, progress)
    omissions = [omission for omission in omissions if omission.overlaps(*asked)]
    on_record = _on_record(days, omissions, asked)
    spans = [*_periods(on_record, by)]
    if len(spans) > MAX_PERIODS:
        raise ConfigError(
            f"That is {len(spans):,} periods, and a report holds {MAX_PERIODS}. "
            "Choose a longer --by, or give --from and --to."
        )
    two_sided = journal.last_two_sided_settings(entries) if model.cuts else None
    judge = _Judge(
        name=name,
        model=model,
        days=days,
        two_sided=two_sided,
        known_at=to_minute(updated_at),
        min_group_size=model.min_group_size if pool_rare_groups else 1,
        metrics={check.metric for check in model.checks} if checked_only else METRICS,
    )
    current = journal.without_wrong_topics(entries)
    incidents = journal.incidents(current)
    # An incident's own `opened_at` moves when it rises to critical.
    first_opened = {entry.incident.id: entry.at for entry in reversed(current) if entry.incident}

    def raised(start: int, end: int) -> dict[str, Severity]:
        """Return the id of each incident that was open in these minutes, with its severity then."""
        return {
            incident.id: incident.severity if to_minute(incident.opened_at) < end else "warning"
            for incident in incidents
            if to_minute(min(first_opened[incident.id], incident.opened_at)) < end
            if not incident.resolved_at or to_minute(incident.resolved_at) >= start
        }

    counted = [
        Span(max(whole.start, on_record.start), min(whole.end, on_record.end)) for _, whole in spans
    ]
    audits = []
    for span in counted:
        audits.append(judge.counts(span))
        _refuse_past(max_cells, audits[-1].cells_per_window, len(spans))
    wanted = [Span(max(whole.start, asked.start), min(whole.end, asked.end)) for _, whole in spans]
    lacking = [merged(part for part in omissions if part.overlaps(*span)) for span in wanted]
    periods = [
        PeriodReport(
            spans[period][0],
            from_minute(counted[period].start),
            from_minute(counted[period].end),
            report=report,
            is_incomplete=bool(lacking[period]),
            raised=raised(*wanted[period]),
        )
        for period, report in enumerate(judge.reports(audits, lacking))
    ]

    def is_asked(first: datetime, last: datetime | None) -> bool:
        return (not until or first < until) and (not since or not last or last >= since)

    # What was in force at the start comes first: the config, and any blind spell.
    spells = [spell for spell in journal.blind_spells(entries) if is_asked(spell[0].at, spell[1])]
    configs = [entry for entry in entries if entry.kind == "config"]
    in_force = [entry for entry in configs if since and entry.at < since][-1:]
    in_force += [entry for entry, _ in spells if since and entry.at < since]
    asked_entries = (entry for entry in entries if is_asked(entry.at, entry.at))
    severities = raised(*asked)
    return History(
        name,
        model,
        by,
        updated_at,
        tuple(periods),
        incidents=tuple(incident for incident in incidents if incident.id in severities),
        journal=(*in_force, *sorted(asked_entries, key=lambda entry: entry.at)),
        omissions=tuple(merged(omissions)),
        raised=severities,
        blind_spells=tuple(spells),
        since=since,
        until=until,
        notes=tuple(
            note
            for note in notes_in(entries)
            if note.incident_id in severities or not since or note.at >= since
        ),
        past_acceptances=tuple(
            (gap, end) for gap, start, end in past_acceptances(entries) if is_asked(start, end)
        ),
    )


def _refuse_past(max_cells: float, cells: int, periods: int) -> None:
    """Raise if several periods of so many cells each would be more than `max_cells`."""
    if periods > 1 and cells * periods > max_cells:
        raise ConfigError(
            f"That is {periods:,} periods, and with this model's groups the agent serves "
            f"{max(max_cells // cells, 1):,.0f}. Choose a longer --by or give --from and --to, "
            "or run `fairmon history`."
        )


def stored_models(directory: Path) -> dict[str, HistoryProgress]:
    """Return every model that has a history, including those that have left the config."""
    if not (directory / history.FILE).exists():
        raise InputError(
            f"There is no history in {directory}. Run this where the agent runs, or set "
            "`state_dir` to its state or to a snapshot."
        )
    with sqlite.reading(directory, history.MIGRATIONS, history.FILE) as db:
        return history.read_progress(db)


def _read_days(directory: Path, name: str, span: Span) -> tuple[list[Day], list[Omission]]:
    """Return the intact days, and the stored omissions with one for each other day.

    The days stay packed, since a year of a segment's sums would take a gigabyte.
    """
    with sqlite.reading(directory, history.MIGRATIONS, history.FILE) as db:
        days, damaged = _packed_days(db, name, span)
        return days, history.read_omissions(db, name) + damaged


def intact_days(
    db: Connection, name: str, span: Span
) -> tuple[list[Day], list[UnpackedDay], list[Omission]]:
    """Return the intact days of a span, their tables, and an omission for each damaged day."""
    days, omissions = _packed_days(db, name, span)
    return days, _unpacked(days), omissions


def _packed_days(db: Connection, name: str, span: Span) -> tuple[list[Day], list[Omission]]:
    days, damaged = history.read_days(
        db, name, span.start // MINUTES_PER_DAY, span.end // MINUTES_PER_DAY
    )
    unreadable = {day.day for day in days if not unpack(day.sums)}
    omissions = [
        Omission("damaged", day * MINUTES_PER_DAY, (day + 1) * MINUTES_PER_DAY)
        for day in (*damaged, *sorted(unreadable))
    ]
    return [day for day in days if day.day not in unreadable], omissions


def _unpacked(days: Sequence[Day]) -> list[UnpackedDay]:
    return [tables for day in days if (tables := unpack(day.sums))]


def _on_record(days: Sequence[Day], omissions: Sequence[Omission], asked: Span) -> Span:
    """Return the days to report on: from the first that is stored to the last stored or missed."""
    starts = [
        day.day * MINUTES_PER_DAY
        for day in days
        if asked.start <= day.day * MINUTES_PER_DAY < asked.end
    ]
    starts += [omission.start for omission in omissions if omission.cause == "damaged"]
    if not starts:
        return Span(0, 0)
    last = max([*starts, *(omission.end - 1 for omission in omissions)])
    return Span(min(starts), min((last // MINUTES_PER_DAY + 1) * MINUTES_PER_DAY, asked.end))


@dataclass(frozen=True)
class _Judge:
    """Audits periods of one model's stored sums, as they were known at the minute `known_at`."""

    name: str
    model: Model
    days: Sequence[Day]
    two_sided: Model | None
    """The settings of the days from before the model had cuts."""
    known_at: int
    min_group_size: int
    metrics: Collection[str]

    def counts(self, span: Span) -> Counts:
        model, days = self.model, self._days_in(span)
        sums = self._sums_in(span, self.min_group_size)
        unobserved = unobserved_days(model, days, self.known_at)
        windows = Windows(model, sums, Periods.whole(model, span), unobserved)
        tally = windows.tally(np.array([self.known_at]))
        effects = design_effect.stored(
            model, tally, [(day.predictions, day.design_effects) for day in days]
        )
        counts = _with_baselines(complete(model, tally, effects), model, self._sums_in, span)
        losses = tuple({loss for day in days for loss in day.losses})
        return replace(counts, losses=losses)

    def reports(
        self, audits: Sequence[Counts], lacking: Sequence[Sequence[Omission]]
    ) -> list[ModelReport]:
        """Return the report on each period's counts, given the omissions in each."""
        reports = {}
        for period, evaluation in evaluate_audits(self.model, audits, name=self.name):
            reports[period] = without_passes(evaluation.report_on(self.metrics), lacking[period])
            if self.model.segments:
                # The checks' rows are built first, since every output needs them.
                reports[period].checked_in(WHOLE.name)
                evaluation.keep_only_counts()
        return [reports[period] for period in range(len(audits))]

    def _days_in(self, span: Span) -> Sequence[Day]:
        first, end = (
            bisect_left(self.days, minute, key=lambda day: day.day * MINUTES_PER_DAY)
            for minute in span
        )
        return self.days[first:end]

    def _sums_in(self, span: Span, min_group_size: int = 1) -> Sums:
        sums = concatenate(self.model, _unpacked(self._days_in(span)), self.two_sided)
        return within(sums, span, min_group_size)


def unobserved_days(model: Model, days: Sequence[Day], known_at: int) -> list[Span]:
    """Return the days that were last counted before their outcomes were due and read."""
    delay = minutes(model.delay)
    return [
        Span(day.day * MINUTES_PER_DAY, (day.day + 1) * MINUTES_PER_DAY)
        for day in days
        if model.outcomes and day.known_at < min(known_at, (day.day + 1) * MINUTES_PER_DAY + delay)
    ]


def _day_start(moment: datetime | None, otherwise: int) -> int:
    """Return the minute of a midnight in UTC, or `otherwise` if no time is given."""
    if moment is None:
        return otherwise
    if moment.astimezone(UTC).time() != time():
        raise ConfigError("History is kept by whole days in UTC. Give dates, such as 2026-05-01.")
    return to_minute(moment)


def _periods(span: Span, by: By) -> Iterator[tuple[str, Span]]:
    """Yield the name and the minutes of each calendar period that holds some of these days."""
    minute = span.start
    while minute < span.end:
        label, *days = _period_of(from_minute(minute).date(), by)
        start, minute = (to_minute(datetime.combine(day, time(), UTC)) for day in days)
        yield label, Span(start, minute)


def _period_of(day: date, by: By) -> tuple[str, date, date]:
    """Return the name of a day's period, its first day, and the first day of the next."""
    if by == "day":
        return f"{day}", day, day + timedelta(days=1)
    if by == "week":
        monday = day - timedelta(days=day.weekday())
        return f"{day:%G-W%V}", monday, monday + timedelta(days=7)
    index = (day.month - 1) // MONTHS[by]
    years, month = divmod((index + 1) * MONTHS[by], 12)
    label = f"{day:%Y-%m}" if by == "month" else f"{day.year}-Q{index + 1}"
    return label, date(day.year, index * MONTHS[by] + 1, 1), date(day.year + years, month + 1, 1)


def _with_baselines(
    counts: Counts, model: Model, sums_in: Callable[[Span], Sums], period: Span
) -> Counts:
    """Return the counts with the baselines of their checks of change.

    A sliding baseline is the whole days before the period. A champion needs nothing here, since it
    is read from the period.
    """
    attributes = dict(counts.attributes)
    for baseline in (baseline for baseline in model.baselines if not baseline.version):
        start = (
            (period.start - minutes(baseline.length or timedelta(0)))
            // MINUTES_PER_DAY
            * MINUTES_PER_DAY
        )
        span = Span(*baseline.span or (start, period.start))
        baseline_counts = Windows(model, sums_in(span), Periods.whole(model, span), ()).tally(
            counts.times
        )
        for name, cut in product(counts.attributes, counts.cuts):
            group_counts, known = attributes[name], {}
            if cut in baseline_counts.cuts:
                before = baseline_counts.at_cut(cut).attributes[name]
                known = dict(zip(before.groups, before.recent[0, 0, 0], strict=True))
            decisions = by_group(group_counts.groups, known, 1)[None]
            held = {**group_counts.held, (baseline, cut): decisions}
            attributes[name] = replace(group_counts, held=held)
    return replace(counts, attributes=attributes)
