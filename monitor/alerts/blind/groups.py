"""People who fall out of sight, into `(missing)` or `(other)`."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from monitor.alerts.blind.signs import POOLED, UNNAMED_JUMP, Sign, streams_of
from monitor.config.model import MISSING, MOST_GROUPS, OTHER, UNNAMED
from monitor.config.values import minutes
from monitor.report import ModelReport, Report

FEWEST = 100
NEARLY_ALL = 0.95
STANDARD_ERRORS = 5


def watch(report: Report) -> Iterator[Sign]:
    for model in report.models:
        streams = streams_of(model, report)
        caught_up = all(s.caught_up for name, s in streams.items() if name != "outcomes")
        for attribute, counts in model.counts.attributes.items():
            if not caught_up:
                yield Sign(POOLED, model.name, attribute)
                yield Sign(UNNAMED_JUMP, model.name, attribute)
                continue
            if counts.pooled:
                summary = (
                    f"{model.name}: {attribute} has over {MOST_GROUPS} groups, so the smallest "
                    f"{counts.pooled:,} are pooled as {OTHER} and not judged."
                )
                yield Sign(POOLED, model.name, attribute, summary)
            # An intersection only repeats what its parts show.
            if attribute in model.settings.attributes:
                yield from _jump(model, attribute)


def _jump(model: ModelReport, attribute: str) -> Iterator[Sign]:
    """The shortest window with enough predictions, against the rest of the longest."""
    sign = Sign(UNNAMED_JUMP, model.name, attribute)
    counts = model.counts.attributes[attribute]
    sizes = counts.recent[-1, 0].sum(axis=-1)
    totals = sizes.sum(axis=-1)
    window = _recent_window(model, totals.tolist())
    if window is None:
        yield sign
        return
    unnamed = {name: sizes[:, i] for i, name in enumerate(counts.groups) if name in UNNAMED}
    if not unnamed:
        return
    hidden = np.sum(list(unnamed.values()), axis=0)
    share, earlier = hidden[window] / totals[window], totals[-1] - totals[window]
    found = (
        f"{model.name}: {attribute} is {' or '.join(n for n in unnamed if unnamed[n][window])} in "
        f"{share:.0%} of the last {model.counts.windows[window].name}'s predictions"
    )
    # A wrong field has no jump to show. `(other)` also holds groups still too new to be named.
    could_be_named = totals[window] >= MOST_GROUPS * model.settings.min_group_size
    lost = share if could_be_named else unnamed.get(MISSING, 0 * totals)[window] / totals[window]
    if lost >= NEARLY_ALL:
        yield sign._replace(summary=f"{found}, so next to nobody is judged.")
    elif earlier >= FEWEST:
        usual, overall = (hidden[-1] - hidden[window]) / earlier, hidden[-1] / totals[-1]
        error = (overall * (1 - overall) * (1 / totals[window] + 1 / earlier)) ** 0.5
        jump = min(max(usual, 0.1), 0.3)
        if share - usual >= max(jump, STANDARD_ERRORS * error):
            yield sign._replace(summary=f"{found}, up from {usual:.0%}. These are not judged.")
        elif share - usual >= jump / 2:
            yield sign


def _recent_window(model: ModelReport, totals: list[int]) -> int | None:
    # Attributes from a stream of their own come after the prediction, so young ones lack them.
    wait = model.settings.stale_after("people") if model.settings.people else timedelta(0)
    if model.counts.times[-1] - model.counts.earliest < minutes(wait):
        return None
    windows = enumerate(model.counts.windows)
    return next((i for i, w in windows if w.length >= wait and totals[i] >= FEWEST), None)
