"""Streams that have gone quiet, and outcomes that come too late."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np

from monitor.alerts.blind.clock import TOLERANCE
from monitor.alerts.blind.signs import LATE, STALE, Sign, streams_of
from monitor.alerts.wording import moment, roughly
from monitor.config.values import format_duration
from monitor.counts import NEVER, NO_OUTCOME, Ints
from monitor.health import StreamHealth
from monitor.report import ModelReport, Report

FEWEST_AWAITED = 10
"""Where this many outcomes are expected, none come by chance once in 22,000 times."""
FEWEST_TIMED = 100


def watch(report: Report) -> Iterator[Sign]:
    for model in report.models:
        streams = streams_of(model, report)
        predictions = streams["predictions"]
        yield from _stale(model, predictions, report)
        # What is known of a person is sent once, so that stream may rest for ever.
        if model.settings.people and model.settings.people.match == "id":
            yield from _stale(model, streams["people"], report)
        if model.settings.outcomes:
            outcomes = streams["outcomes"]
            if predictions.caught_up and outcomes.caught_up:
                yield from _stale_outcomes(model, predictions, outcomes, report.evaluated_at)
                yield from _late(model)
            else:
                yield Sign(STALE["outcomes"], model.name, "outcomes")
                yield Sign(LATE, model.name, "outcomes")


def _stale(model: ModelReport, stream: StreamHealth, report: Report) -> Iterator[Sign]:
    sign = Sign(STALE[stream.stream], model.name, stream.stream)
    last = stream.last_record_at
    # One record from the future would hide every silence until then. The counts know better.
    if stream.stream == "predictions" and last and last > report.evaluated_at + TOLERANCE:
        last = _time(int(model.counts.latest[-1, 0])) or last
    silence = report.evaluated_at - (last or stream.started_at or report.evaluated_at)
    if not stream.caught_up:
        yield sign
    elif silence > (allowed := model.settings.stale_after(stream.stream)):
        summary = (
            f"{model.name}: no {stream.stream} have been accepted from the topic {stream.topic} "
            f"{_since(last, silence)}; `stale_after` is {format_duration(allowed)}."
        )
        if report.health and report.health.clock_offset > allowed:
            summary += " Or the agent's clock is wrong."
        yield sign._replace(summary=summary)


def _stale_outcomes(
    model: ModelReport, predictions: StreamHealth, outcomes: StreamHealth, now: datetime
) -> Iterator[Sign]:
    sign = Sign(STALE["outcomes"], model.name, "outcomes")
    allowed = model.settings.stale_after("outcomes")
    silence = now - (outcomes.last_record_at or outcomes.started_at or now)
    if silence <= allowed:
        return
    firsts = [predictions.first_record_at, _time(model.counts.earliest)]
    due_for = now - min(filter(None, firsts), default=now) - model.settings.delay
    waiting = _matured(model)[_window(model, silence), :, NO_OUTCOME]
    if due_for > allowed and waiting @ _coverage(model) >= FEWEST_AWAITED:
        sign = sign._replace(
            summary=f"{model.name}: no outcomes have been accepted from the topic "
            f"{outcomes.topic} {_since(outcomes.last_record_at, silence)}; "
            f"{waiting.sum():,} matured predictions lack one."
        )
    yield sign


def _late(model: ModelReport) -> Iterator[Sign]:
    late = model.counts.late_outcomes
    total = late + model.counts.timely_outcomes
    if total >= FEWEST_TIMED and late > total / 2 + 1.5 * total**0.5:  # three standard errors
        summary = (
            f"{model.name}: {late:,} of {total:,} outcomes came later than `delay` "
            f"({format_duration(model.settings.delay)}), so outcome rates lean to the early ones."
        )
        yield Sign(LATE, model.name, "outcomes", summary)
    elif late > 0.45 * total:
        yield Sign(LATE, model.name, "outcomes")


def _window(model: ModelReport, length: timedelta) -> int:
    """The shortest window that covers `length`, or else the longest."""
    windows = model.counts.windows
    return next((i for i, w in enumerate(windows) if w.length >= length), len(windows) - 1)


def _matured(model: ModelReport) -> Ints:
    """[window, decision, result]."""
    return np.asarray(model.counts.totals.matured[-1, 0].sum(axis=1))


def _coverage(model: ModelReport) -> list[float]:
    """Per decision, the share that usually gets an outcome: none of a lender's refusals do."""
    history = model.counts.totals.history[-1, 0].sum(axis=0)
    known = history[:, :NO_OUTCOME].sum(axis=1)
    if not known.any():
        return [1, 1]
    return list(known / np.maximum(known + history[:, NO_OUTCOME], 1))


def _time(minute: int) -> datetime | None:
    return None if minute == NEVER else datetime.fromtimestamp(60 * minute, UTC)


def _since(last: datetime | None, silence: timedelta) -> str:
    return f"since {moment(last)}" if last else f"in the {roughly(silence)} since the first start"
