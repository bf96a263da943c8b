"""The fields of records as text, wherever in the record each one is."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.streams import People, Stream
from monitor.events.documents import unwrap
from monitor.events.fields import as_text, read_header, read_paths, text_column
from monitor.events.keys import WHOLE_KEY, read_key
from monitor.events.limits import reject_long
from monitor.events.registry import Registry
from monitor.events.rows import split_rows
from monitor.events.sieve import Sieve
from monitor.events.where import keep_matching
from monitor.sources.base import Records

Place = Literal["$key", "$headers", "$event", "$row"]
PLACES: tuple[Place, ...] = ("$key", "$headers", "$event", "$row")


class Location(NamedTuple):
    place: Place
    path: str


def locate(field: str, *, in_rows: bool) -> Location:
    prefix, _, path = field.partition(".")
    for place in PLACES:
        if prefix == place:
            return Location(place if in_rows or place != "$row" else "$event", path)
    return Location("$row" if in_rows else "$event", field)


def read_records(
    records: Records, stream: Stream, fields: Collection[str], registry: Registry | None
) -> Sieve:
    """One row for each event or element of `rows` that `where` admits, with a column per field.

    Where they apply it also gives `key_id`, the id in a deletion's key, and `shares_id`, for rows
    that all carry their event's id.
    """
    locations = {field: locate(field, in_rows=bool(stream.rows)) for field in fields}
    paths = {
        place: {field: at.path for field, at in locations.items() if at.place == place}
        for place in PLACES
    }
    events = unwrap(records, stream, registry, paths["$headers"].values())
    _read_documents(events, paths["$event"])
    for field, name in paths["$headers"].items():
        events[text_column(field)] = as_text(read_header(events["headers"], name))
    for field, path in paths["$key"].items():
        events[text_column(field)] = read_key(events["key"], events["headers"], [path], registry)
    keep_matching(events, stream, locations.keys() - paths["$row"].keys())
    if stream.id:
        _read_deleted_ids(events, stream, locations[stream.id], registry)
    if stream.rows:
        for field in locations.keys() - paths["$row"].keys():
            # Each is about to be copied into every row.
            reject_long(events, text_column(field), field)
        split_rows(events, stream.rows, locate(stream.rows, in_rows=False).path)
        _read_documents(events, paths["$row"])
        keep_matching(events, stream, paths["$row"])
        if stream.id and locations[stream.id].place != "$row":
            events.fill("shares_id", True, pa.bool_())
    else:
        events.fill("item", 0, pa.int32())
    events.discard("document", "key", "headers")
    return events


def _read_documents(events: Sieve, paths: Mapping[str, str]) -> None:
    if paths:
        named = {text_column(field): path for field, path in paths.items()}
        events.update(read_paths(events["document"], named))


def _read_deleted_ids(
    events: Sieve, stream: Stream, at: Location, registry: Registry | None
) -> None:
    """A tombstone has only its key, and a Debezium delete may have little more."""
    if not pc.any(events["deleted"]).as_py():
        return
    paths = [at.path, at.path.rpartition(".")[2]]
    if isinstance(stream, People) and stream.envelope != "debezium":
        # Debezium's keys name their columns, so there another name is another column.
        paths.append(WHOLE_KEY)
    keys = pc.if_else(events["deleted"], events["key"], None)
    events["key_id"] = read_key(keys, events["headers"], paths, registry)
