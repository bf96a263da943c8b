"""What `check` says about how predictions meet their outcomes."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from monitor.config.model import Model
from monitor.config.values import format_duration
from monitor.onboarding.findings import Finding, about, fault, note, warning
from monitor.onboarding.traffic import BACKFILL, Decoded, Join, rounded_up

MIX_BOTH_DECISIONS = {
    "equalized_odds",
    "equal_opportunity",
    "false_positive_parity",
    "accuracy_parity",
}


def join_findings(model: Model, predictions: Decoded, outcomes: Decoded) -> Iterator[Finding]:
    join = Join.of(model, predictions, outcomes)
    if not join.outcomes:
        yield note("No outcome is known yet, so outcome checks will wait.")
        return
    least = "" if join.whole else "at least "
    if not join.whole:
        yield note(
            "Only part of the events was read, so some pairs were missed. --events reads more."
        )
    yield note(
        f"Outcomes that found their prediction: {least}{join.outcomes_joined / join.outcomes:.1%} "
        f"({join.outcomes_joined:,} of {join.outcomes:,})."
    )
    coverage = join.coverage(model.delay)
    for side, (joined, matured) in coverage.items():
        if matured:
            yield note(
                f"Matured {side} decisions with an outcome: {least}{joined / matured:.1%} "
                f"({joined:,} of {matured:,})."
            )
    delay, any_matured = format_duration(model.delay), any(n for _, n in coverage.values())
    if not any_matured:
        yield note(f"No prediction is older than `delay` ({delay}), so outcome checks will wait.")
    if (lag := join.usual_lag()) is None:
        yield (fault if join.whole and any_matured else warning)(
            "No outcome found its prediction. Check that `predictions.id` and `outcomes.id` hold "
            "the same values. If the predictions have left their topic, use `fairmon import`."
        )
        return
    if lag and model.outcomes and model.outcomes.delay is not None:
        yield from _lag_findings(join, lag, model.delay)
    blind = [check.metric for check in model.checks if check.metric in MIX_BOTH_DECISIONS]
    assumed = model.outcomes and model.outcomes.if_missing
    if blind and not assumed and (covered := join.covered_side(model.delay)):
        metric = "ppv_parity" if covered == model.positive else "npv_parity"
        yield warning(
            f"Outcomes mostly follow {covered} decisions, so {' and '.join(blind)} will stay "
            f"unknown. Check {metric} instead."
        )


def _lag_findings(join: Join, lag: timedelta, delay: timedelta) -> Iterator[Finding]:
    if join.backfilled:
        yield note(f"{BACKFILL} If the events hold their own time, set `time`.")
        return
    yield note(f"95% of outcomes came within {about(lag)}; `delay` is {format_duration(delay)}.")
    if np.mean(join.lags[np.isfinite(join.lags)] > delay.total_seconds()) > 0.2:
        yield warning(
            "Many outcomes come later than `delay`, so the quick ones would be judged alone. "
            f"Raise it to {format_duration(rounded_up(lag))}."
        )
