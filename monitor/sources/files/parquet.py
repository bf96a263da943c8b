"""Parquet files, and the folders of them that Spark, Hive and pandas write."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from monitor.errors import InputError
from monitor.sources.files.stretch import STRETCH_ROWS, Fields, Stretch, numbered
from monitor.sources.files.text import open_content
from monitor.sources.files.typed import needed_columns, text_table

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}

Partition = dict[str, str | None]
"""The columns that folders' names give, as text: Arrow's datasets would read `zip=007` as 7."""


def read_parquet(path: Path, fields: Fields) -> Iterator[Stretch]:
    """A folder's rows are numbered on from file to file, in the order of their names."""
    files = list(_files_in(path, {})) if path.is_dir() else [(path, {})]
    if not files:
        raise InputError(f"The folder {path} holds no Parquet files. Name a file or its folder.")
    done = 0
    for index, (file, partition) in enumerate(files):
        for table, share in _tables(file, partition, fields):
            yield Stretch(table, numbered(done + 1, len(table)), (index + share) / len(files))
            done += len(table)


def _files_in(folder: Path, partition: Partition) -> Iterator[tuple[Path, Partition]]:
    for path in sorted(folder.iterdir()):
        key, equals, value = map(unquote, path.name.partition("="))
        if path.name in TABLE_LOGS:
            raise InputError(
                f"{folder} is a {TABLE_LOGS[path.name]} table, whose files also hold deleted and "
                "replaced rows. Export the table as Parquet."
            )
        if equals and path.is_dir():
            yield from _files_in(path, partition | {key: None if value == NO_VALUE else value})
        elif path.name.startswith(("_", ".")):
            continue  # The writer's own: _SUCCESS, _metadata, _temporary, checksums.
        elif path.is_dir():
            yield from _files_in(path, partition)
        else:
            yield path, partition


def _tables(path: Path, partition: Partition, fields: Fields) -> Iterator[tuple[pa.Table, float]]:
    """The file's text columns, with the share of it that has been read."""
    with open_content(path) as content:
        try:
            file = pq.ParquetFile(content.stream, pre_buffer=False)
            own = file.schema_arrow.names
            needed = dict.fromkeys(needed_columns([*own, *partition], fields))
            stored = [name for name in needed if name in own]
            done = 0
            for batch in file.iter_batches(STRETCH_ROWS, columns=stored, use_threads=False):
                columns = list(zip(batch.column_names, batch.columns, strict=True))
                columns += [
                    (name, pa.repeat(pa.scalar(partition[name], pa.string()), len(batch)))
                    for name in needed
                    if name not in own
                ]
                done += len(batch)
                # Some writers leave the footer's count of rows at 0.
                share = done / max(1, done, file.metadata.num_rows)
                yield text_table(columns, fields), share
        except (pa.ArrowException, OSError):
            raise InputError(
                f"{path} is cut off, damaged or not a Parquet file. Copy or export it again."
            ) from None
