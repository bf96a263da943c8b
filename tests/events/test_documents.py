import base64
import json
from datetime import timedelta

import pytest
from pydantic import ValidationError

from tests.support.broker import Message
from tests.support.events import NOW, NOW_MS, column, decode, model, prediction, reasons, records
from tests.support.registry import avro_record

DEBEZIUM = {"envelope": "debezium"}
PEOPLE = {"id": "id", "match": "id"}


def change(op, after=None, before=None, ts_ms=10**12):
    return {"op": op, "before": before, "after": after, "source": {"ts_ms": ts_ms}}


def results(events, **settings):
    batch = decode(events, model(outcomes=DEBEZIUM | settings), "outcomes")
    return list(zip(column(batch, "id"), column(batch, "result"), strict=True)), batch


CHANGES = {
    "an insert": (change("c", {"id": 1, "repaid": True}), "1"),
    "an update": (change("u", {"id": 1, "repaid": False}, {"id": 1, "repaid": True}), "0"),
    "a document as text": (change("r", '{"id": 1, "repaid": true}'), "1"),
    "a wrapper": ({"schema": {}, "payload": change("r", {"id": 1, "repaid": 1})}, "1"),
    "an update to nothing": (change("u", {"id": 1, "repaid": None}), None),
    "a delete": (change("d", before={"id": 1, "repaid": "unlisted"}), None),
    "a delete by its key": (Message(change("d"), key={"id": 1}), None),
    "a delete with a blank old row": (Message(change("d", before={"id": 0}), key={"id": 1}), None),
}


@pytest.mark.parametrize(("event", "result"), CHANGES.values(), ids=list(CHANGES))
def test_debezium_changes(event, result):
    found, batch = results([event])
    assert found == [("1", result)]
    assert (column(batch, "micros"), column(batch, "listed")) == ([10**15], [True])


def test_debezium_events_that_change_nothing():
    events = [change("c", {"id": 1}), None, change("m"), change("t"), {"id": 1}, change("u")]
    found, batch = results([*events, Message(change("d"), key={"another_column": 1})])
    assert found == []
    assert batch.skipped == {"empty": 1, "tombstone": 1, "message": 1}
    assert reasons(batch) == {"truncate": 1, "not_debezium": 2, "unreadable_deletion": 1}


def test_a_change_without_a_time_takes_its_records():
    _, batch = results([change("c", {"id": 1, "repaid": 1}, ts_ms=None)])
    assert column(batch, "micros") == [NOW_MS * 1000]


def test_only_a_delete_known_to_be_anothers_is_skipped():
    before = [{"id": 1, "model": "loans"}, {"id": 2}, {"id": 3, "model": "cards"}]
    found, _ = results([change("d", before=row) for row in before], where={"model": "loans"})
    assert found == [("1", None), ("2", None)]


def test_debezium_in_avro(server, registry):
    row = avro_record("Row", id="long", repaid="boolean")
    source = avro_record("Source", ts_ms="long")
    write = server.writer(
        avro_record(before=["null", row], after=["null", "Row"], source=source, op="string")
    )
    given = {"id": 1, "repaid": True}
    events = [write(change("c", given)), write(change("d", before=given))]
    loans = model(outcomes=DEBEZIUM | {"format": "avro"})
    assert column(decode(events, loans, "outcomes", registry=registry), "result") == ["1", None]


KEYS = ["7", '"7"', " 7.0", {"id": 7}, {"key": "7"}, {"schema": {}, "payload": {"id": 7, "x": 1}}]


@pytest.mark.parametrize("value", [None, "null"])
@pytest.mark.parametrize("field", ["id", "person.id", "$key"])
def test_a_tombstone_erases_whatever_where_and_time_say(field, value):
    loans = model(people=PEOPLE | {"id": field, "where": {"kind": "person"}, "time": "at"})
    keys = KEYS[:-1] if field == "$key" else KEYS
    batch = decode([Message(value, key=key) for key in keys], loans, "people")
    read = batch.table.select(["id", "erased", "attribute:sex", "micros"]).to_pylist()
    erasure = {"id": "7", "erased": True, "attribute:sex": "", "micros": NOW_MS * 1000}
    assert read == [erasure] * len(keys)


def test_a_tombstone_for_nobody_is_reported():
    keys = [None, " ", b"\xff", bytes(7) + b"\1", {"a": 1, "b": 2}, r'"\ud800"']
    batch = decode([Message(None, key=key) for key in keys], model(people=PEOPLE), "people")
    assert reasons(batch) == {"unreadable_deletion": len(keys)}


def test_a_fast_clock_does_not_outlive_an_erasure():
    later = NOW + timedelta(seconds=1)
    events = [{"id": 7, "at": str(NOW + timedelta(hours=2))}, Message(None, key="7", time=later)]
    person, erasure = column(
        decode(events, model(people=PEOPLE | {"time": "at"}), "people"), "micros"
    )
    assert person < erasure


def test_a_person_put_back_beats_the_earlier_tombstone():
    row = {"id": 7, "sex": "f"}
    events = [
        change("d", before=row),
        Message(None, key={"id": 7}),
        change("c", row, ts_ms=10**12 + 1),
    ]
    batch = decode(events, model(people=PEOPLE | DEBEZIUM), "people")
    assert column(batch, "erased") == [True, True, False]
    assert column(batch, "attribute:sex") == ["", "", "f"]
    assert column(batch, "micros") == sorted(column(batch, "micros"))


def test_cloudevents_read_alike_in_every_mode():
    attributes = {"specversion": "1.0", "id": "e1", "time": "2026-05-01T12:00:00Z"}
    headers = {f"ce_{name}": value for name, value in attributes.items()}
    data = prediction(specversion="a field like any other")
    events = [
        Message(data, headers=headers),
        attributes | {"data": data},
        attributes | {"data_base64": base64.b64encode(json.dumps(data).encode()).decode()},
        Message(
            attributes | {"data": data},
            headers={"Content-Type": "application/cloudevents+json; charset=UTF-8", "ce_id": "x"},
        ),
        prediction(),
        attributes | {"data": "text"},
    ]
    settings = {"envelope": "cloudevents", "id": "$headers.ce_id", "time": "$headers.ce_time"}
    batch = decode(events, model(predictions=settings))
    read = batch.table.select(["id", "micros", "decision"]).to_pylist()
    assert read == [{"id": "e1", "micros": 1777636800 * 10**6, "decision": "approve"}] * 4
    assert reasons(batch) == {"not_a_cloudevent": 1, "invalid_json": 1}


def test_each_row_has_its_own_fate():
    loans = model(predictions={"rows": "a.b", "version": "$event.v", "where": {"sex": "f"}})
    mixed = [prediction(id=1), 5, prediction(id=None), prediction(id=2)]
    events = [{"v": 1, "a": {"b": mixed}}, {"a": {"b": []}}, {"a": {"b": "["}}, {}, None]
    batch = decode([*events, {"v": 2, "a.b": [prediction(id=3)]}], loans)
    read = batch.table.select(["id", "offset", "item", "version"]).to_pylist()
    assert [tuple(row.values()) for row in read] == [
        ("1", 0, 0, "1"),
        ("2", 0, 3, "1"),
        ("3", 5, 0, "2"),
    ]
    assert reasons(batch) == {"missing_id": 1, "missing_rows": 2}
    assert batch.skipped == {"where": 1, "empty": 1, "tombstone": 1}


def test_an_event_may_be_the_array_itself():
    loans = model(predictions={"rows": "$event", "id": None})
    batch = decode(records([[prediction()] * 2], partition=-1), loans)
    assert column(batch, "id") == ["0#0", "0#1"]


def test_an_id_outside_the_rows_is_pointed_to():
    batch = decode(
        [{"batch": 1, "r": [prediction()]}], model(predictions={"rows": "r", "id": "batch"})
    )
    assert "`$event.batch`" in batch.rejected["missing_id"].advice


def test_a_tombstone_must_name_one_of_the_rows_that_share_an_id():
    loans = model(people=PEOPLE | {"rows": "r", "id": "$event.id"})
    events = [{"id": 1.0, "r": [{}, {}]}, Message(None, key="1#1"), Message(None, key="1")]
    batch = decode(events, loans, "people")
    assert column(batch, "id") == ["1#0", "1#1", "1#1"]
    assert reasons(batch) == {"missing_row_index": 1}


def test_a_position_in_a_request_is_not_read_from_the_response():
    score = {"field": "1", "favourable": "high", "cutoff": 0.5}
    settings = {"rows": "r", "id": "$event.id", "decision": None, "score": score}
    loans = model(predictions=settings, people=PEOPLE, attributes={"sex": "0"})
    batch = decode([{"id": 1, "r": [[0.2, 0.8]]}], loans)
    assert (column(batch, "score"), column(batch, "attribute:sex")) == ([0.8], [""])


REFUSED = {
    "first axis": {"predictions": {"envelope": "open_inference", "rows": "r"}},
    "is for tensors": {"predictions": {"columns": {"x": ["a"]}}},
    "Remove `rows`": {"outcomes": DEBEZIUM | {"rows": "r"}},
    "needs `rows`": {"outcomes": {"id": "$row"}},
    "names no header": {"outcomes": {"id": "$header.id"}},
}


@pytest.mark.parametrize(("message", "settings"), REFUSED.items())
def test_settings_that_cannot_work_are_refused(message, settings):
    with pytest.raises(ValidationError, match=message):
        model(**settings)
