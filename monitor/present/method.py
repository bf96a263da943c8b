"""Which intervals a model's checks use, for the method that ends each page."""

from collections.abc import Iterator, Sequence

from monitor.config.checks import Check
from monitor.config.model import Model
from monitor.metrics import METRICS, Metric


def intervals_used(model: Model, checks: Sequence[Check]) -> Iterator[str]:
    """Yield a sentence for each kind of 95% interval that these checks give, and on its counts."""
    titles_by_interval: dict[str, dict[str, None]] = {}
    for check in checks:
        metric = METRICS[check.metric]
        for attribute in filter(check.covers, model.parts):
            interval = _interval(metric, is_probable=model.is_probable(attribute))
            titles_by_interval.setdefault(interval, {})[metric.title] = None
    for interval, titles in titles_by_interval.items():
        yield f"For {', '.join(titles)}: {interval}."
    if model.predictions.weight:
        yield "A weighted sample counts as the plain sample that would be as precise."
    if model.segments:
        yield "A value that is adjusted for a segment has Mantel and Haenszel's weights."
    yield (
        "Several decisions about one person are less evidence than decisions about several people, "
        "so any such repeats widen the intervals."
    )


def _interval(metric: Metric, *, is_probable: bool) -> str:
    if metric.is_change:
        return "the likelihood-ratio interval of a ratio of ratios"
    if metric.of_amounts or is_probable:
        name = "Fieller's interval" if metric.is_ratio else "Student's interval"
        return f"{name} around the regression, where groups are estimated" if is_probable else name
    return "Miettinen and Nurminen's score interval" if metric.is_ratio else "Newcombe's interval"
