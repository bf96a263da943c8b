"""The services that notifications go to, one file each."""

from collections.abc import Iterator

from monitor.alerts.receivers.alertmanager import Alertmanager
from monitor.alerts.receivers.base import Receiver
from monitor.alerts.receivers.pagerduty import PagerDuty
from monitor.alerts.receivers.slack import Slack
from monitor.alerts.receivers.webhook import Webhook
from monitor.config import root
from monitor.config.root import Config


def receivers(config: Config) -> list[Receiver]:
    """One per destination: one that is listed twice takes both entries' severities, once."""
    found: dict[str, Receiver] = {}
    for index, entry in enumerate(config.notify):
        for receiver in _of(f"{entry.kind}-{index}", entry):
            found.setdefault(receiver.destination, receiver).severities |= receiver.severities
    return list(found.values())


def _of(name: str, entry: root.Receiver) -> Iterator[Receiver]:
    peers = entry.alertmanager or ()
    for index, peer in enumerate(peers):
        own_name = f"{name}.{index}" if len(peers) > 1 else name
        yield Alertmanager(own_name, peer, entry.severities, entry.expire_after)
    if entry.pagerduty:
        yield PagerDuty(name, entry.url, entry.severities, entry.pagerduty)
    if entry.slack:
        yield Slack(name, entry.slack, entry.severities)
    if entry.webhook:
        yield Webhook(name, entry.webhook, entry.severities)
