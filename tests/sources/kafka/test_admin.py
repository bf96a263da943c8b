from contextlib import closing

from confluent_kafka import Consumer

from tests.support.broker import fresh_name
from tests.support.reading import Reading, key, numbered, settings_for
from tests.support.services import wait_until


def test_only_stored_offsets_reach_the_group_and_the_slowest_stream_sets_them(broker):
    name, group = broker.topic(), fresh_name()
    broker.send(name, numbered(0, 5))

    def copied():
        return list(broker.group_offsets(group, name).values())

    with Reading(settings_for(broker, group=group), a=name, b=name) as reading:
        reading.catch_up("a", "b")
        five = reading.last["a"].position
        broker.send(name, numbered(5, 9))
        reading.catch_up("a", "b")
        assert copied() == []
        reading.source.commit({key("a"): reading.last["a"].position, key("b"): five})
        assert wait_until(copied) == [5]
        reading.source.commit({key("b"): reading.last["b"].position})
        wait_until(lambda: copied() == [9])


def test_a_group_that_another_application_uses_keeps_its_offsets(broker, caplog):
    name, group = broker.topic(), fresh_name()
    broker.send(name, numbered(0, 5))
    theirs = {"bootstrap.servers": broker.address, "group.id": group, "enable.auto.commit": False}
    with (
        closing(Consumer(theirs)) as other,
        Reading(settings_for(broker, group=group), a=name) as reading,
    ):
        other.subscribe([name])
        wait_until(lambda: other.poll(0.1) or other.assignment(), "the other consumer to join")
        reading.catch_up("a")
        reading.source.commit({key("a"): reading.last["a"].position})
        wait_until(lambda: "Another application" in caplog.text, "the warning")
        assert broker.group_offsets(group, name) == {}
