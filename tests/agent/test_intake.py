import time

from monitor.agent.intake import Progress
from monitor.config.root import Kafka
from monitor.ledger.streams import StreamState
from monitor.sources.base import StreamKey


def health(progress):
    key, kafka = StreamKey("loans", "predictions"), Kafka(bootstrap_servers="unused")
    return progress.health(key, "p", StreamState(), kafka)


def test_sight_returns_with_a_newer_end_and_not_with_a_pause_between_failures():
    reached_at = time.monotonic() - 3
    seeing = Progress(reached_at).following(Progress())
    failing = Progress(reached_at, problem="It failed.").following(seeing)
    retrying = Progress(reached_at).following(failing)
    mended = Progress(time.monotonic() + 1).following(retrying)
    steps = [health(each) for each in (seeing, failing, retrying, mended)]
    assert [each.caught_up for each in steps] == [True, False, False, True]
    assert [each.behind_since for each in steps] == [None, seeing.seen_at, seeing.seen_at, None]
