"""One evaluation, and one audit, beside Fairlearn and Aequitas."""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, Result, Run, median_and_range, run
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


def _plain_file(bench: Bench, rows: int) -> tuple[Path, Loans]:
    """Save a plain CSV file of so many rows, with a config beside it."""
    settings, directory = four_attributes("1h"), bench.directory()
    for stream in ("predictions", "outcomes"):
        kept = ("id", "decision", "result")
        settings[stream] = {key: value for key, value in settings[stream].items() if key in kept}
    write_config(directory / "config.yaml", {"models": {"loans": settings}})
    loans = Loans(bench.size(rows))
    return loans.save(directory / "loans.csv"), loans


def _audit(file: Path, loans: Loans) -> Run:
    done = run([FAIRMON, "audit", file, "-c", file.with_name("config.yaml"), "--format=json"])
    same_counts("fairmon audit", reported(done.output, "all"), loans.confusion())
    return done


def audits(bench: Bench) -> Iterator[Result]:
    """Medians of runs taken in turn, since a shared machine's speed wanders."""
    for rows in (1000, 1_000_000):
        file, loans = _plain_file(bench, rows)
        seconds, ratios = [], []
        for _ in range(5 if bench.scale == 1 else 1):
            seconds.append(_audit(file, loans).seconds)
            if bench.with_peers:
                aequitas = bench.peer("with_aequitas.py", file)
                same_counts("Aequitas", aequitas.output["confusion"], loans.confusion())
                ratios.append(aequitas.seconds / seconds[-1])
        work, measured = f"`audit` of a CSV of {rows:,} rows", f"{median(seconds):.2f} s"
        if not ratios:
            yield Result(work, measured)
            continue
        measured += f", {median_and_range(ratios)} times as fast as Aequitas"
        if rows == 1000:
            yield Result(work, measured, "0.5 s", median(seconds) <= 0.5)
        else:
            yield Result(work, measured, "twice as fast", median(ratios) >= 2)


def measuring(bench: Bench) -> Iterator[Result]:
    file, loans = _plain_file(bench, 1_000_000)
    ten, one = _audit(*_plain_file(bench, 10_000_000)), _audit(file, loans)
    yield Result(
        "`audit` of ten times the rows",
        f"{ten.seconds / one.seconds:.1f} times as long, {ten.peak_mb:.0f} MB",
        "at most 12 times, within 1 GB",
        ten.seconds <= 12 * one.seconds and ten.peak_mb <= 1000,
    )
    seconds = evaluation_seconds(bench)
    if not bench.with_peers:
        yield Result("One evaluation", f"{seconds:.2f} s")
        return
    fairlearn = bench.peer("with_fairlearn.py", file)
    same_counts("Fairlearn", fairlearn.output["confusion"], loans.confusion())
    faster = fairlearn.seconds / one.seconds
    measured = f"{faster:.0f} times as fast as Fairlearn"
    yield Result("`audit` of a 1M-row CSV", measured, "at least 10 times", faster >= 10)
    faster = fairlearn.output["seconds"] / seconds
    measured = f"{seconds:.2f} s, {faster:.0f} times as fast as MetricFrame"
    yield Result("One evaluation", measured, "at least 50 times", faster >= 50)
