"""The SQLite file that keeps each day's sums for `keep_history`. It holds no id."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import NamedTuple

from monitor.counts import Loss

FILE = "history.sqlite"
MIGRATIONS = (
    """
    CREATE TABLE models (
        model TEXT PRIMARY KEY, updated_at REAL NOT NULL, whole_from INTEGER NOT NULL
    );
    CREATE TABLE days (
        model TEXT NOT NULL,
        day INTEGER NOT NULL,
        predictions INTEGER NOT NULL,
        outcomes INTEGER NOT NULL,
        sums BLOB NOT NULL,
        design_effects TEXT NOT NULL,
        losses TEXT NOT NULL,
        PRIMARY KEY (model, day)
    )
    """,
)
"""As those of the alert store."""

DesignEffects = dict[str, dict[str, float]]
"""By attribute and group, where it is above 1."""


class Day(NamedTuple):
    day: int
    """Since 1970, in UTC."""
    predictions: int
    outcomes: int
    sums: bytes
    """As `ledger.days` packs them."""
    design_effects: DesignEffects
    losses: list[Loss]
    """The counted losses of outcomes that could have been of this day."""


def write(
    db: Connection, model: str, days: list[Day], now: datetime, oldest: int, is_behind: bool
) -> None:
    """Within a transaction. A day that may be partial never replaces one with more events.

    The ledger lets the days up to `oldest` go, and they stay partial if its retention grows.
    While the agent is behind, any day may be partial.
    """
    db.execute(
        """
        INSERT INTO models VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET
            updated_at = excluded.updated_at, whole_from = max(whole_from, excluded.whole_from)
        """,
        [model, now.timestamp(), oldest + 1],
    )
    [(whole_from,)] = db.execute("SELECT whole_from FROM models WHERE model = ?", [model])
    db.executemany(
        """
        INSERT INTO days VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            predictions = excluded.predictions, outcomes = excluded.outcomes, sums = excluded.sums,
            design_effects = excluded.design_effects, losses = excluded.losses
        WHERE (sums, losses) <> (excluded.sums, excluded.losses)
            AND (? OR excluded.predictions >= predictions AND excluded.outcomes >= outcomes)
        """,
        [
            (model, *day[:4], *map(json.dumps, day[4:]), not is_behind and day.day >= whole_from)
            for day in days
        ],
    )


def seal(db: Connection, model: str) -> None:
    """For a ledger that starts afresh: the topics may hold only a part of any stored day."""
    db.execute(
        """
        UPDATE models SET whole_from = (
            SELECT coalesce(max(day) + 1, 0) FROM days WHERE days.model = models.model
        ) WHERE model = ?
        """,
        [model],
    )


def read(db: Connection, model: str, first: int, end: int) -> list[Day]:
    rows = db.execute(
        "SELECT day, predictions, outcomes, sums, design_effects, losses FROM days "
        "WHERE model = ? AND day >= ? AND day < ? ORDER BY day",
        [model, first, end],
    )
    return [
        Day(day, made, known, sums, json.loads(effects), [Loss(*at) for at in json.loads(losses)])
        for day, made, known, sums, effects, losses in rows
    ]


def updated_at(db: Connection) -> Mapping[str, datetime]:
    rows = db.execute("SELECT model, updated_at FROM models")
    return {model: datetime.fromtimestamp(at, UTC) for model, at in rows}


def expire(db: Connection, before: int) -> None:
    db.execute("DELETE FROM days WHERE day < ?", [before])


def rename(db: Connection, old: str, new: str) -> None:
    for table in ("days", "models"):
        db.execute(f"UPDATE OR REPLACE {table} SET model = ? WHERE model = ?", [new, old])
