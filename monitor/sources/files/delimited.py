"""CSV and TSV files."""

import io
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from pathlib import Path
from types import ModuleType

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from monitor.config.root import Files
from monitor.errors import InputError
from monitor.sources.files.chunk import (
    HEADER_WITHIN,
    Chunk,
    WantedFields,
    choose_columns,
    find_header,
    from_rows,
    lacks_header,
    loose_name,
    numbered,
)
from monitor.sources.files.limits import check_columns
from monitor.sources.files.text import MAX_LINE_CHARACTERS, Text, open_text

MAX_BLOCK_CELLS = 100_000_000
"""Four times what a block of whole rows can hold."""
SNIFF = """
    SELECT Delimiter FROM sniff_csv(
        ?, quote = '"', escape = '"', comment = '', header = false, all_varchar = true,
        null_padding = true, strict_mode = false
    )
"""


def _private_csv_module() -> ModuleType:
    """Load a second instance of Python's CSV parser, with room for the longest line.

    The limit on a cell's size is global to an instance, and the usual instance belongs to whatever
    program has imported fairmon.
    """
    spec = find_spec("_csv")
    assert spec, "it is in the standard library"
    assert spec.loader, "it is built in or a file"
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_LINE_CHARACTERS)
    return module


csv = _private_csv_module()


@dataclass(frozen=True, slots=True)
class CsvShape:
    """How a file's rows are laid out, and which of their columns are read."""

    delimiter: str
    header: list[str]
    columns: dict[int, str]


def read_delimited(
    path: Path, settings: Files, fields: WantedFields, landmarks: WantedFields
) -> Iterator[Chunk]:
    """Yield the rows below the header, a block at a time."""
    with open_text(path, settings.encoding) as text:
        shape, last_line = read_header(text, settings, fields, landmarks)
    with open_text(path, settings.encoding) as text:
        for _ in range(last_line):
            text.line()
        yield from read_rows(text, shape)


def read_rows(text: Text, shape: CsvShape) -> Iterator[Chunk]:
    """Yield the rest of a text's rows, a block at a time."""
    last_line = text.lines_read
    while block := text.block():
        first = last_line + 1
        if (text.lines_read - last_line) * len(shape.header) > MAX_BLOCK_CELLS:
            raise InputError(
                f"{text.path}: The rows from line {first} on are far shorter than the header, and "
                f"their absent cells pass the limit of {MAX_BLOCK_CELLS:,}. "
                "Export only the columns that are needed."
            )
        parsed = _read_with_arrow(block, first, text.lines_read - last_line, shape)
        table, numbers = parsed or _row_by_row(block, first, text, shape)
        last_line = text.lines_read
        yield Chunk(table, numbers, text.share, semicolons=shape.delimiter == ";")


def read_header(
    text: Text, settings: Files, fields: WantedFields, landmarks: WantedFields
) -> tuple[CsvShape, int]:
    """Return the file's shape, and the number of its header's last line: 0 if it has no header."""
    path, top = text.path, list[str]()
    while (
        len(top) < HEADER_WITHIN
        and sum(map(len, top)) < MAX_LINE_CHARACTERS
        and (line := text.line())
    ):
        top.append(line)
    if not "".join(top).strip(' \t\n,;|"'):
        raise InputError(f"{path} has no header in its first {HEADER_WITHIN} lines. Add one.")
    delimiter = settings.delimiter or _sniff_delimiter(top, landmarks)
    reader = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
    rows = [(row, reader.line_num) for row in reader]
    cells = [row for row, _ in rows]
    check_columns(path, max(map(len, cells)))
    if lacks_header(str(path), cells, settings.columns, landmarks):
        header, last_line = list(settings.columns), 0
    else:
        header, last_line = rows[find_header(cells, landmarks)]
    return CsvShape(delimiter, header, choose_columns(header, fields)), last_line


def _sniff_delimiter(top: list[str], fields: WantedFields) -> str:
    """Return the character that separates the cells in these first lines of a file."""
    if not any(other in line for line in top for other in ";|\t"):
        return ","  # The sniffer knows no other delimiter.
    # Decimal commas can outnumber the semicolons, so only a line that names the fields is used.
    named = [sum(loose_name(field) in loose_name(line) for field in fields or ()) for line in top]
    # Its quotes are dropped, because one may close on a later line.
    lines = [top[named.index(max(named))].replace('"', "")] if max(named) > 1 else top
    # The sniffer takes a path, and would take the user's for a glob.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        sample = Path(folder, "sample.csv")
        sample.write_text("".join(lines), "utf-8")
        try:
            return str(connection.execute(SNIFF, [str(sample)]).fetchall()[0][0])
        except duckdb.Error:
            raise InputError(
                "Cannot tell what separates the file's cells. Set `files.delimiter`."
            ) from None


def _read_with_arrow(
    block: str, first: int, lines: int, shape: CsvShape
) -> tuple[pa.Table, pa.Array] | None:
    """Parse a block quickly, and return its table and its rows' line numbers.

    Return None unless every line is one row with as many cells as the header.
    """
    has_spaced_quote = '"' in block and ' "' in block
    if has_spaced_quote and (f'{shape.delimiter} "' in block or '\n "' in f"\n{block}"):
        return None  # Arrow would keep quotes that follow a space.
    names = [str(position) for position in range(len(shape.header))]
    # An open quote swallows the empty line that is added here, so the count of rows shows it.
    data = block.encode() + (b"\n" if block.endswith("\n") else b"\n\n")
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
            pyarrow.csv.ParseOptions(delimiter=shape.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[position] for position in shape.columns],
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != lines + 1:
        return None
    table = table.slice(0, lines).rename_columns(list(shape.columns.values()))
    numbers = numbered(first, lines)
    if not (doubtful := _blank_or_header(table)):
        return table, numbers
    text = block.split("\n")
    keep = [True] * lines
    for index in doubtful:
        [row] = csv.reader([text[index]], delimiter=shape.delimiter, skipinitialspace=True)
        keep[index] = _holds_data(row, shape)
    return table.filter(keep), numbers.filter(keep)


def _blank_or_header(table: pa.Table) -> list[int]:
    """Return the rows that may hold no data, as far as the columns that were read can show."""
    doubtful = numbered(0, len(table))
    columns = zip(table.column_names, table.columns, strict=True)
    # The smallest column is the cheapest to search, and leaves few rows for the others.
    for name, column in sorted(columns, key=lambda named: named[1].nbytes):
        cells = pc.utf8_trim_whitespace(column.take(doubtful).combine_chunks())
        doubtful = doubtful.filter(pc.is_in(cells, pa.array(["", name])))
    return list(doubtful.to_pylist())


def _holds_data(row: list[str], shape: CsvShape) -> bool:
    """Return False for a blank row, or the header that files joined end to end repeat."""
    return row != shape.header and bool("".join(row).strip())


def _row_by_row(block: str, first: int, text: Text, shape: CsvShape) -> tuple[pa.Table, pa.Array]:
    """Read a block with uneven rows or cells of several lines, going on to its last row's end."""
    rows = _even_rows(block, first, text, shape)
    tables = [from_rows([], shape.columns)]
    numbers: list[int] = []
    # As Python's strings, a whole block would take ten times its size.
    while part := list(islice(rows, 10_000)):
        numbers += [number for number, _ in part]
        tables.append(from_rows([row for _, row in part], shape.columns))
    return pa.concat_tables(tables).combine_chunks(), pa.array(numbers, pa.int64())


def _even_rows(
    block: str, first: int, text: Text, shape: CsvShape
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that holds data, padded to the header's width, after its line number."""
    lines, width = text.lines_read - first + 1, len(shape.header)
    reader = csv.reader(
        chain(io.StringIO(block), iter(text.line, "")),
        delimiter=shape.delimiter,
        skipinitialspace=True,
        strict=True,
    )
    padded = False
    while reader.line_num < lines:
        number = first + reader.line_num
        where = f"{text.path}, line {number}"
        try:
            row = next(reader)
        except csv.Error:
            raise InputError(
                f"{where}: A quote opens here and does not close at the end of a cell. Close it, "
                'and double any quote inside the cell (""). If the file is cut off, copy it again.'
            ) from None
        if not _holds_data(row, shape):
            continue
        if "".join(row[width:]).strip():
            raise InputError(
                f"{where}: This row has {len(row)} cells and the header has {width}. Put quotes "
                f"around any cell that holds {shape.delimiter!r}, or set `files.delimiter`."
            )
        if len(row) < width:
            # Some programs leave out a row's last cells when they are empty.
            if not padded and reader.line_num == lines and not block.endswith("\n"):
                raise InputError(
                    f"{where}: The file ends in the middle of a row. "
                    "Copy it again, or remove this line."
                )
            padded = True
            row += [""] * (width - len(row))
        yield number, row
