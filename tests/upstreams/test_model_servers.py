"""KServe's and MLServer's captured calls, varied and replayed; and a real MLServer."""

import json
import subprocess
import sys
from collections import Counter
from copy import deepcopy

import pytest

from tests.support.agent import Agent, write_config
from tests.support.broker import Message
from tests.support.manual import DOCS
from tests.support.onboarding import command
from tests.support.relay import Relay
from tests.support.services import CACHE, Service, free_ports, wait_until
from tests.support.upstreams import captured, counted, drafted

COUNTS = ("predictions", "favourable", "tp")
CALLS = {
    f"app-{n}": [[20 + (7 * n + i) % 50, (n + i) % 2, float(n % 5)] for i in range(1 + n % 3)]
    for n in range(120)
}
COLUMNS = ["--columns", "age,sex,income"]


def decide(row):
    return int(row[2] > 1.5)


def repaid(row):
    return row[0] % 3 > 0


def outcomes():
    """The caller of a single row knows of no index."""
    for call, rows in CALLS.items():
        for index, row in enumerate(rows):
            yield {"loan_ref": f"{call}#{index}" if len(rows) > 1 else call, "repaid": repaid(row)}


def expected():
    counts = Counter()
    for row in (row for rows in CALLS.values() for row in rows):
        for key, hit in zip(COUNTS, (1, decide(row), decide(row) and repaid(row)), strict=True):
            counts[str(row[1]), key] += hit
    return {sex: [counts[sex, key] for key in COUNTS] for sex in "01"}


def tensor(like, rows, *, nested=False):
    data = rows if nested else [value for row in rows for value in row]
    return like | {"shape": [len(rows), len(rows[0])], "data": data}


def kserve(form):
    logged = captured("kserve-logger")
    yield from logged["metadata_get"]
    for number, (call, rows) in enumerate(CALLS.items()):
        request, response = halves = deepcopy(logged["v1" if form == "v1" else "v2_flat"])
        for half in halves:
            half["headers"] |= {"Ce-Id": f"{number:032x}"}
            half["headers"]["Ce-Metadata"] = json.dumps({"X-Request-Id": [call]})
            del half["headers"]["Ce-Time"], half["headers"]["Ce-Recordedtime"]
        decisions = list(map(decide, rows))
        if form == "v1":
            request["body"], response["body"] = {"instances": rows}, {"predictions": decisions}
        else:
            # Only the response has the id, as when the server makes it up.
            request["body"] = {"inputs": [tensor({"name": "x"}, rows, nested=number % 4 < 2)]}
            response["body"]["id"] = call
            response["body"]["outputs"][0] |= {"shape": [len(rows)], "data": decisions}
        yield from reversed(halves) if number % 2 else halves


def log_to(relay, form="v2"):
    for post in kserve(form):
        body = json.dumps(post["body"]) if "body" in post else b""
        relay.client.post("/", content=body, headers=post["headers"]).raise_for_status()


def mlserver_requests():
    request = captured("mlserver-kafka")["request"]
    for call, rows in CALLS.items():
        body = request["value"] | {
            "id": call,
            "inputs": [tensor(request["value"]["inputs"][0], rows)],
        }
        yield Message(body, headers=request["headers"])


def mlserver_responses():
    response = captured("mlserver-kafka")["response"]
    predict, proba = response["value"]["outputs"]
    for call, rows in CALLS.items():
        outputs = [
            tensor(predict, [[decide(row)] for row in rows]),
            tensor(proba, [[1 - row[2] / 4, row[2] / 4] for row in rows]),
        ]
        headers = response["headers"] | {"Ce-Id": call, "Ce-Requestid": call}
        yield Message(
            response["value"] | {"id": call, "outputs": outputs}, key=call, headers=headers
        )


def draft(broker, folder, decision, *topics):
    broker.send(results := broker.topic(), outcomes())
    answers = ["--decision", decision, "--outcome", "repaid=true", "--delay", "0"]
    return drafted(broker, folder, *topics, "--outcomes-topic", results, *COLUMNS, *answers)


def assert_counted(broker, folder, models):
    with Agent(folder / "agent", broker.address, models) as agent:
        report = agent.start().until(
            lambda report: all(counted(report, m, "sex", COUNTS) == expected() for m in models)
        )
    assert not any(row["rejected"] for row in report["events"])


def test_drafted_configs_count_every_row_of_every_call(broker, tmp_path):
    models = {}
    for form, decision in (("v1", "$row=1"), ("v2", "output-0=1")):
        with Relay(tmp_path / form) as relay:
            relay.start(broker.address, topic := broker.topic())
            log_to(relay, form)
        models[form] = draft(broker, tmp_path, decision, "--topic", topic)
    broker.send(requests := broker.topic(), mlserver_requests())
    broker.send(responses := broker.topic(), mlserver_responses())
    topics = ["--topic", responses, "--people-topic", requests]
    models["mlserver"] = draft(broker, tmp_path, "predict_proba.1>=0.5", *topics)
    assert_counted(broker, tmp_path, models)


def test_the_guide_works_as_it_says(broker, reader):
    broker.topic(name="inference")
    broker.send(broker.topic(name="mlserver-input"), mlserver_requests())
    broker.send(broker.topic(name="mlserver-output"), mlserver_responses())
    reader.replacements["broker:9092"], reader.on_start = broker.address, log_to
    reader.follow(DOCS / "guides/kserve.md")
    assert "envelope: open_inference" in reader.output


MISTAKES = {
    "only one row": {"id": "id", "decision": {"field": "outputs.0.data.0", "favourable": [1]}},
    "each number": {
        "id": "$event.id",
        "rows": "outputs.1.data",
        "score": {"field": "$row", "favourable": "high", "cutoff": 0.5},
    },
}


@pytest.mark.parametrize(("words", "settings"), MISTAKES.items())
def test_check_faults_tensors_that_are_read_by_hand(broker, tmp_path, words, settings):
    broker.send(topic := broker.topic(), mlserver_responses())
    model = {"predictions": {"topic": topic, **settings}, "attributes": {"v": "$event.model_name"}}
    config = {"kafka": {"bootstrap_servers": broker.address}, "models": {"loans": model}}
    output, error = command("check", "-c", write_config(tmp_path / "fairmon.yaml", config))
    said = " ".join(output.split())
    assert error
    assert words in said
    assert "envelope: open_inference" in said


TRAIN = """
import joblib, sys
from sklearn.tree import DecisionTreeClassifier
joblib.dump(DecisionTreeClassifier().fit([[0, 0, 1], [0, 0, 2]], [0, 1]), sys.argv[1])
"""


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_real_mlserver(broker, tmp_path):
    home, model = CACHE / "mlserver-1.7", tmp_path / "server" / "loans"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        packages = ["mlserver==1.7.*", "mlserver-sklearn==1.7.*"]
        subprocess.run([home / "bin/pip", "install", "-q", *packages], check=True)
        (home / "installed").touch()
    model.mkdir(parents=True)
    subprocess.run([home / "bin/python", "-c", TRAIN, model / "model.joblib"], check=True)
    implementation = {"implementation": "mlserver_sklearn.SKLearnModel"}
    parameters = {"parameters": {"uri": "model.joblib", "version": "v1"}}
    write_config(model / "model-settings.json", {"name": "loans"} | implementation | parameters)
    requests, responses = broker.topic(), broker.topic()
    settings = dict(zip(("http_port", "grpc_port", "metrics_port"), free_ports(3), strict=True))
    settings |= {"host": "127.0.0.1", "parallel_workers": 0, "metrics_dir": tmp_path}
    settings |= {"kafka_enabled": True, "kafka_servers": broker.address}
    settings |= {"kafka_topic_input": requests, "kafka_topic_output": responses}
    write_config(model.parent / "settings.json", settings)
    with Service(model.parent) as server:
        start = ["env", "-C", model.parent, home / "bin/mlserver", "start", "."]
        server.launch(start, lambda: "Reading messages from consumer" in server.output())
        broker.send(requests, mlserver_requests())
        wait_until(lambda: broker.ends(responses)[0] == len(CALLS), server.output)
    topics = ["--topic", responses, "--people-topic", requests]
    assert_counted(broker, tmp_path, {"loans": draft(broker, tmp_path, "predict=1", *topics)})
