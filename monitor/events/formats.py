"""Bytes that name a registered schema, as JSON."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.streams import Stream
from monitor.errors import ConfigError
from monitor.events.batch import BatchBuilder, Column
from monitor.events.fields import read_header
from monitor.events.registry import Registry, Schema, SchemaId

PROBLEMS = {
    "missing_schema_id": "The event names no schema, in its first bytes or in a header. "
    "If it is plain JSON, set `format: json`.",
    "unknown_schema": "The registry has no schema with the event's id. "
    "Check that schema_registry.url names the producer's registry.",
    "protobuf": "Protobuf is not supported. Send JSON, JSON Schema or Avro.",
    "invalid_avro": "The event does not fit its Avro schema. Check its producer.",
    "invalid_schema": "The event's Avro schema cannot be parsed. Check it and its references.",
    "wrong_format": "The event is in Avro. Set `format: avro`.",
}


class Frame(NamedTuple):
    schema_id: SchemaId
    payload: bytes


def check_extra(stream: Stream) -> None:
    if stream.format == "avro" and not find_spec("fastavro"):
        raise ConfigError(
            "`format: avro` needs the `registry` extra. Install 'fairness-monitor[registry]'."
        )


def unframe_values(events: BatchBuilder, registry: Registry) -> None:
    headers = read_header(events["headers"], "__value_schema_id")
    results = unframe(events["document"], headers, registry)
    events["document"] = pa.array(
        (r if isinstance(r, bytes) else None for r in results), pa.binary()
    )
    events["problem"] = pa.array((r if isinstance(r, str) else None for r in results), pa.string())
    for reason, advice in PROBLEMS.items():
        events.reject(pc.equal(events["problem"], reason), reason, advice)


def unframe(values: Column, headers: Column, registry: Registry) -> list[bytes | str | None]:
    """Each value as JSON, or else its key in `PROBLEMS`. Null stays None."""
    given = values.to_pylist()
    frames = list(map(frame, given, headers.to_pylist()))
    ids = {each.schema_id for each in frames if each}
    schemas = registry.schemas(ids)
    readers = {each: _reader(schemas.get(each)) for each in ids}
    return [
        readers[each.schema_id](each.payload)
        if each
        else None
        if value is None
        else "missing_schema_id"
        for value, each in zip(given, frames, strict=True)
    ]


def frame(value: bytes | None, header: bytes | None) -> Frame | None:
    """The schema's id is in the header if there is one, or else in front of the value."""
    if value is None:
        return None
    source = header or value
    if source[:1] == b"\0" and len(source) >= 5:
        # Ids are positive, and some registries answer any other with a server error.
        number = int.from_bytes(source[1:5], signed=True)
        return Frame(number, value if header else value[5:]) if number > 0 else None
    if header and header[0] == 1 and len(header) >= 17:
        return Frame(UUID(bytes=header[1:17]), value)
    return None


def _reader(schema: Schema | None) -> Callable[[bytes], bytes | str]:
    """A function from a payload to its JSON, or else to its problem."""
    if schema is None:
        return lambda _: "unknown_schema"
    if schema.kind == "JSON":
        return lambda payload: payload
    if schema.kind != "AVRO":
        return lambda _: "protobuf"
    if not find_spec("fastavro"):
        return lambda _: "wrong_format"
    from monitor.events import avro

    if (parsed := avro.parse(schema)) is None:
        return lambda _: "invalid_schema"
    return lambda payload: avro.to_json(parsed, payload) or "invalid_avro"
