from datetime import datetime

import pytest
from pydantic import ValidationError

from monitor.errors import InputError
from tests.support.broker import Message
from tests.support.events import column, decode, model, prediction, reasons, rows
from tests.support.registry import avro_record
from tests.support.upstreams import captured

CAPTURED = datetime.fromisoformat("2027-01-01T03Z")
AGE = {"age": {"born": "date_of_birth", "bins": [25, 40, 60]}}


def messages(name, *kinds):
    found = [captured(f"debezium-{name}")[kind] for kind in kinds]
    return [
        Message(each["value"], key=each["key"], headers=each["headers"], time=CAPTURED)
        for each in found
    ]


@pytest.mark.parametrize(("envelope", "at"), [("connect", ""), (None, "payload.")])
def test_a_flattened_delete_erases(envelope, at):
    people = {"envelope": envelope, "id": f"{at}customer_id", "match": "id"}
    attributes = {"income": f"{at}income", "age": {"born": f"{at}date_of_birth"}}
    loans = model(people=people, attributes=attributes)
    batch = decode(messages("flattened", "snapshot", "delete"), loans, "people")
    assert [each[:4] for each in column(batch, "id")] == ["5b8a", "7a64"]
    assert column(batch, "erased") == [False, True]
    assert column(batch, "attribute:income") == [str(0x7FEF31 / 100), ""]
    assert column(batch, "attribute:age") == ["19850123", ""]


@pytest.mark.parametrize("envelope", ["connect", None])
def test_a_rewritten_delete_retracts(envelope):
    outcomes = {"envelope": envelope, "id": "application_id", "time": "closed_at"}
    events = messages("flattened-rewrite", "snapshot", "delete")
    assert column(decode(events, model(outcomes=outcomes), "outcomes"), "result") == ["0", None]


def test_an_event_that_only_looks_wrapped_is_left_alone():
    result = {"field": "payload.repaid", "favourable": True}
    events = [{"schema": "v2", "payload": {"id": 1, "repaid": each}} for each in (True, None)]
    batch = decode(events, model(outcomes={"id": "payload.id", "result": result}), "outcomes")
    assert (column(batch, "result"), batch.skipped) == (["1"], {"empty": 1})


def test_logical_types_in_the_envelope():
    result = {"field": "default_flag", "favourable": 0}
    outcomes = {"envelope": "debezium", "id": "loan_no", "result": result, "time": "closed_on"}
    batch = decode(messages("loans", "snapshot"), model(outcomes=outcomes), "outcomes")
    assert (column(batch, "id"), column(batch, "result")) == (["100001"], ["1"])
    assert column(batch, "micros") == [20818 * 86_400 * 10**6]


def test_a_numeric_key_names_the_same_row():
    number = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "0"}}
    schema = {"type": "struct", "fields": [number | {"field": "id"}]}
    event = Message(None, key={"schema": schema, "payload": {"id": "AYah"}})
    batch = decode([event], model(outcomes={"envelope": "connect"}), "outcomes")
    assert column(batch, "id") == ["100001"]


@pytest.mark.parametrize("stream", ["outcomes", "people"])
def test_a_delete_under_a_surrogate_key_names_the_cure(stream):
    settings = {"envelope": "debezium", "id": "application_id"}
    loans = model(outcomes=settings, people=settings | {"match": "id"})
    events = [*messages("surrogate-key-delete", "delete"), Message(None, key={"id": 2000})]
    batch = decode(events, loans, stream)
    assert reasons(batch) == {"unreadable_deletion": 1}
    assert "REPLICA IDENTITY FULL" in batch.rejected["unreadable_deletion"].advice


def test_debeziums_types_in_avro(server, registry):
    day = {"type": "int", "connect.name": "io.debezium.time.Date"}
    number = avro_record("Number", scale="int", value="bytes")
    number["connect.name"] = "io.debezium.data.VariableScaleDecimal"
    write = server.writer(avro_record(id=number, verdict="string", date_of_birth=["null", day]))
    event = write(prediction(id={"scale": 1, "value": b"\x0f"}, date_of_birth=-1))
    batch = decode(
        [event], model(predictions={"format": "avro"}, attributes=AGE), registry=registry
    )
    assert (column(batch, "id"), column(batch, "attribute:age")) == (["1.5"], ["56"])


AGES = {
    "on the birthday": ("2001-03-01", "2026-03-01", "25"),
    "the day before": ("2001-03-01", "2026-02-28T23:59:59", "24"),
    "a leap day": ("2000-02-29", "2025-02-28", "24"),
    "in its own zone": ("2001-03-01T23:30:00-05:00", "2026-03-01", "25"),
    "compact": ("19500101", "2026-03-01", "76"),
    "a bare number": ("1985", "2026-03-01", ""),
    "not yet born": ("2026-03-02", "2026-03-01", ""),
    "a placeholder": ("0001-01-01", "2026-03-01", ""),
}


@pytest.mark.parametrize(("born", "at", "age"), AGES.values(), ids=list(AGES))
def test_a_prediction_keeps_only_the_age(born, at, age):
    event = Message(prediction(date_of_birth=born), time=datetime.fromisoformat(f"{at[:10]}T12Z"))
    assert column(decode([event], model(attributes=AGE)), "attribute:age") == [age]


def test_an_age_needs_the_predictions_time():
    table = rows({"id": ["1"], "verdict": ["deny"], "date_of_birth": ["2000-01-01"]})
    with pytest.raises(InputError, match=r"predictions\.time"):
        decode(table, model(attributes=AGE))


@pytest.mark.parametrize("field", ["date_of_birth", "payload.birthDate", "DOB", "birth_year"])
def test_ages_are_no_bins_for_a_date(field):
    with pytest.raises(ValidationError, match="`born`"):
        model(attributes={"age": {"field": field, "bins": [25, 40, 60]}})
    model(attributes={"cohort": {"field": field, "bins": [1965, 1985]}})
