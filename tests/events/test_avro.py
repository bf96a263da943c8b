"""Valid Avro that fastavro alone would refuse or misread, in bytes spelled out by hand."""

import json
import struct

import pytest

from monitor.events import avro
from monitor.events.registry import Schema
from tests.support.registry import avro_record

SEVEN_TENTHS = struct.pack("<f", 0.7)
LARGEST_LONG = b"\xfe" + b"\xff" * 8 + b"\x01"
CONNECT = {"type": "float", "connect.default": 0, "connect.name": "p"}


def logical(kind, name, **more):
    return {"type": {"type": kind, "logicalType": name, **more}}


FIELDS = {
    "float with a whole default": ({"type": "float", "default": 0}, SEVEN_TENTHS, 0.7),
    "float with properties": ({"type": CONNECT, "default": 0}, SEVEN_TENTHS, 0.7),
    "optional float": ({"type": [CONNECT, "null"], "default": 1}, b"\0" + SEVEN_TENTHS, 0.7),
    "double with a whole default": ({"type": {"type": "double"}, "default": 0}, bytes(8), 0),
    "floats in an array": (
        {"type": {"type": "array", "items": CONNECT}},
        b"\2" + SEVEN_TENTHS + b"\0",
        [0.7],
    ),
    "the end of time": (
        logical("long", "timestamp-millis"),
        LARGEST_LONG,
        f"timestamp-millis {2**63 - 1}",
    ),
    "the last date": (logical("int", "date"), b"\xfe\xff\xff\xff\x0f", f"date {2**31 - 1}"),
    "a time past midnight": (
        logical("long", "time-micros"),
        LARGEST_LONG,
        f"time-micros {2**63 - 1}",
    ),
    "an empty UUID": (logical("string", "uuid"), b"\0", ""),
    "an id that is no UUID": (logical("string", "uuid"), b"\2a", "a"),
    "a decimal without precision": (logical("bytes", "decimal"), b"\2\7", "07"),
    "an unknown logical type": (logical("long", "money"), b"\2", 1),
}


def read(datum, *schemas):
    return json.loads(avro.reader(Schema("AVRO", tuple(map(json.dumps, schemas))))(datum))


@pytest.mark.parametrize(("field", "datum", "value"), FIELDS.values(), ids=list(FIELDS))
def test_no_valid_field_costs_its_event(field, datum, value):
    schema = avro_record(id="string")
    schema["fields"].append({"name": "x", **field})
    assert read(b"\2a" + datum, schema) == {"id": "a", "x": value}


@pytest.mark.parametrize("second", ["bank.Repaid", {"type": "bank.Repaid"}])
def test_a_schema_may_be_a_union_of_references(second):
    kinds = avro_record("bank.Scored", p="float"), avro_record("bank.Repaid", id="string")
    assert read(b"\0" + SEVEN_TENTHS, *kinds, ["bank.Scored", second]) == {"p": 0.7}
    assert read(b"\2\2a", *kinds, ["bank.Scored", second]) == {"id": "a"}
