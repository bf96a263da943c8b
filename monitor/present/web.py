"""Serves a WSGI application with the `web` settings: TLS, logins and gzip."""

import gzip
import hashlib
import hmac
import io
import logging
import socket
import ssl
import threading
import zlib
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import uvicorn
from a2wsgi import WSGIMiddleware
from a2wsgi.asgi_typing import ASGIApp
from werkzeug import Request, Response
from werkzeug.datastructures import Authorization
from werkzeug.http import parse_accept_header

from monitor.config.root import Web
from monitor.errors import ConfigError

log = logging.getLogger(__name__)
PROBES = ("/healthz", "/readyz")
"""Open to all, since a kubelet has no login. They must tell nothing about any model."""
CHALLENGES = ('Basic realm="fairmon", charset="UTF-8"', 'Bearer realm="fairmon"')
PIECE_BYTES = 1 << 18
SMALLEST_TO_COMPRESS = 1024
RENEW_EVERY_SECONDS = 10
THREADS = 8


class WebServer:
    """Binds at once, so that a busy port or a bad certificate stops a command before it begins.

    An event loop does the handshakes and the writing, so a slow client holds no thread.
    """

    def __init__(
        self, application: WSGIApplication, listen: str, web: Web, *, posts: ASGIApp | None = None
    ) -> None:
        """`posts` takes each POST that is logged in, on the event loop, so it must not block."""
        self._application, self._posts, self._renewal_error = application, posts, ""
        self.adopt(web)
        front = tls_context(web)
        if front:
            front.sni_callback = self._use_latest_certificate
        self._listener = _bind(listen)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"{'https' if front else 'http'}://{listen.rpartition(':')[0]}:{self.port}"
        self._bridge = WSGIMiddleware(cast(Any, self._respond), workers=THREADS)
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
            timeout_graceful_shutdown=2,
            ssl_context_factory=(lambda *_: front) if front else None,
            callback_notify=self._renew,
            timeout_notify=RENEW_EVERY_SECONDS,
        )
        self._uvicorn = uvicorn.Server(settings)
        self._thread = threading.Thread(
            target=self._uvicorn.run, args=([self._listener],), name="http", daemon=True
        )

    def adopt(self, web: Web) -> None:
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
        self._uvicorn.should_exit = True
        if self._thread.is_alive():
            self._thread.join()
        self._listener.close()
        self._bridge.executor.shutdown(wait=False, cancel_futures=True)

    def _use_latest_certificate(self, connection: Any, *_: object) -> None:
        connection.context = self._tls

    async def _renew(self) -> None:
        """Certificates are replaced on disk every few weeks, and nothing announces it."""
        try:
            self._tls, self._renewal_error = tls_context(self._web), ""
        except ConfigError as error:
            if str(error) != self._renewal_error:
                log.warning("The last certificate stays in use. %s", error)
            self._renewal_error = str(error)

    async def _serve(self, scope: Any, receive: Any, send: Any) -> None:
        application: Any = self._bridge
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        if not parse_accept_header(headers.get(b"accept-encoding"))["gzip"]:
            send = _unpacking(send)
        if self._posts and scope["method"] == "POST" and scope["path"] not in PROBES:
            login = headers.get(b"authorization", "")
            if not self._logins or self._admits(Authorization.from_header(login)):
                application = self._posts
        await application(scope, receive, send)

    def _respond(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        is_open = not self._logins or environ["PATH_INFO"] in PROBES
        if not is_open and not self._admits(request.authorization):
            challenges = [("WWW-Authenticate", challenge) for challenge in CHALLENGES]
            refusal = Response("Log in, or send a token.\n", HTTPStatus.UNAUTHORIZED, challenges)
            return refusal(environ, start_response)
        if "Transfer-Encoding" in request.headers:
            # Without this, a body that comes in chunks is read as empty.
            environ["wsgi.input_terminated"] = True
        response = Response.from_app(self._application, environ, buffered=True)
        response.vary.add("Accept-Encoding")
        is_long = not response.content_encoding and len(response.data) >= SMALLEST_TO_COMPRESS
        if is_long and request.accept_encodings["gzip"]:
            response.data = gzip.compress(response.data, compresslevel=1)
            response.content_encoding = "gzip"
        return response(environ, start_response)

    def _admits(self, given: Authorization | None) -> bool:
        if not given:
            return False
        parts = (given.username, given.password) if given.type == "basic" else (given.token,)
        digest = _digest(given.type, *parts)
        # Digests have one length, and each is compared: the time taken tells of no name or secret.
        return sum(hmac.compare_digest(digest, login) for login in self._logins) > 0


def _unpacking(send: Any) -> Any:
    """For a client that takes no gzip. On the event loop, so that a slow one holds no thread."""
    unpacker = None

    async def unpack(message: dict[str, Any]) -> None:
        nonlocal unpacker
        if (b"content-encoding", b"gzip") in message.get("headers", ()):
            unpacker = zlib.decompressobj(wbits=zlib.MAX_WBITS + 16)
            dropped = b"content-encoding", b"content-length"
            message["headers"] = [each for each in message["headers"] if each[0] not in dropped]
        elif unpacker:
            packed = message.pop("body", b"")
            while piece := unpacker.decompress(packed, PIECE_BYTES):
                await send(message | {"body": piece, "more_body": True})
                packed = unpacker.unconsumed_tail
        await send(message)

    return unpack


def gzipped(pieces: Iterable[str]) -> bytes:
    """A long answer is only ever held like this, and unpacked bit by bit for who needs that."""
    with gzip.open(packed := io.BytesIO(), "wb", compresslevel=1) as file:
        file.writelines(piece.encode() for piece in pieces)
    return packed.getvalue()


def _digest(*parts: str | None) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()


def tls_context(web: Web) -> ssl.SSLContext | None:
    if not web.cert_file:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password at all, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(web.cert_file, web.key_file, password="")
    except ssl.SSLError:
        raise ConfigError(
            f"web: {web.cert_file} and {web.key_file} are not a certificate and its own key. "
            "Both must be PEM, and the key not encrypted."
        ) from None
    except OSError as error:
        raise ConfigError(
            f"web: Cannot read {web.cert_file} or {web.key_file}: {error.strerror}."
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
