"""`fairmon relay`: events that are posted over HTTP, written to a topic. It keeps nothing."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from http import HTTPStatus
from threading import Event, Semaphore
from wsgiref.types import StartResponse, WSGIEnvironment

from monitor.config.root import Kafka, Web
from monitor.config.values import MOST_BYTES
from monitor.errors import InputError
from monitor.present.web import PROBES, WebServer
from monitor.sources.kafka.client import client_settings
from monitor.sources.kafka.patches import Stopped
from monitor.sources.kafka.producer import TooLarge, Writer

log = logging.getLogger(__name__)
THREADS = 64
"""Each waits for Kafka's receipt of one event."""
PATIENCE_SECONDS = 5
SMALL_BYTES, LARGE_AT_ONCE = 2**17, 2
"""Only so many larger bodies are in memory together."""

Answer = tuple[HTTPStatus, str]
TOO_LARGE = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
UNAVAILABLE = HTTPStatus.SERVICE_UNAVAILABLE, "Kafka did not take the event. See the relay's log."


class Relay:
    def __init__(self, kafka: Kafka, topic: str) -> None:
        client_settings(kafka)
        self._kafka, self._topic = kafka, topic
        self._writer: Writer | None = None
        self._connected, self._large = Event(), Semaphore(LARGE_AT_ONCE)
        self._failure: tuple[Writer, InputError] | None = None

    def stay_connected(self, stop: Event, closed_first: WebServer) -> None:
        """After any failure the client is built anew, which also reads its secrets again."""
        said = ""
        while not stop.is_set():
            try:
                with suppress(Stopped), Writer(self._kafka, one_by_one=True, stop=stop) as writer:
                    self._writer, said = writer, ""
                    self._connected.set()
                    log.info("Writing to the topic %s.", self._topic)
                    while not stop.wait(0.1):
                        if self._failure and self._failure[0] is writer:
                            raise self._failure[1]
                    closed_first.close()
            except InputError as error:
                self._connected.clear()
                if said != (said := str(error)):
                    log.error("Events are answered with 503. %s", error)
                stop.wait(1)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        status, text = self._answer(environ)
        headers = [("Content-Type", "text/plain; charset=utf-8"), ("Allow", "POST")]
        start_response(f"{status.value} {status.phrase}", headers)
        return [f"{text}\n".encode()]

    def _answer(self, environ: WSGIEnvironment) -> Answer:
        # The probes need no login, so nothing that is posted to them may be written.
        if (path := environ["PATH_INFO"]) in PROBES:
            if environ["REQUEST_METHOD"] == "POST":
                return HTTPStatus.NOT_FOUND, "Post events to /."
            if path == "/readyz" and not self._connected.is_set():
                return HTTPStatus.SERVICE_UNAVAILABLE, "Kafka cannot be reached."
            return HTTPStatus.OK, "ok"
        if environ["REQUEST_METHOD"] != "POST":
            return HTTPStatus.METHOD_NOT_ALLOWED, "Use POST."
        if "HTTP_ORIGIN" in environ:
            return HTTPStatus.FORBIDDEN, "Web pages may not post events."
        if "cloudevents-batch" in environ.get("CONTENT_TYPE", ""):
            return HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Post one event at a time."
        if environ.get("HTTP_CONTENT_ENCODING", "identity") != "identity":
            return HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Post the event uncompressed."
        return self._receive(environ)

    def _receive(self, environ: WSGIEnvironment) -> Answer:
        too_large = TOO_LARGE, f"An event may take at most {MOST_BYTES // 2**20} MB."
        if (length := int(environ.get("CONTENT_LENGTH") or 0)) > MOST_BYTES:
            return too_large
        body = environ["wsgi.input"].read(SMALL_BYTES)
        with ExitStack() as stack:
            if len(body) == SMALL_BYTES:
                stack.enter_context(self._large)
                body += environ["wsgi.input"].read(MOST_BYTES + 1 - SMALL_BYTES)
            if len(body) > MOST_BYTES:
                return too_large
            if len(body) < length or not (body or "HTTP_CE_ID" in environ):
                return HTTPStatus.BAD_REQUEST, "The event is empty, or was cut short."
            return self._write(body, _headers(environ))

    def _write(self, body: bytes, headers: dict[str, bytes]) -> Answer:
        if not self._connected.wait(PATIENCE_SECONDS) or not (writer := self._writer):
            return UNAVAILABLE
        try:
            writer.store(self._topic, body, headers.get("ce_id"), headers, PATIENCE_SECONDS)
        except TooLarge as error:
            log.warning("An event was answered with 413. %s", error)
            return TOO_LARGE, str(error)
        except InputError as error:
            self._failure = writer, error
            return UNAVAILABLE
        return HTTPStatus.OK, "ok"


def _headers(environ: WSGIEnvironment) -> dict[str, bytes]:
    """As CloudEvents' Kafka binding names them. No other is passed on, least of all a login."""
    named = {key[5:].lower(): text for key, text in environ.items() if key.startswith("HTTP_CE_")}
    if kind := environ.get("CONTENT_TYPE"):
        named["content-type"] = kind
    return {name: text.encode("latin-1") for name, text in named.items()}


def run_relay(kafka: Kafka, topic: str, listen: str, web: Web, stop: Event) -> None:
    relay = Relay(kafka, topic)
    with closing(WebServer(relay, listen, web, threads=THREADS)) as server:
        server.start()
        log.info("Post events to %s/.", server.url)
        relay.stay_connected(stop, server)
