"""Stores what each evaluation changed, and lets each receiver's thread send it to on-call."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from sqlite3 import Connection

from monitor.alerts.conditions import DELIVERY, LAGGING
from monitor.config import root
from monitor.config.checks import Severity
from monitor.config.root import Config
from monitor.errors import StateError
from monitor.fairness.assessment import assess
from monitor.health import ReceiverHealth
from monitor.notify.changes import Notification, changes
from monitor.notify.messages import INCIDENT, Composer, Message, one_per_cause
from monitor.notify.outbox import Outbox, Update
from monitor.notify.receivers import ReceiverClient, Undelivered, receivers
from monitor.report import HealthAlert, Incident, Report
from monitor.store import journal_writer
from monitor.wording import moment

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 30.0
REFUSAL_SHOWS_FOR = timedelta(days=1)
STUCK = "FairmonEvaluationStuck"
TEST = "FairmonTest"
CLOSE_SECONDS = 2
log = logging.getLogger(__name__)


class DeliveryWorker(threading.Thread):
    """Sends one receiver's queue in order, and retries until each notification is through."""

    def __init__(self, receiver: ReceiverClient, outbox: Outbox) -> None:
        # A daemon, so that a receiver that never answers cannot hold up the agent's exit.
        super().__init__(name=f"notify-{receiver.name}", daemon=True)
        self.receiver = receiver
        self.id = outbox.id_of(receiver.destination)
        self.wake = threading.Event()
        self._outbox = outbox
        self._stopping = threading.Event()
        self._through = 0
        """The last place dealt with, so that a disk too full to note it causes no repeats."""
        self._delivered = self._failed = self._dropped = 0
        self._failing_since: datetime | None = None

    def stop(self) -> None:
        self._stopping.set()
        self.wake.set()

    def is_through(self, attempts: int) -> bool:
        """Return whether nothing is left to send, or so many attempts have failed."""
        if self._failing_since:
            return self._failed >= attempts
        repeat_in = self.receiver.repeat_in()
        return not self._outbox.backlog(self.id)[0] and (repeat_in is None or repeat_in > 0)

    def health(self) -> ReceiverHealth:
        waiting, refused_at = self._outbox.backlog(self.id)
        # The next success does not bring back a page that was refused.
        if refused_at and abs(datetime.now(UTC) - refused_at) > REFUSAL_SHOWS_FOR:
            refused_at = None
        since = min(filter(None, (self._failing_since, refused_at)), default=None)
        return ReceiverHealth(
            self.receiver.name, self._delivered, self._failed, self._dropped, waiting, since
        )

    def run(self) -> None:
        backoff = FIRST_RETRY_SECONDS
        while not self._stopping.is_set():
            try:
                self._step()
                backoff = FIRST_RETRY_SECONDS
            except Exception as error:  # Whatever it was, on-call still needs this thread.
                self._note_failure(error)
                asked = error.retry_after if isinstance(error, Undelivered) else 0
                self._stopping.wait(max(backoff, asked))
                backoff = min(2 * backoff, MAX_RETRY_SECONDS)

    def _step(self) -> None:
        repeat_in = self.receiver.repeat_in()
        if queued := self._outbox.first(self.id, self._through):
            self._deliver(*queued)
            self._stopping.wait(self.receiver.pause)
        elif repeat_in is not None and repeat_in <= 0:
            self.receiver.repeat(self._outbox.notified(self.id).values())
            self._note_answer()
        else:
            self._note_answer()
            self.wake.wait(repeat_in)
            self.wake.clear()

    def _deliver(self, place: int, notification: Notification) -> None:
        refused = False
        try:
            self.receiver.send(notification)
            self._delivered += 1
        except Undelivered as error:
            if not error.for_good:
                raise
            refused = True
            self._dropped += 1
            name = notification.message.labels["alertname"]
            log.error(
                "%s refused a notification of %s for good: %s.", self.receiver.name, name, error
            )
        self._through = place
        self._outbox.remove(self.id, place, refused=refused)
        self._note_answer()

    def _note_answer(self) -> None:
        if self._failing_since:
            log.info("%s answers again.", self.receiver.name)
        self._failing_since = None

    def _note_failure(self, error: Exception) -> None:
        if self._stopping.is_set():
            return
        self._failed += 1
        if self._failing_since is None:
            self._failing_since = datetime.now(UTC)
            # Only our own errors are known to hold no URL.
            why = error if isinstance(error, Undelivered | StateError) else type(error).__name__
            log.warning("Cannot notify %s, and will keep trying: %s.", self.receiver.name, why)


class Notifier:
    """Turns each report into notifications, and keeps a worker for each receiver.

    `config_path` goes into the command that each incident's message suggests.
    """

    def __init__(self, config: Config, config_path: Path | None = None) -> None:
        self._outbox = Outbox(config.state_dir)
        self.store = self._outbox.store
        self.agent_id = self._outbox.id_of("agent")[:8]
        self._composer = Composer(config, config_path, agent=self.agent_id)
        self._workers = [DeliveryWorker(receiver, self._outbox) for receiver in receivers(config)]
        self._enrol(self._workers, removed=self.recall_labels().keys() - config.models.keys())
        self._publishing = threading.Lock()
        self._departed: dict[str, list[root.Receiver]] = {}
        """The entries of `notify` that left the config with each removed model. Never stored."""

    def apply_config(self, config: Config, removed: Collection[str] = ()) -> None:
        """Apply another config, once started. `removed` are the models that it has lost.

        A destination that stays keeps its thread, so nothing is sent twice. A destination that
        leaves with a model that it hears of stays in use, or nobody could tell that model's team.
        """
        with self._publishing:
            running = self._composer.config
            gone = [entry for entry in running.notify if entry not in config.notify]
            self._departed = {
                name: [entry for entry in gone if entry.matches(running.models[name].labels)]
                if name in running.models
                else self._departed.get(name, [])
                for name in removed
            }
            departed = (entry for entries in self._departed.values() for entry in entries)
            self._composer = replace(self._composer, config=config)
            before = {worker.receiver.destination: worker for worker in self._workers}
            workers = []
            for receiver in receivers(config.but(notify=(*config.notify, *departed))):
                worker = before.pop(receiver.destination, None)
                worker = worker or DeliveryWorker(receiver, self._outbox)
                worker.receiver = receiver
                workers.append(worker)
            _stop(before.values())
            self._enrol(workers, removed)
            self._workers = workers
            self.start()

    def recall(self) -> Mapping[str, str]:
        """Return the states of the last `publish`, in this process or an earlier one."""
        return self._outbox.states()

    def recall_labels(self) -> dict[str, dict[str, str]]:
        """Return the `labels` of each model that has been published and not deleted."""
        with self.store.transaction() as db:
            return journal_writer.labels(db)

    def compose(self, report: Report) -> list[Message]:
        """Word the open incidents of the models that are in the config."""
        incidents = [i for i in report.incidents if i.model not in report.removed]
        findings = {
            model.name: assess(report, model).findings
            for model in report.models
            if any(incident.model == model.name for incident in incidents)
        }
        composer = replace(self._composer, counts=report.counts)
        return [
            composer.incident(incident, report.evaluated_at, findings.get(incident.model, ()))
            for incident in incidents
        ]

    def publish(self, report: Report, ended: Sequence[Incident], states: Mapping[str, str]) -> None:
        """Store `states` and queue what has changed, together or not at all. It never sends."""
        now, incidents = report.evaluated_at, self.compose(report)
        with self._publishing:
            self._composer = replace(self._composer, removed=report.removed)
            updates = {
                worker.id: self._update(
                    worker,
                    [
                        *_incidents(worker.receiver, incidents),
                        *self._incidents_as_told(worker, report.removed),
                        *self._health_alerts(worker, report.health_alerts),
                    ],
                    ended,
                    now,
                )
                for worker in self._workers
            }
            every = self._composer.config.evaluate_every
            self._record(updates, states, lambda db: journal_writer.write(db, report, ended, every))

    def report_stuck(self, silence: timedelta) -> None:
        """Add the alert that evaluation is stuck to the open alerts, until the next `publish`."""
        now = datetime.now(UTC)
        summary = f"No evaluation has finished since {moment(now - silence)}, so nothing is judged."
        stuck = self._composer.health_alert(HealthAlert(STUCK, "critical", "", "", summary, now))
        with self._publishing:
            updates = {}
            for worker in self._workers:
                if not worker.receiver.hears({}, stuck.severity):
                    continue
                current = {stuck.key: stuck} | self._outbox.notified(worker.id)
                updates[worker.id] = self._update(worker, [*current.values()], (), now)
            self._record(updates, None)

    def start(self) -> None:
        for thread in self._workers:
            if thread.ident is None:
                thread.start()

    def health(self) -> tuple[ReceiverHealth, ...]:
        return tuple(worker.health() for worker in self._workers)

    def flush(self, attempts: int, stop: threading.Event) -> None:
        """Wait until each receiver has been sent all that is due, or has failed so many times."""
        while not all(worker.is_through(attempts) for worker in self._workers):
            if stop.wait(0.05):
                return

    def close(self) -> None:
        """Stop the workers. Undelivered notifications stay queued for the next start."""
        _stop(self._workers)
        self._outbox.store.close()

    def _enrol(self, workers: Sequence[DeliveryWorker], removed: Collection[str]) -> None:
        self._outbox.enrol([worker.id for worker in workers], datetime.now(UTC), removed)

    def _incidents_as_told(self, worker: DeliveryWorker, removed: Collection[str]) -> list[Message]:
        """Return the removed models' incidents, which cannot be worded without their settings."""
        told = self._outbox.notified(worker.id).values() if removed else ()
        return [
            message
            for message in told
            if message.labels["alertname"] == INCIDENT and message.labels["model"] in removed
        ]

    def _health_alerts(
        self, worker: DeliveryWorker, alerts: Sequence[HealthAlert]
    ) -> list[Message]:
        """Return the messages on the agent's health that a worker's receiver should hold."""
        receiver = worker.receiver
        heard = [
            alert
            for alert in alerts
            # A receiver could hear of its own failure only once that is over.
            if (alert.name, alert.part) != (DELIVERY.name, receiver.name)
            and receiver.hears(self._composer.owner(alert), alert.severity)
        ]
        # A broker that is down holds up every stream of every model, which is one page.
        lagging = [
            alert for alert in heard if alert.name == LAGGING.name and receiver.read_by_people
        ]
        messages = [self._composer.health_alert(alert) for alert in heard if alert not in lagging]
        return [*messages, self._composer.together(lagging)] if lagging else messages

    def _update(
        self,
        worker: DeliveryWorker,
        current: list[Message],
        ended: Sequence[Incident],
        now: datetime,
    ) -> Update:
        notified = self._outbox.notified(worker.id)
        return Update(*changes(notified, current, ended, worker.receiver.severities, now))

    def _record(
        self,
        updates: Mapping[str, Update],
        states: Mapping[str, str] | None,
        write_journal: Callable[[Connection], None] = lambda db: None,
    ) -> None:
        self._outbox.record(updates, states, write_journal)
        for worker in self._workers:
            worker.wake.set()


def _stop(workers: Collection[DeliveryWorker]) -> None:
    for worker in workers:
        worker.stop()
    deadline = time.monotonic() + CLOSE_SECONDS
    for worker in workers:
        if worker.is_alive():
            worker.join(max(deadline - time.monotonic(), 0))


def _incidents(receiver: ReceiverClient, messages: list[Message]) -> list[Message]:
    """Return the messages on incidents that a receiver should hold: for people, one per cause."""
    messages = [message for message in messages if receiver.hears(message.owner, message.severity)]
    if not receiver.read_by_people:
        return messages
    # An incident at a severity that it does not take may neither lead its page nor update it.
    taken = [message for message in messages if message.severity in receiver.severities]
    pages = one_per_cause(taken)
    others = one_per_cause([message for message in messages if message not in taken])
    return [
        *pages,
        *(message for message in others if all(message.key != page.key for page in pages)),
    ]


def send_test(config: Config) -> dict[str, str | None]:
    """Send each receiver a test alert at once. Return, by receiver, why that failed or None."""
    now = datetime.now(UTC)
    results: dict[str, str | None] = {}
    for receiver in receivers(config):
        summary = f"This is a test of {receiver.name} from fairmon. Nothing is wrong."
        mildest: Severity = "warning" if "warning" in receiver.severities else "critical"
        message = Composer(config).health_alert(HealthAlert(TEST, mildest, "", "", summary, now))
        try:
            receiver.test(Notification(change="opened", at=now, message=message))
            results[receiver.name] = None
        except Undelivered as error:
            results[receiver.name] = str(error)
    return results
