from prometheus_client import CollectorRegistry, Gauge, generate_latest

from monitor.present.gauges.families import FAMILIES
from monitor.present.gauges.text import family_heading, lines_by_family


def test_the_text_is_what_prometheus_client_writes():
    name, registry = "fairness_window_covered_ratio", CollectorRegistry()
    values = {('a "b" \\n\n', "1h"): 0.25, ("é{,}=", "24h"): 123456789, ("m", "7d"): True}
    gauge = Gauge(name, FAMILIES[name].help, FAMILIES[name].labels, registry=registry)
    for labels, value in values.items():
        gauge.labels(*labels).set(value)
    lines = lines_by_family((name, labels, value) for labels, value in values.items())
    assert family_heading(name) + lines[name] == generate_latest(registry)


def test_no_help_needs_escaping():
    assert not any(set(family.help) & {"\\", "\n"} for family in FAMILIES.values())
