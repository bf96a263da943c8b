"""The agent on files: catching up beside Kafka, following a large folder, and taking posts."""

import http.client
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.bench import Bench, Result, cpu_seconds, median_and_range, peak_mb
from benchmarks.catching_up import catch_up, wait_until_read
from benchmarks.loans import Loans, model, reported, same_counts
from tests.support.agent import Agent

STREAMS = ("predictions", "outcomes")
SENDERS = 16


def on_paths(folder: Path, **predictions: object) -> dict[str, Any]:
    settings = model("", "")
    for stream in STREAMS:
        (folder / stream).mkdir(exist_ok=True)
        del settings[stream]["topic"]
        settings[stream]["path"] = folder / stream
    settings["predictions"] |= predictions
    return settings


def started(bench: Bench, settings: dict[str, Any]) -> Agent:
    every = "15s" if bench.scale == 1 else "1s"
    return Agent(bench.directory(), None, {"loans": settings}, evaluate_every=every).start()


def json_lines(bench: Bench) -> Iterator[Result]:
    loans, folder = Loans(bench.size(1_000_000)), bench.directory()
    settings, topics = on_paths(folder), loans.publish(bench.broker)
    with started(bench, settings) as idle:
        start_up = cpu_seconds(idle.process.pid)
    for start in range(0, loans.size, 50_000):
        _, *columns = zip(*loans.events(start, start + 50_000), strict=True)
        for stream, events in zip(STREAMS, columns, strict=True):
            with (folder / stream / "app.log").open("a") as log:
                log.writelines(f"{event}\n" for event in events)
    rates, ratios, peak = [], [], 0.0
    for _ in range(3 if bench.scale == 1 else 1):
        with started(bench, settings) as agent:
            wait_until_read(agent)
            rates.append(2 * loans.size / max(cpu_seconds(agent.process.pid) - start_up, 0.01))
            peak = max(peak, peak_mb(agent.process.pid))
            same_counts("fairmon", reported(agent.report(), "30d"), loans.confusion())
        ratios.append(rates[-1] / catch_up(bench, loans, {"loans": topics}).events_per_cpu_second)
    measured = (
        f"{median(rates):,.0f} events per CPU second, {peak:.0f} MB; "
        f"{median_and_range(ratios)} times as fast as from Kafka"
    )
    yield Result("Catching up from JSON Lines", measured, "at least as fast", median(ratios) >= 1)


def many_files(bench: Bench) -> Iterator[Result]:
    """One folder of old files, which gains a new one every ten seconds."""
    loans, seconds = Loans(bench.size(100_000)), 180 if bench.scale == 1 else 2
    events, shares = loans.events(), []
    for files in (events[:1], events):
        settings = on_paths(folder := bench.directory())
        for name, prediction, _ in files:
            (file := folder / f"predictions/{name}.jsonl").write_text(f"{prediction}\n")
            os.utime(file, (time.time() - 7200,) * 2)
        with started(bench, settings) as agent:
            wait_until_read(agent)
            first_read = cpu_seconds(agent.process.pid)
            same_counts("fairmon", agent.report()["events"][0]["accepted"], len(files))
            time.sleep(seconds / 6)
            before, began = cpu_seconds(agent.process.pid), time.monotonic()
            for name, prediction, _ in Loans(seconds // 10 + 1, seed=1).events():
                (folder / f"predictions/new-{name}.jsonl").write_text(f"{prediction}\n")
                time.sleep(min(10, seconds))
            shares.append((cpu_seconds(agent.process.pid) - before) / (time.monotonic() - began))
            memory = psutil.Process(agent.process.pid).memory_info().rss / 1e6
    small, large = shares
    measured = (
        f"{large - small:.1%} of a core more than the {small:.1%} for a small folder, "
        f"{memory:.0f} MB; {first_read:.0f} CPU s to read them first"
    )
    yield Result("Following 100,000 files", measured, "under 2%", large - small < 0.02)


def posts(bench: Bench) -> Iterator[Result]:
    loans = Loans(bench.size(30_000))
    bodies = [prediction for _, prediction, _ in loans.events()]

    def send(first: int) -> None:
        connection = http.client.HTTPConnection(agent.address)
        for body in bodies[first::SENDERS]:
            connection.request("POST", "/events/loans/predictions", body.encode())
            answer = connection.getresponse()
            same_counts("fairmon", (answer.status, answer.read()), (200, b""))

    with started(bench, on_paths(bench.directory(), post=True)) as agent:
        before, began = cpu_seconds(agent.process.pid), time.monotonic()
        with ThreadPoolExecutor(SENDERS) as senders:
            list(senders.map(send, range(SENDERS)))
        by_the_clock = loans.size / (time.monotonic() - began)
        agent.until_read(predictions=loans.size)
        rate = loans.size / (cpu_seconds(agent.process.pid) - before)
    measured = f"{rate:,.0f} per CPU second, counting included; {by_the_clock:,.0f} a second in all"
    yield Result(f"Single posts from {SENDERS} senders", measured, "at least 1,000", rate >= 1000)
