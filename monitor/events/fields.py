"""Fields of JSON documents, headers and tables, as text of a bounded size."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic_core
from numpy.typing import NDArray

from monitor.config.values import MAX_BYTES, normalise
from monitor.errors import InputError
from monitor.events.batch import BatchBuilder, Column
from monitor.events.values import query
from monitor.numerals import may_hold
from monitor.sources.base import IN_A_FILE, Rows

MAX_DEPTH = 64
MAX_ROWS = 100_000
MAX_CHARACTERS = 256
TOO_LARGE = (
    f"An event may take at most {MAX_BYTES // 2**20} MB, also once it is converted to JSON. "
    "Send smaller events."
)

STRING = r'"(?:[^"\\]|\\.)*"'
STEP = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
"""How each byte changes the depth of nesting."""

NOT_A_VALUE = "\uffff"
"""Stands for an object, an array or bytes that are not text. Unicode keeps it for such uses."""
OPENS_JSON = r"^[ \t\r\n]*[\[{]"
MAY_HOLD_JSON = r'"[\[{\\ ]'
"""Matches every document that has a string which `OPENS_JSON` matches, and few others."""


class TooLargeError(Exception):
    """An event's few bytes stand for more than an event may hold."""


def to_json(value: object) -> bytes:
    """Serialise a value. `json.dumps` is five times as slow, and would double Avro's cost."""
    return pydantic_core.to_json(value, bytes_mode="hex")


def parse_json(text: str | None) -> Any:
    """Parse a text that DuckDB took for JSON, or return None if Python does not.

    DuckDB also takes a trailing comma, a lower-case nan and a number of 5,000 digits.
    """
    try:
        return json.loads(text) if text else None
    except ValueError:
        return None


def text_column(field: str) -> str:
    """Return the name of the column that holds a field's text while a batch is built."""
    return f"text:{field}"


def read_columns(rows: Rows, fields: Collection[str], optional: Collection[str]) -> BatchBuilder:
    """Start a batch from a table, with a text column for each field.

    An optional field that the table lacks is null. Any other absent field raises `InputError`.
    """
    events = BatchBuilder(pa.table({"offset": rows.numbers}))
    events.fill("partition", IN_A_FILE, pa.int32())
    events.fill("record_ms", IN_A_FILE, pa.int64())
    if rows.places is not None:
        events.update(rows.places)
    events.fill("item", 0, pa.int32())
    events.fill("deleted", False, pa.bool_())
    events.fill("from_table", False, pa.bool_())
    for field in fields:
        if (texts := _read_field(rows, field)) is not None:
            events[text_column(field)] = texts
        elif field in optional:
            events.fill(text_column(field), None, pa.string())
        else:
            raise no_such_column(field, fields, rows)
    return events


def require_any(rows: Rows, fields: Sequence[str]) -> None:
    """Raise `InputError` unless the table has at least one of these fields."""
    if all(_read_field(rows, field) is None for field in fields):
        raise no_such_column(fields[0], fields, rows)


def read_paths(
    documents: Column, paths: Mapping[str, str], extracted: Column | None = None
) -> pa.Table:
    """Return a column of the text at each named path, which may go on into a string of JSON.

    `extracted` has each document's texts at `all_pointers(paths)`, if it has been parsed already.
    """
    columns = _texts(documents, paths, extracted)
    incomplete = {name: path for name, path in paths.items() if columns[name].null_count}
    for inner, rests in held_in_strings(documents, incomplete):
        for name, texts in _texts(inner, rests).items():
            columns[name] = pc.coalesce(columns[name], texts)
    return pa.table(columns)


def json_at(documents: Column, path: str) -> Column:
    """Return the JSON at a path in each document, whatever its kind."""
    # One parse a query: DuckDB keeps each parse until the query ends, and events can be huge.
    sql = "SELECT json_extract(document, $paths) FROM events"
    extracted = query(sql, pa.table({"document": documents}), paths=pointers(path))[0]
    values = (pc.list_element(extracted, index) for index in range(len(pointers(path))))
    return pc.coalesce(*values).cast(pa.string())


def read_header(headers: Column, name: str) -> Column:
    """Return the bytes of each record's last header of this name."""
    return query(
        "SELECT list_filter(headers, lambda header: header.name = $name)[-1].value FROM events",
        pa.table({"headers": headers}),
        name=name,
    )[0]


def has_header(headers: Column, prefix: str) -> Column:
    """Return whether each record has a header whose name starts with `prefix`."""
    has_match = np.zeros(len(headers), bool)
    matching = pc.starts_with(pc.struct_field(pc.list_flatten(headers), "name"), prefix)
    if pc.any(matching).as_py():
        has_match[np.asarray(pc.list_parent_indices(headers).filter(matching))] = True
    return pa.array(has_match)


def as_text(values: Column) -> Column:
    """Decode bytes as UTF-8. Bytes that are not text become `NOT_A_VALUE`."""
    return query(
        f"""SELECT if(encode(text) <> value, '{NOT_A_VALUE}', text)
        FROM (SELECT value, decode(value, 'ignore') AS text FROM events)""",
        pa.table({"value": values}),
    )[0]


def reject_large(events: BatchBuilder) -> None:
    size = pc.max_element_wise(*(pc.binary_length(events[part]) for part in ("document", "key")))
    events.reject(pc.greater(size, MAX_BYTES), "too_large", TOO_LARGE)


def reject_deep(events: BatchBuilder) -> None:
    advice = f"An event may nest at most {MAX_DEPTH} deep. Send flatter events."
    events.reject(too_deep(events["document"]), "too_deep", advice)


def too_deep(documents: pa.ChunkedArray) -> Column:
    """Return whether each document nests deeper than `MAX_DEPTH`."""
    # Few events have enough opening brackets to need their depth measured.
    opening = [_opening_brackets(chunk) for chunk in documents.chunks if len(chunk)]
    suspect = pa.chunked_array([brackets > MAX_DEPTH for brackets in opening], pa.bool_())
    suspect = pc.and_(suspect, documents.is_valid())
    if not pc.any(suspect).as_py():
        return suspect
    outlines = pc.replace_substring_regex(documents.filter(suspect), STRING, "")
    deep = np.array(suspect)
    deep[deep] = [_depth(outline) > MAX_DEPTH for outline in outlines.to_pylist()]
    return pa.array(deep)


def reject_long(events: BatchBuilder, column: str, field: str) -> None:
    """Reject the events whose text in `column` has over `MAX_CHARACTERS` characters."""
    if (pc.max(pc.binary_length(events[column])).as_py() or 0) <= MAX_CHARACTERS:
        return
    events.reject(
        pc.greater(pc.utf8_length(events[column]), MAX_CHARACTERS),
        "value_too_long",
        f"`{field}` may hold at most {MAX_CHARACTERS} characters. Is it the right field?",
    )


def _opening_brackets(documents: pa.BinaryArray) -> NDArray[np.intp]:
    """Count the `[` and `{` in each document, in one pass over Arrow's buffer."""
    _, offsets, data = documents.buffers()
    edges = np.frombuffer(offsets, np.int32)[documents.offset :][: len(documents) + 1]
    text = np.frombuffer(data, np.uint8)[edges[0] : edges[-1]]
    # `[` and `{` differ in one bit.
    places = np.flatnonzero(text | 0x20 == ord("{"))
    return np.diff(np.searchsorted(places, np.asarray(edges - edges[0])))


def _depth(outline: bytes) -> int:
    """Return how deep a document nests, given the document without its strings."""
    steps = STEP[np.frombuffer(outline, np.uint8)]
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def pointers(path: str) -> list[str]:
    """Return a path's JSON pointers: as one key, then as dotted steps. "" is the whole."""
    if not path:
        return [""]
    return list(dict.fromkeys([_one_key(path), _stepwise(path)]))


def all_pointers(paths: Mapping[str, str]) -> list[str]:
    """Return the distinct JSON pointers of some named paths."""
    return list(dict.fromkeys(pointer for path in paths.values() for pointer in pointers(path)))


def _one_key(path: str) -> str:
    return "/" + path.replace("~", "~0").replace("/", "~1")


def _stepwise(path: str) -> str:
    return _one_key(path).replace(".", "/")


def cuts(path: str) -> list[tuple[str, str]]:
    """Return each way to split a path at a dot: where a string may be, and the path inside it."""
    return [(path[:at], path[at + 1 :]) for at, character in enumerate(path) if character == "."]


def held_in_strings(
    documents: Column, paths: Mapping[str, str]
) -> Iterator[tuple[Column, dict[str, str]]]:
    """Yield the JSON documents that strings along these paths hold, with the paths left to read."""
    rests: dict[str, dict[str, str]] = {}
    for name, path in paths.items():
        for start, rest in cuts(path):
            rests.setdefault(_stepwise(start), {})[name] = rest
    if not rests:
        return
    may_hold_json = pc.match_substring_regex(documents, MAY_HOLD_JSON)
    if not pc.any(may_hold_json).as_py():
        return
    documents = pc.if_else(may_hold_json, documents, None)
    kinds = _at_each("json_type", documents, list(rests))
    strings = {pointer: pc.equal(kind, "VARCHAR") for pointer, kind in kinds.items()}
    if holders := [pointer for pointer in rests if pc.any(strings[pointer]).as_py()]:
        for pointer, texts in _at_each("json_extract_string", documents, holders).items():
            inner = as_documents(pc.if_else(strings[pointer], texts, None))
            yield inner, rests[pointer]
            yield from held_in_strings(inner, rests[pointer])


def as_documents(texts: Column) -> Column:
    """Keep each text that is one JSON object or array within an event's limits. Others are null."""
    opens = pc.match_substring_regex(texts, OPENS_JSON)
    fits = pc.less_equal(pc.binary_length(texts), MAX_BYTES)
    table = pa.table({"document": pc.if_else(pc.and_(opens, fits), texts, None)})
    documents = query("SELECT if(json_valid(document), document, NULL) FROM events", table)[0]
    return pc.if_else(too_deep(documents.cast(pa.binary())), None, documents)


def _texts(
    documents: Column, paths: Mapping[str, str], extracted: Column | None = None
) -> dict[str, Column]:
    """Return the text at each named path, or `NOT_A_VALUE` for an object or an array."""
    wanted = all_pointers(paths)
    by_pointer = (
        _at_each("json_extract_string", documents, wanted)
        if extracted is None
        else _by_pointer(extracted, wanted)
    )
    bracketed = [
        pointer
        for pointer, texts in by_pointer.items()
        if may_hold(texts, "{[")
        and pc.any(pc.or_(pc.starts_with(texts, "{"), pc.starts_with(texts, "["))).as_py()
    ]
    if bracketed:
        # A string may start with a bracket too. Only to tell the two apart is a parse repeated.
        for pointer, kinds in _at_each("json_type", documents, bracketed).items():
            nested = pc.is_in(kinds, pa.array(["OBJECT", "ARRAY"]))
            by_pointer[pointer] = pc.if_else(nested, NOT_A_VALUE, by_pointer[pointer])
    return {
        name: pc.coalesce(*(by_pointer[pointer] for pointer in pointers(path)))
        for name, path in paths.items()
    }


def _at_each(function: str, documents: Column, wanted: list[str]) -> dict[str, Column]:
    """Apply a JSON function at every pointer, in one parse of each document."""
    sql = f"SELECT {function}(document, $wanted) FROM events"
    return _by_pointer(query(sql, pa.table({"document": documents}), wanted=wanted)[0], wanted)


def _by_pointer(lists: Column, wanted: list[str]) -> dict[str, Column]:
    return {pointer: pc.list_element(lists, index) for index, pointer in enumerate(wanted)}


def _read_field(rows: Rows, field: str) -> Column | None:
    """Return the field's column, or else its path in the JSON that a column holds, or None."""
    if (texts := find_column(rows, field)) is not None:
        return texts
    for name, path in reversed(cuts(field)):
        if (texts := find_column(rows, name)) is not None:
            filled = texts.filter(pc.not_equal(texts, ""))
            if not len(filled) or pc.any(pc.match_substring_regex(filled, OPENS_JSON)).as_py():
                return read_paths(as_documents(texts), {field: path})[field]
    return None


def find_column(rows: Rows, field: str) -> Column | None:
    """Return the column whose header is `field`, or None.

    Failing an exact match, a header may differ in case or outer spaces. Several matches that differ
    in their cells raise `InputError`.
    """
    headers = rows.table.column_names
    exact = [index for index, header in enumerate(headers) if header == field]
    matches = exact or [
        index for index, header in enumerate(headers) if normalise(header) == normalise(field)
    ]
    if not all(rows.table[index].equals(rows.table[matches[0]]) for index in matches[1:]):
        names = " and ".join(repr(headers[index]) for index in matches)
        raise InputError(
            f"{rows.origin}: {field!r} could be the columns {names}. Rename one of them."
        )
    return rows.table[matches[0]].cast(pa.string()) if matches else None


def no_such_column(field: str, fields: Collection[str], rows: Rows) -> InputError:
    """Return the error for an absent column, which names the nearest header."""
    by_normalised = {normalise(header): header for header in rows.table.column_names}
    nearest = get_close_matches(normalise(field), by_normalised, n=1, cutoff=0)
    hint = f" The nearest is {by_normalised[nearest[0]]!r}." if nearest else ""
    message = f"{rows.origin} has no column {field!r}.{hint} Correct the name or the header."
    if any(map(str.isdecimal, by_normalised)) or not by_normalised.keys() & map(normalise, fields):
        message += " For a file without a header, name its columns in `files.columns`."
    return InputError(message)
