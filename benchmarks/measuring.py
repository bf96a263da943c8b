"""One evaluation, and one audit, beside Fairlearn and Aequitas."""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

from benchmarks.bench import Bench, Result, run
from benchmarks.loans import Loans, model, reported, same_counts
from benchmarks.steady import fill
from monitor.agent.runner import ModelRunner
from monitor.alerts.incidents import AlertState
from monitor.config.model import Model
from monitor.ledger.database import LEDGER_FILE
from monitor.ledger.ledger import Ledger
from tests.support.agent import FAIRMON, write_config


def four_attributes(delay: str) -> dict[str, dict[str, object]]:
    settings = model("predictions", "outcomes", delay)
    settings["attributes"] = {"sex": "sex", "race": "race", "region": "region"}
    settings["attributes"]["age"] = {"field": "age", "bins": [25, 40, 60]}
    return settings


def evaluation_seconds(bench: Bench) -> float:
    """A hundred predictions a minute for 60 days, each with its outcome."""
    settings, state = four_attributes("30d"), bench.directory() / "state"
    loans = Loans(bench.size(8_640_000), days=59.9, hours_ago=0)
    fill(state, settings, loans, outcomes="true")
    with closing(Ledger(state / LEDGER_FILE, {"loans": Model.model_validate(settings)})) as ledger:
        runner, times = ModelRunner("loans", ledger), []
        for _ in range(7):
            start = time.perf_counter()
            report, _ = runner.step(AlertState(), frozenset(), datetime.now(UTC), timedelta(0))
            times.append(time.perf_counter() - start)
    month = [
        r for r in report.groups if (r.version, r.window, r.attribute) == ("(all)", "30d", "sex")
    ]
    same_counts("fairmon", sum(row.predictions + row.outcomes for row in month), loans.size)
    return median(times)


def measuring(bench: Bench) -> Iterator[Result]:
    settings, directory = four_attributes("1h"), bench.directory()
    for stream in ("predictions", "outcomes"):
        kept = ("id", "decision", "result")
        settings[stream] = {key: each for key, each in settings[stream].items() if key in kept}
    config = write_config(directory / "config.yaml", {"models": {"loans": settings}})
    audits = []
    for size in (10_000_000, 1_000_000):
        loans = Loans(bench.size(size))
        file = loans.save(directory / "loans.csv")
        audits.append(run([FAIRMON, "audit", file, "-c", config, "--format=json"]))
        same_counts("fairmon audit", reported(audits[-1].output, "all"), loans.confusion())
    ten, one = audits
    yield Result(
        "`audit` of ten times the rows",
        f"{ten.seconds / one.seconds:.1f} times as long, {ten.peak_mb:.0f} MB",
        "at most 12 times, within 1 GB",
        ten.seconds <= 12 * one.seconds and ten.peak_mb <= 1000,
    )
    seconds = evaluation_seconds(bench)
    if not bench.with_peers:
        yield Result("`audit` of a 1M-row CSV", f"{one.seconds:.1f} s")
        yield Result("One evaluation", f"{seconds:.2f} s")
        return
    fairlearn, aequitas = (
        bench.peer(f"with_{name}.py", file) for name in ("fairlearn", "aequitas")
    )
    for name, peer in (("Fairlearn", fairlearn), ("Aequitas", aequitas)):
        same_counts(name, peer.output["confusion"], loans.confusion())
    yield Result(
        "`audit` of a 1M-row CSV",
        f"{one.seconds:.1f} s ({one.cpu_seconds:.1f} CPU s); Fairlearn {fairlearn.seconds:.1f} s, "
        f"Aequitas {aequitas.seconds:.1f} s ({aequitas.cpu_seconds:.1f} CPU s)",
        "10 times as fast as Fairlearn, twice as fast as Aequitas",
        one.seconds <= min(fairlearn.seconds / 10, aequitas.seconds / 2),
    )
    faster = fairlearn.output["seconds"] / seconds
    measured = f"{seconds:.2f} s, {faster:.0f} times as fast as MetricFrame"
    yield Result("One evaluation", measured, "at least 50 times", faster >= 50)
