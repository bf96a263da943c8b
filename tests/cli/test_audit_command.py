"""`fairmon audit` as a process."""

import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest

import monitor
from tests.support.agent import FAIRMON, fairmon, write_config
from tests.support.broker import Message
from tests.support.lending import joined_counts, loans_model, messy_history, reported_counts
from tests.support.public import public

pytestmark = pytest.mark.slow

FIRST_LOOK = ["--decision", "hired=yes", "--attribute", "sex"]


def hires(path, women, men, extra=""):
    lines = [f"f,{'yes' if n < women[0] else 'no'}" for n in range(women[1])]
    lines += [f"m,{'yes' if n < men[0] else 'no'}" for n in range(men[1])]
    path.write_text("\n".join(["sex,hired", *lines]) + extra)
    return path


STATUSES = {
    "exactly on the threshold": ((120, 200), (150, 200), "", 0),
    "suspect": ((119, 200), (150, 200), "", 1),
    "too few to judge": ((1, 20), (15, 20), "", 2),
    "one group alone": ((50, 100), (0, 0), "", 2),
    "a few rejected": ((100, 200), (100, 200), "\nf,maybe" * 4, 0),
    "over 1% rejected": ((100, 200), (100, 200), "\nf,maybe" * 5, 2),
}


@pytest.mark.parametrize(("women", "men", "extra", "status"), STATUSES.values(), ids=list(STATUSES))
def test_exit_status(tmp_path, women, men, extra, status):
    done = fairmon(
        "audit", hires(tmp_path / "f.csv", women, men, extra), *FIRST_LOOK, "--format=json"
    )
    assert done.returncode == status
    assert json.loads(done.stdout)["events"][0]["accepted"] == women[1] + men[1]


def test_a_first_look_says_which_values_it_took():
    flags = ["--decision", "score_text=Low", "--outcome", "two_year_recid=0", "--attribute", "race"]
    done = fairmon("audit", public("data/compas.csv"), *flags, "--attribute", "age=25,45")
    assert done.returncode == 1
    assert 'score_text: favourable is "low"; unfavourable is "medium", "high".' in done.stdout
    assert 'two_year_recid: favourable is "0"; unfavourable is "1".' in done.stdout
    assert "25-45" in done.stdout


def test_a_first_look_reads_the_outcome_from_the_file_of_outcomes(tmp_path):
    (tmp_path / "p.csv").write_text("id,sex,paid\n1,f,yes\n2,m,yes\n3,f,no\n4,m,no\n")
    (tmp_path / "o.csv").write_text("id,fraud\n1,no\n2,yes\n3,no\n4,no\n")
    flags = {"decision": "paid=yes", "outcome": "fraud=no", "attributes": ["sex"], "id": "id"}
    result = monitor.audit(tmp_path / "p.csv", outcomes=tmp_path / "o.csv", **flags)
    cells = result.groups[["tp", "fp", "fn", "tn"]]
    assert cells.to_numpy().tolist() == [
        [1, 0, 1, 0],
        [0, 1, 1, 0],
    ]


def test_the_favourable_side_is_never_guessed(tmp_path):
    file = hires(tmp_path / "f.csv", (1, 2), (1, 2))
    done = fairmon("audit", file, "--decision", "hired", "--attribute", "sex")
    assert (done.returncode, done.stdout) == (2, "")
    assert "good for the person" in done.stderr


def test_a_terminal_sees_progress_and_the_result_stays_clean(tmp_path):
    screen, terminal = pty.openpty()
    command = [FAIRMON, "audit", hires(tmp_path / "f.csv", (50, 99), (50, 99)), *FIRST_LOOK]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(
        [*command, "--format=json"], stdout=subprocess.PIPE, stderr=terminal, env=environment
    )
    assert b"Reading" in os.read(screen, 4096)
    assert json.loads(done.stdout)["groups"]


def test_without_a_file_it_reads_the_topics_and_says_what_they_have_lost(tmp_path, broker):
    model, history = loans_model(broker.topic(2), broker.topic()), messy_history(300)
    long_ago = Message("{}", time=datetime.now(UTC) - timedelta(days=30))
    broker.send(model["predictions"]["topic"], history[0])
    broker.send(model["outcomes"]["topic"], [long_ago, *history[1]])
    settings = {"kafka": {"bootstrap_servers": broker.address}, "models": {"loans": model}}
    since = (datetime.now(UTC) - timedelta(days=3)).isoformat()
    command = ["audit", "-c", write_config(tmp_path / "c.yaml", settings), "--from", since]
    assert reported_counts(json.loads(fairmon(*command, "--format=json").stdout)) == joined_counts(
        *history
    )

    broker.delete_records(model["outcomes"]["topic"], 100)
    report = json.loads(fairmon(*command, "--format=json").stdout)
    assert "does not hold the whole period" in " ".join(report["notes"])
    assert {row["true_positive_rate"] for row in report["groups"]} == {None}


def test_help_loads_no_numeric_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", FAIRMON, "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "scipy", "pyarrow", "duckdb", "sklearn"}


def test_the_input_is_never_overwritten(tmp_path):
    file = hires(tmp_path / "f.csv", (1, 2), (1, 2))
    before = file.read_text()
    assert "would overwrite" in fairmon("audit", file, *FIRST_LOOK, "-o", file).stderr
    assert file.read_text() == before


def test_version():
    assert fairmon("--version").stdout == f"fairmon {version('fairness-monitor')}\n"


def test_the_first_screen_shows_the_adjusted_values_that_set_the_status(tmp_path):
    """Within each job both sexes are hired alike, but most women apply for the harder one."""
    cells = {("f", "hard"): (600, 3000), ("m", "hard"): (200, 1000)}
    cells |= {("f", "easy"): (600, 1000), ("m", "easy"): (1800, 3000)}
    lines = [
        f"{sex},{job},{'yes' if n < hired else 'no'}"
        for (sex, job), (hired, size) in cells.items()
        for n in range(size)
    ]
    (tmp_path / "f.csv").write_text("\n".join(["sex,job,hired", *lines]))
    model = {
        "predictions": {
            "decision": {"field": "hired", "favourable": ["yes"], "unfavourable": ["no"]}
        },
        "attributes": {"sex": {"field": "sex", "reference": "m"}},
        "segments": {"job": {"field": "job", "legitimate": True}},
        "checks": [{"metric": "disparate_impact", "min": 0.8}],
    }
    config = write_config(tmp_path / "c.yaml", {"models": {"hiring": model}})
    done = fairmon("audit", tmp_path / "f.csv", "-c", config)
    crude, adjusted = " ".join(done.stdout.split()).split("By sex, ")[1:]
    assert done.returncode == 0
    assert crude.startswith("before adjusting")
    assert "f 4,000 30.0% 60% \N{MULTIPLICATION X}" in crude
    assert adjusted.startswith("adjusted for job")
    assert "f 100% m ref." in adjusted
