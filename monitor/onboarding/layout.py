"""How a stream's events are framed: their format, envelope and rows."""

from collections import Counter
from typing import Any

from monitor.config.streams import Stream
from monitor.errors import InputError
from monitor.events.documents import documents, unwrap
from monitor.events.registry import Registry
from monitor.onboarding.fields import Field
from monitor.onboarding.reading import Reading
from monitor.onboarding.roles import is_protected
from monitor.sources.base import Records

ENOUGH = 200


def find_layout(reading: Reading, registry: Registry | None) -> dict[str, Any]:
    """The stream's settings that differ from plain JSON."""
    if not reading.records:
        raise InputError(f"The topic {reading.origin} is empty. Send it some events first.")
    part = max(reading.recent, key=lambda each: len(each.table))
    if not isinstance(part, Records):
        return {}
    records = Records(part.origin, part.table[-ENOUGH:])
    layout = _format(records, registry)
    stream = Stream.model_validate(layout)
    if not (events := documents(records, stream, registry)):
        causes = [each.advice for each in unwrap(records, stream, registry).rejected.values()]
        raise InputError(" ".join([f"No event of {reading.origin} can be read.", *causes]))
    shapes = Counter(_shape(event) for event in events)
    [(shape, _)] = shapes.most_common(1)
    return layout | dict(shape)


def _format(records: Records, registry: Registry | None) -> dict[str, str]:
    framed = unwrap(records, Stream(), None).rejected.get("wrong_format")
    if framed is None or 2 * framed.events < len(records.table.column("value").drop_null()):
        return {}
    if registry is None:
        raise InputError(
            f"The events of {records.origin} name a registered schema. Give --schema-registry URL."
        )
    # A schema's id takes five bytes, and what follows it shows the format.
    is_json = records.table["value"].drop_null()[-1].as_py()[5:7] == b'{"'
    return {"format": "json_schema" if is_json else "avro"}


def _shape(event: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    change = event["payload"] if isinstance(event.get("payload"), dict) else event
    if {"op", "after"} <= change.keys():
        return (("envelope", "debezium"),)
    if "specversion" in event:
        return (("envelope", "cloudevents"),)
    for key, value in event.items():
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict) and any(is_protected(Field(name, [])) for name in first):
            return (("rows", key),)
    return ()
