"""One rate of every group against its reference: the value, and why it may be unknown.

A comparison is composed of an estimator, perhaps adjusted by strata, the reference that the
estimator's ranking and the config choose, and the test that fits the estimator.
"""

from functools import cached_property, reduce
from statistics import NormalDist
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray

from monitor.config.attributes import MISSING
from monitor.config.values import minutes
from monitor.counts import ALL_VERSIONS, Bools, Floats, Ints
from monitor.fairness.change import ChangeInRatio
from monitor.fairness.context import Context
from monitor.fairness.estimator import Cells, Estimator
from monitor.fairness.evidence import critical_value
from monitor.fairness.inference import TwoEstimates
from monitor.fairness.means import Calibration, Means, NormalEstimator
from monitor.fairness.probable import Regression
from monitor.fairness.rates import PlainRates, RateEstimator, WeightedRates
from monitor.fairness.reference import NOBODY, Ranking, Reference
from monitor.fairness.stratify import Stratified
from monitor.fairness.undecided import are_strays
from monitor.metrics import METRICS, Metric, Rate
from monitor.report import Reason

REASONS: tuple[Reason | None, ...] = (None, *get_args(Reason))
ReasonCodes = NDArray[np.int8]
"""Positions in `REASONS`, so 0 is no reason."""


def comparisons(context: Context, attribute: str, metric: str) -> list["Comparison"]:
    """Return a comparison for each of the metric's rates, or none where it does not apply."""
    definition = METRICS[metric]
    if context.cut not in context.cuts_of(definition):
        return []
    if context.segment and not definition.by_segment:
        return []
    if definition.of_amounts and context.model.is_probable(attribute):
        return []
    rates = [rate for rate in definition.rates if not (context.strata and rate.alone)]
    estimators = [_estimator(context, attribute, definition, rate) for rate in rates]
    if len(estimators) < 2:
        return [Comparison(metric, estimator, estimator.ranking()) for estimator in estimators]
    leader = estimators[rates.index(definition.leading_rate(context.model.positive))]
    ranking = _shared_ranking(leader, estimators)
    # The reference is the best by the leading rate, so only there can other groups prove a gap.
    following = ranking._replace(any_can_prove=False)
    return [
        Comparison(metric, estimator, ranking if estimator is leader else following)
        for estimator in estimators
    ]


def _shared_ranking(leader: Estimator, estimators: list[Estimator]) -> Ranking:
    """Return the leader's ranking, of the groups with enough trials for every rate if any has."""
    ranking = leader.ranking()
    for_all = reduce(np.logical_and, [estimator.can_be_best for estimator in estimators])
    eligible = np.where(for_all.any(-1, keepdims=True), for_all, ranking.eligible)
    return ranking._replace(eligible=eligible)


def _estimator(context: Context, attribute: str, metric: Metric, rate: Rate) -> Estimator:
    if metric.is_change:
        check = context.model.check(metric.name, attribute)
        return ChangeInRatio(
            context, attribute, rate, metric.scale, check.baseline if check else None
        )
    kind: type[RateEstimator | NormalEstimator] = PlainRates
    if rate.amount:
        kind = Calibration if rate.alone else Means
    elif context.model.is_probable(attribute):
        kind = Regression
    elif context.model.predictions.weight and not rate.of_undecided:
        kind = WeightedRates
    if context.strata:
        return Stratified(context, kind(context.strata, attribute, rate, metric.scale))
    return kind(context, attribute, rate, metric.scale)


class Comparison:
    """Arrays are [time, slice, window, group] unless they say otherwise."""

    def __init__(self, metric: str, estimator: Estimator, ranking: Ranking) -> None:
        self.metric, self.estimator = metric, estimator
        self.context, self.attribute = estimator.context, estimator.attribute
        self.rate, self.scale = estimator.rate, estimator.scale
        self.hits, self.trials = estimator.hits, estimator.trials
        self.groups, self.is_named = estimator.matrix.counts.groups, estimator.matrix.is_named
        model = self.context.model
        self.check = model.check(metric, self.attribute)
        self.limits = model.limits(metric, self.attribute, self.rate)
        setting = "rest" if self.rate.alone else model.reference(self.attribute)
        self._ranking = ranking
        self.reference = Reference.choose(setting, self.groups, self.is_named, self._ranking)
        self.gap = estimator.gap(self.reference)

    @cached_property
    def comparable(self) -> Bools:
        """Where there are two sides whose gap can be tested."""
        is_alone = self.reference.is_reference & (self.groups_with_trials < 2)
        has_both_sides = (self.trials > 0) & (self.gap.reference_trials > 0) & ~is_alone
        is_unfit = self._selective | self.gap.not_above_zero
        comparable: Bools = has_both_sides & self.gap.is_defined & ~is_unfit
        return comparable

    @cached_property
    def is_shown_as_reference(self) -> Bools:
        """The reference's own cells, which have no gap to judge.

        The only group that there is does not count as one: without a status it would pass unseen.
        """
        return self.reference.is_reference & bool(np.count_nonzero(self.is_named) > 1)

    @cached_property
    def is_tested(self) -> Bools:
        """Where there is a gap to give an interval."""
        return self.comparable & ~self.is_shown_as_reference

    @cached_property
    def value(self) -> Floats:
        """The ratio or difference: NaN where undefined, infinite for a harm only the group has."""
        return np.where(self.comparable, self.gap.value, np.nan)

    @property
    def estimates(self) -> dict[str, Floats]:
        """What a row shows beside the counts, where the counts do not give its value."""
        estimates = dict(self.gap.estimates)
        if self.cautious:
            weighted = self.cautious.estimator.gap(self.reference).value
            estimates["weighted_value"] = np.where(self.comparable, weighted, np.nan)
        return estimates

    @cached_property
    def cautious(self) -> Self | None:
        """A comparison that understates the same gap, and must be proven too before a page."""
        estimator = self.estimator.cautious()
        return type(self)(self.metric, estimator, self._ranking) if estimator else None

    @property
    def reference_names(self) -> list[str | None]:
        """The name that rows give each position of a reference. The last is that of `NOBODY`."""
        setting = "expected" if self.rate.alone else self.reference.setting
        return [*self.groups, None if setting == "best" else setting]

    def z(self, cells: Cells, references: Ints, limits: Floats, *, below: bool) -> Floats:
        """Return the evidence, in standard deviations, that values are below or above limits."""
        test = self.gap.test(cells, references)
        z = test.z(limits, below=below)
        if isinstance(test, TwoEstimates):
            # Unlike a test of rates, a t test does not hold for a few cases, one of them wild.
            return np.where(self.reason[cells] == 0, z, -np.inf)
        return z

    @cached_property
    def reason(self) -> ReasonCodes:
        """Why the value cannot be judged, or 0 where it can."""
        context, reference, needs_outcomes = self.context, self.reference, self.rate.needs_outcomes
        min_size = context.model.min_group_size
        too_small = (self.trials < min_size) | (self.gap.reference_trials < min_size)
        unmatched = reference.is_reference & (self.estimator.eligible.sum(-1, keepdims=True) < 2)
        no_best = (reference.setting == "best") & (reference.position == NOBODY) & (self.trials > 0)
        not_above_zero = self.gap.not_above_zero
        causes: dict[Reason, Bools | bool] = {  # A later cause overrides an earlier one.
            "too_few": too_small | unmatched,
            "no_trials": ~self.comparable & ~no_best,
            "not_above_zero": not_above_zero is not False and ~no_best & not_above_zero,
            "no_baseline": self.gap.lacks_baseline,
            "overlapping_versions": context.overlapping(needs_outcomes=needs_outcomes),
            "batch_running": context.batch_running,
            "outcomes_incomplete": needs_outcomes and self.estimator.matrix.outcomes_lost,
            "selective_outcomes": self._selective,
            "catching_up": context.catching_up(needs_outcomes=needs_outcomes),
        }
        codes = np.zeros(self.trials.shape, np.int8, order="F")
        for name, applies in causes.items():
            if np.count_nonzero(applies):
                np.copyto(codes, REASONS.index(name), where=applies)
        return codes

    @cached_property
    def _selective(self) -> Bools:
        return self.context.selective(self.attribute, self.rate)

    @property
    def only_warns(self) -> Bools:
        """Where a proven breach does not page: its test is uncertain, or another row pages.

        Nor does `(missing)` page, since an incomplete application often lacks both the attribute
        and an approval.
        """
        can_be_adjusted = METRICS[self.metric].by_segment and not self.rate.alone
        paged_elsewhere = self.context.only_warns(needs_outcomes=self.rate.needs_outcomes)
        return (can_be_adjusted & paged_elsewhere) | self.gap.only_warns | ~self.is_named

    @cached_property
    def checked(self) -> Bools:
        """[time, slice, 1, group]: where a limit applies."""
        has_limit = [
            bool(self.limits.bound_count) and not self.excepts(group) for group in self.groups
        ]
        # A champion is not its own challenger, and nor is the pool that holds it.
        champion = self.check and self.check.baseline and self.check.baseline.version
        unjudged = (ALL_VERSIONS, champion) if champion else ()
        is_judged = [part.version not in unjudged for part in self.context.slices]
        by_group = np.array(has_limit, bool) & (self.is_named | self._is_compared_as_missing)
        applies = self.context.applies(self.check, self.attribute) if self.check else np.array([0])
        if self.rate.of_undecided:
            # A time when nobody is undecided must be judged, so that an open alert can end.
            applies = np.full_like(applies, self.check is not None)
        return np.asfortranarray(
            applies.astype(bool)[:, None, None, None]
            & np.array(is_judged)[:, None, None]
            & by_group
        )

    @property
    def _is_compared_as_missing(self) -> Bools:
        """[group]: true for `(missing)`, which may hide a group's refusals.

        An intersection would only repeat its parts, and a regression has no rate for it. An event
        with neither a decision nor the attribute is malformed, and says nothing of any group.
        """
        model = self.context.model
        if self.rate.of_undecided:
            return np.zeros(len(self.groups), bool)
        is_plain = self.attribute in model.attributes and not model.is_probable(self.attribute)
        return np.array([is_plain and group == MISSING for group in self.groups], bool)

    @cached_property
    def is_negligible(self) -> Bools:
        """Where too few are undecided for any ratio to be a harm. Such a row has no status.

        A limit from below guards the reference, so then its undecided count too.
        """
        if not self.rate.of_undecided:
            return np.array(False)
        in_group = are_strays(self.hits, self.trials)
        in_reference = are_strays(self.gap.reference_hits, self.gap.reference_trials)
        return in_group & in_reference if np.isfinite(self.limits.least) else in_group

    def place_of(self, version: str, segment_label: str, group: str) -> tuple[int, int] | None:
        """Return the positions of a slice and a group that an alert names, if both are here."""
        position = self.context.position_of(version, segment_label)
        if position is None or group not in self.groups:
            return None
        return position, self.groups.index(group)

    def excepts(self, group: str) -> bool:
        """Return whether the check leaves this group out."""
        return self.check is not None and self.check.excepts(self.attribute, group)

    @cached_property
    def judged(self) -> Bools:
        judged: Bools = self.checked & (self.reason == 0)
        return judged

    @cached_property
    def groups_with_trials(self) -> Ints:
        """[time, slice, window, 1]"""
        count: Ints = (self.is_named & (self.trials > 0)).sum(-1, keepdims=True)
        return count

    @cached_property
    def pairs(self) -> Ints:
        """[time, slice, window]: how many pairs of groups can sit on the limit at once."""
        groups: Ints = np.maximum(self.groups_with_trials[..., 0], 2)
        setting = self.reference.setting
        if setting == "best" and self._leads:
            ahead: Ints = np.minimum(self._possible_references, groups // 2)
            return ahead * (groups - ahead)
        return (self.limits.bound_count or 2) * (groups if setting == "rest" else groups - 1)

    @cached_property
    def pairs_at_parity(self) -> Ints:
        """[time, slice, window]: how many gaps of a fair model could stand out by chance."""
        if self.reference.setting == "best" and self._leads:
            others: Ints = np.maximum(self.groups_with_trials[..., 0], 2) - 1
            return self._possible_references * others
        return self.pairs

    @property
    def _leads(self) -> bool:
        """Whether a `best` reference is chosen by this comparison's own estimates."""
        metric = METRICS[self.metric]
        return not metric.is_change and self.rate == metric.leading_rate(
            self.context.model.positive
        )

    @property
    def _possible_references(self) -> Ints:
        """[time, slice, window]"""
        return np.asarray(np.maximum(self._ranking.eligible.sum(-1), 1))

    @cached_property
    def page_z(self) -> Floats:
        """[time, slice, window, 1]: the evidence that pages, which sets the intervals' width."""
        budget = minutes(self.context.model.false_page_every)
        return self.critical_value(budget, len(self.context.window_minutes))

    def critical_value(self, budget: float, windows: int) -> Floats:
        """[time, slice, window, 1]: return the z for one chance alarm per `budget` minutes."""
        tests = self.context.tests_per_window * windows * self.pairs
        return critical_value(self.context.window_minutes.astype(float), budget, tests)[..., None]

    def z_of_a_real_gap(self, chance: float) -> Floats:
        """[time, slice, window, 1]: return the z that a fair model reaches anywhere by `chance`.

        This is Bonferroni's bound for a single look.
        """
        shared = chance / (self.context.distinct_tests * self.pairs_at_parity)
        z = [-NormalDist().inv_cdf(share) for share in shared.ravel().tolist()]
        return np.reshape(z, (*shared.shape, 1))
