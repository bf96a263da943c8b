"""The text of /metrics."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from monitor.config.root import Config
from monitor.notify.messages import link_roots
from monitor.present.families import FAMILIES
from monitor.present.samples import Sample, lasting_samples, value_samples
from monitor.report import Report

KINDS = {"gauge": GaugeMetricFamily, "counter": CounterMetricFamily}


def exposition(config: Config, report: Report | None, *, current: bool) -> bytes:
    return generate_latest(_Collector(config, report, current))


@dataclass(frozen=True, slots=True)
class _Collector:
    config: Config
    report: Report | None
    current: bool

    def collect(self) -> Iterator[Metric]:
        series = defaultdict(list)
        for name, labels, value in self._samples():
            # Absent, not NaN: NaN would resolve a firing alert and defeat `absent()`.
            if value is not None:
                series[name].append((labels, value))
        for name, (meaning, label_names, kind) in FAMILIES.items():
            family = KINDS[kind](name, meaning)
            for labels, value in series.pop(name, ()):
                pairs = zip(label_names, labels, strict=True)
                family.add_sample(name, {label: text for label, text in pairs if text}, value)
            yield family
        yield from ProcessCollector(registry=None).collect()

    def _samples(self) -> Iterator[Sample]:
        report = self.report
        evaluated_at = report.evaluated_at.timestamp() if report else 0
        yield "fairmon_last_evaluation_timestamp_seconds", (), evaluated_at
        yield "fairmon_evaluation_interval_seconds", (), self.config.evaluate_every.total_seconds()
        yield "fairmon_current", (), self.current and report is not None
        yield "fairmon_threads", (), threading.active_count()
        for kind, root in link_roots(self.config).items():
            yield "fairmon_link_info", (kind, root), 1
        if report:
            yield from lasting_samples(report)
        if report and self.current:
            yield from value_samples(report, balance=self.config.export_balance)
