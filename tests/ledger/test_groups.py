from datetime import timedelta

import pytest

from monitor.counts import FAVOURABLE, LOST, UNFAVOURABLE
from monitor.ledger.database import to_minute
from monitor.ledger.windows import Span
from tests.support.events import NOW
from tests.support.ledger import ago, loan, loans, outcome


def feed_values(books, field, values):
    books.feed(predictions=[loan(n, **{field: value}) for n, value in enumerate(values)])


def test_bins_hold_their_lower_edge_and_are_shown_in_order(books_for):
    books = books_for(
        loans(attributes={"age": {"field": "age", "bins": [5, 25, 100]}}, intersections=[])
    )
    feed_values(books, "age", [4.99, 5, "24.9", 25, 100, 120, None, "old", "inf"])
    assert list(books.sizes("age").items()) == [
        ("<5", 1),
        ("5-25", 2),
        ("25-100", 1),
        (">=100", 2),
        ("(missing)", 3),
    ]


def test_values_are_folded_then_merged(books_for):
    sex = {"field": "sex", "merge": {"Women's": ["F", "female"]}}
    books = books_for(loans(attributes={"sex": sex}, intersections=[]))
    feed_values(books, "sex", [" f ", "FEMALE", "women's", "m", "", "NaN"])
    assert books.sizes() == {"women's": 3, "m": 1, "(missing)": 2}


def test_two_intersections_never_share_a_name(books_for):
    books = books_for(loans(attributes={"a": "a", "b": "b"}, intersections=[["a", "b"]]))
    pairs = [("x*y", "z"), ("x", "y*z"), ("x\\", "y*z"), ("x", None), ("'); --", "\0")]
    books.feed(predictions=[loan(n, a=a, b=b) for n, (a, b) in enumerate(pairs)])
    assert books.sizes("a*b") == dict.fromkeys(
        ["x\\*y*z", "x*y\\*z", "x\\\\*y\\*z", "(missing)", "'); --*\0"], 1
    )


def test_a_group_or_version_is_named_only_once_it_is_large_enough(books_for):
    books = books_for(loans(min_group_size=3))
    rare = {"sex": "ada@example.org", "version": "ada"}
    books.feed(predictions=[loan(1), loan(2), loan(3), loan(4, **rare), loan(5, sex="male")])
    assert books.sizes() == {"female": 3, "(other)": 2}
    assert books.counts().versions == ("(all)", "v1")
    books.feed(predictions=[loan(6, sex="male"), loan(7, sex="male")])
    assert books.sizes() == {"female": 3, "male": 3, "(other)": 1}


def test_past_a_hundred_groups_the_smallest_are_pooled(books):
    feed_values(books, "sex", [f"large{n}" for n in range(100)] * 2 + list(range(5000)) + [None])
    sizes = books.sizes()
    assert sizes == {f"large{n}": 2 for n in range(100)} | {"(other)": 5000, "(missing)": 1}
    assert books.counts().attributes["sex"].pooled == 5000


@pytest.mark.parametrize(("favourable", "expected"), [("high", [2, 1]), ("low", [1, 2])])
def test_a_score_at_the_cutoff_is_on_the_high_side(books_for, favourable, expected):
    score = {"field": "p", "favourable": favourable, "cutoff": 0.3}
    books = books_for(loans({"decision": None, "score": score}))
    feed_values(books, "p", [0.29999, 0.3, 0.9])
    assert books.counts().attributes["sex"].recent[0, 0, 0, 0].tolist() == expected


def test_predictions_count_before_any_outcome_has_come(books_for):
    books = books_for(loans({"version": None}))
    books.feed(predictions=[loan(1), loan(2)])
    assert books.sizes() == {"female": 2}


def test_silence_drains_a_window(books):
    books.feed(predictions=[loan(1, NOW.isoformat())])
    assert books.sizes(now=NOW + timedelta(days=3, seconds=-1)) == {"female": 1}
    assert books.sizes(now=NOW + timedelta(days=3)) == {}


def test_predictions_in_a_loss_are_set_apart_even_if_their_outcome_came(books):
    books.feed(
        predictions=[loan(1, ago(hours=5)), loan(2, ago(hours=3))],
        outcomes=[outcome(1), outcome(2, False)],
    )
    loss = Span(to_minute(NOW) - 301, to_minute(NOW) - 240)
    results = books.counts(unobserved=[loss]).attributes["sex"].matured[0, 0, 0, 0, FAVOURABLE]
    assert results[[FAVOURABLE, UNFAVOURABLE, LOST]].tolist() == [0, 1, 1]


def test_overlap_is_a_share_of_ids(books):
    shadowed = [loan(0, version=version) for version in ("v2", "v3")]
    books.feed(predictions=[*map(loan, range(4)), *shadowed])
    assert books.counts().overlap.tolist() == [[0.25]]


def test_outcomes_later_than_delay_count_and_are_noticed(books):
    books.feed(
        predictions=[loan(n, ago(hours=3)) for n in range(3)],
        outcomes=[outcome(0, at=ago(hours=2)), outcome(1, at=ago(hours=1)), outcome(2, at=ago())],
    )
    assert (books.counts().timely_outcomes, books.counts().late_outcomes) == (1, 2)


def test_only_a_different_prediction_supersedes(books):
    books.feed(predictions=[loan(1), loan(1), loan(2), loan(3)])
    books.feed(predictions=[loan(1), loan(2, verdict="deny"), loan(3, ago(hours=9))])
    assert books.state("predictions").superseded == 2
