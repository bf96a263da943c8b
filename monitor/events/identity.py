"""Which decision or person an event is about, and when it happened."""

from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.streams import People, Predictions, Stream, Time
from monitor.errors import InputError
from monitor.events.batch import BatchBuilder, Column
from monitor.events.connect import plain_dates
from monitor.events.fields import NOT_A_VALUE, text_column
from monitor.events.values import DAY_MICROS, LATEST, normalise_uuids, read_ids, read_times, trim
from monitor.health import LOG_OLD_ROWS
from monitor.numerals import may_hold
from monitor.sources.base import IN_A_FILE

ROUNDED = r"^\d\.\d{1,8}E\+\d\d$"
"""How a spreadsheet saves a long number, which makes many ids one."""
INDEXED = r"#\d+$"


def reject_unreadable(events: BatchBuilder, field: str, role: str) -> None:
    """Reject the events whose field holds an object, an array or bytes."""
    if may_hold(texts := events[text_column(field)], NOT_A_VALUE):
        events.reject(
            pc.equal(texts, NOT_A_VALUE),
            f"invalid_{role}",
            f"`{field}` holds an object, an array or bytes. Name a field that holds one value.",
        )


def identify(events: BatchBuilder, stream: Stream, *, names_rows: bool = False) -> None:
    """Add the columns `id` and `given_id`, and reject the events that have no usable id.

    Rows that share their event's id get their index too, as in `r1#0`. With `names_rows`, the ids
    refer to such rows, and an id without an index means the first row.
    """
    _read_id(events, stream)
    if names_rows and stream.id:
        indexed = pc.match_substring_regex(events["id"], INDEXED)
        first = pc.binary_join_element_wise(events["id"], "0", "#")
        events["id"] = pc.if_else(indexed, events["id"], first)
    events["given_id"] = events["id"]
    if stream.id:
        events["id"] = normalise_uuids(events["id"])


def _read_id(events: BatchBuilder, stream: Stream) -> None:
    """Read `id` from the stream's field. Without such a field, the id is the line's number."""
    if stream.id is None:
        lines = events["offset"].cast(pa.string())
        events["id"] = with_index(lines, events["item"]) if stream.row_array else lines
        return
    column = text_column(stream.id)
    if "key_id" in events:
        _fall_back_on_keys(events, stream.id)
    reject_unreadable(events, stream.id, "id")
    events["id"] = read_ids(events[column])
    events.reject(events["id"].is_null(), "missing_id", _missing(stream.id, "id", stream))
    if may_hold(events["id"], "+"):
        events.reject(
            pc.match_substring_regex(events["id"], ROUNDED),
            "rounded_id",
            f"`{stream.id}` was rounded by a spreadsheet and has lost digits. Export it as text.",
        )
    if "shares_id" in events:
        events.reject(
            pc.and_not(events["deleted"], pc.match_substring_regex(events["id"], INDEXED)),
            "missing_row_index",
            "A deletion must name one row. Send one per row, with the key `ID#INDEX`.",
        )
        events["id"] = pc.if_else(
            events["deleted"], events["id"], with_index(events["id"], events["item"])
        )


def read_event_times(events: BatchBuilder, stream: Stream, now: datetime) -> None:
    """Add the column `micros`: the event's time, or else its record's.

    Events with no usable time, or a time more than a day ahead, are rejected.
    """
    events["recorded"] = _from_millis(events["record_ms"])
    if stream.time:
        _read_time(events, stream, stream.time)
    elif "changed_ms" in events:
        events["micros"] = pc.coalesce(_from_millis(events["changed_ms"]), events["recorded"])
    else:
        events["micros"] = events["recorded"]
    in_file = pc.equal(events["partition"], IN_A_FILE)
    events["micros"] = pc.coalesce(events["micros"], pc.if_else(in_file, 0, None))
    events.reject(
        events["micros"].is_null(), "missing_time", "The record has no time. Name a `time` field."
    )
    latest = pc.max_element_wise(events["recorded"], int(now.timestamp() * 10**6))
    events.reject(
        pc.and_not(pc.greater(events["micros"], pc.add(latest, DAY_MICROS)), events["deleted"]),
        "future_time",
        f"`{stream.time.field if stream.time else 'source.ts_ms'}` is more than a day ahead. "
        "Check its unit and format, and the producer's clock.",
    )
    if isinstance(stream, People):
        _order_among_tombstones(events)


def require_times(events: BatchBuilder, stream: Stream) -> None:
    """Raise `InputError` if ages are needed and a file's lines have no time to take them at."""
    undated = pc.and_(pc.equal(events["micros"], 0), pc.equal(events["partition"], IN_A_FILE))
    if not stream.time and pc.any(undated).as_py():
        raise InputError(
            "`born` gives the age on the day of each prediction, so name `predictions.time`. If "
            "the file has no dates, add a column with the day on which the decisions were made."
        )


def _read_time(events: BatchBuilder, stream: Stream, time: Time) -> None:
    """Read `micros` from the `time` field. An event that may lack it gets its record's time."""
    events["micros"] = trim(plain_dates(events, time.field))
    events["undated"] = events["deleted"]
    if not isinstance(stream, Predictions):
        # A row's date is often null, as when its result is taken back. The change has a time.
        unset = pc.and_(events["from_table"], events["micros"].is_null())
        events["undated"] = pc.or_(events["undated"], unset)
    absent = pc.and_not(events["micros"].is_null(), events["undated"])
    events.reject(absent, "missing_time", _missing(time.field, "time", stream))
    events["micros"] = read_times(events["micros"], time)
    expected = f"in the format {time.format}" if time.format else "in ISO 8601 or an epoch"
    events.reject(
        pc.and_not(events["micros"].is_null(), events["undated"]),
        "invalid_time",
        f"`{time.field}` is not a time {expected}. Set `time.format` to the way it is written.",
    )
    events["micros"] = pc.if_else(events["undated"], events["recorded"], events["micros"])


def _order_among_tombstones(events: BatchBuilder) -> None:
    """Make people records comparable with tombstones, which have only their record's time."""
    if "changed_ms" in events:
        # By the database's earlier time, a row put back would lose to its own delete's tombstone.
        events["micros"] = pc.coalesce(events["recorded"], events["micros"])
    else:
        # A producer's fast clock must not let a record outlive the erasure that follows it.
        events["micros"] = pc.min_element_wise(events["recorded"], events["micros"])


def _fall_back_on_keys(events: BatchBuilder, field: str) -> None:
    """Take a deletion's id from its key if its old row has none. Reject it if neither has."""
    column = text_column(field)
    # Where the database does not log the old row, Debezium fills its columns with "" or 0.
    row_ids = trim(events[column])
    placeholder = pc.and_(events["deleted"], pc.equal(row_ids, "0"))
    events[column] = pc.coalesce(pc.if_else(placeholder, None, row_ids), events["key_id"])
    events.reject(
        pc.and_(
            events["deleted"],
            pc.equal(trim(events[column]).fill_null(NOT_A_VALUE), NOT_A_VALUE),
        ),
        "unreadable_deletion",
        f"A deletion was not applied: neither its key nor its old row gives `{field}`. "
        + (
            LOG_OLD_ROWS if pc.any(events["from_table"]).as_py() else "Key the topic by that field."
        ),
    )


def _missing(field: str, setting: str, stream: Stream) -> str:
    """Return the advice for an absent field."""
    hint = f" Outside the rows it is `$event.{field}`." if stream.rows and field[0] != "$" else ""
    return f"`{field}` is absent or empty. Check `{setting}`.{hint}"


def _from_millis(millis: Column) -> Column:
    """Convert milliseconds to microseconds. A time that is out of range is null."""
    usable = pc.and_(pc.greater_equal(millis, 0), pc.less(millis, LATEST // 1000))
    return pc.multiply(pc.if_else(usable, millis, None), 1000)


def with_index(ids: Column, items: Column) -> Column:
    """Append each row's index to its id, as in `r1#0`."""
    return pc.binary_join_element_wise(ids.cast(pa.string()), items.cast(pa.string()), "#")
