"""In a model with `levels`, a later event for an id moves the person on, as in a funnel.

The latest event counts, as in any model. But it takes over the time of the id's first event, so
that an offer is counted in the same window as the application that it answers. Otherwise a window
would hold this week's applications beside the offers to last month's applicants.
"""

from monitor.ledger.schema import OWN_TIME, Tables

EVENT_TIME = f"coalesce({OWN_TIME}, micros)"
"""SQL for when a prediction's event itself happened."""
AHEAD = 2**40
"""Taken from a new event's `place`, so that it replaces the copy of the same record."""


def move_on(tables: Tables, rows: str, changing: str = "true") -> None:
    """Give each event of a repeated id that id's first time, and any value that the event lacks.

    `rows` is a table of predictions, of which only those that meet `changing` are changed. The
    event that records a stage seldom repeats the applicant's attributes or score.
    """
    numbers = {key: f"{key} IS NOT NULL" for key in ("score", "subject")}
    is_given = numbers | {key: f"{key} <> ''" for key in tables.attribute_columns}
    latest = (
        f"arg_max({key}, {EVENT_TIME}) FILTER ({given}) AS value_{index}"
        for index, (key, given) in enumerate(is_given.items())
    )
    filled = (
        f"{key} = if({given}, {key}, coalesce(value_{index}, {key}))"
        for index, (key, given) in enumerate(is_given.items())
    )
    tables.db.run(f"""
        UPDATE {rows} event SET {OWN_TIME} = {EVENT_TIME}, micros = first_micros,
            {", ".join(filled)} FROM (
            SELECT id, version, min(micros) AS first_micros, {", ".join(latest)} FROM {rows}
            WHERE {is_repeated(rows)} GROUP BY id, version
        ) history WHERE event.id = history.id AND event.version = history.version AND {changing}
    """)


def move_on_staged(tables: Tables) -> None:
    """Apply `move_on` to a batch's predictions, which are staged beside the stored ones.

    A stored row must be subtracted from the counts as it was. It changes if an earlier event comes
    late, so a copy of it is staged as a new event, and replaces it.
    """
    staged = "staged_predictions"
    tables.db.run(f"""
        UPDATE {staged} SET place = place - {AHEAD} WHERE place < 0;
        INSERT INTO {staged} SELECT * REPLACE (-1 - place AS place) FROM {staged}
        WHERE place >= 0 AND {is_repeated(staged)}
    """)
    move_on(tables, staged, "place < 0")


def is_repeated(rows: str) -> str:
    """Return a SQL condition that holds for the rows whose id has several in this table."""
    return f"id IN (SELECT id FROM {rows} GROUP BY id HAVING count(*) > 1)"
