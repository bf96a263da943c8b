"""The smallest gap that a model's traffic could page on, and how long that would take.

The paging rule itself is asked. It is given the numbers that are expected of fair traffic with the
sample's groups, in which one group begins to be treated worse.
"""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from monitor.config.attributes import UNNAMED
from monitor.config.model import Model
from monitor.config.values import DAY, MINUTE, minutes
from monitor.counts import FAVOURABLE, LOST, POOL, Bools, Counts, Floats, GroupCounts, Measured
from monitor.fairness import design_effect
from monitor.fairness.context import BATCH_ENDS_AFTER
from monitor.fairness.evaluate import evaluate
from monitor.fairness.verdicts import Verdicts
from monitor.ledger import slow
from monitor.metrics import AMOUNT, FAVOURABLE_RATE, METRICS, UNFAVOURABLE_RATE
from monitor.onboarding.traffic import about
from monitor.wording import first_few, quote

HARMS = np.linspace(0, 1, 201)
"""The gaps that are tried, as shares of the greatest: no favourable decision, or `MAX_SHIFT`."""
MAX_SHIFT = 3
"""In standard deviations of the amounts."""
DURATIONS_TRIED = 100
RATES_TRIED = (FAVOURABLE_RATE, UNFAVOURABLE_RATE, AMOUNT)


def smallest_gap(model: Model, sample: Counts, attribute: str, per_day: float) -> str:
    """Say what could page on an attribute, at `per_day` predictions with the sample's groups."""
    if model.is_probable(attribute):
        return (
            "The smallest gap that could page is not estimated for probable groups. Try a "
            "history with `fairmon replay`."
        )
    traffic = ImaginedTraffic(model, sample, attribute, per_day)
    if not traffic.checks:
        paging = [
            c.metric for c in model.checks if c.covers(attribute) and c.severity == "critical"
        ]
        if not paging:
            return "No check on this attribute pages."
        return (
            f"Only {', '.join(paging)} can page. "
            "The smallest gap that could page is not estimated for checks of that kind."
        )
    if not traffic.compared or not traffic.varies:
        return (
            "The smallest gap that could page is not estimated, since the sample has nothing to "
            "compare."
        )
    can_page = traffic.pages(traffic.compared, 1, np.inf)
    too_small = [traffic.name(group) for group in np.compress(~can_page, traffic.compared)]
    if not can_page.any():
        return (
            f"No gap could page, since even the {traffic.windows[-1].name} window holds too few "
            "predictions. Add a longer one to `windows`."
        )
    group = traffic.compared[can_page.argmax()]
    harm = HARMS[traffic.pages([group], HARMS, np.inf).argmax()]
    sentence = (
        f"For a group as large as {traffic.name(group)}, the smallest gap that could page is "
        f"{traffic.describe(harm)}. It would page {traffic.time_to_page(group, harm)}."
    )
    if 0 < 2 * harm <= 1:
        level, wait = traffic.level(2 * harm), traffic.time_to_page(group, 2 * harm)
        sentence += f" At {level}, the page would come {wait}."
    never = f" Too small ever to page: {first_few(too_small, 5)}." if too_small else ""
    return sentence + never


class ImaginedTraffic:
    """Steady traffic in which every group is treated as the sample's reference is, but for one."""

    def __init__(self, model: Model, sample: Counts, attribute: str, per_day: float) -> None:
        # The pool stands in for the pool adjusted for a legitimate segment, which pages for it.
        segments = {name: segment.but(legitimate=False) for name, segment in model.segments.items()}
        self._model = model.but(segments=segments) if segments else model
        self._attribute, self._per_day, self._now = attribute, per_day, int(sample.times[0])
        self._is_slow = bool(model.long_windows) and per_day * slow.DAYS < slow.SLOW_UNDER
        self.windows = model.windows + (model.long_windows if self._is_slow else ())
        self._sample = sample.attributes[attribute]
        self._sizes = self._sample.recent[0, 0, 0].sum(axis=-1)
        groups, setting = self._sample.groups, model.reference(attribute)
        paging = [
            check
            for check in model.checks
            if check.covers(attribute) and check.severity == "critical"
            if METRICS[check.metric].rates[0] in RATES_TRIED and not check.baseline
        ]
        of_decisions = [check for check in paging if not METRICS[check.metric].of_amounts]
        self._of_amounts = not of_decisions
        self.checks = [c for c in paging if METRICS[c.metric].of_amounts == self._of_amounts]
        named = [int(i) for i in np.argsort(-self._sizes) if groups[i] not in UNNAMED]
        references = [i for i in named if setting in ("best", "rest", groups[i])]
        self._reference = references[0] if references else 0
        self.compared = [
            group
            for group in (named if references else ())
            if group != self._reference and self._sizes[group]
            if not all(check.excepts(attribute, groups[group]) for check in self.checks)
        ]
        """The positions of the groups that are checked against the reference, the largest first."""

    def name(self, group: int) -> str:
        return quote(self._sample.groups[group])

    @property
    def varies(self) -> bool:
        """Whether the reference has anything that another group could get less of."""
        return bool(self._deviation if self._of_amounts else self._favourable_rate)

    def describe(self, harm: float) -> str:
        """Describe an imagined harm to a group.

        The largest group stands in for the best-treated one, and is not named, since it may be the
        very group that fares worst today.
        """
        unnamed = {"best": "the best-treated group", "rest": "the rest"}
        setting = self._model.reference(self._attribute)
        reference = unnamed.get(setting) or self.name(self._reference)
        if self._of_amounts:
            return f"a mean amount of {self.level(harm)}, against {self.level(0)} for {reference}"
        return f"{self.level(harm)} of the favourable rate of {reference}"

    def level(self, harm: float) -> str:
        """Write a harmed group's mean amount, or its favourable rate over the reference's."""
        if self._of_amounts:
            return f"{float(f'{self._amount(np.array(harm)):.4g}'):,.10g}"
        return f"{100 * (1 - harm):.3g}%"

    def time_to_page(self, group: int, harm: float) -> str:
        """Say how long after it began a harm would page."""
        longest = self.windows[-1].length
        if cadence := self._model.predictions.cadence:
            batches = np.unique(
                np.geomspace(1, np.ceil(longest / cadence), DURATIONS_TRIED).round()
            )
            needed = batches[self.pages([group], harm, batches * (cadence / DAY)).argmax()]
            return "after one batch" if needed == 1 else f"after {needed:,.0f} batches"
        days = np.geomspace(MINUTE / DAY, longest / DAY, DURATIONS_TRIED)
        is_paged = self.pages([group], harm, days) | (days == days[-1])
        return f"after about {about(timedelta(days[is_paged.argmax()]), digits=0)}"

    def pages(self, groups: Sequence[int], harms: Floats | float, days: Floats | float) -> Bools:
        """Return whether each group pages, once its harm has lasted for so many days."""
        harmed, harms, days = np.broadcast_arrays(np.array(groups), harms, days)
        evaluation = evaluate(self._model, self._counts(harmed, harms, days))
        pages = np.zeros(len(harmed), bool)
        for check in self.checks:
            for _, rules in evaluation.compare(check.metric, self._attribute):
                for rule in rules:
                    pages |= Verdicts(rule).pages[np.arange(len(harmed)), 0, :, harmed].any(-1)
        return pages

    def _counts(self, harmed: Floats, harms: Floats, days: Floats) -> Counts:
        """Return the expected counts of each case, side by side on the time axis."""
        cadence = self._model.predictions.cadence
        lengths = [window.length for window in self.windows]
        effects = self._sample.recent_design_effect[0, 0]  # [window or 1, group]
        if cadence:
            batches = np.ceil([length / cadence for length in lengths])
            lengths, effects = [n * cadence for n in batches], np.minimum(effects, batches[:, None])
        window_days = np.array([length / DAY for length in lengths])[:, None]
        is_harmed = harmed[:, None, None] == np.arange(len(self._sizes))
        # [case, slice, window, group]: a harm is diluted in a window that is older than it.
        filled = np.minimum(days[:, None, None] / window_days, 1)
        harm = (is_harmed * harms[:, None, None] * filled)[:, None]
        sizes = np.round(self._per_day * window_days * self._sizes / self._sizes.sum()) + 0 * harm
        rate = 1 if self._of_amounts else self._favourable_rate * (1 - harm)
        favourable = np.round(sizes * rate)
        recent = np.stack([favourable, sizes - favourable], axis=-1).astype(np.int64)
        matured = np.zeros((*recent.shape, LOST + 1), np.int64)
        no_sums = np.zeros(matured.shape)
        measures = {
            name: Measured(recent * mean[..., None], no_sums, no_sums[:, :, 0])
            for name, mean in self._means_of_measures(harm).items()
        }
        ones, times = np.ones(sizes.shape), np.full(len(harmed), self._now)
        group_counts = GroupCounts(
            self._sample.groups, recent, matured, matured[:, :, 0], ones, ones, measures=measures
        )
        overlap = np.zeros((len(harmed), len(lengths)))
        earliest = self._now - 2 * minutes(lengths[-1])
        counts = Counts(
            times=times,
            slices=(POOL,),
            windows=self.windows,
            attributes={self._attribute: group_counts},
            earliest=earliest,
            latest=times[:, None] - minutes(BATCH_ENDS_AFTER),
            overlap=overlap,
            matured_overlap=overlap,
            long_since=earliest if self._is_slow else None,
        )
        return self._with_design_effects(counts, effects)

    def _with_design_effects(self, counts: Counts, by_window: Floats) -> Counts:
        """Apply the sample's design effects, [window or 1, group], unless the settings give any."""
        model, effects = self._model, dict[str, Floats]()
        if model.predictions.subject or model.estimates_repeats:
            shape = len(model.windows), len(self._sizes)
            effects[self._attribute] = np.tile(np.broadcast_to(by_window, shape), (2, 1))
        if self._is_slow:
            effects = {**design_effect.with_long_windows(model, counts, effects, days=())}
        return design_effect.applied(model, counts, effects)

    def _means_of_measures(self, harm: Floats) -> dict[str, Floats]:
        """Return what one prediction adds to each sum, such as that of the weights."""
        means = {
            name: self._total(name) / np.maximum(self._sizes, 1) for name in self._sample.measures
        }
        if self._of_amounts:
            amount, has_amount = self._amount(harm), means["predicted_n"]
            means["predicted"] = has_amount * amount
            means["predicted_squared"] = has_amount * (amount**2 + self._deviation**2)
        return means

    def _total(self, measure: str) -> Floats:
        """[group]: return the sample's sum of a measure."""
        return np.asarray(self._sample.measures[measure].recent[0, 0, 0].sum(axis=-1))

    @property
    def _favourable_rate(self) -> float:
        sums = self._sample.measures.get("weight", self._sample).recent[0, 0, 0, self._reference]
        return float(sums[FAVOURABLE] / sums.sum()) if sums.any() else 0

    def _reference_mean(self, measure: str) -> float:
        amounts = max(self._total("predicted_n")[self._reference], 1)
        return float(self._total(measure)[self._reference] / amounts)

    @property
    def _deviation(self) -> float:
        """The standard deviation of the reference's amounts."""
        variance = (
            self._reference_mean("predicted_squared") - self._reference_mean("predicted") ** 2
        )
        return float(np.sqrt(max(variance, 0)))

    def _amount(self, harm: Floats) -> Floats:
        """Return a group's mean amount under a harm."""
        amount = self._model.predictions.amount
        direction = 1 if amount and amount.favourable == "low" else -1
        return self._reference_mean("predicted") + direction * harm * MAX_SHIFT * self._deviation
