import warnings
from unittest.mock import Mock

import duckdb
import pyarrow as pa

from monitor.events.statements import FEW_ROWS, Statements
from monitor.events.values import query


def test_a_statement_is_parsed_once_and_sees_each_new_table():
    connection = Mock(wraps=duckdb.connect())
    statements = Statements(connection)
    for value in (1, "one"):
        connection.execute("CREATE OR REPLACE TABLE t AS SELECT ? AS x", [value])
        assert statements.execute("SELECT 0; FROM t").fetchall() == [(value,)]
    assert connection.extract_statements.call_count == 1


def test_few_rows_are_read_as_many_are_and_without_a_warning():
    sql, events = "SELECT [text, $end] FROM events", pa.table({"text": ["a"] * (FEW_ROWS + 1)})
    with warnings.catch_warnings(action="error"):
        assert query(sql, events[:2], end="'").equals(query(sql, events, end="'")[:2])
