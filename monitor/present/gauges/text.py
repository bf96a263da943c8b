"""Samples in Prometheus's text format.

prometheus-client would sort and escape every label of every series anew, which doubles a scrape.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache

from prometheus_client.utils import floatToGoString

from monitor.present.gauges.families import FAMILIES, Sample

ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})
"""What the format escapes in a label's value."""


def family_heading(name: str) -> bytes:
    family = FAMILIES[name]
    return f"# HELP {name} {family.help}\n# TYPE {name} {family.kind}\n".encode()


def lines_by_family(samples: Iterable[Sample]) -> dict[str, bytes]:
    """Return the lines of each family that has a defined value, without its heading."""
    lines, in_braces = defaultdict(list), cache(_in_braces)  # Many families share a group's labels.
    for name, values, value in samples:
        # Absent, not NaN: NaN would resolve a firing alert and defeat `absent()`.
        if value is not None:
            lines[name].append(_line(name, in_braces(FAMILIES[name].labels, values), value))
    return {name: "".join(of_family).encode() for name, of_family in lines.items()}


def series_line(name: str, labels: Mapping[str, str], value: float) -> str:
    """Return the line of a series whose labels are not fixed by its family."""
    return _line(name, _in_braces(labels, labels.values()), value)


def _line(name: str, labels: str, value: float) -> str:
    number = floatToGoString(value)  # type: ignore[no-untyped-call]  # The library has no types.
    return f"{name}{labels} {number}\n"


def _in_braces(names: Iterable[str], values: Iterable[str]) -> str:
    """Return the labels that have a value. To Prometheus, an empty value is no label."""
    labels = ",".join(sorted(filter(None, map(_label, names, values))))
    return labels and f"{{{labels}}}"


@lru_cache(maxsize=4096)
def _label(name: str, value: str) -> str:
    return value and f'{name}="{value.translate(ESCAPES)}"'
