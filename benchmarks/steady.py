"""The agent on a trickle of events, with a small ledger and with a huge one."""

import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.bench import Bench, Result, Run, cpu_seconds, peak_mb
from benchmarks.loans import Loans, model, same_counts
from monitor.config.model import Model
from monitor.ledger.cells import recount
from monitor.ledger.database import LEDGER_FILE
from monitor.ledger.expiry import compact
from monitor.ledger.ledger import Ledger
from monitor.ledger.schema import Tables, column
from tests.support.agent import Agent, rows

ACCEPTED = re.compile(r'^fairmon_events_total\{.*result="accepted".*\} (\S+)', re.MULTILINE)


class Trickle(NamedTuple):
    share_of_a_core: float
    peak_mb: float
    longest_wait: float
    seconds_to_ready: float
    only_reading: Run | None
    """A consumer that took the same events meanwhile, and did nothing with them."""


def accepted(agent: Agent) -> float:
    return sum(map(float, ACCEPTED.findall(agent.client.get("/metrics").text)))


def fill(
    state: Path,
    settings: dict[str, Any],
    loans: Loans,
    outcomes: str = "false",
    names: Sequence[str] = ("loans",),
) -> None:
    """Write a ledger's rows directly: reading 100M events from a broker would take an hour."""
    state.mkdir()
    models = dict.fromkeys(names, Model.model_validate(settings))
    with closing(Ledger(state / LEDGER_FILE, models, memory_mb=4000)) as ledger:
        for tables in ledger.tables.values():
            _fill(tables, loans, outcomes)
        ledger.db.checkpoint()


def _fill(tables: Tables, loans: Loans, outcomes: str) -> None:
    event = """
        md5_number(getvariable('key') || request_id) AS id, ms * 1000 AS micros,
        ms AS record_ms, i // 5000 % 4 AS "partition", i // 4 AS "offset", 0 AS item
    """
    version = "model_version" if tables.model.predictions.version else "''"
    attributes = ", ".join(f"{a}::VARCHAR AS {column(a)}" for a in tables.model.attributes)
    tables.db.run(f"""
        INSERT INTO {tables["predictions"]} BY NAME
        SELECT {event}, {version} AS version, verdict AS decision, p_repay AS score, {attributes}
        FROM ({loans.rows()});
        INSERT INTO {tables["outcomes"]} BY NAME
        SELECT {event}, ms // 60000 AS arrived, repaid::INTEGER::VARCHAR AS result
        FROM ({loans.rows()}) WHERE {outcomes}
    """)
    recount(tables)
    for table in reversed(tables.counting):
        compact(tables, table)


def trickle(
    bench: Bench, on_record: Loans, per_second: int, delay: str, scrape_every: int
) -> Trickle:
    """Half the events are new predictions, and half are outcomes of stored ones.

    The agent's CPU includes a scrape every `scrape_every` seconds, which also times the wait.
    """
    topics = bench.broker.topic(4), bench.broker.topic(4)
    settings, pairs = model(*topics, delay), per_second // 2
    seconds = 120 if bench.scale == 1 else 3
    every = {"evaluate_every": "15s" if bench.scale == 1 else "1s"}
    new = replace(on_record, size=seconds * pairs, seed=1, days=0, hours_ago=0).events()
    stride = on_record.size // len(new)
    old = [on_record.events(n * stride, n * stride + 1)[0] for n in range(len(new))]
    with (
        ThreadPoolExecutor(1) as pool,
        Agent(bench.directory(), bench.broker.address, {"loans": settings}, **every) as agent,
    ):
        fill(agent.state, settings, on_record)
        producer, start = bench.broker.producer(linger_ms=0), time.monotonic()
        agent.start()
        to_ready = time.monotonic() - start
        agent.until_read()
        reader = "only_reading.py", bench.broker.address, *topics, 2 * len(new)
        reading = pool.submit(bench.peer, *reader) if bench.with_peers else None
        start, cpu, longest = time.monotonic(), cpu_seconds(agent.process.pid), 0.0
        for second in range(seconds):
            for n in range(second * pairs, (second + 1) * pairs):
                producer.produce(topics[0], new[n][1])
                producer.produce(topics[1], old[n][2])
                time.sleep(max(0, start + (n + 1) / pairs - time.monotonic()))
            if not second % scrape_every:
                longest = max(longest, time.monotonic() - start - accepted(agent) / per_second)
        share = (cpu_seconds(agent.process.pid) - cpu) / (time.monotonic() - start)
        producer.flush()
        peak = peak_mb(agent.process.pid)
        report = agent.until_read(predictions=len(new), outcomes=len(old))
    month = rows(report["groups"], version="(all)", window="30d", attribute="sex")
    same_counts("fairmon", sum(row["predictions"] for row in month), on_record.size + len(new))
    return Trickle(share, peak, longest, to_ready, reading and reading.result())


def small(bench: Bench) -> Iterator[Result]:
    run = trickle(bench, Loans(bench.size(100_000)), per_second=10, delay="1h", scrape_every=15)
    measured = f"{run.peak_mb:.0f} MB, {run.share_of_a_core:.1%} of a core"
    if read := run.only_reading:
        share = read.output["cpu_seconds"] / read.output["seconds"]
        measured += f"; only reading with confluent-kafka {read.peak_mb:.0f} MB, {share:.1%}"
    yield Result(
        "100,000 on record, 10 events a second",
        measured,
        "within 180 MB and 1.5%",
        run.peak_mb <= 180 and run.share_of_a_core <= 0.015,
    )


def huge(bench: Bench) -> Iterator[Result]:
    waiting = Loans(bench.size(100_000_000))
    run = trickle(bench, waiting, per_second=20, delay="30d", scrape_every=1)
    yield Result(
        "100M waiting, 20 events a second",
        f"{run.peak_mb:.0f} MB, {run.share_of_a_core:.1%} of a core, "
        f"shown within {run.longest_wait:.0f} s",
        "within 512 MB, 15% and 90 s",
        run.peak_mb <= 512 and run.share_of_a_core < 0.15 and run.longest_wait <= 90,
    )
    yield Result("From start to /readyz on that ledger", f"{run.seconds_to_ready:.1f} s")
