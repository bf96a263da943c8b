"""A file of any supported kind, in stretches that fit in memory."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path

from monitor.config.root import Files
from monitor.config.streams import Time
from monitor.errors import InputError
from monitor.sources.files.delimited import read_delimited
from monitor.sources.files.json_lines import read_document, read_lines
from monitor.sources.files.parquet import read_parquet
from monitor.sources.files.stretch import Fields
from monitor.sources.files.text import PARQUET_START, open_content, open_text
from monitor.sources.files.tidy import tidy
from monitor.sources.files.workbook import read_workbook
from monitor.sources.records import Records, Rows

PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
JSON = {".json", ".jsonl", ".ndjson"}
NOT_UNPACKED = {".tar", ".tgz", ".7z", ".rar", ".zst"}


def read_file(
    path: Path,
    settings: Files,
    *,
    fields: Fields,
    times: Collection[Time],
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[Records | Rows]:
    """The file's events in order. A file without any is an error.

    Only the columns that `fields` names are read, with their decimal commas made points. None
    takes a first look at all, in which a doubtful decimal mark is no error. Dates in the `times`
    columns become ISO 8601, unless the column has a format. `progress` is told the share of the
    file that has been read.
    """
    events = 0
    try:
        for part in _parts(path, settings, fields, times, progress):
            events += len(part.table)
            yield part
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not events:
        raise InputError(f"{path} holds no rows. Export it again.")
    progress(1)


def _parts(
    path: Path,
    settings: Files,
    fields: Fields,
    times: Collection[Time],
    progress: Callable[[float], None],
) -> Iterator[Records | Rows]:
    suffix = _kind(path)
    if suffix in NOT_UNPACKED:
        raise InputError(f"{path} is packed as {suffix}. Unpack it, and name the file inside.")
    if suffix in PARQUET:
        stretches = partial(read_parquet, path, fields)
    elif suffix in WORKBOOKS:
        stretches = partial(read_workbook, path, settings, fields)
    elif (start := _start(path, settings)).startswith('{"') or suffix in JSON:
        is_document = start.startswith("[") or start.partition("\n")[0].strip() == "{"
        with open_text(path, settings.encoding) as text:
            yield from (read_document if is_document else read_lines)(text, progress)
        return
    else:
        stretches = partial(read_delimited, path, settings, fields)
    yield from tidy(
        str(path),
        stretches,
        fields=fields,
        times=times,
        decimal=settings.decimal,
        progress=progress,
    )


def _kind(path: Path) -> str:
    """The suffix that stands for what the path holds."""
    if path.is_dir():
        return ".parquet"
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the events in a file, and name it.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Export it again.")
    with open_content(path) as content:
        is_parquet = content.stream.read(len(PARQUET_START)) == PARQUET_START
        return ".parquet" if is_parquet else content.suffix


def _start(path: Path, settings: Files) -> str:
    with open_text(path, settings.encoding) as text:
        return text.stream.read(4096).lstrip()
