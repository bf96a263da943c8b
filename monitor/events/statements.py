"""Running DuckDB's statements on a few rows, where preparing one costs more than running it."""

import warnings
from functools import lru_cache
from threading import Lock

import duckdb
import pyarrow as pa

FEW_ROWS = 2048
"""Parsing, binding or optimizing a statement takes longer than running it on so many."""
MAX_PARSED = 20_000
"""Enough for the statements that a thousand models repeat."""
_WARNINGS_LOCK = Lock()
"""All threads share the filters of warnings, which only one at a time may change."""


class Statements:
    """Runs statements that come again and again on one connection, and parses each only once."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._parse = lru_cache(MAX_PARSED)(connection.extract_statements)

    def execute(self, sql: str, parameters: object = None) -> duckdb.DuckDBPyConnection:
        for statement in self._parse(sql):
            self._connection.execute(statement, parameters)
        return self._connection

    def table(self, sql: str, parameters: object = None) -> pa.Table:
        """Return a query's rows. This copies them, where `connection.sql` would bind it twice."""
        result = self.execute(sql, parameters)
        with _WARNINGS_LOCK, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
            return result.to_arrow_table()
