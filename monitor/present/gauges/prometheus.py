"""A report as /metrics: the samples of each family."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from weakref import WeakKeyDictionary

from prometheus_client import Metric, ProcessCollector, generate_latest

from monitor.alerts.conditions import model_concerned
from monitor.config.root import Config
from monitor.fairness.assessment import assess, statuses_of_failing_models
from monitor.health import EventCounts, Health, StreamHealth
from monitor.metrics import MEANS, METRICS
from monitor.notify.messages import link_roots
from monitor.present.document import live_balance
from monitor.present.gauges.by_group import samples_by_group
from monitor.present.gauges.families import CODES, FAMILIES, Sample, compared_means
from monitor.present.outages import window_coverage
from monitor.report import Incident, ModelReport, Report

VERSION = version("fairness-monitor")
SeriesLabels = dict[str, str]


class GroupSeries:
    """Writes each model's series by group, and keeps the text for as long as its report lives.

    Among many models, most have the same report and incidents from one scrape to the next.
    """

    def __init__(self) -> None:
        self._written = WeakKeyDictionary[ModelReport, tuple[list[Incident], dict[str, bytes]]]()

    def lines(self, report: Report, model: ModelReport) -> dict[str, bytes]:
        """Return the lines of each family, without its `# HELP` and `# TYPE`."""
        incidents = [incident for incident in report.incidents if incident.model == model.name]
        written_for, lines = self._written.get(model, (None, {}))
        if written_for != incidents:
            lines = {
                name: generate_latest(_FamilyCollector(name, _series(samples))).split(b"\n", 2)[2]
                for name, samples in _by_family(samples_by_group(model, incidents)).items()
            }
            self._written[model] = incidents, lines
        return lines


def exposition(
    config: Config,
    report: Report | None,
    *,
    current: bool,
    stuck: bool = False,
    group_series: GroupSeries | None = None,
) -> bytes:
    """Return the text of /metrics. A report that is not `current` has its values withheld."""
    samples_by_family = _by_family(_samples(config, report, current=current, stuck=stuck))
    write = (group_series or GroupSeries()).lines
    by_model = [write(report, model) for model in report.models] if report and current else []
    owner_series = _owner_series(config, report) if report else {}
    texts = []
    for name in _exported_families(config):
        series = owner_series.get(name) or _series(samples_by_family[name])
        texts.append(generate_latest(_FamilyCollector(name, series)))
        texts += (lines.get(name, b"") for lines in by_model)
    return b"".join([*texts, generate_latest(ProcessCollector(registry=None))])


def _by_family(samples: Iterable[Sample]) -> defaultdict[str, list[Sample]]:
    by_family = defaultdict(list)
    for sample in samples:
        by_family[sample[0]].append(sample)
    return by_family


@dataclass(frozen=True, slots=True)
class _FamilyCollector:
    """One family and its series, as prometheus-client collects them."""

    name: str
    series: Iterable[tuple[SeriesLabels, float]]

    def collect(self) -> list[Metric]:
        family = FAMILIES[self.name]
        # The library adds `_total` to the name of a counter's family.
        metric = Metric(self.name.removesuffix("_total"), family.help, family.kind)
        for labels, value in self.series:
            metric.add_sample(self.name, labels, value)
        return [metric]


def _series(samples: Iterable[Sample]) -> Iterator[tuple[SeriesLabels, float]]:
    for name, label_values, value in samples:
        # Absent, not NaN: NaN would resolve a firing alert and defeat `absent()`.
        if value is not None:
            yield _without_empty(zip(FAMILIES[name].labels, label_values, strict=True)), value


def _without_empty(labels: Iterable[tuple[str, str]]) -> SeriesLabels:
    """Return the labels that have a value. To Prometheus, an empty value is no label."""
    return {name: value for name, value in labels if value}


def _exported_families(config: Config) -> list[str]:
    """Return every family but those of the optional metrics and means that no model checks."""
    checked = {check.metric for model in config.models.values() for check in model.checks}
    unused = {
        metric.gauge for metric in METRICS.values() if not (metric.always or metric.name in checked)
    }
    unused |= {f"fairness_{name}" for name in MEANS.keys() - compared_means(checked)}
    return [name for name in FAMILIES if name not in unused]


def _owner_series(config: Config, report: Report) -> dict[str, list[tuple[SeriesLabels, float]]]:
    """Return, by family, the series that carry a model's `labels`."""
    owners = {**report.removed, **{name: model.labels for name, model in config.models.items()}}
    owners = {name: _without_empty(labels.items()) for name, labels in owners.items()}
    models = sorted({*report.failures, *(model.name for model in report.models)})
    model_by_alert = {
        f"{incident.model}/{incident.metric}/{incident.attribute}": incident.model
        for incident in report.incidents
    } | {
        f"{alert.name}/{alert.model}/{alert.part}": model_concerned(alert)
        for alert in report.health_alerts
    }
    return {
        "fairness_model_info": [({"model": name, **owners.get(name, {})}, 1) for name in models],
        "fairmon_alert_owner_info": [
            ({"fairmon_key": key, **owners[model]}, 1)
            for key, model in model_by_alert.items()
            if owners.get(model)
        ],
    }


def _samples(
    config: Config, report: Report | None, *, current: bool, stuck: bool
) -> Iterator[Sample]:
    evaluated_at = report.evaluated_at.timestamp() if report else 0
    yield "fairmon_last_evaluation_timestamp_seconds", (), evaluated_at
    yield "fairmon_evaluation_interval_seconds", (), config.evaluate_every.total_seconds()
    yield "fairmon_current", (), current and report is not None
    yield "fairmon_evaluation_stuck", (), stuck
    yield "fairmon_build_info", (VERSION,), 1
    yield "fairmon_threads", (), threading.active_count()
    for kind, root in link_roots(config).items():
        yield "fairmon_link_info", (kind, root), 1
    if report:
        yield from lasting_samples(report)
    if report and current:
        yield from value_samples(report, balance=config.export_balance)


def lasting_samples(report: Report) -> Iterator[Sample]:
    """Yield what outlives a stuck evaluation, lest the rules take the fault for a recovery."""
    for events in report.events:
        yield from _events(events)
    for incident in report.incidents:
        check = (incident.model, incident.metric, incident.attribute)
        for group, severity in incident.group_severities.items():
            yield "fairness_alert", (*check, group, severity), 1
        page = (*check, incident.cause, incident.worsening)
        yield "fairness_incident_opened_timestamp_seconds", page, incident.opened_at.timestamp()
    for alert in report.health_alerts:
        yield "fairmon_alert", (alert.name, alert.model, alert.part, alert.severity), 1


def value_samples(report: Report, *, balance: bool) -> Iterator[Sample]:
    """Yield everything that is true only while the report is current, but the series by group."""
    for model in report.models:
        yield from _model(report, model)
        yield from _thresholds(model)
        if balance:
            yield from _balance(model)
    for name, level in statuses_of_failing_models(report).items():
        yield "fairmon_model_failing", (name,), 1
        yield "fairness_model_status", (name,), CODES[level]
    if report.health:
        yield from _health(report.health)


def _model(report: Report, model: ModelReport) -> Iterator[Sample]:
    yield "fairness_model_status", (model.name,), CODES[assess(report, model).status]
    yield "fairmon_model_failing", (model.name,), 0
    yield "fairness_sample_ratio", (model.name,), model.settings.sample
    for window in model.counts.windows:
        length = window.length.total_seconds()
        yield "fairness_window_length_seconds", (model.name, window.name), length
    for coverage in window_coverage(report, model):
        yield "fairness_window_covered_ratio", (model.name, coverage.window), coverage.covered
        yield "fairness_window_gaps", (model.name, coverage.window), len(coverage.gaps)
    for attribute, counts in model.counts.attributes.items():
        yield "fairness_pooled_groups", (model.name, attribute), counts.pooled
    for attribute, effect in model.design_effects.items():
        yield "fairness_design_effect", (model.name, attribute), effect


def _thresholds(model: ModelReport) -> Iterator[Sample]:
    settings = model.settings
    for prefix, checks in (("", model.checks), ("warning_", settings.warning_checks)):
        for check in checks:
            for attribute in dict.fromkeys(check.attributes or ("",)):
                for bound, limit in (("min", check.min), ("max", check.max)):
                    labels = (model.name, check.metric, prefix + bound, attribute)
                    yield "fairness_check_threshold", labels, limit
    # Of several entries for one gap, the series show the one that lasts longest.
    by_labels = {
        (model.name, gap.metric, gap.attribute, gap.cut or "", gap.group): gap
        for gap in sorted(settings.accepted, key=lambda gap: (gap.until, gap.size))
    }
    for whose, gap in by_labels.items():
        yield "fairness_accepted_value", whose, gap.at
        yield "fairness_accepted_until_timestamp_seconds", whose, gap.ends.timestamp()


def _balance(model: ModelReport) -> Iterator[Sample]:
    for row in live_balance(model):
        where = (row.model, row.version, row.window, row.attribute, row.cut or "")
        yield "fairness_balance", (*where, row.on, row.group_a, row.group_b, row.measure), row.value


def _events(events: EventCounts) -> Iterator[Sample]:
    labels = (events.model, events.stream)
    left_out = Counter(events.rejected) + Counter(events.skipped)
    for result, count in {"accepted": events.accepted, **left_out}.items():
        yield "fairmon_events_total", (*labels, result), count
    yield "fairmon_rejected_events_total", labels, sum(events.rejected.values())
    for reason, count in events.unusable.items():
        yield "fairmon_unusable_fields_total", (*labels, reason), count
    yield "fairmon_superseded_events_total", labels, events.superseded


def _health(health: Health) -> Iterator[Sample]:
    yield "fairmon_evaluation_duration_seconds", (), health.evaluation_seconds
    yield "fairmon_config_info", (health.config_hash,), 1
    yield "fairmon_config_last_reload_successful", (), health.config_error is None
    yield "fairmon_ledger_bytes", (), health.ledger_bytes
    if health.disk_total_bytes:
        yield "fairmon_disk_free_bytes", (), health.disk_free_bytes
        yield "fairmon_disk_size_bytes", (), health.disk_total_bytes
    yield "fairmon_clock_offset_seconds", (), health.clock_offset.total_seconds()
    yield "fairmon_last_snapshot_timestamp_seconds", (), _epoch(health.last_snapshot_at)
    yield "fairmon_snapshot_failed", (), health.snapshot_failed
    for stream in health.streams:
        yield from _stream(stream)
    for receiver in health.receivers:
        name = (receiver.receiver,)
        for result in ("delivered", "failed", "dropped"):
            yield "fairmon_deliveries_total", (*name, result), getattr(receiver, result)
        yield "fairmon_deliveries_waiting", name, receiver.waiting
        failing_since = _epoch(receiver.failing_since)
        yield "fairmon_delivery_failing_since_timestamp_seconds", name, failing_since


def _stream(stream: StreamHealth) -> Iterator[Sample]:
    labels = (stream.model, stream.stream)
    yield "fairmon_consumer_lag_records", labels, stream.lag
    yield "fairmon_stream_caught_up", labels, stream.caught_up
    yield "fairmon_stream_held_up", labels, stream.problem is not None
    yield "fairmon_stream_started_timestamp_seconds", labels, _epoch(stream.started_at)
    yield "fairmon_first_record_timestamp_seconds", labels, _epoch(stream.first_record_at)
    yield "fairmon_last_record_timestamp_seconds", labels, _epoch(stream.last_record_at)
    yield "fairmon_stream_gaps", labels, len(stream.gaps)
    yield "fairmon_stream_lost_records", labels, sum(gap.records or 0 for gap in stream.gaps)


def _epoch(time: datetime | None) -> float | None:
    return time.timestamp() if time else None
