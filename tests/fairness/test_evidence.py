import math

import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.stats.proportion import confint_proportions_2indep

from monitor.fairness.evidence import Proportion, critical_value, evidence, mirror
from monitor.fairness.intervals import fixed_sample_upper, sequential_upper

HOUR, DAY = 60, 1440
# scale, groups, window, group, reference, z, r, interval, verdict
WORKED = [
    ("ratio", 2, HOUR, (300, 1000), (500, 1000), 4.873, 5.063, (0.447, 0.792), "page"),
    ("ratio", 6, DAY, (850, 2500), (12750, 25500), 4.656, 5.973, (0.592, 0.773), "page"),
    ("ratio", 6, DAY, (885, 2500), (12750, 25500), 4.656, 4.562, (0.619, 0.802), 3.383),
    ("ratio", 6, HOUR, (50, 1000), (3, 3), 5.323, 3.326, (0.021, 25.626), None),
    ("ratio", 6, HOUR, (0, 30), (500, 1000), 5.323, 5.057, (0, 0.858), None),
    ("ratio", 6, HOUR, (0, 40), (500, 1000), 5.323, 5.932, (0, 0.684), "page"),
    ("ratio", 6, 5, (0, 20), (0, 50), 5.786, -1.195, (0, math.inf), None),
    ("ratio", 30, 30 * DAY, (39000, 100000), (500000, 10**6), 4.615, 6.256, (0.765, 0.795), "page"),
    ("difference", 6, DAY, (450, 750), (6120, 7650), 4.656, 5.562, (-0.288, -0.116), "page"),
    ("difference", 2, 7 * DAY, (5, 10), (200, 200), 3.579, 2.812, (-0.944, -0.053), 2.025),
]
LIMITS = {"ratio": 0.8, "difference": -0.1}


def sample(hits, trials):
    return Proportion(np.atleast_1d(hits).astype(float), np.atleast_1d(trials).astype(float))


def random_pairs(count, most):
    random = np.random.default_rng(3)
    trials = random.integers(2, most, (count, 2))
    return np.stack([random.integers(0, trials + 1), trials], -1).tolist()


@pytest.mark.parametrize("example", WORKED, ids=lambda e: f"{e[3]} against {e[4]}")
def test_worked_example(example):
    scale, groups, window, group, reference, z, r, interval, verdict = example
    group, reference, pairs = sample(*group), sample(*reference), groups**2 // 4
    found_z = critical_value(np.array([window]), 365 * DAY, 9 * pairs)
    found_r = evidence(scale, group, reference, LIMITS[scale])
    upper = sequential_upper(scale, group, reference, found_z)
    lower = mirror(scale, sequential_upper(scale, reference, group, found_z))
    assert [*found_z, *found_r, *lower, *upper] == pytest.approx([z, r, *interval], abs=0.001)
    assert (found_r >= found_z) == (verdict == "page")
    if isinstance(verdict, float):
        assert critical_value(window, 7 * DAY, 4 * pairs) == pytest.approx(verdict, abs=0.001)


@pytest.mark.parametrize(
    ("scale", "limit"), [("ratio", 0.8), ("ratio", 1.25), ("difference", -0.1), ("difference", 0.1)]
)
def test_evidence_is_the_likelihood_ratio_that_an_optimiser_finds(scale, limit):
    for (k1, n1), (k0, n0) in random_pairs(40, 300):
        a, b = min(k1 + 0.5, n1), max(k0 - 0.5, 0)

        def surprise(low, high, a=a, b=b, n1=n1, n0=n0):
            return n1 * stats.entropy([a, n1 - a], [low, 1 - low]) + n0 * stats.entropy(
                [b, n0 - b], [high, 1 - high]
            )

        if scale == "ratio":
            bounds, tied = (0, min(1, 1 / limit)), lambda q: surprise(limit * q, q)
        else:
            bounds, tied = (max(0, -limit), min(1, 1 - limit)), lambda q: surprise(q + limit, q)
        least = optimize.minimize_scalar(tied, bounds=bounds, options={"xatol": 1e-10}).fun
        [found] = evidence(scale, sample(k1, n1), sample(k0, n0), limit)
        assert abs(found) == pytest.approx(math.sqrt(2 * least), abs=2e-3)


@pytest.mark.parametrize("trials", [(30, 30), (30, 1000), (1000, 3), (200, 200)])
@pytest.mark.parametrize("rate", [0.05, 0.5, 0.97])
def test_chance_evidence_on_the_threshold_is_no_likelier_than_its_normal_tail(trials, rate):
    low, high = np.meshgrid(np.arange(trials[0] + 1), np.arange(trials[1] + 1))
    chance = stats.binom.pmf(low, trials[0], 0.8 * rate) * stats.binom.pmf(high, trials[1], rate)
    found = evidence("ratio", sample(low, trials[0]), sample(high, trials[1]), 0.8)
    assert chance[found >= 4.5].sum() <= stats.norm.sf(4.5)


@pytest.mark.parametrize(
    ("scale", "compare", "method"), [("ratio", "ratio", "score"), ("difference", "diff", "newcomb")]
)
def test_plain_intervals_agree_with_statsmodels(scale, compare, method):
    for group, reference in random_pairs(40, 2000):
        expected = confint_proportions_2indep(*group, *reference, compare=compare, method=method)
        upper = fixed_sample_upper(scale, sample(*group), sample(*reference))
        lower = mirror(scale, fixed_sample_upper(scale, sample(*reference), sample(*group)))
        assert [*lower, *upper] == pytest.approx(expected, rel=1e-6)
