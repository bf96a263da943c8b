"""Fields of a table, found by their headers."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.values import fold
from monitor.errors import InputError
from monitor.events.fields import OPENS_JSON, as_documents, cuts, read_paths, text_column
from monitor.events.sieve import Column, Sieve
from monitor.sources.base import IN_A_FILE, Rows


def read_columns(rows: Rows, fields: Collection[str], optional: Collection[str]) -> Sieve:
    """A text column for each field. An optional field that the table lacks is null."""
    events = Sieve(pa.table({"offset": rows.numbers}))
    events.fill("partition", IN_A_FILE, pa.int32())
    events.fill("record_ms", IN_A_FILE, pa.int64())
    events.fill("item", 0, pa.int32())
    events.fill("deleted", False, pa.bool_())
    for field in fields:
        if (texts := _read_field(rows, field)) is not None:
            events[text_column(field)] = texts
        elif field in optional:
            events.fill(text_column(field), None, pa.string())
        else:
            raise no_such_column(field, fields, rows)
    return events


def require_any(rows: Rows, fields: Sequence[str]) -> None:
    if all(_read_field(rows, field) is None for field in fields):
        raise no_such_column(fields[0], fields, rows)


def _read_field(rows: Rows, field: str) -> Column | None:
    """The field's own column, or else its path in the JSON that a column holds."""
    if (texts := find_column(rows, field)) is not None:
        return texts
    for name, path in reversed(cuts(field)):
        if (texts := find_column(rows, name)) is not None:
            filled = texts.filter(pc.not_equal(texts, ""))
            if not len(filled) or pc.any(pc.match_substring_regex(filled, OPENS_JSON)).as_py():
                return read_paths(as_documents(texts), {field: path})[field]
    return None


def find_column(rows: Rows, field: str) -> Column | None:
    """That of the header spelt exactly so, or else differing only in case or outer spaces."""
    headers = rows.table.column_names
    exact = [index for index, header in enumerate(headers) if header == field]
    matches = exact or [i for i, header in enumerate(headers) if fold(header) == fold(field)]
    if not all(rows.table[index].equals(rows.table[matches[0]]) for index in matches[1:]):
        names = " and ".join(repr(headers[index]) for index in matches)
        raise InputError(
            f"{rows.origin}: {field!r} could be the columns {names}. Rename one of them."
        )
    return rows.table[matches[0]].cast(pa.string()) if matches else None


def no_such_column(field: str, fields: Collection[str], rows: Rows) -> InputError:
    by_fold = {fold(header): header for header in rows.table.column_names}
    nearest = get_close_matches(fold(field), by_fold, n=1, cutoff=0)
    hint = f" The nearest is {by_fold[nearest[0]]!r}." if nearest else ""
    message = f"{rows.origin} has no column {field!r}.{hint} Correct the name or the header."
    if any(map(str.isdecimal, by_fold)) or not by_fold.keys() & map(fold, fields):
        message += " For a file without a header, name its columns in `files.columns`."
    return InputError(message)
