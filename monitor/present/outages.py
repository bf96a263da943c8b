"""What the agent cannot see, told once for each cause, however many models it touches."""

from datetime import datetime
from typing import NamedTuple

from monitor.health import StreamHealth
from monitor.report import Report

CATCHING_UP = "The agent has not read to the end of its topics."


class Outage(NamedTuple):
    cause: str
    """One sentence."""
    advice: str
    since: datetime | None
    models: tuple[str, ...]


def outages(report: Report) -> list[Outage]:
    """Faults before mere backlogs, and then those that touch the most models."""
    by_problem: dict[str, list[StreamHealth]] = {}
    for stream in report.health.streams if report.health else ():
        if not stream.caught_up:
            by_problem.setdefault(stream.problem or CATCHING_UP, []).append(stream)
    found = []
    for problem, streams in by_problem.items():
        cause, _, advice = problem.partition(". ")
        since = min((each.behind_since for each in streams if each.behind_since), default=None)
        models = tuple(dict.fromkeys(each.model for each in streams))
        found.append(Outage(cause.removesuffix(".") + ".", advice, since, models))
    return sorted(found, key=lambda each: (each.cause == CATCHING_UP, -len(each.models)))
