"""A Slack incoming webhook."""

from html import escape

from monitor.alerts.changes import Notification
from monitor.alerts.receivers.base import Receiver

LONGEST_SECTION = 3000


class Slack(Receiver):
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
        texts = [{"type": "plain_text", "text": s[:LONGEST_SECTION], "emoji": False} for s in lines]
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
    escalated = notification.change == "escalated"
    return "NOW CRITICAL" if escalated else notification.message.severity.upper()
