"""A file or data frame of any supported kind, in chunks that fit in memory."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa

from monitor.config.root import Files
from monitor.config.streams import Time
from monitor.errors import InputError
from monitor.sources.base import Records, Rows
from monitor.sources.files.accounting import Kinds
from monitor.sources.files.chunk import (
    CHUNK_ROWS,
    Chunk,
    WantedFields,
    cell_text,
    needed_columns,
    numbered,
    text_table,
)
from monitor.sources.files.delimited import read_delimited
from monitor.sources.files.limits import check_cells, check_columns
from monitor.sources.files.normalise import Normaliser
from monitor.sources.files.text import (
    JSON,
    PARQUET_START,
    open_content,
    open_text,
    read_document,
    read_lines,
    text_format,
    try_unpacking,
)

if TYPE_CHECKING:
    import pandas as pd

PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
TEXT = {".csv", ".tsv", ".txt", *JSON}
NOT_UNPACKED = {".tar", ".tgz", ".7z", ".rar", ".zst"}
NOT_READ = {".feather", ".arrow", ".orc", ".avro", ".pkl", ".pickle", ".dta", ".sav", ".sas7bdat"}
NOT_READ |= {".rds", ".rdata", ".db", ".sqlite", ".duckdb", ".numbers", ".pdf"}
NOT_TEXT = PARQUET | WORKBOOKS | NOT_UNPACKED | NOT_READ
MISNAMED = {b"\x1f\x8b\x08": "`.gz`", b"PK\x03\x04": "`.xlsx` or `.zip`"}
"""How a file starts, and how its name should then end."""
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
TABLE_LOGS = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json*": "an Iceberg",
}
"""What marks the folder of a table, in which only the log says which files still count."""

Partition = dict[str, str | None]
"""The columns that folders' names give, as text: Arrow's datasets would read `zip=007` as 7."""


def read_file(
    path: Path,
    settings: Files,
    *,
    fields: WantedFields,
    times: Collection[Time],
    numbers: Kinds | None = None,
    landmarks: Collection[str] = (),
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[Records | Rows]:
    """Yield the file's events in order. A file without any is an error.

    Only the columns that `fields` names are read, with their decimal commas made points. None
    reads all for a preview, in which a doubtful decimal mark is no error. The sheet and the header
    are those that name the most `landmarks`, which are by default the `fields`. Dates in the
    `times` columns become ISO 8601, unless the column has a format, and the `numbers` columns
    lose their currencies and brackets. `progress` gets the share of the file that has been read.
    """
    events = 0
    try:
        for part in read_parts(
            path, settings, fields, landmarks or fields, times, numbers or {}, progress, {}
        ):
            events += len(part.table)
            yield part
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not events:
        raise InputError(f"{path} holds no rows. Export it again.")
    progress(1)


def read_parts(
    path: Path,
    settings: Files,
    fields: WantedFields,
    landmarks: WantedFields,
    times: Collection[Time],
    numbers: Kinds,
    progress: Callable[[float], None],
    partition: Partition,
) -> Iterator[Records | Rows]:
    """Choose the reader for the file's kind, and yield what it reads, which may be nothing."""
    suffix = _content_suffix(path)
    if suffix in NOT_UNPACKED:
        raise InputError(f"{path} is packed as {suffix}. Unpack it, and name the file inside.")
    if suffix in NOT_READ:
        raise InputError(f"{path}: {suffix} files are not read. Export it as CSV or Parquet.")
    if suffix in PARQUET:
        chunks = partial(_read_parquet, path, fields, partition)
    elif suffix in WORKBOOKS:
        from monitor.sources.files.workbook import read_workbook

        chunks = partial(read_workbook, path, settings, fields, landmarks)
    elif (kind := text_format(suffix, _first_characters(path, settings))) != "delimited":
        with open_text(path, settings.encoding) as text:
            yield from (read_document if kind == "document" else read_lines)(text, progress)
        return
    else:
        chunks = partial(read_delimited, path, settings, fields, landmarks)
    yield from Normaliser(
        str(path),
        chunks,
        fields=fields,
        times=times,
        numbers=numbers,
        decimal=settings.decimal,
    ).rows(progress)


def _content_suffix(path: Path) -> str:
    """Return the suffix that stands for what the path holds. Refuse an empty or misnamed file."""
    if path.is_dir():
        return ".parquet"
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the events in a file, and name it.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Export it again.")
    with open_content(path) as content:
        start = content.stream.read(len(PARQUET_START))
        # Text is checked again as it is read. Other kinds are unpacked by their libraries.
        try_unpacking(path, content, whole=start == PARQUET_START or content.suffix in WORKBOOKS)
    for magic, ending in MISNAMED.items():
        if start.startswith(magic) and content.suffix not in WORKBOOKS | NOT_UNPACKED | NOT_READ:
            raise InputError(f"{path} is packed, though its name does not say so. Add {ending}.")
    return ".parquet" if start == PARQUET_START else content.suffix


def _first_characters(path: Path, settings: Files) -> str:
    with open_text(path, settings.encoding) as text:
        return text.stream.read(4096)


def _read_parquet(path: Path, fields: WantedFields, known: Partition) -> Iterator[Chunk]:
    """Yield the chunks of a Parquet file or folder.

    A folder's rows are numbered on from file to file, in the order of the files' names.
    """
    files = list(_files_in(path, known)) if path.is_dir() else [(path, known)]
    if not files:
        raise InputError(f"The folder {path} holds no Parquet files. Name a file or its folder.")
    done = 0
    for index, (file, partition) in enumerate(files):
        for table, share in _parquet_tables(file, partition, fields):
            yield Chunk(table, numbered(done + 1, len(table)), (index + share) / len(files))
            done += len(table)


def _files_in(folder: Path, partition: Partition) -> Iterator[tuple[Path, Partition]]:
    """Yield each data file under a folder, with the columns that its folders' names give."""
    refuse_table_folder(folder)
    for path in sorted(folder.iterdir()):
        if "=" in path.name and path.is_dir():
            yield from _files_in(path, partition | dict([partition_column(path.name)]))
        elif path.name.startswith(("_", ".")):
            continue  # The writer's bookkeeping: _SUCCESS, _metadata, _temporary, checksums.
        elif path.is_dir():
            yield from _files_in(path, partition)
        else:
            yield path, partition


def partition_column(folder: str) -> tuple[str, str | None]:
    """Return the column and the value that a folder's name gives, such as `date=2026-01-31`."""
    key, _, value = map(unquote, folder.partition("="))
    return key, None if value == NO_VALUE else value


def refuse_table_folder(folder: Path) -> None:
    """Refuse a folder of a Delta Lake, Hudi or Iceberg table, since it holds stale files.

    A table's partition, or Iceberg's `data`, holds stale files just as the whole table does.
    """
    root = folder.resolve()
    while "=" in root.name:
        root = root.parent
    candidates = [folder, root, root.parent] if root.name == "data" else [folder, root]
    for table in candidates:
        for log, kind in TABLE_LOGS.items():
            if any(table.glob(log)):
                raise InputError(
                    f"{table} is {kind} table, whose files also hold deleted and replaced rows. "
                    "Export the table as Parquet."
                )


def _parquet_tables(
    path: Path, partition: Partition, fields: WantedFields
) -> Iterator[tuple[pa.Table, float]]:
    """Yield a Parquet file as tables of text, each with the share of the file read so far."""
    # Imported on first use, since Parquet's reader loads the clients of three clouds.
    import pyarrow.parquet as pq

    from monitor.sources.files.parquet_batches import read_batches

    with open_content(path) as content:
        try:
            file = pq.ParquetFile(content.stream, pre_buffer=False)
            check_columns(path, file.metadata.num_columns)
            in_file = file.schema_arrow.names
            needed = dict.fromkeys(needed_columns([*in_file, *partition], fields))
            stored = [name for name in needed if name in in_file]
            done = 0
            for batch in read_batches(path, content.stream, file, stored):
                columns = list(zip(batch.column_names, batch.columns, strict=True))
                columns += [
                    (name, pa.repeat(pa.scalar(partition[name], pa.string()), len(batch)))
                    for name in needed
                    if name not in in_file
                ]
                done += len(batch)
                # Some writers leave the footer's count of rows at 0.
                share = done / max(1, done, file.metadata.num_rows)
                table = text_table(columns, fields)
                check_cells(path, table)
                yield table, share
        except (pa.ArrowException, OSError):
            if content.suffix in TEXT and _content_suffix(path) not in PARQUET:
                raise InputError(
                    f"A folder is read as Parquet, and {path} is text. Name one file, or move it."
                ) from None
            raise InputError(
                f"{path} is cut off, damaged or not a Parquet file. Copy or export it again."
            ) from None


def read_frame(
    frame: "pd.DataFrame | pa.Table",
    *,
    fields: WantedFields,
    times: Collection[Time],
    numbers: Kinds | None = None,
    decimal: str | None = None,
) -> Iterator[Rows]:
    """Read a data frame as `read_file` reads a file.

    A named index counts as a column, and rows are numbered from 1.
    """
    if 0 in frame.shape:
        raise InputError("The data frame holds no rows.")
    return Normaliser(
        "the data frame",
        lambda: _frame_chunks(frame, fields),
        fields=fields,
        times=times,
        numbers=numbers or {},
        decimal=decimal,
    ).rows()


def _frame_chunks(frame: "pd.DataFrame | pa.Table", fields: WantedFields) -> Iterator[Chunk]:
    columns = _arrow_columns if isinstance(frame, pa.Table) else _pandas_columns
    for start in range(0, len(frame), CHUNK_ROWS):
        table = text_table(columns(frame, slice(start, start + CHUNK_ROWS), fields), fields)
        yield Chunk(table, numbered(start + 1, len(table)), (start + len(table)) / len(frame))


def _arrow_columns(
    table: pa.Table, rows: slice, fields: WantedFields
) -> list[tuple[str, pa.Array]]:
    needed = needed_columns(table.column_names, fields)
    columns = zip(table.column_names, table[rows].columns, strict=True)
    return [(name, column.combine_chunks()) for name, column in columns if name in needed]


def _pandas_columns(
    frame: "pd.DataFrame", rows: slice, fields: WantedFields
) -> list[tuple[str, pa.Array]]:
    part = frame.iloc[rows]
    if levels := [name for name in part.index.names if name is not None and name not in part]:
        part = part.reset_index(levels)
    needed = needed_columns([str(name) for name in part.columns], fields)
    return [(str(name), _in_arrow(series)) for name, series in part.items() if str(name) in needed]


def _in_arrow(series: "pd.Series") -> pa.Array:
    """Convert a pandas column to Arrow, as text where Arrow has no fitting type."""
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
