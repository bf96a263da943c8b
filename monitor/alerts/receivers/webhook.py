"""Any URL that takes JSON."""

from hashlib import sha256

from monitor.alerts.changes import Notification
from monitor.alerts.receivers.base import Receiver


class Webhook(Receiver):
    kind = "Webhook"

    def send(self, notification: Notification) -> None:
        if notification.ending == "replaced":  # The notification before this one has said it.
            return
        fields = notification.model_dump(mode="json")
        message = fields.pop("message")
        self._post(
            {
                # The same on every attempt, so that the receiver can drop a repeat.
                "id": sha256(notification.model_dump_json().encode()).hexdigest()[:32],
                **fields,
                **message,
                "summary": notification.summary,
                "details": notification.lines,
            }
        )
