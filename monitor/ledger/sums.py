"""The two queries that give sums: as known now, and as known at each past time."""

from collections.abc import Sequence

from monitor.config.values import minutes
from monitor.ledger.cells import cell_columns, placed
from monitor.ledger.database import minute_of
from monitor.ledger.groups import Sums, sum_by_group
from monitor.ledger.join import EARLIEST_FIRST, KEYS, keep_latest
from monitor.ledger.schema import Tables
from monitor.ledger.windows import FIRST_MINUTE, LAST_MINUTE, Periods, Span


def sums_now(tables: Tables, periods: Periods, minute: int, unobserved: Sequence[Span]) -> Sums:
    """As known now, and good for counting at `minute` alone.

    The minutes are cut into bands at the periods' edges, and a band goes by its first minute. So
    one scan gives a few rows per cell, however long the windows are.
    """
    first, last = periods.span(periods.on_record, minute)
    spans = [periods.span(p, minute) for p in (*periods.recent, *periods.matured, periods.history)]
    inner = {edge for span in (*spans, *unobserved) for edge in span if first < edge < last}
    tables.db.keep(
        "sums",
        f"""
        SELECT cell, {_band([first, *sorted(inner)])} AS minute, {FIRST_MINUTE} AS known,
            sum(n) AS n, min(minute) AS first, max(minute) AS last
        FROM {tables["counts"]} WHERE minute >= {first} AND minute < {last}
        GROUP BY 1, 2 HAVING sum(n) <> 0
        """,
    )
    return sum_by_group(
        tables.db, tables.model, tables["cells"], periods.smallest, periods.most_versions
    )


def _band(starts: Sequence[int]) -> str:
    """The start of a minute's band, by halving."""
    if len(starts) == 1:
        return f"({starts[0]})::INTEGER"
    middle = len(starts) // 2
    below, above = _band(starts[:middle]), _band(starts[middle:])
    return f"CASE WHEN minute < {starts[middle]} THEN {below} ELSE {above} END"


def sums_over_time(tables: Tables, periods: Periods) -> Sums:
    """As known at each past time. `tables` holds every event, as `append` stores them.

    Each event counts from its own time until the next one of its id, so an outcome counts once
    it is known, and a correction once it is made.
    """
    db, model, minute = tables.db, tables.model, minute_of("micros")
    start, end = periods.within
    db.run(f"DELETE FROM {tables['predictions']} WHERE {minute} < {start} OR {minute} >= {end}")
    keep_latest(tables, "people")
    for stream in ("predictions", "outcomes"):
        db.keep(
            f"current_{stream}",
            f"""
            SELECT *, {minute} AS since, lead({minute}, 1, {LAST_MINUTE})
                OVER (PARTITION BY {KEYS[stream]} ORDER BY {EARLIEST_FIRST}) AS until
            FROM {tables[stream]} QUALIFY since < until
            """,
        )
    predictions, people = "current_predictions", tables["people"]
    alone = placed(
        model, predictions, "(FROM current_outcomes LIMIT 0)", people, "p.since, p.until"
    )
    both = "greatest(p.since, o.since) AS since, least(p.until, o.until) AS until"
    db.keep("joined", placed(model, predictions, "current_outcomes", people, both))
    db.keep(
        "spans",
        f"""
        SELECT *, 1 AS n FROM ({alone})
        UNION ALL SELECT *, 1 FROM joined WHERE result IS NOT NULL AND since < until
        UNION ALL SELECT * REPLACE (NULL AS result, false AS late), -1 FROM joined
            WHERE result IS NOT NULL AND since < until
        """,
    )
    db.forget("current_predictions", "current_outcomes", "joined")
    _sum_by_cell(tables, cell_columns(model))
    return sum_by_group(db, model, "timeline_cells", periods.smallest, periods.most_versions)


def _sum_by_cell(tables: Tables, columns: Sequence[str]) -> None:
    listed, delay = ", ".join(columns), minutes(tables.model.delay)
    same = " AND ".join(f"cells.{each} IS NOT DISTINCT FROM spans.{each}" for each in columns)
    tables.db.keep(
        "timeline_cells",
        f"SELECT row_number() OVER () AS cell, * FROM (SELECT DISTINCT {listed} FROM spans)",
    )
    placed_spans = f"spans JOIN timeline_cells cells ON {same}"
    # An outcome that is known before its prediction matures might as well be known at once.
    # Saying so merges most changes of a minute.
    early = "cells.result IS NOT NULL OR spans.n < 0"
    known = f"CASE WHEN ({early}) AND {{0}} <= minute + {delay} THEN minute ELSE {{0}} END"
    tables.db.keep(
        "sums",
        f"""
        SELECT cell, minute, known, sum(n) AS n, minute AS first, minute AS last FROM (
            SELECT cell, minute, {known.format("since")} AS known, n FROM {placed_spans}
            UNION ALL
            SELECT cell, minute, {known.format("until")}, -n FROM {placed_spans}
            WHERE until < {LAST_MINUTE}
        ) GROUP BY ALL HAVING sum(n) <> 0
        """,
    )
