import pytest
from scipy import stats

from monitor.investigate.balance import two_sided_p

SIZES = [0, 1e-9, 0.01, 0.5, -1, 1.7, 1.75, 1.96, -3, 8, 30, 1e4]


@pytest.mark.parametrize("freedom", [0.2, 1, 2.5, 29, 1000, 1e5, 3e7])
def test_it_agrees_with_scipy_far_into_the_tail(freedom):
    expected = [2 * stats.t.sf(abs(t), freedom) for t in SIZES]
    found = [two_sided_p(t, freedom) for t in SIZES]
    assert found == pytest.approx(expected, rel=1e-9 if freedom < 1e5 else 1e-6, abs=1e-300)
