from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from monitor.errors import ConfigError
from monitor.ledger.config_change import plan
from monitor.ledger.ledger import Ledger
from monitor.ledger.stored_schema import StoredSchema
from monitor.sources.base import StreamKey
from tests.support.events import NOW, records
from tests.support.ledger import loan, loans, nonzero, outcome

pytestmark = pytest.mark.slow

AGE = {"field": "age", "bins": [40]}
DELETING = {
    "outcomes.delay": loans(outcomes={"delay": "30m"}),
    "windows": loans(windows=["2d"]),
    "attributes.age": loans(attributes={"sex": "sex"}, intersections=[]),
    "attributes.sex": loans(attributes={"sex": "gender", "age": AGE}),
    "predictions.id": loans({"id": "other"}),
    "predictions.time": loans({"time": None}),
    "predictions.version": loans({"version": None}),
    "outcomes.where": loans(outcomes={"where": {"kind": "loan"}}),
    "sample": loans(sample=0.5),
}


@pytest.fixture
def books(books_for):
    books = books_for(loans({"score": {"field": "p", "favourable": "high"}}))
    verdicts = {1: ("approve", 0.9), 2: ("deny", 0.4), 3: ("refer", 0.6)}
    books.feed(
        predictions=[loan(n, verdict=v, p=p, age=20 * n) for n, (v, p) in verdicts.items()],
        outcomes=[outcome(1)],
    )
    return books


@pytest.mark.parametrize("key", DELETING)
def test_a_change_that_deletes_history_needs_consent(books, key):
    model = books.model
    with pytest.raises(ConfigError, match=rf"(?s)--allow-data-loss.*models\.loans\.{key}: "):
        books.open(DELETING[key])
    books.open(model)
    assert books.sizes() == {"female": 2}

    books.open(DELETING[key], allow_data_loss=True)
    kept = key in ("outcomes.delay", "windows", "attributes.age")
    assert books.sizes() == ({"female": 2} if kept else {})
    books.open(DELETING[key])


def test_a_removed_model_needs_consent(books):
    books.close()
    cards = {"cards": loans({"topic": "cards"})}
    with closing(Ledger(books.path, cards, allow_data_loss=["cards"])) as ledger:
        assert ledger.config_change.removed == ("loans",)
        ledger.save_clocks()
    books.open()
    assert (books.sizes(), books.state("predictions").accepted) == ({"female": 2}, 2)
    books.close()
    Ledger(books.path, cards, allow_data_loss=["loans"]).close()
    books.open(allow_data_loss=True)
    assert (books.sizes(), books.state("predictions").accepted) == ({}, 0)


def test_a_decision_in_neither_list_counts_once_it_is_listed(books):
    sides = {"field": "verdict", "favourable": "approve", "unfavourable": ["deny", "refer"]}
    books.open(loans({"decision": sides}))
    assert books.sizes() == {"female": 3}


def test_new_bins_and_intersections_apply_to_all_history(books):
    attributes = {"sex": "sex", "age": {"field": "age", "bins": [10, 30]}}
    books.open(loans(attributes=attributes, intersections=[["age", "sex"]]))
    assert books.sizes("age*sex") == {"10-30*female": 1, ">=30*female": 1}


def test_a_new_cutoff_applies_to_all_history(books):
    for cutoff, sides in ((0.5, [2, 1]), (0.7, [1, 2])):
        score = {"field": "p", "favourable": "high", "cutoff": cutoff}
        books.open(loans({"decision": None, "score": score}))
        assert books.counts().attributes["sex"].recent[0, 0, 0, 0].tolist() == sides


def test_a_new_attribute_starts_at_the_change(books):
    books.open(loans(attributes={"sex": "sex", "age": AGE, "race": "race"}))
    books.feed(predictions=[loan(4, race="asian"), loan(5)], outcomes=[outcome(2)])
    assert books.sizes("race") == {"asian": 1, "(missing)": 1}
    assert books.sizes() == {"female": 4}


def test_a_field_may_be_renamed_but_not_turned_around_unseen(books):
    books.open(loans(outcomes={"result": {"field": "paid_back", "favourable": True}}))
    assert books.counts().timely_outcomes == 1
    with pytest.raises(ConfigError, match=r"outcomes\.result: It changed"):
        books.open(loans(outcomes={"result": {"field": "defaulted", "favourable": False}}))


def test_deciding_by_a_score_that_was_never_stored_needs_consent(books_for):
    books = books_for(loans())
    score = {"field": "p", "favourable": "high", "cutoff": 0.5}
    with pytest.raises(ConfigError, match=r"predictions\.score: It changed"):
        books.open(loans({"decision": None, "score": score}))


def test_people_are_read_again_for_a_new_attribute(books):
    people = {"people": {"id": "id", "match": "id"}}
    books.open(loans(**people))
    person = records([{"id": 1, "race": "asian"}])
    books.feed(people=person)
    key = StreamKey("loans", "people")
    books.ledger.record({}, {key: books.state("people").but(position="at the end")})
    books.open(loans(attributes={"sex": "sex", "age": AGE, "race": "race"}, **people))
    assert books.state("people").rewind == "again"
    books.feed(people=person)
    assert books.sizes("race") == {"asian": 1}


def test_a_refused_model_is_left_as_it_is_and_stops_alone(books):
    books.close()
    models = {"loans": DELETING["predictions.id"], "cards": loans()}
    with closing(Ledger(books.path, models, allow_data_loss=["cards"])) as ledger:
        assert list(ledger.tables) == ["cards"]
        assert "models.loans.predictions.id: " in ledger.config_change.refusals["loans"]
        ledger.tidy(NOW)
    books.open()
    assert (books.sizes(), books.state("predictions").accepted) == ({"female": 2}, 2)


@pytest.mark.parametrize(
    ("new", "renamed"),
    [
        ({"credit": loans(attributes={"sex": "sex", "age": AGE, "race": "race"})}, ["credit"]),
        ({"credit": loans({"where": {"kind": "credit"}})}, []),
        ({"credit": loans({"topic": "credit"})}, []),
        ({"credit": loans(), "twin": loans()}, []),
    ],
)
def test_a_model_is_taken_for_renamed_only_beyond_doubt(new, renamed):
    assert plan({"loans": StoredSchema.of(loans())}, new, False).renamed == dict.fromkeys(
        renamed, "loans"
    )


def test_predictions_are_read_again_for_a_new_subject(books):
    books.open(loans({"subject": "customer"}))
    assert (books.sizes(), books.state("predictions").rewind) == ({"female": 2}, "again")


def test_a_field_keeps_its_history_while_it_keeps_one_name(books):
    for names in (lambda name: [f"new_{name}", name], lambda name: f"new_{name}"):
        renamed = {"id": names("id"), "time": names("at"), "version": names("version")}
        books.open(loans(renamed, attributes={"sex": names("sex"), "age": AGE}))
        assert (books.sizes(), books.state("predictions").rewind) == ({"female": 2}, None)


@pytest.mark.parametrize(("allowed", "sizes"), [(False, {"female": 2}), (True, {})])
def test_another_topic_keeps_the_history_unless_its_loss_is_asked_for(books, allowed, sizes):
    books.open(loans({"topic": "other"}), allow_data_loss=allowed)
    assert (books.sizes(), books.state("predictions").rewind) == (
        sizes,
        None if allowed else "moved",
    )


CHANGE = {"metric": "disparate_impact_change", "min": 0.9}


@pytest.mark.parametrize("baseline", ["28d", {"version": "v1"}])
def test_removing_a_baseline_that_keeps_predictions_longer_needs_consent(books_for, baseline):
    books = books_for(loans(checks=[CHANGE | {"baseline": baseline}]))
    for checks in ([], [CHANGE | {"baseline": "7d"}]):
        with pytest.raises(ConfigError, match="checks: A `baseline` reached back"):
            books.open(loans(checks=checks))
    books.open(loans(), allow_data_loss=True)


def test_a_shorter_window_is_free_while_predictions_are_kept_as_long(books_for):
    books = books_for(loans())
    books.open(loans(outcomes={"delay": "2d"}, windows=["2d"]))


ADDITIONS = {
    "an attribute": loans(attributes={"sex": "sex", "age": AGE, "race": "rcae"}),
    "a segment": loans(segments={"product": "product"}),
    "an amount": loans({"amount": {"field": "limit", "favourable": "high"}}),
    "a weight": loans({"weight": "w"}),
    "a stream": loans(people={"id": "id", "match": "id"}),
    "a longer window": loans(windows=["3d", "300d"]),
    "a longer delay": loans(outcomes={"delay": "10d"}),
    "a baseline": loans(checks=[CHANGE | {"baseline": "28d"}]),
}


@pytest.mark.parametrize("addition", ADDITIONS)
def test_an_addition_can_be_undone_for_a_week(books, addition):
    books.open(original := loans())
    stored = nonzero(books.counts(), "matured")
    books.open(ADDITIONS[addition])
    books.open(original)
    assert nonzero(books.counts(), "matured") == stored != {}
    assert "A recent change is undone" in " ".join(books.ledger.config_change.effects["loans"])

    books.open(ADDITIONS[addition])
    later = datetime.now(UTC) + timedelta(days=7)
    with time_machine.travel(later), pytest.raises(ConfigError, match="would delete history"):
        books.open(original)


def test_several_additions_can_be_undone_or_mended_but_nothing_older_goes(books):
    people = {"id": "di", "match": "id"}
    books.open(loans(people=people))
    books.feed(people=[{"di": 1, "sex": "male"}])
    books.open(loans(people=people, attributes={"sex": "sex", "age": AGE, "race": "rcae"}))
    mended = {"sex": "sex", "age": AGE, "race": "race"}
    books.open(loans(people=people | {"id": "id"}, attributes=mended))
    assert (books.sizes(), books.stored("people")) == ({"female": 2}, 0)
    with pytest.raises(ConfigError, match=r"attributes\.age: It was removed"):
        books.open(DELETING["attributes.age"])


def test_going_back_to_the_decision_reads_the_predictions_made_meanwhile_again(books):
    original = books.model
    books.open(
        loans({"decision": None, "score": {"field": "p", "favourable": "high", "cutoff": 0.5}})
    )
    books.open(original)
    assert (books.sizes(), books.state("predictions").rewind) == ({"female": 2}, "again")


def test_an_upgrade_is_no_change_that_could_be_undone():
    layout = StoredSchema.of(loans(checks=[CHANGE | {"baseline": "28d"}]))
    released = layout.model_copy(update={"retention": None})
    upgraded = released.followed_by(layout, datetime.now(UTC))
    assert "baseline" in plan({"loans": upgraded}, {"loans": loans()}, False).refusals["loans"]
