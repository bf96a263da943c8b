import subprocess
import sys
from pathlib import Path

import pytest

PARTS = [
    pytest.param(["backlog", "audits"], 3, id="the shortest"),
    pytest.param(
        ["large_events", "small_batches", "larger_backlogs", "small", "huge", "measuring"],
        10,
        id="one model",
        marks=pytest.mark.long,
    ),
    pytest.param(["wide", "versions", "priced", "segmented"], 7, id="wide", marks=pytest.mark.long),
    pytest.param(
        ["quiet", "thousand", "routes", "shared"], 10, id="many models", marks=pytest.mark.long
    ),
    pytest.param(["commands", "replay", "history"], 18, id="files", marks=pytest.mark.long),
    pytest.param(["json_lines", "many_files", "posts"], 3, id="paths", marks=pytest.mark.long),
]


@pytest.mark.parametrize(("parts", "rows"), PARTS)
@pytest.mark.usefixtures("broker")  # It starts its own, but cannot skip where there is no Java.
def test_at_a_tiny_size_every_benchmark_reaches_the_right_counts(parts, rows):
    """A benchmark whose counts are wrong exits. The Flink job's have a test of their own."""
    command = [sys.executable, "-m", "benchmarks", "--scale=0.0005", "--no-peers", "--only", *parts]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 2 + rows
