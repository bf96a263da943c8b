"""What `run --once` prints, for a scheduler's log."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import RenderableType

from monitor.config.root import Config
from monitor.fairness.assessment import assess
from monitor.notify.messages import Composer
from monitor.present.reports.terminal import MAX_TOLD, step_parts, summary_parts, text, to_text
from monitor.present.steps import after_single_run
from monitor.present.summary import summarise
from monitor.report import Report


def summary(report: Report, config: Config, config_path: Path, *, plain: bool) -> str:
    """Return each model's verdict, the health alerts, and how to look into each open incident."""
    counts = {model.name: model.counts for model in report.models}
    steps = after_single_run(report, Composer(config, config_path, counts=counts))
    return to_text([*_parts(report), *step_parts(steps)], plain=plain)


def _parts(report: Report) -> Iterator[RenderableType]:
    for model in report.models:
        yield from summary_parts(model.name, summarise(model, assess(report, model)), MAX_TOLD)
    for alert in report.health_alerts:
        yield text(f"{alert.name}: {alert.summary}")
