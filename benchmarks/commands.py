"""Every command on files, as a process and from Python: small, large, and ten times as large."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb

from benchmarks.bench import Bench, Result, Run, run
from benchmarks.loans import Loans, model, reported, same_counts
from monitor.config.load import load_config
from monitor.offline.backfill import backfill
from monitor.offline.dataset import Dataset
from tests.support.agent import FAIRMON, write_config

SIZES = (100, 100_000, 1_000_000)
JSON = "-c c.yaml --format=json"
FIRST_LOOK = "--decision verdict=approve --outcome repaid=true --attribute applicant.sex"
COMMANDS = {
    "`audit` of a CSV": f"audit all.csv {JSON}",
    "`audit` of two CSVs": f"audit predictions.csv --outcomes outcomes.csv {JSON}",
    "`audit` of Parquet": f"audit all.parquet {JSON}",
    "`audit` of JSON Lines": f"audit all.jsonl {JSON}",
    "`audit` without a config": f"audit all.csv {FIRST_LOOK}",
    "`replay`": "replay all.csv -c c.yaml",
    "`import`": "import all.csv -c c.yaml",
    "`explain`": "explain all.csv -c c.yaml",
    "`whatif`": "whatif all.csv -c c.yaml",
    "`init`": f"init all.csv {FIRST_LOOK} --id request_id --delay 1h -o -",
    "`check`": "check all.csv -c c.yaml",
}
CALLS = ("audit", "replay", "explain", "whatif")
CALLING = """
import monitor, pandas
print(monitor.{}(pandas.read_parquet("all.parquet"), "c.yaml").status)
"""


def save(loans: Loans, directory: Path) -> None:
    """With ISO times, nested attributes, people who come back, and five features."""
    iso = "strftime(epoch_ms({}), '%Y-%m-%dT%H:%M:%S.%gZ')"
    rows = f"""
        SELECT request_id, {iso.format("ms")} AS scored_at, model_version, verdict, p_repay,
            {{sex: sex, race: race, age: age}} AS applicant, region,
            'p' || hash(i, 'person') % {loans.size} AS person,
            20000 + hash(i, 'income') % 9000000 / 100 AS income,
            hash(i, 'debt') % 1000 / 1000 AS debt, 12 + 12 * (hash(i, 'term') % 5) AS term,
            ['car, used', 'home', 'study'][1 + i % 3] AS purpose,
            {iso.format("ms + 1800000")} AS observed_at, repaid
        FROM ({loans.rows()})
    """
    dotted = ", ".join(f'applicant.{a} AS "applicant.{a}"' for a in ("sex", "race", "age"))
    flat = f"SELECT * EXCLUDE (applicant), {dotted} FROM ({rows})"
    for name, query in {
        "all.csv": flat,
        "all.parquet": flat,
        "all.jsonl": rows,
        "predictions.csv": f"SELECT * EXCLUDE (observed_at, repaid) FROM ({flat})",
        "outcomes.csv": f"SELECT request_id, observed_at, repaid FROM ({rows}) ORDER BY 1",
    }.items():
        duckdb.sql(f"COPY ({query}) TO '{directory / name}'")
    settings = model("predictions", "outcomes")
    settings["predictions"]["subject"] = "person"
    config = {"state_dir": directory / "state", "models": {"loans": settings}}
    write_config(directory / "c.yaml", config)


def commands(bench: Bench) -> Iterator[Result]:
    inputs = [(Loans(bench.size(size)), bench.directory()) for size in SIZES]
    for loans, directory in inputs:
        save(loans, directory)
    works = {work: [FAIRMON, *words.split()] for work, words in COMMANDS.items()}
    for call in CALLS:
        works[f"`monitor.{call}` of a data frame"] = [sys.executable, "-c", CALLING.format(call)]
    for work, command in works.items():
        runs = [run(command, cwd=directory) for _, directory in inputs]
        for done, (loans, _) in zip(runs, inputs, strict=True):
            if "--format=json" in command:
                same_counts(work, reported(done.output, "all"), loans.confusion())
        *_, large, largest = runs
        yield Result(
            f"{work}: 100 rows, 100,000 and 1M",
            f"{_seconds(runs)} CPU s, {largest.peak_mb:.0f} MB",
            "at most 10 times as long for ten times the rows",
            largest.cpu_seconds <= 10 * large.cpu_seconds,
        )


def replay(bench: Bench) -> Iterator[Result]:
    """Beside an audit of the same file, which reads the same events and judges them once."""
    loans, directory = Loans(bench.size(1_000_000), days=90), bench.directory()
    save(loans, directory)
    audited, replayed = (
        run([FAIRMON, name, "all.csv", *JSON.split()], cwd=directory)
        for name in ("audit", "replay")
    )
    same_counts("fairmon audit", reported(audited.output, "all"), loans.confusion())
    same_counts("fairmon replay", replayed.output["events"], audited.output["events"])
    yield Result(
        "`replay` of 1M predictions over 90 days",
        f"{replayed.seconds:.1f} s, {replayed.peak_mb:.0f} MB; their audit {audited.seconds:.1f} s",
        "8 s and 600 MB",
        replayed.seconds <= 8 and replayed.peak_mb <= 600,
    )


def five_years(bench: Bench) -> tuple[Path, Loans]:
    """The config of an agent that has kept them, with 50 groups and two versions."""
    loans, directory = Loans(bench.size(2_000_000), days=5 * 365 - 2), bench.directory()
    duckdb.sql(f"""
        COPY (
            SELECT *, ms AS scored_at, ms + 1800000 AS observed_at, 's' || hash(i) % 48 AS state
            FROM ({loans.rows()})
        ) TO '{directory}/loans.parquet'
    """)
    settings = model("predictions", "outcomes") | {"windows": ["1830d"], "intersections": []}
    settings["attributes"] = {"sex": "sex", "state": "state"}
    state = directory / "state"
    path = write_config(directory / "c.yaml", {"state_dir": state, "models": {"loans": settings}})
    config = load_config(path)
    backfill(Dataset(config, "loans", directory / "loans.parquet"))
    return path, loans


def history(bench: Bench) -> Iterator[Result]:
    """Beside the history of the last week alone, which is mostly the command's start."""
    config, loans = five_years(bench)
    last_week = run([FAIRMON, "history", "-c", config, "--from", "7d"])
    for by, target in (("month", 3), ("week", 2)):
        command = [FAIRMON, "history", "-c", config, "--by", by, "--format"]
        runs = {form: run([*command, form]) for form in ("table", "html", "json", "csv")}
        pool = [r for r in runs["json"].output["groups"] if r["version"] == "(all)"]
        counted = sum(row["predictions"] for row in pool if row["attribute"] == "sex")
        same_counts("fairmon history", counted, loans.size)
        yield Result(
            f"`history` of five years and 50 groups by {by}, as a table, HTML, JSON and CSV",
            f"{_seconds([*runs.values()])} CPU s; the last week alone {last_week.cpu_seconds:.1f}",
            f"{target} s",
            max(each.cpu_seconds for each in runs.values()) <= target,
        )


def _seconds(runs: Sequence[Run]) -> str:
    *first, last = (f"{each.cpu_seconds:.1f}" for each in runs)
    return f"{', '.join(first)} and {last}"
