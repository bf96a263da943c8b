"""Typed cells and columns as the text that a CSV file would hold."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time

import pyarrow as pa
import pyarrow.compute as pc

from monitor.sources.files.stretch import Fields, choose_columns, letters

EXACT_BELOW = 2**53
"""Past this a float no longer tells neighbouring whole numbers apart."""


def cell_text(cell: object) -> str:
    match cell:
        case str():
            return cell
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case float() if math.isnan(cell):
            return ""
        case float() if cell.is_integer() and abs(cell) < EXACT_BELOW:
            return str(int(cell))
        case date() | time():
            return cell.isoformat()
        case bytes():
            return cell.decode(errors="backslashreplace")
        case dict() | list():
            return json.dumps(cell, default=cell_text, skipkeys=True)
        case _:
            return str(cell)


def needed_columns(names: Sequence[str], fields: Fields) -> list[str]:
    """The columns that are a field or hold one; all of them if a field is in none."""
    holders = [
        {name for name in names if letters(name) in _beginnings(field)} for field in fields or ()
    ]
    if not holders or not all(holders):
        return list(names)
    return [name for name in names if any(name in found for found in holders)]


def text_table(columns: Iterable[tuple[str, pa.Array]], fields: Fields) -> pa.Table:
    parts = [part for name, column in columns for part in _text_columns(name, column, fields)]
    chosen = choose_columns([name for name, _ in parts], fields)
    return pa.table([parts[at][1] for at in chosen], names=list(chosen.values()))


def _text_columns(name: str, column: pa.Array, fields: Fields) -> Iterator[tuple[str, pa.Array]]:
    """A column as text, or its parts under dotted names."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        # Arrow cannot decode a dictionary of string views, which Polars's categories are.
        for part, texts in _text_columns(name, column.dictionary, fields):
            yield part, texts.take(column.indices)
    elif pa.types.is_struct(kind):
        for child, values in zip(kind, column.flatten(), strict=True):
            yield from _text_columns(f"{name}.{child.name}", values, fields)
    elif pa.types.is_nested(kind):
        for step in _steps(name, fields):
            yield from _text_columns(f"{name}.{step}", _element(column, step), fields)
    else:
        yield name, _as_text(column)


def _beginnings(field: str) -> set[str]:
    steps = field.split(".")
    return {letters(".".join(steps[: depth + 1])) for depth in range(len(steps))}


def _steps(name: str, fields: Fields) -> list[str]:
    inside = (field[len(name) + 1 :] for field in fields or () if field.startswith(f"{name}."))
    return sorted({path.partition(".")[0] for path in inside})


def _element(column: pa.Array, step: str) -> pa.Array:
    """A map's value or a list's item; null where there is none."""
    if pa.types.is_map(column.type) and pa.types.is_string(column.type.key_type):
        return pc.map_lookup(column, step, "last")
    if pa.types.is_map(column.type) or not step.isdecimal():
        return pa.nulls(len(column))
    index = int(step)
    return pc.list_element(pc.list_slice(column, index, index + 1, 1, True), 0)


def _as_text(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_timestamp(kind):
        # A zoned column holds UTC. One without a zone is left for `time.timezone` to place.
        clock = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
        clock = pc.utf8_replace_slice(clock, 10, 11, "T")
        return pc.binary_join_element_wise(clock, "Z", "") if kind.tz else clock
    if pa.types.is_floating(kind):
        # Arrow would write the id 12345678901 as 1.2345678901e+10.
        wide = column.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), float(EXACT_BELOW)))
        digits = pc.if_else(whole, wide, None).cast(pa.int64()).cast(pa.string())
        return pc.if_else(pc.is_nan(wide), None, pc.coalesce(digits, column.cast(pa.string())))
    if not isinstance(kind, pa.BaseExtensionType):
        try:
            return column.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass  # Such as bytes that are not text: Python spells those.
    return pa.array(map(cell_text, column.to_pylist()), pa.string())
