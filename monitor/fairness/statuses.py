"""What comparisons show: each group's interval, its status and the reason.

    breach     the interval is wholly past a limit, and in an audit the gap is real at 0.5%
    suspect    the estimate is past a limit, and the gap is real at 5%
    ok         the interval is wholly within the limits
    unknown    anything else

A gap is real if the group differs from its reference by more than chance gives anywhere in a fair
model. The interval that a row shows is the one that decides, so the two cannot disagree.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.counts import Bools, Floats, Ints
from monitor.fairness.checks import Compared, is_past, is_within
from monitor.fairness.comparison import REASONS, Comparison, ReasonCodes
from monitor.fairness.estimator import Cells
from monitor.fairness.inference import IntervalEnd, solve
from monitor.fairness.missing_outcomes import conceded_shifts
from monitor.report import Status

CHANCE_OF_SUSPECT, CHANCE_OF_BREACH = 0.05, 0.005
"""The chance that one look at a fair model finds a gap that is real enough for each status."""
MIN_Z_TO_EXTRAPOLATE = 0.5
TOO_FEW, INCONCLUSIVE, UNEVEN_OUTCOMES, LITTLE_OVERLAP = (
    np.int8(REASONS.index(reason))
    for reason in ("too_few", "inconclusive", "uneven_outcomes", "little_overlap")
)
STATUSES: tuple[Status | None, ...] = (None, "ok", "unknown", "suspect", "breach")
"""From the best to the worst."""
UNCHECKED, OK, UNKNOWN, SUSPECT, BREACH = range(5)


class Judgement(NamedTuple):
    """One comparison's results. Arrays are [time, slice, window, group], NaN if undefined."""

    compared: Compared
    lower: Floats
    upper: Floats
    p_value: Floats
    cases_to_settle: Floats
    """About how many trials would show an inconclusive estimate past a limit to be a real gap."""
    status: Ints
    """A position in `STATUSES`."""
    reason: ReasonCodes

    @property
    def comparison(self) -> Comparison:
        return self.compared.comparison


class _Unsolved(NamedTuple):
    """One end of the intervals of some cells, and the array that its values go into."""

    end: IntervalEnd
    cells: Cells
    values: Floats


def judge(compared: Sequence[Compared]) -> list[Judgement]:
    """Judge some comparisons. They come together because their intervals share work."""
    intervals = [np.full((2, *comparison.value.shape), np.nan) for comparison, _ in compared]
    unsolved = [
        part
        for comparison, interval in zip(compared, intervals, strict=True)
        for is_upper in (False, True)
        for part in _interval_ends(comparison, interval[int(is_upper)], is_upper=is_upper)
    ]
    for part, solved in zip(unsolved, solve([part.end for part in unsolved]), strict=True):
        part.values[part.cells] = solved
    return [
        _judgement(comparison, *interval)
        for comparison, interval in zip(compared, intervals, strict=True)
    ]


def without_interval(compared: Compared) -> Judgement:
    """Return the judgement of a comparison that no check applies to, with nothing but its value."""
    comparison = compared.comparison
    undefined, unchecked = (np.full(comparison.value.shape, fill) for fill in (np.nan, UNCHECKED))
    reason = comparison.reason * ~comparison.comparable
    return Judgement(compared, undefined, undefined, undefined, undefined, unchecked, reason)


def _interval_ends(compared: Compared, values: Floats, *, is_upper: bool) -> Iterator[_Unsolved]:
    """Yield the lower or the upper ends to solve for.

    An audit's intervals are 95% ones, and so is the end that decides `ok` in a watch. A watch's
    other ends are those of the paging rule, against the reference that proves the most. So a row
    is in breach exactly when it pages.
    """
    comparison, rules = compared
    is_tested = comparison.is_tested
    references = np.broadcast_to(comparison.reference.position, is_tested.shape)
    # An upper end proves a value below a limit, and shows a value within a limit above.
    proves = next((rule for rule in rules if rule.is_below == is_upper), None)
    decides_ok = any(rule.is_below != is_upper for rule in rules)
    is_95 = np.array(comparison.context.is_audit or decides_ok)
    if proves and not comparison.context.is_audit:
        is_95 = is_95 & ~proves.past
        references = proves.evidence.references
    for is_paging_end in (False, True):
        cells = np.nonzero(is_tested & (is_95 != is_paging_end))
        if len(cells[0]):
            z = comparison.page_z[*cells[:3], 0] if is_paging_end else None
            test = comparison.gap.test(cells, references[cells])
            yield _Unsolved(IntervalEnd(test, is_upper, z), cells, values)


def _judgement(compared: Compared, lower: Floats, upper: Floats) -> Judgement:
    comparison, value = compared.comparison, compared.comparison.value
    is_tested = comparison.is_tested
    lower = np.where(is_tested, np.fmin(lower, value), np.nan)
    upper = np.where(is_tested, np.fmax(upper, value), np.nan)
    p_value = np.full(value.shape, np.nan)
    if comparison.context.is_audit:
        cells = np.nonzero(is_tested)
        references = comparison.reference.position[*cells[:3], 0]
        p_value[cells] = comparison.gap.test(cells, references).p_value()
    if not (compared.rules and comparison.checked.any()):
        return without_interval(compared)._replace(lower=lower, upper=upper, p_value=p_value)
    return Judgement(compared, lower, upper, p_value, *_weigh(compared, lower, upper))


def _weigh(compared: Compared, lower: Floats, upper: Floats) -> tuple[Floats, Ints, ReasonCodes]:
    """Return the last three fields of a checked comparison's `Judgement`."""
    comparison = compared.comparison
    value, limits, is_judged = comparison.value, comparison.limits, comparison.reason == 0
    past = is_past(*limits, value, value)
    proven = is_past(*limits, lower, upper)
    is_real, cases_to_settle = past, np.full(value.shape, np.nan)
    if past.any():
        z, enough = _z_of_gap(compared, past), comparison.z_of_a_real_gap(CHANCE_OF_SUSPECT)
        is_real = z >= enough
        # Evidence grows with the root of the cases.
        needed = comparison.trials * (enough / np.maximum(z, MIN_Z_TO_EXTRAPOLATE)) ** 2
        cases_to_settle = np.where(past & ~is_real & comparison.judged, needed, np.nan)
        if comparison.context.is_audit:
            proven &= z >= comparison.z_of_a_real_gap(CHANCE_OF_BREACH)
    # In an audit, that much evidence proves a breach even in a group that is too small to judge.
    proven &= is_judged | (comparison.context.is_audit & (comparison.reason == TOO_FEW))

    within = is_within(*limits, lower, upper)
    fall, rise = conceded_shifts(comparison)
    is_uneven = within & ~is_within(*limits, lower + fall, upper + rise)
    lacks_overlap = np.array(comparison.gap.lacks_overlap)
    is_ok = (within & ~is_uneven & ~lacks_overlap) | comparison.is_shown_as_reference
    status = _first_that_holds(
        [~comparison.checked | comparison.is_negligible, proven, ~is_judged, is_real, is_ok],
        [UNCHECKED, BREACH, UNKNOWN, SUSPECT, OK],
        UNKNOWN,
    )
    # A reason is given only where it explains the status, or the lack of a value.
    is_unknown = status == UNKNOWN
    reason = _first_that_holds(
        [
            ~comparison.comparable | (~is_judged & is_unknown),
            lacks_overlap & comparison.checked,
            is_uneven & is_unknown,
            is_unknown,
        ],
        [comparison.reason, LITTLE_OVERLAP, UNEVEN_OUTCOMES, INCONCLUSIVE],
        np.int8(0),
    )
    return np.where(is_unknown, cases_to_settle, np.nan), status, reason


def _first_that_holds(
    conditions: Sequence[Bools], choices: Sequence[ArrayLike], otherwise: ArrayLike
) -> NDArray[Any]:
    """Return what `np.select` does, which takes ten times as long on a small model's arrays."""
    chosen = np.asarray(otherwise)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        chosen = np.where(condition, choice, chosen)
    return chosen


def _z_of_gap(compared: Compared, past: Bools) -> Floats:
    """Return the evidence that a group is treated unequally, where its estimate is `past` a limit.

    Evidence of being past the limit against any possible reference is evidence of that too.
    """
    comparison, rules = compared
    z = np.full(past.shape, -np.inf)
    for rule in rules:
        is_beyond = (comparison.value < rule.limit) == rule.is_below
        cells = np.nonzero(past & is_beyond)
        if not len(cells[0]):
            continue
        references = comparison.reference.position[*cells[:3], 0]
        parity = np.full(len(references), comparison.scale.parity)
        against_parity = comparison.z(cells, references, parity, below=rule.is_below)
        z[cells] = np.fmax(against_parity, rule.evidence.z[cells])
    return z


def worse_rate(judgements: Sequence[Judgement]) -> Ints:
    """Return, for each cell, the position of the rate that a metric's row shows.

    That is the rate with the worst status, and then with the widest gap. An undefined or unjudged
    rate wins a tie, so that the other rate is never shown as the whole.
    """
    statuses, widths = np.stack([judgement.status for judgement in judgements]), []
    for judgement in judgements:
        comparison, status, reason = judgement.comparison, judgement.status, judgement.reason
        width = np.where(comparison.is_shown_as_reference, -1, np.abs(comparison.value))
        width += 2 * ((status == UNKNOWN) & (reason != 0) & (reason != INCONCLUSIVE))
        widths.append(np.where(np.isnan(comparison.value), np.inf, width))
    position: Ints = np.where(statuses == statuses.max(0), widths, -np.inf).argmax(0)
    return position
