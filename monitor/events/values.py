"""Text to ids, versions, categories, scores and times, a column at once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from threading import Lock

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.attributes import says_unknown
from monitor.config.streams import Time
from monitor.config.values import WHOLE_NUMBER, normalise_side
from monitor.counts import ALL_VERSIONS
from monitor.errors import ConfigError
from monitor.events.batch import Column
from monitor.events.statements import FEW_ROWS, Statements
from monitor.numerals import as_shares, may_hold

CHUNK_BYTES = 2**20
_LOCK = Lock()

NOTHING = ("", "NaN", "nan")
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
UUID = r"^\{?[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}\}?(#[0-9]+)?$"
"""A UUID with or without hyphens, braces and a row's index. RE2 and Java read this alike."""
FLAGS = dict.fromkeys(["1", "yes", "y", "t"], True) | dict.fromkeys(["0", "no", "n", "f"], False)

EARLIEST = -2_208_988_800 * 10**6
"""1900. Anything before it is a placeholder, or a year that has lost its century."""
LATEST = 253_402_300_800 * 10**6
"""The year 10000."""
DAY_MICROS = 86_400 * 10**6
SAMPLE = 20_586 * DAY_MICROS
"""The day that `check_format` writes and reads back."""

# DuckDB's casts also take `epoch` and the offset +99:00, so the shape is checked first.
DATE = r"\d{4}[-/]\d\d?[-/]\d\d?"
CLOCK = r"[T ]\d\d?:\d\d(:\d\d(\.\d+)?)?"
ZONE = r"(Z|[+-](0\d|1[0-4])(:?[0-5]\d)?)"
UTC_LENGTHS = (20, *range(22, 28))
"""The lengths of a time that ends in Z, with seconds and up to six decimals."""
EPOCH_NUMBER = r"\d+(\.\d*)?([eE]\+?\d+)?"
COMPACT_DATE = r"(19|20)\d{6}(\d{4}|\d{6})?(\.0+)?"

NORMALISATIONS = {
    r"^(\d+)\.0+$": r"\1",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)T?": r"\1-\2-\3T",
    r"T(\d\d)(\d\d)(\d\d)": r"T\1:\2:\3",
    r"T(\d\d)(\d\d)": r"T\1:\2",
    r"T(\d\d)($|[Z+-])": r"T\1:00\2",
    r"(\d)T$": r"\1",
    r":(\d\d),": r":\1.",
    r"(:\d\d):60": r"\1:59",
    r"(Z|[+-]\d\d:?\d\d)\[[A-Z0-9_/+-]+\]$": r"\1",
    r"([+-]\d{4}) [A-Z]+$": r"\1",
    r" ?(UTC|GMT)$": "Z",
    r" ([Z+-])": r"\1",
}
"""Rarer forms, rewritten step by step towards `2026-05-01T12:00:00Z`: compact dates, an hour
alone, a decimal comma, a leap second, and zones as Java, Go and SQL print them."""


@cache
def _connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "threads": 1,
            "async_threads": 0,
            # Only a ceiling. It must clear the parse of the densest event allowed, about 250 MB.
            "memory_limit": "512MB",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
    )
    # The time zone and the calendar would default to the machine's.
    connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
    connection.execute("SET enable_progress_bar = false; SET enable_external_access = false")
    # These queries are plain projections, and planning is most of what a small batch costs.
    connection.execute("PRAGMA disable_optimizer")
    return connection


@cache
def _statements() -> Statements:
    return Statements(_connection())


def query(sql: str, events: pa.Table, **parameters: object) -> pa.Table:
    """Run `sql` on the table `events`, keeping its order. Users' text goes in `parameters`."""
    with _LOCK:
        connection = _connection()
        connection.register("events", _in_small_chunks(events))
        try:
            if len(events) <= FEW_ROWS:
                return _statements().table(sql, parameters)
            return connection.sql(sql, params=parameters).to_arrow_table()
        finally:
            connection.unregister("events")


def _in_small_chunks(events: pa.Table) -> pa.Table:
    """Cut large events into chunks, since DuckDB holds a whole chunk's parse trees at once."""
    if "document" not in events.column_names or events.nbytes <= CHUNK_BYTES:
        return events
    sizes = pc.binary_length(events["document"]).fill_null(0).to_numpy()
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // CHUNK_BYTES)) + 1
    return pa.concat_tables(events[start:stop] for start, stop in pairwise([0, *cuts, len(events)]))


def normalised(texts: Column, spelling: Callable[[str], str]) -> Column:
    """Apply `spelling` once to each distinct text. Null is the empty text."""
    coded = pc.dictionary_encode(_in_one_piece(texts), null_encoding="encode")
    spelled = pa.array([spelling(text or "") for text in coded.dictionary.to_pylist()], pa.string())
    return texts if spelled.equals(coded.dictionary) else spelled.take(coded.indices)


def _in_one_piece(column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def trim(texts: Column) -> Column:
    """Return the texts without outer spaces, and null where there is no value."""
    trimmed = pc.utf8_trim_whitespace(texts)
    if (pc.min(pc.binary_length(trimmed)).as_py() or 0) > max(map(len, NOTHING)):
        return trimmed
    return pc.if_else(pc.is_in(trimmed, pa.array(NOTHING)), None, trimmed)


def read_ids(texts: Column) -> Column:
    """Return trimmed ids. A whole number loses its `.0` as text, so a long one stays exact."""
    ids = trim(texts)
    if not (may_hold(ids, ".") and pc.any(pc.match_substring(ids, ".0")).as_py()):
        return ids
    return pc.replace_substring_regex(ids, f"^{WHOLE_NUMBER.pattern}$", r"\1")


def normalise_uuids(ids: Column, case: Callable[[Column], Column] = pc.ascii_lower) -> Column:
    """Put UUIDs in one case, on which databases and languages disagree.

    Any other id stays as it is, since its case may matter.
    """
    recased = case(ids)
    if recased.equals(ids):
        return ids
    return pc.if_else(pc.match_substring_regex(ids, UUID), recased, ids)


def is_set(text: str) -> bool | None:
    """Return whether a `one_hot` field is set, or None if its text is no flag."""
    value = normalise_side(text)
    return False if not value or says_unknown(value) else FLAGS.get(value)


def read_versions(texts: Column) -> Column:
    """Return versions, spelled like ids. A version named like the pool is put in quotes."""
    versions = read_ids(texts).fill_null("")
    return pc.if_else(pc.equal(versions, ALL_VERSIONS), f"'{ALL_VERSIONS}'", versions)


def read_scores(texts: Column) -> Column:
    """Return the texts as numbers, and null where a text is not a finite number."""
    texts = as_shares(texts)
    scores = pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, None).cast(pa.float64())
    return pc.if_else(pc.is_finite(scores), scores, None)


def shortest_float32(value: float) -> float:
    """Return the shortest decimal that gives this 32-bit float.

    Merely widened to a double, a 32-bit 0.7 is 0.699999988, and on the wrong side of its cutoff.
    """
    return float(str(np.float32(value)))


def read_birth_dates(texts: Column, born: Time, from_table: Column) -> Column:
    """Return dates as numbers such as 19850123, and null where a text is not a date."""
    texts = trim(texts)
    # The day as it was written, which in UTC may be another.
    texts = pc.replace_substring_regex(texts, f"^({DATE}){CLOCK}.*", r"\1")
    number = pc.match_substring_regex(texts, NUMBER)
    compact = pc.match_substring_regex(texts, f"^{COMPACT_DATE}$")
    written = texts if born.format else pc.if_else(pc.and_not(number, compact), None, texts)
    # Connect without its schema leaves a DATE as days since 1970.
    is_days = pc.and_(from_table, pc.match_substring_regex(texts, r"^-?\d{1,5}$"))
    days = pc.if_else(is_days, texts, None).cast(pa.int64())
    micros = pc.coalesce(
        read_times(written, born.but(timezone="UTC")), within_range(pc.multiply(days, DAY_MICROS))
    )
    return as_day_numbers(micros)


def as_day_numbers(micros: Column) -> Column:
    """Return times as numbers such as 19850123, which differ by 10,000 for each whole year."""
    days = micros.cast(pa.timestamp("us"))
    months = pc.add(pc.multiply(pc.year(days), 100), pc.month(days))
    return pc.add(pc.multiply(months, 100), pc.day(days))


def in_sample(ids: Column, below: str) -> Column:
    """Return whether each id is in the sample: whether its MD5, in hex, sorts before `below`."""
    return query("SELECT md5(id)[:8] < $below FROM events", pa.table({"id": ids}), below=below)[0]


def read_times(texts: Column, time: Time) -> Column:
    """Return the texts as microseconds since 1970, and null where a text is not a time."""
    # A typed column of a file arrives in ISO 8601, whatever `format` says of the text ones.
    readers = (_formatted, _iso) if time.format else (_iso, _epoch, _rare_forms)
    return _in_turn(readers, texts, time)


def _in_turn(
    readers: Sequence[Callable[[Column, Time], Column]], texts: Column, time: Time
) -> Column:
    """Read times with each reader in turn, giving it the texts that are still unread."""
    micros = readers[0](texts, time)
    for read in readers[1:]:
        if micros.null_count:
            micros = pc.coalesce(micros, read(pc.if_else(micros.is_null(), texts, None), time))
    return micros


def check_format(time: Time) -> None:
    """Refuse a format that cannot read back a day which it has written."""
    try:
        sample = pa.table({"micros": [SAMPLE]})
        sql = "SELECT strftime(make_timestamptz(micros), $format) FROM events"
        micros = _formatted(query(sql, sample, format=time.format)[0], time)[0].as_py()
    except duckdb.Error:
        micros = None
    if micros is None or abs(micros - SAMPLE) > 2 * DAY_MICROS:
        raise ConfigError(
            "time.format: This cannot be used. Write it with strptime codes for at "
            "least the year, month and day, such as %d/%m/%Y %H:%M."
        )


def _formatted(texts: Column, time: Time) -> Column:
    """Read the times that are written in `time.format`."""
    parsed = "try_strptime(text, $format)"
    sql = rf"""CASE WHEN NOT regexp_matches(text, '\d') THEN NULL
        WHEN typeof({parsed}) LIKE '%ZONE' THEN epoch_us({parsed})
        ELSE {_in_zone(parsed)} END"""
    return _micros(sql, texts, format=time.format, zone=time.timezone)


def _iso(texts: Column, time: Time) -> Column:
    return _in_turn((_utc, _zoned, _local), texts, time)


def _utc(texts: Column, _: Time) -> Column:
    """Read the times if all are written like `2026-05-01T12:00:00.123Z`, and else read none.

    Arrow reads this most common form eight times as fast as `_zoned`, but only a whole column.
    """
    lengths = pc.min_max(pc.binary_length(texts)).as_py().values()
    if (
        all(length in UTC_LENGTHS for length in lengths)
        and pc.all(pc.ends_with(texts, "Z")).as_py()
    ):
        with suppress(pa.ArrowInvalid):
            return within_range(texts.cast(pa.timestamp("us", "UTC")).cast(pa.int64()))
    return pa.nulls(len(texts), pa.int64())


def _zoned(texts: Column, _: Time) -> Column:
    return _shaped(f"{DATE}{CLOCK}{ZONE}", "epoch_us(try_cast(text AS TIMESTAMPTZ))", texts)


def _local(texts: Column, time: Time) -> Column:
    sql = _in_zone("try_cast(text AS TIMESTAMP)")
    return _shaped(f"{DATE}({CLOCK})?", sql, texts, zone=time.timezone)


def _epoch(texts: Column, _: Time) -> Column:
    """Read epochs. Their size tells seconds from milliseconds, microseconds and nanoseconds."""
    number = "try_cast(text AS DOUBLE)"
    # Under 10^8 is more likely a year, a spreadsheet's day or a placeholder than a time.
    epoch = f"""CASE WHEN regexp_full_match(text, '{COMPACT_DATE}') OR {number} < 1e8 THEN NULL
        WHEN {number} < 1e11 THEN try_cast({number} * 1e6 AS BIGINT)
        WHEN {number} < 1e14 THEN try_cast({number} * 1e3 AS BIGINT)
        WHEN {number} < 1e17 THEN try_cast(text AS BIGINT)
        ELSE try_cast(text AS BIGINT) // 1000 END"""
    return _shaped(EPOCH_NUMBER, epoch, texts)


def _shaped(shape: str, sql: str, texts: Column, **parameters: object) -> Column:
    """Read with `sql` the texts that match `shape`. The others are null.

    No query is run if no text matches, since planning costs more than a small batch does.
    """
    fits = pc.match_substring_regex(texts, f"^(?:{shape})$")
    if not pc.any(fits).as_py():
        return pa.nulls(len(texts), pa.int64())
    return _micros(
        sql, texts if pc.all(fits).as_py() else pc.if_else(fits, texts, None), **parameters
    )


def _rare_forms(texts: Column, time: Time) -> Column:
    """Read the times that `NORMALISATIONS` can rewrite as ISO 8601."""
    texts = pc.ascii_upper(texts)
    for pattern, replacement in NORMALISATIONS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return _iso(texts, time)


def _in_zone(local: str) -> str:
    """Return SQL for the epoch of a local time in `$zone`. UTC is spared the slow look-up."""
    return f"if($zone = 'UTC', epoch_us({local}), epoch_us(timezone($zone, {local})))"


def _micros(sql: str, texts: Column, **parameters: object) -> Column:
    """Evaluate `sql`, which gives microseconds, for each `text`."""
    table = query(f"SELECT {sql} FROM events", pa.table({"text": texts}), **parameters)
    return within_range(table[0])


def within_range(micros: Column) -> Column:
    """Return the times, with null for any before 1900 or after 9999."""
    return pc.if_else(
        pc.and_(pc.greater_equal(micros, EARLIEST), pc.less(micros, LATEST)), micros, None
    )
