"""Many rows in one event."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.events.engine import query
from monitor.events.fields import as_documents, held_in_strings, pointers
from monitor.events.limits import MOST_ROWS
from monitor.events.sieve import Column, Sieve


def split_rows(events: Sieve, field: str, path: str) -> None:
    """Each element of the array at `path` becomes a `document`, with its index as `item`."""
    arrays = [_json_at(events["document"], path)]
    for inner, rests in held_in_strings(events["document"], {field: path}):
        arrays.append(_json_at(inner, rests[field]))
    events["document"] = pc.coalesce(*arrays)
    if pc.any(quoted := pc.starts_with(events["document"], '"')).as_py():
        held = as_documents(_select("json_extract_string(document, '$')", events))
        events["document"] = pc.if_else(quoted, pc.ascii_ltrim_whitespace(held), events["document"])
    events["size"] = _select(
        "CASE WHEN document ^@ '[' THEN json_array_length(document) END", events
    )
    events.reject(
        pc.and_not(events["size"].is_null(), events["deleted"]),
        "missing_rows",
        f"`{field}` is absent or not an array. Check `rows`, or tell events apart with `where`.",
    )
    events.reject(
        pc.greater(events["size"], MOST_ROWS),
        "too_many_rows",
        f"`{field}` may hold at most {MOST_ROWS:,} rows. Send smaller events.",
    )
    events.skip(pc.equal(events["size"], 0), "empty")
    # A tombstone goes on as one row.
    rows = _select("json_extract(coalesce(document, '[null]'), '$[*]')", events)
    parents = pc.list_parent_indices(rows).to_numpy()
    events.discard("document", "key", "headers")
    events.table = events.table.take(parents)
    events["document"] = pc.list_flatten(rows).cast(pa.string())
    events["item"] = pa.array(
        np.arange(len(parents)) - np.searchsorted(parents, parents), pa.int32()
    )


def _json_at(documents: Column, path: str) -> Column:
    # One parse a query: DuckDB keeps each until the query ends, and these events can be huge.
    sql = "SELECT json_extract(document, $paths) FROM events"
    found = query(sql, pa.table({"document": documents}), paths=pointers(path))[0]
    values = (pc.list_element(found, index) for index in range(len(pointers(path))))
    return pc.coalesce(*values).cast(pa.string())


def _select(expression: str, events: Sieve) -> Column:
    documents = events.table.select(["document"])
    return query(f"SELECT {expression} FROM events", documents)[0]
