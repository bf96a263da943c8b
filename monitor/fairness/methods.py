"""Which kind of comparison judges a metric, in the pool and by segment."""

from collections.abc import Mapping

from monitor.fairness.change import Change
from monitor.fairness.comparison import Comparison
from monitor.fairness.eligibility import EvaluationContext
from monitor.fairness.means import Calibration, Means
from monitor.fairness.probable import Regression
from monitor.fairness.stratified import AdjustedContext, SegmentContext
from monitor.fairness.stratified_means import adjusted
from monitor.fairness.weights import Weighted
from monitor.metrics import METRICS

METHODS: Mapping[str, type[Comparison]] = {
    "rates": Comparison,
    "change": Change,
    "means": Means,
    "calibration": Calibration,
}
"""By a metric's `method`."""


def comparisons(context: EvaluationContext, attribute: str, metric: str) -> list[Comparison]:
    """One for each of the metric's rates, or none where it does not apply."""
    row = METRICS[metric]
    if isinstance(context, SegmentContext) and not row.by_segment:
        return []
    if row.of_amounts and context.model.is_probable(attribute):
        return []
    if isinstance(context, AdjustedContext):
        strata = comparisons(context.strata, attribute, metric)
        return [adjusted(context, each) for each in strata if not each.rate.alone]
    method = METHODS[row.method]
    if method is Comparison and context.model.is_probable(attribute):
        method = Regression
    elif method is Comparison and context.model.predictions.weight:
        method = Weighted
    return [method(context, attribute, metric, rate) for rate in row.rates]
