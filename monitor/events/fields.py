"""Fields of JSON documents and of headers, as text."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from monitor.events.engine import query
from monitor.events.limits import MOST_BYTES, too_deep
from monitor.events.sieve import Column

NOT_A_VALUE = "\uffff"
"""Stands for an object, an array or bytes that are not text. Unicode keeps it for such uses."""
OPENS_JSON = r"^[ \t\r\n]*[\[{]"
MAY_HOLD_JSON = r'"[\[{\\ ]'
"""Found in every document that has a string which `OPENS_JSON` matches, and in few others."""


def text_column(field: str) -> str:
    return f"text:{field}"


def pointers(path: str) -> list[str]:
    """A path's JSON pointers, as one key and then as dotted steps. No path is the whole."""
    if not path:
        return [""]
    return list(dict.fromkeys([_one_key(path), _stepwise(path)]))


def _one_key(path: str) -> str:
    return "/" + path.replace("~", "~0").replace("/", "~1")


def _stepwise(path: str) -> str:
    return _one_key(path).replace(".", "/")


def read_paths(documents: Column, paths: Mapping[str, str]) -> pa.Table:
    """For each name, a column of the text at its path, which may go on into a string of JSON."""
    found = _texts(documents, paths)
    unfound = {name: path for name, path in paths.items() if found[name].null_count}
    for inner, rests in held_in_strings(documents, unfound):
        for name, texts in _texts(inner, rests).items():
            found[name] = pc.coalesce(found[name], texts)
    return pa.table(found)


def cuts(path: str) -> list[tuple[str, str]]:
    """Each way to part a path at a dot: where a string may be, and the rest."""
    return [(path[:at], path[at + 1 :]) for at, character in enumerate(path) if character == "."]


def held_in_strings(
    documents: Column, paths: Mapping[str, str]
) -> Iterator[tuple[Column, dict[str, str]]]:
    """The documents that strings along these paths hold, each with the rest of its paths."""
    rests: dict[str, dict[str, str]] = {}
    for name, path in paths.items():
        for start, rest in cuts(path):
            rests.setdefault(_stepwise(start), {})[name] = rest
    if not rests or not pc.any(may := pc.match_substring_regex(documents, MAY_HOLD_JSON)).as_py():
        return
    documents = pc.if_else(may, documents, None)
    kinds = _at_each("json_type", documents, list(rests))
    strings = {pointer: pc.equal(kind, "VARCHAR") for pointer, kind in kinds.items()}
    if holders := [pointer for pointer in rests if pc.any(strings[pointer]).as_py()]:
        for pointer, texts in _at_each("json_extract_string", documents, holders).items():
            inner = as_documents(pc.if_else(strings[pointer], texts, None))
            yield inner, rests[pointer]
            yield from held_in_strings(inner, rests[pointer])


def as_documents(texts: Column) -> Column:
    """Null where a text is not one whole JSON object or array, within an event's limits."""
    opens = pc.match_substring_regex(texts, OPENS_JSON)
    fits = pc.less_equal(pc.binary_length(texts), MOST_BYTES)
    table = pa.table({"document": pc.if_else(pc.and_(opens, fits), texts, None)})
    documents = query("SELECT if(json_valid(document), document, NULL) FROM events", table)[0]
    return pc.if_else(too_deep(documents.cast(pa.binary())), None, documents)


def _texts(documents: Column, paths: Mapping[str, str]) -> dict[str, Column]:
    wanted = list(dict.fromkeys(each for path in paths.values() for each in pointers(path)))
    found = _at_each("json_extract_string", documents, wanted)
    bracketed = [
        pointer
        for pointer, texts in found.items()
        if pc.any(pc.or_(pc.starts_with(texts, "{"), pc.starts_with(texts, "["))).as_py()
    ]
    if bracketed:
        # A string may start with a bracket too. Only to tell the two apart is a parse repeated.
        for pointer, kinds in _at_each("json_type", documents, bracketed).items():
            nested = pc.is_in(kinds, pa.array(["OBJECT", "ARRAY"]))
            found[pointer] = pc.if_else(nested, NOT_A_VALUE, found[pointer])
    return {
        name: pc.coalesce(*(found[each] for each in pointers(path))) for name, path in paths.items()
    }


def _at_each(function: str, documents: Column, wanted: list[str]) -> dict[str, Column]:
    """Apply a JSON function at every pointer, in one parse of each document."""
    sql = f"SELECT {function}(document, $wanted) FROM events"
    lists = query(sql, pa.table({"document": documents}), wanted=wanted)[0]
    return {pointer: pc.list_element(lists, index) for index, pointer in enumerate(wanted)}


def read_header(headers: Column, name: str) -> Column:
    """The bytes of each record's last header of this name."""
    return query(
        "SELECT list_filter(headers, lambda header: header.name = $name)[-1].value FROM events",
        pa.table({"headers": headers}),
        name=name,
    )[0]


def as_text(values: Column) -> Column:
    return query(
        f"""SELECT if(encode(text) <> value, '{NOT_A_VALUE}', text)
        FROM (SELECT value, decode(value, 'ignore') AS text FROM events)""",
        pa.table({"value": values}),
    )[0]
