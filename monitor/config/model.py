"""One monitored model: its streams, attributes, windows and checks, and how they must fit."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from monitor.config.accepted import Acceptance, AcceptedGroup
from monitor.config.attributes import MISSING, Attribute, Segment
from monitor.config.baselines import DEFAULT_BASELINE_LENGTH, Baseline
from monitor.config.checks import Check, Limits, split_by_severity
from monitor.config.faults import shown_name
from monitor.config.levels import is_same_cut
from monitor.config.limits import MAX_ITEMS
from monitor.config.needs import amount_checks, missing_setting
from monitor.config.sides import Result, Side
from monitor.config.streams import Outcomes, People, Predictions, Stream, StreamName, Topic
from monitor.config.values import (
    DAY,
    MINUTE,
    LabelName,
    Name,
    PositiveDuration,
    Settings,
    Several,
    Window,
    WindowSetting,
    minutes,
    parse_window,
    shorthand_for_field,
)
from monitor.metrics import METRICS, UNDECIDED_RATIO, Rate

UNDO_WITHIN = 7 * DAY
"""How long a change of config can be undone without consent to a loss. Kafka keeps a topic for a
week by default, so what an undone addition had stored can usually be read again."""
WINDOWS = tuple(map(parse_window, ["5m", "15m", "1h", "3h", "8h", "24h", "3d", "7d", "30d"]))
MAX_RETENTION = 36_500 * DAY
STAND_IN = "adverse_outcome_ratio"
"""A default check that applies only where selective outcomes leave the error rates unknown."""
LONG_WINDOWS = (parse_window("90d"), parse_window("365d"))
"""A model with the default windows has these too, while it is slow."""
DEFAULT_EXPORT_WINDOWS = ("1h", "24h", "7d", "30d")
AttributeSetting = Annotated[
    Attribute, BeforeValidator(shorthand_for_field, Attribute | str | list[str])
]

SegmentSetting = Annotated[Segment, BeforeValidator(shorthand_for_field, Segment | str | list[str])]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(shown_name, names))


class Flink(Settings):
    topic: Topic
    """The Kafka topic to which the Flink job writes this model's counts."""


class Model(Settings):
    predictions: Predictions
    """Where the model's predictions are, and how to read them."""
    outcomes: Outcomes | None = None
    """Where the outcomes are, which say what really happened after each decision. Without outcomes,
    only the decisions are measured."""
    people: People | None = None
    """Where the protected attributes are, if they are kept apart from the predictions."""
    positive: Side = "favourable"
    """Which side counts as positive in true and false positives. Use `unfavourable` for a model
    that flags a risk."""
    attributes: Annotated[dict[Name, AttributeSetting], Field(min_length=1, max_length=MAX_ITEMS)]
    """The protected attributes whose groups are compared, each under a name that you choose. `sex:
    applicant.sex` is short for `sex: {field: applicant.sex}`."""
    intersections: tuple[Annotated[tuple[Name, ...], Field(min_length=2)], ...] = Field(
        (), max_length=MAX_ITEMS
    )
    """Combinations of attributes whose groups are compared too. `[[race, sex]]` adds the attribute
    `race*sex`, with groups such as `black*female`."""
    segments: dict[Name, SegmentSetting] = Field({}, max_length=MAX_ITEMS)
    """Factors that are not protected, such as a product or a region. The groups are also compared
    within each value of a segment."""
    labels: dict[LabelName, Name] = {}
    """Says who owns the model, such as `{team: cards}`. The labels are put on the model's alerts,
    and a receiver's `match` selects by them."""
    given_windows: Several[WindowSetting] | None = Field(
        None, alias="windows", min_length=1, max_length=MAX_ITEMS
    )
    """The lengths of the sliding windows in which the checks are judged, in whole minutes. By
    default they are 5m, 15m, 1h, 3h, 8h, 24h, 3d, 7d and 30d. A model with little traffic also
    gets 90d and 365d, unless it sets `windows` or `cadence`."""
    given_export_windows: Several[WindowSetting] | None = Field(None, alias="export_windows")
    """The windows whose counts and rates are exported as gauges. By default they are 1h, 24h, 7d
    and 30d. If the model sets `windows` or a `cadence`, the default is all its windows. A check's
    status is always exported for every window."""
    given_checks: tuple[Check, ...] | None = Field(None, alias="checks", max_length=MAX_ITEMS)
    """The limits that the model is held to. Your list replaces the default checks. One default
    stays and pages unless you list it yourself: `undecided_ratio`. `checks: []` turns every check
    off, that one too."""
    given_accepted: tuple[AcceptedGroup, ...] = Field((), alias="accepted")
    """Known gaps that someone has answered for. An accepted gap opens no incident and fails no
    audit, unless it gets worse."""
    sample: Annotated[float, Field(ge=1e-6, le=1)] = 1
    """The share of ids that is counted, for a model with more traffic than one machine can hold.
    Every stream keeps the same ids."""
    flink: Flink | None = None
    """Lets a Flink job do the counting, for a model with more traffic than one machine can hold."""
    given_retire_after: PositiveDuration | None = Field(None, alias="retire_after")
    """A version is retired once it has made no prediction for this long while another version
    serves. By default that is `24h`, or one and a half times the `cadence`."""
    min_group_size: Annotated[int, Field(ge=1, le=10**9)] = 30
    """How many cases a group and its reference each need before they are compared. The agent also
    names only the groups and versions that have so many predictions in its ledger, which reaches
    back about a month by default. It counts a smaller group in `(other)`."""
    false_page_every: PositiveDuration = 365 * DAY
    """The budget for false pages: a fair model should page by chance at most once in this time. A
    longer time makes real gaps page a little later."""
    repeats: Annotated[float, Field(ge=1, le=10**9)] = 1
    """How many times one decision is typically repeated under new ids, for a model without a
    `subject`. Repeats do not count as new evidence. By default the number is estimated from the
    counts."""

    @cached_property
    def streams(self) -> dict[StreamName, Stream]:
        """The streams that are configured, by name."""
        streams: dict[StreamName, Stream | None] = {
            "predictions": self.predictions,
            "outcomes": self.outcomes,
            "people": self.people,
        }
        return {name: stream for name, stream in streams.items() if stream}

    @cached_property
    def factors(self) -> dict[str, Attribute]:
        """The attributes and the segments, which are read and stored alike."""
        return {**self.attributes, **self.segments}

    @cached_property
    def parts(self) -> dict[str, tuple[str, ...]]:
        """Every attribute and intersection, with the attributes that it is made of."""
        singles = [(name,) for name in self.attributes]
        return {"*".join(parts): parts for parts in (*singles, *self.intersections)}

    @cached_property
    def cuts(self) -> tuple[str, ...]:
        """The cuts at which decisions are judged, from the hardest to pass. Two sides have none."""
        return self.predictions.cuts

    @property
    def has_levels(self) -> bool:
        """Whether the decision has `levels`, so that a later event moves a person on."""
        return bool(self.predictions.decision and self.predictions.decision.levels)

    def cut_named(self, given: str) -> str | None:
        """Return the cut that a user means, however they spell it, or None if there is none."""
        return next((cut for cut in self.cuts if is_same_cut(cut, given)), None)

    def at_cut(self, cut: str | None) -> Self:
        """Return the two-sided model whose one boundary is this cut, or for None this model."""
        if not cut:
            return self
        accepted = tuple(
            entry.but(cut=None)
            for entry in self.given_accepted
            if not entry.cut or is_same_cut(entry.cut, cut)
        )
        return self.but(predictions=self.predictions.at_cut(cut), given_accepted=accepted)

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        """The windows, shortest first. By default they follow the `cadence`, if there is one."""
        if self.given_windows:
            return tuple(sorted(self.given_windows, key=lambda window: window.length))
        if cadence := self.predictions.cadence:
            # The shortest holds the last batch alone, so that no good batch hides a bad one.
            lengths = {max(minutes(cadence * batches), 1) for batches in (0.5, 1.5, 4.5)}
            return tuple(parse_window(length * MINUTE) for length in sorted(lengths))
        return WINDOWS

    @property
    def long_windows(self) -> tuple[Window, ...]:
        """The windows that are added while the model has few predictions, if it may have any."""
        return () if self.given_windows or self.predictions.cadence else LONG_WINDOWS

    def window(self, name: str) -> Window | None:
        """Return the window that a row names, unless the config has ceased to have it."""
        return next((w for w in (*self.windows, *self.long_windows) if w.name == name), None)

    @cached_property
    def export_windows(self) -> tuple[str, ...]:
        """The names of the windows whose counts and rates are exported as gauges."""
        if self.given_export_windows is not None:
            lengths = {window.length for window in self.given_export_windows}
            return tuple(window.name for window in self.windows if window.length in lengths)
        return (
            DEFAULT_EXPORT_WINDOWS
            if self.windows == WINDOWS
            else tuple(w.name for w in self.windows)
        )

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The checks that set statuses: those configured, or the defaults that the data allows."""
        if self.given_checks == ():
            return ()
        # A chosen reference may itself be the group that is treated worse.
        has_chosen_reference = any(
            attribute.reference != "best" for attribute in self.attributes.values()
        )
        limits = {"min": 0.8, "max": 1.25 if has_chosen_reference else None}
        harm_limits = {"min": 0.5 if has_chosen_reference else None, "max": 2}
        undecided = self._undecided_checks(harm_limits)
        if self.given_checks:
            return split_by_severity(self.given_checks, tuple(self.parts))[0] + undecided
        defaults: tuple[Check, ...] = (
            Check.model_validate({"metric": "disparate_impact", **limits}),
            Check.model_validate({"metric": "adverse_ratio", **harm_limits}),
            Check.model_validate({"metric": "equalized_odds", "max": 0.1}),
            Check.model_validate({"metric": "adverse_error_ratio", **harm_limits}),
            Check.model_validate({"metric": STAND_IN, "severity": "warning", **harm_limits}),
        )
        amounts = amount_checks(self.predictions, self.outcomes, both_bounds=has_chosen_reference)
        if of_known_groups := tuple(name for name in self.parts if not self.is_probable(name)):
            covered = None if len(of_known_groups) == len(self.parts) else of_known_groups
            defaults += tuple(check.but(attributes=covered) for check in amounts)
        usable = (check for check in defaults if all(map(self.has, METRICS[check.metric].rates)))
        return (*usable, *undecided)

    def _undecided_checks(self, limits: Mapping[str, float | None]) -> tuple[Check, ...]:
        """Return the default check on undecided predictions, unless the model's own name it.

        It stands beside any other checks, since none of them sees people who get no decision.
        """
        counted = tuple(filter(self.counts_undecided, self.parts))
        if not counted or any(c.metric == UNDECIDED_RATIO.name for c in self.given_checks or ()):
            return ()
        check = Check.model_validate({"metric": UNDECIDED_RATIO.name, **limits})
        return (check if len(counted) == len(self.parts) else check.but(attributes=counted),)

    def counts_undecided(self, attribute: str) -> bool:
        """Return whether the predictions without a usable decision are counted by these groups."""
        return not (self.flink or self.is_probable(attribute))

    def has(self, rate: Rate) -> bool:
        """Whether the model has all that the rate needs."""
        return not missing_setting(rate, self.predictions, self.outcomes)

    def is_probable(self, attribute: str) -> bool:
        """Return whether an attribute, or a part of an intersection, is given as probabilities."""
        return any(self.attributes[part].probabilities for part in self.parts[attribute])

    def lowest_is_best(self, rate: Rate) -> bool:
        """Return whether the best-treated group is the one with the lowest value of this rate."""
        amount = self.predictions.amount
        return rate.lowest_is_best(self.positive, amount.favourable if amount else "high")

    @property
    def result(self) -> Result | None:
        return self.outcomes.result if self.outcomes else None

    @cached_property
    def warning_checks(self) -> tuple[Check, ...]:
        """Stricter limits that warn ahead of one of `checks`."""
        return split_by_severity(self.given_checks or (), tuple(self.parts))[1]

    @cached_property
    def as_json(self) -> dict[str, Any]:
        """The settings that differ from their defaults, under the names that a config gives."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    @property
    def delay(self) -> timedelta:
        return (self.outcomes and self.outcomes.delay) or timedelta(0)

    @property
    def declares_repeats(self) -> bool:
        """Whether the design effect is given by the `repeats` setting."""
        return not self.predictions.subject and "repeats" in self.model_fields_set

    @property
    def estimates_repeats(self) -> bool:
        """Whether the design effect is estimated, for lack of any setting that tells it."""
        return not (self.predictions.subject or self.declares_repeats or self.predictions.cadence)

    @property
    def repeats_every_batch(self) -> bool:
        """Whether each batch is taken to score the same people, since no setting says otherwise."""
        is_told = self.predictions.subject or self.declares_repeats
        return bool(self.predictions.cadence) and not is_told

    @property
    def retention(self) -> timedelta:
        """How long a prediction is kept: a day more than any window or baseline reaches back."""
        longest = self.windows[-1].length
        baseline_reaches = (
            longest + baseline.length if baseline.length else DEFAULT_BASELINE_LENGTH
            for baseline in self.baselines
            if not baseline.span
        )
        return max([self.delay + longest, *baseline_reaches]) + DAY

    @cached_property
    def baselines(self) -> tuple[Baseline, ...]:
        """The distinct baselines of the checks, in the order in which they are counted."""
        return tuple(dict.fromkeys(check.baseline for check in self.checks if check.baseline))

    def baseline_slots(self, windows: int) -> dict[Baseline, slice]:
        """Return each baseline's place among the counted ones.

        A sliding baseline is counted once for each window, and any other once.
        """
        ends = [0, *accumulate(windows if baseline.length else 1 for baseline in self.baselines)]
        return dict(zip(self.baselines, starmap(slice, pairwise(ends)), strict=True))

    @property
    def retire_after(self) -> timedelta:
        cadence = self.predictions.cadence
        return self.given_retire_after or (1.5 * cadence if cadence else DAY)

    @property
    def sample_below(self) -> str | None:
        """An id is kept if the first eight hex digits of its MD5 sort below this."""
        return f"{int(self.sample * 2**32):08x}" if self.sample < 1 else None

    def stale_after(self, stream: StreamName) -> timedelta:
        """Return how long a stream may be silent before that is a fault."""
        cadence = self.predictions.cadence
        return self.streams[stream].stale_after or (1.5 * cadence if cadence else 2 * DAY)

    def reference(self, attribute: str) -> str:
        """Return `best`, `rest` or a group's name. An intersection's reference is `best`."""
        return self.attributes[attribute].reference if attribute in self.attributes else "best"

    def check(self, metric: str, attribute: str) -> Check | None:
        """Return the check that sets the status of a metric on an attribute, if there is one."""
        for check in self.checks:
            if check.metric == metric and check.covers(attribute):
                return check
        return None

    def warning_check(self, metric: str, attribute: str) -> Check | None:
        """Return the stricter check that warns ahead of `check(metric, attribute)`, if any."""
        ahead = self.warning_checks
        return next((c for c in ahead if c.metric == metric and c.covers(attribute)), None)

    @property
    def is_explainable(self) -> bool:
        """Whether `explain` applies, which needs single decisions about known groups."""
        probable = any(attribute.probabilities for attribute in self.attributes.values())
        summed = {"count", "weight"} & self.predictions.numbers.keys()
        return not (probable or summed)

    @cached_property
    def accepted(self) -> tuple[Acceptance, ...]:
        """Every accepted gap: one for each entry and metric."""
        gaps = (gap for entry in self.given_accepted for gap in entry.acceptances)
        return tuple(gap.but(cut=self.cut_named(gap.cut)) if gap.cut else gap for gap in gaps)

    def acceptances(
        self, metric: str, attribute: str, group: str, cut: str | None = None
    ) -> list[Acceptance]:
        """Return the acceptances that cover a group's gap, with those that have expired."""
        return [gap for gap in self.accepted if gap.covers(metric, attribute, group, cut)]

    def limits(self, metric: str, attribute: str, rate: Rate) -> Limits:
        """Return the limits on one rate of a metric. They are infinite where no check applies."""
        check = self.check(metric, attribute)
        return self._limits(check, attribute, rate) if check else Limits()

    def _limits(self, check: Check, attribute: str, rate: Rate) -> Limits:
        if rate.alone or rate != METRICS[check.metric].leading_rate(self.positive):
            return check.bounds
        return check.limits(self.reference(attribute), lowest_is_best=self.lowest_is_best(rate))

    @field_validator("attributes", "segments")
    @classmethod
    def _with_default_ranges(cls, attributes: dict[str, Attribute]) -> dict[str, Attribute]:
        """Give each attribute that has no `range` the default for its name."""
        return {
            name: attribute
            if "range" in attribute.model_fields_set
            else attribute.but(range=attribute.default_range(name))
            for name, attribute in attributes.items()
        }

    @model_validator(mode="after")
    def _attributes_exist(self) -> Self:
        if starred := [name for name in self.attributes if "*" in name]:
            name = shown_name(starred[0])
            raise ValueError(
                f"attributes.{name}: An attribute's name cannot hold `*`. To combine attributes, "
                "list them under `intersections` in a config, as in `intersections: [[sex, age]]`."
            )
        if len({name.lower() for name in self.attributes}) < len(self.attributes):
            raise ValueError("attributes: Two names differ only in case. Rename one.")
        for index, parts in enumerate(self.intersections):
            if not set(parts) <= self.attributes.keys() or len(set(parts)) < len(parts):
                raise ValueError(
                    f"intersections: Number {index + 1} must name different attributes "
                    f"among {_listed(self.attributes)}."
                )
        return self

    @model_validator(mode="after")
    def _measures_fit(self) -> Self:
        """Refuse segments, probabilities, weights and amounts that cannot be used together."""
        if len({name.lower() for name in self.factors}) < len(self.attributes) + len(self.segments):
            raise ValueError(
                "segments: A segment has the same name as an attribute or another segment. "
                "Rename it."
            )
        for name, segment in self.segments.items():
            key = f"segments.{shown_name(name)}"
            if "=" in name:
                raise ValueError(
                    f"{key}: The name holds `=`, which separates a segment from its value. "
                    "Rename it."
                )
            if segment.probabilities or segment.reference != "best":
                raise ValueError(f"{key}: A segment takes no `probabilities` or `reference`.")
        probable = {name for name, attribute in self.attributes.items() if attribute.probabilities}
        if any(len(probable & set(parts)) > 1 for parts in self.intersections):
            raise ValueError(
                "intersections: In each intersection, at most one attribute may have "
                "`probabilities`."
            )
        if probable and not self.predictions.decides:
            raise ValueError(
                f"attributes.{shown_name(min(probable))}: `probabilities` estimate rates, and not "
                "amounts. Give a `decision` too, or remove the attribute."
            )
        amounts = any("amount" in stream.numbers for stream in self.streams.values())
        calibrated = self.predictions.score and self.predictions.score.probability
        if self.predictions.weight and (probable or amounts or calibrated):
            raise ValueError(
                "predictions.weight: A weight applies only to rates, so it cannot be used with "
                "an `amount`, `probabilities` or `score.probability`. Remove one of them."
            )
        return self

    @model_validator(mode="after")
    def _missing_outcomes_fit_the_cuts(self) -> Self:
        assumed = self.outcomes and self.outcomes.if_missing
        if self.cuts and assumed and assumed.decisions == "favourable":
            raise ValueError(
                "outcomes.if_missing: With several cuts, it is unclear which decisions are the "
                "favourable ones. Write `decisions: all` if it holds for every level, or remove it."
            )
        return self

    @model_validator(mode="after")
    def _windows_exist(self) -> Self:
        lengths = {window.length for window in self.windows}
        if len(lengths) < len(self.windows):
            raise ValueError("windows: Two have the same length. Remove one.")
        for window in self.given_export_windows or ():
            if window.length not in lengths:
                raise ValueError(f"export_windows: {window.name} is not in `windows`. Add it.")
        return self

    @model_validator(mode="after")
    def _retention_is_plausible(self) -> Self:
        if self.retention > MAX_RETENTION:
            raise ValueError(
                "The longest window, with `delay` or a `baseline`, reaches back more than 100 "
                "years. Shorten them, or the `cadence` that sets the windows."
            )
        return self

    @model_validator(mode="after")
    def _subject_fits(self) -> Self:
        if self.people and self.people.match == "subject" and not self.predictions.subject:
            raise ValueError("people.match: `subject` needs `predictions.subject`. Name its field.")
        if self.predictions.subject and self.repeats != 1:
            raise ValueError("repeats: With `subject`, repeats are measured. Remove this setting.")
        return self

    @model_validator(mode="after")
    def _checks_can_be_judged(self) -> Self:
        for index, check in enumerate(self.given_checks or self.checks):
            if problem := self._problem_with(check):
                raise ValueError(f"checks.{index}: {problem}")
        for index, entry in enumerate(self.given_accepted):
            for problem in filter(None, map(self._problem_with_acceptance, entry.acceptances)):
                raise ValueError(f"accepted.{index}: {problem}")
        return self

    def _problem_with_acceptance(self, accepted: Acceptance) -> str | None:
        """Return why an acceptance could never apply, or None if it can."""
        name, attribute = accepted.metric, accepted.attribute
        if attribute not in self.parts:
            return f"`attribute` names no attribute. Choose among {_listed(self.parts)}."
        if not (check := self.warning_check(name, attribute) or self.check(name, attribute)):
            return f"{name} is not checked on {attribute}, so there is nothing to accept."
        if accepted.cut and not (self.cuts and METRICS[name].needs_decisions):
            return f"{name} is not judged at several cuts. Remove `cut`."
        if accepted.cut and not self.cut_named(accepted.cut):
            return f"`cut` names no cut. Choose among {_listed(self.cuts)}."
        bins = self.attributes[attribute].bin_names if attribute in self.attributes else ()
        if bins and accepted.group not in (*bins, *self.attributes[attribute].merge, MISSING):
            return f"`group` must be one of the bins: {', '.join(bins)}."
        metric, at = METRICS[name], accepted.at
        limits = [self._limits(check, attribute, rate) for rate in metric.rates]
        values = (at,) if metric.is_ratio else (at, -at)
        if all(least <= value <= most for value in values for least, most in limits):
            return f"`at` is within the limit of {name}. Give the gap as reports do, such as 0.7."
        is_possible = at > 0 if metric.is_ratio else (abs(at) <= 1 or metric.of_amounts)
        return None if is_possible else f"`at` is not a value that {name} can have."

    def _problem_with(self, check: Check) -> str | None:
        """Return why a check cannot be judged, or None if it can."""
        covered = [attribute for attribute in self.parts if check.covers(attribute)]
        if set(check.attributes or ()) - self.parts.keys():
            return f"`attributes` has an unknown name. Choose among {_listed(self.parts)}."
        return (
            self._missing_data(check, covered)
            or self._clash_with_other_checks(check, covered)
            or self._unreachable_bound(check, covered)
        )

    def _missing_data(self, check: Check, covered: list[str]) -> str | None:
        """Return what the events lack for a check on the attributes that it covers, or None."""
        probable = [attribute for attribute in covered if self.is_probable(attribute)]
        for rate in METRICS[check.metric].rates:
            if setting := missing_setting(rate, self.predictions, self.outcomes):
                return f"{check.metric} needs {setting}. Add that, or remove the check."
            if rate.of_undecided and self.flink:
                return (
                    f"{check.metric} is not counted by the Flink job. Remove the check, or use "
                    "`sample` instead of `flink`."
                )
            if (rate.amount or rate.of_undecided) and probable:
                return (
                    f"{check.metric} cannot be estimated by {probable[0]}, which has "
                    "`probabilities`. List the others as the check's `attributes`."
                )
        if check.baseline:
            if self.predictions.weight or probable:
                return f"{check.metric} takes no `weight` and no attribute with `probabilities`."
            if check.baseline.version and not self.predictions.version:
                return "A baseline of a version needs `predictions.version`. Name its field."
        return None

    def _clash_with_other_checks(self, check: Check, covered: list[str]) -> str | None:
        """Return why a check cannot stand beside another of its metric and attribute, or None."""
        for other in self.given_checks or ():
            overlaps = other.metric == check.metric and any(map(other.covers, covered))
            if other is check or not overlaps:
                continue
            if other.severity == check.severity:
                return (
                    f"{check.metric} is checked twice. Give each check its own `attributes`, or "
                    "the stricter one `severity: warning`."
                )
            if check.severity == "warning" and not check.warns_ahead_of(other):
                return (
                    f"{check.metric} has a paging check and a warning on the same attribute, so "
                    "the warning must come first. Give it a stricter `min` or `max` wherever the "
                    "paging check has one, and the same `baseline`. Neither may page on an "
                    "estimate. To only warn on an attribute, give each check its own `attributes`."
                )
        return None

    def _unreachable_bound(self, check: Check, covered: list[str]) -> str | None:
        """Return a message if the check's only bound lies beyond the best group, or None."""
        rates = METRICS[check.metric].rates
        limits = (self.limits(check.metric, name, rate) for name in covered for rate in rates)
        if any(limit.bound_count for limit in limits):
            return None
        beyond, bound = ("below", "max") if check.min else ("above", "min")
        return f"No group is {beyond} the best one. Use `{bound}`, or set a `reference`."
