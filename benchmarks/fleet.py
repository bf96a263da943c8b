"""Many models in one agent: on their own quiet topics, on one shared, and its routes."""

import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import httpx
from confluent_kafka.admin import NewTopic
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.bench import MB, Bench, Result, cpu_seconds, peak_mb
from benchmarks.catching_up import catch_up, wait_until_read
from benchmarks.loans import Loans, model, same_counts, varied
from benchmarks.steady import fill
from monitor.sources.kafka.source import MAX_REFRESH_SECONDS
from tests.support.agent import Agent, rows
from tests.support.broker import PATIENCE, fresh_name
from tests.support.services import wait_until

SECONDS, EVENTS_A_SECOND = 120, 100
LOANS_A_SECOND = EVENTS_A_SECOND // 2
"""Each loan is a prediction and an outcome."""
PAIRS_PER_PRODUCER = 100
PAGES = ("/", "/?model=m1", "/history?model=m1", "/api/history?model=m1")


def _count(bench: Bench, full: int) -> int:
    return max(round(full * bench.scale), 3)


def _eleven_groups(*topics: str) -> dict[str, Any]:
    settings = model(*topics)
    del settings["predictions"]["version"], settings["intersections"]
    settings["attributes"]["age"]["bins"] = [25, 35, 45, 60]
    return settings


def _check_counts(report: dict[str, Any], models: Iterable[str], predictions: int) -> None:
    month = rows(report["groups"], version="(all)", window="30d", attribute="sex")
    for name in models:
        same_counts(name, sum(row["predictions"] for row in rows(month, model=name)), predictions)


def _different(number: int, *topics: str) -> dict[str, Any]:
    """Settings that differ in their fields, their bins and their cutoff."""
    settings = varied(number, *topics)
    predictions = settings["predictions"]
    predictions["score"]["cutoff"] = 0.3 + number / 10_000
    del predictions["score" if number % 2 else "decision"]
    if number % 3:
        del predictions["version"]
    if number % 5:
        del settings["intersections"]
    return settings


class Load(NamedTuple):
    share_of_a_core: float
    peak_mb: float


class Fleet(NamedTuple):
    """An agent, and the topics of each of its models."""

    agent: Agent
    topics: Sequence[tuple[str, str]]

    def sample(self) -> range:
        """Return the numbers of some models to ask about, since a report on all of them is long."""
        return range(len(self.topics) - 1, -1, -max(len(self.topics) // 20, 1))

    def report(self, number: int) -> dict[str, Any]:
        answer = self.agent.client.get("/api/report", params={"model": f"m{number}"})
        return answer.raise_for_status().json()

    def wait_for(self, number: int, predictions: int) -> dict[str, Any]:
        """Return a model's report once it is caught up, with so many predictions and outcomes."""

        def whole_report() -> dict[str, Any] | None:
            report = self.report(number)
            totals = [row["accepted"] for row in rows(report["events"], model=f"m{number}")]
            caught_up = all(stream["caught_up"] for stream in report["streams"])
            return report if caught_up and totals == [predictions] * 2 else None

        return wait_until(whole_report, f"the events of m{number}", timeout=600, every=1)

    def wait_until_caught_up(self, predictions: int) -> str:
        """Return the time of an evaluation in which every model of the sample had caught up."""
        wait_until(self.agent.is_ready, "the agent", timeout=600, every=1)
        return [self.wait_for(number, predictions) for number in self.sample()][-1]["evaluated_at"]

    def wait_for_evaluation_after(self, last: str) -> None:
        wait_until(lambda: self.report(0)["evaluated_at"] != last, "an evaluation", 600, every=1)


def _topic_pairs(bench: Bench, pairs: int, earlier: Loans) -> list[tuple[str, str]]:
    """Create pairs of topics all at once, and send each pair the earlier loans."""
    topics = [(fresh_name(), fresh_name()) for _ in range(pairs)]
    new = [NewTopic(name, 1, 1) for name in chain(*topics)]
    for created in bench.broker.admin.create_topics(new, request_timeout=PATIENCE).values():
        created.result()
    _, *by_stream = zip(*earlier.events(), strict=True)
    # For each event, a producer searches through all the topics that it has ever written to.
    for start in range(0, pairs, PAIRS_PER_PRODUCER):
        producer = bench.broker.producer(compression_type="lz4", linger_ms=100)
        for pair in topics[start : start + PAIRS_PER_PRODUCER]:
            for topic, values in zip(pair, by_stream, strict=True):
                for value in values:
                    producer.produce(topic, value)
        producer.flush()
    return topics


def _send_trickle(bench: Bench, fleets: Sequence[Fleet], stop: Event) -> int:
    """Send every fleet new loans, each to the next of its models. Return how many were sent."""
    producer, start = bench.broker.producer(linger_ms=0), time.monotonic()
    sent = 0
    while not stop.wait(start + sent / LOANS_A_SECOND - time.monotonic()):
        if not sent % LOANS_A_SECOND:
            events = Loans(LOANS_A_SECOND, seed=1 + sent, days=0, hours_ago=0).events()
        for fleet in fleets:
            pair = fleet.topics[sent % len(fleet.topics)]
            for topic, value in zip(pair, events[sent % LOANS_A_SECOND][1:], strict=True):
                producer.produce(topic, value)
        producer.poll(0)
        sent += 1
    producer.flush()
    return sent


def _under_light_traffic(bench: Bench, *sizes: int) -> list[Load]:
    """Run an agent for each number of models, side by side, and measure it once it has settled.

    Many models are stored and judged once a minute, and take turns with their design effects. So
    whole minutes hold all of an agent's work, except the hourly expiry and writing of the history.
    Nothing is scraped meanwhile: `routes` measures that.
    """
    is_timed = bench.scale >= 0.1
    seconds, rest = (SECONDS, MAX_REFRESH_SECONDS + 2) if is_timed else (2, 0)
    # Even the first batch that is measured must have events for every model.
    warm_up = rest + max(sizes) // LOANS_A_SECOND
    earlier = Loans(500, days=1, hours_ago=0)
    pairs = iter(_topic_pairs(bench, sum(sizes), earlier))
    with ExitStack() as stack:
        fleets = []
        for size in sizes:
            topics = [*islice(pairs, size)]
            models = {f"m{n}": _different(n, *pair) for n, pair in enumerate(topics)}
            every = "15s" if is_timed else "1s"
            agent = Agent(bench.directory(), bench.broker.address, models, evaluate_every=every)
            fleets.append(Fleet(stack.enter_context(agent).start(wait=False), topics))
        caught_up_at = {fleet.agent: fleet.wait_until_caught_up(earlier.size) for fleet in fleets}
        pool, stop = stack.enter_context(ThreadPoolExecutor(1)), Event()
        stack.callback(stop.set)
        traffic, warm_at = (
            pool.submit(_send_trickle, bench, fleets, stop),
            time.monotonic() + warm_up,
        )
        # An agent that has caught up writes its history before it evaluates again.
        for fleet in fleets:
            fleet.wait_for_evaluation_after(caught_up_at[fleet.agent])
        time.sleep(max(warm_at - time.monotonic(), 0))
        pids = [fleet.agent.process.pid for fleet in fleets]
        before = [*map(cpu_seconds, pids)]
        time.sleep(seconds)
        loads = [
            Load((cpu_seconds(pid) - cpu) / seconds, peak_mb(pid))
            for pid, cpu in zip(pids, before, strict=True)
        ]
        stop.set()
        sent = traffic.result()
        time.sleep(rest)  # A reader may rest that long before it fetches the last events.
        for fleet in fleets:
            fleet.agent.process.send_signal(signal.SIGHUP)  # A reload stores what has been read.
        for fleet in fleets:
            for number in fleet.sample():
                size = earlier.size + len(range(number, sent, len(fleet.topics)))
                _check_counts(fleet.wait_for(number, size), [f"m{number}"], size)
    return loads


def quiet(bench: Bench) -> Iterator[Result]:
    sizes = _count(bench, 100), _count(bench, 200)
    one, *loads = _under_light_traffic(bench, 1, *sizes)
    for size, (share, peak), most in zip(sizes, loads, (0.055, 0.15), strict=True):
        yield Result(
            f"{size} different models on their own topics, {EVENTS_A_SECOND} events a second",
            f"{share:.1%} of a core, {peak:.0f} MB; "
            f"one model {one.share_of_a_core:.1%}, {one.peak_mb:.0f} MB",
            f"{most:.1%} and 600 MB",
            share <= most and peak <= 600,
        )


def thousand(bench: Bench) -> Iterator[Result]:
    [(share, peak)] = _under_light_traffic(bench, size := _count(bench, 1000))
    yield Result(
        f"{size:,} different models on their own topics",
        f"{share:.0%} of a core, {peak:.0f} MB",
        "one core and 2 GB",
        share < 1 and peak <= 2000,
    )


class Asked(NamedTuple):
    answer: httpx.Response
    seconds: float
    mb_above_idle: float


def _ask(agent: Agent, path: str) -> Asked:
    """Just after an evaluation, so that none is timed with it."""

    def evaluated_at() -> str:
        return agent.client.get("/api/report?model=m0").json()["evaluated_at"]

    last, pid = evaluated_at(), agent.process.pid
    wait_until(lambda: evaluated_at() != last, "an evaluation", timeout=120, every=0.2)
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # The peak starts again from here.
    idle, cpu = peak_mb(pid), cpu_seconds(pid)
    answer = agent.client.get(path).raise_for_status()
    if answer.headers.get("Content-Encoding") != "gzip":
        raise SystemExit(f"{path} is not gzipped.")
    return Asked(answer, cpu_seconds(pid) - cpu, peak_mb(pid) - idle)


def routes(bench: Bench) -> Iterator[Result]:
    """Time the routes for models so busy that their groups are judged, which gives the most series.

    The timed scrape is the agent's first. It writes every model's gauges, as each scrape must while
    events come.
    """
    loans = Loans(bench.size(20_000), days=1, hours_ago=0)
    settings = _eleven_groups(bench.broker.topic(), bench.broker.topic())
    models = dict.fromkeys((f"m{n}" for n in range(_count(bench, 150))), settings)
    usual = {"evaluate_every": "15s" if bench.scale == 1 else "1s"}
    with Agent(bench.directory(), bench.broker.address, models, **usual) as agent:
        fill(agent.state, settings, loans, "true", [*models])
        agent.start()
        wait_until_read(agent)
        scrape, report = _ask(agent, "/metrics"), _ask(agent, "/api/report")
        pages = {path: _ask(agent, path).seconds for path in PAGES}
    _check_counts(report.answer.json(), models, loans.size)
    families = [*text_string_to_metric_families(scrape.answer.text)]
    samples = [sample for family in families for sample in family.samples]
    month = {"window": "30d", "attribute": "sex"}.items()
    sizes = (s for s in samples if s.name == "fairness_window_predictions")
    total = sum(each.value for each in sizes if month <= each.labels.items())
    same_counts("/metrics", total, len(models) * loans.size)
    yield Result(
        f"`/metrics` for {len(models)} busy models of 11 groups",
        f"{scrape.seconds:.2f} CPU s, {len(samples):,} series, gzipped, "
        f"{scrape.mb_above_idle:.0f} MB above idle",
        "1 s and 421,000 series for 150",
        scrape.seconds <= 1 and len(samples) <= 421_000,
    )
    measured = f"{len(report.answer.content) / MB:.0f} MB long, {report.seconds:.1f} CPU s"
    measured += f", {report.mb_above_idle:.0f} MB above idle"
    yield Result(
        "`/api/report` for them", measured, "at most 100 MB above", report.mb_above_idle <= 100
    )
    for path, seconds in pages.items():
        yield Result(f"`{path}` for them", f"{seconds:.2f} CPU s")


def shared(bench: Bench) -> Iterator[Result]:
    loans = Loans(bench.size(1_000_000), owners=_count(bench, 200))
    topics = loans.publish(bench.broker)
    one = catch_up(bench, replace(loans, owners=0), {"loans": topics})
    many = catch_up(bench, loans, {f"m{n}": topics for n in range(loans.owners)})
    ratio = one.events_per_cpu_second / many.events_per_cpu_second
    yield Result(
        f"Catching up {loans.owners} models on {loans.size:,} shared predictions",
        f"{ratio:.1f} times one model's {2 * loans.size / one.events_per_cpu_second:.1f} CPU s, "
        f"{many.peak_mb:.0f} MB",
        "at most 3 times",
        ratio <= 3,
    )
