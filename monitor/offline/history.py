"""A model's stored days and journal as one audit per period, whether or not the agent runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np

from monitor.alerts.baselines import by_group
from monitor.config.model import Model
from monitor.config.values import minutes
from monitor.counts import Counts
from monitor.errors import ConfigError, InputError
from monitor.fairness.evaluate import evaluate
from monitor.ledger.database import from_minute, to_minute
from monitor.ledger.days import DAY, unpack, within
from monitor.ledger.groups import Sums
from monitor.ledger.windows import ALWAYS, Periods, Span, Windows
from monitor.metrics import METRICS
from monitor.present.history import By, History, PeriodReport
from monitor.store import history, journal, sqlite

MOST_PERIODS = 400
MONTHS = {"month": 1, "quarter": 3}


def read_history(
    directory: Path,
    name: str,
    model: Model,
    since: datetime | None = None,
    until: datetime | None = None,
    by: By = "month",
    smallest: int = 1,
    checked_only: bool = False,
) -> History:
    """`directory` is the agent's state. A group is named where it has `smallest` predictions.

    A page or a table shows the checked metrics only, which are quicker to judge than all.
    """
    asked = Span(_day_start(since, ALWAYS.start), _day_start(until, ALWAYS.end))
    if asked.start >= asked.end:
        raise ConfigError("--from must be before --to.")
    if not (directory / history.FILE).exists():
        raise InputError(
            f"There is no history in {directory}. Run this where the agent runs, or set "
            "`state_dir` to its state or to a snapshot."
        )
    with sqlite.reading(directory, history.MIGRATIONS, history.FILE) as db:
        days = history.read(db, name, asked.start // DAY, asked.end // DAY)
        # A baseline may lie outside what is asked for.
        every = history.read(db, name, *(m // DAY for m in ALWAYS)) if model.baselines else days
        updated_at = history.updated_at(db).get(name) or datetime.now(UTC)
    with sqlite.reading(directory) as db:
        entries = journal.read(db, name)
    spans = [*_periods(days[0].day, days[-1].day + 1, by)] if days else []
    if len(spans) > MOST_PERIODS:
        raise ConfigError(
            f"That is {len(spans):,} periods, and a report holds {MOST_PERIODS}. "
            "Choose a longer --by, or give --from and --to."
        )
    sums, periods = unpack(model, (day.sums for day in every)), []
    metrics = {check.metric for check in model.checks} if checked_only else METRICS
    for label, span in spans:
        windows = Windows(model, within(sums, span, smallest), Periods.whole(model, span), ())
        own = [day for day in days if span.start <= day.day * DAY < span.end]
        counts = _with_design_effects(windows.count(np.array([to_minute(updated_at)])), own)
        counts = _with_baselines(counts, model, sums, span)
        losses = tuple({loss for day in own for loss in day.losses})
        report = evaluate(model, replace(counts, losses=losses), name=name).report_on(metrics)
        periods.append(PeriodReport(label, from_minute(span.start), from_minute(span.end), report))

    def is_asked(first: datetime, last: datetime | None) -> bool:
        return (not until or first < until) and (not since or not last or last >= since)

    # The config that was in force at the start comes first.
    earlier = [each for each in entries if each.kind == "config" and not is_asked(each.at, each.at)]
    in_force = [each for each in earlier if since and each.at < since][-1:]
    asked_entries = (each for each in entries if is_asked(each.at, each.at))
    return History(
        *(name, model, by, updated_at, tuple(periods)),
        incidents=tuple(
            i for i in journal.incidents(entries) if is_asked(i.opened_at, i.resolved_at)
        ),
        journal=(*in_force, *sorted(asked_entries, key=lambda entry: entry.at)),
    )


def _day_start(moment: datetime | None, otherwise: int) -> int:
    if moment is None:
        return otherwise
    if moment.astimezone(UTC).time() != time():
        raise ConfigError("History is kept by whole days in UTC. Give dates, such as 2026-05-01.")
    return to_minute(moment)


def _periods(first: int, end: int, by: By) -> Iterator[tuple[str, Span]]:
    """The calendar's periods that hold these days, cut off at both ends."""
    day = first
    while day < end:
        label, following = _period_of(from_minute(day * DAY).date(), by)
        stop = min(end, to_minute(datetime.combine(following, time(), UTC)) // DAY)
        yield label, Span(day * DAY, stop * DAY)
        day = stop


def _period_of(day: date, by: By) -> tuple[str, date]:
    """Its name, and the day on which the next begins."""
    if by == "day":
        return f"{day}", day + timedelta(days=1)
    if by == "week":
        return f"{day:%G-W%V}", day + timedelta(days=7 - day.weekday())
    index = (day.month - 1) // MONTHS[by] + 1
    years, month = divmod(index * MONTHS[by], 12)
    label = f"{day:%Y-%m}" if by == "month" else f"{day.year}-Q{index}"
    return label, date(day.year + years, month + 1, 1)


def _with_baselines(counts: Counts, model: Model, sums: Sums, period: Span) -> Counts:
    """A sliding one is the whole days before the period. A champion is read from the period."""
    attributes = dict(counts.attributes)
    for baseline in (each for each in model.baselines if not each.version):
        start = (period.start - minutes(baseline.length or timedelta(0))) // DAY * DAY
        span = Span(*baseline.span or (start, period.start))
        then = Windows(model, within(sums, span), Periods.whole(model, span), ()).count(
            counts.times
        )
        for name, of in attributes.items():
            before = then.attributes[name]
            known = dict(zip(before.groups, before.recent[0, 0, 0], strict=True))
            held = {**of.held, baseline: by_group(of.groups, known, 1)[None]}
            attributes[name] = replace(of, held=held)
    return replace(counts, attributes=attributes)


def _with_design_effects(counts: Counts, days: Sequence[history.Day]) -> Counts:
    """Each group's mean over the days, so that retries prove no more here than they did live."""
    attributes, size = dict(counts.attributes), sum(day.predictions for day in days)
    for name, of in counts.attributes.items():
        if stored := [(d.predictions, e) for d in days if (e := d.design_effects.get(name))]:
            means = [1 + sum(n * (e.get(g, 1) - 1) for n, e in stored) / size for g in of.groups]
            effects = np.broadcast_to(means, of.recent_repeats.shape)
            attributes[name] = replace(of, recent_repeats=effects, matured_repeats=effects)
    segments = {name: _with_design_effects(each, days) for name, each in counts.segments.items()}
    return replace(counts, attributes=attributes, segments=segments)
