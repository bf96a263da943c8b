"""Proxies: the features from which a person's group can be told."""

from dataclasses import dataclass

import numpy as np

from monitor.counts import Floats, Ints
from monitor.investigate.contrasts import Contrast, Pair
from monitor.investigate.estimates import Estimate, auc
from monitor.investigate.features import Feature
from monitor.investigate.study import Bools, Study
from monitor.keys import keys

WEAKEST = 0.55
"""The AUC that a feature must be shown to pass. Among enough rows, nearly all pass 0.5."""
RESOLUTIONS = (3, 8, 32)
PRIOR_ROWS = 10
MOST_ROWS = 50_000
CERTAIN = 0.999
DECIDES = 0.99
"""The AUC for the decision from which a number is more likely the score than an input."""


@keys("feature auc decision_auc finding restates")
@dataclass(frozen=True, slots=True)
class Proxy:
    feature: str
    auc: Estimate
    """How well it alone tells the group from the reference, on held-out rows."""
    decision_auc: float | None
    """How well it alone tells the decisions apart: a proxy matters if decisions follow it."""
    finding: bool
    restates: bool
    """It gives the group away for nearly everyone, so to use it is to use the attribute."""


@keys("features together finding")
@dataclass(frozen=True, slots=True)
class Proxies(Pair):
    features: tuple[Proxy, ...]
    """The strongest first."""
    together: Estimate | None = None
    """The AUC of all of them, which needs scikit-learn."""
    finding: bool = False


def rank_proxies(contrast: Contrast) -> Proxies:
    sample = contrast.sample(MOST_ROWS)
    features = sample.study.features_besides(contrast.names[0])
    half, found = sample.folds(2), []
    for feature in features:
        seen = feature.take(sample.rows)
        if tells := telling(seen, sample.member, half, sample.study.repeats):
            follows = telling(seen, sample.favourable, half)
            decides = follows.value if follows else None
            proven = tells.value > 0.5 and sample.proves(
                tells.shifted(-0.5), WEAKEST - 0.5, len(features)
            )
            restates = proven and gives_away(seen, sample.member)
            found.append(Proxy(feature.name, tells, decides, proven, restates))
    ranked = tuple(sorted(found, key=lambda proxy: -proxy.auc.value))
    return Proxies(*contrast.names, ranked, finding=any(proxy.finding for proxy in ranked))


def likely_scores(study: Study) -> list[str]:
    half = (study.draw < 0.5).astype(np.int64)
    return [
        name
        for name, feature in study.features.items()
        if feature.numbers is not None
        and len(feature.lows) > 2
        and (follows := telling(feature, study.favourable, half))
        and follows.value >= DECIDES
    ]


def telling(feature: Feature, target: Bools, half: Ints, repeats: float = 1) -> Estimate | None:
    """The AUC of a table from level to rate, learnt on each half and tried on the other."""
    coarser = () if feature.numbers is None else RESOLUTIONS
    tables = [
        np.bincount((cut.codes * 2 + half) * 2 + target, minlength=cut.levels * 4).reshape(-1, 2, 2)
        for cut in (*(feature.coarse(most) for most in coarser), feature)
    ]
    found = []
    for learnt, tried in ((0, 1), (1, 0)):
        table = max(tables, key=lambda table: _fit(table[:, learnt]))
        misses, hits = table[:, tried].T
        if not (estimate := auc(level_rates(table[:, learnt]), hits, misses, repeats)):
            return None
        found.append(estimate)
    # The halves taught each other, so their mean is given no narrower an interval than each has.
    first, second = found
    return Estimate(
        (first.value + second.value) / 2,
        (first.lower + second.lower) / 2,
        (first.upper + second.upper) / 2,
    )


def gives_away(feature: Feature, target: Bools) -> bool:
    """Whether nearly every row of either side has a value that the other side never has."""
    table = np.bincount(feature.codes * 2 + target, minlength=feature.levels * 2).reshape(-1, 2)
    shares = table / np.maximum(table.sum(axis=0), 1)
    # Levels of a row or two would be of one side by chance.
    well_filled = np.count_nonzero(table.sum(axis=1)) <= len(target) / PRIOR_ROWS
    return bool(well_filled and shares.min(axis=1).sum() <= 1 - CERTAIN)


def level_rates(table: Ints) -> Floats:
    """From [level, (misses, hits)], each level's rate, drawn towards the overall one."""
    overall = (table[:, 1].sum() + 0.5) / (table.sum() + 1)
    rates: Floats = (table[:, 1] + PRIOR_ROWS * overall) / (table.sum(axis=1) + PRIOR_ROWS)
    return rates


def _fit(table: Ints) -> float:
    """The log-likelihood of each row under the rates of all the others."""
    prior = PRIOR_ROWS * (table.sum(axis=0) + 0.5) / (table.sum() + 1)
    others = np.maximum(table - 1, 0) + prior
    return float((table * np.log(others / (table.sum(axis=1)[:, None] - 1 + PRIOR_ROWS))).sum())
