"""At which step from one level to the next a group's gap widens."""

from itertools import pairwise

from monitor import wording
from monitor.report import DisparityRow, ModelReport, Selection

STANDS_OUT = 0.95
"""A step is singled out if its ratio is below this share of every other step's."""


def step_ratios(model: ModelReport, row: DisparityRow) -> dict[str, float]:
    """Return, for each step up, how often a row's group takes it relative to its reference.

    A step is named after the cut that it passes, and is taken by those who passed the cut before.
    So the ratios multiply to the disparate impact at the last of them. They end at the first step
    that too few of either side have come to.
    """
    place = row.version, row.segment
    selection = Selection(lambda part: (part.version, part.segment_label) == place, [row.window])
    passed = {
        (group.group, group.cut): (group.rates["favourable_rate"] or 0, group.favourable)
        for group in model.rows.groups(selection)
        if group.attribute == row.attribute
    }
    ratios = {}
    for before, cut in pairwise([None, *reversed(model.counts.cuts)]):
        rates = []
        for group in (row.group, row.reference or ""):
            came, size = passed.get((group, before), (1, model.settings.min_group_size))
            if (group, cut) in passed and came and size >= model.settings.min_group_size:
                rates.append(passed[group, cut][0] / came)
        if cut is None or len(rates) < 2 or not rates[1]:
            break
        ratios[cut] = rates[0] / rates[1]
    return ratios


def stages(model: ModelReport, row: DisparityRow) -> str:
    """Say how a row's group fares at each step of a decision with levels, or else return ""."""
    ratios = step_ratios(model, row) if row.cut and model.settings.has_levels else {}
    if len(ratios) < 2:
        return ""
    steps = ", then ".join(f"{ratio:.0%} for {wording.quote(cut)}" for cut, ratio in ratios.items())
    sentence = (
        "Step by step, among only those who passed the step before, the ratio to "
        f"{wording.reference(row, model.settings)} is {steps}."
    )
    widest, second, *_ = sorted(ratios, key=ratios.__getitem__)
    if ratios[widest] < STANDS_OUT * min(ratios[second], 1):
        return f"{sentence} In these counts, the gap widens most at {wording.quote(widest)}."
    if max(ratios.values()) < STANDS_OUT:
        return f"{sentence} In these counts, the gap widens at every step."
    return sentence
