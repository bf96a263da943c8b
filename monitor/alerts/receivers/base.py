"""What every receiver shares: one POST, and what its answer means."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import ClassVar

import httpx
from pydantic import SecretStr

from monitor.alerts.changes import Notification
from monitor.alerts.messages import Message
from monitor.config.checks import Severity

TIMEOUT_SECONDS = 10
LONGEST_RETRY_AFTER = 600


class Undelivered(Exception):
    """Its text names no URL or key, and quotes nothing that the receiver said."""

    def __init__(self, why: str, *, for_good: bool = False, retry_after: float = 0) -> None:
        super().__init__(why)
        self.for_good = for_good
        self.retry_after = retry_after


class Receiver(ABC):
    kind: ClassVar[str]
    """Part of its stored id. Under another, it would be sent every open alert again."""
    refusals: ClassVar[Collection[int]] = (400, 413, 422)
    """Answers that fault the notification itself. A proxy's 403 or 404 may pass, so is retried."""
    read_by_people: ClassVar[bool] = False
    """Nothing groups its alerts before someone reads them."""
    pause: ClassVar[float] = 0
    """Seconds between notifications."""

    def __init__(self, name: str, url: SecretStr, severities: frozenset[Severity]) -> None:
        self.name = name
        self.severities = severities
        self._url = url.get_secret_value()

    @property
    def destination(self) -> str:
        """Where it delivers, whatever its place in the config. A secret."""
        return f"{self.kind} {self._url}"

    @abstractmethod
    def send(self, notification: Notification) -> None:
        """Deliver it, or raise `Undelivered`."""

    def test(self, notification: Notification) -> None:
        """Deliver an alert that nobody has to close."""
        self.send(notification)

    def repeat_in(self) -> float | None:
        """Seconds until open alerts must be repeated, for a receiver that forgets them."""
        return None

    def repeat(self, messages: Iterable[Message]) -> None:
        raise NotImplementedError

    def _post(self, body: object) -> httpx.Headers:
        # These log each URL and host, and a webhook's URL is its password.
        for library in ("httpx", "httpcore"):
            logging.getLogger(library).setLevel(logging.WARNING)
        try:
            # Streamed, so that an endless answer is never read.
            with httpx.stream("POST", self._url, json=body, timeout=TIMEOUT_SECONDS) as answer:
                status, headers = answer.status_code, answer.headers
        except httpx.TimeoutException:
            raise Undelivered(f"no answer in {TIMEOUT_SECONDS} seconds") from None
        except Exception as error:  # A bad proxy or CA file raises outside httpx's own family.
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            why = "its certificate is not trusted" if untrusted else "the connection failed"
            raise Undelivered(f"{why} ({type(error).__name__})") from None
        if not answer.is_success:
            wait = headers.get("Retry-After", "")[:9]
            raise Undelivered(
                f"it answered {status} {httpx.codes.get_reason_phrase(status)}".strip(),
                for_good=status in self.refusals,
                retry_after=min(int(wait), LONGEST_RETRY_AFTER) if wait.isdecimal() else 0,
            )
        return headers
