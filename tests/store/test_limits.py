from contextlib import closing
from datetime import timedelta

import pytest

from monitor.config.load import parse_config
from monitor.errors import ConfigError
from monitor.ledger.database import to_minute
from monitor.store import history, limits
from monitor.store.sqlite import Store
from tests.support.events import NOW
from tests.support.lending import loans_model


@pytest.fixture
def db(tmp_path):
    store = Store(tmp_path, history.MIGRATIONS, history.FILE)
    with closing(store), store.transaction() as db:
        yield db


def apply_config(db, keep, days_later=0, allowed=False):
    config = parse_config({"keep_history": keep, "models": {"loans": loans_model()}})
    limits.apply_config(db, config, allowed, NOW + timedelta(days=days_later))


def test_a_longer_history_can_be_undone_for_a_week(db):
    for keep, day in (("365d", 0), ("3650d", 30), ("365d", 36), ("3650d", 40)):
        apply_config(db, keep, day)
    with pytest.raises(ConfigError, match="It was 3650d"):
        apply_config(db, "365d", 47)
    apply_config(db, "365d", 47, allowed=["loans"])


def test_a_history_that_does_not_record_its_limit_is_judged_by_its_oldest_day(db):
    today = to_minute(NOW) // history.MINUTES_PER_DAY
    history.write_days(db, "loans", [history.Day(today - 40, 1, 0, b"", {}, [], 0)], {}, 0, 0)
    history.write_progress(db, "loans", history.HistoryProgress(read_until=to_minute(NOW)))
    with pytest.raises(ConfigError, match="keep_history"):
        apply_config(db, "1825m")
    apply_config(db, "40d")
