"""A part of a table, and how its header is found."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from monitor.config.values import fold
from monitor.errors import InputError

STRETCH_ROWS = 500_000
HEADER_WITHIN = 50
"""How many rows from the top the header may be."""

Fields = Collection[str] | None
"""The fields that the caller will read, or None for all."""


class Stretch(NamedTuple):
    table: pa.Table
    """Text columns. Until they are tidied, two may have one name."""
    numbers: pa.Array
    """Where each row is in the file, from 1."""
    share: float
    """How much of the file has been read."""
    semicolons: bool = False
    """Whether the file comes from a place where 1.234 may be a thousand and more."""


def letters(name: str) -> str:
    """A name without case or punctuation: looser than any match that decoding will make."""
    return re.sub(r"[\W_]+", "", fold(name)) or name.strip()


def fields_named(row: Sequence[str], fields: Fields) -> int:
    return len({letters(cell) for cell in row} & {letters(field) for field in fields or ()})


def find_header(rows: Sequence[Sequence[str]], fields: Fields) -> int:
    """The index of the first row that names the most fields, or else that is mostly filled."""
    named = [fields_named(row, fields) for row in rows]
    if any(named):
        return named.index(max(named))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return next(index for index, cells in enumerate(filled) if 2 * cells > max(filled))


def lacks_header(
    origin: str, rows: Sequence[Sequence[str]], columns: Sequence[str], fields: Fields
) -> bool:
    """Whether `files.columns` applies: a command's other files may have headers of their own."""
    if not columns or any(_names_all(row, fields) for row in rows):
        return False
    if all(len(row) != len(columns) for row in rows):
        raise InputError(
            f"{origin} has rows of {max(map(len, rows))} cells, and `files.columns` has "
            f"{len(columns)} names. Name every column, in order."
        )
    return True


def _names_all(row: Sequence[str], fields: Fields) -> bool:
    return 0 < fields_named(row, fields) == len({letters(field) for field in fields or ()})


def choose_columns(header: Sequence[str], fields: Fields) -> dict[int, str]:
    """The columns to read, by position, with their names. Only a field's twins are among them.

    All are read when a field is absent, so that the message can name the nearest one present.
    """
    wanted = {letters(field) for field in fields or ()}
    complete = _names_all(header, fields)
    columns, seen = {}, set()
    for position, name in enumerate(cell.strip() for cell in header):
        if name and (letters(name) in wanted or not (complete or name in seen)):
            columns[position] = name
        seen.add(name)
    return columns


def without_twins(origin: str, table: pa.Table) -> pa.Table:
    """A join often leaves a column in twice. That is in doubt only where the two differ."""
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if columns.setdefault(name, column) is not column and not columns[name].equals(column):
            raise InputError(
                f"{origin} has two columns named {name!r}, and they differ. Rename or remove one."
            )
    return pa.table(columns)


def from_rows(rows: Sequence[Sequence[str]], columns: dict[int, str]) -> pa.Table:
    arrays = [pa.array([row[at] for row in rows], pa.string()) for at in columns]
    return pa.table(arrays, names=list(columns.values()))


def numbered(first: int, rows: int) -> pa.Array:
    return pa.array(np.arange(first, first + rows, dtype=np.int64))
