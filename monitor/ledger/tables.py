"""One model's tables.

`predictions`, `outcomes` and `people` hold the event that stands for each id, as it was said.
`counts` is derived from them: per minute and cell, rows that add up to a number of predictions.
A cell is one combination of version, decision, result and attribute values.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from monitor.config.model import Model
from monitor.events.batch import attribute_column
from monitor.ledger.database import Database
from monitor.ledger.sql import name

EVENT = """
    id UHUGEINT, micros BIGINT, record_ms BIGINT, "partition" INTEGER, "offset" BIGINT, item INTEGER
"""
COLUMNS = {
    "predictions": f"{EVENT}, version VARCHAR, subject UHUGEINT, decision VARCHAR, score DOUBLE",
    "outcomes": f"{EVENT}, arrived INTEGER, result VARCHAR",
    "people": f"{EVENT}, arrived INTEGER, erased BOOLEAN",
    "cells": """
        cell INTEGER, version VARCHAR, decision VARCHAR, result VARCHAR,
        overlap TINYINT, late BOOLEAN
    """,
    "counts": "minute INTEGER, cell INTEGER, n INTEGER",
}
FOR_FLINK = {
    "job": "state VARCHAR",
    "staged": """
        "offset" BIGINT, key UHUGEINT, minute INTEGER, version VARCHAR, decision VARCHAR,
        result VARCHAR, overlap TINYINT, late BOOLEAN, stream VARCHAR, fate VARCHAR,
        n BIGINT, superseded BIGINT, earliest_ms BIGINT, earliest BIGINT, latest BIGINT
    """,
    "totals": "key UHUGEINT, minute INTEGER, n BIGINT, superseded BIGINT",
    "unbalanced": "day INTEGER, result VARCHAR, n BIGINT",
}
"""Only where a Flink job counts. Its attributes never change, so `staged` is never altered."""
WITH_ATTRIBUTES = ("predictions", "people", "cells")


def column(attribute: str) -> str:
    return name(attribute_column(attribute))


@dataclass(frozen=True, slots=True)
class Tables:
    db: Database
    schema: str
    model: Model
    cased_ids: bool = False
    """Whether rows may be stored under a UUID in capitals."""

    def __getitem__(self, table: str) -> str:
        return f"{self.schema}.{table}"

    @property
    def attribute_columns(self) -> list[str]:
        return [column(attribute) for attribute in self.model.attributes]

    def create(self) -> None:
        for table, columns in (COLUMNS | (FOR_FLINK if self.model.flink else {})).items():
            if table in (*WITH_ATTRIBUTES, "staged"):
                columns += "".join(f", {each} VARCHAR" for each in self.attribute_columns)
            self.db.run(f"CREATE TABLE {self[table]} ({columns})")

    def add_attributes(self, attributes: Iterable[str]) -> None:
        """Earlier rows get null, which no group counts: unlike `(missing)`, nobody was asked."""
        for attribute in attributes:
            for table in WITH_ATTRIBUTES:
                self.db.run(f"ALTER TABLE {self[table]} ADD COLUMN {column(attribute)} VARCHAR")

    def drop_attributes(self, attributes: Iterable[str]) -> None:
        for attribute in attributes:
            for table in WITH_ATTRIBUTES:
                self.db.run(f"ALTER TABLE {self[table]} DROP COLUMN {column(attribute)}")
