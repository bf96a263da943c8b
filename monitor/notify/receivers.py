"""The services that notifications go to. Each tells a refusal from a reason to retry."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from hashlib import sha256
from html import escape
from typing import ClassVar

import httpx
from pydantic import SecretStr

from monitor.config import root
from monitor.config.checks import Severity
from monitor.config.root import Config
from monitor.config.tls import receiver_context
from monitor.config.values import MINUTE
from monitor.notify.changes import Notification
from monitor.notify.messages import Message
from monitor.notify.twins import SENDER, Twins, sender_of

TIMEOUT_SECONDS = 10
MAX_RETRY_AFTER_SECONDS = 600
ALERTMANAGER_PATH = "/api/v2/alerts"
REPEAT_ENDINGS_SECONDS = 300
TEST_LASTS = 2 * MINUTE
"""Longer than the usual `group_wait`, within which a resolved alert is never passed on."""
PAGERDUTY_SUMMARY_LIMIT = 1024
SLACK_SECTION_LIMIT = 3000


class Undelivered(Exception):
    """A failed delivery. Its text names no URL or key, and quotes nothing from the receiver."""

    def __init__(self, why: str, *, for_good: bool = False, retry_after: float = 0) -> None:
        super().__init__(why)
        self.for_good = for_good
        self.retry_after = retry_after


class ReceiverClient(ABC):
    """Delivers notifications to one destination."""

    kind: ClassVar[str]
    """A part of the stored id. If it changed, every open alert would be sent again."""
    refusals: ClassVar[Collection[int]] = (400, 413, 422)
    """Answers that fault the notification itself. A proxy's 403 or 404 may pass, so is retried."""
    read_by_people: ClassVar[bool] = False
    """Whether people read the alerts as they are sent, with nothing to group them first."""
    pause: ClassVar[float] = 0
    """Seconds between notifications."""

    def __init__(self, name: str, url: SecretStr, severities: frozenset[Severity]) -> None:
        self.name = name
        self.severities = severities
        self.entries: list[root.Receiver] = []
        """The entries of `notify` that name this destination."""
        self._url = url.get_secret_value()

    def hears(self, owner: Mapping[str, str], severity: Severity) -> bool:
        """Return whether an alert with this owner and severity concerns the receiver.

        A severity that no entry takes passes too, since an alert may have just moved to it.
        """
        return any(
            entry.matches(owner)
            and (severity in entry.severities or severity not in self.severities)
            for entry in self.entries
        )

    @property
    def destination(self) -> str:
        """The secret address of delivery, whatever the receiver's place in the config."""
        return f"{self.kind} {self._url}"

    @abstractmethod
    def send(self, notification: Notification) -> None:
        """Deliver a notification, or raise `Undelivered`."""

    def test(self, notification: Notification) -> None:
        """Deliver an alert that nobody has to close."""
        self.send(notification)

    def repeat_in(self) -> float | None:
        """Return the seconds until open alerts must be repeated, if the receiver forgets them."""
        return None

    def repeat(self, messages: Iterable[Message]) -> None:
        raise NotImplementedError

    def _post(self, body: object) -> httpx.Headers:
        """Post JSON and return the answer's headers, or raise `Undelivered`."""
        try:
            # Streamed, so that an endless answer is never read.
            with httpx.stream(
                "POST", self._url, json=body, timeout=TIMEOUT_SECONDS, verify=receiver_context()
            ) as answer:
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
                retry_after=min(int(wait), MAX_RETRY_AFTER_SECONDS) if wait.isdecimal() else 0,
            )
        return headers


class Alertmanager(ReceiverClient):
    kind = "Alertmanager"

    def __init__(
        self,
        name: str,
        url: SecretStr,
        severities: frozenset[Severity],
        expire_after: timedelta,
        sender: str,
    ) -> None:
        root = url.get_secret_value().rstrip("/").removesuffix(ALERTMANAGER_PATH)
        super().__init__(name, SecretStr(root + ALERTMANAGER_PATH), severities)
        self._expire_after = expire_after
        self._every = min(MINUTE, expire_after / 4)
        self._twins = Twins(self._url, sender, quiet_after=2 * self._every)
        self._repeat_at = time.monotonic()
        self._endings: dict[tuple[str, ...], tuple[float, Notification]] = {}
        self._skew = timedelta(0)

    def send(self, notification: Notification) -> None:
        self._deliver([notification])
        key = tuple(_labels(notification.message).values())
        self._endings.pop(key, None)
        if notification.ending:
            self._endings[key] = time.monotonic() + REPEAT_ENDINGS_SECONDS, notification

    def test(self, notification: Notification) -> None:
        self._deliver([notification], TEST_LASTS)

    def repeat_in(self) -> float:
        return self._repeat_at - time.monotonic()

    def repeat(self, messages: Iterable[Message]) -> None:
        """Post the open alerts and the recent endings again.

        With nothing open, the list is empty, so a dead peer shows before it is needed.
        """
        started, skew = time.monotonic(), self._skew
        self._endings = {key: kept for key, kept in self._endings.items() if kept[0] > started}
        firing = [
            Notification(change="opened", at=message.since, message=message) for message in messages
        ]
        self._deliver([*(ending for _, ending in self._endings.values()), *firing])
        if abs(self._skew - skew) < MINUTE:
            # In step, a pair could overwrite each other's alerts before either has read them.
            self._repeat_at = started + self._every.total_seconds() * random.uniform(0.8, 1)
        else:
            self._repeat_at = started + 1

    def _deliver(self, notifications: list[Notification], lasts: timedelta | None = None) -> None:
        now = datetime.now(UTC) + self._skew
        if notifications:
            self._twins.look(now, TIMEOUT_SECONDS)
        # An ending that is held back here is tried again with each repeat.
        due = [
            notification
            for notification in notifications
            if not (notification.ending and self._twins.hold(_labels(notification.message)))
        ]
        sender = self._twins.sender
        headers = self._post(
            [_alert(notification, now, lasts or self._expire_after, sender) for notification in due]
        )
        # Alertmanager's clock decides what has expired. Going by the agent's clock when that is
        # wrong would silence the very alert that says so.
        with suppress(ValueError, TypeError):
            self._skew = parsedate_to_datetime(headers.get("Date", "")) - datetime.now(UTC)


def _labels(message: Message) -> dict[str, str]:
    """Return the labels that the Prometheus rules would give. A new `worsening` is a new alert."""
    more = {"severity": message.severity, "cause": message.cause, "worsening": message.worsening}
    return message.labels | message.owner | {name: value for name, value in more.items() if value}


def _incident_id(message: Message) -> dict[str, str]:
    return {"incident_id": message.incident_id} if message.incident_id else {}


def _alert(
    notification: Notification, now: datetime, lasts: timedelta, sender: str
) -> dict[str, object]:
    message = notification.message
    ends = min(notification.at, now) if notification.ending else now + lasts
    source = message.links.get("dashboard") or message.links.get("page")
    return {
        "labels": _labels(message),
        "annotations": {
            "summary": notification.summary,
            "description": "\n".join(notification.lines),
            **{f"{name}_url": url for name, url in message.links.items()},
            **_incident_id(message),
            **({"ending": notification.ending} if notification.ending else {}),
            SENDER: sender,
        },
        "startsAt": min(message.since, now, ends).isoformat(),
        "endsAt": ends.isoformat(),
        **({"generatorURL": source} if source else {}),
    }


class PagerDuty(ReceiverClient):
    kind = "PagerDuty"
    read_by_people = True
    pause = 0.5

    def __init__(
        self, name: str, url: SecretStr, severities: frozenset[Severity], key: SecretStr
    ) -> None:
        super().__init__(name, url, severities)
        self._key = key.get_secret_value()

    @property
    def destination(self) -> str:
        return f"{super().destination} {self._key}"

    def send(self, notification: Notification) -> None:
        message = notification.message
        # A trigger on an open key wakes nobody, so a rise or a worse gap needs a key of its own.
        identity = (
            f"{message.key} {message.severity} {message.since.timestamp()}{message.worsening}"
        )
        self._post(
            {
                "routing_key": self._key,
                "event_action": "resolve" if notification.ending else "trigger",
                "dedup_key": f"fairmon-{sha256(identity.encode()).hexdigest()[:32]}",
                "payload": {
                    "summary": notification.summary[:PAGERDUTY_SUMMARY_LIMIT],
                    "source": message.labels.get("model", "fairmon"),
                    "severity": message.severity,
                    "class": message.labels["alertname"],
                    "custom_details": {
                        "details": "\n".join(notification.lines),
                        **_incident_id(message),
                        **message.labels,
                        **message.owner,
                    },
                },
                "links": [{"href": url, "text": name} for name, url in message.links.items()],
            }
        )

    def test(self, notification: Notification) -> None:
        self.send(notification)
        self.send(notification.model_copy(update={"change": "ended", "ending": "cleared"}))


class Slack(ReceiverClient):
    kind = "Slack"
    refusals = (400, 403, 404, 410)
    read_by_people = True
    pause = 1

    def send(self, notification: Notification) -> None:
        if notification.ending == "replaced":  # The message before this one has said it.
            return
        heading = f"[{_state(notification)}] {notification.summary}"
        lines = [escape(line, quote=False) for line in (heading, *notification.lines)]
        links = [
            f"<{escape(url, quote=False).replace('|', '%7C')}|{name.title()}>"
            for name, url in notification.message.links.items()
        ]
        # As markup, the stars in `black*female` and `white*male` would vanish into bold type.
        texts = [
            {"type": "plain_text", "text": line[:SLACK_SECTION_LIMIT], "emoji": False}
            for line in lines
        ]
        if links:
            texts.append({"type": "mrkdwn", "text": " · ".join(links), "verbatim": True})
        self._post(
            {
                "text": "\n".join([*lines, *links]),
                "mrkdwn": False,
                "unfurl_links": False,
                "blocks": [{"type": "section", "text": text} for text in texts],
            }
        )


def _state(notification: Notification) -> str:
    if notification.ending:
        return {"recovered": "RECOVERED", "still_open": "MOVED"}.get(notification.ending, "CLOSED")
    states = {"escalated": "NOW CRITICAL", "worsened": "WORSENED", "widened": "UPDATE"}
    return states.get(notification.change, notification.message.severity.upper())


class Webhook(ReceiverClient):
    kind = "Webhook"

    def send(self, notification: Notification) -> None:
        if notification.ending == "replaced":  # The notification before this one has said it.
            return
        fields = notification.model_dump(
            mode="json", exclude={"new_findings": True, "message": {"findings", "news", "owner"}}
        )
        message = fields.pop("message")
        self._post(
            {
                # The same on every attempt, so that the receiver can drop a repeat.
                "id": sha256(notification.model_dump_json().encode()).hexdigest()[:32],
                **fields,
                **message,
                "labels": notification.message.labels | notification.message.owner,
                "summary": notification.summary,
                "details": notification.lines,
            }
        )


def receivers(config: Config) -> list[ReceiverClient]:
    """Return one client per destination, with the severities of all the entries that name it."""
    by_destination: dict[str, ReceiverClient] = {}
    for index, entry in enumerate(config.notify):
        for receiver in _clients(f"{entry.kind}-{index}", entry, sender_of(config.state_dir)):
            first = by_destination.setdefault(receiver.destination, receiver)
            first.severities |= receiver.severities
            first.entries.append(entry)
    return list(by_destination.values())


def _clients(name: str, entry: root.Receiver, sender: str) -> Iterator[ReceiverClient]:
    peers = entry.alertmanager or ()
    for index, peer in enumerate(peers):
        peer_name = f"{name}.{index}" if len(peers) > 1 else name
        yield Alertmanager(peer_name, peer, entry.severities, entry.expire_after, sender)
    if entry.pagerduty:
        yield PagerDuty(name, entry.url, entry.severities, entry.pagerduty)
    if entry.slack:
        yield Slack(name, entry.slack, entry.severities)
    if entry.webhook:
        yield Webhook(name, entry.webhook, entry.severities)
