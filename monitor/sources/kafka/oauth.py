"""Tokens for SASL OAUTHBEARER, by OAuth 2's client credentials grant."""

import re
import ssl
from functools import cache
from threading import Lock
from time import monotonic
from urllib.parse import quote

import httpx
from kafka.errors import SaslAuthenticationFailedError
from kafka.net.sasl.oauth import AbstractTokenProvider

from monitor.config.root import OAuth
from monitor.config.variables import current
from monitor.errors import ConfigError

TIMEOUT_SECONDS = 5
RENEW_AT = 0.75
"""Of a token's life. The client logs in again at 85% of a session, and must find a new one."""
UNSTATED_LIFE = 60
LONGEST_REST = 30
ERRORS = ("invalid_client", "invalid_scope", "unauthorized_client", "unsupported_grant_type")
"""RFC 6749's own words. Nothing else of an answer is shown, since it may quote the request."""


class NoToken(SaslAuthenticationFailedError):  # type: ignore[misc]  # The client has no types.
    """Its argument is the message for on-call."""


class Tokens(AbstractTokenProvider):  # type: ignore[misc]  # As above.
    def __init__(self, settings: OAuth) -> None:
        try:
            self._trust = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise ConfigError(
                f"kafka.oauth.ca_file: {settings.ca_file} cannot be read ({error.strerror}). "
                "Name a file of PEM certificates."
            ) from None
        self._settings, self._lock = settings, Lock()
        self._token = self._problem = ""
        self._fetched = self._expires = self._next_try = float("-inf")
        self._rest = 1.0

    def token(self) -> str:
        """A token that could not be renewed is used for as long as it lasts."""
        with self._lock:
            if (now := monotonic()) >= self._next_try:
                try:
                    self._token, life = self._fetch()
                except NoToken as error:
                    self._problem, self._next_try = error.args[0], monotonic() + self._rest
                    self._rest = min(2 * self._rest, LONGEST_REST)
                else:
                    self._fetched, self._expires, self._rest = now, now + life, 1
                    self._problem, self._next_try = "", now + RENEW_AT * life
            if self._problem and monotonic() >= self._expires:
                raise NoToken(self._problem)
            return self._token

    def refused(self) -> None:
        """The token may have been revoked, or its signing key replaced."""
        with self._lock:
            if not self._problem:
                self._next_try = min(self._next_try, self._fetched + LONGEST_REST)

    def _fetch(self) -> tuple[str, float]:
        settings = self._settings
        secret = current(settings.client_secret.get_secret_value())
        scope = {"scope": settings.scope} if settings.scope else {}
        try:
            answer = httpx.post(
                settings.token_url.get_secret_value(),
                data={"grant_type": "client_credentials", **scope},
                auth=(quote(settings.client_id, safe=""), quote(secret, safe="")),
                verify=self._trust,
                timeout=TIMEOUT_SECONDS,
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise _no_token("has a certificate that is not trusted", "ca_file") from None
            raise _no_token(f"cannot be reached ({type(error).__name__})", "token_url") from None
        if answer.status_code in (400, 401, 403):
            cause = next((e for e in ERRORS if e in answer.text), f"HTTP {answer.status_code}")
            raise _no_token(f"refused the client ({cause})", "client_id, client_secret and scope")
        try:
            body = answer.raise_for_status().json()
            token, life = body["access_token"], float(body.get("expires_in") or UNSTATED_LIFE)
            if re.fullmatch(r"[!-~]+", token) and 0 < life < float("inf"):
                return token, life
        except (httpx.HTTPError, LookupError, TypeError, ValueError):
            pass
        raise _no_token(f"answered HTTP {answer.status_code} without a token", "token_url")


def _no_token(what: str, keys: str) -> NoToken:
    return NoToken(f"No token for Kafka: the OAuth server {what}. Check kafka.oauth.{keys}.")


@cache
def tokens_for(settings: OAuth) -> Tokens:
    """One for the process: clients are built anew after each error, and must not each ask."""
    return Tokens(settings)
