from datetime import UTC, datetime, timedelta

import pytest

from monitor.errors import InputError
from monitor.sources.kafka import bounded
from monitor.sources.kafka.producer import Writer, create_topic
from tests.support.broker import Message, fresh_name
from tests.support.reading import numbered, settings_for


def hour(number):
    return datetime(2024, 3, 1, tzinfo=UTC) + timedelta(hours=number)


def values(*batches):
    return [value for batch in batches for value in batch.table["value"].to_pylist()]


@pytest.fixture(scope="module")
def hourly(broker):
    """Hours 0 to 59 over two of three partitions, with hour 20 sent late."""
    name = broker.topic(3)
    order = [*range(20), *range(21, 41), 20, *range(41, 60)]
    broker.send(name, [Message(b"%d" % n, time=hour(n), partition=n % 2) for n in order])
    return settings_for(broker), name


STRETCHES = {
    "all": (None, None, numbered(0, 60)),
    "holds its start, not its end, and a late record": (hour(10), hour(30), numbered(10, 30)),
    "leaves out an old record sent late": (hour(30), None, numbered(30, 60)),
    "after the last": (hour(99), None, []),
}


@pytest.mark.parametrize(("since", "until", "wanted"), STRETCHES.values(), ids=list(STRETCHES))
def test_read_between(hourly, since, until, wanted):
    assert sorted(values(*bounded.read_between(*hourly, since, until)), key=int) == wanted


def test_the_edges_and_the_extent(hourly):
    assert values(bounded.latest(*hourly, 5)) == numbered(55, 60)
    assert values(bounded.earliest(*hourly, 5)) == numbered(0, 5)
    assert values(bounded.earliest(*hourly, 3, since=hour(39))) == numbered(39, 42)
    assert values(bounded.latest(*hourly, 100)) == numbered(0, 60)
    assert bounded.extent(*hourly) == (60, 3, hour(0), hour(59))


def test_an_empty_topic(broker):
    empty = settings_for(broker), broker.topic()
    assert values(bounded.latest(*empty, 5)) == []
    assert bounded.extent(*empty) == (0, 1, None, None)
    assert bounded.holds(*empty, None)


def test_aborted_records_are_passed_and_an_open_transaction_is_named(broker, caplog):
    name = broker.topic()
    broker.send(name, numbered(0, 3))
    producer = broker.producer(transactional_id=fresh_name())
    producer.init_transactions()
    producer.begin_transaction()
    broker.send(name, [b"aborted"] * 30, producer=producer)
    producer.abort_transaction()
    producer.begin_transaction()
    broker.send(name, [b"open"], producer=producer)
    assert values(bounded.latest(settings_for(broker), name, 2)) == numbered(1, 3)
    assert values(*bounded.read_between(settings_for(broker), name, None, None)) == numbered(0, 3)
    assert "open transaction" in caplog.text
    producer.abort_transaction()


def test_holds_knows_what_was_deleted(broker):
    name = broker.topic()
    broker.send(name, [Message(b"", time=hour(n)) for n in range(10)])
    broker.delete_records(name, before=5)
    asked = [None, hour(4), hour(6)]
    assert [bounded.holds(settings_for(broker), name, at) for at in asked] == [False, False, True]


def test_a_missing_topic_is_named_and_not_created(broker):
    name = fresh_name()
    with pytest.raises(InputError, match=f"{name} does not exist"):
        bounded.latest(settings_for(broker), name, 1)
    assert name not in broker.topics()


def test_what_is_written_is_read_back_in_bounded_batches(broker, monkeypatch):
    monkeypatch.setattr(bounded, "MAX_RECORDS", 100)
    settings, name = settings_for(broker), fresh_name()
    assert create_topic(settings, name, partitions=3, configs={"retention.ms": "-1"})
    assert not create_topic(settings, name)
    with Writer(settings) as writer:
        for value in numbered(0, 900):
            writer.send(name, value, key=value, time_ms=1000 + int(value))
    batches = list(bounded.read_between(settings, name, None, None))
    assert len(batches) >= 3
    assert sorted(values(*batches), key=int) == numbered(0, 900)
    assert sum(broker.ends(name).values()) == 900


def test_a_refused_record_is_an_error(broker):
    name = broker.topic()
    with (
        pytest.raises(InputError, match="InvalidTimestamp"),
        Writer(settings_for(broker)) as writer,
    ):
        writer.send(name, b"from the year 2500", time_ms=16_725_225_600_000)
