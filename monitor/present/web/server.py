"""Serves an ASGI application with the `web` settings: TLS, logins and gzip."""

import asyncio
import base64
import gzip
import hashlib
import hmac
import io
import logging
import re
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.config.root import Web
from monitor.errors import ConfigError
from monitor.present.web.connections import Listener

log = logging.getLogger(__name__)
PROBES = ("/healthz", "/readyz")
"""The paths that need no login, since a kubelet has none. They must tell nothing of any model."""
CHALLENGES = ('Basic realm="fairmon", charset="UTF-8"', 'Bearer realm="fairmon"')
PIECE_BYTES = 1 << 18
MIN_BYTES_TO_COMPRESS = 1024
RENEW_EVERY_SECONDS = 10


class _RestingServer(uvicorn.Server):
    """A uvicorn server that wakes once a second, where its own loop would wake ten times."""

    def __init__(self, settings: uvicorn.Config) -> None:
        super().__init__(settings)
        self._wake: Callable[[], object] = lambda: None

    def stop(self) -> None:
        """End the main loop at once. Any thread may call this."""
        self.should_exit = True
        with suppress(RuntimeError):  # The event loop has ended already.
            self._wake()

    async def main_loop(self) -> None:
        woken = asyncio.Event()
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
        while not await self.on_tick(0):  # Tick 0 does all of a second's chores.
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), 1)


class WebServer:
    """Serves an application from a thread of its own.

    The server binds at once, so that a busy port or a bad certificate stops a command before it
    begins. An event loop does the handshakes and the writing, so a slow client holds no thread.
    """

    def __init__(
        self, application: ASGIApp, listen: str, web: Web, *, drain_seconds: int = 0
    ) -> None:
        """`application` gets the probes, and every other request that is logged in.

        The application runs on the event loop, so it must not block. `close` first serves on for
        `drain_seconds`, and tells each client to connect anew.
        """
        self._application = application
        self._compressing = GZipMiddleware(application, MIN_BYTES_TO_COMPRESS, compresslevel=1)
        self._renewal_error = ""
        self.divert: Callable[[str], ASGIApp | None] = lambda path: None
        """Returns another application for a path, which then checks the login by itself."""
        self.apply_config(web)
        front = tls_context(web)
        if front:
            front.sni_callback = self._use_latest_certificate
        self._listener = Listener(_bind(listen))
        self.port: int = self._listener.getsockname()[1]
        self.url = f"{'https' if front else 'http'}://{listen.rpartition(':')[0]}:{self.port}"
        settings = uvicorn.Config(
            self._serve,
            interface="asgi3",
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            workers=1,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # Longer than a proxy's own minute, or it would send requests into closing connections.
            timeout_keep_alive=120,
            timeout_lame_duck=drain_seconds,
            timeout_graceful_shutdown=2 + drain_seconds,
            ssl_context_factory=(lambda *_: front) if front else None,
            callback_notify=self._renew,
            timeout_notify=RENEW_EVERY_SECONDS,
        )
        self._uvicorn = _RestingServer(settings)
        self._thread = threading.Thread(
            target=self._uvicorn.run, args=([self._listener],), name="http", daemon=True
        )

    def apply_config(self, web: Web) -> None:
        """Use other logins or another certificate. TLS cannot be turned on or off."""
        self._tls = tls_context(web)
        self._web = web
        self._logins = [
            *(_digest("basic", name, word.get_secret_value()) for name, word in web.users.items()),
            *(_digest("bearer", token.get_secret_value()) for token in web.tokens),
        ]

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._uvicorn.stop()
        if self._thread.is_alive():
            self._thread.join()
        self._listener.close()

    def _use_latest_certificate(self, connection: Any, *_: object) -> None:
        connection.context = self._tls

    async def _renew(self) -> None:
        """Load the certificate again, since it is replaced on disk without notice."""
        try:
            self._tls, self._renewal_error = tls_context(self._web), ""
        except ConfigError as error:
            if str(error) != self._renewal_error:
                log.warning("The last certificate stays in use. %s", error)
            self._renewal_error = str(error)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        application = self._compressing if accepts_gzip(headers) else self._application
        if diverted := self.divert(scope["path"]):
            application = diverted
        elif scope["path"] not in PROBES and not self._admits(headers.get("Authorization", "")):
            application = _challenge()
        # Or busy clients could keep every connection, and shut out a probe.
        await application(scope, receive, _closing(send) if self._listener.is_full else send)

    def _admits(self, authorization: str) -> bool:
        """Whether the header holds a login, or none is needed. A malformed header holds none."""
        logins = self._logins
        scheme, _, credentials = authorization.partition(" ")
        scheme, parts = scheme.lower(), [credentials.strip()]
        if scheme == "basic":
            try:
                parts = base64.b64decode(credentials).decode().split(":", 1)
            except ValueError:
                parts = []
        digest = _digest(scheme, *parts)
        # Digests have one length, and each is compared: the time taken tells of no name or secret.
        return not logins or sum(hmac.compare_digest(digest, login) for login in logins) > 0


def _closing(send: Send) -> Send:
    """Return a `send` whose response ends its connection."""

    async def send_last(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"connection", b"close")]
        await send(message)

    return send_last


def _challenge() -> PlainTextResponse:
    response = PlainTextResponse("Log in, or send a token.\n", HTTPStatus.UNAUTHORIZED)
    for challenge in CHALLENGES:
        response.headers.append("WWW-Authenticate", challenge)
    return response


def accepts_gzip(headers: Headers) -> bool:
    """Whether the client takes gzip. Starlette's own test overlooks the refusal `gzip;q=0`."""
    offers = headers.get("Accept-Encoding", "").lower().replace(" ", "").split(",")
    parameters = dict(offer.partition(";")[::2] for offer in offers)
    quality = parameters.get("gzip", parameters.get("*", "q=0"))
    return not re.fullmatch(r"q=0(\.0*)?", quality)


async def gunzipped(packed: bytes) -> AsyncIterator[bytes]:
    """Unpack an answer piece by piece on the event loop, so that a slow client holds no thread."""
    with gzip.open(io.BytesIO(packed)) as file:
        while piece := file.read(PIECE_BYTES):
            yield piece


def gzipped(pieces: Iterable[str]) -> bytes:
    """Compress text piece by piece, so that a long answer is never held unpacked."""
    with gzip.open(packed := io.BytesIO(), "wb", compresslevel=1) as file:
        file.writelines(piece.encode() for piece in pieces)
    return packed.getvalue()


def _digest(*parts: str) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()


def tls_context(web: Web) -> ssl.SSLContext | None:
    """Load the certificate and its key, or return None if the settings have none."""
    if not web.cert_file:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password at all, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(web.cert_file, web.key_file, password="")
    except ssl.SSLError:
        raise ConfigError(
            "web: `cert_file` and `key_file` are not a certificate and its own key. "
            "Both must be PEM, and the key not encrypted."
        ) from None
    except OSError as error:
        raise ConfigError(
            f"web: Cannot read `cert_file` or `key_file`: {error.strerror}. Each must be a path."
        ) from None
    return context


def _bind(listen: str) -> socket.socket:
    host, _, port = listen.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise ConfigError(
            f"listen: Cannot listen on {listen}: {cause}. "
            "Stop what uses that port, or choose another address."
        ) from None
    # Connections inherit it. Without it, a small answer waits 40 ms for its headers' receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
