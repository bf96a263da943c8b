from dataclasses import replace

import numpy as np
import pytest

from monitor.counts import POOL, Slice
from monitor.fairness import side_by_side
from monitor.fairness.evaluate import evaluate
from tests.support.counts import cells, counts_of, model_with

ACCEPTED = {"metric": "disparate_impact", "attribute": "sex", "group": "f", "at": 0.6}
ACCEPTED |= {"until": "2026-12-01", "reason": "Under review", "by": "Risk"}
MODEL = model_with(outcomes=True, segments={"region": "region"}, accepted=[ACCEPTED])
SLICES = POOL, Slice(segment="region", value="north"), Slice(segment="region", value="south")


def audit(seed, groups="fm", *, refusals_have_outcomes=True):
    random = np.random.default_rng(seed)

    def group():
        tp, fp, fn, tn = random.integers(400, size=4).tolist()
        return cells(tp, fp, fn, tn) if refusals_have_outcomes else cells(tp, fp, waiting=(0, fn))

    regions = {part.value: {"sex": {name: group() for name in groups}} for part in SLICES[1:]}
    return replace(counts_of(MODEL, versions=regions, audit=True), slices=SLICES)


def told(report):
    rows = report.all_groups, report.all_disparities
    return rows, report.comparisons, report.dormant, report.judged_checks


@pytest.mark.slow
def test_audits_side_by_side_are_judged_as_each_is_alone(monkeypatch):
    monkeypatch.setattr(side_by_side, "MAX_CELLS_AT_ONCE", 12)
    audits = [audit(0), audit(1, "fmx"), audit(2, refusals_have_outcomes=False), audit(3), audit(4)]
    together = dict(side_by_side.evaluate_audits(MODEL, audits, name="loans"))
    alone = [evaluate(MODEL, counts, name="loans").report for counts in audits]
    assert len({report.dormant for report in alone}) > 1
    assert any(row.acceptance for report in alone for row in report.all_disparities)
    assert [told(together[position].report) for position in range(5)] == [*map(told, alone)]
