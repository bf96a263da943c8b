"""Mends for kafka-python 3.0. Only `fetches.py` and `batches.py` use its private names too."""

import random
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any

from kafka.errors import (
    IllegalSaslStateError,
    KafkaError,
    KafkaTimeoutError,
    SaslAuthenticationFailedError,
    UnknownBrokerIdError,
    UnsupportedSaslMechanismError,
)
from kafka.future import Future
from kafka.net.compat import KafkaNetClient
from kafka.net.inet import KafkaNetSocket
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol.metadata import MetadataRequest

LOGIN_ERRORS = (
    IllegalSaslStateError,
    SaslAuthenticationFailedError,
    UnsupportedSaslMechanismError,
)
GRACE_SECONDS = 2
ASK_ANOTHER_AFTER_MS = 1000
FIRST_TRY_SHARE = 0.2
"""The share of the time for bootstrapping that each address gets, before any gets the rest."""
Received = tuple[bytes, Exception | None]


class Stopped(BaseException):
    """Ends a wait on the brokers. Not an `Exception`, so that nothing takes it for a fault."""


class Network:
    """The sockets and the thread under one consumer or admin client, as its `kafka_client`."""

    def __init__(self, stop: Event) -> None:
        self.failure: tuple[str, Exception] | None = None
        """The address and error of the last connection that failed, until one succeeds."""
        self._stop = stop
        self._client: Any = None
        self._tries = Counter[int | str]()

    def __call__(self, **settings: Any) -> Any:
        """Build kafka-python's network client, with the mends below in place."""
        # Kept, because a constructor that fails never closes it: its thread would leak.
        self._client = KafkaNetClient(**settings)
        # The setting of this name never reaches the metadata requests.
        self._client.cluster.config["allow_auto_create_topics"] = False
        longest_ms = max(settings["bootstrap_timeout_ms"], settings["request_timeout_ms"])
        self._patience = longest_ms / 1000 + GRACE_SECONDS
        self._client._net.run = self._run
        self._get_connection = self._client._manager.get_connection
        self._client._manager.get_connection = self._watched_connection
        self._send, self._client._manager.send = self._client._manager.send, self._send_request
        addresses = self._client.cluster.bootstrap_brokers()
        self._client.cluster.bootstrap_brokers = partial(self._least_tried, addresses)
        self._first_try_ms = FIRST_TRY_SHARE * settings["bootstrap_timeout_ms"]
        return self._client

    @property
    def cluster_id(self) -> str | None:
        """The cluster's id, in the latest metadata that this client fetched for itself."""
        return self._client.cluster.cluster_id if self._client else None

    def close(self) -> None:
        if self._client:
            # Stopped first, the thread cannot use a socket while it is being closed.
            self._client._net.stop()
            self._client.close()

    def _run(self, coroutine: Any, *arguments: Any) -> Any:
        """Run a coroutine on the client's thread, and wait until it ends or must be given up.

        The client's wait, which this replaces, cannot be interrupted, and in a TLS handshake never
        ends.
        """
        done = Event()
        future = self._client._net.call_soon_with_future(coroutine, *arguments)
        future.add_both(lambda _: done.set())
        deadline = time.monotonic() + self._patience
        while not done.wait(0.2):
            if self._stop.is_set():
                raise Stopped
            if self.failure and _is_final(self.failure[1]):
                raise self.failure[1]
            if time.monotonic() > deadline:
                raise KafkaTimeoutError
        if future.exception:
            raise future.exception
        return future.value

    def _least_tried(self, addresses: list[Any]) -> list[Any]:
        """Return the bootstrap addresses that have been tried least often.

        The client picks an address at random each time, and would give a frozen broker all its
        time.
        """
        fewest = min(self._tries[address.node_id] for address in addresses)
        return [address for address in addresses if self._tries[address.node_id] == fewest]

    def _send_request(self, request: Any, node_id: Any = None, **options: Any) -> Any:
        """Send a request, so that neither a frozen nor a restarted broker holds the client up."""
        manager = self._client._manager
        if isinstance(request, MetadataRequest) and manager.bootstrapped:
            return manager.call_soon(self._first_answer, request)
        if self._tries[node_id] == 1:
            options["request_timeout_ms"] = self._first_try_ms
        try:
            return self._send(request, node_id, **options)
        except UnknownBrokerIdError as error:
            # A broker that is back from a restart is not known until the client looks again.
            manager.cluster.request_update()
            return Future().failure(error)

    async def _first_answer(self, request: Any) -> Any:
        """Ask one broker after another for metadata, and return the first answer.

        Any broker can describe the topics, so a frozen broker is not waited for.
        """
        manager, first = self._client._manager, Future()

        def asking_order(broker: int) -> tuple[bool, bool, float]:
            connection = manager._conns.get(broker)
            owes = bool(connection and (connection.initializing or connection.in_flight_requests))
            return owes, connection is None, random.random()

        brokers = sorted((node.node_id for node in manager.cluster.brokers()), key=asking_order)
        failures: list[Exception] = []

        def fail(error: Exception) -> None:
            failures.append(error)
            if len(failures) == len(brokers):
                first.failure(error)

        for broker in brokers:
            sent = self._send(request, broker)
            sent.add_callback(lambda answer: first.is_done or first.success(answer))
            sent.add_errback(fail)
            with suppress(KafkaError):
                await manager.wait_for(sent, ASK_ANOTHER_AFTER_MS)
            if first.is_done:
                break
        return await (first if brokers else self._send(request))

    def _watched_connection(self, node_id: int | str, **settings: Any) -> Any:
        """Return the connection to a broker, and keep in `failure` why a new connection fails.

        Whatever keeps the client from connecting, it raises only a time-out.
        """
        new = node_id not in self._client._manager._conns
        if self._client.cluster.is_bootstrap(node_id):
            self._tries[node_id] += 1
            if self._tries[node_id] == 1:
                settings["timeout_ms"] = self._first_try_ms
        connection = self._get_connection(node_id, **settings)
        if new:
            node = self._client.cluster.broker_metadata(node_id)
            address = f"{node.host}:{node.port}"
            connection.init_future.add_callback(self._greeted)
            connection.close_future.add_errback(partial(self._failed, address))
        return connection

    def _greeted(self, _: object) -> None:
        # A broker that misses a login greets too, and hangs up at the first request.
        if self._client._manager.bootstrapped:
            self.failure = None

    def _failed(self, address: str, error: Exception) -> None:
        # The last try at bootstrapping gets only the time that is left, so a time-out says little.
        tried = self.failure and self.failure[0] == address
        if self._client._manager.bootstrapped or not (tried and timed_out(error)):
            self.failure = address, error


def timed_out(error: Exception) -> bool:
    return isinstance(error, KafkaTimeoutError) or "timed out" in str(error).lower()


def _is_final(failure: Exception) -> bool:
    """Return whether trying again, as the client would until its time is up, cannot help."""
    return isinstance(failure, LOGIN_ERRORS) or "CERTIFICATE_VERIFY_FAILED" in str(failure)


def metadata(admin: Any, topics: list[str]) -> Any:
    """Return the topics' metadata and the cluster's id, from the very same answer.

    The client's `describe_topics` drops the cluster's id, and also asks for each topic's access
    rights. A field that the brokers are too old for has its default.
    """
    named = [MetadataRequest.MetadataRequestTopic(name=topic) for topic in topics]

    async def ask() -> Any:
        request = MetadataRequest(topics=named, allow_auto_topic_creation=False)
        return await admin._manager.send(request)

    return admin._manager.run(ask)


def ask_each(
    admin: Any, requests: Mapping[int, Any], seconds: float, ended: Callable[[int, bool], None]
) -> dict[int, Any]:
    """Send each broker its request, and return by broker the answers that come in time.

    `ended` is told of each broker whether it answered, however late its request ends.
    """
    manager = admin._manager

    async def ask() -> dict[int, Any]:
        deadline = time.monotonic() + seconds
        sent = {broker: manager.send(request, broker) for broker, request in requests.items()}
        for broker, future in sent.items():
            future.add_both(
                lambda result, asked=broker: ended(asked, not isinstance(result, Exception))
            )
        for future in sent.values():
            with suppress(KafkaError):
                await manager.wait_for(future, max(1, 1000 * (deadline - time.monotonic())))
        return {broker: future.value for broker, future in sent.items() if future.succeeded()}

    return dict(manager.run(ask)) if requests else {}


def _data_before_error(receive: Callable[[Any], Received]) -> Callable[[Any], Received]:
    """Wrap a transport's read, so that an error never hides the data that came with it.

    A broker says why it refuses a login, and hangs up. If the client reads both at once, it keeps
    only the hanging up.
    """

    def receive_data_first(transport: Any) -> Received:
        data, error = receive(transport)
        return data, None if data else error

    return receive_data_first


def _closing_on_failure(step: Any, socket_of: Callable[..., Any]) -> Any:
    """Wrap a step of connecting, so that its socket is closed if the step fails.

    The client leaves the socket to the garbage collector, which an idle agent seldom runs.
    """

    async def step_or_close(*arguments: Any, **options: Any) -> Any:
        try:
            return await step(*arguments, **options)
        except BaseException:
            socket_of(*arguments).close()
            raise

    return step_or_close


KafkaNetSocket.sock_connect = _closing_on_failure(
    KafkaNetSocket.sock_connect, lambda _, net, sock, address: sock
)
KafkaSSLTransport.handshake = _closing_on_failure(
    KafkaSSLTransport.handshake, lambda transport: transport._sock
)
KafkaTCPTransport._sock_recv = _data_before_error(KafkaTCPTransport._sock_recv)
KafkaSSLTransport._sock_recv = _data_before_error(KafkaSSLTransport._sock_recv)
