"""How large an event may be."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from monitor.events.sieve import Column, Sieve

MOST_BYTES = 8 * 2**20
MOST_DEPTH = 64
MOST_ROWS = 100_000
MOST_CHARACTERS = 256

STRING = r'"(?:[^"\\]|\\.)*"'
STEP = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def reject_large(events: Sieve) -> None:
    events.reject(
        pc.greater(pc.binary_length(events["document"]), MOST_BYTES),
        "too_large",
        f"An event may take at most {MOST_BYTES // 2**20} MB. Send smaller events.",
    )


def reject_deep(events: Sieve) -> None:
    advice = f"An event may nest at most {MOST_DEPTH} deep. Send flatter events."
    events.reject(too_deep(events["document"]), "too_deep", advice)


def too_deep(documents: pa.ChunkedArray) -> Column:
    # Few events have enough opening brackets to need a closer look.
    opening = [_opening_brackets(chunk) for chunk in documents.chunks if len(chunk)]
    suspect = pa.chunked_array([each > MOST_DEPTH for each in opening], pa.bool_())
    suspect = pc.and_(suspect, documents.is_valid())
    if not pc.any(suspect).as_py():
        return suspect
    outlines = pc.replace_substring_regex(documents.filter(suspect), STRING, "")
    deep = np.array(suspect)
    deep[deep] = [_depth(outline) > MOST_DEPTH for outline in outlines.to_pylist()]
    return pa.array(deep)


def reject_long(events: Sieve, column: str, field: str) -> None:
    events.reject(
        pc.greater(pc.utf8_length(events[column]), MOST_CHARACTERS),
        "value_too_long",
        f"`{field}` may hold at most {MOST_CHARACTERS} characters. Is it the right field?",
    )


def _opening_brackets(documents: pa.BinaryArray) -> NDArray[np.intp]:
    _, offsets, data = documents.buffers()
    edges = np.frombuffer(offsets, np.int32)[documents.offset :][: len(documents) + 1]
    text = np.frombuffer(data, np.uint8)[edges[0] : edges[-1]]
    # `[` and `{` differ in one bit.
    places = np.flatnonzero(text | 0x20 == ord("{"))
    return np.diff(np.searchsorted(places, np.asarray(edges - edges[0])))


def _depth(outline: bytes) -> int:
    steps = STEP[np.frombuffer(outline, np.uint8)]
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))
