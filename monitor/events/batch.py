"""Decoded events, as the ledger takes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from monitor.config.model import Model
from monitor.config.streams import StreamName

ORDER = {
    "micros": pa.int64(),
    "record_ms": pa.int64(),
    "partition": pa.int32(),
    "offset": pa.int64(),
    "item": pa.int32(),
}
"""Of several events with one id, the last in this order stands. `item` is the row in its event."""


def attribute_column(attribute: str) -> str:
    return f"attribute:{attribute}"


def batch_schema(model: Model, stream: StreamName) -> pa.Schema:
    """The columns of a batch.

    Decisions, results and attributes are folded but otherwise as the event gave them: no side,
    bin or merge is applied. An attribute or version that the event lacks is the empty text.
    A null `result` retracts an outcome, and `erased` a person's attributes.
    In `id` and `subject` a UUID is in lower case, and in `given_id` and `given_subject` as it came.
    """
    attributes = {attribute_column(name): pa.string() for name in model.attributes}
    own = {
        "predictions": {
            "version": pa.string(),
            "subject": pa.string(),
            "given_subject": pa.string(),
            "decision": pa.string(),
            "score": pa.float64(),
            **attributes,
        },
        "outcomes": {"result": pa.string()},
        "people": {"erased": pa.bool_(), **attributes},
    }
    ids = {"id": pa.string(), "given_id": pa.string()}
    return pa.schema({**ids, **ORDER, **own[stream], "listed": pa.bool_()})


class Rejection(NamedTuple):
    """Events set aside for one reason, and where the first of them is."""

    events: int
    partition: int
    offset: int
    advice: str
    """The field or limit concerned, and the fix. It holds no value from the event."""


@dataclass(frozen=True, slots=True)
class Batch:
    """Each event is in `table` with `listed` true, or else in `rejected` or `skipped`.

    One whose decision or result is in neither list is rejected, and also in `table` with `listed`
    false: it is stored, so that it counts once the lists are mended.
    """

    table: pa.Table
    rejected: Mapping[str, Rejection]
    skipped: Mapping[str, int]
