from base64 import b64decode
from datetime import datetime
from functools import cache

import pytest
from confluent_kafka.schema_registry.confluent.types import decimal_pb2
from google.protobuf import descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Type
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.type import date_pb2

from tests.support.broker import Message
from tests.support.events import column, decode, model, reasons
from tests.support.upstreams import captured

PROTOBUF = {"format": "protobuf"}


def test_values_that_are_not_sent_still_count(server, registry):
    sample = captured("protobuf-framing")
    assert b"timestamp.proto" in b64decode(server.register("t", sample["registered"])["schema"])
    data = bytes.fromhex(sample["second_message_hex"])
    good = Message(data, time=datetime.fromisoformat("2027-01-01T03Z"))
    settings = PROTOBUF | {"id": "loan_no", "time": "decided_at"}
    loans = model(predictions=settings, outcomes=settings, attributes={"disabled": "disabled"})
    batch = decode([data[:-1], data[:5], data[:5] + b"\2\x08", good], loans, registry=registry)
    assert reasons(batch) == {"invalid_protobuf": 3}
    read = batch.table.select(["id", "micros", "decision", "attribute:disabled"]).to_pylist()
    assert [tuple(row.values()) for row in read] == [("100000", 1798770000 * 10**6, "deny", "")]
    assert column(decode([good], loans, "outcomes", registry=registry), "result") == ["0"]


@cache
def scored_message():
    """A nested message that refers to a file of its own, to Google's and to Confluent's."""
    pool = descriptor_pool.Default()
    known = [each.DESCRIPTOR.name for each in (date_pb2, decimal_pb2, timestamp_pb2)]
    person = FileDescriptorProto(
        name="person.proto", package="t", syntax="proto3", dependency=known
    )
    fields = person.message_type.add(name="Person").field
    fields.add(name="born", number=1, type_name=".google.type.Date")
    fields.add(name="income", number=2, type_name=".confluent.type.Decimal")
    file = FileDescriptorProto(name="s.proto", package="t", syntax="proto3")
    file.dependency.append(person.name)
    fields = file.message_type.add(name="Outer").nested_type.add(name="Scored").field
    fields.add(name="id", number=1, type=Type.TYPE_INT64)
    fields.add(name="p", number=2, type=Type.TYPE_FLOAT)
    fields.add(name="people", number=3, type_name=".t.Person", label=Type.LABEL_REPEATED)
    for each in (person, file):
        pool.AddSerializedFile(each.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("t.Outer.Scored"))


@pytest.mark.parametrize("in_header", [False, True])
def test_what_confluents_serialiser_writes(server, registry, in_header):
    scored = scored_message()
    person = {
        "born": {"year": 1990, "month": 5, "day": 3},
        "income": {"value": b"\x7b", "scale": 1},
    }
    write = server.writer(scored, kind="PROTOBUF", in_header=in_header)
    event = write(scored(id=2**62 + 1, p=0.7, people=[person]))
    score = {"decision": None, "score": {"field": "p", "favourable": "high", "cutoff": 0.7}}
    attributes = {"age": {"born": "people.0.born"}, "income": "people.0.income"}
    batch = decode(
        [event], model(predictions=PROTOBUF | score, attributes=attributes), registry=registry
    )
    read = batch.table.select(["id", "score", "attribute:age", "attribute:income"]).to_pylist()
    assert [tuple(row.values()) for row in read] == [(str(2**62 + 1), 0.7, "35", "12.3")]


FRAMINGS = {
    "glue_framing": [b"\3\0" + b"\xaa" * 16 + b"{}", b"\3\5" + b"\xaa" * 20],
    "apicurio_framing": [
        b"\0" + (7).to_bytes(8) + b"\2a",
        Message(b"\2a", headers={"apicurio.value.globalId": (7).to_bytes(8)}),
    ],
}


@pytest.mark.parametrize("name", ["json", "avro"])
def test_other_registries_framings_are_named(registry, name):
    events = [event for each in FRAMINGS.values() for event in each]
    batch = decode(events, model(predictions={"format": name}), registry=registry)
    assert reasons(batch) == dict.fromkeys(FRAMINGS, 2)
