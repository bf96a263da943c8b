"""Taking in events: keep the latest of each id, and count the difference that they make.

Only the history of the ids in a batch is fetched. Their counts before it are subtracted and their
counts after it added, so duplicates, corrections and early outcomes are one case.

A batch is worked on in temporary tables. `staged_STREAM` holds its events beside the stored events
that they can affect, and `superseded_STREAM` those of them that a later event replaces. Their
column `place` is a stored row's rowid, and is negative for a new event.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.streams import StreamName
from monitor.counts import NO_OUTCOME
from monitor.events.batch import ORDER, UNAVAILABLE, attribute_column
from monitor.events.values import LATEST
from monitor.ledger.cells import add_counts, breadth, check_added, joined, recount
from monitor.ledger.database import minute_of, name, text
from monitor.ledger.groups import has_no_decision, result_side
from monitor.ledger.moves import EVENT_TIME, move_on, move_on_staged
from monitor.ledger.schema import OWN_TIME, Tables, column

STREAMS: tuple[StreamName, ...] = ("predictions", "outcomes", "people")
KEYS: dict[StreamName, str] = {"predictions": "id, version", "outcomes": "id", "people": "id"}
"""The columns that identify an event. Among events that share them, the latest counts."""
LEAVES_A_ROW = {"predictions": "true", "outcomes": "result IS NOT NULL", "people": "NOT erased"}
"""The SQL condition under which a change to a database's table is not a deletion."""
SLICE, MIN_SLICE = 500_000, 2_000
"""How many of a stream's events are taken in at a time: for a plain model, and at least."""


def in_order(tables: Tables, stream: StreamName, direction: str = "DESC") -> str:
    """Return the SQL for ORDER BY that sorts one id's events, by default the latest first.

    The rows must come from `orderable`. A row of a database's table may be corrected to an earlier
    `time`, so for such a stream the last change counts. A prediction without a decision comes
    before all others, so that a rejected event never takes a decision back.
    """
    settings, columns = tables.model.streams.get(stream), list(ORDER)
    if settings and settings.is_table:
        columns.insert(columns.index("partition"), "tie")
        if settings.time:
            columns.remove("micros")
    keys = [f"(NOT {has_no_decision()})"] if stream == "predictions" else []
    keys += [event_time(tables, stream) if key == "micros" else name(key) for key in columns]
    return ", ".join(f"{key} {direction}" for key in keys)


def event_time(tables: Tables, stream: StreamName) -> str:
    """Return SQL for when a stored event happened, in microseconds."""
    return EVENT_TIME if _moves_on(tables, stream) else "micros"


def _moves_on(tables: Tables, stream: StreamName) -> bool:
    return stream == "predictions" and tables.model.has_levels


def orderable(tables: Tables, stream: StreamName, rows: str, where: str = "true") -> str:
    """Return a subquery for a table's rows, with their `rowid` and all that `in_order` needs.

    An id whose primary key changes is deleted in one partition and created in another, often in one
    millisecond. Each partition's last change then speaks for it: the later in the database's log
    wins the `tie`, and failing that the one which leaves a row.
    """
    settings, tie = tables.model.streams.get(stream), ""
    if settings and settings.is_table:
        tie = f""", first_value(2 * item::BIGINT + ({LEAVES_A_ROW[stream]})::INTEGER) OVER (
            PARTITION BY {KEYS[stream]}, record_ms, "partition" ORDER BY "offset" DESC
        ) AS tie"""
    return f"(SELECT rowid, *{tie} FROM {rows} WHERE {where})"


def hashed(tables: Tables, stream: StreamName, clock: int) -> str:
    """Return SQL that selects the view `batch` in the columns of its stream's table.

    Ids and subjects become keyed hashes here, so no raw id goes further. An outcome or a person
    also gets the minute at which it `arrived`, which is at least `clock`, to expire by.
    """
    stream_columns = {
        "predictions": "version, md5_number(getvariable('key') || subject) AS subject, "
        "decision, score",
        "outcomes": "result",
        "people": "erased",
    }
    columns = [*map(name, ORDER), stream_columns[stream], *tables.model.streams[stream].numbers]
    if stream != "predictions":
        written = f"if(record_ms < {LATEST // 1000}, record_ms // 60000, NULL)"
        columns.append(f"greatest({clock}, {written})::INTEGER AS arrived")
    if stream != "outcomes":
        columns += tables.attribute_columns
    if _moves_on(tables, stream):
        columns.append(f"NULL::BIGINT AS {OWN_TIME}")
    return f"SELECT md5_number(getvariable('key') || id) AS id, {', '.join(columns)} FROM batch"


def take_in(tables: Tables, events: Mapping[StreamName, pa.Table], clock: int) -> int:
    """Store one model's new events, and bring its counts up to date.

    Return how many predictions were superseded by one that says something else. `clock` is the
    minute of the model's stored clock.
    """
    # The changes that a chunk makes must fit in memory, and a wide model's are many.
    step = max(SLICE // breadth(tables.model), MIN_SLICE)
    chunks = (
        {stream: table.slice(start, step) for stream, table in events.items() if start < len(table)}
        for start in range(0, max(map(len, events.values()), default=0), step)
    )
    return sum(_take_chunk(tables, chunk, clock) for chunk in chunks)


def _take_chunk(tables: Tables, events: Mapping[StreamName, pa.Table], clock: int) -> int:
    """Store and count as many events as fit in memory, and return what `take_in` does.

    The affected ids' counts before these events are subtracted, and their counts after are added.
    Each statement has a fixed cost, so statements that would find no rows are left out.
    """
    db, size = tables.db, sum(map(len, events.values()))
    _stage_events(tables, events, clock)
    stored = _stage_stored_rows(tables, tuple(events))
    before = {stream: f"(FROM staged_{stream} WHERE place >= 0)" for stream in stored}
    after, changed = {stream: f"staged_{stream}" for stream in stored}, 0
    with db.working_on(size + sum(stored.values())):
        for stream, table in events.items():
            _fill_unavailable(tables, stream, f"staged_{stream}", table)
        with_repeats = [s for s in events if _has_repeats(tables, s, events[s], stored[s])]
        # Stored predictions are looked at for repeats only beside new ones.
        ids_may_repeat = "predictions" in with_repeats or "predictions" not in events
        for stream in with_repeats:
            _keep_superseded(tables, stream)
            after[stream] = f"(FROM staged_{stream} ANTI JOIN superseded_{stream} USING (place))"
        changes = _joined_changes(tables, after, 1, ids_may_repeat)
        if replaced := before["predictions"] if stored["predictions"] else None:
            changes += f" UNION ALL {_joined_changes(tables, before, -1, ids_may_repeat)}"
        check_added(tables, add_counts(tables, changes), after["predictions"], replaced)
        if "predictions" in with_repeats:
            changed = _count_changed(tables, "superseded_predictions", after["predictions"])
        for stream in events:
            new = f"SELECT * EXCLUDE (place) FROM {after[stream]} WHERE place < 0"
            db.run(f"INSERT INTO {tables[stream]} BY NAME {new}")
    for stream in with_repeats:
        if db.value(f"SELECT count(*) FROM superseded_{stream} WHERE place >= 0"):
            places = f"SELECT place FROM superseded_{stream}"
            db.run(f"DELETE FROM {tables[stream]} WHERE rowid IN ({places})")
    staged = [f"staged_{stream}" for stream in stored]
    db.forget(*staged, *(f"superseded_{stream}" for stream in with_repeats))
    return changed


def _stage_events(tables: Tables, events: Mapping[StreamName, pa.Table], clock: int) -> None:
    """Put each stream's new events, with their ids hashed, in its `staged_` table."""
    for stream, table in events.items():
        with tables.db.viewing("batch", table):
            # A stored row's place is its rowid, so new rows take the negative numbers.
            new = f"SELECT -row_number() OVER () AS place, * FROM ({hashed(tables, stream, clock)})"
            tables.db.keep(f"staged_{stream}", new)


def append(tables: Tables, stream: StreamName, events: pa.Table) -> None:
    """Store events without counting them, and without deleting the events that they supersede.

    The commands that read a finite dataset store everything this way, and count once at the end.
    """
    with tables.db.viewing("batch", events):
        tables.db.run(f"INSERT INTO {tables[stream]} BY NAME {hashed(tables, stream, 0)}")
    _fill_unavailable(tables, stream, tables[stream], events)


def _fill_unavailable(tables: Tables, stream: StreamName, rows: str, added: pa.Table) -> None:
    """Give each attribute that a database's update left out the value that its id had before.

    `rows` is a table to which the events `added` were just added. If the id had no value before,
    the attribute is missing.
    """
    # A record that is read again takes the value that was stored for it.
    order = in_order(tables, stream, "ASC") + ("" if rows == tables[stream] else ", place DESC")
    for factor in tables.model.factors if stream != "outcomes" else ():
        if not pc.any(pc.equal(added[attribute_column(factor)], UNAVAILABLE)).as_py():
            continue
        value, unavailable = column(factor), text(UNAVAILABLE)
        affected = f"id IN (SELECT id FROM {rows} WHERE {value} = {unavailable})"
        tables.db.run(f"""
            UPDATE {rows} updated SET {value} = coalesce(kept.value, '') FROM (
                SELECT rowid AS row, last_value(nullif({value}, {unavailable}) IGNORE NULLS) OVER (
                    PARTITION BY {KEYS[stream]} ORDER BY {order} ROWS UNBOUNDED PRECEDING
                ) AS value
                FROM {orderable(tables, stream, rows, affected)}
            ) kept WHERE updated.rowid = kept.row AND {value} = {unavailable}
        """)


def keep_latest(tables: Tables, stream: StreamName) -> None:
    """Delete from a stream's table each appended event that a later one supersedes."""
    if _moves_on(tables, stream):
        move_on(tables, tables[stream])
    superseded = _ranked(tables, stream, tables[stream], "rowid", "> 1")
    tables.db.run(f"DELETE FROM {tables[stream]} WHERE rowid IN ({superseded})")


def _ranked(tables: Tables, stream: StreamName, rows: str, columns: str, rank: str) -> str:
    """Return SQL that ranks the events of each repeated id, and selects those of some ranks.

    `rank` is a SQL condition: `= 1` gives the latest events, and `> 1` the superseded ones. Ids
    with a single row are in neither.
    """
    # A record that is read again replaces itself: it may be read for a new attribute.
    order = in_order(tables, stream) + ("" if rows == tables[stream] else ", place")
    repeated = f"id IN (SELECT id FROM {rows} GROUP BY id HAVING count(*) > 1)"
    return f"""
        SELECT {columns} FROM {orderable(tables, stream, rows, repeated)}
        QUALIFY row_number() OVER (PARTITION BY {KEYS[stream]} ORDER BY {order}) {rank}
    """


def count_appended(tables: Tables) -> None:
    """Keep only the latest appended event of each id, and count them all.

    This leaves the tables as `take_in` would have.
    """
    for stream in STREAMS:
        keep_latest(tables, stream)
    recount(tables)


def superseded_on_record(tables: Tables) -> int:
    """Return how many appended predictions are superseded by one that says something else."""
    ranked = partial(_ranked, tables, "predictions", tables["predictions"], "*")
    return _count_changed(tables, f"({ranked('> 1')})", f"({ranked('= 1')})")


def distinct_on_record(tables: Tables) -> int:
    """Return how many distinct pairs of id and version the stored predictions have."""
    keys = f"SELECT DISTINCT {KEYS['predictions']} FROM {tables['predictions']}"
    return int(tables.db.value(f"SELECT count(*) FROM ({keys})"))


class JoinSummary(NamedTuple):
    """How well the ids of the stored predictions and outcomes match. The counts are of ids."""

    outcomes: int
    """The ids that have an outcome."""
    matched: int
    """The ids that have both an outcome and a prediction."""
    outside: int
    """The matched ids whose prediction lies outside the period."""
    first: int
    last: int
    """The minutes of the first and the last prediction with an outcome."""
    repeated_predictions: int
    repeated_outcomes: int
    """The ids that have more than one prediction, and more than one outcome."""


def join_summary(tables: Tables, start: int, end: int) -> JoinSummary:
    """Count how the stored outcomes match the predictions, given a period in minutes."""
    [row] = tables.db.rows(f"""
        SELECT count(*) FILTER (outcomes > 0), count(minute),
            count(*) FILTER (minute < {start} OR minute >= {end}),
            coalesce(min(minute), 0), coalesce(max(minute), 0),
            count(*) FILTER (predictions > 1), count(*) FILTER (outcomes > 1)
        FROM (
            SELECT count(made) AS predictions, count(*) - predictions AS outcomes,
                CASE WHEN outcomes > 0 THEN max(made) END AS minute
            FROM (
                SELECT id, {minute_of("micros")} AS made FROM {tables["predictions"]}
                UNION ALL SELECT id, NULL FROM {tables["outcomes"]}
            ) GROUP BY id
        )
    """)
    return JoinSummary(*row)


def first_outcomes(tables: Tables) -> pa.Table:
    """Return when each appended prediction was `made`, and when its result was first `known`.

    Both are microseconds since 1970, and `known` is null for a prediction without a result.
    """
    return tables.db.table(f"""
        SELECT p.micros AS made, known FROM {tables["predictions"]} p LEFT JOIN (
            SELECT id, min(micros) AS known FROM {tables["outcomes"]}
            WHERE {result_side(tables.model)} <> {NO_OUTCOME} GROUP BY id
        ) USING (id)
    """)


def on_record(tables: Tables, ids: Sequence[str]) -> set[str]:
    """Return which of these raw ids belong to a stored prediction."""
    with tables.db.viewing("batch", pa.table({"id": pa.array(ids, pa.string())})):
        rows = tables.db.rows(f"""
            SELECT id FROM batch
            WHERE md5_number(getvariable('key') || id) IN (SELECT id FROM {tables["predictions"]})
        """)
    return {raw_id for (raw_id,) in rows}


def _stage_stored_rows(tables: Tables, arrived: tuple[StreamName, ...]) -> dict[StreamName, int]:
    """Add to each `staged_` table the stored rows that the new events can affect.

    Return how many rows that is for each stream. `arrived` names the streams that have new events.
    A new person affects all the predictions about them.
    """
    people = tables.model.people
    match = people.match if people else "id"
    row_counts = {}
    for stream in tables.model.streams:
        if stream == "predictions":
            ids = [f"SELECT id FROM staged_{other}" for other in arrived]
            if match == "subject" and "people" in arrived:
                about_them = f"subject IN ({ids.pop(arrived.index('people'))})"
                ids.append(f"SELECT id FROM {tables['predictions']} WHERE {about_them}")
        else:
            # The predictions are staged first, and any other row counts only beside one of them.
            ids = [f"SELECT {match if stream == 'people' else 'id'} FROM staged_predictions"]
            ids += [f"SELECT id FROM staged_{stream}"] if stream in arrived else []
        wanted = " UNION ALL ".join(ids)
        stored = f"SELECT rowid AS place, * FROM {tables[stream]} WHERE id IN ({wanted})"
        if stream in arrived:
            row_counts[stream] = tables.db.value(f"INSERT INTO staged_{stream} BY NAME {stored}")
        else:
            row_counts[stream] = tables.db.keep(f"staged_{stream}", stored)
    return row_counts


def _has_repeats(tables: Tables, stream: StreamName, events: pa.Table, stored: int) -> bool:
    """Return whether any id has several staged rows, among new `events` and `stored` old ones."""
    if not stored:
        return bool(pc.count_distinct(events["id"]).as_py() < len(events))
    repeated = f"SELECT 1 FROM staged_{stream} GROUP BY id HAVING count(*) > 1 LIMIT 1"
    return bool(tables.db.rows(repeated))


def _keep_superseded(tables: Tables, stream: StreamName) -> None:
    """Copy a stream's staged events that a later one replaces to its `superseded_` table."""
    if _moves_on(tables, stream):
        move_on_staged(tables)
    tables.db.keep(f"superseded_{stream}", _ranked(tables, stream, f"staged_{stream}", "*", "> 1"))


def _joined_changes(
    tables: Tables, rows: Mapping[StreamName, str], n: int, ids_may_repeat: bool
) -> str:
    """Return SQL that joins these rows of each stream, to be counted `n` times by `add_counts`."""
    predictions, outcomes, people = (rows.get(stream, tables[stream]) for stream in STREAMS)
    return joined(
        tables.model, predictions, outcomes, people, f"{n} AS n", ids_may_repeat=ids_may_repeat
    )


def _count_changed(tables: Tables, superseded: str, latest: str) -> int:
    """Return how many superseded predictions differ from the latest of their id and version.

    A mere duplicate does not count, and nor does a prediction without a decision. `superseded` and
    `latest` are SQL for rows of predictions. With `levels`, later events are expected.
    """
    if tables.model.has_levels:
        return 0
    # Without a time of its own, a prediction that is merely sent again has a new one.
    compared = ["decision", "score", *(["micros"] if tables.model.predictions.time else [])]
    compared += tables.model.predictions.numbers
    differs = " OR ".join(
        f"superseded.{field} IS DISTINCT FROM latest.{field}" for field in compared
    )
    return int(
        tables.db.value(f"""
            SELECT count(*) FROM {superseded} superseded JOIN {latest} latest
            USING (id, version) WHERE ({differs}) AND NOT {has_no_decision("superseded.decision")}
        """)
    )
