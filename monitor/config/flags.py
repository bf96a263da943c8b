"""Flags such as `--decision verdict=approve`, where a name may hold `=` and a label a comma."""

import math
import re
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from monitor.config.values import fold_side
from monitor.errors import ConfigError

SIGN = re.compile(r"(?=([<>]=|[<>=]))")
Exists = Callable[[str], bool]
"""Whether the events have a field. It is asked only where a flag can be read in several ways."""


class Rule(NamedTuple):
    field: str
    sign: str
    value: str


def read_rule(given: str, exists: Exists) -> Rule | None:
    """`field=values` or `field>=cutoff`. Of the fields that it could name, the longest."""
    found = [Rule(given[: at.start()], at[1], given[at.end(1) :]) for at in SIGN.finditer(given)]
    rules = [rule for rule in found if rule.sign == "=" or _number(rule.value) is not None]
    if len(rules) > 1:
        rules = [rule for rule in reversed(rules) if exists(rule.field)] or rules
    return next((rule for rule in rules if rule.field.strip() and rule.value.strip()), None)


def score_setting(rule: Rule) -> dict[str, Any]:
    """A score at the cutoff is on the high side, so `>` and `<=` cut at the next number."""
    cutoff = float(rule.value)
    if rule.sign in (">", "<="):
        cutoff = math.nextafter(cutoff, math.inf)
    favourable = "high" if rule.sign[0] == ">" else "low"
    return {"field": rule.field.strip(), "favourable": favourable, "cutoff": cutoff}


def read_labels(given: str, seen: Container[str]) -> list[str]:
    """Split at each comma, except within a label that was seen. Those are folded."""
    pieces, labels = given.split(","), []
    while pieces:
        whole = (n for n in range(len(pieces), 1, -1) if fold_side(",".join(pieces[:n])) in seen)
        length = next(whole, 1)
        labels.append(",".join(pieces[:length]))
        pieces = pieces[length:]
    return labels


def read_attribute(given: str, exists: Exists) -> tuple[str, list[float]]:
    """`sex`, or `age=25,45` for a field and its bins."""
    field, sign, bins = given.rpartition("=")
    if not sign or exists(given):
        return given, []
    edges = [_number(edge) for edge in bins.split(",") if edge]
    if None in edges or not field:
        raise ConfigError(
            f"--attribute takes a field, or one with its bins: age=25,45. {given!r} is neither."
        )
    return field, [edge for edge in edges if edge is not None]


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
