"""Stored states and users' programs hold these JSON keys, so a released one is never changed.

After adding a field, run `REPIN=1 .venv/bin/pytest tests/test_keys.py`. It removes no key.
"""

import json
import os
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from monitor.alerts.health import HealthState
from monitor.alerts.incidents import AlertState
from monitor.health import StreamHealth
from monitor.investigate.explain import Explanation
from monitor.investigate.whatif import WhatIf
from monitor.ledger.expiry import StoredClock
from monitor.ledger.flink import JobState
from monitor.ledger.lineage import LineageChange
from monitor.ledger.stored_schema import StoredSchema
from monitor.ledger.streams import StreamState
from monitor.notify.changes import Notification
from monitor.present.reports.explain_findings import ExplanationFinding
from monitor.report import GroupRow, ScoringRow
from monitor.store.history import HistoryProgress
from monitor.store.journal import JournalEntry
from monitor.store.journal_writer import JournalMarks

PINNED = Path(__file__).with_name("keys.json")
KINDS = {
    "alerts": AlertState,
    "health alerts": HealthState,
    "outbox": Notification,
    "journal": JournalEntry,
    "journal marks": JournalMarks,
    "history": HistoryProgress,
    "stored schema": StoredSchema,
    "lineage": LineageChange,
    "stream": StreamState,
    "clock": StoredClock,
    "flink job": JobState,
    "group row": GroupRow,
    "scoring row": ScoringRow,
    "stream health": StreamHealth,
    "explanation": Explanation,
    "explanation's finding": ExplanationFinding,
    "whatif": WhatIf,
}


def paths(schema, definitions, path="", inside=()):
    """The path of every key in a JSON Schema. A tuple is stored as a list, so it has positions."""
    if reference := schema.get("$ref"):
        if reference not in inside:
            definition = definitions[reference.rpartition("/")[2]]
            yield from paths(definition, definitions, path, (*inside, reference))
        return
    named = schema.get("properties", {}) | dict(enumerate(schema.get("prefixItems", ())))
    for key, inner in named.items():
        yield f"{path}.{key}"
        yield from paths(inner, definitions, f"{path}.{key}", inside)
    for inner in (
        *schema.get("anyOf", ()),
        schema.get("items"),
        schema.get("additionalProperties"),
    ):
        if isinstance(inner, dict):
            yield from paths(inner, definitions, path, inside)


@pytest.mark.parametrize("name", KINDS)
def test_stored_and_published_keys_are_as_pinned(name):
    schema = TypeAdapter(KINDS[name]).json_schema(mode="serialization")
    keys, pinned = set(paths(schema, schema.get("$defs"))), json.loads(PINNED.read_text())
    if os.environ.get("REPIN"):
        pinned[name] = sorted({*pinned.get(name, ()), *keys})
        PINNED.write_text(json.dumps(pinned, indent=1) + "\n")
    assert keys == set(pinned[name])
