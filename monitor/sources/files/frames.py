"""A pandas data frame or an Arrow table, read like a file."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa

from monitor.config.streams import Time
from monitor.errors import InputError
from monitor.sources.files.stretch import STRETCH_ROWS, Fields, Stretch, numbered
from monitor.sources.files.tidy import tidy
from monitor.sources.files.typed import cell_text, needed_columns, text_table
from monitor.sources.records import Rows

if TYPE_CHECKING:
    import pandas as pd

ORIGIN = "the data frame"


def read_frame(
    frame: "pd.DataFrame | pa.Table",
    *,
    fields: Fields,
    times: Collection[Time],
    decimal: str | None = None,
) -> Iterator[Rows]:
    """Like `read_file`. A named index counts as a column, and rows are numbered from 1."""
    if 0 in frame.shape:
        raise InputError("The data frame holds no rows.")
    return tidy(
        ORIGIN,
        lambda: _stretches(frame, fields),
        fields=fields,
        times=times,
        decimal=decimal,
        progress=lambda share: None,
    )


def _stretches(frame: "pd.DataFrame | pa.Table", fields: Fields) -> Iterator[Stretch]:
    columns = _arrow_columns if isinstance(frame, pa.Table) else _pandas_columns
    for start in range(0, len(frame), STRETCH_ROWS):
        table = text_table(columns(frame, slice(start, start + STRETCH_ROWS), fields), fields)
        yield Stretch(table, numbered(start + 1, len(table)), (start + len(table)) / len(frame))


def _arrow_columns(table: pa.Table, rows: slice, fields: Fields) -> list[tuple[str, pa.Array]]:
    needed = needed_columns(table.column_names, fields)
    columns = zip(table.column_names, table[rows].columns, strict=True)
    return [(name, column.combine_chunks()) for name, column in columns if name in needed]


def _pandas_columns(
    frame: "pd.DataFrame", rows: slice, fields: Fields
) -> list[tuple[str, pa.Array]]:
    part = frame.iloc[rows]
    if levels := [name for name in part.index.names if name is not None and name not in part]:
        part = part.reset_index(levels)
    needed = needed_columns([str(name) for name in part.columns], fields)
    return [(str(name), _in_arrow(series)) for name, series in part.items() if str(name) in needed]


def _in_arrow(series: "pd.Series") -> pa.Array:
    # Python spells what Arrow has no plain type for: mixed columns, periods and intervals. It
    # also spells loose times, which Arrow would all give the first one's zone or precision.
    with suppress(pa.ArrowException, OverflowError, TypeError):
        column = pa.array(series)
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        loose_times = series.dtype.kind == "O" and pa.types.is_temporal(kind)
        if not (loose_times or isinstance(kind, pa.ExtensionType)):
            return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    cells = zip(series.astype(object), series.isna(), strict=True)
    return pa.array([None if absent else cell_text(cell) for cell, absent in cells])
