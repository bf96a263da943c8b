"""A model's sums as they were known at each past time, for a replay.

Each event holds from its own time until the next event of its id. So an outcome counts once it is
known, and a correction once it is made. A *span* is a prediction, joined to one of its outcomes or
to none, with the minutes in which both hold: from `since` up to `until`.
"""

from monitor.config.streams import StreamName
from monitor.config.values import minutes
from monitor.ledger.breakdowns import Sums, sum_by_group
from monitor.ledger.cells import cell_columns, joined
from monitor.ledger.database import minute_of
from monitor.ledger.groups import has_no_decision
from monitor.ledger.join import KEYS, event_time, in_order, keep_latest, orderable
from monitor.ledger.measures import any_left, contributions, number_columns, sums_of
from monitor.ledger.moves import is_repeated, move_on
from monitor.ledger.rollups import joint
from monitor.ledger.schema import Tables
from monitor.ledger.windows import FIRST_MINUTE, LAST_MINUTE, Periods

TIMED_STREAMS: tuple[StreamName, ...] = ("predictions", "outcomes")
"""The streams whose events hold for a time. A person's latest event holds at every time."""


def sums_over_time(tables: Tables, periods: Periods) -> Sums:
    """Return the sums of the predictions in `periods.within`, and drop the tables of events.

    `tables` holds every event, as `append` stores them. The temporary tables `spans` and
    `timeline_cells` stay, for `PairsOverTime`.
    """
    db, model, minute = tables.db, tables.model, minute_of("micros")
    start, end = periods.within
    if model.has_levels:
        move_on(tables, tables["predictions"])
    db.run(f"DELETE FROM {tables['predictions']} WHERE {minute} < {start} OR {minute} >= {end}")
    _drop_undecided_after_decisions(tables)
    keep_latest(tables, "people")
    _keep_joined(tables)
    db.run(";".join(f"DROP TABLE {tables[stream]}" for stream in TIMED_STREAMS))
    _keep_spans(tables)
    _keep_sums(tables)
    return sum_by_group(
        tables, "timeline_cells", periods.min_size, periods.max_versions, joint(model)
    )


def _drop_undecided_after_decisions(tables: Tables) -> None:
    """Delete each prediction without a decision whose id had one by then, and so keeps it."""
    happened = event_time(tables, "predictions")
    if not tables.db.rows(f"FROM {tables['predictions']} WHERE {has_no_decision()} LIMIT 1"):
        return
    tables.db.run(f"""
        DELETE FROM {tables["predictions"]} later USING (
            SELECT id, version, decision, {happened} AS happened FROM {tables["predictions"]}
        ) earlier
        WHERE {has_no_decision("later.decision")} AND NOT {has_no_decision("earlier.decision")}
            AND later.id = earlier.id AND later.version = earlier.version
            AND {happened} >= earlier.happened
    """)


def _keep_joined(tables: Tables) -> None:
    """Fill the temporary table `joined` with each prediction beside each of its outcomes.

    Both hold from `since` up to `until`. A prediction waits for its first outcome from
    `waits_since` up to `waits_until`. Either stretch may be empty.
    """
    model = tables.model
    # An outcome that is known before its prediction matures might as well be known at once.
    # Saying so leaves most predictions with a single span.
    matures = f"{minute_of('p.micros')} + {minutes(model.delay)}"
    outcome_since, outcome_until = (
        f"CASE WHEN o.{edge} <= {matures} THEN {FIRST_MINUTE} ELSE o.{edge} END"
        for edge in ("since", "until")
    )
    more = f"""
        greatest(p.since, {outcome_since}) AS since, least(p.until, {outcome_until}) AS until,
        CASE WHEN o.is_first THEN p.since END AS waits_since,
        least(p.until, {outcome_since}) AS waits_until, p.subject
    """
    predictions, outcomes = (_while_they_hold(tables, stream) for stream in TIMED_STREAMS)
    tables.db.keep("joined", joined(model, predictions, outcomes, tables["people"], more))
    tables.db.forget(*(f"repeated_{stream}" for stream in TIMED_STREAMS))


def _while_they_hold(tables: Tables, stream: StreamName) -> str:
    """Return a subquery for a stream's events, each of which holds from `since` up to `until`.

    `is_first` says that no event of its id held earlier. Only the events of repeated ids need
    sorting, and those are put in the temporary table `repeated_STREAM`.
    """
    happened, rows = minute_of(event_time(tables, stream)), tables[stream]
    tables.db.keep(
        f"repeated_{stream}",
        f"""
        SELECT * EXCLUDE (rowid), max({happened}) OVER history AS since,
            lead({happened}, 1, {LAST_MINUTE}) OVER history AS until,
            since = first_value({happened}) OVER history AS is_first
        FROM {orderable(tables, stream, rows, is_repeated(rows))} WINDOW history AS (
            PARTITION BY {KEYS[stream]} ORDER BY {in_order(tables, stream, "ASC")}
        ) QUALIFY since < until
        """,
    )
    return f"""(
        SELECT *, {happened} AS since, {LAST_MINUTE} AS until, true AS is_first
        FROM {rows} ANTI JOIN repeated_{stream} USING (id)
        UNION ALL BY NAME FROM repeated_{stream}
    )"""


def _keep_spans(tables: Tables) -> None:
    """Turn the temporary table `joined` into the temporary tables `timeline_cells` and `spans`."""
    model, columns = tables.model, cell_columns(tables.model)
    waiting = "waits_since AS since, waits_until AS until, NULL AS result, false AS late"
    if model.outcomes and model.outcomes.amount:
        waiting += ", NULL AS actual"
    rows = f"""(
        FROM joined WHERE since < until
        UNION ALL SELECT * REPLACE ({waiting}) FROM joined WHERE waits_since < waits_until
    )"""
    tables.db.keep(
        "timeline_cells",
        f"""
        SELECT row_number() OVER () AS cell, 0 AS grouping_set, *
        FROM (SELECT DISTINCT {", ".join(columns)} FROM {rows})
        """,
    )
    same = " AND ".join(f"cells.{field} IS NOT DISTINCT FROM spans.{field}" for field in columns)
    carried = ", ".join(["cell", "minute", "since", "until", "subject", *number_columns(model)])
    tables.db.keep(
        "spans", f"SELECT {carried}, 1 AS n FROM {rows} spans JOIN timeline_cells cells ON {same}"
    )
    tables.db.forget("joined")


def _keep_sums(tables: Tables) -> None:
    """Fill the table `sums`, adding each span at `since` and taking it off at `until`."""
    model, added = tables.model, contributions(tables.model)
    entering = ", ".join(f"{sql} AS {field}" for field, sql in added.items())
    leaving = ", ".join(f"-{sql}" for sql in added.values())
    tables.db.keep(
        "sums",
        f"""
        SELECT cell, minute, known, {sums_of(model)}, minute AS first, minute AS last FROM (
            SELECT cell, minute, since AS known, {entering} FROM spans
            UNION ALL SELECT cell, minute, until, {leaving} FROM spans WHERE until < {LAST_MINUTE}
        ) GROUP BY ALL HAVING {any_left(model)}
        """,
    )
