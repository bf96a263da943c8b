"""The SQLite file that keeps each day's sums for `keep_history`. It holds no id.

A stored day mirrors the ledger for as long as the ledger holds all of that day. After that, or
once the ledger has been replaced, the day gives way only to a count that is at least as full.
Times are whole minutes since 1970, and days are whole days since then, in UTC.
"""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from sqlite3 import Connection
from typing import Literal, NamedTuple

from pydantic import BaseModel

from monitor.config.values import MINUTES_PER_DAY
from monitor.counts import Loss

FILE = "history.sqlite"
FIRST_FORMAT = """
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
"""
WITH_OMISSIONS = """
    ALTER TABLE days ADD COLUMN known_at INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE days ADD COLUMN sealed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE days ADD COLUMN topics TEXT;
    UPDATE days SET known_at = CAST(updated_at / 60 AS INTEGER), sealed = day < whole_from
        FROM models WHERE models.model = days.model;
    CREATE TABLE progress (model TEXT PRIMARY KEY, progress TEXT NOT NULL);
    INSERT INTO progress SELECT model, json_object(
        'updated_at', updated_at, 'read_until', CAST(updated_at / 60 AS INTEGER)
    ) FROM models;
    DROP TABLE models;
    CREATE TABLE omissions (
        model TEXT NOT NULL,
        key TEXT NOT NULL,
        topics TEXT NOT NULL,
        cause TEXT NOT NULL,
        start INTEGER NOT NULL,
        "end" INTEGER NOT NULL,
        predictions INTEGER
    );
    CREATE INDEX omissions_of_model ON omissions (model, key);
    CREATE TABLE limits (setting TEXT NOT NULL, value INTEGER NOT NULL, replaced_at REAL)
"""
MIGRATIONS = (FIRST_FORMAT, WITH_OMISSIONS)
"""Script n takes the file from format n to n + 1. Add to the end; never edit a released one."""
TABLES_BY_MODEL = ("days", "omissions", "progress")

StoredDesignEffects = dict[str, dict[str, float]]
"""A day's design effects by attribute and group, where they are above 1."""
Topics = Mapping[str, str]
"""Each stream's topic."""
OmissionCause = Literal[
    "before_first_read", "records_lost", "too_old", "not_imported", "not_read", "state_lost",
    "damaged",
]  # fmt: skip


class Day(NamedTuple):
    """One model's stored day, with its numbers of predictions and of known outcomes."""

    day: int
    predictions: int
    outcomes: int
    sums: bytes
    """The day's sums, as `ledger.days` packs them."""
    design_effects: StoredDesignEffects
    losses: list[Loss]
    """The counted losses of outcomes that could have been of this day."""
    known_at: int
    """The minute up to which the topics had been read when the day was last counted."""


class Omission(NamedTuple):
    """A stretch of time in which the history lacks predictions, or may lack them."""

    cause: OmissionCause
    start: int
    end: int
    predictions: int | None = None
    """The most that are missing, where that is known."""

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end


class HistoryProgress(BaseModel, frozen=True):
    """How far one model's history has come."""

    updated_at: datetime | None = None
    read_until: int | None = None
    """The last minute at which the agent had read all its topics. None if no agent has run."""
    topics: Topics = {}
    accepted: int = 0
    """The ledger's total of events. A ledger with fewer was restored from an older copy."""
    is_restarting: bool = False
    """The model has started afresh, and has not yet read its topics to their end."""
    interrupted_at: int | None = None
    """`read_until` when the ledger was lost, until the new ledger has caught up."""
    reread_at: datetime | None = None
    """When the agent last began to read another copy of events that the history has counted."""
    settled_before: int = 0
    """The days before this one were counted by `reread_at`, so later gaps do not touch them."""

    def but(self, **changes: object) -> "HistoryProgress":
        return self.model_copy(update=changes)


def read_progress(db: Connection) -> dict[str, HistoryProgress]:
    """Return how far each model's history has come, by the model's name."""
    rows = db.execute("SELECT model, progress FROM progress")
    return {model: HistoryProgress.model_validate_json(progress) for model, progress in rows}


def progress_of(db: Connection, model: str) -> HistoryProgress:
    """Return how far one model's history has come, which is nowhere if it has none."""
    stored = db.execute("SELECT progress FROM progress WHERE model = ?", [model]).fetchone()
    return HistoryProgress.model_validate_json(stored[0]) if stored else HistoryProgress()


def write_progress(db: Connection, model: str, progress: HistoryProgress) -> None:
    db.execute("REPLACE INTO progress VALUES (?, ?)", [model, progress.model_dump_json()])


def write_days(
    db: Connection, model: str, days: list[Day], topics: Topics, held_from: int, delay: int
) -> None:
    """Store the ledger's days, and delete the mirrored days that the ledger has ceased to have.

    The ledger has expired nothing of the days from `held_from` on, so those are mirrored unless
    they are sealed. Any other stored day is replaced only by a count that is at least as full.
    """
    parameters = {
        "model": model,
        "held_from": held_from,
        "topics": json.dumps(topics),
        "delay": delay,
    }
    mirrored = "NOT sealed AND day >= :held_from"
    db.execute(
        f"""
        DELETE FROM days WHERE model = :model AND {mirrored}
            AND day NOT IN (SELECT value FROM json_each(:days))
        """,
        parameters | {"days": json.dumps([day.day for day in days])},
    )
    db.execute(
        "UPDATE days SET topics = :topics WHERE model = :model AND topics IS NULL", parameters
    )
    # A day whose outcomes were all due when it was last written is left alone unless it changed.
    db.executemany(
        f"""
        INSERT INTO days VALUES (
            :model, :day, :predictions, :outcomes, :sums, :design_effects, :losses, :known_at, 0,
            :topics
        ) ON CONFLICT DO UPDATE SET
            predictions = :predictions, outcomes = :outcomes, sums = :sums, losses = :losses,
            design_effects = iif(sums IS :sums, design_effects, :design_effects),
            topics = iif(sums IS :sums, topics, :topics), known_at = :known_at, sealed = 0
        WHERE ({mirrored} OR :predictions >= predictions AND :outcomes >= outcomes) AND (
            (sums, losses, sealed) IS NOT (:sums, :losses, 0)
            OR known_at - :delay < (day + 1) * {MINUTES_PER_DAY}
        )
        """,
        [
            parameters
            | day._asdict()
            | {"design_effects": json.dumps(day.design_effects), "losses": json.dumps(day.losses)}
            for day in days
        ],
    )


def read_days(db: Connection, model: str, first: int, end: int) -> tuple[list[Day], list[int]]:
    """Return the stored days from `first` up to `end`, and the numbers of any that are damaged."""
    rows = db.execute(
        """
        SELECT day, predictions, outcomes, sums, design_effects, losses, known_at FROM days
        WHERE model = ? AND day >= ? AND day < ? ORDER BY day
        """,
        [model, first, end],
    )
    days, damaged = [], []
    for day, predictions, outcomes, sums, effects, losses, known_at in rows:
        try:
            parsed = dict(json.loads(effects)), [Loss(*loss) for loss in json.loads(losses)]
            days.append(Day(day, int(predictions), int(outcomes), sums, *parsed, int(known_at)))
        except (TypeError, ValueError):
            damaged.append(day)
    return days, damaged


def predictions_by_day(db: Connection, model: str) -> dict[int, int]:
    return dict(db.execute("SELECT day, predictions FROM days WHERE model = ?", [model]))


def seal(db: Connection, model: str) -> None:
    """Stop mirroring the stored days, because a new ledger may hold only a part of each."""
    db.execute("UPDATE days SET sealed = 1 WHERE model = ?", [model])


def unseal(db: Connection, model: str, days: Iterable[int]) -> None:
    """Let these stored days mirror the ledger again."""
    db.executemany(
        "UPDATE days SET sealed = 0 WHERE model = ? AND day = ?", [(model, day) for day in days]
    )


def delete_counted_from(db: Connection, model: str, topics: Topics) -> list[int]:
    """Delete what was counted from any of these topics, and return the days that went."""
    counted_from = """
        model = :model AND (topics IS NULL OR EXISTS (
            SELECT key, value FROM json_each(topics)
            INTERSECT SELECT key, value FROM json_each(:wrong)
        ))
    """
    parameters = {"model": model, "wrong": json.dumps(topics)}
    days = [day for (day,) in db.execute(f"SELECT day FROM days WHERE {counted_from}", parameters)]
    for table in ("days", "omissions"):
        db.execute(f"DELETE FROM {table} WHERE {counted_from}", parameters)
    return sorted(days)


def write_omissions(
    db: Connection, model: str, topics: Topics, omissions: Mapping[str, Iterable[Omission]]
) -> None:
    """Replace the omissions under each key. A key names what caused them, such as one gap."""
    for key, parts in omissions.items():
        db.execute("DELETE FROM omissions WHERE model = ? AND key = ?", [model, key])
        db.executemany(
            "INSERT INTO omissions VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(model, key, json.dumps(topics), *omission) for omission in parts],
        )


def delete_omissions_within(db: Connection, model: str, start: int, end: int) -> None:
    """Delete a model's omissions that lie wholly between two minutes."""
    db.execute(
        'DELETE FROM omissions WHERE model = ? AND start >= ? AND "end" <= ?', [model, start, end]
    )


def read_omissions(db: Connection, model: str) -> list[Omission]:
    rows = db.execute(
        'SELECT cause, start, "end", predictions FROM omissions WHERE model = ?', [model]
    )
    return [Omission(*row) for row in rows]


def expire(db: Connection, before: int) -> None:
    """Delete every model's days before the day `before`, and the omissions that end by then."""
    db.execute("DELETE FROM days WHERE day < ?", [before])
    db.execute('DELETE FROM omissions WHERE "end" <= ?', [before * MINUTES_PER_DAY])


def rename(db: Connection, old: str, new: str) -> None:
    """Move a model's history to a new name. Doing so twice changes nothing more.

    If a removed model's history has that name, it is kept as `NAME (earlier)`.
    """
    stored = read_progress(db)
    if old not in stored:
        return
    if new in stored:
        rename(db, new, f"{new} (earlier)")
    for table in TABLES_BY_MODEL:
        db.execute(f"UPDATE {table} SET model = ? WHERE model = ?", [new, old])
