"""Writing the journal after each evaluation.

Each evaluation's report is compared with the marks that the last one left, and the differences are
written in the transaction that stores the alert states. So a crash neither loses nor repeats one.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from sqlite3 import Connection
from typing import Any

from pydantic import BaseModel

from monitor import wording
from monitor.config.accepted import Acceptance
from monitor.config.checks import Check
from monitor.config.model import Model
from monitor.health import Gap, StreamHealth
from monitor.metrics import METRICS
from monitor.report import Incident, Report
from monitor.store.journal import JournalEntry, Kind, incident_key

MIN_BLIND_SPELL = timedelta(minutes=1)
"""Every start reads its streams for a moment, which is no blind spell."""
HEARTBEAT = timedelta(minutes=5)
"""How exactly the time of an agent's death is known."""
REMOVED = "The model has left the config, so it is not watched."


class JournalMarks(BaseModel, frozen=True):
    """What the journal knows of one model already."""

    seen_at: datetime | None = None
    settings: dict[str, Any] = {}
    incidents: dict[str, tuple[str, list[str], int]] = {}
    """Each open incident's severity, its groups, and how often it has worsened."""
    accepted: dict[str, dict[str, Any]] = {}
    losses: list[str] = []
    blind_since: datetime | None = None
    health_alerts: list[str] = []


def write(db: Connection, report: Report, ended: Sequence[Incident], every: timedelta) -> None:
    """Write an entry for each thing that has changed since the last report, and update the marks.

    Call this within a transaction. `every` is the time between evaluations.
    """
    stored = dict(db.execute("SELECT model, marks FROM journal_marks"))
    settings = {model.name: model.settings for model in report.models}
    names = stored.keys() | settings.keys() | report.failures.keys()
    filed_under = {i.id: i.model if i.model in names else _filed_under(db, i) for i in ended}
    for name in names:
        before = JournalMarks.model_validate_json(stored.get(name, "{}"))
        differences = _Differences(name, settings.get(name), before, report)
        entries = differences.entries(
            [incident for incident in ended if filed_under[incident.id] == name], every
        )
        db.executemany(
            "INSERT INTO journal (model, at, entry) VALUES (?, ?, ?)",
            [(name, entry.at.timestamp(), entry.model_dump_json()) for entry in entries],
        )
        if differences.is_deleted:
            db.execute("DELETE FROM journal_marks WHERE model = ?", [name])
        elif (marks := differences.marks.model_dump_json()) != stored.get(name):
            db.execute("REPLACE INTO journal_marks VALUES (?, ?)", [name, marks])


def _filed_under(db: Connection, incident: Incident) -> str | None:
    """Return the model whose entries tell of an incident: the new name, after a rename."""
    filed = db.execute(
        "SELECT model FROM journal WHERE json_extract(entry, '$.incident.id') = ?", [incident.id]
    ).fetchone()
    return str(filed[0]) if filed else None


def labels(db: Connection) -> dict[str, dict[str, str]]:
    """Return the `labels` that each model had when it was last evaluated."""
    rows = db.execute("SELECT model, marks FROM journal_marks")
    return {
        name: JournalMarks.model_validate_json(marks).settings.get("labels", {})
        for name, marks in rows
    }


class _Differences:
    """Compares one model's part of a report with its marks, and words each difference as an entry.

    Making the entries also brings `marks` up to date. `model` is None while the model fails, and
    once it has left the config.
    """

    def __init__(self, name: str, model: Model | None, marks: JournalMarks, report: Report) -> None:
        self._name, self._model, self._report, self.marks = name, model, report, marks
        self._now = report.evaluated_at
        self._streams = report.streams_of(name)
        self._failure = REMOVED if name in report.removed else report.failures.get(name)
        self.is_deleted = model is None and not self._failure

    def entries(self, ended: Sequence[Incident], every: timedelta) -> list[JournalEntry]:
        """Return the model's new entries, given the incidents that this evaluation ended."""
        ends = [
            self._entry(
                "ended", f"{wording.title(incident)}. {wording.ENDINGS[incident.ending]}", incident
            )
            for incident in ended
            if incident.ending
        ]
        if self.is_deleted:
            return [*ends, self._entry("config", "The model was removed from the config.")]
        return [
            *self._downtime(every),
            *(self._config(self._model) if self._model else ()),
            *(self._acceptances(self._model) if self._model else ()),
            *self._losses(),
            *self._blind_spells(),
            *self._health_alerts(),
            *ends,
            *self._incidents({incident_key(incident) for incident in ended}),
        ]

    def _downtime(self, every: timedelta) -> Iterator[JournalEntry]:
        """Yield the start and the end of a blind spell if nothing was evaluated for a while."""
        last = self.marks.seen_at
        if last and self._now - last > 2 * max(HEARTBEAT, every):
            span = f"from about {wording.moment(last)} to {wording.moment(self._now)}"
            yield self._entry("blind", f"Nothing was evaluated {span}.", at=last)
            yield self._entry("blind_ended", "The agent evaluates again.")
        if not last or abs(self._now - last) >= HEARTBEAT:
            self._mark(seen_at=self._now)

    def _config(self, model: Model) -> Iterator[JournalEntry]:
        """Yield an entry with the model's settings and limits, if they have changed."""
        checks = (*model.checks, *model.warning_checks)
        settings = model.as_json | {"checks": [_as_json(check) for check in checks]}
        if settings == (before := self.marks.settings):
            return
        changed = sorted(
            key for key in {*settings, *before} if settings.get(key) != before.get(key)
        )
        what = f"Changed {', '.join(changed)}." if before else "The journal begins."
        limits = "; ".join(map(_limit_in_words, checks)) or "none"
        yield self._entry("config", f"{what} Limits: {limits}.", details=settings)
        self._mark(settings=settings)

    def _acceptances(self, model: Model) -> Iterator[JournalEntry]:
        """Yield an entry for each acceptance that has ceased or begun to hold."""
        holding = {
            wording.acceptance(gap): _as_json(gap) for gap in model.accepted if self._now < gap.ends
        }
        for words, details in self.marks.accepted.items():
            if words not in holding:
                yield self._entry(
                    "acceptance_ended", f"No longer accepted: {words}", details=details
                )
        for words, details in holding.items():
            if words not in self.marks.accepted:
                yield self._entry("accepted", f"Accepted: {words}", details=details)
        self._mark(accepted=holding)

    def _losses(self) -> Iterator[JournalEntry]:
        """Yield an entry for each new gap in the model's streams."""
        gaps = {
            _loss_key(stream, gap): (stream, gap) for stream in self._streams for gap in stream.gaps
        }
        known = set(self.marks.losses)
        for key, (stream, gap) in gaps.items():
            if key not in known:
                records = f"{gap.records:,}" if gap.records else "An unknown number of"
                since = f" from {wording.moment(gap.start)}" if gap.start else ""
                summary = (
                    f"{records} records of {stream.stream} were lost{since} up to "
                    f"{wording.moment(gap.end)} ({gap.cause.replace('_', ' ')})."
                )
                details = {"stream": stream.stream, "records": gap.records, "cause": gap.cause}
                yield self._entry("loss", summary, details=details)
        if self._streams:
            self._mark(losses=sorted(gaps))

    def _blind_spells(self) -> Iterator[JournalEntry]:
        """Yield an entry when the model fails or falls behind, and when it is judged again."""
        behind = [stream for stream in self._streams if not stream.caught_up]
        failure, blind_since = self._failure, self.marks.blind_since
        since = min((stream.behind_since or self._now for stream in behind), default=self._now)
        if blind_since and not behind and not failure:
            lasted = wording.roughly(self._now - blind_since)
            yield self._entry("blind_ended", f"The model is judged again, after {lasted}.")
            self._mark(blind_since=None)
        elif not blind_since and (failure or self._now - since >= MIN_BLIND_SPELL):
            problem = next((stream.problem for stream in behind if stream.problem), "")
            streams = " and ".join(stream.stream for stream in behind)
            summary = failure or f"The agent is behind on {streams}. {problem}".strip()
            yield self._entry("blind", summary, at=since)
            self._mark(blind_since=since)

    def _health_alerts(self) -> Iterator[JournalEntry]:
        """Yield an entry for each health alert of the model or the agent that ended or began."""
        alerts = {
            f"{alert.name} ({alert.part})" if alert.part else alert.name: alert
            for alert in self._report.health_alerts
            if alert.model in (self._name, "")
        }
        for name in self.marks.health_alerts:
            if name not in alerts:
                yield self._entry("health_alert_ended", f"{name} has ended.")
        for name, alert in alerts.items():
            if name not in self.marks.health_alerts:
                yield self._entry("health_alert", f"{name}: {alert.summary}", at=alert.since)
        self._mark(health_alerts=sorted(alerts))

    def _incidents(self, ended: set[str]) -> Iterator[JournalEntry]:
        """Yield an entry for each open incident that is new, or has changed since the last mark.

        `ended` has the keys of the incidents that just ended. An open one with such a key is new.
        """
        marks = {}
        for incident in self._report.incidents:
            if incident.model != self._name:
                continue
            key, times_worsened = incident_key(incident), len(incident.worsened_at)
            marks[key] = incident.severity, sorted(incident.group_severities), times_worsened
            known = None if key in ended else self.marks.incidents.get(key)
            if known == marks[key]:
                continue
            summary = wording.title(incident)
            if self._model:
                summary = wording.headline(incident, self._model)
            if not known:
                yield self._entry("opened", summary, incident, incident.opened_at)
                continue
            known_severity, _, known_times_worsened = known
            if known_severity != incident.severity:
                yield self._entry("raised", summary, incident)
            elif times_worsened > known_times_worsened:
                yield self._entry("worsened", summary, incident)
            else:
                yield self._entry("changed", summary, incident)
        self._mark(incidents=marks)

    def _entry(
        self,
        kind: Kind,
        summary: str,
        incident: Incident | None = None,
        at: datetime | None = None,
        details: dict[str, Any] | None = None,
    ) -> JournalEntry:
        content = {"kind": kind, "summary": summary, "incident": incident, "details": details or {}}
        return JournalEntry.model_validate({"at": at or self._now, "model": self._name, **content})

    def _mark(self, **marks: object) -> None:
        self.marks = self.marks.model_copy(update=marks)


def _loss_key(stream: StreamHealth, gap: Gap) -> str:
    return f"{stream.stream} {gap.partition} {gap.noticed_at.isoformat()}"


def _as_json(setting: Check | Acceptance) -> dict[str, Any]:
    return setting.model_dump(mode="json", by_alias=True, exclude_none=True)


def _limit_in_words(check: Check) -> str:
    bounds = (
        f"{bound} {limit:g}" for bound, limit in (("min", check.min), ("max", check.max)) if limit
    )
    by = f" by {', '.join(check.attributes)}" if check.attributes else ""
    return f"{METRICS[check.metric].title}{by} {' and '.join(bounds)} ({check.severity})"
