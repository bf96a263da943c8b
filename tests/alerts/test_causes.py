import pytest

from monitor.alerts.causes import cause_of, worsening_of
from tests.support.alerts import DAY, HOUR, incident
from tests.support.counts import NOW

SEX = incident("female", cause="sex")
CROSSED = incident("black*female", "white*female", attribute="race*sex", cause="sex")
FIRST = incident("black*female", attribute="race*sex", cause="race*sex")
CASES = {
    "the first": ("sex", ["female"], [], "sex"),
    "another check": ("sex", ["female"], [SEX], "sex"),
    "an intersection of it": ("race*sex", ["asian*female"], [SEX], "sex"),
    "an intersection of others": ("race*sex", ["asian*male"], [SEX], "race*sex"),
    "another attribute": ("age", ["<25"], [SEX, CROSSED], "age"),
    "the intersection's other half": ("race", ["black"], [SEX, CROSSED], "race"),
    "the other half, once the first has ended": ("race", ["black"], [CROSSED], "race"),
    "the first, back again": ("sex", ["female"], [CROSSED], "sex"),
    "a part of what came first": ("sex", ["female"], [FIRST], "race*sex"),
}


@pytest.mark.parametrize(("attribute", "groups", "others", "cause"), CASES.values(), ids=[*CASES])
def test_which_cause_an_incident_joins(attribute, groups, others, cause):
    assert cause_of(attribute, groups, others) == cause


def test_the_incidents_of_a_cause_share_one_step_for_the_worse():
    first = worsening_of(SEX, NOW, [SEX, CROSSED])
    worse = incident("female", cause="sex", worsening=first)
    assert worsening_of(CROSSED, NOW + 5 * HOUR, [worse, CROSSED]) == first
    assert worsening_of(CROSSED, NOW + 2 * DAY, [worse, CROSSED]) > first
    assert worsening_of(worse, NOW + HOUR, [worse, CROSSED]) > first
