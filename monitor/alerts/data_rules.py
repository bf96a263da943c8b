"""Health rules on the data: rejected events, missing attributes and checks that went unknown.

The report's totals run from the first start, where a year of good events would hide a bad day.
So two checkpoints of the totals are kept, and what came since the older is judged. They move on
only after both enough time and enough events, which suits any traffic, batches included.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from monitor.alerts.conditions import (
    HOUR,
    POOLED,
    REJECTED,
    SUPERSEDED,
    UNKNOWN,
    UNNAMED_JUMP,
    Condition,
    streams_of,
)
from monitor.config.attributes import MAX_GROUPS, MISSING, OTHER, UNNAMED
from monitor.config.values import DAY, minutes
from monitor.health import MAX_REJECTED, MAX_SUPERSEDED, MENDS, EventCounts
from monitor.metrics import METRICS
from monitor.report import OF_VERSIONS, DisparityRow, ModelReport, Report
from monitor.wording import REASONS

CHECKPOINT_EVERY = HOUR / 2
CHECKPOINT_EVERY_EVENTS = 500
MIN_EVENTS = 10
MIN_PREDICTIONS = 100
NEARLY_ALL = 0.95
STANDARD_ERRORS = 5
TIME_TO_PROVE_SELECTION = 7 * DAY
FirstJudged = dict[str, datetime]
"""When each check was first judged."""


class Checkpoints(NamedTuple):
    """One stream's totals at two past times."""

    older: EventCounts
    newer: EventCounts
    moved_at: datetime


CheckpointsByStream = dict[str, Checkpoints]


def watch_shares(
    before: CheckpointsByStream, report: Report
) -> tuple[CheckpointsByStream, list[Condition]]:
    """Return the new checkpoints, and the conditions on rejected and superseded events."""
    totals = {(events.model, events.stream): events for events in report.events}
    after: CheckpointsByStream = {}
    conditions: list[Condition] = []
    for model in report.models:
        streams = streams_of(model, report)
        for name in model.settings.streams:
            key, total = f"{model.name}/{name}", totals.get((model.name, name))
            if total and streams[name].caught_up:
                after[key] = _move_checkpoints(before.get(key), total, report.evaluated_at)
                conditions += _judge_shares(_since(after[key].older, total))
                continue
            conditions += [
                Condition(REJECTED, model.name, name),
                Condition(SUPERSEDED, model.name, name),
            ]
            if key in before:
                after[key] = before[key]
    return after, conditions


def _move_checkpoints(
    checkpoints: Checkpoints | None, total: EventCounts, now: datetime
) -> Checkpoints:
    """Return the checkpoints, moved on if enough time and events have passed since the newer."""
    # Totals fall when a model starts afresh or a snapshot is restored.
    if checkpoints is None or _events_read(total) < _events_read(checkpoints.newer):
        # A topic may well reach back further than the windows, which is no fault.
        too_old = {"too_old": total.rejected.get("too_old", 0)}
        return Checkpoints(EventCounts(total.model, total.stream, rejected=too_old), total, now)
    if (
        _events_read(total) - _events_read(checkpoints.newer) >= CHECKPOINT_EVERY_EVENTS
        and abs(now - checkpoints.moved_at) >= CHECKPOINT_EVERY
    ):
        return Checkpoints(checkpoints.newer, total, now)
    return checkpoints


def _since(checkpoint: EventCounts, total: EventCounts) -> EventCounts:
    """Return what became of the events that came after a checkpoint."""
    return EventCounts(
        total.model,
        total.stream,
        accepted=total.accepted - checkpoint.accepted,
        rejected=Counter(total.rejected) - Counter(checkpoint.rejected),
        skipped=Counter(total.skipped) - Counter(checkpoint.skipped),
        superseded=total.superseded - checkpoint.superseded,
        unusable=Counter(total.unusable) - Counter(checkpoint.unusable),
    )


def _events_read(events: EventCounts) -> int:
    return events.accepted + sum(events.rejected.values())


def _judge_shares(recent: EventCounts) -> Iterator[Condition]:
    """Yield a condition where too many recent events were rejected, unusable or superseded."""
    rejected, share = sum(recent.rejected.values()), recent.rejected_share
    read = _events_read(recent)
    reasons = ", ".join(f"{why} {n:,}" for why, n in Counter(recent.rejected).most_common(3))
    summary = (
        f"{recent.model}: {share:.1%} of recent events in {recent.stream} were rejected "
        f"({reasons}), and are not counted."
    )
    condition = Condition(REJECTED, recent.model, recent.stream, summary)
    if mends := [f"For {why}: {mend}" for why, mend in MENDS.items() if recent.rejected.get(why)]:
        yield condition._replace(summary=" ".join([summary, *mends]))
    elif (unusable := sum(recent.unusable.values())) > share * read:
        summary = (
            f"{recent.model}: {unusable:,} of the last {read:,} events in {recent.stream} "
            f"have an unusable field ({', '.join(recent.unusable)}), and are left out of the "
            f"measures that need it. {rejected:,} were rejected."
        )
        condition = condition._replace(summary=summary)
        yield from _if_over(unusable, MAX_REJECTED * read, condition)
    elif share:
        yield from _if_over(rejected, rejected * MAX_REJECTED / share, condition)
    if recent.stream == "predictions":
        summary = (
            f"{recent.model}: {recent.superseded:,} of the last {recent.accepted:,} predictions "
            "replaced a different one with the same id. Does `id` name a person, not a decision?"
        )
        condition = Condition(SUPERSEDED, recent.model, recent.stream, summary)
        yield from _if_over(recent.superseded, MAX_SUPERSEDED * recent.accepted, condition)


def _if_over(count: int, allowed: float, condition: Condition) -> Iterator[Condition]:
    """Yield the condition if the count is over what is allowed by more than chance.

    Near the limit it is yielded as undecided, so that its alert does not flap.
    """
    if count >= max(MIN_EVENTS, allowed + 3 * allowed**0.5):
        yield condition
    elif count > 0.75 * allowed:
        yield condition._replace(summary=None)


def watch_groups(report: Report) -> Iterator[Condition]:
    """Yield the conditions on attributes: too many groups, or many predictions without a group."""
    for model in report.models:
        streams = streams_of(model, report)
        caught_up = all(s.caught_up for name, s in streams.items() if name != "outcomes")
        for attribute, counts in model.counts.attributes.items():
            if not caught_up:
                yield Condition(POOLED, model.name, attribute)
                yield Condition(UNNAMED_JUMP, model.name, attribute)
                continue
            if counts.pooled:
                summary = (
                    f"{model.name}: {attribute} has over {MAX_GROUPS} groups, so the smallest "
                    f"{counts.pooled:,} are pooled as {OTHER} and not judged."
                )
                yield Condition(POOLED, model.name, attribute, summary)
            # An intersection only repeats what its parts show.
            if attribute in model.settings.attributes:
                yield from _watch_unnamed(model, attribute)


def _watch_unnamed(model: ModelReport, attribute: str) -> Iterator[Condition]:
    """Yield a condition if the share of `(missing)` and `(other)` has jumped, or is nearly all.

    The shortest window with enough predictions is compared with the rest of the longest.
    """
    condition = Condition(UNNAMED_JUMP, model.name, attribute)
    counts = model.counts.attributes[attribute]
    sizes = counts.recent[-1, 0].sum(axis=-1)
    totals = sizes.sum(axis=-1)
    window = _recent_window(model, totals.tolist())
    if window is None:
        yield condition
        return
    unnamed = {name: sizes[:, i] for i, name in enumerate(counts.groups) if name in UNNAMED}
    if not unnamed:
        return
    hidden = np.sum(list(unnamed.values()), axis=0)
    share, earlier = hidden[window] / totals[window], totals[-1] - totals[window]
    finding = (
        f"{model.name}: {attribute} is {' or '.join(n for n in unnamed if unnamed[n][window])} in "
        f"{share:.0%} of the last {model.counts.windows[window].name}'s predictions"
    )
    # A wrong field has no jump to show. `(other)` also holds groups still too new to be named.
    could_be_named = totals[window] >= MAX_GROUPS * model.settings.min_group_size
    lost = share if could_be_named else unnamed.get(MISSING, 0 * totals)[window] / totals[window]
    if lost >= NEARLY_ALL:
        yield condition._replace(summary=f"{finding}, so almost nobody is judged.")
    elif earlier >= MIN_PREDICTIONS:
        usual, overall = (hidden[-1] - hidden[window]) / earlier, hidden[-1] / totals[-1]
        error = (overall * (1 - overall) * (1 / totals[window] + 1 / earlier)) ** 0.5
        jump = min(max(usual, 0.1), 0.3)
        if share - usual >= max(jump, STANDARD_ERRORS * error):
            yield condition._replace(
                summary=f"{finding}, up from {usual:.0%}. These are not judged."
            )
        elif share - usual >= jump / 2:
            yield condition


def _recent_window(model: ModelReport, totals: list[int]) -> int | None:
    """Return the position of the shortest window whose predictions should have attributes."""
    # Attributes from a stream of their own come after the prediction, so young ones lack them.
    wait = model.settings.stale_after("people") if model.settings.people else timedelta(0)
    if model.counts.times[-1] - model.counts.earliest < minutes(wait):
        return None
    windows = enumerate(model.counts.windows)
    return next((i for i, w in windows if w.length >= wait and totals[i] >= MIN_PREDICTIONS), None)


def watch_checks(before: FirstJudged, report: Report) -> tuple[FirstJudged, list[Condition]]:
    """Return when each check was first judged, and a condition for each that no longer is."""
    judged, conditions = {}, []
    for model in report.models:
        behind = {name for name, s in streams_of(model, report).items() if not s.caught_up}
        for check in model.checks:
            if METRICS[check.metric].of_undecided:
                continue  # It has no status while nearly everyone gets a decision.
            held_up = behind if check.needs_outcomes else behind - {"outcomes"}
            for attribute in filter(check.covers, model.settings.parts):
                condition = Condition(UNKNOWN, model.name, f"{check.metric}/{attribute}")
                if (check.metric, attribute) in model.judged_checks:
                    judged[condition.key] = before.get(condition.key, report.evaluated_at)
                    continue
                if condition.key not in before:
                    continue
                if held_up:  # No row can tell, and in an outage those of all models take long.
                    judged[condition.key] = before[condition.key]
                    conditions.append(condition)
                    continue
                rows = _rows_of_check(model, check.metric, attribute)
                # One rate of two can prove a breach alone.
                if any(row.judged for row in rows):
                    judged[condition.key] = before[condition.key]
                    continue
                reasons = Counter(row.reason for row in rows if row.reason)
                # Selective outcomes take a while to prove: such a check never really worked.
                is_new = report.evaluated_at - before[condition.key] < TIME_TO_PROVE_SELECTION
                if is_new and "selective_outcomes" in reasons:
                    continue
                judged[condition.key] = before[condition.key]
                summary = (
                    f"{model.name}: {METRICS[check.metric].title} by {attribute} was judged "
                    "before, and has been unknown in every window for a day. "
                    + REASONS[reasons.most_common(1)[0][0] if reasons else "too_few"]
                )
                conditions.append(condition._replace(summary=summary))
    return judged, conditions


def _rows_of_check(model: ModelReport, metric: str, attribute: str) -> list[DisparityRow]:
    """Return the rows of the pool and the serving versions that one check gives a status."""
    rows = model.rows.disparities(OF_VERSIONS._replace(checks=[(metric, attribute)]))
    return [row for row in rows if row.status and row.version not in model.retired]
