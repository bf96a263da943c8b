"""A model's history: each period's assessment, and each check's trend over the periods."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal, NamedTuple

from monitor import wording
from monitor.config.accepted import Acceptance
from monitor.config.checks import Check, Severity
from monitor.config.model import Model
from monitor.counts import ALL_VERSIONS
from monitor.fairness.assessment import Assessment, assess
from monitor.fairness.ranking import WORST_FIRST, Level, level_rank, worst_level
from monitor.metrics import METRICS
from monitor.present import words
from monitor.present.reports import filing
from monitor.present.reports.omissions import omission_sentence
from monitor.present.reports.past_harms import AS_STATUS, harms_over_time
from monitor.present.reports.trends import Trend
from monitor.present.sections import sections
from monitor.present.steps import SOME_INPUT, NextStep, after_audit
from monitor.present.summary import Statement, Summary, unjudged, warnings
from monitor.report import Incident, ModelReport, Report
from monitor.store.history import Omission
from monitor.store.journal import JournalEntry
from monitor.store.notes import Note

By = Literal["day", "week", "month", "quarter"]


class PeriodReport(NamedTuple):
    name: str
    start: datetime
    end: datetime
    """The end, which is not included. The first and last periods are cut to the days on record."""
    report: ModelReport
    is_incomplete: bool = False
    """Whether the history lacks any of the period's predictions, or may."""
    raised: Mapping[str, Severity] = {}
    """The id of each incident that was open in the period, with its severity then."""

    @property
    def days(self) -> str:
        return f"{self.start:%Y-%m-%d} to {self.end - timedelta(days=1):%Y-%m-%d}"

    @property
    def predictions(self) -> int:
        return int(self.report.counts.totals.recent[0, 0].sum())


@dataclass(frozen=True)
class History:
    name: str
    settings: Model
    by: By
    updated_at: datetime
    periods: tuple[PeriodReport, ...]
    incidents: tuple[Incident, ...]
    journal: tuple[JournalEntry, ...]
    omissions: tuple[Omission, ...] = ()
    raised: Mapping[str, Severity] = field(default_factory=dict)
    """The severity that each of `incidents` reached within the time that was asked for."""
    blind_spells: tuple[tuple[JournalEntry, datetime | None], ...] = ()
    """The journal's entry on each time in which nothing was judged, with its end."""
    since: datetime | None = None
    until: datetime | None = None
    past_acceptances: tuple[tuple[Acceptance, datetime], ...] = ()
    """The ended acceptances that held in the time that was asked for, each with its end."""
    notes: tuple[Note, ...] = ()
    """The notes on `incidents`, and the others from `since` on: a sign-off follows its period."""

    @property
    def checks(self) -> tuple[Check, ...]:
        """The model's checks that applied in any period."""
        applied = {check.metric for period in self.periods for check in period.report.checks}
        return tuple(check for check in self.settings.checks if check.metric in applied)

    @property
    def asked(self) -> str:
        """The days that were asked for, in words."""
        first = f"from {self.since:%Y-%m-%d}" if self.since else ""
        last = (
            f"up to and including {self.until - timedelta(days=1):%Y-%m-%d}" if self.until else ""
        )
        return " ".join(filter(None, (first, last))) or "all days on record"

    @property
    def stale(self) -> list[str]:
        """A sentence on the incidents that are newer than the sums, if there are any."""
        newer = [
            incident.id
            for incident in self.incidents
            if not incident.resolved_at and incident.opened_at > self.updated_at
        ]
        as_of = f"The sums are those of {wording.moment(self.updated_at)}"
        return [f"{as_of}, before {wording.first_few(newer)} opened."] if newer else []

    @property
    def unseen(self) -> list[str]:
        """Sentences on when the agent could not see: omissions and blind spells."""
        blind = [
            f"Blind from {wording.moment(entry.at)} "
            f"{f'to {wording.moment(end)}' if end else 'until now'}, so no alert could open. "
            f"{entry.summary}"
            for entry, end in self.blind_spells
        ]
        return [*map(omission_sentence, self.omissions), *blind]

    @cached_property
    def episodes(self) -> list[filing.Episode]:
        return filing.episodes(self.incidents, self.notes)

    @property
    def accepted_gaps(self) -> list[str]:
        return filing.accepted_gaps(self.settings, self.past_acceptances, self.since)

    def notes_on(self, incident_id: str | None) -> list[Note]:
        """Return the notes on an incident, or for None those on the model as a whole."""
        return [note for note in self.notes if note.incident_id == incident_id]

    @cached_property
    def assessments(self) -> list[Assessment]:
        return [assess(self.report_of(period.report)) for period in self.periods]

    @cached_property
    def levels(self) -> list[Level]:
        """Each period's status: that of its sums, or of an incident in it if that is worse."""
        return [
            _with_incidents([assessment.status], period.raised)
            for period, assessment in zip(self.periods, self.assessments, strict=True)
        ]

    @property
    def status(self) -> Level:
        """The status of the worst period or incident."""
        return _with_incidents(self.levels, self.raised)

    @property
    def tally(self) -> str:
        """Say what was asked for, and how many periods have each status."""
        still_open = sum(not incident.resolved_at for incident in self.incidents)
        incidents = words.count(len(self.incidents), "incident")
        incidents += f", {still_open:,} still open" * bool(still_open)
        if self.blind_spells:
            incidents += f". {words.count(len(self.blind_spells), 'blind spell')}"
        if not self.periods:
            return f"Asked for: {self.asked}. No prediction is on record for it. {incidents}."
        whole = self.periods[0]._replace(end=self.periods[-1].end)
        levels = Counter(self.levels)
        tallies = (
            f"{levels[level]} {words.LEVELS[level].lower()}"
            for level in WORST_FIRST
            if levels[level]
        )
        incomplete = [period.name for period in self.periods if period.is_incomplete]
        return (
            f"Asked for: {self.asked}. On record: {whole.days}. "
            f"By {self.by}: {', '.join(tallies)}. {incidents}."
            + (f" Incomplete: {wording.first_few(incomplete)}." if incomplete else "")
        )

    @cached_property
    def summary(self) -> Summary:
        """Every harm of any period or incident, told by its worst period."""
        names = [period.name for period in self.periods]
        assessed = dict(zip(names, self.assessments, strict=True))
        harms = [*harms_over_time(self.settings, assessed, self.incidents, self.by)]
        gaps = [told for finding, told in harms if not finding.is_accepted]
        accepted = [told for finding, told in harms if finding.is_accepted]
        but = ", except for accepted gaps" * bool(accepted)
        if gaps:
            headline = gaps.pop(0)
        elif self.status == "ok":
            within = f"Every {words.LARGE_GROUP} is within the limits in every {self.by}{but}."
            headline = Statement("ok", within)
        elif self.periods:
            unsure = f"No group is shown to be past a limit{but}, but not all could be judged."
            headline = Statement("unknown", unsure)
        else:
            headline = Statement("unknown", "No prediction is on record for this time.")
        cautions = [
            f"In {period.name}: {warning}"
            for period, assessment in zip(self.periods, self.assessments, strict=True)
            for warning in warnings(period.report, assessment)
        ]
        # The latest warning stands on top, and `unjudged` has them all.
        return Summary(self.status, headline, (*cautions[-1:],), (*gaps, *accepted), (), ())

    @cached_property
    def trends(self) -> list[Trend]:
        """The trend of each check on each attribute, the worst first."""
        trends: dict[tuple[str, str, str, str | None], Trend] = {}
        for index, period in enumerate(self.periods):
            window = period.report.counts.windows[0].name
            checks = sections(period.report, ALL_VERSIONS, window, brief=True, with_groups=False)
            for section in checks:
                for checked in section.checks:
                    cut = section.cut if METRICS[checked.check.metric].needs_decisions else None
                    place = checked.check.metric, section.attribute, section.segment, cut
                    if place not in trends:
                        trends[place] = self._empty_trend(checked.check, *place[1:])
                    trends[place].periods[index] = checked
                    trends[place].is_abridged |= bool(section.abridged_values)
            for row in self.assessments[index].rows:
                trend = trends.get((row.metric, row.attribute, row.factor, row.cut))
                if trend and row.version != ALL_VERSIONS and row.is_past_limit:
                    trend.versions[index].append(row)
        return sorted(trends.values(), key=lambda trend: level_rank(trend.level))

    def _empty_trend(self, check: Check, attribute: str, segment: str, cut: str | None) -> Trend:
        incidents = [
            incident
            for incident in self.incidents
            if (incident.metric, incident.attribute) == (check.metric, attribute)
            if not segment or incident.segments
            if not cut or not incident.cuts or cut in incident.cuts
        ]
        periods, at_cut = self.periods, wording.at_cut(cut, self.settings)
        return Trend(
            check,
            attribute,
            [None for _ in periods],
            [[] for _ in periods],
            incidents,
            segment,
            at_cut,
        )

    @cached_property
    def unjudged(self) -> dict[str, list[str]]:
        """Each sentence on what could not be judged, with the periods that it holds for."""
        periods_by_line: dict[str, list[str]] = {}
        for period, assessment in zip(self.periods, self.assessments, strict=True):
            for line in (*warnings(period.report, assessment), *unjudged(assessment)):
                periods_by_line.setdefault(line, []).append(period.name)
        return periods_by_line

    @property
    def steps(self) -> list[NextStep]:
        """The steps to take about the latest period in breach."""
        judged = zip(self.periods, self.assessments, strict=True)
        breached = [period for period, assessment in judged if assessment.status == "breach"]
        if not breached and self.incidents:
            return [NextStep("Add a `fairmon note` to each incident, and file this report.")]
        if not breached:
            return [
                NextStep("File this report, with an answer to anything that could not be judged.")
            ]
        last = breached[-1]
        period = {"--from": [f"{last.start:%Y-%m-%d}"], "--to": [f"{last.end:%Y-%m-%d}"]}
        options = {**SOME_INPUT, "--model": [self.name], **period}
        why = (
            f"The last breach was in {last.name}. To explain it, you need that period's events. "
            "Give them as FILE, or leave FILE out if the model's streams still hold them."
        )
        return [NextStep(why), *after_audit(self.report_of(last.report), options)]

    def report_of(self, *models: ModelReport) -> Report:
        return Report(self.updated_at, models, ())


def _with_incidents(levels: Iterable[Level], raised: Mapping[str, Severity]) -> Level:
    return worst_level([*levels, *(AS_STATUS[severity] for severity in raised.values())])
