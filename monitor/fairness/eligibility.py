"""What holds for a model as a whole at each look: who serves, and what cannot be judged."""

from datetime import timedelta
from functools import cached_property

import numpy as np

from monitor.config.model import Model
from monitor.config.streams import StreamName
from monitor.config.values import minutes
from monitor.counts import NEVER, WHOLE, Counts, Floats, Ints
from monitor.fairness.confusion import Bools, ConfusionMatrix
from monitor.metrics import METRICS

BATCH_ENDS_AFTER = timedelta(minutes=15)
MOST_OVERLAP = 0.05


class EvaluationContext:
    def __init__(self, model: Model, counts: Counts, behind: frozenset[StreamName]) -> None:
        self.model, self.counts, self.behind = model, counts, behind
        self.is_audit = counts.windows == (WHOLE,)
        self.tallies = {
            name: ConfusionMatrix(model, groups, counts.everyone)
            for name, groups in counts.attributes.items()
        }

    @cached_property
    def lengths(self) -> Ints:
        """Each window's minutes."""
        return np.array([minutes(window.length) for window in self.counts.windows])

    @cached_property
    def silence(self) -> Ints:
        """[time, version]: minutes since the newest prediction."""
        return self.counts.times[:, None] - self.counts.latest

    @cached_property
    def retired(self) -> Bools:
        """[time, version]"""
        if self.is_audit or self.catching_up(needs_outcomes=False):
            return np.zeros(self.counts.latest.shape, dtype=bool)
        after = minutes(self.model.retire_after)
        # Measured against the newest prediction rather than the clock, so that a silence of all
        # versions neither retires one nor brings one back.
        outlived = self.silence - self.silence[:, :1] >= after / 2
        retired: Bools = outlived & (self.silence >= after) & (self.counts.latest != NEVER)
        return retired

    @cached_property
    def tests_per_window(self) -> Floats:
        """[time, 1, 1]: the rules, attributes and versions that share the false-page budget."""
        rules = sum(
            len(METRICS[check.metric].rates)
            for check in self.model.checks
            for attribute in self.model.parts
            if check.covers(attribute)
        )
        serving = (~self.retired & (self.counts.latest != NEVER)).sum(1)
        tests: Floats = max(rules, 1.0) * np.maximum(serving, 1.0)[:, None, None]
        return tests

    @cached_property
    def batch_running(self) -> Bools:
        """[time, 1, 1, 1]"""
        in_batches = self.model.predictions.cadence is not None and not self.is_audit
        return in_batches & (self.silence[:, :1, None, None] < minutes(BATCH_ENDS_AFTER))

    def catching_up(self, *, needs_outcomes: bool) -> bool:
        return bool(self.behind if needs_outcomes else self.behind - {"outcomes"})

    def overlapping(self, *, needs_outcomes: bool) -> Bools:
        """[time, version, window, 1]: where the pool would count one decision several times."""
        share = self.counts.matured_overlap if needs_outcomes else self.counts.overlap
        is_pool = np.arange(len(self.counts.versions)) == 0
        overlapping: Bools = (share > MOST_OVERLAP)[:, None, :, None] & is_pool[:, None, None]
        return overlapping
