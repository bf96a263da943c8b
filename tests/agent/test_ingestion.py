import time
from contextlib import closing
from unittest.mock import Mock

import pytest

from monitor.agent.failures import Failures
from monitor.agent.ingestion import EventIngestion, StreamProgress
from monitor.config.root import CAUGHT_UP_WITHIN, Config
from monitor.ledger.ledger import Ledger
from monitor.ledger.streams import StreamState
from monitor.sources.base import Fetched, Source, StreamKey
from tests.support.events import NOW, records
from tests.support.ledger import loan, loans, outcome


def health(progress):
    key = StreamKey("loans", "predictions")
    return progress.health(key, loans().predictions, StreamState(), CAUGHT_UP_WITHIN)


def test_sight_returns_with_a_newer_end_and_not_with_a_pause_between_failures():
    reached_at = time.monotonic() - 3
    seeing = StreamProgress(reached_at).following(StreamProgress())
    failing = StreamProgress(reached_at, problem="It failed.").following(seeing)
    retrying = StreamProgress(reached_at).following(failing)
    mended = StreamProgress(time.monotonic() + 1).following(retrying)
    steps = [health(each) for each in (seeing, failing, retrying, mended)]
    assert [each.caught_up for each in steps] == [True, False, False, True]
    assert [each.behind_since for each in steps] == [None, seeing.seen_at, seeing.seen_at, None]


@pytest.mark.slow
def test_the_batches_of_many_models_fit_in_the_ledgers_memory(tmp_path):
    models = dict.fromkeys((f"m{n}" for n in range(32)), loans())
    config, path = Config(models=models), tmp_path / "l"
    with closing(Ledger(path, models, memory_mb=32)) as ledger:
        ingestion = EventIngestion(config, models, source := Mock(Source), ledger, Failures())
        ledger.tidy(NOW)
        for at in "ab":
            ids = [f"{at}{n}" for n in range(15)]
            events = {"predictions": map(loan, ids), "outcomes": map(outcome, ids)}
            read = {stream: Fetched(records([*each]), at) for stream, each in events.items()}
            source.poll.return_value = {
                StreamKey(model, stream): each for model in models for stream, each in read.items()
            }
            ingestion.ingest(NOW)
    assert [len(call.args[0]) for call in source.commit.call_args_list] == [64, 64]
    with closing(Ledger(path, models)) as ledger:
        assert {(each.position, each.accepted) for each in ledger.streams.values()} == {("b", 30)}
        for tables in ledger.tables.values():
            assert ledger.db.value(f"SELECT sum(n) FROM {tables['counts']}") == 30
