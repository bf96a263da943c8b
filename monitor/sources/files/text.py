"""A file's bytes, unpacked, and its text in blocks of whole lines."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from monitor.errors import InputError

UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
PARQUET_START = b"PAR1\x15"
"""Its magic number and the first byte of a page or footer, which no text has."""
BLOCK_CHARACTERS = 24_000_000
LONGEST_LINE = 16_000_000
ENCODING_ADVICE = (
    "Save it as UTF-8, or set `files.encoding`: Excel on Windows writes cp1252 for CSV "
    "and utf-16 for Unicode text."
)


@dataclass(slots=True)
class Text:
    """Every kind of line end reads as a line feed."""

    path: Path
    raw: io.BufferedReader
    stream: io.TextIOWrapper
    lines_read: int = 0

    @property
    def share(self) -> float:
        return min(1, self.raw.tell() / max(1, self.path.stat().st_size))

    def line(self) -> str:
        return self.block(0)

    def block(self, characters: int | None = None) -> str:
        """About this many characters, to the end of a line. Empty at the end of the file."""
        start = self.stream.read(BLOCK_CHARACTERS if characters is None else characters)
        rest = self.stream.readline(LONGEST_LINE)
        if len(rest) == LONGEST_LINE:
            raise InputError(
                f"{self.path} has a line of over {LONGEST_LINE:,} characters. "
                "Put each event on a line of its own."
            )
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
    suffix: str
    """That of the file inside, where it is packed."""
    stream: IO[bytes]
    raw: io.BufferedReader


@contextmanager
def open_content(path: Path) -> Iterator[Content]:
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


def _only_member(path: Path, archive: zipfile.ZipFile) -> IO[bytes]:
    # macOS adds hidden files of its own to every archive.
    names = [n for n in archive.namelist() if n[-1:] != "/" and PurePath(n).name[:1] != "."]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files. Unpack it, and name the one to read.")
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise InputError(
            f"{path} is locked by a password or packed by a rare method. Unpack it first."
        ) from None


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[Text]:
    with open_content(path) as content:
        try:
            with io.TextIOWrapper(content.stream, encoding) as stream:
                if stream.read(1) != "\N{BYTE ORDER MARK}":
                    stream.seek(0)
                yield Text(path, content.raw, stream)
        except UnicodeError:
            raise InputError(f"{path} is not {encoding} text. {ENCODING_ADVICE}") from None
