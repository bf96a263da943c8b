"""Kafka clients: their options, their lifetime, and their errors in words for on-call.

The client's own messages can quote records, so none is passed on.
"""

import re
import ssl
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from traceback import extract_tb
from typing import Annotated, Any, Literal, Self

from kafka import KafkaAdminClient, KafkaConsumer, errors
from kafka.errors import KafkaError
from pydantic import Field, FilePath, PositiveInt, ValidationError

from monitor.config.root import Kafka
from monitor.config.values import Settings
from monitor.config.variables import current
from monitor.errors import ConfigError, InputError
from monitor.sources.kafka.oauth import NoToken, tokens_for
from monitor.sources.kafka.patches import LOGIN_ERRORS, Network

ADDRESS = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?")
FILES = ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_crlfile")
WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
WITH_OAUTH = {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}
PACKAGES = {"GSSAPI": "gssapi", "AWS_MSK_IAM": "botocore"}
CERTIFICATE_FAULT = re.compile(r"certificate verify failed: (.*?)\.? \(_ssl")
CHECK_ADDRESS = "Check kafka.bootstrap_servers, and the address that the broker advertises."
EXACT = {
    "enable_auto_commit": False,
    # Any other policy would skip lost records in silence.
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
}


class Options(Settings):
    """Only settings that cannot change what is counted."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    ssl_cafile: FilePath | None = None
    ssl_certfile: FilePath | None = None
    ssl_keyfile: FilePath | None = None
    ssl_crlfile: FilePath | None = None
    ssl_password: str | None = Field(None, repr=False)
    ssl_check_hostname: bool = True
    sasl_mechanism: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM"]
        | None
    ) = None
    sasl_plain_username: str | None = None
    sasl_plain_password: str | None = Field(None, repr=False)
    sasl_kerberos_name: str | None = None
    sasl_kerberos_service_name: str = "kafka"
    sasl_kerberos_domain_name: str | None = None
    proxy_url: Annotated[str, Field(pattern=r"^(http|socks5h?)://")] | None = Field(
        None, repr=False
    )
    client_id: str = "fairmon"
    client_dns_lookup: Literal["use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"] = (
        "use_all_dns_ips"
    )
    bootstrap_timeout_ms: Annotated[int, Field(ge=1000)] = 10_000
    request_timeout_ms: Annotated[int, Field(ge=1000)] = 20_000
    connections_max_idle_ms: PositiveInt = 540_000
    metadata_max_age_ms: PositiveInt = 30_000
    retry_backoff_ms: PositiveInt = 100
    reconnect_backoff_ms: PositiveInt = 50
    # With the client's own 30 s, reading resumes up to a minute after the broker does.
    reconnect_backoff_max_ms: PositiveInt = 1000
    client_rack: str = ""
    fetch_max_bytes: PositiveInt = 4 << 20
    max_partition_fetch_bytes: PositiveInt = 1 << 20


def client_settings(settings: Kafka) -> dict[str, Any]:
    """Settings for any client. Certificates and secrets' files are read anew, as they rotate."""
    given = {key: current(value) for key, value in settings.options.items()}
    options = _parse((WITH_OAUTH if settings.oauth else {}) | given)
    if (options.sasl_mechanism == "OAUTHBEARER") != bool(settings.oauth):
        raise ConfigError(
            "kafka.options.sasl_mechanism: OAUTHBEARER and `kafka.oauth` need each other. "
            "Give `kafka.oauth` and no other mechanism, or neither."
        )
    if faults := list(_contradictions(options)):
        raise ConfigError("\n".join(f"kafka.options.{fault}" for fault in faults))
    return {
        **{key: value for key, value in options if not key.startswith("ssl_")},
        "bootstrap_servers": addresses(settings),
        "ssl_context": _tls(options) if "SSL" in options.security_protocol else None,
        "sasl_oauth_token_provider": settings.oauth and tokens_for(settings.oauth),
    }


def addresses(settings: Kafka) -> list[str]:
    found = [part.strip() for entry in settings.bootstrap_servers for part in entry.split(",")]
    matches = [ADDRESS.fullmatch(address) for address in found if address]
    if not matches or not all(match and int((match[2] or ":0")[1:]) < 65536 for match in matches):
        raise ConfigError(
            "kafka.bootstrap_servers: Each must be a host and a port, such as broker-1:9092. "
            "A protocol or a login goes in kafka.options."
        )
    return [address for address in found if address]


def _parse(given: Mapping[str, Any]) -> Options:
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        faults = {
            key: _unknown(key) if fault["type"] == "extra_forbidden" else _wrong(key, fault["msg"])
            for fault in error.errors()
            for key in [str(fault["loc"][0])]
        }
    raise ConfigError("\n".join(f"kafka.options.{key}: {text}" for key, text in faults.items()))


def _unknown(key: str) -> str:
    spelled = key.lower().replace(".", "_").replace("-", "_")
    if spelled == "group_id":
        return "fairmon joins no group. Name the one that lag tools should see in kafka.group."
    if spelled in KafkaConsumer.DEFAULT_CONFIG and spelled not in Options.model_fields:
        return "fairmon sets this itself, to keep its counts exact and its cost low. Remove it."
    if close := get_close_matches(spelled, Options.model_fields, n=1, cutoff=0.75):
        return f"There is no such setting. Did you mean `{close[0]}`?"
    return f"There is no such setting. Choose among {', '.join(Options.model_fields)}."


def _wrong(key: str, message: str) -> str:
    if key in FILES:
        return f"There is no such file. A relative path starts from {Path.cwd()}."
    return message.replace("Input", "This", 1) + "."


def _contradictions(options: Options) -> Iterator[str]:
    protocol = options.security_protocol
    given = sorted(key for key in options.model_fields_set if getattr(options, key) is not None)
    for family in ("SSL", "SASL"):
        unused = [key for key in given if key.startswith(f"{family.lower()}_")]
        if unused and family not in protocol:
            yield (
                f"security_protocol: {protocol} would ignore {', '.join(unused)}. "
                f"Choose a protocol with {family}, such as SASL_SSL."
            )
    if "SASL" in protocol and not options.sasl_mechanism:
        yield f"sasl_mechanism: {protocol} needs this. Add it, such as SCRAM-SHA-512."
    if options.sasl_mechanism in WITH_PASSWORD:
        for key in ("sasl_plain_username", "sasl_plain_password"):
            if not getattr(options, key):
                yield f"{key}: {options.sasl_mechanism} needs this. Add it."
    if (package := PACKAGES.get(options.sasl_mechanism or "")) and not find_spec(package):
        yield f"sasl_mechanism: {options.sasl_mechanism} needs a package: pip install {package}"
    if options.ssl_keyfile and not options.ssl_certfile:
        yield "ssl_certfile: A key needs its certificate. Add it."
    if options.connections_max_idle_ms <= options.request_timeout_ms:
        yield "connections_max_idle_ms: This must be larger than request_timeout_ms."


def _tls(options: Options) -> ssl.SSLContext:
    # Built here to fail at the start, and as the client fails every connection on `ssl_crlfile`.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = options.ssl_check_hostname
    key = "ssl_cafile"
    try:
        if options.ssl_cafile:
            context.load_verify_locations(options.ssl_cafile)
        else:
            context.load_default_certs()
        if options.ssl_crlfile:
            key = "ssl_crlfile"
            context.load_verify_locations(options.ssl_crlfile)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if options.ssl_certfile:
            key = "ssl_certfile"
            # Given no password at all, OpenSSL would ask for one on the terminal.
            password = options.ssl_password or ""
            context.load_cert_chain(options.ssl_certfile, options.ssl_keyfile, password)
    except OSError as error:
        paired = ", and match ssl_keyfile and ssl_password" if key == "ssl_certfile" else ""
        raise ConfigError(
            f"kafka.options.{key}: This cannot be loaded ({error.strerror}). "
            f"It must be a readable PEM file{paired}."
        ) from None
    return context


def missing(topic: str) -> str:
    return f"The topic {topic} does not exist. Check its name, or create it."


def forbidden(topic: str) -> str:
    return f"This user is forbidden to read the topic {topic}. Grant it Read on that topic."


def leaderless(topic: str, partitions: list[int]) -> str:
    return f"No broker leads {_of(topic, partitions)}. Check the cluster's health."


def held_back(topic: str, partitions: list[int]) -> str:
    return f"An open transaction holds back {_of(topic, partitions)}."


def stuck_transaction(topic: str, partitions: list[int]) -> str:
    return f"{held_back(topic, partitions)} Reading goes on when its producer commits or aborts."


def unreadable(topic: str, partition: int) -> str:
    return (
        f"A batch of records in {_of(topic, [partition])} is corrupt. Move the partition's "
        "leadership to a sound replica, or delete its records up to the end of that batch."
    )


def stalled_cause(topic: str) -> str:
    return f"The brokers answer, but records of {topic} do not arrive. The consumer was rebuilt."


def silent(address: str) -> str:
    return f"Kafka at {address} does not answer. Check the broker and the network to it."


def other_cluster(found: str, expected: str) -> str:
    return (
        f"Kafka answers as the cluster {found}, but this state belongs to the cluster {expected}. "
        f"Nothing is read from it. Check kafka.bootstrap_servers. {how_to_move(found)}"
    )


def other_topics(found: str) -> str:
    return (
        f"No topic of the Kafka cluster {found} has the id that this state knows it by: it is "
        "another cluster, or every topic was made anew. Nothing is read from it. "
        f"Check kafka.bootstrap_servers. {how_to_move(found)}"
    )


def how_to_move(found: str) -> str:
    return (
        f"To move there on purpose, start once with --move-to-cluster={found}: history is kept, "
        "and the topics are read from their start."
    )


def unexpected(error: Exception) -> str:
    frame = extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    return f"The Kafka client failed ({type(error).__name__} at {place}), and is built anew."


def explain(error: Exception, failure: tuple[str, Exception] | None, servers: str) -> str:
    """The cause of an error, given the last connection that failed."""
    if isinstance(error, errors.TopicAuthorizationFailedError):
        [topics] = error.args
        if isinstance(topics, set):
            return forbidden(", ".join(sorted(topics)))
    if failure:
        return _not_connected(*failure)
    if isinstance(error, errors.KafkaTimeoutError):
        return _not_connected(servers, error)
    if isinstance(error, errors.UnknownBrokerIdError | errors.NodeNotReadyError):
        return f"A broker of Kafka at {servers} has left or is starting, as in a restart."
    return f"Kafka at {servers} failed a request ({type(error).__name__})."


def _not_connected(address: str, error: Exception) -> str:
    text = str(error)
    if isinstance(error, NoToken):
        return str(error.args[0])
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return (
            f"Kafka at {address} refused the login: it does not offer this SASL mechanism. "
            "Check kafka.options.sasl_mechanism."
        )
    if isinstance(error, errors.IllegalSaslStateError):
        return f"Kafka at {address} takes no login there. Check kafka.options.security_protocol."
    if isinstance(error, LOGIN_ERRORS):
        return (
            f"Kafka at {address} refused the login. Check the user name, the password and "
            "sasl_mechanism in kafka.options."
        )
    if fault := CERTIFICATE_FAULT.search(text):
        return (
            f"The TLS certificate of Kafka at {address} is not trusted: {fault[1]}. "
            "kafka.options.ssl_cafile must hold the CA that signed it, and it must name that host."
        )
    if "DNS" in text:
        return f"The host in {address} has no address. {CHECK_ADDRESS}"
    if "ECONNREFUSED" in text or "UNREACH" in text:
        return f"Kafka at {address} cannot be reached: it may be down. {CHECK_ADDRESS}"
    if "timed out" in text.lower() or isinstance(error, errors.KafkaTimeoutError):
        return silent(address)
    return (
        f"Kafka at {address} closed the connection. Unless it is restarting, check that "
        "kafka.options.security_protocol, and any client certificate, suit that port."
    )


def _of(topic: str, partitions: list[int]) -> str:
    plural = "s" if len(partitions) > 1 else ""
    return f"partition{plural} {', '.join(map(str, sorted(partitions)))} of {topic}"


class Connection:
    """Setting `stop` ends any wait on the brokers, with `Stopped`."""

    def __init__(self, settings: Kafka, stop: Event | None = None) -> None:
        self._given, self._settings = settings, client_settings(settings)
        self._stop = stop or Event()
        self._networks: dict[type, Network] = {}
        self._admin: Any = None
        self.patience: float = self._settings["request_timeout_ms"] / 1000

    @property
    def admin(self) -> Any:
        # Python 3.11's `cached_property` would make every connection wait for the slowest.
        self._admin = self._admin or self._open(KafkaAdminClient)
        return self._admin

    def new_consumer(self, **settings: Any) -> Any:
        """Replace the consumer. It has no group, so it needs no right to one."""
        return self._open(KafkaConsumer, metrics_enabled=False, **EXACT, **settings)

    @property
    def consumer_cluster_id(self) -> str | None:
        return self._networks[KafkaConsumer].cluster_id

    def settings_for(self, kind: Any) -> dict[str, Any]:
        return {key: value for key, value in self._settings.items() if key in kind.DEFAULT_CONFIG}

    def _open(self, kind: type, **settings: Any) -> Any:
        if old := self._networks.get(kind):
            old.close()
            self._settings = client_settings(self._given)
        self._networks[kind] = network = Network(self._stop)
        return kind(**self.settings_for(kind), **settings, kafka_client=network)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # Read first: closing fails the connections that are still being made.
        failures = [network.failure for network in self._networks.values() if network.failure]
        for network in self._networks.values():
            network.close()
        if isinstance(error, KafkaError):
            servers = ", ".join(self._settings["bootstrap_servers"])
            failure = next(iter(failures), None)
            refused = failure and type(failure[1]) is errors.SaslAuthenticationFailedError
            if refused and self._given.oauth:
                tokens_for(self._given.oauth).refused()
                raise InputError(
                    f"Kafka at {servers} refused the OAuth token. Check kafka.oauth.scope, and "
                    "the issuer and audience that the broker expects."
                ) from None
            raise InputError(explain(error, failure, servers)) from None
