"""The agent's HTTP server. Every answer is drawn from the latest report, at most once."""

import io
import socket
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from waitress import wasyncore
from waitress.server import create_server

from monitor.config.root import Config
from monitor.errors import ConfigError
from monitor.present.document import balance_document, document, to_json
from monitor.present.pages import Overview, status_page, waiting_page
from monitor.present.prometheus import exposition
from monitor.report import Report

T = TypeVar("T")
TEXT = "text/plain; charset=utf-8"
METRICS = "text/plain; version=0.0.4; charset=utf-8"
JSON = "application/json"
HTML = "text/html; charset=utf-8"
DOCUMENTS = {"/api/report": document, "/api/balance": balance_document}

HEADERS = [
    ("Allow", "GET, HEAD"),
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:"),
]


class Served(Protocol):
    """What the routes ask of the agent, from their own threads."""

    @property
    def report(self) -> Report | None: ...
    @property
    def ready(self) -> bool: ...
    @property
    def alive(self) -> bool: ...
    @property
    def stuck(self) -> bool: ...
    def render(self, report: Report, output: Callable[[Report], T]) -> T:
        """An output of the report, less the models that break it."""


class Answer(NamedTuple):
    body: bytes
    kind: str = TEXT
    status: HTTPStatus = HTTPStatus.OK


@dataclass(slots=True)
class _Drawing:
    lock: threading.Lock = field(default_factory=threading.Lock)
    result: Any = None


class Routes:
    def __init__(self, config: Config, agent: Served) -> None:
        self._config, self._agent = config, agent
        self._lock = threading.Lock()
        self._report: Report | None = None
        self._drawings: dict[Hashable, _Drawing] = {}

    def answer(self, path: str, query: Mapping[str, str]) -> Answer:
        if report := self._agent.report:
            return self._agent.render(report, partial(self._answer, path, query))
        return self._answer(path, query, None)

    def _answer(self, path: str, query: Mapping[str, str], report: Report | None) -> Answer:
        match path:
            case "/":
                return Answer(self._page(report, query), HTML)
            case "/healthz":
                return _probe(self._agent.alive, "The evaluation is stuck or failing. See the log.")
            case "/readyz":
                return _probe(self._agent.ready, "The state is not open yet.")
            case "/metrics":
                return Answer(self._metrics(report), METRICS)
            case _ if path in DOCUMENTS:
                return self._document(report, path)
            case _:
                paths = ", ".join(["/", "/metrics", *DOCUMENTS, "/healthz", "/readyz"])
                return Answer(f"Not found. Try {paths}.\n".encode(), TEXT, HTTPStatus.NOT_FOUND)

    def _page(self, report: Report | None, query: Mapping[str, str]) -> bytes:
        current = self._agent.alive
        if report and report.models and current:
            overview = self._once(report, Overview, lambda: Overview(report))
            view = overview.view(query)
            return self._once(report, view, lambda: status_page(self._config, overview, view))
        return waiting_page(self._config, report, current=current)

    def _metrics(self, report: Report | None) -> bytes:
        if report is None or not self._agent.alive:
            # Small, and drawn afresh so that a stuck agent's memory and CPU can be watched.
            return exposition(self._config, report, current=False, stuck=self._agent.stuck)
        return self._once(
            report, "/metrics", lambda: exposition(self._config, report, current=True)
        )

    def _document(self, report: Report | None, path: str) -> Answer:
        current = self._agent.alive
        if report is None:
            body = to_json({"error": "The agent is starting, and has no report yet."})
            return Answer(body.encode(), JSON, HTTPStatus.SERVICE_UNAVAILABLE)

        def draw() -> bytes:
            return to_json(DOCUMENTS[path](report, current=current)).encode()

        return Answer(self._once(report, (path, current), draw), JSON)

    def _once(self, report: Report, key: Hashable, draw: Callable[[], T]) -> T:
        with self._lock:
            if report is not self._report:
                self._report, self._drawings = report, {}
            drawing = self._drawings.setdefault(key, _Drawing())
        # A lock of its own, so that a scrape never waits for a page.
        with drawing.lock:
            if drawing.result is None:
                drawing.result = draw()
            result: T = drawing.result
            return result


def _probe(passes: bool, otherwise: str) -> Answer:
    if passes:
        return Answer(b"ok\n")
    return Answer(f"{otherwise}\n".encode(), TEXT, HTTPStatus.SERVICE_UNAVAILABLE)


class Server:
    """Binds at once, so that a busy port stops the agent before it opens its state."""

    def __init__(self, config: Config, agent: Served) -> None:
        self._routes = Routes(config, agent)
        listener = _bind(config.listen)
        self.port: int = listener.getsockname()[1]
        self._channels: dict[int, Any] = {}
        self._waitress: Any = create_server(
            self._respond,
            map=self._channels,
            sockets=[listener],
            threads=8,
            ident="fairmon",
            max_request_body_size=4096,
            asyncore_use_poll=True,
        )
        self._thread = threading.Thread(target=self._waitress.run, name="http", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._waitress.task_dispatcher.shutdown()
        if self._thread.is_alive():
            # The sockets belong to the serving thread, whose loop ends once it has none.
            self._waitress.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self._thread.join()
        else:
            wasyncore.close_all(self._channels)

    def _respond(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"]
        if method in ("GET", "HEAD"):
            query = dict(parse_qsl(environ["QUERY_STRING"]))
            body, kind, status = self._routes.answer(environ["PATH_INFO"], query)
        else:
            body, kind, status = Answer(b"Use GET.\n", TEXT, HTTPStatus.METHOD_NOT_ALLOWED)
        headers = [("Content-Type", kind), ("Content-Length", str(len(body))), *HEADERS]
        start_response(f"{status.value} {status.phrase}", headers)
        if method == "HEAD":
            return []
        # As a file, the body is not copied or spilt to disk, and a slow reader holds no thread.
        file: Iterable[bytes] = environ["wsgi.file_wrapper"](io.BytesIO(body))
        return file


def _bind(listen: str) -> socket.socket:
    host, _, port = listen.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise ConfigError(
            f"listen: Cannot listen on {listen}: {cause}. "
            "Stop what uses that port, or choose another address."
        ) from None
