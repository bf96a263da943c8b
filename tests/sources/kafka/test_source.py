import logging
import math
import time
from unittest.mock import Mock

import pytest
from kafka import KafkaConsumer

from monitor.sources.base import RECORDS, Subscription
from monitor.sources.kafka import buffer
from monitor.sources.kafka.admin import Cluster
from monitor.sources.kafka.client import ClusterConnection
from monitor.sources.kafka.source import TopicReader
from tests.support.broker import Message, fresh_name
from tests.support.reading import (
    T0,
    WITHIN,
    Reading,
    key,
    numbered,
    read_to_the_end,
    settings_for,
)
from tests.support.services import wait_until


def test_a_record_arrives_whole(broker):
    name = broker.topic(2)
    headers = [("ce_id", b"r1"), ("empty", None)]
    broker.send(name, [Message(b"\xff", key="k", headers=headers, time=T0, partition=1)])
    broker.send(name, [Message(None, time=T0, partition=1)])
    with Reading(settings_for(broker), a=name) as reading:
        wait_until(reading.woken.is_set, "the wake on catching up")
        fetched = reading.poll()["a"]
    assert fetched.records.table.schema == RECORDS
    first, tombstone = fetched.records.table.to_pylist()
    assert first == {
        "partition": 1,
        "offset": 0,
        "record_ms": T0.timestamp() * 1000,
        "key": b"k",
        "value": b"\xff",
        "headers": [{"name": "ce_id", "value": b"r1"}, {"name": "empty", "value": None}],
    }
    assert (tombstone["offset"], tombstone["key"], tombstone["value"]) == (1, None, None)
    assert (fetched.lag, fetched.problem, fetched.gaps) == (0, None, ())


@pytest.mark.parametrize("by_java", [False, True])
def test_every_codec_is_read(broker, by_java):
    """Java frames snappy and zstd otherwise than librdkafka, and so does a broker that packs."""
    topics = {
        codec: broker.topic(3, config={"compression.type": codec if by_java else "producer"})
        for codec in ("gzip", "snappy", "lz4", "zstd")
    }
    values = [b"%d " % n * 100 for n in range(2000)]
    for codec, name in topics.items():
        broker.send(name, values, compression_type="none" if by_java else codec)
    with Reading(settings_for(broker), **topics) as reading:
        reading.catch_up(*topics)
    for codec in topics:
        assert sorted(reading.values[codec]) == sorted(values), codec


def test_each_stream_on_a_topic_goes_on_from_its_own_position(broker):
    name = broker.topic()
    broker.send(name, numbered(0, 100))
    position = read_to_the_end(broker, name)
    broker.send(name, numbered(100, 150))
    with Reading(settings_for(broker), old=(name, position), new=name) as reading:
        reading.catch_up("old", "new")
        assert reading.values == {"old": numbered(100, 150), "new": numbered(0, 150)}
        broker.send(name, numbered(150, 160))
        reading.until(lambda: reading.last["old"].records.table.num_rows)
    assert reading.last["old"].records is reading.last["new"].records


def test_a_new_model_reading_its_history_leaves_the_others_up_to_date(broker, monkeypatch):
    monkeypatch.setattr(buffer, "NEAR", 100)
    name = broker.topic()
    broker.send(name, numbered(0, 8000), batch_num_messages=100)
    position = read_to_the_end(broker, name)
    monkeypatch.setattr(buffer, "MAX_RECORDS", 1000)
    broker.send(name, numbered(8000, 8050))
    with Reading(settings_for(broker), old=(name, position), new=name) as reading:
        reading.until(lambda: len(reading.values["old"]) == 50)
        assert reading.last["new"].lag > 4000
        reading.catch_up("old", "new")
    assert reading.values == {"old": numbered(8000, 8050), "new": numbered(0, 8050)}


@pytest.mark.parametrize(
    ("limit", "value", "size", "most"),
    [("MAX_RECORDS", 500, 10, 2500), ("MAX_BYTES", 1 << 20, 500_000, 7)],
)
def test_a_full_buffer_wakes_the_agent_and_waits(broker, monkeypatch, limit, value, size, most):
    monkeypatch.setattr(buffer, limit, value)
    name = broker.topic()
    values = [(b"%d" % n).ljust(size) for n in range(3 * most)]
    broker.send(name, values, compression_type="zstd", batch_num_messages=100)
    with Reading(settings_for(broker), a=name) as reading:
        wait_until(reading.woken.is_set, "the wake on a full buffer")
        fetched = reading.poll()["a"]
        assert 0 < fetched.records.table.num_rows <= most
        assert fetched.lag == len(values) - fetched.records.table.num_rows
        assert fetched.reached_at is None
        reading.catch_up("a")
    assert reading.values["a"] == values


def test_a_paused_stream_starves_no_other_and_loses_nothing(broker, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_RECORDS", 1000)
    shared, own = broker.topic(), broker.topic()
    broker.send(shared, numbered(0, 10))
    with Reading(settings_for(broker), a=shared, b=shared, c=own) as reading:
        reading.catch_up("a", "b", "c")
        reading.paused = {"b", "c"}
        broker.send(shared, numbered(10, 5000), batch_num_messages=100)
        broker.send(own, numbered(0, 5000), batch_num_messages=100)
        reading.catch_up("a")
        assert [len(reading.values[name]) for name in "abc"] == [5000, 10, 0]
        reading.paused = set()
        reading.catch_up("a", "b", "c")
    assert reading.values == dict.fromkeys("abc", numbered(0, 5000))


def test_a_missing_topic_is_awaited_and_never_created(broker, caplog):
    caplog.set_level(logging.INFO)
    name, other = fresh_name(), broker.topic()
    with Reading(settings_for(broker), a=name, b=other) as reading:
        assert name in reading.problem("a", "does not exist")
        reading.catch_up("b")
        assert (reading.last["a"].reached_at, reading.last["a"].lag) == (None, None)
        assert name not in broker.topics()

        broker.topic(name=name)
        broker.send(name, numbered(0, 5))
        reading.catch_up("a")
        broker.add_partitions(name, 2)
        broker.send(name, [Message(value, partition=1) for value in numbered(5, 9)])
        reading.catch_up("a")
    assert reading.values["a"] == numbered(0, 9)
    assert (reading.last["a"].problem, reading.gaps["a"]) == (None, [])
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


def test_only_committed_records_count_and_only_a_stuck_transaction_holds_back(broker):
    stuck, busy = broker.topic(), broker.topic()
    slow, quick = (broker.producer(transactional_id=fresh_name()) for _ in range(2))
    for producer, name in [(slow, stuck), (quick, busy)]:
        producer.init_transactions()
        producer.begin_transaction()
        broker.send(name, [b"aborted"], producer=producer)
        producer.abort_transaction()
        producer.begin_transaction()
        broker.send(name, [b"0"], producer=producer)
    broker.send(stuck, [b"1"])
    sent = 1

    def keep_one_open():
        nonlocal sent
        quick.commit_transaction()
        quick.begin_transaction()
        broker.send(busy, [b"%d" % sent], producer=quick)
        sent += 1
        assert reading.last["busy"].problem is None
        return reading.last["stuck"].problem and reading.last["busy"].reached_at

    with Reading(settings_for(broker), stuck=stuck, busy=busy) as reading:
        reading.until(keep_one_open)
        held = reading.last["stuck"]
        assert f"open transaction holds back partition 0 of {stuck}" in held.problem
        assert (held.reached_at, held.lag, reading.values["stuck"]) == (None, 2, [])
        assert time.monotonic() - reading.last["busy"].reached_at < WITHIN
        slow.commit_transaction()
        quick.abort_transaction()
        reading.catch_up("stuck", "busy")
    assert reading.values == {"stuck": numbered(0, 2), "busy": numbered(0, sent - 1)}


def test_a_stalled_partition_has_its_consumer_rebuilt_while_others_flow(broker, monkeypatch):
    name, flowing = broker.topic(), broker.topic()
    broker.send(name, numbered(0, 5))
    resume, consumers, mended = KafkaConsumer.resume, [], []

    def resume_all_but_one(consumer, *partitions):
        if not mended and consumer not in consumers:
            consumers.append(consumer)
        resume(consumer, *partitions)
        if consumer in consumers:
            consumer.pause(*(each for each in partitions if each.topic == name))

    monkeypatch.setattr(KafkaConsumer, "resume", resume_all_but_one)
    producer = broker.producer()
    with Reading(settings_for(broker), a=name, b=flowing) as reading:
        reading.until(
            lambda: broker.send(flowing, [b"x"], producer=producer) or reading.last["a"].problem
        )
        assert "do not arrive" in reading.last["a"].problem
        assert (reading.last["a"].lag, reading.last["b"].problem) == (5, None)
        mended.append(True)
        reading.catch_up("a")
        reading.until(lambda: reading.last["a"].problem is None)
    assert reading.values["a"] == numbered(0, 5)


def test_records_polled_just_before_an_error_are_not_lost(broker, monkeypatch, caplog):
    name = broker.topic()
    broker.send(name, numbered(0, 50), batch_num_messages=2)
    monkeypatch.setattr("monitor.sources.kafka.records.POLL_RECORDS", 1)
    poll, polls = KafkaConsumer.poll, []

    def poll_and_fail(consumer, *arguments):
        polled = poll(consumer, *arguments)
        polls.extend(polled)
        if polled and len(polls) == 2:
            raise ValueError("someone@example.org")
        return polled

    monkeypatch.setattr(KafkaConsumer, "poll", poll_and_fail)
    with Reading(settings_for(broker), a=name) as reading:
        reading.catch_up("a")
    assert reading.values["a"] == numbered(0, 50)
    assert "ValueError" in caplog.text
    assert "someone" not in caplog.text


def test_the_reader_rests_only_once_it_has_read_everything(broker):
    name, stop = broker.topic(), Mock()
    broker.send(name, numbered(0, 10))
    held = buffer.Buffer({key("a"): Subscription(name, None)}, lambda: None, 3600, "Silent.")
    with ClusterConnection(settings_for(broker)) as connection:
        reader = TopicReader(connection, held, Cluster(), 3600)
        reader._refresh()
        reader.rest(2, stop)
        assert not stop.wait.called
        wait_until(lambda: reader.round() or not any(held.unread().values()))
        reader._refresh_due = math.inf
        reader.rest(2, stop)
    [(seconds,)] = [call.args for call in stop.wait.call_args_list]
    assert 0 < seconds <= 2
    assert held.poll(())[key("a")].records.table["value"].to_pylist() == numbered(0, 10)
