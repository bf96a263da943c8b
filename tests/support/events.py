"""Records and models for tests of decoding."""

from datetime import UTC, datetime

import pyarrow as pa

from monitor.config.model import Model
from monitor.events.decode import Decoder
from monitor.sources.base import RECORDS, Records, Rows
from tests.support.broker import Message, as_bytes

NOW = datetime(2026, 5, 2, tzinfo=UTC)
NOW_MS = int(NOW.timestamp() * 1000)
DECISION = {"field": "verdict", "favourable": "approve", "unfavourable": "deny"}


def model(*, predictions=(), outcomes=(), **rest):
    return Model.model_validate(
        {
            "predictions": {"id": "id", "decision": DECISION, **dict(predictions)},
            "outcomes": {
                "id": "id",
                "result": {"field": "repaid", "favourable": True},
                **dict(outcomes),
            },
            "attributes": {"sex": "sex"},
            **rest,
        }
    )


def prediction(**fields):
    return {"id": "a", "verdict": "approve", "sex": "f", **fields}


def records(events, *, partition=0, record_ms=NOW_MS):
    """Each event is a Message, or just its value."""
    sent = [(each if isinstance(each, Message) else Message(each)).arguments for each in events]
    table = [
        {
            "partition": partition,
            "offset": offset,
            "record_ms": message.get("timestamp", record_ms),
            "key": message.get("key"),
            "value": message.get("value"),
            "headers": [
                {"name": name, "value": as_bytes(value)}
                for name, value in dict(message.get("headers", ())).items()
            ],
        }
        for offset, message in enumerate(sent)
    ]
    return Records("topic", pa.Table.from_pylist(table, RECORDS))


def rows(columns):
    table = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
    return Rows("f.csv", table, pa.array(range(2, 2 + len(table))))


def decode(events, of=None, stream="predictions", **options):
    source = events if isinstance(events, Records | Rows) else records(events)
    return Decoder(of or model(), stream, **options).decode(source, NOW)


def column(batch, name):
    return batch.table[name].to_pylist()


def reasons(batch):
    return {reason: rejection.events for reason, rejection in batch.rejected.items()}
