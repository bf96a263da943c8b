"""The disparity within each stratum of a field, and adjusted across the strata."""

from dataclasses import dataclass

import numpy as np

from monitor.investigate.contrasts import Contrast, Pair
from monitor.investigate.estimates import Estimate, adjusted_difference, adjusted_ratio, difference
from monitor.investigate.features import Feature
from monitor.keys import keys

RANGES, VALUES = 10, 100
SMALLEST = 0.01
"""A gap under this has no direction worth calling reversed."""


@keys("where predictions rate reference_predictions reference_rate ratio gap")
@dataclass(frozen=True, slots=True)
class Stratum:
    where: str
    predictions: int
    rate: float | None
    reference_predictions: int
    reference_rate: float | None
    ratio: float | None
    gap: Estimate | None
    """None where a side has under `min_group_size` predictions."""


@keys("by strata pooled_gap adjusted_gap adjusted_ratio reverses finding")
@dataclass(frozen=True, slots=True)
class Conditional(Pair):
    by: str
    strata: tuple[Stratum, ...]
    pooled_gap: Estimate
    adjusted_gap: Estimate | None
    """Mantel and Haenszel's, over all strata however small; None if none holds both sides."""
    adjusted_ratio: Estimate | None
    reverses: bool
    """The adjusted gap points the other way than the pooled one: Simpson's paradox."""
    finding: bool
    """A gap is shown to remain within the strata."""


def stratify(contrast: Contrast, by: Feature) -> Conditional:
    strata = by.coarse(VALUES if by.numbers is None else RANGES)
    tables = contrast.tally(contrast.favourable, strata.codes[contrast.rows], strata.levels)
    repeats, fewest = contrast.study.repeats, contrast.study.model.min_group_size
    rows = []
    for level in np.flatnonzero(tables[..., 1].sum(axis=1)).tolist():
        (hits, trials), (their_hits, their_trials) = tables[level].tolist()
        rate = hits / trials if trials else None
        their_rate = their_hits / their_trials if their_trials else None
        enough = min(trials, their_trials) >= fewest
        # A rare value may be one person's own, so it is not shown.
        if trials + their_trials >= fewest:
            rows.append(
                Stratum(
                    strata.describe(level, level),
                    trials,
                    rate,
                    their_trials,
                    their_rate,
                    hits / trials / their_rate if enough and their_rate else None,
                    difference(tables[level], repeats) if enough else None,
                )
            )
    pooled, adjusted = contrast.gap().gap, adjusted_difference(tables, repeats)
    reverses = (
        adjusted is not None
        and adjusted.value * pooled.value < 0
        and min(abs(adjusted.value), abs(pooled.value)) >= SMALLEST
    )
    return Conditional(
        *contrast.names,
        by.name,
        tuple(rows),
        pooled,
        adjusted,
        adjusted_ratio(tables, repeats),
        reverses,
        contrast.proves(adjusted, 0),
    )
