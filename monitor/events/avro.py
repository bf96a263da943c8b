"""Avro data as JSON. This module needs the `registry` extra."""

import json
from functools import lru_cache
from io import BytesIO
from typing import Any

import fastavro
import numpy as np

from monitor.events.registry import Schema

OURS = "fairmon"
"""The logical type that stands in for all others, so that fastavro's own stay as they are."""
PLAIN = ("int", "long", "float", "bytes", "string", "fixed")
BUILT_IN = {*PLAIN, "null", "boolean", "double", "enum", "array", "map", "record", "error"}


def to_json(parsed: Any, datum: bytes) -> bytes | None:
    """None if the bytes are not one datum of this schema."""
    reader = BytesIO(datum)
    try:
        record: Any = fastavro.schemaless_reader(reader, parsed)
        return None if reader.read(1) else _encode(record[OURS]).encode()
    except Exception:  # fastavro raises whatever the bad bytes run into, from EOF to overflow.
        return None


@lru_cache(maxsize=1000)
def parse(schema: Schema) -> Any:
    """None if the schema cannot be used."""
    named: dict[str, Any] = {}
    try:
        for text in schema.texts:
            # Only a record keeps the schemas that it refers to. One around it adds no bytes.
            field = {"name": OURS, "type": _for_reading(json.loads(text))}
            record = {"type": "record", "name": "_fairmon_datum", "fields": [field]}
            parsed = fastavro.parse_schema(record, named)
    except Exception:  # As above: a schema that another client registered may fail in any way.
        return None
    return parsed


def _for_reading(schema: Any) -> Any:
    """The same encoding, without defaults: they are never read, and fastavro refuses valid ones."""
    if isinstance(schema, list):
        return [_for_reading(each) for each in schema]
    if not isinstance(schema, dict):
        return _for_reading({"type": schema}) if schema == "float" else schema
    kind = schema["type"]
    if not isinstance(kind, str) or kind not in BUILT_IN:
        return _for_reading(kind)
    if kind == "float" or (kind in PLAIN and "logicalType" in schema):
        return schema | {"logicalType": OURS, OURS: schema.get("logicalType")}
    if kind in ("record", "error"):
        fields = [{"name": f["name"], "type": _for_reading(f["type"])} for f in schema["fields"]]
        return schema | {"fields": fields}
    return schema | {key: _for_reading(schema[key]) for key in ("items", "values") if key in schema}


def _logical(value: Any, schema: Any, _: Any) -> Any:
    """A value that Python cannot hold spoils only its own field, which may well be unused."""
    if schema["type"] == "float":
        # Widened to a double, a 32-bit 0.7 is 0.699999988, and on the wrong side of its cutoff.
        return float(str(np.float32(value)))
    read = fastavro.read.LOGICAL_READERS.get(f"{schema['type']}-{schema[OURS]}")
    try:
        return read(value, schema, None) if read else value
    except (ArithmeticError, LookupError, TypeError, ValueError):
        # As a bare number, a time out of range would be read as an epoch in a finer unit.
        return f"{schema[OURS]} {value}" if isinstance(value, int) else value


def _as_text(value: object) -> str:
    """Times, decimals and UUIDs print as they are read elsewhere."""
    return value.hex() if isinstance(value, bytes) else str(value)


_encode = json.JSONEncoder(default=_as_text, ensure_ascii=False, separators=(",", ":")).encode
fastavro.read.LOGICAL_READERS.update({f"{kind}-{OURS}": _logical for kind in PLAIN})
