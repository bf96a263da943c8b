from datetime import timedelta

import pytest

from monitor.health import Gap
from monitor.ledger.completeness import counted_losses, unobserved
from monitor.ledger.database import to_minute
from monitor.ledger.streams import StreamState
from tests.support.events import NOW
from tests.support.ledger import loans


def at(hours):
    return None if hours is None else NOW + timedelta(hours=hours)


def state(gap=None, imported=None, first=None, last=None):
    return StreamState(
        gaps=(Gap("expired", 0, None, at(gap[0]), at(gap[1]), NOW),) if gap else (),
        imported=((at(imported[0]), at(imported[1])),) if imported else (),
        first_record_at=at(first),
        last_record_at=at(last),
    )


PLAIN, ASSUMING = loans(), loans(outcomes={"if_missing": {"result": "favourable"}})
SOON_STALE = loans(outcomes={"if_missing": {"result": "favourable"}, "stale_after": "2h"})
ALL = range(-9, 1)
CASES = {
    "no loss": (PLAIN, state(), []),
    "a gap reaches back by delay": (PLAIN, state((-5, -3)), [-6, -5, -4, -3]),
    "first records gone": (PLAIN, state((None, -7)), [-9, -8, -7]),
    "an import covers them": (PLAIN, state((None, -5), (-8, -4)), [-9]),
    "an import that ends early": (PLAIN, state((None, -3), (-9, -5)), [-5, -4, -3]),
    "an import of other days": (PLAIN, state((-3, -2), (-9, -7)), [-4, -3, -2]),
    "assuming, before the first outcome": (ASSUMING, state(first=-7, last=0), [-9, -8]),
    "assuming, between an import and the topic": (
        ASSUMING,
        state(None, (-9, -6), -3, 0),
        [-6, -5, -4],
    ),
    "assuming, with no outcome yet": (ASSUMING, state(), ALL),
    "assuming, while stale": (ASSUMING, state(first=-99, last=-49), ALL),
    "assuming, up to where it went stale": (SOON_STALE, state(first=-99, last=-4), range(-4, 1)),
    "assuming, from an import alone": (ASSUMING, state(None, (-8, -3)), [-9, -3, -2, -1, 0]),
}


@pytest.mark.parametrize(("model", "outcomes", "hours"), CASES.values(), ids=list(CASES))
def test_which_predictions_are_left_out(model, outcomes, hours):
    spans = unobserved(model, outcomes, NOW)
    lost = [h for h in ALL if any(span.start <= to_minute(at(h)) < span.end for span in spans)]
    assert lost == list(hours)


def lost(records, **changes):
    return StreamState(gaps=(Gap("expired", 0, records, at(-5), at(-3), NOW),), **changes)


YEARLY = loans(outcomes={"delay": "365d"})
LOSSES = {
    "one record": (PLAIN, lost(1), [1], False),
    "many, where leaving them out would blind the checks": (YEARLY, lost(5000), [5000], False),
    "many, in a short stretch": (PLAIN, lost(5000), [], True),
    "records of several outcomes": (loans(outcomes={"rows": "all"}), lost(1), [], True),
    "imported since": (PLAIN, lost(1, imported=((at(-6), at(-2)),)), [], False),
    "declared empty": (loans(outcomes={"complete_until": at(-3)}), lost(None), [], False),
    "after a declaration": (loans(outcomes={"complete_until": at(-4)}), lost(None), [], True),
}


@pytest.mark.parametrize(("model", "outcomes", "counted", "out"), LOSSES.values(), ids=list(LOSSES))
def test_a_loss_is_either_allowed_for_or_left_out(model, outcomes, counted, out):
    assert [loss.records for loss in counted_losses(model, outcomes)] == counted
    assert bool(unobserved(model, outcomes, NOW)) == out
