"""Text files, compressed or not, in blocks of whole lines; and the JSON that they hold."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from monitor.errors import InputError
from monitor.sources.base import IN_A_FILE, RECORDS, Records
from monitor.sources.files.chunk import CHUNK_ROWS, numbered
from monitor.sources.files.limits import FREELY_UNPACKED_BYTES, MAX_PACKING_RATIO, check_unpacking

UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
PARQUET_START = b"PAR1\x15"
"""Parquet's magic number and the first byte of a page or footer, which no text has."""
BLOCK_CHARACTERS = 8_000_000
MAX_LINE_CHARACTERS = 16_000_000
ENCODING_ADVICE = (
    "Save it as UTF-8, or set `files.encoding`: Excel on Windows writes cp1252 for CSV "
    "and utf-16 for Unicode text."
)

JSON = {".json", ".jsonl", ".ndjson"}
OPENS_AN_EVENT = re.compile(r'^\{ ?"[^"]', re.MULTILINE)
MAX_DOCUMENT_CHARACTERS = 100_000_000
BETWEEN_EVENTS = re.compile(r"[\s,]*")


@dataclass(slots=True)
class Text:
    """An open text file that counts what has been read. Any line end reads as a line feed."""

    path: Path
    raw: io.BufferedReader
    stream: IO[str]
    lines_read: int = 0
    characters_read: int = 0

    @property
    def share(self) -> float:
        """How much of the file has been read, from 0 to 1."""
        return min(1, self.raw.tell() / max(1, os.fstat(self.raw.fileno()).st_size))

    def line(self) -> str:
        return self.block(0)

    def block(self, characters: int | None = None) -> str:
        """Read about this many characters, up to a line's end. At the file's end, return ""."""
        start = self.stream.read(BLOCK_CHARACTERS if characters is None else characters)
        rest = self.stream.readline(MAX_LINE_CHARACTERS)
        if len(rest) == MAX_LINE_CHARACTERS:
            raise InputError(
                f"{self.path} has a line of over {MAX_LINE_CHARACTERS:,} characters. "
                "Put each event on a line of its own."
            )
        self.characters_read += len(start) + len(rest)
        check_unpacking(self.path, self.raw.tell(), self.characters_read)
        block = start + rest
        if (at := block.find("\0")) >= 0:
            line = self.lines_read + block.count("\n", 0, at) + 1
            raise InputError(
                f"{self.path}, line {line}: This holds a NUL character. Remove it, or if the file "
                "is UTF-16, set `files.encoding` to utf-16-le."
            )
        self.lines_read += block.count("\n") + (block[-1:] not in ("", "\n"))
        return block


class Content(NamedTuple):
    """An open file: its unpacked bytes in `stream`, and its bytes on disk in `raw`."""

    suffix: str
    """The file's suffix or, if it is packed, the suffix of the file inside."""
    stream: IO[bytes]
    raw: io.BufferedReader


@contextmanager
def open_content(path: Path) -> Iterator[Content]:
    """Open a file, unpacking it if its name says that it is packed."""
    name = PurePath(path.name.lower())
    with path.open("rb") as raw, ExitStack() as stack:
        # In a name such as a.parquet.gzip, the ending tells how the pages inside are compressed.
        if name.suffix not in (*UNPACKERS, ".zip") or raw.peek().startswith(PARQUET_START):
            yield Content(name.suffix, raw, raw)
            return
        try:
            if name.suffix == ".zip":
                stream = _only_member(path, stack.enter_context(zipfile.ZipFile(raw)))
                inner = stream.name.lower()
            else:
                stream, inner = UNPACKERS[name.suffix](raw), name.stem
            yield Content(PurePath(inner).suffix, stack.enter_context(stream), raw)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile):
            raise InputError(
                f"{path} is cut off, damaged or not a {name.suffix} file. Copy it again."
            ) from None


def try_unpacking(path: Path, content: Content, *, whole: bool) -> None:
    """Refuse a file that unpacks too far, before any time is spent on what it holds."""
    while content.stream is not content.raw and content.stream.read(2**22):
        packed, unpacked = content.raw.tell(), content.stream.tell()
        check_unpacking(path, packed, unpacked)
        if not whole and packed * MAX_PACKING_RATIO > max(unpacked, FREELY_UNPACKED_BYTES):
            return


def _only_member(path: Path, archive: zipfile.ZipFile) -> IO[bytes]:
    """Open the one file in a zip archive."""
    # macOS adds hidden files of its own to every archive.
    names = [
        name for name in archive.namelist() if name[-1:] != "/" and PurePath(name).name[:1] != "."
    ]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files. Unpack it, and name the one to read.")
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise InputError(
            f"{path} is locked by a password, or is compressed by a method that fairmon cannot "
            "read. Unpack it first."
        ) from None


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[Text]:
    """Open a file as text, after any byte order mark."""
    with open_content(path) as content:
        try:
            with io.TextIOWrapper(content.stream, encoding) as stream:
                if stream.read(1) != "\N{BYTE ORDER MARK}":
                    stream.seek(0)
                yield Text(path, content.raw, stream)
        except UnicodeError:
            raise _wrong_encoding(path, encoding) from None


def decoded(path: Path, data: bytes, encoding: str) -> str:
    """Return some whole lines of a file as text."""
    try:
        return data.decode(encoding)
    except UnicodeError:
        raise _wrong_encoding(path, encoding) from None


def _wrong_encoding(path: Path, encoding: str) -> InputError:
    return InputError(f"{path} is not {encoding} text. {ENCODING_ADVICE}")


def text_format(suffix: str, start: str) -> Literal["lines", "document", "delimited"]:
    """Tell JSON Lines, one JSON document and CSV apart, by a file's suffix and first characters.

    A service's log may have other lines before its first event.
    """
    start = start[:4096].lstrip()
    if suffix in JSON and (start.startswith("[") or start.partition("\n")[0].strip() == "{"):
        return "document"
    is_json = suffix in JSON or start.startswith('{"')
    is_log = suffix not in (".csv", ".tsv") and OPENS_AN_EVENT.search(start)
    return "lines" if is_json or is_log else "delimited"


def as_records(origin: str, block: bytes, first: int) -> Records:
    """Return the lines of a block that are not blank. `first` is the number of its first line."""
    lines = pc.split_pattern(pa.array([block]), b"\n").flatten().view(pa.string())
    lines = pc.ascii_trim(lines, " \t\r\v\f\0")
    filled = pc.not_equal(lines, "")
    return _records(origin, lines.filter(filled), numbered(first, len(lines)).filter(filled))


def read_lines(text: Text, progress: Callable[[float], None]) -> Iterator[Records]:
    """Yield the lines of a JSON Lines file that are not blank, a block at a time."""
    first = 1
    while block := text.block():
        yield as_records(str(text.path), block.encode(), first)
        first = text.lines_read + 1
        progress(text.share)


def read_document(text: Text, progress: Callable[[float], None]) -> Iterator[Records]:
    """Yield the events of one JSON document: an array, or objects that follow one another.

    Each event keeps its spelling, so that it decodes as it would from a topic.
    """
    document = text.stream.read(MAX_DOCUMENT_CHARACTERS + 1)
    if len(document) > MAX_DOCUMENT_CHARACTERS:
        raise InputError(
            f"{text.path} is one JSON document of over {MAX_DOCUMENT_CHARACTERS:,} characters. "
            "Write it as JSON Lines, one event a line: jq -c '.[]' does that."
        )
    events: list[str] = []
    numbers: list[int] = []
    line, counted = 1, 0
    for start, end in event_spans(str(text.path), document):
        line += document.count("\n", counted, start)
        counted = start
        events.append(document[start:end])
        # Offsets order the events, so those that share a line are numbered on from it.
        numbers.append(max(line, numbers[-1] + 1) if numbers else line)
    for at in range(0, len(events), CHUNK_ROWS):
        part = slice(at, at + CHUNK_ROWS)
        yield _records(str(text.path), pa.array(events[part]), pa.array(numbers[part]))
        progress(min(1, part.stop / len(events)))


def event_spans(origin: str, document: str) -> Iterator[tuple[int, int]]:
    """Yield where each event starts and ends in the document."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    at, end = len(document) - len(document.lstrip()), len(document.rstrip())
    if document[at] == "[":
        if document[end - 1] != "]":
            raise InputError(f"{origin} is cut off: its array never ends. Copy it again.")
        at, end = at + 1, end - 1
    while (gap := BETWEEN_EVENTS.match(document, at)) and gap.end() < end:
        try:
            _, at = decoder.raw_decode(document, gap.end())
        except json.JSONDecodeError as error:
            raise InputError(
                f"{origin}, line {error.lineno}: This is not valid JSON: "
                f"{error.msg.removesuffix(' starting at').removesuffix(' at')}. Mend it."
            ) from None
        except RecursionError:
            raise InputError(f"{origin} is nested too deeply. Flatten its events.") from None
        yield gap.end(), at


def _records(origin: str, events: pa.Array, numbers: pa.Array) -> Records:
    """Return a file's events as records, with these numbers as their offsets."""
    given = {
        "partition": pa.repeat(IN_A_FILE, len(events)),
        "offset": numbers,
        "record_ms": pa.repeat(IN_A_FILE, len(events)),
        "value": events,
    }
    columns = [
        given[field.name].cast(field.type)
        if field.name in given
        else pa.nulls(len(events), field.type)
        for field in RECORDS
    ]
    return Records(origin, pa.table(columns, schema=RECORDS))
