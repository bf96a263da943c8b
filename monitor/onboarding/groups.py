"""The groups in a sample, counted and named as the agent would."""

from collections.abc import Iterator, Mapping

import numpy as np

from monitor.config.model import MISSING, OTHER, UNNAMED, Model
from monitor.config.streams import StreamName
from monitor.config.values import parse_window
from monitor.counts import FAVOURABLE, GroupCounts
from monitor.ledger.join import append
from monitor.ledger.schema import scratch_tables
from monitor.ledger.sums import Timeline
from monitor.onboarding.findings import Finding, Section, count, fault, note, warning
from monitor.onboarding.traffic import Decoded
from monitor.wording import printable

SHOWN = 12
MOSTLY = 0.5


def group_findings(model: Model, streams: Mapping[StreamName, Decoded]) -> Iterator[Section]:
    one_window = model.but(outcomes=None, intersections=(), given_windows=(parse_window("36500d"),))
    with scratch_tables(one_window) as tables:
        append(tables, "predictions", streams["predictions"].recent)
        if "people" in streams:
            append(tables, "people", streams["people"].every)
        timeline = Timeline(tables)
    # People who were not read look missing.
    sure = "people" not in streams or streams["people"].reading.whole
    for name, counts in timeline.counts(np.array([timeline.last])).attributes.items():
        yield f"groups of {name}", list(_findings(model, name, counts, sure=sure))


def _findings(model: Model, name: str, counts: GroupCounts, *, sure: bool) -> Iterator[Finding]:
    decisions = dict(zip(counts.groups, counts.recent[0, 0, 0], strict=True))
    sizes = {group: int(each.sum()) for group, each in decisions.items() if each.any()}
    total, named = sum(sizes.values()), [group for group in sizes if group not in UNNAMED]
    largest = {*sorted(named, key=sizes.__getitem__)[-SHOWN:], *UNNAMED}
    shown = {group: printable(group)[:40] for group in sizes if group in largest}
    width = max(map(len, shown.values()), default=0)
    for group, label in shown.items():
        size, rate = sizes[group], decisions[group][FAVOURABLE] / sizes[group]
        line = f"{label:{width}}  {size:7,}  {size / total:6.1%}"
        if group == OTHER:
            line += f"  values seen under {model.min_group_size} times are never named"
        yield note(line if group in UNNAMED else f"{line}  favourable {rate:6.1%}")
    if len(named) > SHOWN:
        yield note(f"and {count(len(named) - SHOWN, 'smaller group')}")

    attribute = model.attributes[name]
    serious = fault if sure and total >= 10 * model.min_group_size and not named else warning
    if not sure and MISSING in sizes:
        yield note("Only some of the people were read, so more look missing than will be.")
    elif sizes.get(MISSING, 0) > MOSTLY * total:
        kind = "number" if attribute.bins else "value"
        yield serious(f"`{attribute.field}` mostly holds no {kind}. Check the field.")
    elif sizes.get(OTHER, 0) > MOSTLY * total and total >= 3 * model.min_group_size:
        yield serious(
            f"Most values of `{attribute.field}` are too rare to be groups. Cut a number with "
            "`bins`, join spellings with `merge`, or name another field."
        )
    elif len(named) < 2:
        yield warning("No two groups are large enough to compare yet.")
    if named and attribute.reference not in ("best", "rest", *named):
        yield warning(
            f"The reference `{attribute.reference}` is not among these groups, "
            "and nothing is judged until it is. Check its spelling."
        )
