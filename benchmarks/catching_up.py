"""The agent on a backlog, beside a consumer that only reads it and beside Quix Streams."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import chain
from statistics import median
from typing import NamedTuple

import duckdb
from confluent_kafka import Consumer, KafkaException, TopicPartition

from benchmarks.bench import Bench, Result, cpu_seconds, median_and_range, peak_mb
from benchmarks.loans import PARTITIONS, Loans, model, reported, same_counts, varied
from tests.support.agent import Agent
from tests.support.broker import QUIET, fresh_name
from tests.support.services import wait_until


class CatchUp(NamedTuple):
    events_per_cpu_second: float
    peak_mb: float
    bytes_per_loan: float


def wait_until_stored(bench: Bench, group: str, topics: Iterable[str], records: int) -> None:
    """Asked of the broker, so that it costs the agent nothing."""
    partitions = [TopicPartition(topic, n) for topic in topics for n in range(PARTITIONS)]
    settings = {"bootstrap.servers": bench.broker.address, "group.id": group, **QUIET}

    def stored() -> bool:
        with suppress(KafkaException):  # The group's coordinator takes a moment to start.
            return sum(max(each.offset, 0) for each in consumer.committed(partitions)) == records
        return False

    with closing(Consumer(settings)) as consumer:
        wait_until(stored, "the agent to catch up", timeout=3600, every=0.5)


def wait_until_read(agent: Agent) -> None:
    """Wait for a report in which every stream has caught up.

    A report is drawn once for each evaluation, so asking often costs the agent little.
    """

    def is_read() -> bool:
        return all(stream["caught_up"] for stream in agent.report()["streams"])

    wait_until(is_read, "the agent to catch up", timeout=3600, every=0.5)


def catch_up(
    bench: Bench,
    loans: Loans,
    topics: Mapping[str, tuple[str, str]],
    *,
    priced: bool = False,
    graded: bool = False,
) -> CatchUp:
    """Each model has all the loans or, of an owner, its own. A start's cost is taken off."""
    empty = model(bench.broker.topic(), bench.broker.topic())
    usual = {"evaluate_every": "15s" if bench.scale == 1 else "1s"}
    models = dict.fromkeys(topics, empty)
    with Agent(bench.directory(), bench.broker.address, models, **usual).start() as idle:
        start_up = cpu_seconds(idle.process.pid)
    models = {name: varied(n, *pair) for n, (name, pair) in enumerate(topics.items())}
    for name, settings in models.items() if loans.owners else ():
        settings["predictions"]["where"] = settings["outcomes"]["where"] = {"owner": name}
    for settings in models.values() if priced else ():
        settings["segments"] = {"region": "region"}
        settings["predictions"]["amount"] = {"field": "amount", "favourable": "high"}
    for settings in models.values() if graded else ():
        settings["predictions"]["decision"] = {"field": "grade", "levels": [0, 1, 2, 3, 4]}
    events = 2 * loans.size * len(set(topics.values()))
    group = fresh_name()
    kafka = {"bootstrap_servers": bench.broker.address, "group": group}
    with Agent(bench.directory(), kafka, models, **usual).start() as agent:
        wait_until_stored(bench, group, set(chain(*topics.values())), events)
        cpu, peak = cpu_seconds(agent.process.pid) - start_up, peak_mb(agent.process.pid)
        for name in models:
            agent.client.params = {"model": name}  # The report on all of many is very long.
            wait_until_read(agent)
            report = agent.until_read(predictions=loans.size, outcomes=loans.size)
            same_counts("fairmon", reported(report, "30d", name), loans.confusion(name))
        agent.stop()
    ledger = agent.state / "ledger.duckdb"
    with duckdb.connect(ledger) as db:
        db.checkpoint()  # Or the newest events would lie in the write-ahead log, uncompressed.
    size = ledger.stat().st_size
    return CatchUp(events / max(cpu, 0.01), peak, 2 * size / events)


def beside_reading(
    bench: Bench, work: str, loans: Loans, topics: tuple[str, str], most: float | None = None
) -> tuple[CatchUp, Result]:
    """Medians of runs taken in turn, since a shared machine's speed wanders."""
    runs, ratios = [], []
    for _ in range(3 if bench.scale == 1 else 1):
        runs.append(catch_up(bench, loans, {"loans": topics}))
        if bench.with_peers:
            read = bench.peer("only_reading.py", bench.broker.address, *topics, 2 * loans.size)
            its_rate = 2 * loans.size / read.output["cpu_seconds"]
            ratios.append(its_rate / runs[-1].events_per_cpu_second)
    ours, peak = sorted(runs)[len(runs) // 2], max(run.peak_mb for run in runs)
    measured = f"{ours.events_per_cpu_second:,.0f} events per CPU second, {peak:.0f} MB"
    if not ratios:
        return ours, Result(work, measured)
    measured += f"; {median_and_range(ratios)} times the CPU of only reading with confluent-kafka"
    if most is None:
        return ours, Result(work, measured)
    holds = median(ratios) <= most and peak <= 512
    return ours, Result(work, measured, f"at most {most} times, within 512 MB", holds)


def backlog(bench: Bench) -> Iterator[Result]:
    loans = Loans(bench.size(1_000_000))
    topics = loans.publish(bench.broker)
    one, result = beside_reading(bench, "Catching up on 1M predictions", loans, topics, 2.5)
    yield result
    rate = one.events_per_cpu_second

    if bench.with_peers:
        quix = bench.peer("quix.py", bench.broker.address, *topics, 2 * loans.size).output
        same_counts("Quix Streams", quix["confusion"], loans.confusion())
        its_rate = 2 * loans.size / quix["cpu_seconds"]
        measured = f"{rate / its_rate:.1f} times its {its_rate:,.0f} events per CPU second"
        yield Result(
            "The same in Quix Streams", measured, "at least 10 times", rate >= 10 * its_rate
        )


def larger_backlogs(bench: Bench) -> Iterator[Result]:
    loans = Loans(bench.size(1_000_000))
    rate = catch_up(bench, loans, {"loans": loans.publish(bench.broker)}).events_per_cpu_second
    share = Loans(bench.size(20_000))
    count = 50 if bench.scale == 1 else 3
    many = catch_up(bench, share, {f"m{n}": share.publish(bench.broker) for n in range(count)})
    ratio = rate / many.events_per_cpu_second
    measured = f"{ratio:.2f} times one model's CPU per event, {many.peak_mb:.0f} MB"
    yield Result("50 models in one agent", measured, "at most 2 times", ratio <= 2)

    loans = Loans(bench.size(10_000_000))
    ten = catch_up(bench, loans, {"loans": loans.publish(bench.broker)})
    kept = ten.events_per_cpu_second / rate
    measured = f"{kept:.0%} of the rate, {ten.peak_mb:.0f} MB"
    yield Result("Ten times the events", measured, "at least 75%", kept >= 0.75)
    measured = f"{ten.bytes_per_loan:.0f} bytes"
    yield Result(
        "Disk per prediction with its outcome", measured, "under 80", ten.bytes_per_loan < 80
    )


def large_events(bench: Bench) -> Iterator[Result]:
    loans = Loans(bench.size(100_000), padding=5000)
    yield beside_reading(bench, "5 KB predictions", loans, loans.publish(bench.broker))[1]


def small_batches(bench: Bench) -> Iterator[Result]:
    loans = Loans(bench.size(200_000))
    topics = loans.publish(bench.broker, batch_num_messages=1)
    yield beside_reading(bench, "One record in a batch", loans, topics)[1]


def priced(bench: Bench) -> Iterator[Result]:
    loans = Loans(bench.size(1_000_000), priced=True)
    topics = {"loans": loans.publish(bench.broker)}
    plain, rich = (catch_up(bench, loans, topics, priced=each) for each in (False, True))
    ratio = plain.events_per_cpu_second / rich.events_per_cpu_second
    measured = f"{ratio:.2f} times the CPU without, {rich.peak_mb:.0f} MB"
    yield Result("With a segment and an amount", measured, "at most 1.5 times", ratio <= 1.5)


def graded(bench: Bench) -> Iterator[Result]:
    """The last cut is the plain model's boundary, so both must reach the same counts."""
    loans = Loans(bench.size(1_000_000), graded=True)
    topics, ratios = {"loans": loans.publish(bench.broker)}, []
    for _ in range(3 if bench.scale == 1 else 1):
        plain, with_cuts = (catch_up(bench, loans, topics, graded=has) for has in (False, True))
        ratios.append(plain.events_per_cpu_second / with_cuts.events_per_cpu_second)
    measured = f"{median_and_range(ratios)} times the CPU without"
    yield Result("With four cuts", measured, "at most 1.2 times", median(ratios) <= 1.2)
