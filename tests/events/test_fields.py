"""Paths that go on into JSON held in a string, as SageMaker captures requests."""

import json

import pytest

from monitor.errors import InputError
from tests.support.events import column, decode, model, prediction, reasons, rows

CAPTURED = model(attributes={"sex": "input.data.people.0.sex"})
PEOPLE = {"people": [{"sex": "F"}]}
HELD = {
    "not in a string": ({"data": PEOPLE}, "f"),
    "an object": ({"data": json.dumps(PEOPLE)}, "f"),
    "indented": ({"data": "\n" + json.dumps(PEOPLE, indent=1)}, "f"),
    "an array": ({"data": {"people": json.dumps(PEOPLE["people"])}}, "f"),
    "a string in a string": (json.dumps({"data": json.dumps(PEOPLE)}), "f"),
    "beside a NaN": ({"data": json.dumps(PEOPLE | {"income": float("nan")})}, "f"),
    "absent": ({"data": "{}"}, ""),
    "cut off": ({"data": json.dumps(PEOPLE)[:-1]}, ""),
    "no JSON": ({"data": "39,F"}, ""),
    "too deep": ({"data": f'{{"people": [{{"sex": "F"}}], "x": {"[" * 99}{"]" * 99}}}'}, ""),
}


def test_events_and_tables_are_followed_into_strings():
    inputs, expected = map(list, zip(*HELD.values(), strict=True))
    events = [prediction(input=each) for each in inputs]
    cells = [each if isinstance(each, str) else json.dumps(each) for each in inputs]
    table = rows({"id": list(HELD), "verdict": ["deny"] * len(HELD), "Input": cells})
    for source in (events, table):
        assert column(decode(source, CAPTURED), "attribute:sex") == expected


def test_an_object_in_a_string_is_no_value():
    event = prediction(input={"data": json.dumps({"people": [{"sex": {}}]})})
    assert reasons(decode([event], CAPTURED)) == {"invalid_attribute": 1}


def test_a_column_of_plain_text_has_no_paths():
    with pytest.raises(InputError, match=r"no column 'input\.data"):
        decode(rows({"id": ["a"], "verdict": ["deny"], "input": ["text"]}), CAPTURED)


@pytest.mark.parametrize(
    "hold", [lambda rows: json.dumps({"rows": rows}), lambda rows: {"rows": json.dumps(rows)}]
)
def test_rows_may_be_in_a_string(hold):
    event = {"data": hold([prediction(), prediction(id="b")])}
    assert column(decode([event], model(predictions={"rows": "data.rows"})), "id") == ["a", "b"]


def test_a_table_that_seems_to_lack_its_header_names_the_setting():
    with pytest.raises(InputError, match=r"files\.columns"):
        decode(rows({"1": ["2"], "deny": ["deny"], "f": ["m"]}))


def test_percentages_are_shares_in_a_score_and_in_bins_but_not_in_a_name():
    loans = model(
        predictions={"score": {"field": "p", "favourable": "high"}},
        attributes={"name": "p", "binned": {"field": "p", "bins": [0.5]}},
    )
    batch = decode([prediction(p=text) for text in ("73%", " 5.8\u00a0% ", "-.5%", "<5%")], loans)
    assert column(batch, "score") == [0.73, 0.058, -0.005, None]
    assert column(batch, "attribute:binned") == ["73e-2", "5.8e-2", "-.5e-2", "<5%"]
    assert column(batch, "attribute:name")[0] == "73%"
