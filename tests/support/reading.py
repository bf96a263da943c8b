"""A `KafkaSource`, and all that has been taken from it."""

import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from threading import Event

from monitor.config.root import Kafka
from monitor.sources.base import StreamKey, Subscription
from monitor.sources.kafka.source import KafkaSource
from tests.support.broker import Message
from tests.support.services import wait_until

T0 = datetime(2024, 3, 1, tzinfo=UTC)
WITHIN = 8
"""`caught_up_within`, in seconds: short, as the source's other waits are shares of it."""


def settings_for(broker, **more):
    given = {"bootstrap_servers": broker.address, "caught_up_within": f"{WITHIN}s", "group": None}
    return Kafka.model_validate(given | more)


def key(name):
    return StreamKey(name, "predictions")


class Reading:
    """Streams are named by keyword, and given as a topic or as (topic, position)."""

    def __init__(self, settings, **streams):
        self.values = defaultdict(list)
        self.gaps = defaultdict(list)
        self.last = {}
        self.paused = set()
        self.woken = Event()
        self.source = KafkaSource(settings)
        pairs = {name: (s, None) if isinstance(s, str) else s for name, s in streams.items()}
        self.source.start({key(n): Subscription(*p) for n, p in pairs.items()}, self.woken.set)

    def poll(self):
        taken = self.source.poll([key(name) for name in self.paused])
        for (name, _), fetched in taken.items():
            self.values[name] += fetched.records.table["value"].to_pylist()
            self.gaps[name] += fetched.gaps
            self.last[name] = fetched
        return {name: fetched for (name, _), fetched in taken.items()}

    def until(self, condition, what="the source"):
        def met():
            self.poll()
            return condition()

        return wait_until(met, lambda: f"{what}: {[f.problem for f in self.last.values()]}")

    def catch_up(self, *names):
        """Wait until these streams have read all that was sent before now."""
        now = time.monotonic()
        self.until(lambda: all((self.last[name].reached_at or 0) > now for name in names), names)

    def problem(self, name, words):
        self.until(lambda: words in (self.last[name].problem or ""), repr(words))
        return self.last[name].problem

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.source.close()


def numbered(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def hourly(start, stop):
    return [Message(b"%d" % n, time=T0 + timedelta(hours=n)) for n in range(start, stop)]


def read_to_the_end(broker, name):
    with Reading(settings_for(broker), a=name) as reading:
        reading.catch_up("a")
    return reading.last["a"].position
