"""Many models in one agent: on their own quiet topics, with its outputs, and on one shared."""

import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Result, cpu_seconds, peak_mb
from benchmarks.catching_up import catch_up
from benchmarks.loans import Loans, model, same_counts
from tests.support.agent import Agent, rows

SECONDS, EVENTS_A_SECOND_EACH = 300, 0.5


def _count(bench: Bench) -> int:
    return max(round(200 * bench.scale), 3)


def _eleven_groups(*topics: str) -> dict[str, Any]:
    settings = model(*topics)
    del settings["predictions"]["version"], settings["intersections"]
    settings["attributes"]["age"]["bins"] = [25, 35, 45, 60]
    return settings


def _asked(agent: Agent, path: str, models: list[str]) -> tuple[bytes, float, float]:
    """The answer, the CPU seconds that it took, and the megabytes above idle."""
    pid = agent.process.pid
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # The peak starts again from here.
    idle, cpu = peak_mb(pid), cpu_seconds(pid)
    answer = agent.client.get(path, params={"model": models}).raise_for_status()
    if answer.headers.get("Content-Encoding") != "gzip":
        raise SystemExit(f"{path} is not gzipped.")
    return answer.content, cpu_seconds(pid) - cpu, peak_mb(pid) - idle


def quiet(bench: Bench) -> Iterator[Result]:
    count, producer = _count(bench), bench.broker.producer(linger_ms=0)
    seconds = SECONDS if bench.scale == 1 else 60 if bench.scale >= 0.1 else 4
    with ThreadPoolExecutor(32) as pool:
        names = list(pool.map(bench.broker.topic, [1] * 2 * count))
    topics = {f"m{n}": (names[2 * n], names[2 * n + 1]) for n in range(count)}
    earlier = Loans(500, days=1, hours_ago=0)
    new = replace(earlier, size=round(seconds * EVENTS_A_SECOND_EACH / 2), seed=1, days=0)
    for _, *values in earlier.events():
        for pair in topics.values():
            for topic, value in zip(pair, values, strict=True):
                producer.produce(topic, value)
        producer.poll(0)
    producer.flush()
    models = {name: _eleven_groups(*pair) for name, pair in topics.items()}
    with Agent(bench.directory(), bench.broker.address, models, evaluate_every="15s") as agent:
        agent.start().until_read(predictions=count * earlier.size)
        trickle = [(pair, values) for _, *values in new.events() for pair in topics.values()]
        start, cpu = time.monotonic(), cpu_seconds(agent.process.pid)
        for sent, (pair, values) in enumerate(trickle, 1):
            for topic, value in zip(pair, values, strict=True):
                producer.produce(topic, value)
            time.sleep(max(0, start + seconds * sent / len(trickle) - time.monotonic()))
        producer.flush()
        share = (cpu_seconds(agent.process.pid) - cpu) / (time.monotonic() - start)
        peak, most = peak_mb(agent.process.pid), [*models][: count * 3 // 4]
        scrape, scrape_seconds, _ = _asked(agent, "/metrics", most)
        document, _, above = _asked(agent, "/api/report", most)
        agent.process.send_signal(signal.SIGHUP)  # A reload stores at once what has been read.
        report = agent.until_read(predictions=count * (earlier.size + new.size))
    for name in models:
        month = rows(report["groups"], model=name, window="30d", attribute="sex")
        same_counts(name, sum(row["predictions"] for row in month), earlier.size + new.size)
    yield Result(
        f"{count} models on their own topics, {count * EVENTS_A_SECOND_EACH:g} events a second",
        f"{share:.0%} of a core, {peak:.0f} MB",
        "15% and 600 MB for 200",
        share <= 0.15 and peak <= 600,
    )
    series = sum(not line.startswith(b"#") for line in scrape.splitlines())
    yield Result(
        f"`/metrics` for {len(most)} models of 11 groups",
        f"{scrape_seconds:.2f} CPU s, {series:,} series, gzipped",
        "1 s and 421,000 series for 150",
        scrape_seconds <= 1 and series <= 421_000,
    )
    measured = f"{len(document) / 1e6:.0f} MB long, {above:.0f} MB above idle"
    yield Result("`/api/report` for them", measured, "at most 100 MB above", above <= 100)


def shared(bench: Bench) -> Iterator[Result]:
    loans = Loans(bench.size(1_000_000), owners=_count(bench))
    topics = loans.publish(bench.broker)
    one = catch_up(bench, replace(loans, owners=0), {"loans": topics})
    many = catch_up(bench, loans, {f"m{n}": topics for n in range(loans.owners)})
    ratio = one.events_per_cpu_second / many.events_per_cpu_second
    yield Result(
        f"Catching up {loans.owners} models on {loans.size:,} shared predictions",
        f"{ratio:.1f} times one model's CPU, {many.peak_mb:.0f} MB",
        "at most 3 times",
        ratio <= 3,
    )
