import csv
import html
import io
import json
from dataclasses import replace

import pytest
from rich.text import Text

from monitor.errors import ConfigError
from monitor.health import EventCounts
from monitor.metrics import PUBLISHED_RATES
from monitor.present.document import balance_document, document, to_json
from monitor.present.reports.output import write_replay, write_report
from monitor.present.reports.sheets import to_csv
from tests.support.agent import rows
from tests.support.counts import cells, model_with, report_of
from tests.support.reports import AWKWARD, FAIR, audit, live, replay, whole

FORMATS = ["table", "json", "csv", "html"]
WRITERS = {"audit": (write_report, audit), "replay": (write_replay, replay)}


@pytest.fixture
def printed(capsys):
    def write(report, format="table", writer=write_report):
        writer(report, format, None)
        return capsys.readouterr().out

    return write


def test_the_documents_rows_are_flat(printed):
    found = json.loads(printed(audit(), "json"))
    assert found["evaluated_at"] == "2026-05-01T12:00:00Z"
    [women] = rows(found["groups"], group="female", version="(all)", window="all")
    assert women.items() >= {"predictions": 1000, "favourable": 300, "tp": 270, "tn": 420}.items()
    assert women.keys() >= set(PUBLISHED_RATES)
    [impact] = rows(found["disparities"], group="female", metric="disparate_impact")
    assert impact.items() >= {"reference": "male", "status": "breach", "reason": None}.items()
    assert impact["lower"] < impact["value"] == pytest.approx(300 / 510)
    assert found["events"][0]["rejected"] == {"unlisted_decision": 7}
    assert found["scoring"][0]["scoring_rate"] == 0.4


def test_the_live_document_says_what_the_agent_cannot_see():
    found = json.loads(to_json(document(live())))
    [loans] = rows(found["models"], model="loans", status="critical", sample=0.25)
    assert loans["retired_versions"] == ["v0"]
    assert found["incidents"][0]["opened_at"] == "2026-05-01T09:00:00Z"
    assert found["blind_alerts"][0]["name"] == "FairmonLagging"
    [outcomes] = rows(found["streams"], stream="outcomes", lag=1200)
    assert outcomes["gaps"][0]["end"] == "2026-05-01T07:00:00Z"
    touched = [window["window"] for window in found["windows"] if window["gaps"]]
    assert touched == ["8h", "24h", "3d", "7d", "30d"]


def test_live_balance_leaves_out_retired_versions():
    versions = {row["version"] for row in balance_document(live())["balance"]}
    assert versions == {"(all)", "v1", "v2"}


def test_undefined_is_null_or_an_empty_cell(printed):
    refused = audit({"f": cells(fn=40, tn=40), "m": cells(fn=40, tn=40)})
    text = printed(refused, "json")
    found = json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))
    assert [row["value"] for row in rows(found["disparities"], metric="ppv_parity")] == [None] * 2
    sheet = list(csv.DictReader(io.StringIO(printed(refused, "csv"))))
    assert [row["value"] for row in rows(sheet, metric="ppv_parity")] == [""] * 2


def test_a_replays_incidents(printed):
    first, second = json.loads(printed(replay(), "json", write_replay))["incidents"]
    assert (first["severity"], first["resolved_at"]) == ("warning", "2026-04-14T20:00:00Z")
    assert (second["groups"], second["resolved_at"]) == (["female"], None)
    assert "2 incidents: 1 critical, 1 warning" in printed(replay(), "table", write_replay)


def test_a_sheet_joins_each_disparity_to_its_groups_counts(capsys):
    write_report(audit(), "csv", None)
    out, err = capsys.readouterr()
    [row] = rows(csv.DictReader(io.StringIO(out)), group="female", metric="demographic_parity")
    assert (float(row["value"]), row["fn"]) == (pytest.approx(-0.21), "280")
    assert "7 rejected (unlisted_decision 7)" in err


@pytest.mark.parametrize(
    "text", ["=1+1", "+a1", "-a1", "@sum(a1)", " =1", "\t=1", "\uff1d1", "-5-0"]
)
def test_no_cell_starts_a_formula(text):
    assert to_csv(["group"], [{"group": text}]).splitlines()[1] == f"'{text}"


@pytest.mark.parametrize("value", ["-5", "-0.25", -0.25, "25-40", ">=60"])
def test_other_cells_are_left_alone(value):
    assert to_csv(["group"], [{"group": value}]).splitlines()[1] == str(value)


def test_a_table_leads_with_the_worst_finding_and_says_what_was_read(printed):
    text = printed(audit())
    assert text.startswith('Breach  loans: sex "female" gets favourable decisions at 59% of')
    assert "Read loans.csv." in text
    assert "7 rejected (unlisted_decision 7)" in text
    assert printed(audit(FAIR)).startswith("OK  loans:")


def test_a_table_explains_what_it_cannot_tell(printed):
    mostly_approved = {group: cells(400, 50, 50, 50, waiting=(0, 400)) for group in ("f", "m")}
    text = " ".join(printed(audit(mostly_approved)).split())
    assert text.startswith("Cannot tell loans:")
    assert "odds or adverse error ratio by sex. Outcomes are known mostly for" in text


@pytest.mark.parametrize("format", ["table", "html"])
def test_a_file_that_lost_many_rows_does_not_read_as_a_pass(printed, format):
    lossy = replace(audit(FAIR), events=(EventCounts("loans", "predictions", 90, {"no_id": 10}),))
    text = " ".join(printed(lossy, format).split())
    assert text.startswith("Cannot tell") or "toned verdict unknown" in text
    assert "10 of 100 predictions were rejected" in text
    assert document(lossy)["models"][0]["status"] == "unknown"


def test_users_text_stays_text_in_a_terminal(printed):
    text = printed(audit(AWKWARD | {":smile:": cells(50, 5, 10, 35)}))
    assert "\x1b" not in text
    assert "\n[bold]\\x1b[2j\\nforged " in text
    assert "\n:smile: " in text


@pytest.mark.parametrize("columns", [80, 100])
def test_a_table_fits_the_terminal_and_cuts_no_figure(printed, monkeypatch, columns):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    groups = {"a very long name " * 9: cells(*[12_345_678] * 4), "m": cells(*[1_000] * 4)}
    text = Text.from_ansi(printed(audit(groups))).plain
    assert columns - 20 < max(map(len, text.splitlines())) <= columns
    assert text.count("49,382,712") >= 2


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("writer", "make"), WRITERS.values(), ids=list(WRITERS))
def test_every_output_says_that_it_is_a_sample(tmp_path, writer, make, format):
    writer(make(sample=0.125), format, tmp_path / "out")
    said = {"json": '"sample": 0.125', "csv": ",0.125,"}.get(format, "12.5% sample")
    assert said in (tmp_path / "out").read_text()


@pytest.mark.parametrize("format", FORMATS)
def test_an_empty_history_still_gives_a_report(printed, format):
    assert {"json": '"unknown"', "csv": "model,"}.get(format, "Cannot tell") in printed(
        audit({}), format
    )


def test_a_path_that_cannot_be_written_names_the_cause(tmp_path):
    with pytest.raises(ConfigError, match=r"Cannot write .*No such file or directory"):
        write_report(audit(), "json", tmp_path / "absent" / "report.json")


@pytest.mark.parametrize("format", ["table", "html"])
def test_outcomes_that_are_not_due_yet_are_explained(printed, format):
    young = audit({"f": (480, 1000), "m": (500, 1000)})
    text = " ".join(printed(young, format).split())
    assert "There are no predictions whose outcomes are due yet." in text


@pytest.mark.parametrize("format", ["table", "html"])
def test_a_misspelt_reference_is_named_as_the_cause(printed, format):
    model = model_with(attributes={"sex": {"field": "sex", "reference": "mail"}})
    report = whole(report_of(model, {"sex": {"female": (30, 100), "male": (50, 100)}}, audit=True))
    text = " ".join(html.unescape(printed(report, format)).split())
    assert 'adverse ratio by sex. The reference, "mail", has no cases.' in text
