"""The immutable result of one evaluation, which every output is drawn from.

A model can have half a million rows, so each output asks `Rows` for those that it shows. Nothing
changes a row. Rows are not frozen only because a frozen dataclass takes four times as long to make.
"""

import base64
import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from operator import not_
from typing import Annotated, Literal, NamedTuple, Protocol

from pydantic import AfterValidator, Field

from monitor.config.accepted import Acceptance
from monitor.config.checks import Check, Severity
from monitor.config.model import Model
from monitor.counts import ALL_VERSIONS, Counts, Slice
from monitor.health import EventCounts, Health, StreamHealth

Status = Literal["ok", "suspect", "breach", "unknown"]
Reason = Literal[
    "too_few",
    "no_trials",
    "catching_up",
    "selective_outcomes",
    "outcomes_incomplete",
    "predictions_incomplete",
    "batch_running",
    "overlapping_versions",
    "inconclusive",
    "uneven_outcomes",
    "little_overlap",
    "no_baseline",
    "not_above_zero",
]
Estimates = Mapping[str, float | None]
SegmentName = Annotated[str, Field(exclude=True)]
"""The name in the config of a row's segment, or "". It is neither published nor stored."""
CutName = Annotated[str | None, Field(exclude_if=not_)]
"""The cut at which a row is judged. It is None with one boundary, and where no decision counts."""
Ending = Literal["recovered", "unproven", "no_data", "retired", "unchecked", "accepted"]


@dataclass(slots=True, unsafe_hash=True)
class GroupRow:
    """One group's counts and rates, in one slice and window."""

    model: str
    version: str
    window: str
    attribute: str
    group: str
    predictions: int
    favourable: int
    matured: int
    """Predictions in the window moved back by `delay`, less those whose outcomes may be lost."""
    outcomes: int
    tp: int
    fp: int
    fn: int
    tn: int
    rates: Mapping[str, float | None]
    """Every name in `PUBLISHED_RATES`, and the model's `MEANS`; None where it is undefined."""
    segment: str | None = None
    """A label such as `product=auto`, or None for the pool and the versions."""
    factor: SegmentName = ""
    undecided: int | None = 0
    """The predictions without a usable decision, which are in no other count.

    It is None for a model that Flink counts, and for groups that are only probable.
    """
    cut: CutName = None


@dataclass(slots=True, unsafe_hash=True)
class DisparityRow:
    """One group compared with its reference by one metric, in one slice and window."""

    model: str
    version: str
    window: str
    attribute: str
    group: str
    metric: str
    reference: str | None
    """A group's name, or `rest`; None where no group can be the reference."""
    value: float | None
    lower: float | None
    upper: float | None
    """The interval's upper end. It is None too where a ratio's interval has no such end."""
    status: Status | None
    """The verdict, or None where nothing is checked and in the reference's own row."""
    reason: Reason | None
    rate: str
    """The rate compared: of a metric's two, the worse."""
    hits: int
    trials: int
    reference_hits: int
    reference_trials: int
    p_value: float | None = None
    """An audit's two-sided p-value for no difference, not corrected for other comparisons."""
    estimates: Annotated[Estimates | None, Field(exclude_if=not_)] = field(default=None, hash=False)
    """The rates or means, where the counts do not give them.

    The keys are `estimate`, `reference_estimate` and, for probable groups, `weighted_value`.
    """
    cases_to_settle: Annotated[float | None, Field(exclude=True)] = None
    """About how many trials would show an inconclusive estimate past a limit to be a real gap.

    The number is neither published nor stored.
    """
    acceptance: Annotated[Acceptance | None, Field(exclude=True)] = None
    """The loosest acceptance in force, unless the gap has outgrown it. It is not stored."""
    segment: str | None = None
    """`product=auto` or `(adjusted for product)`; None for the pool."""
    factor: SegmentName = ""
    cut: CutName = None

    @property
    def is_adjusted(self) -> bool:
        return bool(self.factor) and self.segment == Slice(segment=self.factor).segment_label

    @property
    def judged(self) -> bool:
        """Whether the row was tested against its limit, even if the evidence settles nothing."""
        return self.status not in (None, "unknown") or self.reason == "inconclusive"

    @property
    def standing(self) -> Status | None:
        """What the row counts as in its model's status, where an accepted gap is `ok`."""
        return "ok" if self.acceptance and self.judged else self.status

    @property
    def is_past_limit(self) -> bool:
        """Whether the row's estimate is past a limit, and its gap is more than chance."""
        return self.status in ("breach", "suspect")


@dataclass(frozen=True, slots=True)
class ScoringRow:
    """A group's scoring rate and impact ratio, as New York City's Local Law 144 defines them."""

    model: str
    attribute: str
    group: str
    scored: int
    above_median: int
    """Scores on the favourable side of their version's median; one on it is not."""
    scoring_rate: float
    impact_ratio: float | None
    """The rate over the highest among groups with at least 2%; None for smaller groups."""
    version: str = ALL_VERSIONS
    median: float | None = None
    """The median score, or None for a pool of versions with different medians."""
    segment_label: Annotated[str | None, Field(exclude=True)] = None
    """A label such as `product=auto`. Only the tables of Local Law 144 have and publish one."""


def _with_factor(stored: DisparityRow) -> DisparityRow:
    """Restore the name of a stored row's segment, of which only the label is stored."""
    name, is_value, _ = (stored.segment or "").partition("=")
    name = name if is_value else name.removeprefix("(adjusted for ").removesuffix(")")
    return replace(stored, factor=name)


@dataclass(frozen=True, slots=True)
class Incident:
    """One model, check and attribute that on-call is told about."""

    model: str
    metric: str
    attribute: str
    groups: tuple[str, ...]
    versions: tuple[str, ...]
    severity: Severity
    opened_at: datetime
    """The time at which the incident opened, or rose to `critical`."""
    group_severities: Mapping[str, Severity]
    """The groups whose alerts are open now."""
    evidence: tuple[Annotated[DisparityRow, AfterValidator(_with_factor)], ...]
    """Each group's row that last proved the disparity most strongly, the strongest first."""
    resolved_at: datetime | None = None
    ending: Ending | None = None
    worsened_at: tuple[datetime, ...] = ()
    """The times at which the gap was proven to have grown, and was notified again."""
    cause: str = ""
    """An id shared by a model's incidents that are one page. Empty in a state of format 1."""
    worsening: str = ""
    """The hour at which the cause last worsened, if this incident did too. A new hour pages."""
    new_groups: tuple[str, ...] = ()
    new_versions: tuple[str, ...] = ()
    """The groups and versions that made the last such notice. Without any, a known gap grew."""
    segments: tuple[str, ...] = ()
    """The segments in which the disparity showed."""
    cuts: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()
    """The cuts at which it showed, if the model has several."""
    id: str = ""
    """The name by which people refer to the incident, such as `inc-k3xq7a`.

    It is derived when the incident opens, or is read from a state that has none. From then on it
    is stored, so it outlasts a rise to `critical` and a new name for the model.
    """

    def __post_init__(self) -> None:
        if not self.id:
            opening = self.model, self.metric, self.attribute, self.opened_at.timestamp()
            digest = base64.b32encode(hashlib.sha256(ascii(opening).encode()).digest())
            object.__setattr__(self, "id", f"inc-{digest[:6].decode().lower()}")


@dataclass(frozen=True, slots=True)
class HealthAlert:
    """Something that keeps the agent itself from measuring or paging."""

    name: str
    """The alert's name in the Prometheus rules and the runbook, such as `FairmonLagging`."""
    severity: Severity
    model: str
    """The model concerned, or empty where the alert concerns the whole agent."""
    part: str
    """The stream, attribute, check or receiver concerned, or empty."""
    summary: str
    since: datetime


class Selection(NamedTuple):
    """Some of a model's rows. A field that is None selects all."""

    slices: Callable[[Slice], bool] | None = None
    windows: Collection[str] | None = None
    checks: Collection[tuple[str, str]] | None = None
    """The metric and attribute of the disparities."""
    statuses: Collection[Status] | None = None
    without_tiny_groups: bool = False
    """Whether to leave out, in a segment's values, the groups with under 2% of the model's
    predictions that have no status or too few cases. They are many rows, and decide nothing."""
    unchecked_intervals: bool = True
    """Whether the metrics without a check get intervals and p-values, which cost the most."""


EVERY_ROW = Selection()
OF_VERSIONS = Selection(slices=lambda part: not part.segment)
OF_SEGMENTS = Selection(slices=lambda part: bool(part.segment))


class Rows(Protocol):
    """Builds one model's rows when they are asked for, on any thread.

    The rows of the pool and the versions come before those of the segments.
    """

    def groups(self, selection: Selection = EVERY_ROW) -> Iterator[GroupRow]: ...
    def disparities(self, selection: Selection = EVERY_ROW) -> Iterator[DisparityRow]: ...
    def without_passes(self, window: str) -> "Rows":
        """Return the same rows, with `unknown` for each `ok` of a window that lacks predictions."""


@dataclass(frozen=True, eq=False)
class ModelReport:
    name: str
    settings: Model
    counts: Counts
    rows: Rows
    retired: frozenset[str] = frozenset()
    """Versions that stay in the report, but neither page nor export series."""
    stopped: frozenset[str] = frozenset()
    """Versions that no longer serve. They retire after `retire_after`."""
    covered: Mapping[str, float] = field(default_factory=dict)
    """The share of each window's length that has passed since the first prediction on record."""
    comparisons: int | None = None
    """The number of comparisons that share an audit's chance of a false finding."""
    dormant: frozenset[tuple[str, str]] = frozenset()
    """The metric and attribute of each default check that the counts do not call for now."""
    judged_checks: frozenset[tuple[str, str]] = frozenset()
    """The metric and attribute of each check that can judge a group in a serving version."""

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The model's checks that apply now, each with the attributes on which it does."""
        checks = []
        for check in self.settings.checks:
            covered = [*filter(check.covers, self.settings.parts)]
            awake = tuple(name for name in covered if (check.metric, name) not in self.dormant)
            if awake:
                checks.append(check if len(awake) == len(covered) else check.but(attributes=awake))
        return tuple(checks)

    @cached_property
    def groups(self) -> tuple[GroupRow, ...]:
        """Every row of the pool and the versions."""
        return tuple(self.rows.groups(OF_VERSIONS))

    @cached_property
    def disparities(self) -> tuple[DisparityRow, ...]:
        """Every row of the pool and the versions."""
        return tuple(self.rows.disparities(OF_VERSIONS))

    @cached_property
    def segment_groups(self) -> tuple[GroupRow, ...]:
        return tuple(self.rows.groups(OF_SEGMENTS))

    @cached_property
    def segment_disparities(self) -> tuple[DisparityRow, ...]:
        """Every row within a segment or adjusted for one, over all versions."""
        return tuple(self.rows.disparities(OF_SEGMENTS))

    @property
    def all_groups(self) -> tuple[GroupRow, ...]:
        return self.groups + self.segment_groups

    @property
    def all_disparities(self) -> tuple[DisparityRow, ...]:
        return self.disparities + self.segment_disparities

    @cached_property
    def checked(self) -> frozenset[tuple[str, str]]:
        """The metric and attribute of each check that applies now."""
        return frozenset(
            (check.metric, attribute)
            for check in self.checks
            for attribute in filter(check.covers, self.settings.parts)
        )

    def checked_in(self, window: str) -> Sequence[DisparityRow]:
        """Return the checks' rows in one window, which are all that a status rests on."""
        if window not in self._checked_by_window:
            selection = Selection(windows=[window], checks=self.checked, without_tiny_groups=True)
            self._checked_by_window[window] = tuple(self.rows.disparities(selection))
        return self._checked_by_window[window]

    @cached_property
    def _checked_by_window(self) -> dict[str, Sequence[DisparityRow]]:
        return {}

    @property
    def design_effects(self) -> dict[str, float]:
        """Each attribute's predictions per independent trial, in the pool's longest window."""
        return {
            attribute: effect
            for attribute, counts in self.counts.attributes.items()
            if (effect := counts.mean_design_effect())
        }


@dataclass(frozen=True, slots=True)
class Report:
    evaluated_at: datetime
    models: tuple[ModelReport, ...]
    events: tuple[EventCounts, ...]
    incidents: tuple[Incident, ...] = ()
    """The agent's open incidents, or all those that a replay raised."""
    health_alerts: tuple[HealthAlert, ...] = ()
    health: Health | None = None
    """The agent's health, or None for a finite history."""
    period: tuple[datetime, datetime] | None = None
    """The times of a finite history's first and last prediction, if it has times."""
    notes: tuple[str, ...] = ()
    """Sentences on how the input was read: its name, the sides taken, a replay's step."""
    scoring: tuple[ScoringRow, ...] = ()
    """The scoring rates, in an audit of a model with a score."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """The agent's models that an error keeps out of `models`, each with the cause in words."""
    removed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The models that have left the config but keep their state, each with its last `labels`."""

    @property
    def is_live(self) -> bool:
        """Whether the agent made this report, and not a command that read a finite history."""
        return self.health is not None

    @property
    def counts(self) -> dict[str, Counts]:
        return {model.name: model.counts for model in self.models}

    def streams_of(self, model: str) -> Sequence[StreamHealth]:
        return self.health.by_model.get(model, ()) if self.health else ()
