"""Batches that cannot be read cost only their own records, on a real broker."""

import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from kafka import TopicPartition
from kafka.record import MemoryRecords

from monitor.sources.kafka import bounded, fetches, leaders, metadata
from monitor.sources.kafka.client import ClusterConnection
from monitor.sources.kafka.records import Poller
from tests.support.agent import Agent, fairmon, write_config
from tests.support.broker import Message, fresh_name
from tests.support.reading import Reading, numbered, settings_for

pytestmark = [pytest.mark.service, pytest.mark.slow]
MODEL = {
    "predictions": {"id": "id", "decision": {"field": "approved", "favourable": [True]}},
    "attributes": {"sex": "sex"},
}
MAX_MEMORY_KB = 700_000


def send_batch(broker, topic, values, codec="zstd"):
    large = {"batch_size": 10**9, "message_max_bytes": 10**9, "linger_ms": 5000}
    broker.send(topic, values, compression_type=codec, **large)


def decisions(start, stop):
    return [{"id": n, "approved": n % 3 > 0, "sex": "fm"[n % 2]} for n in range(start, stop)]


def model_of(topic):
    return MODEL | {"predictions": MODEL["predictions"] | {"topic": topic}}


def overwrite(broker, topic, index, at, data):
    """Damage the batch with this index on the broker's disk."""
    [segment] = (broker.directory / "data" / f"{topic}-0").glob("*.log")
    sizes = [b.size_in_bytes for b in iter(MemoryRecords(segment.read_bytes()).next_batch, None)]
    with segment.open("r+b") as file:
        file.seek(sum(sizes[:index]) + at)
        file.write(data)


@pytest.fixture(scope="module")
def bombed(broker):
    """A topic with a batch of 400 MB between 200 sound events."""
    topic = broker.topic()
    broker.send(topic, decisions(0, 100))
    send_batch(broker, topic, [b" " * 10**6] * 400)
    broker.send(topic, decisions(100, 200))
    return topic


def test_the_agent_counts_an_oversized_batch_as_a_gap_and_reads_on(broker, bombed, tmp_path):
    with Agent(tmp_path, broker.address, {"loans": model_of(bombed)}) as agent:
        for _ in range(2):
            [stream] = agent.start().until_read(predictions=200)["streams"]
            assert [(gap["cause"], gap["records"]) for gap in stream["gaps"]] == [
                ("oversized", 400)
            ]
            agent.until(lambda report: "too large to unpack" in json.dumps(report), "the alert")
            status = Path(f"/proc/{agent.process.pid}/status").read_text()
            assert int(status.split("VmHWM:")[1].split()[0]) < MAX_MEMORY_KB
            assert agent.stop() == 0


@pytest.mark.parametrize("command", ["audit", "check", "replay", "init"])
def test_a_command_says_what_it_left_out(broker, bombed, tmp_path, command):
    config = {"kafka": {"bootstrap_servers": broker.address}, "models": {"m": model_of(bombed)}}
    flags = ["-c", write_config(tmp_path / "given.yaml", config)]
    if command == "init":
        flags = [
            "--kafka",
            broker.address,
            "--topic",
            bombed,
            "--decision",
            "approved=true",
            "--attribute",
            "sex",
        ]
    done = fairmon(command, *flags, cwd=tmp_path, timeout=120, input="")
    warning = f"400 of the records at offsets 100 to 499 in partition 0 of {bombed}: a batch may"
    assert done.stderr.count(warning) == 1, done.stderr
    assert done.returncode != 2, done.stderr


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4"])
def test_the_limit_holds_for_each_codec_of_a_real_producer(broker, codec):
    topic = broker.topic(config={"max.message.bytes": 10**7})
    send_batch(broker, topic, [b" " * 10**6] * 68, codec)
    broker.send(topic, [b"next"])
    with Reading(settings_for(broker), a=topic) as reading:
        reading.catch_up("a")
    assert [(gap.cause, gap.records) for gap in reading.gaps["a"]] == [("oversized", 68)]
    assert reading.values["a"] == [b"next"]


def test_a_fetch_of_many_large_batches_is_unpacked_a_batch_at_a_time(broker, monkeypatch):
    topic = broker.topic(2)
    for partition in (0, 1):
        # Small records first, so that their size says nothing of what follows.
        broker.send(topic, [Message(b"small", partition=partition)] * 3000)
        large = [Message(b" " * 3_000_000, partition=partition)] * 10
        broker.send(topic, large, compression_type="zstd", message_max_bytes=4_000_000)
    wanted, sizes = {TopicPartition(topic, n): range(3010) for n in (0, 1)}, []
    with ClusterConnection(settings_for(broker)) as connection:
        poller = Poller(connection.new_consumer(fetch_max_wait_ms=50), list(wanted))
        while any(wanted.values()):
            spans = poller.read(wanted, seconds=30, records=10**6, size=1)
            sizes.append(sum(table.nbytes for span in spans.values() for table in span.tables))
            wanted |= {where: range(span.stop, 3010) for where, span in spans.items()}
    assert max(sizes) < fetches.POLL_BYTES + 3_000_000
    assert sum(sizes) > 60_000_000

    monkeypatch.setattr(bounded, "MAX_SAMPLE_BYTES", 10_000_000)
    assert bounded.whole(settings_for(broker), topic) is None
    assert 0 < bounded.latest(settings_for(broker), topic, 5000).table.nbytes <= 10_000_000


DAMAGE = {
    "a value": (70, b"\xff"),
    "the last offset, too high": (23, b"\x01"),
    "the count": (57, b"\x7f"),
    "the first offset": (2, b"\x01"),
}


@pytest.mark.parametrize("index", [1, 2], ids=["in the middle", "at the end"])
@pytest.mark.parametrize(("at", "data"), DAMAGE.values(), ids=list(DAMAGE))
def test_a_corrupt_batch_is_a_gap_of_its_own_records(broker, index, at, data):
    topic, batches = broker.topic(), [numbered(n, n + 3) for n in (0, 3, 6, 9)]
    for values in batches[:3]:
        send_batch(broker, topic, values, "none")
    overwrite(broker, topic, index, at, data)
    with Reading(settings_for(broker), a=topic) as reading:
        reading.catch_up("a")
        send_batch(broker, topic, batches[3], "none")
        reading.catch_up("a")
    del batches[index]
    assert reading.values["a"] == [value for values in batches for value in values]
    assert {gap.cause for gap in reading.gaps["a"]} == {"corrupt"}
    assert sum(gap.records for gap in reading.gaps["a"]) == 3


def test_a_log_that_the_broker_cannot_serve_holds_up_no_other_topic(broker):
    bad, good = broker.topic(), broker.topic()
    for value in numbered(0, 2):
        broker.send(bad, [value])
    overwrite(broker, bad, 1, 8, bytes(4))  # The batch's length.
    with Reading(settings_for(broker), a=bad, b=good) as reading:
        reading.problem("a", f"cannot serve partition 0 of {bad}")
        broker.send(good, numbered(0, 5))
        reading.catch_up("b")
    assert reading.values["b"] == numbered(0, 5)


def test_a_corrupt_abort_marker_costs_no_later_transaction(broker):
    topic, producer = broker.topic(), broker.producer(transactional_id=fresh_name())
    producer.init_transactions()
    for value, end in (b"no", producer.abort_transaction), (b"yes", producer.commit_transaction):
        producer.begin_transaction()
        broker.send(topic, [value], producer=producer)
        end()
    overwrite(broker, topic, 1, 70, b"\xff")
    with Reading(settings_for(broker), a=topic) as reading:
        reading.until(lambda: reading.values["a"])
    assert reading.values["a"] == [b"yes"]


def test_an_audit_does_not_take_skipped_outcomes_for_missing_ones(broker, tmp_path):
    predictions, outcomes, now = broker.topic(), broker.topic(), datetime.now(UTC)

    def send(topic, events, days_ago):
        send_batch(broker, topic, [Message(e, time=now - timedelta(days_ago)) for e in events])

    send(predictions, decisions(0, 60), days_ago=9)
    send(predictions, decisions(60, 120), days_ago=5)
    send(outcomes, [{"id": 1, "repaid": False}], days_ago=9)
    send(outcomes, [{"id": 61, "repaid": False}, *[b" " * 10**6] * 68], days_ago=5)
    send(outcomes, [{"id": 2, "repaid": False}], days_ago=0)
    result = {"field": "repaid", "favourable": [True]}
    assumed = {"delay": "1d", "if_missing": {"result": "favourable", "decisions": "all"}}
    stream = {"topic": outcomes, "id": "id", "result": result, **assumed}
    model = model_of(predictions) | {"outcomes": stream}
    config = {"kafka": {"bootstrap_servers": broker.address}, "models": {"m": model}}
    done = fairmon("audit", "-c", write_config(tmp_path / "c.yaml", config), "--format=json")
    groups = json.loads(done.stdout)["groups"]
    assert sum(group["predictions"] for group in groups) == 120
    assert sum(group[cell] for group in groups for cell in ("tp", "fp", "fn", "tn")) == 60


@pytest.fixture
def described(monkeypatch):
    """Counts the metadata requests, and lets a test edit each partition of their answers."""
    ask, requests, edits = metadata.request_metadata, [], []

    def ask_and_edit(admin, topics):
        requests.append(answer := ask(admin, topics))
        for edit in edits:
            for topic in answer.topics:
                for partition in topic.partitions:
                    edit(partition, len(requests))
        return answer

    monkeypatch.setattr(metadata, "request_metadata", ask_and_edit)
    return requests, edits


def test_brokers_that_name_another_leader_in_each_reply_are_read(broker, described, monkeypatch):
    """As WarpStream's do. Here every name stands for the one real broker."""
    requests, edits = described
    edits.append(lambda partition, number: setattr(partition, "leader_id", number))
    ask_each = leaders.ask_each

    def ask_the_real_broker(admin, asked, seconds, ended):
        return {
            name: ask_each(admin, {1: request}, seconds, lambda _, ok, n=name: ended(n, ok))[1]
            for name, request in asked.items()
        }

    monkeypatch.setattr(leaders, "ask_each", ask_the_real_broker)
    topic = broker.topic(2)
    with Reading(settings_for(broker), a=topic) as reading:
        for start in (0, 50):
            broker.send(topic, numbered(start, start + 50))
            reading.catch_up("a")
    assert (sorted(reading.values["a"], key=int), reading.gaps["a"]) == (numbered(0, 100), [])
    assert len(requests) < 100


def test_elections_without_end_are_not_asked_about_without_a_pause(broker, described):
    requests, edits = described
    edits.append(lambda partition, number: setattr(partition, "leader_epoch", number))
    with Reading(settings_for(broker), a=broker.topic()):
        time.sleep(1.5)
    assert 0 < len(requests) < 20
