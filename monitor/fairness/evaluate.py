"""The entry point: from counts to every comparison, its verdicts for the alerts, and the rows."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice
from typing import Self

import numpy as np

from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.counts import NEVER, Counts
from monitor.fairness.checks import Compared, with_rules
from monitor.fairness.comparison import REASONS, comparisons
from monitor.fairness.context import Context
from monitor.fairness.rows import disparity_rows, group_rows
from monitor.fairness.statuses import Judgement, is_shown_as_reference, judge
from monitor.fairness.verdicts import Verdicts
from monitor.metrics import METRICS
from monitor.report import EVERY_ROW, DisparityRow, GroupRow, ModelReport, Reason, Selection

MetricKey = tuple[Context, str, str]
"""A context, an attribute and a metric."""


def evaluate(
    model: Model, counts: Counts, behind: frozenset[StreamName] = frozenset(), *, name: str = ""
) -> "Evaluation":
    """`behind` has the streams that are catching up, and `name` is the model's, for its rows."""
    return Evaluation(name, model, counts, behind)


class Evaluation:
    """A model at one time or many. Nothing is computed until it is asked for."""

    def __init__(
        self, name: str, model: Model, counts: Counts, behind: frozenset[StreamName]
    ) -> None:
        self.name, self.model, self.counts = name, model, counts
        self.contexts = Context.all_of(model, counts, behind)
        self.context = self.contexts[0]
        """The context of the pool and the versions. The others are the segments' and cuts'."""
        self._of_versions = [context for context in self.contexts if not context.segment]
        self._compared: dict[MetricKey, list[Compared]] = {}
        self._judged: dict[MetricKey, list[Judgement]] = {}
        self._keeps_checks = len(counts.times) == 1
        """Only the checks of a single time are asked for again. Others would just hold memory."""

    def compare(
        self, metric: str, attribute: str, context: Context | None = None
    ) -> list[Compared]:
        """Return the comparison of each of the metric's rates.

        Without a context, those are the comparisons among the versions, at each cut.
        """
        if context is None:
            return [
                compared
                for of_versions in self._of_versions
                for compared in self.compare(metric, attribute, of_versions)
            ]
        key = (context, attribute, metric)
        if key in self._compared:
            return self._compared[key]
        compared = [with_rules(comparison) for comparison in comparisons(*key)]
        if self._keeps_checks and self.model.check(metric, attribute):
            self._compared[key] = compared
        return compared

    def judgements(self, keys: Sequence[MetricKey]) -> list[list[Judgement]]:
        """Return, for each key, a judgement of each of the metric's rates at a single time.

        Two threads may judge the same check at once. They get equal results, so that needs no lock.
        """
        judged = self._judged.copy()
        lacking = {
            (context, attribute, metric): self.compare(metric, attribute, context)
            for context, attribute, metric in keys
            if (context, attribute, metric) not in judged
        }
        results = iter(judge([compared for rates in lacking.values() for compared in rates]))
        for key, rates in lacking.items():
            judged[key] = [*islice(results, len(rates))]
            if key in self._compared:
                self._judged[key] = judged[key]
        return [judged[key] for key in keys]

    def keep_only_counts(self) -> None:
        """Free the comparisons, which take several times the counts' memory, and keep no more."""
        self._keeps_checks, self._compared, self._judged = False, {}, {}

    def verdicts(self) -> Iterator[Verdicts]:
        """Yield the verdicts of every rule of the model, in every context."""
        for check in self.model.checks:
            for attribute in filter(check.covers, self.counts.attributes):
                if (check.metric, attribute) not in self._dormant:
                    yield from self._verdicts_of(check.metric, attribute)

    def _verdicts_of(self, metric: str, attribute: str) -> Iterator[Verdicts]:
        """Yield one check's verdicts on the versions, and then those in the segments."""
        of_versions: dict[tuple[str, str, str | None], Verdicts] = {}
        for context in self.contexts:
            for comparison, rules in self.compare(metric, attribute, context):
                for rule in rules:
                    key = comparison.rate.name, rule.direction, context.cut
                    verdicts = Verdicts(rule, of_versions.get(key))
                    of_versions.setdefault(key, verdicts)
                    yield verdicts

    def why_unjudged(self, metric: str, attribute: str) -> Counter[Reason]:
        """Count what kept a check from being judged. It is empty if any time could be judged."""
        if (metric, attribute) in self._dormant:
            return Counter({"no_trials": 1})
        reasons: Counter[Reason] = Counter()
        for comparison, _ in self.compare(metric, attribute):
            if not comparison.judged.any():
                # The longest window of the pool has the most data, so its reason is the real one.
                is_checked = comparison.checked[:, 0, 0].any(0) & comparison.is_named
                codes = comparison.reason[:, 0, -1, is_checked].ravel().tolist()
                reasons.update(REASONS[code] or "no_trials" for code in codes or [0])
        return reasons

    @property
    def report(self) -> ModelReport:
        """The report on an evaluation of a single time."""
        return self.report_on(METRICS)

    def report_on(self, metrics: Collection[str]) -> ModelReport:
        """Return the report with the disparities of these metrics alone."""
        pool = self.context
        return ModelReport(
            name=self.name,
            settings=self.model,
            counts=self.counts,
            rows=_Rows(self, metrics),
            retired=frozenset(compress(self.counts.versions, pool.retired[0])),
            stopped=frozenset(compress(self.counts.versions, pool.stopped[0])),
            covered=self._covered(),
            comparisons=self._number_of_comparisons() if pool.is_audit else None,
            dormant=self._dormant,
            judged_checks=frozenset(self._judged_checks()),
        )

    def rows(self, time: int, metric: str, attribute: str) -> list[DisparityRow]:
        """Return one metric's rows on one attribute, at a position in `counts.times`."""
        if len(self.counts.times) > 1:
            # The other attributes stay, since their counts decide which checks share the budget.
            then = Evaluation(self.name, self.model, self.counts.at(time), self.context.behind)
            return then.rows(0, metric, attribute)
        return [*_Rows(self, [metric]).disparities(Selection(checks=[(metric, attribute)]))]

    def has_rows(self, metric: str, attribute: str) -> bool:
        """Return whether a metric is shown: the usual ones always, and the others where checked."""
        definition = METRICS[metric]
        is_usual = definition.always or definition.of_amounts
        is_checked = self.model.check(metric, attribute) is not None
        is_wanted = is_usual or (is_checked and (metric, attribute) not in self._dormant)
        return is_wanted and all(map(self.model.has, definition.rates))

    @cached_property
    def _dormant(self) -> frozenset[tuple[str, str]]:
        """The metric and attribute of each check that applies at none of the times."""
        return frozenset(
            (check.metric, attribute)
            for check in self.model.checks
            for attribute in filter(check.covers, self.model.parts)
            if not any(context.applies(check, attribute).any() for context in self._of_versions)
        )

    def _judged_checks(self) -> Iterator[tuple[str, str]]:
        """Yield each check that can judge a group of a serving version, by all of its rates."""
        for check in self.model.checks:
            for attribute in filter(check.covers, self.counts.attributes):
                if (check.metric, attribute) not in self._dormant and any(
                    self._can_judge(check.metric, attribute, context)
                    for context in self._of_versions
                ):
                    yield check.metric, attribute

    def _can_judge(self, metric: str, attribute: str, context: Context) -> bool:
        rates = [comparison for comparison, _ in self.compare(metric, attribute, context)]
        judged = [rate.judged & ~is_shown_as_reference(rate) for rate in rates]
        return bool(judged and np.all(judged, axis=0)[~context.retired].any())

    def _number_of_comparisons(self) -> int:
        """Return how many pairs of groups share an audit's chance of a false finding."""
        pairs = {
            (
                comparison.context,
                comparison.attribute,
                METRICS[comparison.metric].cases(comparison.rate),
            ): comparison.pairs_at_parity
            for verdicts in self.verdicts()
            if (comparison := verdicts.comparison).checked.any()
        }
        return sum(int(count.sum()) for count in pairs.values())

    def _covered(self) -> dict[str, float]:
        """Return the share of each window that has passed since the first prediction on record."""
        counts = self.counts
        if self.context.is_audit:
            return {window.name: 1.0 for window in counts.windows}
        watched = 0 if counts.earliest == NEVER else counts.times[0] - counts.earliest + 1
        if counts.long_since is not None:
            watched = min(watched, counts.times[0] - counts.long_since + 1)
        shares = np.clip(watched / self.context.window_minutes, 0, 1).tolist()
        return {window.name: share for window, share in zip(counts.windows, shares, strict=True)}


@dataclass(frozen=True)
class _Rows:
    """The `Rows` of an evaluation of a single time."""

    evaluation: Evaluation
    metrics: Collection[str]
    incomplete: frozenset[str] = frozenset()
    """The windows in which nothing is `ok`."""

    def groups(self, selection: Selection = EVERY_ROW) -> Iterator[GroupRow]:
        for context in self._contexts(selection):
            if context.has_sides and not context.strata:
                yield from group_rows(self.evaluation.name, context, selection)

    def disparities(self, selection: Selection = EVERY_ROW) -> Iterator[DisparityRow]:
        evaluation = self.evaluation
        shown = [
            (attribute, metric)
            for attribute, counts in evaluation.counts.attributes.items()
            for metric in METRICS
            if counts.groups and metric in self.metrics
            if selection.checks is None or (metric, attribute) in selection.checks
            if evaluation.has_rows(metric, attribute)
        ]
        for context in self._contexts(selection):
            judged = [*filter(None, evaluation.judgements([(context, *key) for key in shown]))]
            yield from disparity_rows(evaluation.name, context, judged, selection, self.incomplete)

    def without_passes(self, window: str) -> Self:
        return replace(self, incomplete=self.incomplete | {window})

    def _contexts(self, selection: Selection) -> list[Context]:
        """Return the contexts that have a selected slice, with those of the versions first."""
        contexts = sorted(self.evaluation.contexts, key=lambda context: bool(context.segment))
        is_selected = selection.slices or (lambda _: True)
        return [context for context in contexts if any(map(is_selected, context.slices))]
