"""TLS, SCRAM and access lists on a real broker, as a user who may only read."""

import logging
import subprocess
import time

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from kafka.net.transport import KafkaSSLTransport

from monitor.errors import InputError
from monitor.sources.kafka import bounded
from monitor.sources.kafka.producer import create_topic
from tests.support.agent import Agent
from tests.support.broker import QUICK_JVM, VERSION, Broker, maven_jars
from tests.support.certificates import Authority
from tests.support.manual import DOCS
from tests.support.reading import Reading, key, numbered, settings_for
from tests.support.services import free_ports, wait_until

pytestmark = pytest.mark.service

PASSWORD = "correct-horse"
SCRAM_LOGIN = "org.apache.kafka.common.security.scram.ScramLoginModule required;"


class SecureBroker(Broker):
    """Set up over its plain listener, whose anonymous user may do anything."""

    def __init__(self, directory):
        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={name},password={PASSWORD}]"
            for name, bits in (("reader", 256), ("fairmon", 512))
        ]
        super().__init__(directory, format_options=users)
        self.authority, self.stranger = Authority(directory, "ca"), Authority(directory, "other")
        self.sasl, self.mutual = (f"127.0.0.1:{port}" for port in free_ports(2))
        self.properties["listeners"] += f",SASL_SSL://{self.sasl},SSL://{self.mutual}"
        self.properties |= {
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.authority.issue("broker"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.path,
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": SCRAM_LOGIN,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": SCRAM_LOGIN,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def grant(self, operation, topic):
        where = ResourceType.TOPIC, topic, ResourcePatternType.LITERAL
        right = AclBinding(*where, "User:reader", "*", operation, AclPermissionType.ALLOW)
        self.admin.create_acls([right])[right].result()

    def filled_topic(self, right=None):
        name = self.topic()
        if right:
            self.grant(right, name)
        self.send(name, numbered(0, 5))
        return name

    def as_reader(self, address=None, group=None, **changes):
        options = {
            "security_protocol": "SASL_SSL",
            "ssl_cafile": self.authority.path,
            "sasl_mechanism": "SCRAM-SHA-256",
            "sasl_plain_username": "reader",
            "sasl_plain_password": PASSWORD,
        }
        given = {name: value for name, value in (options | changes).items() if value is not None}
        return settings_for(
            self, bootstrap_servers=address or self.sasl, options=given, group=group
        )


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with SecureBroker(tmp_path_factory.mktemp("secure")) as broker:
        yield broker.start()


def test_the_guide_works_as_it_says(secure, reader, tmp_path, monkeypatch):
    tools = maven_jars(f"kafka-tools-{VERSION}", f"org.apache.kafka:kafka-tools:{VERSION}")
    acls = ["java", *QUICK_JVM, "-cp", tools / "*", "org.apache.kafka.tools.AclCommand"]
    reader.programs["kafka-acls.sh"] = lambda *words: subprocess.run([*acls, *words], check=True)
    (tmp_path / "admin.properties").touch()
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    reader.use_broker(secure)
    reader.replacements |= {
        "--bootstrap-server broker-1:9093": f"--bootstrap-server {secure.address}",
        "broker-1:9093": secure.sasl,
        "broker-2:9093": secure.sasl,
        "/etc/kafka/ca.pem": str(secure.authority.path),
    }
    reader.follow(DOCS / "guides/kafka-connection.md")


def test_read_rights_suffice_and_each_forbidden_topic_is_named(secure, caplog):
    caplog.set_level(logging.DEBUG)
    topics = {
        "allowed": secure.filled_topic(AclOperation.READ),
        "visible": secure.filled_topic(AclOperation.DESCRIBE),
        "hidden": secure.filled_topic(),
    }
    with Reading(secure.as_reader(group="fairmon"), **topics) as reading:
        reading.catch_up("allowed")
        reading.source.commit({key("allowed"): reading.last["allowed"].position})
        wait_until(lambda: "no Read right on the group" in caplog.text, "the group's refusal")
        for name in ("visible", "hidden"):
            reading.problem(name, f"forbidden to read the topic {topics[name]}")
            with pytest.raises(InputError, match="forbidden to read"):
                bounded.latest(secure.as_reader(), topics[name], 1)
            secure.grant(AclOperation.READ, topics[name])
        reading.catch_up(*topics)
    assert reading.values == dict.fromkeys(topics, numbered(0, 5))
    assert PASSWORD not in caplog.text
    with pytest.raises(InputError, match="forbidden to create"):
        create_topic(secure.as_reader(), "new")


def test_a_right_that_is_taken_away_ends_sight(secure, tmp_path):
    topic = secure.filled_topic(AclOperation.READ)
    decision = {"field": "approved", "favourable": [True]}
    model = {
        "predictions": {"topic": topic, "id": "id", "decision": decision},
        "attributes": {"sex": "sex"},
    }
    kafka = {"bootstrap_servers": secure.sasl, "options": secure.as_reader().options}
    with Agent(tmp_path, kafka, {"loans": model}) as agent:
        agent.start().until_read(predictions=5)
        where = ResourceType.TOPIC, topic, ResourcePatternType.LITERAL
        rights = AclBindingFilter(*where, None, None, AclOperation.ANY, AclPermissionType.ANY)
        secure.admin.delete_acls([rights])[rights].result()
        [stream] = agent.until(lambda report: report["streams"][0]["problem"])["streams"]
        assert not stream["caught_up"]
        assert "UTC. This user is forbidden to read the topic" in agent.client.get("/").text


NO_LOGIN = dict.fromkeys(["sasl_mechanism", "sasl_plain_username", "sasl_plain_password"])
BRIEF = {"bootstrap_timeout_ms": 4000}
REFUSALS = {
    "a wrong password": (lambda _: {"sasl_plain_password": "wrong"}, "refused the login"),
    "a wrong mechanism": (lambda _: {"sasl_mechanism": "PLAIN"}, "not offer this SASL mechanism"),
    "a wrong CA": (lambda b: {"ssl_cafile": b.stranger.path}, "certificate .* is not trusted"),
    "a revoked certificate": (lambda b: {"ssl_crlfile": b.authority.revoke("broker")}, "revoked"),
    "a login where none is taken": (
        lambda b: {"address": b.address, "security_protocol": "SASL_PLAINTEXT", "ssl_cafile": None},
        "takes no login",
    ),
    "no login": (lambda _: {**NO_LOGIN, **BRIEF, "security_protocol": "SSL"}, "security_protocol"),
    "no TLS": (
        lambda _: {**BRIEF, "security_protocol": "SASL_PLAINTEXT", "ssl_cafile": None},
        "security_protocol",
    ),
}


@pytest.mark.parametrize(("changes", "words"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_refusal_is_reported_as_that(secure, changes, words):
    with pytest.raises(InputError, match=words):
        bounded.extent(secure.as_reader(**changes(secure)), "any")


def test_a_refusal_read_together_with_the_hang_up_is_still_reported(secure, monkeypatch):
    receive = KafkaSSLTransport._sock_recv

    def receive_late(transport):
        # As on a busy machine: by now the broker has both answered and closed.
        time.sleep(0.2)
        return receive(transport)

    monkeypatch.setattr(KafkaSSLTransport, "_sock_recv", receive_late)
    with Reading(secure.as_reader(sasl_plain_password="wrong"), a="any") as reading:
        assert "refused the login" in reading.until(lambda: reading.last["a"].problem)


def test_a_client_certificate_and_a_revocation_list(secure):
    name = secure.filled_topic(AclOperation.READ)
    secure.authority.issue("gone")
    tls = {
        "ssl_certfile": secure.authority.issue("reader"),
        "ssl_crlfile": secure.authority.revoke("gone"),
    }
    settings = secure.as_reader(secure.mutual, security_protocol="SSL", **NO_LOGIN, **tls)
    assert bounded.latest(settings, name, 9).table["value"].to_pylist() == numbered(0, 5)
