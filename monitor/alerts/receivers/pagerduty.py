"""PagerDuty's Events API v2."""

from hashlib import sha256

from pydantic import SecretStr

from monitor.alerts.changes import Notification
from monitor.alerts.receivers.base import Receiver
from monitor.config.checks import Severity

LONGEST_SUMMARY = 1024


class PagerDuty(Receiver):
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
        # A trigger on an open key wakes nobody, so a rise to critical needs a key of its own.
        identity = f"{message.key} {message.severity} {message.since.timestamp()}"
        self._post(
            {
                "routing_key": self._key,
                "event_action": "resolve" if notification.ending else "trigger",
                "dedup_key": f"fairmon-{sha256(identity.encode()).hexdigest()[:32]}",
                "payload": {
                    "summary": notification.summary[:LONGEST_SUMMARY],
                    "source": message.labels.get("model", "fairmon"),
                    "severity": message.severity,
                    "class": message.labels["alertname"],
                    "custom_details": {"details": "\n".join(notification.lines), **message.labels},
                },
                "links": [{"href": url, "text": name} for name, url in message.links.items()],
            }
        )

    def test(self, notification: Notification) -> None:
        self.send(notification)
        self.send(notification.model_copy(update={"change": "ended", "ending": "cleared"}))
