"""Which settings each rate needs, and the checks that amounts bring with them."""

from collections.abc import Iterator

from monitor.config.checks import Check
from monitor.config.streams import Outcomes, Predictions
from monitor.metrics import Rate


def lacking(rate: Rate, predictions: Predictions, outcomes: Outcomes | None) -> str | None:
    """The setting without which the rate means nothing, in words."""
    if rate.needs_outcomes and not outcomes:
        return "`outcomes`"
    result, actual = (outcomes.result, outcomes.amount) if outcomes else (None, None)
    if not rate.amount:
        if rate.needs_decisions and not predictions.decides:
            return "a `decision`, or a `score` with a `cutoff`"
        return "`outcomes.result`" if rate.needs_results and not result else None
    if rate.alone:
        chance = predictions.score and predictions.score.probability
        if (predictions.amount and actual) or (chance and result):
            return None
        return "both amounts, or `score.probability` and `outcomes.result`"
    if rate.amount != "actual" and not predictions.amount:
        return "`predictions.amount`"
    return "`outcomes.amount`" if rate.needs_outcomes and not actual else None


def amount_checks(
    predictions: Predictions, outcomes: Outcomes | None, *, both_sides: bool
) -> Iterator[Check]:
    if not (amount := predictions.amount):
        return
    low = amount.favourable == "low"
    least, most = (0.8 if both_sides or not low else None), (1.25 if both_sides or low else None)
    yield Check.model_validate({"metric": "amount_ratio", "min": least, "max": most})
    if outcomes and outcomes.amount:
        yield Check.model_validate({"metric": "residual_parity", "max": 0.3})
