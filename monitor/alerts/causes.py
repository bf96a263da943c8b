"""Which of a model's incidents are one cause, so that on-call is paged once for them all.

Marking women down shows in `sex`, in `race*sex` and in every check of either. A cause is named
after the attribute of its first incident, and keeps that name while any of them is open.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from monitor.config.checks import parts_of
from monitor.report import Incident

SAME_WORSENING = timedelta(days=1)
"""The incidents of a cause take different times to prove one step for the worse."""
HOUR = "%Y-%m-%dT%H:00Z"


def cause_of(attribute: str, groups: Iterable[str], others: Iterable[Incident]) -> str:
    """For an incident that opens beside the `others`."""
    people, others = _people(attribute, groups), [each for each in others if each.cause]
    for other in sorted(others, key=lambda other: other.attribute != attribute):
        if other.attribute == attribute:
            return other.cause
        # Every race is among the women of `race*sex`, and yet a gap by race is news.
        names = {other.cause, *(o.attribute for o in others if o.cause == other.cause)}
        singles = {name for name in names if "*" not in name}
        is_related = not people.isdisjoint(_people(other.attribute, other.group_severities))
        if is_related and ("*" in attribute or singles <= {attribute}):
            return other.cause
    return attribute


def worsening_of(incident: Incident, now: datetime, others: Iterable[Incident]) -> str:
    """For an incident that worsens now: the hour in which its cause was first seen to."""
    recent = f"{now - SAME_WORSENING:{HOUR}}"
    seen = (other.worsening for other in others if other.cause == incident.cause != "")
    newest = max(seen, default="")
    return newest if newest > max(incident.worsening, recent) else f"{now:{HOUR}}"


def _people(attribute: str, groups: Iterable[str]) -> set[tuple[str, str]]:
    return {part for group in groups for part in parts_of(attribute, group)}
