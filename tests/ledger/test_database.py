"""The connection to DuckDB."""

from contextlib import closing

import pyarrow as pa
import pytest

from monitor.ledger import database


@pytest.mark.parametrize(
    ("limit", "value"), [("ROW_GROUP_ROWS", 300_000), ("MAX_UNCOMMITTED_BYTES", 2_400_000)]
)
def test_loading_lets_go_of_what_it_has_inserted(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(database, "ROW_GROUP_ROWS", 10**9)
    monkeypatch.setattr(database, limit, value)
    before, held = pa.total_allocated_bytes(), []
    with closing(database.Database(tmp_path / "db", memory_mb=400, scratch=True)) as db:
        db.run("CREATE TABLE numbers (n BIGINT)")
        with db.loading() as inserted:
            for _ in range(10):
                table = pa.table({"n": pa.repeat(1, 100_000)})
                with db.viewing("batch", table):
                    db.run("INSERT INTO numbers FROM batch")
                inserted([table])
                held.append(pa.total_allocated_bytes() - before)
        assert db.value("SELECT sum(n) FROM numbers") == 1_000_000
    assert max(held) < 5 * table.nbytes
