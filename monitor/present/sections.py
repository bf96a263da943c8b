"""A model's rows by attribute and check, as the page and the terminal lay them out."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from monitor import wording
from monitor.config.attributes import UNNAMED
from monitor.config.checks import Check
from monitor.config.model import Model
from monitor.counts import ALL_VERSIONS, Slice
from monitor.fairness.caveats import is_last_known, no_outcome_is_due
from monitor.metrics import METRICS, RATES
from monitor.report import DisparityRow, GroupRow, ModelReport, Selection

MAX_VALUES_IN_FULL = 10


@dataclass(frozen=True, slots=True)
class CheckRows:
    """The table of one check on one attribute."""

    check: Check
    rows: tuple[DisparityRow, ...]
    against: str
    """The reference in words."""
    too_young: bool
    """Whether every prediction in the window is still too young for an outcome."""

    @property
    def has_values(self) -> bool:
        return any(row.value is not None or row.judged for row in self.rows)

    @property
    def unknowns(self) -> list[str]:
        """The sentences that name, for each reason, the groups that it keeps from being judged."""
        groups: dict[str, list[str]] = {}
        for row in self.rows:
            if row.status == "unknown" and row.reason:
                why = why_unknown(row, self.too_young)
                groups.setdefault(why, []).append(wording.who(row))
        if len(groups) == 1 and not self.has_values:
            return [f"No group can be judged. {why}" for why in groups]
        return [
            f"Cannot tell for {wording.first_few(names)}. {why}" for why, names in groups.items()
        ]


@dataclass(frozen=True, slots=True)
class AttributeRows:
    attribute: str
    groups: tuple[GroupRow, ...]
    checks: tuple[CheckRows, ...]
    disparities: tuple[DisparityRow, ...]
    """The rows of every metric, checked or not."""
    pooled: int
    """How many of the smallest groups are merged into `(other)`."""
    segment: str = ""
    """The name of the segment that the rows are within or adjusted for, if any."""
    cut: str | None = None
    at_cut: str = ""
    """The words that name the cut in a heading."""
    abridged_values: int = 0
    """The number of the segment's values, if only their rows that are past a limit are here."""

    @property
    def title(self) -> str:
        within = f", within each {self.segment}" * bool(self.segment)
        return f"By {self.attribute}{within}{self.at_cut}"

    @property
    def by_group(self) -> dict[str, list[DisparityRow]]:
        by_group: dict[str, list[DisparityRow]] = {}
        for row in self.disparities:
            by_group.setdefault(label(row), []).append(row)
        return by_group


def label(row: GroupRow | DisparityRow) -> str:
    """Return the heading of a table's row."""
    return f"{row.segment}: {row.group}" if row.segment else row.group


def sections(
    model: ModelReport, version: str, window: str, *, brief: bool = False, with_groups: bool = True
) -> list[AttributeRows]:
    """Return the rows of each attribute, and then those of each attribute within each segment.

    Each cut has its own sections. The first cut's also hold what no cut changes. `brief` sections
    have only the checks' rows, and of a segment with many values only those that are past a limit.
    The groups' own counts and rates are left out unless `with_groups`.
    """
    values = Counter(part.segment for part in model.counts.slices if part.segment and not part.cut)
    abridged = {name for name in values if brief and values[name] > MAX_VALUES_IN_FULL}

    def is_in_full(part: Slice) -> bool:
        return part.version == version and (part.is_adjusted or part.segment not in abridged)

    groups = [*model.rows.groups(Selection(is_in_full, [window]))] if with_groups else []
    if brief:
        rows = [*_checked_rows(model, version, window, abridged)]
        gaps = [row for row in rows if row.factor in abridged and not row.is_adjusted]
        groups += _sides_of(model, window, gaps) if with_groups else []
    else:
        rows = [*model.rows.disparities(Selection(is_in_full, [window]))]
    segments = ["", *values] if version == ALL_VERSIONS else [""]
    rows = [row for row in rows if row.group not in UNNAMED or row.is_past_limit]
    too_young = no_outcome_is_due(model, version, window)

    first_cut = model.counts.cuts[0]

    def section(segment: str, attribute: str, cut: str | None) -> AttributeRows:
        place = segment, attribute, cut
        disparities = tuple(
            row for row in rows if (row.factor, row.attribute, row.cut or first_cut) == place
        )
        checks = tuple(
            _check_rows(model.settings, attribute, check, disparities, too_young)
            for check in model.checks
            if check.covers(attribute) and (not segment or METRICS[check.metric].by_segment)
            if cut == first_cut or METRICS[check.metric].needs_decisions
        )
        return AttributeRows(
            attribute=attribute,
            groups=tuple(row for row in groups if (row.factor, row.attribute, row.cut) == place),
            checks=tuple(checked for checked in checks if not _has_only_strays(checked)),
            disparities=disparities,
            pooled=model.counts.attributes[attribute].pooled,
            segment=segment,
            cut=cut,
            at_cut=wording.at_cut(cut, model.settings),
            abridged_values=values[segment] if segment in abridged else 0,
        )

    places = product(segments, model.counts.attributes, model.counts.cuts)
    return [section(*place) for place in places]


def _checked_rows(
    model: ModelReport, version: str, window: str, abridged: Collection[str]
) -> Iterator[DisparityRow]:
    """Yield the checks' rows. The `abridged` segments' values have only the harms' rows."""
    for row in model.checked_in(window):
        is_in_value = row.factor and not row.is_adjusted
        is_harm = row.factor in abridged and (
            row.is_past_limit or is_last_known(row, model.settings)
        )
        if row.version == version and (is_harm or not is_in_value):
            yield row

    def is_whole_value(part: Slice) -> bool:
        return part.version == version and part.value is not None and part.segment not in abridged

    # The rows above would lack these values' tiny groups.
    yield from model.rows.disparities(Selection(is_whole_value, [window], model.checked))


def _sides_of(model: ModelReport, window: str, gaps: Sequence[DisparityRow]) -> list[GroupRow]:
    """Return the rows of these gaps' groups and references."""
    sides = {(r.segment, r.attribute, group) for r in gaps for group in (r.group, r.reference)}
    labels = {row.segment for row in gaps}
    rows = model.rows.groups(Selection(lambda part: part.segment_label in labels, [window]))
    return [row for row in rows if (row.segment, row.attribute, row.group) in sides]


def _has_only_strays(checked: CheckRows) -> bool:
    """Return whether a check on undecided predictions finds too few in every group to judge."""
    has_statuses = any(row.status for row in checked.rows)
    return METRICS[checked.check.metric].of_undecided and not has_statuses


def role(row: DisparityRow) -> str:
    """Return what stands in place of the status in a row that has none."""
    return "reference" if row.group == row.reference else "not checked"


def _check_rows(
    model: Model, attribute: str, check: Check, disparities: tuple[DisparityRow, ...], young: bool
) -> CheckRows:
    rows = tuple(row for row in disparities if row.metric == check.metric)
    references = {row.reference for row in rows if row.reference}
    match model.reference(attribute):
        case _ if METRICS[check.metric].rates[0].alone:
            against = "what was predicted for each group"
        case "rest":
            against = "everyone else"
        case "best" if check.baseline:
            named = map(wording.quote, sorted(references))
            against = ", ".join(["the baseline's largest group", *named])
        case "best" if len(references) == 1:
            against = f"the best-treated group, {wording.quote(*references)}"
        case "best":
            against = "the best-treated group"
        case name:
            against = wording.quote(name)
    return CheckRows(check, rows, against, young)


def why_unknown(row: DisparityRow, too_young: bool) -> str:
    if too_young and row.reason == "no_trials" and RATES[row.rate].needs_outcomes:
        return "There are no predictions whose outcomes are due yet."
    return wording.why_unknown(row)
