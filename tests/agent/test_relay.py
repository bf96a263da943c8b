import pytest

from monitor.config.values import MOST_BYTES
from monitor.sources.kafka import bounded
from tests.support.agent import write_config
from tests.support.broker import Broker
from tests.support.reading import settings_for
from tests.support.relay import Relay
from tests.support.services import wait_until


def stored(broker, topic):
    return bounded.latest(settings_for(broker), topic, 99).table.to_pylist()


@pytest.fixture(scope="module")
def relay(broker, tmp_path_factory):
    with Relay(tmp_path_factory.mktemp("relay")) as relay:
        config = write_config(relay.directory / "relay.yaml", {"web": {"tokens": ["t" * 20]}})
        relay.topic = broker.topic(config={"max.message.bytes": 20_000})
        relay.client.headers["Authorization"] = f"Bearer {'t' * 20}"
        yield relay.start(broker.address, relay.topic, "-c", config)
        assert relay.stop() == 0


def test_an_event_is_in_kafka_once_it_is_answered(broker, relay):
    headers = {"Ce-Id": "r1", "Ce-Type": "a.b", "Content-Type": "application/json"}
    assert relay.client.post("/", content=b'{"a":1}', headers=headers).status_code == 200
    assert relay.client.post("/", content=iter([b"x" * 150_000, b"y"])).status_code == 200
    first, second = stored(broker, relay.topic)[-2:]
    assert (first["key"], first["value"]) == (b"r1", b'{"a":1}')
    assert {each["name"]: each["value"] for each in first["headers"]} == {
        "ce_id": b"r1",
        "ce_type": b"a.b",
        "content-type": b"application/json",
    }
    assert (second["key"], second["value"]) == (None, b"x" * 150_000 + b"y")


REFUSED = {
    "no login": (401, "/", b"{}", {"Authorization": ""}),
    "a probe's open door": (404, "/readyz", b"{}", {"Authorization": ""}),
    "a web page": (403, "/", b"{}", {"Origin": "https://example.org"}),
    "nothing": (400, "/", b"", {}),
    "a batch": (415, "/", b"[]", {"Content-Type": "application/cloudevents-batch+json"}),
    "past the limit": (413, "/", b" " * (MOST_BYTES + 1), {}),
    "past the limit, in chunks": (413, "/", [b" " * MOST_BYTES, b" "], {}),
    "past the topic's limit": (413, "/", str(list(range(30_000))).encode(), {}),
}


@pytest.mark.parametrize(("status", "path", "body", "headers"), REFUSED.values(), ids=list(REFUSED))
def test_what_is_refused_is_not_written(broker, relay, status, path, body, headers):
    before = broker.ends(relay.topic)[0]
    assert relay.client.post(path, content=body, headers=headers).status_code == status
    assert relay.client.post("/", content=b"{}").status_code == 200
    assert broker.ends(relay.topic)[0] == before + 1


def test_it_answers_503_while_kafka_does_not_and_then_recovers(tmp_path):
    with Broker(tmp_path / "broker") as broker, Relay(tmp_path / "relay") as relay:
        topic = broker.start().topic()
        relay.start(broker.address, topic)
        broker.freeze()
        assert relay.client.post("/", content=b"1").status_code == 503
        wait_until(lambda: "answered with 503" in relay.output(), "the log")
        assert relay.client.get("/healthz").is_success
        broker.thaw()
        wait_until(lambda: relay.client.post("/", content=b"2").is_success, "the recovery")
        assert b"2" in [record["value"] for record in stored(broker, topic)]
