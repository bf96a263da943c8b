"""One version and window of a model, arranged for reading: by attribute, then by check."""

from dataclasses import dataclass
from itertools import groupby

from monitor import wording
from monitor.config.checks import Check
from monitor.config.model import UNNAMED, Model
from monitor.present.summary import none_due
from monitor.present.words import why_unknown
from monitor.report import DisparityRow, GroupRow, ModelReport


@dataclass(frozen=True, slots=True)
class CheckRows:
    check: Check
    rows: tuple[DisparityRow, ...]
    against: str
    """The reference in words."""
    too_young: bool
    """No prediction in the window is due an outcome yet."""

    @property
    def has_values(self) -> bool:
        return any(row.value is not None for row in self.rows)

    @property
    def unknowns(self) -> list[str]:
        """For each reason, the groups that it keeps from being judged."""
        groups: dict[str, list[str]] = {}
        for row in self.rows:
            if row.status == "unknown" and row.reason:
                why = why_unknown(row, self.too_young)
                groups.setdefault(why, []).append(wording.quote(row.group))
        if len(groups) == 1 and not self.has_values:
            return [f"No group can be judged. {why}" for why in groups]
        return [f"Cannot tell for {wording.some(names)}. {why}" for why, names in groups.items()]


@dataclass(frozen=True, slots=True)
class AttributeRows:
    attribute: str
    groups: tuple[GroupRow, ...]
    checks: tuple[CheckRows, ...]
    disparities: tuple[DisparityRow, ...]
    """Those without a check too."""
    pooled: int

    @property
    def by_group(self) -> dict[str, list[DisparityRow]]:
        return {name: [*rows] for name, rows in groupby(self.disparities, lambda row: row.group)}


def sections(model: ModelReport, version: str, window: str) -> list[AttributeRows]:
    groups = [row for row in model.groups if (row.version, row.window) == (version, window)]
    rows = [row for row in model.disparities if (row.version, row.window) == (version, window)]
    young = none_due(model, version, window)
    found = []
    for attribute, counts in model.counts.attributes.items():
        own = tuple(r for r in rows if r.attribute == attribute and r.group not in UNNAMED)
        checks = (check for check in model.settings.checks if check.covers(attribute))
        found.append(
            AttributeRows(
                attribute,
                tuple(row for row in groups if row.attribute == attribute),
                tuple(_check_rows(model.settings, attribute, c, own, young) for c in checks),
                own,
                counts.pooled,
            )
        )
    return found


def role(row: DisparityRow) -> str:
    """What stands in place of the status in a row that has none."""
    return "reference" if row.group == row.reference else "not checked"


def _check_rows(
    model: Model, attribute: str, check: Check, disparities: tuple[DisparityRow, ...], young: bool
) -> CheckRows:
    rows = tuple(row for row in disparities if row.metric == check.metric)
    references = {row.reference for row in rows if row.reference}
    match model.reference(attribute):
        case "rest":
            against = "everyone else"
        case "best" if len(references) == 1:
            against = f"the best-treated group, {wording.quote(*references)}"
        case "best":
            against = "the best-treated group"
        case name:
            against = wording.quote(name)
    return CheckRows(check, rows, against, young)
