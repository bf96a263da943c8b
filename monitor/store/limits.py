"""The settings that say how much the whole agent keeps, and whether a config lowers one.

Lowering one deletes stored data, so it needs consent like any other loss. The values that have
been in force are in the history's file.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from sqlite3 import Connection

from monitor.config.model import UNDO_WITHIN
from monitor.config.root import Config
from monitor.config.values import DAY, MINUTE, MINUTES_PER_DAY, format_duration, minutes
from monitor.errors import ConfigError
from monitor.store.history import read_progress

KEEP_HISTORY, KEEP_SNAPSHOTS = "keep_history", "snapshots.keep"


def losses(db: Connection, config: Config, now: datetime) -> dict[str, str]:
    """Return each setting that this config lowers, with a sentence on what would be deleted.

    A value that was in force within the last week can be returned to freely.
    """
    rows = db.execute(
        "SELECT setting, min(value) FROM limits WHERE replaced_at IS NULL OR replaced_at > ? "
        "GROUP BY setting",
        [(now - UNDO_WITHIN).timestamp()],
    )
    floors = {KEEP_HISTORY: minutes(_reach_of_stored_days(db)), **dict(rows)}
    return {
        setting: _consequence(setting, floors[setting])
        for setting, value in _values(config).items()
        if value < floors.get(setting, 0)
    }


def is_allowed(setting: str, config: Config, allowed: bool | Collection[str]) -> bool:
    """Return whether the flags allow a loss for this setting, or for every model."""
    if isinstance(allowed, bool):
        return allowed
    return setting in allowed or all(name in allowed for name in config.models)


def apply_config(
    db: Connection, config: Config, allowed: bool | Collection[str], now: datetime
) -> None:
    """Record the config's values as those in force, or raise if one is a loss without consent."""
    refusals = [
        f"{loss} Undo the change, or start once with --allow-data-loss-for {setting}."
        for setting, loss in losses(db, config, now).items()
        if not is_allowed(setting, config, allowed)
    ]
    if refusals:
        raise ConfigError("\n".join(refusals))
    db.execute("DELETE FROM limits WHERE replaced_at <= ?", [(now - UNDO_WITHIN).timestamp()])
    for setting, value in _values(config).items():
        db.execute("DELETE FROM limits WHERE setting = ? AND value = ?", [setting, value])
        db.execute(
            "UPDATE limits SET replaced_at = ? WHERE setting = ? AND replaced_at IS NULL",
            [now.timestamp(), setting],
        )
        db.execute("INSERT INTO limits VALUES (?, ?, NULL)", [setting, value])


def _values(config: Config) -> dict[str, int]:
    """Return the config's value of each guarded setting, with a duration in minutes."""
    snapshots = {KEEP_SNAPSHOTS: config.snapshots.keep} if config.snapshots else {}
    return {KEEP_HISTORY: minutes(config.keep_history), **snapshots}


def _consequence(setting: str, before: int) -> str:
    """Return a sentence on what is deleted if a setting goes below its value `before`."""
    if setting == KEEP_SNAPSHOTS:
        return f"{setting}: It was {before}. A lower number deletes the oldest snapshots."
    reach = format_duration(before * MINUTE)
    return f"{setting}: It was {reach}. A shorter time deletes any older days and journal entries."


def _reach_of_stored_days(db: Connection) -> timedelta:
    """Return the least that `keep_history` can have been, for a file that does not record it."""
    [(first_day,)] = db.execute("SELECT min(day) FROM days")
    last_minute = max(
        (progress.read_until or 0 for progress in read_progress(db).values()), default=0
    )
    if first_day is None:
        return timedelta(0)
    # Expiry runs hourly and keeps the day that it ends in, so two days are spared.
    return max(last_minute // MINUTES_PER_DAY - first_day - 2, 0) * DAY
