"""A report as samples of the metrics in `families`."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from monitor.health import EventCounts, Health, StreamHealth
from monitor.present.balance import live_balance
from monitor.present.families import DISPARITIES
from monitor.present.standing import standing_in
from monitor.present.windows import window_data
from monitor.report import ModelReport, Report

Sample = tuple[str, tuple[str, ...], float | None]
"""A family's name, its labels' values in order, and a value: None where it is undefined."""
CODES = {"unknown": -1, "ok": 0, "suspect": 1, "breach": 2, "warning": 3, "critical": 4}


def lasting_samples(report: Report) -> Iterator[Sample]:
    """What outlives a stuck evaluation, or the rules would take the fault for a recovery."""
    for events in report.events:
        yield from _events(events)
    for incident in report.incidents:
        check = (incident.model, incident.metric, incident.attribute)
        for group, severity in incident.group_severities.items():
            yield "fairness_alert", (*check, group, severity), 1
    for alert in report.blind:
        yield "fairmon_alert", (alert.name, alert.model, alert.part, alert.severity), 1


def value_samples(report: Report, *, balance: bool) -> Iterator[Sample]:
    """Everything that is true only while the report is current."""
    for model in report.models:
        yield from _model(report, model)
        yield from _thresholds(model)
        yield from _groups(model)
        yield from _checks(model)
        if balance:
            yield from _balance(model)
    if report.health:
        yield from _health(report.health)


def _model(report: Report, model: ModelReport) -> Iterator[Sample]:
    yield "fairness_model_status", (model.name,), CODES[standing_in(report, model).level]
    yield "fairness_sample_ratio", (model.name,), model.settings.sample
    for data in window_data(report, model):
        yield "fairness_window_covered_ratio", (model.name, data.window), data.covered
        yield "fairness_window_gaps", (model.name, data.window), len(data.gaps)
    for attribute, counts in model.counts.attributes.items():
        yield "fairness_pooled_groups", (model.name, attribute), counts.pooled


def _thresholds(model: ModelReport) -> Iterator[Sample]:
    for check in model.settings.checks:
        for attribute in dict.fromkeys(check.attributes or ("",)):
            for bound, limit in (("min", check.min), ("max", check.max)):
                labels = (model.name, check.metric, bound, attribute)
                yield "fairness_check_threshold", labels, limit


def _groups(model: ModelReport) -> Iterator[Sample]:
    for row in model.groups:
        if row.version in model.retired or row.window not in model.settings.export_windows:
            continue
        labels = (row.model, row.version, row.window, row.attribute, row.group)
        yield "fairness_window_predictions", labels, row.predictions
        if model.settings.outcomes:
            for cell in ("tp", "fp", "fn", "tn"):
                yield "fairness_window_confusion", (*labels, cell), getattr(row, cell)
        for rate, value in row.rates.items():
            yield f"fairness_{rate}", labels, value


def _checks(model: ModelReport) -> Iterator[Sample]:
    unknown: Counter[tuple[str, ...]] = Counter()
    for row in model.disparities:
        if row.version in model.retired:
            continue
        where = (row.model, row.version, row.window, row.attribute)
        if row.window in model.settings.export_windows:
            yield DISPARITIES[row.metric], (*where, row.group), row.value
        if row.status:
            labels = (*where, row.group, row.metric)
            yield "fairness_check_value", labels, row.value
            yield "fairness_check_lower", labels, row.lower
            yield "fairness_check_upper", labels, row.upper
            yield "fairness_check_status", labels, CODES[row.status]
        if row.status == "unknown" and row.reason:
            unknown[*where, row.metric, row.reason] += 1
    for cause, groups in unknown.items():
        yield "fairness_check_unknown_groups", cause, groups


def _balance(model: ModelReport) -> Iterator[Sample]:
    for row in live_balance(model):
        where = (row.model, row.version, row.window, row.attribute)
        yield "fairness_balance", (*where, row.on, row.group_a, row.group_b, row.measure), row.value


def _events(events: EventCounts) -> Iterator[Sample]:
    labels = (events.model, events.stream)
    left_out = Counter(events.rejected) + Counter(events.skipped)
    for result, count in {"accepted": events.accepted, **left_out}.items():
        yield "fairmon_events_total", (*labels, result), count
    yield "fairmon_rejected_events_total", labels, sum(events.rejected.values())
    yield "fairmon_superseded_events_total", labels, events.superseded


def _health(health: Health) -> Iterator[Sample]:
    yield "fairmon_evaluation_duration_seconds", (), health.evaluation_seconds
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
