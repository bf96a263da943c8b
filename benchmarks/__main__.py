"""Measure the product beside its peers, check that all reach the same counts, and print a table."""

import argparse
import compileall
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import monitor
from benchmarks.bench import Bench
from benchmarks.catching_up import (
    backlog,
    graded,
    large_events,
    larger_backlogs,
    priced,
    small_batches,
)
from benchmarks.commands import commands, history, replay
from benchmarks.fleet import quiet, routes, shared, thousand
from benchmarks.flink import on_flink
from benchmarks.measuring import audits, measuring
from benchmarks.paths import json_lines, many_files, posts
from benchmarks.steady import huge, small
from benchmarks.wide import segmented, versions, wide
from tests.support.broker import Broker

USUAL = (backlog, large_events, small, quiet, segmented, audits, replay, history)
"""The parts that run by default."""
ALL = (*USUAL, larger_backlogs, priced, graded, huge, measuring, commands, wide, versions)
ALL += (small_batches, thousand, routes, shared, on_flink, json_lines, many_files, posts)
PARTS = {part.__name__: part for part in ALL}
VERDICTS = {True: "holds", False: "**falls short**", None: ""}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=[part.__name__ for part in USUAL])
parser.add_argument("--all", dest="only", action="store_const", const=PARTS, help="every part")
parser.add_argument("--scale", type=float, default=1, help="below 1, only the counts mean anything")
parser.add_argument("--no-peers", action="store_true")
options = parser.parse_args()
# As pip does for the peers. An editable install may never have been compiled.
compileall.compile_dir(Path(monitor.__file__).parent, quiet=1)

with (
    TemporaryDirectory(prefix="fairmon-bench-") as scratch,
    Broker(Path(scratch, "kafka")) as broker,
):
    bench = Bench(options.scale, not options.no_peers, broker.start(), Path(scratch))
    print("| Work | Measured | Target | |\n|---|---|---|---|")
    for part in options.only:
        start = time.monotonic()
        for work, measured, target, holds in PARTS[part](bench):
            verdict = VERDICTS[holds if options.scale == 1 else None]
            print(f"| {work} | {measured} | {target} | {verdict} |", flush=True)
        print(f"The part {part} took {time.monotonic() - start:.0f} s.", file=sys.stderr)
