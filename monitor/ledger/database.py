"""The DuckDB file: its locked directory, its connection, and users' text as SQL."""

import fcntl
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from monitor.config.values import EPOCH, MINUTE
from monitor.counts import Ints
from monitor.errors import StateError
from monitor.events.statements import FEW_ROWS, Statements

MICROS_PER_MINUTE = 60_000_000
LEDGER_FILE = "ledger.duckdb"
ROW_GROUP_ROWS = 122_880
"""DuckDB adopts a commit's rows as they lie in memory if there are at least this many."""
MAX_UNCOMMITTED_BYTES = 64 << 20
FULL_SHARE = 0.7
"""The share of its memory above which a scratch database compresses its rows."""
LOG_SHARE = 0.25
"""The share of its memory at which a ledger's write-ahead log is written into the file.

That compresses each table's last rows anew, so it should not happen at every large batch.
"""
BLOCK_BYTES = 2**18
"""DuckDB's own default."""
MB_PER_THREAD = 200
"""The memory that each of DuckDB's threads needs to join or group more rows than fit in it."""
STORAGE_FAULTS = (
    duckdb.Error,  # A wrong checksum has no class of its own.
    duckdb.IOException,
    duckdb.FatalException,
    duckdb.TransactionException,
    duckdb.SerializationException,
)


def text(value: str) -> str:
    """Return a text as a SQL literal, safely quoted."""
    quoted = value.replace("'", "''").replace("\0", "' || chr(0) || '")
    return f"('{quoted}')" if "\0" in value else f"'{quoted}'"


def texts(values: Iterable[str]) -> str:
    """Return texts as SQL literals, separated by commas."""
    return ", ".join(map(text, values))


def name(identifier: str) -> str:
    """Return the name of a column or a table as a quoted SQL identifier."""
    quoted = identifier.replace('"', '""')
    return f'"{quoted}"'


def minute_of(micros: str) -> str:
    """Return SQL that turns microseconds since 1970 into whole minutes, rounded down."""
    # Integer division rounds towards zero, so times before 1970 are first moved past it.
    shift = 2**31
    return f"(({micros} + {shift * MICROS_PER_MINUTE}) // {MICROS_PER_MINUTE} - {shift})::INTEGER"


def to_minute(time: datetime) -> int:
    """Return the whole minutes from 1970 to a time, rounded down."""
    return (time - EPOCH) // MINUTE


def from_minute(minute: int) -> datetime:
    """Return the time at which a minute since 1970 starts."""
    return EPOCH + minute * MINUTE


def from_micros(micros: int) -> datetime:
    """Return the time that lies so many microseconds after the start of 1970."""
    return EPOCH + timedelta(microseconds=micros)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Hold a state directory for this process alone, or raise a `StateError` if another has it.

    The directory is created if need be. The system lets go of the lock however the process ends.
    """
    try:
        make_private(directory)
        lock = (directory / "lock").open("a")
    except OSError as error:
        raise StateError(
            f"state_dir: Cannot use {directory}: {error.strerror}. "
            "Choose a directory that this user owns."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(
                f"Another fairmon is using {directory}. Stop it, or give this one its own "
                "`state_dir`."
            ) from None
        yield


def make_private(directory: Path) -> None:
    """Create a directory if need be, and close it to other users if this user owns it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The root of a mounted volume belongs to someone else; the files in it are still private.
    if directory.stat().st_uid == os.geteuid():
        directory.chmod(0o700)


class Database:
    """A connection to DuckDB, for one thread at a time. Storage faults become `StateError`s."""

    def __init__(
        self,
        path: Path,
        *,
        memory_mb: int,
        read_only: bool = False,
        scratch: bool = False,
        block_bytes: int = BLOCK_BYTES,
    ) -> None:
        """Open the database at `path`.

        A `scratch` database has no file: only what outgrows its memory is written, beside `path`. A
        file keeps the `block_bytes` that it was made with.
        """
        self.path, self._memory_mb, self._read_only = path, memory_mb, read_only
        self._scratch, self._block_bytes = scratch, block_bytes
        self.connect()

    def connect(self) -> None:
        """Open the connection, with one thread and a limit on memory."""
        with self._as_state_errors():
            self._connection = duckdb.connect(
                ":memory:" if self._scratch else self.path,
                read_only=self._read_only,
                config={
                    "threads": 1,
                    "memory_limit": f"{self._memory_mb}MB",
                    "wal_autocheckpoint": f"{LOG_SHARE * self._memory_mb}MB",
                    "temp_directory": f"{self.path}.tmp",
                    "default_block_size": self._block_bytes,
                    "autoinstall_known_extensions": False,
                    # In DuckDB 2.0.1 it takes the whole of the join's query for empty while
                    # the outcomes table is, so a new model's predictions would go uncounted.
                    "disabled_optimizers": "statistics_propagation",
                    "python_enable_replacements": False,
                },
            )
        self._statements, self._is_on_few_rows = Statements(self._connection), False
        # Only `checkpoint` and a full log write into the file, so closing a damaged one is safe.
        self.run("PRAGMA disable_checkpoint_on_shutdown; PRAGMA disable_progress_bar")

    @property
    def size(self) -> int:
        """Bytes on disk, the write-ahead log included."""
        files = (self.path, self.path.with_name(f"{self.path.name}.wal"))
        return sum(file.stat().st_size for file in files if file.exists())

    def run(self, sql: str) -> None:
        with self._as_state_errors():
            self._execute(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._as_state_errors():
            return self._execute(sql).fetchall()

    def value(self, sql: str) -> Any:
        """Return the single value of a query that gives one row and one column."""
        [(value,)] = self.rows(sql)
        return value

    def arrays(self, sql: str) -> dict[str, Ints]:
        """Return a query's columns as NumPy arrays. Its values must all be whole numbers."""
        with self._as_state_errors():
            columns = self._execute(sql).fetchnumpy()
        return {name: np.asarray(column, dtype=np.int64) for name, column in columns.items()}

    def table(self, sql: str) -> pa.Table:
        """Return a query's rows as an Arrow table."""
        with self._as_state_errors():
            if self._is_on_few_rows:
                return self._statements.table(sql)
            return self._connection.sql(sql).to_arrow_table()

    def keep(self, name: str, sql: str) -> int:
        """Hold a query's rows in a temporary table of this name, and return how many there are.

        A temporary table is never written to the ledger's file.
        """
        return int(self.value(f"CREATE OR REPLACE TEMP TABLE {name} AS {sql}"))

    def forget(self, *names: str) -> None:
        """Drop temporary tables that `keep` made."""
        self.run(";".join(f"DROP TABLE IF EXISTS temp.{name}" for name in names))

    @contextmanager
    def viewing(self, name: str, table: pa.Table) -> Iterator[None]:
        """Let SQL read an Arrow table under this name, until the block ends."""
        self._connection.register(name, table)
        yield
        self._connection.unregister(name)

    @contextmanager
    def working_on(self, rows: int) -> Iterator[None]:
        """Turn DuckDB's optimizer off for a block whose statements read only a few `rows`.

        Optimizing them would take longer than running them as written. They are also kept parsed
        until the connection closes, so their text should hold no value that changes with time.
        """
        if rows > FEW_ROWS or self._is_on_few_rows:
            yield
            return
        self.run("PRAGMA disable_optimizer")
        self._is_on_few_rows = True
        try:
            yield
        finally:
            self._is_on_few_rows = False
            with suppress(StateError):  # An aborted transaction refuses all but its rollback.
                self.run("PRAGMA enable_optimizer")

    @contextmanager
    def in_parallel(self) -> Iterator[None]:
        """Run a block's statements on as many cores as a scratch database's memory allows.

        Their rows may then come in any order. The agent's ledger keeps to its one core.
        """
        threads = min(self._memory_mb // MB_PER_THREAD, os.cpu_count() or 1)
        if threads < 2 or not self._scratch:
            yield
            return
        self.run(f"SET threads = {threads}")
        yield
        self.run("SET threads = 1")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit a block's statements together, or roll them back if it raises.

        After a `StateError` nothing is rolled back, and the only thing left to do is `close`.
        """
        self.run("BEGIN")
        try:
            yield
        except StateError:
            raise
        except Exception:
            self.run("ROLLBACK; PRAGMA enable_optimizer")
            raise
        self.run("COMMIT")

    def checkpoint(self) -> None:
        """Write the write-ahead log into the file, and compress the rows."""
        self.run("CHECKPOINT")

    @contextmanager
    def loading(self) -> Iterator[Callable[[Collection[pa.Table]], None]]:
        """Commit a block's inserts into a scratch database in large steps.

        The block calls the yielded function with the Arrow tables that it has just inserted. DuckDB
        copies the rows of a small commit a second time, but holds on to the tables until a commit.
        """
        rows = size = 0

        def inserted(tables: Collection[pa.Table]) -> None:
            nonlocal rows, size
            rows += max(map(len, tables), default=0)
            size += sum(table.nbytes for table in tables)
            if rows >= ROW_GROUP_ROWS or size >= MAX_UNCOMMITTED_BYTES:
                rows = size = 0
                self.run("COMMIT")
                self._compress_if_full()
                self.run("BEGIN")

        with self.transaction():
            yield inserted
        self._compress_if_full()

    def _compress_if_full(self) -> None:
        """Compress a scratch database's rows once they fill most of its memory.

        They would otherwise spill to disk at six times their size.
        """
        held = self.value("SELECT sum(memory_usage_bytes) FROM duckdb_memory()")
        if held > FULL_SHARE * self._memory_mb * 1e6:
            self.checkpoint()

    def close(self) -> None:
        self._connection.close()

    def _execute(self, sql: str) -> duckdb.DuckDBPyConnection:
        return (self._statements if self._is_on_few_rows else self._connection).execute(sql)

    @contextmanager
    def _as_state_errors(self) -> Iterator[None]:
        """Turn DuckDB's faults of memory, disk or file into a `StateError` that names the fix.

        Any other error, such as one in a statement, passes through.
        """
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise StateError(
                f"The ledger {self.path} ran out of memory or of disk to spill to; it is intact. "
                "Raise `ledger_memory_mb`, or make room on its disk."
            ) from None
        except duckdb.Error as error:
            if type(error) not in STORAGE_FAULTS:
                raise
            cause = str(error).splitlines()[0]
            if "No space left" in cause or shutil.disk_usage(self.path.parent).free < 2**20:
                raise StateError(
                    f"The disk that holds {self.path} is full. The ledger is intact: "
                    "make room and start again."
                ) from None
            raise StateError(
                f"The ledger {self.path} cannot be used ({cause}). If the file is damaged, "
                "move it aside and restore a snapshot."
            ) from None
