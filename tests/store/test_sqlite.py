import sqlite3
from contextlib import closing

import pytest

from monitor.errors import StateError
from monitor.store.sqlite import FILE, MIGRATIONS, Store


def test_a_migration_runs_once_and_wholly_or_not_at_all(tmp_path):
    with closing(Store(tmp_path)) as store, store.transaction() as db:
        db.execute("INSERT INTO states VALUES ('a', 'open')")
    later = (*MIGRATIONS, "UPDATE states SET state = state || '!'")
    with pytest.raises(StateError, match="no such table"):
        Store(tmp_path, (*later, "DELETE FROM states; DELETE FROM absent"))
    Store(tmp_path, later).close()
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        assert db.execute("SELECT state FROM states").fetchall() == [("open!",)]
    with pytest.raises(StateError, match=f"has format {len(later)}, and this release reads up to"):
        Store(tmp_path)
