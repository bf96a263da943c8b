"""Which kind of comparison judges a metric, in the pool and by segment."""

from collections.abc import Mapping

from monitor.fairness.comparison import Comparison
from monitor.fairness.eligibility import EvaluationContext
from monitor.fairness.stratified import Adjusted, AdjustedContext, SegmentContext
from monitor.metrics import METRICS

METHODS: Mapping[str, type[Comparison]] = {"rates": Comparison}
"""By a metric's `method`."""


def comparisons(context: EvaluationContext, attribute: str, metric: str) -> list[Comparison]:
    """One for each of the metric's rates, or none where it does not apply."""
    row = METRICS[metric]
    if isinstance(context, SegmentContext) and not row.by_segment:
        return []
    if isinstance(context, AdjustedContext):
        strata = comparisons(context.strata, attribute, metric)
        return [Adjusted(context, each) for each in strata if each.binomial]
    return [METHODS[row.method](context, attribute, metric, rate) for rate in row.rates]
