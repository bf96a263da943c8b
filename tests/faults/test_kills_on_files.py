"""The agent is killed again and again, while a log grows and rotates and outcomes are posted."""

import gzip
import random
import shutil
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import httpx
import pytest

from tests.support.agent import Agent, rows
from tests.support.following import append
from tests.support.lending import joined_counts, messy_history, reported_counts
from tests.support.paths import as_json_lines, loans_on_paths

pytestmark = pytest.mark.service


def rotate(log, number, draw):
    rotated = Path(f"{log}.{number}")
    if draw.random() < 0.5:
        log.rename(rotated)
    else:
        shutil.copy(log, rotated)
    log.write_bytes(b"")
    if draw.random() < 0.5:
        Path(f"{rotated}.gz").write_bytes(gzip.compress(rotated.read_bytes()))
        rotated.unlink()


class Service:
    """Logs predictions in pieces that split lines, and posts each outcome exactly once."""

    def __init__(self, agent, log):
        self.agent, self.log, self.stop = agent, log, Event()
        self.predictions, self.acknowledged, self.unanswered = [], [], []
        self.outcomes = deque()

    def write(self):
        draw, turn = random.Random(1), 0
        while not self.stop.wait(0.05):
            predictions, outcomes = messy_history(10, seed=(turn := turn + 1))
            data = as_json_lines(predictions)
            append(self.log, data[: (cut := draw.randrange(len(data)))])
            time.sleep(0.02)
            append(self.log, data[cut:])
            self.predictions += predictions
            self.outcomes += outcomes
            if draw.random() < 0.05:
                rotate(self.log, turn, draw)

    def post(self):
        while not self.stop.wait(0.01):
            if not self.outcomes:
                continue
            events = [self.outcomes.popleft() for _ in range(min(3, len(self.outcomes)))]
            try:
                self.agent.client.post("/events/loans/outcomes", json=events).raise_for_status()
                self.acknowledged += events
            except httpx.ConnectError:
                self.outcomes.extendleft(events)
                self.stop.wait(0.1)
            except httpx.TransportError:
                self.unanswered += events


@pytest.mark.parametrize("kills", [2, pytest.param(100, marks=pytest.mark.long)])
@pytest.mark.timeout(3600)
def test_counts_stay_exact_and_no_acknowledged_post_is_lost(tmp_path, kills):
    model, draw = loans_on_paths(tmp_path), random.Random(0)
    model["predictions"]["path"] = str(log := tmp_path / "predictions/app.log")
    model["outcomes"]["post"] = True
    log.touch()
    with Agent(tmp_path, None, {"loans": model}) as agent, ThreadPoolExecutor() as threads:
        service = Service(agent, log)
        working = [threads.submit(service.write), threads.submit(service.post)]
        try:
            for _ in range(kills):
                agent.start(wait=(is_ready := draw.random() < 0.9))
                time.sleep(draw.uniform(0, 1.5 if is_ready else 3))
                agent.kill()
            agent.start()
        finally:
            service.stop.set()
        for thread in working:
            thread.result()
        # A sender that got no answer sends again. Nothing that was acknowledged is sent twice.
        rest = [*service.unanswered, *service.outcomes]
        for start in range(0, len(rest), 10_000):  # A post may have 8 MB.
            part = rest[start : start + 10_000]
            agent.client.post("/events/loans/outcomes", json=part).raise_for_status()
        expected = joined_counts(service.predictions, service.acknowledged + rest)
        report = agent.until(lambda report: reported_counts(report) == expected, "exact counts")
        assert service.acknowledged
        assert not [gap for stream in report["streams"] for gap in stream["gaps"]]
        assert not any(events["rejected"] for events in report["events"])
        [predictions] = rows(report["events"], stream="predictions")
        assert predictions["accepted"] <= len(service.predictions)
