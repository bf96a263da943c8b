"""`kafka.options` as settings of Flink's Kafka client. A secret is named, never written."""

from typing import NamedTuple

from monitor.config.root import Kafka
from monitor.sources.kafka.client import Options, addresses, client_settings

SHADED = "org.apache.flink.kafka.shaded.org.apache.kafka"
"""The SQL connector carries the client's classes under this name."""
LOGIN_MODULES = {
    "PLAIN": f"{SHADED}.common.security.plain.PlainLoginModule",
    "SCRAM-SHA-256": f"{SHADED}.common.security.scram.ScramLoginModule",
    "SCRAM-SHA-512": f"{SHADED}.common.security.scram.ScramLoginModule",
}
NOT_CARRIED_OVER = ("proxy_url", "ssl_crlfile", "sasl_kerberos_name", "sasl_kerberos_domain_name")


class Client(NamedTuple):
    properties: dict[str, str]
    variables: dict[str, str]
    """The environment variables that Flink's processes need, and what each must hold."""
    left_out: list[str]
    """Options that the Java client has no setting for."""


def java_client(kafka: Kafka) -> Client:
    client_settings(kafka)
    options = Options.model_validate(kafka.options)
    left_out = [key for key in NOT_CARRIED_OVER if getattr(options, key)]
    client = Client({"bootstrap.servers": ",".join(addresses(kafka))}, {}, left_out)
    if options.security_protocol != "PLAINTEXT":
        client.properties["security.protocol"] = options.security_protocol
    _add_login(client, options)
    _add_tls(client, options)
    if client.variables:
        provider = f"{SHADED}.common.config.provider.EnvVarConfigProvider"
        client.properties.update(
            {"config.providers": "env", "config.providers.env.class": provider}
        )
    return client


def _add_login(client: Client, options: Options) -> None:
    if not (mechanism := options.sasl_mechanism):
        return
    client.properties["sasl.mechanism"] = mechanism
    if module := LOGIN_MODULES.get(mechanism):
        escaped = r"with \ before any \ or double quote"
        user = _variable(client, "KAFKA_USERNAME", f"the user's name, {escaped}")
        password = _variable(client, "KAFKA_PASSWORD", f"the password, {escaped}")
        login = f'{module} required username="{user}" password="{password}";'
    else:
        login = _variable(client, "KAFKA_JAAS", f"the JAAS login for {mechanism}")
    client.properties["sasl.jaas.config"] = login
    if mechanism == "GSSAPI":
        client.properties["sasl.kerberos.service.name"] = options.sasl_kerberos_service_name
    if mechanism == "AWS_MSK_IAM":
        client.properties["sasl.client.callback.handler.class"] = _variable(
            client, "KAFKA_CALLBACK", "the callback class of an IAM library built for this client"
        )


def _add_tls(client: Client, options: Options) -> None:
    properties = client.properties
    if not options.ssl_check_hostname:
        properties["ssl.endpoint.identification.algorithm"] = ""
    if options.ssl_cafile:
        properties["ssl.truststore.type"] = "PEM"
        properties["ssl.truststore.certificates"] = _variable(
            client, "KAFKA_CA", "the text of ssl_cafile"
        )
    if options.ssl_certfile:
        properties["ssl.keystore.type"] = "PEM"
        properties["ssl.keystore.certificate.chain"] = _variable(
            client, "KAFKA_CERTIFICATE", "the client's certificate, in PEM"
        )
        properties["ssl.keystore.key"] = _variable(
            client, "KAFKA_KEY", "its private key, in unencrypted PKCS #8 PEM"
        )


def _variable(client: Client, name: str, holds: str) -> str:
    """The client reads it itself, so its value is in neither the SQL nor the job's plan."""
    client.variables[name] = holds
    return f"${{env:{name}}}"
