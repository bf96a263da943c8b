"""Awareness: whether the attribute still predicts the decision once the features are known.

Two models learn the group and the decision from the features. On held-out rows, what the second
misses is regressed on what the first misses (double machine learning: Chernozhukov et al., 2018).
A proxy is blamed on the attribute only so far as both models fail to learn it.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from monitor.investigate.contrasts import Contrast, Pair
from monitor.investigate.estimates import Estimate, around, auc_of_rows
from monitor.investigate.features import Feature
from monitor.investigate.proxies import WEAKEST, Proxies
from monitor.keys import keys

SMALLEST = 0.01
"""The gap that must be shown to remain. Imperfect models leave a little by themselves."""
LEAST_OVERLAP = 0.05
"""The share of the attribute's variance that the features must leave unexplained."""
FEWEST_PER_VALUE = 10
"""With fewer rows per value than this, what a category does to decisions cannot be learnt."""


@keys("verdict remaining_gap decision_auc rows set_aside finding")
@dataclass(frozen=True, slots=True)
class Awareness(Pair):
    verdict: Literal["predicts", "no_evidence", "cannot_tell"]
    remaining_gap: Estimate | None
    """The gap in favourable rate between people whose features are alike."""
    decision_auc: Estimate | None
    """How well the features predict the decision."""
    rows: int
    set_aside: tuple[str, ...]
    """The features that restate the attribute."""
    finding: bool


def measure_awareness(contrast: Contrast, proxies: Proxies, most: int) -> tuple[Proxies, Awareness]:
    """Also completes `proxies` with how well they tell the group together."""
    from monitor.investigate.learn import held_out_chances  # Needs the optional scikit-learn.

    sample, study = contrast.sample(most), contrast.study
    aside = tuple(proxy.feature for proxy in proxies.features if proxy.restates)
    features = [f.take(sample.rows) for f in study.features_besides(contrast.names[0])]
    usable = [f for f in features if f.name not in aside and f.codes.min() < f.codes.max()]
    unknown = Awareness(*contrast.names, "cannot_tell", None, None, len(sample.rows), aside, False)
    if aside:
        proxies = replace(proxies, together=proxies.features[0].auc)
    if not usable:
        return proxies, unknown
    folds = sample.folds(3 if len(sample.rows) < 10_000 else 2)
    group = held_out_chances(usable, sample.member, folds, study.seed)
    decision = held_out_chances(usable, sample.favourable, folds, study.seed)
    if not aside and (together := auc_of_rows(group, sample.member, study.repeats)):
        proven = together.value > 0.5 and sample.proves(together.shifted(-0.5), WEAKEST - 0.5)
        proxies = replace(proxies, together=together, finding=proxies.finding or proven)
    unknown = replace(unknown, decision_auc=auc_of_rows(decision, sample.favourable, study.repeats))
    group_left, decision_left = sample.member - group, sample.favourable - decision
    overlap = float(group_left @ group_left)
    if overlap < max(LEAST_OVERLAP * sample.member.var() * len(group), 5 * study.repeats):
        return proxies, unknown
    slope = float(group_left @ decision_left) / overlap
    # A sandwich variance, in which each person's rows count as one piece of evidence.
    pulls = np.bincount(
        study.person[sample.rows], group_left * (decision_left - slope * group_left)
    )
    gap = around(slope, float(np.sqrt(pulls @ pulls * study.model.repeats)) / overlap)
    found = sample.proves(gap, SMALLEST)
    if found and any(_is_sparse(feature) for feature in usable):
        return proxies, unknown
    verdict: Literal["predicts", "no_evidence"] = "predicts" if found else "no_evidence"
    return proxies, replace(unknown, verdict=verdict, remaining_gap=gap, finding=found)


def _is_sparse(feature: Feature) -> bool:
    values = len(np.unique(feature.codes))
    return feature.numbers is None and len(feature.codes) < FEWEST_PER_VALUE * values
