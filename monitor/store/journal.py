"""The journal: what happened to each model, for whoever asks later. It holds no id.

This file stores and reads the entries. `journal_writer.py` makes those of each evaluation.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from sqlite3 import Connection
from typing import Any, Literal

from pydantic import BaseModel

from monitor.config.model import Model
from monitor.report import Incident

Kind = Literal[
    "opened", "raised", "changed", "worsened", "ended",
    "accepted", "acceptance_ended", "loss", "blind", "blind_ended",
    "health_alert", "health_alert_ended", "config", "restarted", "note",
]  # fmt: skip


class JournalEntry(BaseModel, frozen=True):
    at: datetime
    model: str
    kind: Kind
    summary: str
    incident: Incident | None = None
    """The incident that the entry is about, with its evidence at that time."""
    details: dict[str, Any] = {}


def add(db: Connection, entry: JournalEntry) -> None:
    """Write an entry that comes from no evaluation, unless the very same one is there."""
    db.execute(
        """
        INSERT INTO journal (model, at, entry) SELECT :model, :at, :entry
        WHERE NOT EXISTS (SELECT 1 FROM journal WHERE model = :model AND entry = :entry)
        """,
        {"model": entry.model, "at": entry.at.timestamp(), "entry": entry.model_dump_json()},
    )


def last_settings(entries: Sequence[JournalEntry]) -> Model | None:
    """Return the settings that a model last ran with, which outlive it in the config."""
    configs = [entry.details for entry in entries if entry.kind == "config" and entry.details]
    return Model.model_validate(configs[-1]) if configs else None


def last_two_sided_settings(entries: Sequence[JournalEntry]) -> Model | None:
    """Return the last settings with one boundary, which is that of the stored days without cuts."""
    newest_first = (last_settings([entry]) for entry in reversed(entries))
    return next((model for model in newest_first if model and not model.cuts), None)


def without_wrong_topics(entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Return the entries without those written while a stream was read that later proved wrong.

    What people have written is kept.
    """
    kept: list[tuple[JournalEntry, dict[str, Any]]] = []
    settings: dict[str, Any] = {}
    for entry in entries:
        if entry.kind == "config" and entry.details:
            settings = entry.details
        for stream, topic in entry.details.get("wrong_topics", {}).items():
            kept = [
                (old, in_force)
                for old, in_force in kept
                if old.kind == "note" or topic not in _origins(in_force.get(stream, {}))
            ]
        kept.append((entry, settings))
    return [entry for entry, _ in kept]


def _origins(stream: dict[str, Any]) -> tuple[str | None, ...]:
    return stream.get("topic"), stream.get("path")


def read(db: Connection, model: str) -> list[JournalEntry]:
    """Return a model's entries in the order of writing, so an incident opens before it ends."""
    rows = db.execute("SELECT entry FROM journal WHERE model = ? ORDER BY place", [model])
    return _with_one_id_per_incident([JournalEntry.model_validate_json(entry) for (entry,) in rows])


def _with_one_id_per_incident(entries: list[JournalEntry]) -> list[JournalEntry]:
    """Return the entries, with the id of each incident's last entry in all of its earlier ones.

    Entries that 0.2.0 wrote have no id, and the one derived for them changes with a rise.
    """
    last_ids: dict[str, str] = {}
    for position, entry in reversed([*enumerate(entries)]):
        if not (incident := entry.incident):
            continue
        key = incident_key(incident)
        if incident.resolved_at or key not in last_ids:
            last_ids[key] = incident.id
        elif incident.id != last_ids[key]:
            renamed = replace(incident, id=last_ids[key])
            entries[position] = entry.model_copy(update={"incident": renamed})
        if entry.kind == "opened":
            del last_ids[key]
    return entries


def length(db: Connection) -> int:
    """Return how many entries have ever been written."""
    return int(db.execute("SELECT coalesce(max(place), 0) FROM journal").fetchone()[0])


def ended(db: Connection, since: datetime, limit: int) -> list[Incident]:
    """Return up to `limit` incidents of any model that have ended since then, the latest first."""
    rows = db.execute(
        """
        SELECT entry FROM journal WHERE at >= ? AND json_extract(entry, '$.kind') = 'ended'
        ORDER BY place DESC LIMIT ?
        """,
        [since.timestamp(), limit],
    )
    entries = (JournalEntry.model_validate_json(entry) for (entry,) in rows)
    return [entry.incident for entry in entries if entry.incident]


def count_ended(db: Connection, since: datetime) -> int:
    """Return how many incidents of any model have ended since then."""
    query = "SELECT count(*) FROM journal WHERE at >= ? AND json_extract(entry, '$.kind') = 'ended'"
    return int(db.execute(query, [since.timestamp()]).fetchone()[0])


def expire(db: Connection, before: datetime) -> None:
    """Delete the entries before a time, except each model's last config among them.

    That config was still in force afterwards.
    """
    db.execute(
        """
        DELETE FROM journal WHERE at < :before AND place NOT IN (
            SELECT max(place) FROM journal
            WHERE at < :before AND json_extract(entry, '$.kind') = 'config'
                AND json_extract(entry, '$.details') <> '{}'
            GROUP BY model
        )
        """,
        {"before": before.timestamp()},
    )


def rename(db: Connection, old: str, new: str) -> None:
    """File a model's entries and marks under a new name.

    Within each entry, the model keeps the name that it had when the entry was written.
    """
    for table in ("journal", "journal_marks"):
        db.execute(f"UPDATE OR REPLACE {table} SET model = ? WHERE model = ?", [new, old])


def incidents(entries: Sequence[JournalEntry]) -> list[Incident]:
    """Return each incident as its last entry has it, in the order in which they opened."""
    latest: list[Incident] = []
    open_at: dict[str, int] = {}
    for incident in (entry.incident for entry in entries if entry.incident):
        key = incident_key(incident)
        if key in open_at:
            latest[open_at[key]] = incident
        else:
            open_at[key] = len(latest)
            latest.append(incident)
        if incident.resolved_at:
            del open_at[key]
    return latest


def blind_spells(entries: Sequence[JournalEntry]) -> list[tuple[JournalEntry, datetime | None]]:
    """Return each `blind` entry with the time at which its spell ended, or None if it lasts."""
    spells: list[tuple[JournalEntry, datetime | None]] = []
    lasting: list[JournalEntry] = []  # The agent may be down within a longer spell.
    for entry in entries:
        if entry.kind == "blind":
            lasting.append(entry)
        elif entry.kind == "blind_ended" and lasting:
            spells.append((lasting.pop(), entry.at))
    return sorted([*spells, *((entry, None) for entry in lasting)], key=lambda spell: spell[0].at)


def incident_key(incident: Incident) -> str:
    """Return what tells a model's open incidents apart."""
    return f"{incident.metric} {incident.attribute}"
