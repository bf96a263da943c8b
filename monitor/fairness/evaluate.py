"""The entry point: from counts to every comparison, its verdicts for the alerts, and the rows."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress, islice, product
from typing import Self

import numpy as np

from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.counts import NEVER, Bools, Counts, Ints
from monitor.fairness.checks import Compared, with_rules
from monitor.fairness.comparison import REASONS, comparisons
from monitor.fairness.context import Context
from monitor.fairness.results import Results
from monitor.fairness.rows import disparity_rows, group_rows
from monitor.fairness.statuses import judge, without_interval
from monitor.fairness.verdicts import Verdicts
from monitor.metrics import METRICS
from monitor.report import EVERY_ROW, DisparityRow, GroupRow, ModelReport, Reason, Selection

MetricKey = tuple[Context, str, str]
"""A context, an attribute and a metric."""
CheckKey = tuple[str, str]
"""A metric and an attribute."""
MAX_CELLS_AT_ONCE = 20_000
"""About how many groups, in all their slices and windows, are judged together. It bounds memory."""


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
        """The checks' comparisons, until their results take their place."""
        self._results: dict[MetricKey, Results] = {}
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
        if kept := self._compared.get(key):
            return kept
        compared = [with_rules(comparison) for comparison in comparisons(*key)]
        if self._keeps_checks and self.model.check(metric, attribute):
            self._compared[key] = compared
        return compared

    def results(
        self, keys: Sequence[MetricKey], *, unchecked_intervals: bool = True
    ) -> list[Results]:
        """Return the results of those keys whose metrics apply in their contexts.

        Two threads may judge the same check at once. They get equal results, so that needs no lock.
        """
        results, lacking, cells = self._results.copy(), {}, 0
        for key in keys:
            context, attribute, metric = key
            if key in results or not (rates := self.compare(metric, attribute, context)):
                continue
            if unchecked_intervals or self.model.check(metric, attribute):
                lacking[key] = rates
                cells += sum(comparison.trials.size for comparison, _ in rates)
            else:
                results[key] = Results.of([*map(without_interval, rates)])
            if cells > MAX_CELLS_AT_ONCE:
                results |= self._judge(lacking)
                lacking, cells = {}, 0
        results |= self._judge(lacking)
        return [results[key] for key in keys if key in results]

    def _judge(self, metrics: Mapping[MetricKey, list[Compared]]) -> dict[MetricKey, Results]:
        """Judge some metrics together. A check's results are kept in place of its comparisons."""
        judgements = iter(judge([compared for rates in metrics.values() for compared in rates]))
        results = {key: Results.of([*islice(judgements, len(metrics[key]))]) for key in metrics}
        for key in metrics:
            if self._compared.pop(key, None):
                self._results[key] = results[key]
        return results

    def one_by_one(self, audits: Sequence[Counts]) -> Iterator["Evaluation"]:
        """Judge the checks at all times together, and yield the evaluation of each of the `audits`.

        Those are the counts at each of these times.
        """
        self._keeps_checks = True
        can_judge, pairs = self._can_judge, self._pairs
        checks = [(attribute, metric) for metric, attribute in can_judge]
        self.results([(context, *check) for context in self.contexts for check in checks])
        for time, counts in enumerate(audits):
            alone, now = evaluate(self.model, counts, name=self.name), slice(time, time + 1)
            alone._applies = {check: when[now] for check, when in self._applies.items()}
            alone._can_judge = {check: when[now] for check, when in can_judge.items()}
            alone._pairs = pairs[now]
            contexts = dict(zip(self.contexts, alone.contexts, strict=True))
            for (context, attribute, metric), results in self._results.items():
                alone._results[contexts[context], attribute, metric] = results.at(time)
            yield alone

    def keep_only_counts(self) -> None:
        """Free the results, which take several times the counts' memory, and keep no more."""
        self._keeps_checks, self._compared, self._results = False, {}, {}

    def verdicts(self) -> Iterator[Verdicts]:
        """Yield the verdicts of every rule of the model, in every context."""
        for metric, attribute in self._awake:
            yield from self._verdicts_of(metric, attribute)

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
            comparisons=int(self._pairs[0]) if pool.is_audit else None,
            dormant=self._dormant,
            judged_checks=frozenset(check for check, when in self._can_judge.items() if when[0]),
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
    def _applies(self) -> dict[CheckKey, Bools]:
        """[time]: when each check applies."""
        return {
            (check.metric, attribute): reduce(
                np.logical_or, [context.applies(check, attribute) for context in self._of_versions]
            )
            for check in self.model.checks
            for attribute in filter(check.covers, self.model.parts)
        }

    @cached_property
    def _dormant(self) -> frozenset[CheckKey]:
        """The checks that apply at none of the times."""
        return frozenset(check for check, when in self._applies.items() if not when.any())

    @property
    def _awake(self) -> list[CheckKey]:
        """The other checks, on the attributes that are counted."""
        counted = (check for check in self._applies if check[1] in self.counts.attributes)
        return [check for check in counted if check not in self._dormant]

    @cached_property
    def _can_judge(self) -> dict[CheckKey, Bools]:
        """[time]: when each check can judge a group of a serving version, by all of its rates."""
        can_judge = {check: np.zeros(len(self.counts.times), bool) for check in self._awake}
        for check, context in product(can_judge, self._of_versions):
            rates = [comparison for comparison, _ in self.compare(*check, context)]
            if judged := [rate.judged & ~rate.is_shown_as_reference for rate in rates]:
                in_slices = reduce(np.logical_and, judged).any((2, 3)) & ~context.retired
                can_judge[check] |= in_slices.any(1) & self._applies[check]
        return can_judge

    @cached_property
    def _pairs(self) -> Ints:
        """[time]: how many pairs of groups share an audit's chance of a false finding."""
        pairs: dict[object, Ints] = {}
        for (metric, attribute), context in product(self._awake, self.contexts):
            for comparison, rules in self.compare(metric, attribute, context):
                if rules:
                    test = context, attribute, METRICS[metric].cases(comparison.rate)
                    applies = comparison.checked.any((1, 2, 3)) & self._applies[metric, attribute]
                    count = comparison.pairs_at_parity.sum((1, 2))
                    pairs[test] = np.where(applies, count, pairs.get(test, 0))
        return sum(pairs.values(), np.zeros(len(self.counts.times), np.int64))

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
            keys, intervals = [(context, *key) for key in shown], selection.unchecked_intervals
            judged = evaluation.results(keys, unchecked_intervals=intervals)
            yield from disparity_rows(evaluation.name, context, judged, selection, self.incomplete)

    def without_passes(self, window: str) -> Self:
        return replace(self, incomplete=self.incomplete | {window})

    def _contexts(self, selection: Selection) -> list[Context]:
        """Return the contexts that have a selected slice, with those of the versions first."""
        contexts = sorted(self.evaluation.contexts, key=lambda context: bool(context.segment))
        is_selected = selection.slices or (lambda _: True)
        return [context for context in contexts if any(map(is_selected, context.slices))]
