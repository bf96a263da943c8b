"""The thresholds that a model is held to, and which of them applies to whom."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from monitor.config.baselines import DEFAULT_BASELINE_LENGTH, BaselineSetting
from monitor.config.spelling import spelling
from monitor.config.values import Duration, Name, Settings, Several, Value
from monitor.metrics import METRICS

if TYPE_CHECKING:
    MetricName = str
else:
    MetricName = Literal[*METRICS]
Severity = Literal["warning", "critical"]
PART = re.compile(r"(?:\\.|[^\\*])+")
"""One part of an intersection's group, in which a backslash escapes `*` and itself."""


class Limits(NamedTuple):
    """The lowest and highest value allowed. A bound that is not checked is infinite."""

    least: float = -math.inf
    most: float = math.inf

    @property
    def bound_count(self) -> int:
        """How many of the two bounds are checked."""
        return sum(map(math.isfinite, self))


class Check(Settings):
    metric: MetricName
    """The disparity that is checked. An attribute normally has one check of each metric. To be
    warned earlier, add a second check with a stricter limit and `severity: warning`."""
    min: Annotated[float, Field(gt=0, le=1)] | None = None
    """The lowest ratio that is allowed, such as 0.8."""
    max: Annotated[float, Field(gt=0)] | None = None
    """The highest ratio that is allowed, such as 2. For a difference, it is the largest size that
    is allowed in either direction, such as 0.1."""
    attributes: Annotated[Several[Name], Field(min_length=1)] | None = None
    """The attributes that the check applies to. By default it applies to every attribute and
    intersection."""
    except_groups: Several[Value] = ()
    """Groups that the check does not judge. Intersections that contain such a group are not judged
    either. Listing a group on a paging check also turns off its warnings for that metric. The
    group can still be the reference."""
    severity: Severity = "critical"
    """The highest severity that the check can raise. By default it is `critical`, or `warning` for
    a check of change."""
    page_on: Literal["evidence", "estimate"] = "evidence"
    """With `evidence`, an incident opens only when chance cannot explain the gap. With `estimate`,
    it opens whenever the measured value is past the limit, so `false_page_every` does not hold."""
    hold: Duration | None = Field(None, alias="for")
    """With `page_on: estimate`: how long the measured value must stay past the limit before an
    incident opens."""
    baseline: BaselineSetting | None = None
    """For a check of change: what the present is compared with. By default it is `28d`, the 28 days
    before each window."""

    @property
    def needs_outcomes(self) -> bool:
        return METRICS[self.metric].needs_outcomes

    @property
    def bounds(self) -> Limits:
        """The limits as configured, in both directions, whatever the reference."""
        most = self.max or math.inf
        return Limits((self.min or -math.inf) if METRICS[self.metric].is_ratio else -most, most)

    def limits(self, reference: str, *, lowest_is_best: bool) -> Limits:
        """Return the bounds that apply with a reference: no group is beyond the best one."""
        if reference != "best" or self.baseline:
            return self.bounds
        least, most = self.bounds
        return Limits(most=most) if lowest_is_best else Limits(least=least)

    def warns_ahead_of(self, paging: Self) -> bool:
        """Return whether this check is a stricter form of `paging`, and so fails before it."""
        warns_at, pages_at = self.bounds, paging.bounds
        same_directions = [*map(math.isfinite, warns_at)] == [*map(math.isfinite, pages_at)]
        stricter = (
            warns_at.least >= pages_at.least
            and warns_at.most <= pages_at.most
            and warns_at != pages_at
        )
        stricter &= self.baseline == paging.baseline
        return same_directions and stricter and self.page_on == paging.page_on == "evidence"

    def covers(self, attribute: str) -> bool:
        return self.attributes is None or attribute in self.attributes

    def excepts(self, attribute: str, group: str) -> bool:
        """Whether `except_groups` names the group, or a part of it in an intersection."""
        if not self.except_groups:
            return False
        whole = spelled_parts(attribute, group)
        return any(
            spelling(name) in whole or spelled_parts(attribute, name) == whole
            for name in self.except_groups
        )

    @model_validator(mode="before")
    @classmethod
    def _a_change_only_warns(cls, given: Any) -> Any:
        """Give a check of change its defaults: the usual baseline, and `severity: warning`.

        It only warns, since a changed mix of applicants moves it too.
        """
        metric = METRICS.get(str(given.get("metric"))) if isinstance(given, dict) else None
        if not (metric and metric.is_change):
            return given
        return {
            "severity": "warning",
            **given,
            "baseline": given.get("baseline") or DEFAULT_BASELINE_LENGTH,
        }

    @model_validator(mode="after")
    def _bounds_fit_the_metric(self) -> Self:
        metric = METRICS[self.metric]
        if not metric.is_ratio and metric.of_amounts:
            if self.min is not None or self.max is None:
                raise ValueError(
                    f"{self.metric} is a difference in standard deviations. Bound its size with "
                    "`max` alone, such as `max: 0.3`."
                )
        elif not metric.is_ratio:
            if self.min is not None or self.max is None or self.max >= 1:
                raise ValueError(
                    f"{self.metric} is a difference. Bound its size with `max` alone, "
                    "between 0 and 1, such as `max: 0.1`."
                )
        elif self.min is None and self.max is None:
            usual = "max: 2" if metric.rates[0].lowest_is_best("favourable") else "min: 0.8"
            raise ValueError(f"{self.metric} needs a threshold, such as `{usual}`.")
        elif self.max is not None and self.max < 1:
            raise ValueError(
                f"{self.metric} is a ratio, so `max` must be at least 1. Did you mean `min`?"
            )
        if self.baseline and not metric.is_change:
            raise ValueError("`baseline` is for a change, such as disparate_impact_change.")
        if self.hold is not None and self.page_on != "estimate":
            raise ValueError("`for` applies only with `page_on: estimate`. Add that, or remove it.")
        return self


def spelled_parts(attribute: str, group: str) -> list[str]:
    """Return what all the spellings of a group, or of an intersection's, have in common."""
    return [spelling(name) for _, name in parts_of(attribute, group)]


def parts_of(attribute: str, group: str) -> list[tuple[str, str]]:
    """Return each attribute and group that an intersection's group is made of.

    A group of a plain attribute is its only part.
    """
    if "*" not in attribute:
        return [(attribute, group)]
    names = (re.sub(r"\\(.)", r"\1", part) for part in PART.findall(group))
    return list(zip(attribute.split("*"), names, strict=False))


def split_by_severity(
    checks: tuple[Check, ...], attributes: tuple[str, ...]
) -> tuple[tuple[Check, ...], tuple[Check, ...]]:
    """Return the checks that set statuses, and the checks that only warn ahead of a paging check.

    A warning check is divided if a paging check of its metric covers only some of its attributes.
    """
    deciding, ahead = [], []
    for check in checks:
        paging = [c for c in checks if c.metric == check.metric and c.severity == "critical"]
        covered = [name for name in attributes if check.covers(name)]
        paged = tuple(name for name in covered if any(c.covers(name) for c in paging))
        if check.severity == "critical" or not paged:
            deciding.append(check)
            continue
        ahead.append(check.but(attributes=None if len(paged) == len(attributes) else paged))
        if unpaged := tuple(name for name in covered if name not in paged):
            deciding.append(check.but(attributes=unpaged))
    return tuple(deciding), tuple(ahead)
