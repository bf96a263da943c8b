"""Avro data as JSON. This module needs the `registry` extra."""

import json
from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from typing import Any

import fastavro

from monitor.events import connect
from monitor.events.fields import to_json
from monitor.events.registry import Schema
from monitor.events.values import shortest_float32

OURS = "fairmon"
"""The logical type that stands in for all others, so that fastavro's own stay as they are."""
PLAIN = ("int", "long", "float", "bytes", "string", "fixed")
BUILT_IN = {*PLAIN, "null", "boolean", "double", "enum", "array", "map", "record", "error"}
CONNECTS = connect.TIMES | {
    connect.ANY_SCALE: lambda parts: connect.as_decimal(parts["value"], parts["scale"])
}
"""Debezium's types have no `logicalType`, only the name that Connect's converter adds."""


@lru_cache(maxsize=1000)
def reader(schema: Schema) -> Callable[[bytes], bytes | None] | None:
    """From one datum to its JSON, or None. None if the schema cannot be used."""
    named: dict[str, Any] = {}
    try:
        for text in schema.texts:
            # Only a record keeps the schemas that it refers to. One around it adds no bytes.
            field = {"name": OURS, "type": _for_reading(json.loads(text))}
            record = {"type": "record", "name": "_fairmon_datum", "fields": [field]}
            parsed = fastavro.parse_schema(record, named)
    except Exception:  # A schema that another client registered may fail in any way.
        return None

    def read(datum: bytes) -> bytes | None:
        stream = BytesIO(datum)
        try:
            record: Any = fastavro.schemaless_reader(stream, parsed)
            return None if stream.read(1) else to_json(record[OURS])
        except Exception:  # fastavro raises whatever the bad bytes run into, from EOF to overflow.
            return None

    return read


def _for_reading(schema: Any) -> Any:
    """The same encoding, without defaults: they are never read, and fastavro refuses valid ones."""
    if isinstance(schema, list):
        return [_for_reading(each) for each in schema]
    if not isinstance(schema, dict):
        return _for_reading({"type": schema}) if schema == "float" else schema
    kind = schema["type"]
    if not isinstance(kind, str) or kind not in BUILT_IN:
        return _for_reading(kind)
    if (name := schema.get("connect.name")) in CONNECTS and "logicalType" not in schema:
        schema = schema | {"logicalType": OURS, OURS: name}
    elif kind == "float" or (kind in PLAIN and "logicalType" in schema):
        return schema | {"logicalType": OURS, OURS: schema.get("logicalType")}
    if kind in ("record", "error"):
        fields = [{"name": f["name"], "type": _for_reading(f["type"])} for f in schema["fields"]]
        return schema | {"fields": fields}
    return schema | {key: _for_reading(schema[key]) for key in ("items", "values") if key in schema}


def _logical(value: Any, schema: Any, _: Any) -> Any:
    """A value that Python cannot hold spoils only its own field, which may well be unused."""
    if schema["type"] == "float":
        return shortest_float32(value)
    if schema[OURS] in CONNECTS:
        return connect.apply(CONNECTS[schema[OURS]], value)
    read = fastavro.read.LOGICAL_READERS.get(f"{schema['type']}-{schema[OURS]}")
    try:
        # Times, decimals and UUIDs print as they are read elsewhere.
        return str(read(value, schema, None)) if read else value
    except (ArithmeticError, LookupError, TypeError, ValueError):
        # As a bare number, a time out of range would be read as an epoch in a finer unit.
        return f"{schema[OURS]} {value}" if isinstance(value, int) else value


fastavro.read.LOGICAL_READERS.update({f"{kind}-{OURS}": _logical for kind in (*PLAIN, "record")})
