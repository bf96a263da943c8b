"""Histories with many attributes, versions or segment values: importing, evaluating, serving."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import NamedTuple

import duckdb
import httpx

from benchmarks.bench import Bench, Result, cpu_seconds, peak_mb
from benchmarks.loans import Loans, model, reported, same_counts
from monitor.alerts.incidents import AlertState
from monitor.config.load import load_config
from monitor.config.root import Config
from monitor.ledger.database import LEDGER_FILE
from monitor.ledger.ledger import Ledger
from monitor.ledger.windows import Periods
from monitor.pipeline import Pipeline
from monitor.present.document import document
from monitor.present.gauges.by_group import most_series
from monitor.present.gauges.prometheus import exposition
from monitor.report import Report
from tests.support.agent import FAIRMON, Agent, fairmon, write_config
from tests.support.services import wait_until

GROUPS = {"race": 7, "band": 6, "religion": 8, "language": 10, "disability": 3, "marital": 5}
GROUPS |= {"state": 50}
"""Beside sex."""
INTERSECTIONS = [["race", "sex"], ["band", "sex"], ["race", "band"]]


class Imported(NamedTuple):
    config: Config
    report: Report
    peak_mb: float
    evaluation_seconds: float


def drawn(groups: dict[str, int]) -> str:
    """SQL for a column of each name. Squaring skews the groups, as real ones are.

    The hash is of one text, since hashes of two arguments would make the columns correlate.
    """
    return ", ".join(
        f"'g' || floor({count} * (hash(i || '{name}') / 2 ** 64) ** 2)::INTEGER AS {name}"
        for name, count in groups.items()
    )


def imported(bench: Bench, size: int, groups: dict[str, int], crossed: int, live: int) -> Imported:
    """With so many of the intersections, and so many live versions."""
    loans, directory = Loans(bench.size(size)), bench.directory()
    duckdb.sql(f"""
        COPY (
            SELECT request_id, ms AS scored_at, ms + 1800000 AS observed_at, verdict, p_repay,
                repaid, 'v' || hash(i, 'v') % {live} AS model_version, sex, {drawn(groups)}
            FROM ({loans.rows()})
        ) TO '{directory}/loans.parquet'
    """)
    settings = model("predictions", "outcomes") | {
        "attributes": {name: name for name in ("sex", *groups)},
        "intersections": INTERSECTIONS[:crossed],
    }
    state = directory / "state"
    path = write_config(directory / "c.yaml", {"state_dir": state, "models": {"loans": settings}})
    command = [FAIRMON, "import", directory / "loans.parquet", "-c", path]
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0.0
    while process.poll() is None:
        peak = max(peak, peak_mb(process.pid))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    config, now, times = load_config(path), datetime.now(UTC), []
    with closing(Ledger(state / LEDGER_FILE, config.models)) as ledger:
        tables = ledger.tables["loans"]
        pipeline = Pipeline("loans", tables, Periods.sliding(tables.model))
        for _ in range(3):
            start = time.process_time()
            counts = pipeline.count(now)
            step = pipeline.step(AlertState(), counts, frozenset(), now, timedelta(0))
            report = Report(now, step[:1], ())
            times.append(time.process_time() - start)
    same_counts("fairmon import", reported(document(report), "30d"), loans.confusion())
    return Imported(config, report, peak, median(times))


def wide(bench: Bench) -> Iterator[Result]:
    """Beside the smaller history with sex alone."""
    narrow = imported(bench, 1_000_000, {}, 0, 2)
    for size in (1_000_000, 10_000_000):
        done, rows = imported(bench, size, GROUPS, 3, 2), f"{bench.size(size):,} predictions"
        work = f"One evaluation of 8 attributes and 3 intersections, {rows}"
        seconds, peak = done.evaluation_seconds, done.peak_mb
        measured = f"{seconds:.2f} CPU s; one attribute {narrow.evaluation_seconds:.2f}"
        yield Result(work, measured, "0.3 s", seconds <= 0.3)
        measured = f"{peak:.0f} MB; one attribute {narrow.peak_mb:.0f}"
        yield Result(f"`import` of those {rows}", measured, "within 600 MB", peak <= 600)


def scraped(bench: Bench, live: int) -> tuple[float, int, int]:
    """The CPU seconds of a scrape, its series, and the most that `check` would predict."""
    config, report, _, _ = imported(bench, 2_000_000, dict([*GROUPS.items()][:4]), 2, live)
    start = time.process_time()
    text = exposition(config, report, current=True)
    seconds, [of] = time.process_time() - start, report.models
    series, most = text.count(b'group="'), most_series(of.settings, of.counts)
    if series > most:
        raise SystemExit(f"`check` would predict at most {most} series, not {series}.")
    return seconds, series, most


def versions(bench: Bench) -> Iterator[Result]:
    (least, fewest, _), (seconds, series, most) = scraped(bench, 1), scraped(bench, 20)
    measured = f"{seconds:.2f} CPU s for {series:,} series, of at most {most:,} predicted"
    measured += f"; one version {least:.2f} for {fewest:,}"
    yield Result("A scrape of 20 live versions", measured, "0.6 s", seconds <= 0.6)


class Served(NamedTuple):
    series: int
    peak_mb: float
    pages: str
    """The size and the cost of the status page and of the history by day."""


def served(bench: Bench, segments: dict[str, str]) -> Served:
    """Run an agent on 7 attributes and 3 intersections. Of 50 states, one harms a group."""
    loans, directory = Loans(bench.size(500_000)), bench.directory()
    duckdb.sql(f"""
        COPY (
            SELECT * REPLACE (
                if(state = 'g3' AND verdict = 'deny' AND p_repay < 0.1, 'g1', marital) AS marital
            )
            FROM (
                SELECT request_id, ms AS scored_at, ms + 1800000 AS observed_at, verdict, p_repay,
                    repaid, model_version, sex, {drawn(GROUPS)}
                FROM ({loans.rows()})
            )
        ) TO '{directory}/loans.parquet'
    """)
    settings = model("predictions", "outcomes") | {
        "attributes": {name: name for name in ("sex", *GROUPS) if name != "state"},
        "intersections": INTERSECTIONS,
        "segments": segments,
    }
    for stream in ("predictions", "outcomes"):
        (folder := directory / settings[stream].pop("topic")).mkdir()
        settings[stream]["path"] = folder
    with Agent(directory, {}, {"loans": settings}, evaluate_every="15s") as agent:
        del agent.settings["kafka"]
        if (done := fairmon("import", directory / "loans.parquet", "-c", agent.config)).returncode:
            raise SystemExit(done.stderr)
        pid = agent.start().process.pid

        def get(path: str) -> httpx.Response:
            return agent.client.get(path, timeout=600).raise_for_status()

        wait_until(lambda: 'group="' in get("/metrics").text, "an evaluation", every=1)
        series = sum(not line.startswith("#") for line in get("/metrics").text.splitlines())
        costs = []
        for path in ("/", "/history?by=day"):
            before, size = cpu_seconds(pid), len(get(path).content)
            costs.append(f"`{path}` {size / 1e6:.1f} MB in {cpu_seconds(pid) - before:.1f} CPU s")
        peak = peak_mb(pid)
        pool = {"version": "(all)", "window": "30d", "attribute": "sex"}
        cells = {
            (sample.labels["group"], sample.labels["cell"]): sample.value
            for sample in agent.gauges("fairness_window_confusion", **pool)
            if "segment" not in sample.labels
        }
    counted = {group: [cells[group, c] for c in ("tp", "fp", "fn", "tn")] for group, _ in cells}
    same_counts("fairmon run", counted, loans.confusion())
    return Served(series, peak, ", ".join(costs))


def segmented(bench: Bench) -> Iterator[Result]:
    """Beside the same model without its segment."""
    plain, by_state = served(bench, {}), served(bench, {"state": "state"})
    yield Result(
        "7 attributes, 3 intersections and a segment of 50 values, on 500,000 predictions",
        f"{by_state.series:,} series, {by_state.peak_mb:.0f} MB; {by_state.pages}; without the "
        f"segment {plain.series:,} series, {plain.peak_mb:.0f} MB",
        "100,000 series, 600 MB",
        by_state.series <= 100_000 and by_state.peak_mb <= 600,
    )
