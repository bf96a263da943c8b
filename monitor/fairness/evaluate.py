"""From counts to an evaluation: every comparison, its paging evidence, and the public rows."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product

import numpy as np

from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.counts import NEVER, Counts
from monitor.fairness.checks import Compared, Verdicts, rules_of
from monitor.fairness.comparison import REASONS
from monitor.fairness.eligibility import EvaluationContext
from monitor.fairness.findings import STATUSES, Findings, numbers
from monitor.fairness.group_rows import from_columns, group_rows
from monitor.fairness.methods import comparisons
from monitor.fairness.probable import by_probable_group
from monitor.fairness.stratified import segment_contexts
from monitor.metrics import METRICS
from monitor.report import DisparityRow, GroupRow, ModelReport, Reason


def evaluate(
    model: Model, counts: Counts, behind: frozenset[StreamName] = frozenset(), *, name: str = ""
) -> "Evaluation":
    """`behind` is the streams that are catching up, and `name` the model's, for its rows."""
    return Evaluation(name, EvaluationContext(model, by_probable_group(model, counts), behind))


class Evaluation:
    """A model at one time or many. Nothing is computed until it is asked for."""

    def __init__(self, name: str, context: EvaluationContext) -> None:
        self.name, self.context = name, context
        self.model, self.counts = context.model, context.counts
        self._compared: dict[tuple[str, str], list[Compared]] = {}

    @cached_property
    def by_segment(self) -> list["Evaluation"]:
        """For each of the model's segments: the pool adjusted for it, and its values."""
        return [Evaluation(self.name, each) for each in segment_contexts(self.context)]

    def compare(self, metric: str, attribute: str) -> list[Compared]:
        """For each of the metric's rates, its comparison and the rules that a check sets on it."""
        if found := self._compared.get((metric, attribute)):
            return found
        each = comparisons(self.context, attribute, metric)
        found = [(comparison, rules_of(comparison)) for comparison in each]
        # Rows are built of a single time only. Those of a long history would just hold memory.
        if len(self.counts.times) == 1:
            self._compared[metric, attribute] = found
        return found

    def verdicts(self) -> Iterator[Verdicts]:
        """Of every rule of the model."""
        for check in self.model.checks:
            for attribute in filter(check.covers, self.counts.attributes):
                for _, rules in self.compare(check.metric, attribute):
                    yield from map(Verdicts, rules)
        for part in self.by_segment:
            yield from part.verdicts()

    def why_unjudged(self, metric: str, attribute: str) -> Counter[Reason]:
        """What kept a check from being judged at all the times; empty if it was at any."""
        reasons: Counter[Reason] = Counter()
        for comparison, _ in self.compare(metric, attribute):
            if not comparison.judged.any():
                # The longest window of the pool has the most data, so its reason is the real one.
                checked = np.broadcast_to(comparison.checked, comparison.reason.shape[1:])[0, 0]
                found = comparison.reason[:, 0, -1, checked].ravel().tolist()
                reasons.update(REASONS[code] or "no_trials" for code in found or [0])
        return reasons

    @cached_property
    def report(self) -> ModelReport:
        """Of a single time. Rows come by version, window, attribute and group."""
        return self.report_on(METRICS)

    def report_on(self, metrics: Collection[str]) -> ModelReport:
        """The report, with the disparities of these metrics alone."""
        retired = zip(self.counts.versions, self.context.retired[0], strict=True)
        return ModelReport(
            name=self.name,
            settings=self.model,
            counts=self.counts,
            groups=tuple(self._group_rows()),
            disparities=tuple(self._disparities(metrics)),
            retired=frozenset(version for version, is_retired in retired if is_retired),
            covered=self._covered(),
            comparisons=self._comparisons() if self.context.is_audit else None,
            segment_groups=tuple(r for part in self.by_segment[1::2] for r in part._group_rows()),
            segment_disparities=tuple(r for p in self.by_segment for r in p._disparities(metrics)),
        )

    def _disparities(self, metrics: Collection[str]) -> list[DisparityRow]:
        model, attributes = self.model, self.counts.attributes
        checked = {check.metric for check in model.checks}
        known = [m for m in METRICS.values() if m.name in metrics and all(map(model.has, m.rates))]
        of_rates = [m.name for m in known if m.always or (m.name in checked and not m.of_amounts)]
        rows = self._disparity_rows(of_rates, attributes)
        optional = [name for name in of_rates if not METRICS[name].always]
        if unasked := {(m, a) for m in optional for a in attributes if not model.check(m, a)}:
            rows = [row for row in rows if (row.metric, row.attribute) not in unasked]
        if not (of_amounts := [m.name for m in known if m.of_amounts]):
            return rows
        more = self._disparity_rows(of_amounts, [a for a in attributes if not model.is_probable(a)])
        order = {tuple(place): n for n, place in enumerate(self._places(attributes))}
        return sorted(
            rows + more, key=lambda r: order[r.version, r.window, r.attribute, r.group, r.segment]
        )

    def _comparisons(self) -> int:
        each = {verdicts.comparison for verdicts in self.verdicts()}
        return sum(int(comparison.pairs.sum()) for comparison in each if comparison.groups)

    def rows(self, time: int, metric: str, attribute: str) -> list[DisparityRow]:
        """One disparity's, at a position in `counts.times`."""
        if len(self.counts.times) > 1:
            then = self.counts.at(time, attribute)
            return evaluate(self.model, then, self.context.behind, name=self.name).rows(
                0, metric, attribute
            )
        if "report" in vars(self):
            built = self.report.all_disparities
            return [row for row in built if row.metric == metric and row.attribute == attribute]
        parts = (self, *self.by_segment)
        return [row for part in parts for row in part._disparity_rows([metric], [attribute])]

    def _disparity_rows(
        self, metrics: Sequence[str], attributes: Iterable[str]
    ) -> list[DisparityRow]:
        places = self._places(attributes)
        compared = [{m: self.compare(m, attribute) for m in metrics} for attribute in attributes]
        metrics = [metric for metric in metrics if all(each[metric] for each in compared)]
        if not len(places) or not metrics:
            return []
        found = Findings([[each[metric] for metric in metrics] for each in compared])
        *names, segments = (np.repeat(place, len(metrics)).tolist() for place in places.T)
        columns = (
            found.reference,
            *map(numbers, (found.value, found.lower, found.upper)),
            np.array(STATUSES, dtype=object)[found.status],
            np.array(REASONS, dtype=object)[found.reason],
            found.rate,
            *(found.hits, found.trials, found.reference_hits, found.reference_trials),
            numbers(found.p_value),
        )
        return from_columns(
            DisparityRow,
            [self.name] * len(segments),
            *names,
            list(metrics) * len(places),
            *(column.ravel()[found.shown].tolist() for column in columns),
            segments,
            found.estimates.ravel()[found.shown].tolist(),
        )

    def _group_rows(self) -> list[GroupRow]:
        return group_rows(self.name, self.context, self._places(self.counts.attributes))

    def _places(self, attributes: Iterable[str]) -> np.ndarray:
        """[row, 5]: each row's version, window, attribute, group and segment."""
        counts = self.counts
        groups = [(name, group) for name in attributes for group in counts.attributes[name].groups]
        places = product(self.context.scopes, counts.windows, groups)
        rows = [(v, window.name, *group, s or None) for (v, s), window, group in places]
        return np.array(rows, dtype=object).reshape(-1, 5)

    def _covered(self) -> dict[str, float]:
        counts = self.counts
        if self.context.is_audit:
            return {window.name: 1.0 for window in counts.windows}
        watched = 0 if counts.earliest == NEVER else counts.times[0] - counts.earliest + 1
        shares = np.clip(watched / self.context.lengths, 0, 1).tolist()
        return {window.name: share for window, share in zip(counts.windows, shares, strict=True)}
