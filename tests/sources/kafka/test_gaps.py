from datetime import timedelta

from kafka import KafkaConsumer

from monitor.sources.kafka import buffer
from monitor.sources.kafka.position import Position
from tests.support.reading import T0, Reading, hourly, numbered, read_to_the_end, settings_for
from tests.support.services import wait_until


def test_a_deleted_topic_stays_deleted_and_a_recreated_one_is_read_from_its_start(broker):
    name = broker.topic()
    broker.send(name, hourly(0, 5))
    with Reading(settings_for(broker), a=name) as reading:
        reading.catch_up("a")
        broker.delete_topic(name)
        reading.problem("a", "does not exist")
        assert name not in broker.topics()
        broker.topic(name=name)
        broker.send(name, hourly(5, 20))
        reading.catch_up("a")
    assert reading.values["a"] == numbered(0, 20)
    [gap] = reading.gaps["a"]
    assert (gap.cause, gap.start) == ("recreated", T0 + timedelta(hours=4))


def test_a_topic_recreated_between_two_looks_skips_no_record(broker, monkeypatch):
    name = broker.topic()
    broker.send(name, hourly(0, 5))
    poll, recreate = KafkaConsumer.poll, []

    def poll_after_recreating(consumer, *arguments):
        if recreate and recreate.pop():
            broker.delete_topic(name)
            broker.topic(name=name)
            broker.send(name, hourly(10, 30))
            return wait_until(lambda: poll(consumer, 1000, 100))
        return poll(consumer, *arguments)

    monkeypatch.setattr(KafkaConsumer, "poll", poll_after_recreating)
    with Reading(settings_for(broker), a=name) as reading:
        reading.catch_up("a")
        recreate.append(True)
        reading.until(lambda: reading.gaps["a"])
        reading.catch_up("a")
    assert reading.values["a"] == numbered(0, 5) + numbered(10, 30)
    [gap] = reading.gaps["a"]
    assert (gap.start, gap.end) == (T0 + timedelta(hours=4), T0 + timedelta(hours=10))


def test_each_stream_learns_of_its_own_loss_once(broker):
    name = broker.topic()
    broker.send(name, hourly(0, 5))
    early = read_to_the_end(broker, name)
    broker.send(name, hourly(5, 12))
    late = read_to_the_end(broker, name)
    broker.send(name, hourly(12, 15))
    broker.delete_records(name, before=8)
    streams = {"early": (name, early), "late": (name, late), "new": name}
    with Reading(settings_for(broker), **streams) as reading:
        reading.until(lambda: reading.gaps["early"])
        assert Position.parse(reading.last["early"].position).partitions[0].offset >= 8
        reading.catch_up(*streams)
    seen = {n: [(g.cause, g.records, g.start, g.end) for g in reading.gaps[n]] for n in streams}
    assert seen == {
        "early": [("expired", 3, T0 + timedelta(hours=4), T0 + timedelta(hours=8))],
        "late": [],
        "new": [("before_first_read", 8, None, T0 + timedelta(hours=8))],
    }
    assert reading.values == {
        "early": numbered(8, 15),
        "late": numbered(12, 15),
        "new": numbered(8, 15),
    }


def test_records_that_expire_ahead_of_a_slow_reader_are_a_gap(broker, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_RECORDS", 10)
    name = broker.topic()
    values = [(b"%d" % n).ljust(1000) for n in range(1000)]
    broker.send(name, values, batch_num_messages=10)
    options = {"max_partition_fetch_bytes": 20_000}
    # Surveys are rare here, so that it is the consumer that meets the loss.
    with Reading(settings_for(broker, options=options, caught_up_within="2m"), a=name) as reading:
        wait_until(reading.woken.is_set, "a full buffer")
        broker.delete_records(name, before=990)
        reading.until(lambda: values[-1] in reading.values["a"])
    [gap] = reading.gaps["a"]
    assert reading.values["a"] == values[: 990 - gap.records] + values[990:]
