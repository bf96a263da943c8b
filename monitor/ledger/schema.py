"""The ledger's tables, and its format: creating, recognising and migrating it.

`predictions`, `outcomes` and `people` hold the latest event of each id, as it was said.
`counts` is derived from them: per minute and cell, rows that add up to a number of predictions.
A cell is one combination of version, decision, result and attribute values.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.config.model import Model
from monitor.errors import StateError
from monitor.events.batch import attribute_column
from monitor.ledger.database import LEDGER_FILE, Database, name, text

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
SCRATCH_MEMORY_MB = 400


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


Migration = Callable[[Database], None]


def _first_format(db: Database) -> None:
    db.run(f"""
        CREATE TABLE ledger AS SELECT 0 AS format, {text(secrets.token_urlsafe(12))} AS key;
        CREATE TABLE models (model VARCHAR, number INTEGER, layout VARCHAR, clock VARCHAR);
        CREATE TABLE streams (model VARCHAR, stream VARCHAR, state VARCHAR);
    """)


MIGRATIONS: tuple[Migration, ...] = (_first_format,)
"""Entry n takes a ledger from format n to n + 1. Add to the end; never edit a released one."""


def open_database(
    path: Path, *, memory_mb: int, migrations: Sequence[Migration] = MIGRATIONS
) -> Database:
    """Open the ledger in the newest format, creating it if there is none."""
    if not path.exists():
        _create(path, memory_mb, migrations)
    found = _format_of(path, memory_mb)
    if found > len(migrations):
        raise StateError(
            f"The ledger {path} has format {found}, and this fairmon reads up to "
            f"{len(migrations)}. It was left as it is: upgrade fairmon."
        )
    db = Database(path, memory_mb=memory_mb)
    try:
        _migrate(db, found, migrations)
    except BaseException:
        db.close()
        raise
    _load_key(db)
    return db


def reopen(db: Database) -> None:
    """An open DuckDB grows by some kilobytes with every evaluation, which only closing frees."""
    db.close()
    db.connect()
    _load_key(db)


def _load_key(db: Database) -> None:
    # In a variable, the key cannot appear in a failed statement's message.
    db.run("SET VARIABLE key = (SELECT key FROM ledger)")


def _create(path: Path, memory_mb: int, migrations: Sequence[Migration]) -> None:
    # Under another name until it is whole: a crash must not leave what looks like a damaged ledger.
    draft = path.with_suffix(".draft")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    db = Database(draft, memory_mb=memory_mb)
    _migrate(db, 0, migrations)
    db.checkpoint()
    db.close()
    draft.chmod(0o600)
    draft.rename(path)


def _format_of(path: Path, memory_mb: int) -> int:
    db = Database(path, memory_mb=memory_mb, read_only=True)
    try:
        if not db.rows(
            "FROM duckdb_columns WHERE (table_name, column_name) = ('ledger', 'format')"
        ):
            raise StateError(f"{path} is not a fairmon ledger. Choose another `state_dir`.")
        return int(db.value("SELECT format FROM ledger"))
    finally:
        db.close()


def _migrate(db: Database, found: int, migrations: Sequence[Migration]) -> None:
    for number, migration in enumerate(migrations[found:], start=found + 1):
        with db.transaction():
            migration(db)
            db.run(f"UPDATE ledger SET format = {number}")


@contextmanager
def scratch_tables(model: Model) -> Iterator[Tables]:
    with (
        TemporaryDirectory(prefix="fairmon-") as directory,
        closing(open_database(Path(directory, LEDGER_FILE), memory_mb=SCRATCH_MEMORY_MB)) as db,
    ):
        tables = Tables(db, "main", model)
        tables.create()
        yield tables
