"""Skipping the looks at which nothing can happen changes nothing."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from monitor.alerts import lifecycle
from monitor.alerts.incidents import AlertState, advance, advance_through
from monitor.counts import NEVER, Counts, GroupCounts
from monitor.fairness.eligibility import EvaluationContext
from monitor.report import ModelReport
from tests.support.counts import model_with

STEP, LOOKS = 120, 400
WINDOWS = ["2h", "8h", "24h", "3d"]
FOUR_FIFTHS = {"metric": "disparate_impact", "min": 0.8}
SETTINGS = {
    "best": {},
    "both sides of the rest": {
        "attributes": {"sex": {"field": "sex", "reference": "rest"}},
        "checks": [FOUR_FIFTHS | {"max": 1.25}],
    },
    "on the estimate": {"checks": [FOUR_FIFTHS | {"min": 0.6, "page_on": "estimate", "for": "5h"}]},
}


def eventful_history(model, seed):
    """Two versions and three groups, whose traffic and rates jump now and then."""
    random = np.random.default_rng(seed)

    def spells(values, length, shape):
        changes = (random.random((LOOKS, *shape)) < 1 / length).cumsum(0)
        return np.take_along_axis(random.choice(values, (LOOKS + 1, *shape)), changes, 0)

    traffic = spells([0, 1, 1], 40, (2, 1)) * spells([0, 20, 1000, 1000], 70, (1, 3))
    trials = random.poisson(traffic)
    hits = random.binomial(trials, spells([0.5] * 7 + [0.38, 0.2], 12, (2, 3)))
    steps = np.stack([hits, trials - hits], -1)
    steps = np.concatenate([steps.sum(1, keepdims=True), steps], 1)
    lengths = [window.length // timedelta(minutes=STEP) for window in model.windows]
    totals = np.concatenate([np.zeros_like(steps), steps]).cumsum(0)
    recent = np.stack([totals[LOOKS:] - totals[LOOKS - n : -n] for n in lengths], 2)
    times = np.arange(LOOKS) * STEP
    latest = np.maximum.accumulate(np.where(steps.sum((2, 3)), times[:, None], NEVER))

    def counts(part):
        matured = np.zeros((*recent[part].shape, 4), dtype=np.int64)
        ones, none = np.ones(matured.shape[:4]), np.zeros((len(matured), len(lengths)))
        sex = GroupCounts(("f", "m", "x"), recent[part], matured, matured[:, :, 0], ones, ones)
        versions = ("(all)", "v1", "v2")
        return Counts(
            times[part], versions, model.windows, {"sex": sex}, 0, latest[part], none, none
        )

    return counts


def at_every_look(model, counts):
    state, ended = AlertState(), []
    for look in range(LOOKS):
        report = ModelReport("loans", model, counts(slice(look, look + 1)), (), ())
        now = datetime.fromtimestamp((look * STEP + 1) * 60, UTC)
        state = advance(state, report, now=now, elapsed=timedelta(minutes=STEP))
        ended += state.ended
    return state.alerts, state.incidents, ended


def in_chunks(model, counts, size):
    state, ended, step = AlertState(), [], timedelta(minutes=STEP)
    for start in range(0, LOOKS, size):
        context = EvaluationContext(model, counts(slice(start, start + size)), frozenset())
        state = advance_through(state, "loans", context, step=step, rows=lambda *_: ())
        ended += state.ended
    return state.alerts, state.incidents, ended


def remembered(alerts):
    # When an alert forgets an old resolution depends on the chunks, and changes nothing.
    return {
        key: (alert.open, alert.pending) for key, alert in alerts if alert.open or alert.pending
    }


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=list(SETTINGS))
def test_a_history_in_chunks_equals_stepping_through_every_look(settings):
    model, endings = model_with(windows=WINDOWS, **settings), set()
    for seed in range(4):
        counts = eventful_history(model, seed)
        alerts, incidents, ended = at_every_look(model, counts)
        endings |= {incident.ending for incident in ended}
        for size in (7, 90, LOOKS):
            found = in_chunks(model, counts, size)
            assert remembered(found[0]) == remembered(alerts)
            assert found[1:] == (incidents, ended)
    assert endings >= {"recovered", "retired"}


def test_a_steady_breach_takes_two_steps(monkeypatch):
    model = model_with(windows=WINDOWS)
    counts = eventful_history(model, 0)(slice(None))
    counts.attributes["sex"].recent[:] = [(300, 700), (500, 500), (500, 500)]
    counts = replace(counts, latest=np.tile(counts.times[:, None], 3))
    looks, step = [], lifecycle.step
    monkeypatch.setattr(lifecycle, "step", lambda *a, **k: looks.append(k["look"]) or step(*a, **k))
    _, incidents, _ = in_chunks(model, lambda _: counts, LOOKS)
    assert [incident.groups for incident in incidents] == [("f",)]
    assert set(looks) == {0, LOOKS - 1}


def test_a_muted_window_pages_on_time_although_its_verdict_never_changes():
    model = model_with(windows=WINDOWS)
    counts = eventful_history(model, 0)(slice(None))
    recent = counts.attributes["sex"].recent
    recent[:] = 0
    recent[:, :, -1] = [(300, 700), (500, 500), (500, 500)]
    recent[1, :, 0] = 5000
    counts = replace(counts, latest=np.tile(counts.times[:, None], 3))
    _, [reopened], [cleared] = in_chunks(model, lambda _: counts, LOOKS)
    assert reopened.opened_at - cleared.resolved_at == timedelta(days=3, hours=-2)
