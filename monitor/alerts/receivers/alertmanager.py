"""One Alertmanager peer, which drops an alert unless it is repeated."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from pydantic import SecretStr

from monitor.alerts.changes import Notification
from monitor.alerts.messages import Message
from monitor.alerts.receivers.base import Receiver
from monitor.config.checks import Severity
from monitor.config.values import MINUTE

PATH = "/api/v2/alerts"
REPEAT_ENDINGS_SECONDS = 300
TEST_LASTS = 2 * MINUTE
"""Longer than the usual `group_wait`, within which a resolved alert is never passed on."""


class Alertmanager(Receiver):
    kind = "Alertmanager"

    def __init__(
        self, name: str, url: SecretStr, severities: frozenset[Severity], expire_after: timedelta
    ) -> None:
        root = url.get_secret_value().rstrip("/").removesuffix(PATH)
        super().__init__(name, SecretStr(root + PATH), severities)
        self._expire_after = expire_after
        self._repeat_at = time.monotonic()
        self._endings: dict[tuple[str, Severity], tuple[float, Notification]] = {}
        self._skew = timedelta(0)

    def send(self, notification: Notification) -> None:
        self._deliver([notification])
        key = notification.message.key, notification.message.severity
        self._endings.pop(key, None)
        if notification.ending:
            self._endings[key] = time.monotonic() + REPEAT_ENDINGS_SECONDS, notification

    def test(self, notification: Notification) -> None:
        self._deliver([notification], TEST_LASTS)

    def repeat_in(self) -> float:
        return self._repeat_at - time.monotonic()

    def repeat(self, messages: Iterable[Message]) -> None:
        """With nothing open it posts an empty list, so a dead peer shows before it is needed."""
        started, skew = time.monotonic(), self._skew
        self._endings = {key: kept for key, kept in self._endings.items() if kept[0] > started}
        firing = [Notification(change="opened", at=m.since, message=m) for m in messages]
        self._deliver([*(ending for _, ending in self._endings.values()), *firing])
        if abs(self._skew - skew) < MINUTE:
            self._repeat_at = started + min(MINUTE, self._expire_after / 4).total_seconds()
        else:
            self._repeat_at = started + 1

    def _deliver(self, notifications: list[Notification], lasts: timedelta | None = None) -> None:
        now = datetime.now(UTC) + self._skew
        headers = self._post([_alert(n, now, lasts or self._expire_after) for n in notifications])
        # Its own clock decides what has expired. Going by ours when ours is wrong would silence
        # the very alert that says so.
        with suppress(ValueError, TypeError):
            self._skew = parsedate_to_datetime(headers.get("Date", "")) - datetime.now(UTC)


def _alert(notification: Notification, now: datetime, lasts: timedelta) -> dict[str, object]:
    message = notification.message
    ends = min(notification.at, now) if notification.ending else now + lasts
    return {
        "labels": {**message.labels, "severity": message.severity},
        "annotations": {
            "summary": notification.summary,
            "description": "\n".join(notification.lines),
            **{f"{name}_url": url for name, url in message.links.items()},
            **({"ending": notification.ending} if notification.ending else {}),
        },
        "startsAt": min(message.since, now, ends).isoformat(),
        "endsAt": ends.isoformat(),
        **({"generatorURL": message.links["dashboard"]} if "dashboard" in message.links else {}),
    }
