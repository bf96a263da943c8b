import json
from datetime import timedelta

import pytest
from jsonschema import Draft202012Validator

from monitor.config.load import load_config
from tests.support.agent import FAIRMON, Served, fairmon, rows, write_config
from tests.support.onboarding import command
from tests.support.paths import log_events
from tests.support.public import public
from tests.support.screening import screening

pytestmark = pytest.mark.slow

SIDES = ["--decision", "recommendation=advance", "--outcome", "kept=true"]
LOANS = "Loans\nRef;Date;Sex;Score\n" + "".join(
    f"{n};{n % 28 + 1}.03.2026;{'FM'[n % 2]};0,{n:02}\n" for n in range(100)
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def topics(broker):
    predictions, outcomes = screening(1500)
    names = broker.topic(3), broker.topic(2)
    broker.send(names[0], predictions)
    broker.send(names[1], outcomes)
    options = ["--kafka", broker.address, "--topic", names[0], "--outcomes-topic", names[1]]
    return options, len(outcomes)


def test_a_topic_of_unfamiliar_events_is_monitored_after_init_check_and_run(topics, tmp_path):
    options, outcomes = topics
    assert fairmon("init", *options, *SIDES).returncode == 0
    checked = fairmon("check")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "The config works." in checked.stdout
    config = tmp_path / "fairmon.yaml"
    with Served(tmp_path / "agent") as agent:
        text = config.read_text().replace("127.0.0.1:9788", agent.address)
        config.write_text(text.replace("./state", str(tmp_path / "state")))
        agent.launch([FAIRMON, "run", "-c", config], agent.is_ready)
        report = agent.until_read(predictions=1500, outcomes=outcomes)
    groups = rows(report["groups"], version="(all)", window="30d", attribute="gender")
    assert sum(group["predictions"] for group in groups) == 1500
    assert not any(row["rejected"] for row in report["events"])


def test_the_delay_is_observed_in_topics_longer_than_the_sample(topics, tmp_path):
    assert command("init", *topics[0], *SIDES, "--events", 300, "--model", "m")[1] is None
    assert load_config(tmp_path / "fairmon.yaml").models["m"].delay == timedelta(days=3)


def test_a_secret_is_never_written_or_shown(topics, tmp_path):
    given = ["--kafka-option", "client_id=me", "--schema-registry", "http://me:hush@127.0.0.1:1"]
    said, error = command("init", *topics[0], *SIDES, *given)
    assert error is None
    assert "hush" not in said + (tmp_path / "fairmon.yaml").read_text()
    assert "set SCHEMA_REGISTRY_URL" in said
    config = load_config(tmp_path / "fairmon.yaml", environment={"SCHEMA_REGISTRY_URL": "http://a"})
    assert config.kafka.options == {"client_id": "me"}


def test_check_fails_on_a_missing_topic_and_tests_the_receivers(broker, webhook, tmp_path):
    predictions = {"topic": "absent", "id": "id", "decision": {"field": "ok", "favourable": True}}
    settings = {
        "kafka": {"bootstrap_servers": broker.address},
        "models": {"m": {"predictions": predictions, "attributes": {"sex": "sex"}}},
        "notify": [{"webhook": webhook.url}],
    }
    said, error = command("check", "-c", write_config(tmp_path / "c.yaml", settings), "--notify")
    assert "Fault: The topic absent does not exist" in said
    assert "delivered" in said
    assert len(webhook.bodies) == 1
    assert "in the config or in the events" in error


def test_check_refuses_what_the_flink_job_cannot_honour(broker, tmp_path):
    decision = {"field": "ok", "favourable": True}
    predictions = {"topic": "absent", "id": "id", "subject": "who", "decision": decision}
    model = {"predictions": predictions, "attributes": {"sex": "sex"}, "flink": {"topic": "counts"}}
    settings = {"kafka": {"bootstrap_servers": broker.address}, "models": {"m": model}}
    _, error = command("check", "-c", write_config(tmp_path / "c.yaml", settings))
    assert error.startswith("models.m.predictions.subject: The Flink job")


def test_a_drafted_config_audits_its_file():
    file = public("data/compas.csv")
    command("init", file, "--decision", "score_text=Low", "--outcome", "two_year_recid=0")
    assert command("check", file)[1] is None
    audited = fairmon("audit", file, "-c", "fairmon.yaml", "--format", "json")
    [black] = rows(json.loads(audited.stdout)["groups"], group="african-american")
    assert [black[cell] for cell in ("tp", "fn", "fp", "tn")] == [990, 805, 532, 1369]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["loans", "loans/*.log"])
def test_a_draft_from_a_folder_of_logs_runs_as_it_is(tmp_path, path):
    (tmp_path / "loans").mkdir()
    for day in range(2):
        events = [
            {"request_id": f"r{day}-{n}", "sex": "fm"[n % 2], "approved": n % 3 > 0}
            for n in range(100)
        ]
        log_events(tmp_path / f"loans/{day}.log", events)
    said, error = command("init", path, "--decision", "approved=true", "--attribute", "sex")
    assert "fairmon run -c fairmon.yaml" in said, error
    said, error = command("run", "--once", "-c", "fairmon.yaml")
    assert "loans: " in said, error
    history = json.loads(command("history", "-c", "fairmon.yaml", "--format", "json")[0])
    assert [row["predictions"] for row in history["groups"]] == [100, 100]


def test_a_spreadsheet_export_is_drafted_and_never_overwritten(tmp_path):
    (tmp_path / "a.csv").write_text(LOANS + "100;1.03.2026;é;0,5\n", "cp1252")
    arguments = ["init", "a.csv", "--decision", "score>=0.5"]
    assert "set --encoding" in command(*arguments)[1]
    assert command(*arguments, "--encoding", "cp1252")[1] is None
    said, error = command("check", "a.csv")
    assert "101 accepted, 0 rejected" in said, error
    (tmp_path / "fairmon.yaml").write_text("mine")
    assert "--force" in command(*arguments, "--encoding", "cp1252")[1]
    assert (tmp_path / "fairmon.yaml").read_text() == "mine"
    assert command(*arguments, "--encoding", "cp1252", "--force")[1] is None


def test_the_schema_accepts_a_config_and_refuses_an_unknown_key():
    validator = Draft202012Validator(json.loads(command("check", "--schema")[0]))
    decision = {"field": "verdict", "favourable": "approve", "unfavourable": "deny"}
    age = {"field": "age", "bins": [25]}
    model = {
        "predictions": {"time": "at", "decision": decision},
        "attributes": {"s": "s", "a": age},
    }
    config = {"kafka": {"bootstrap_servers": "a:9092"}, "models": {"m": model}}
    assert [error.message for error in validator.iter_errors(config)] == []
    assert not validator.is_valid(config | {"modles": {}})


def test_requests_captured_in_strings_are_drafted_audited_and_explained(broker):
    def captured(n):
        request = {"sex": "fm"[n % 2], "tenure": n % 7}
        return {
            "captureData": {
                "endpointInput": {"encoding": "JSON", "data": json.dumps(request)},
                "endpointOutput": {"encoding": "JSON", "data": json.dumps({"ok": n % 4 > 0})},
            },
            "eventMetadata": {"eventId": f"e-{n}"},
        }

    topic = broker.topic(1)
    broker.send(topic, [captured(n) for n in range(400)])
    source = ["--kafka", broker.address, "--topic", topic]
    assert command("init", *source, "--decision", "captureData.endpointOutput.data.ok=1")[1] is None
    options = ["-c", "fairmon.yaml", "--format", "json"]
    groups = json.loads(fairmon("audit", *options).stdout)["groups"]
    assert {row["group"]: row["favourable"] for row in groups} == {"f": 100, "m": 200}
    assert "captureData.endpointInput.data.tenure" in fairmon("explain", *options).stdout
