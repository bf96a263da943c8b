"""The tables that Local Law 144 asks for, from an audit of sex, race and both."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from monitor import wording
from monitor.config.attributes import MISSING
from monitor.keys import keys_of
from monitor.ll144 import SelectionRow, impact_ratios
from monitor.present import words
from monitor.present.document import Row, row, to_csv, to_json
from monitor.present.outline import Block, Grid, Line, Outline, Section, decimal
from monitor.present.output import Format, write_outline, write_text
from monitor.present.summary import distinct_versions
from monitor.report import ModelReport, Report, ScoringRow

NO_AUDIT = (
    "These tables feed a bias audit, and are not one: the law asks for an independent auditor. It "
    "sets no threshold, so nothing here passes or fails."
)
KEY = (
    "An impact ratio is a category's rate over the highest rate.",
    "A category with under 2% of those whose category is known has no ratio. An auditor who leaves "
    "it out must say why.",
    "Categories are the data's own values. The rules ask for those of the EEO-1 report, to which "
    "`merge` can map them.",
)


def selection_rows(model: ModelReport) -> Iterator[SelectionRow]:
    for version in distinct_versions(model):
        for attribute in model.counts.attributes:
            rows = (r for r in model.groups if (r.version, r.attribute) == (version, attribute))
            counts = {r.group: (r.predictions, r.favourable) for r in rows if r.predictions}
            ratios = impact_ratios(counts)
            for group, (size, hits) in counts.items():
                place = model.name, version, attribute, group
                yield SelectionRow(*place, size, hits, hits / size, ratios.get(group))


def write_ll144(report: Report, format: Format, path: Path | None) -> None:
    [model] = report.models
    selection = [*selection_rows(model)] if model.settings.predictions.decides else []
    tables = {"selection": [*map(row, selection)], "scoring": [*map(row, report.scoring)]}
    if format == "json":
        sizes = {
            (r.version, r.attribute): r.predictions for r in model.groups if r.group == MISSING
        }
        unknown = [
            {"version": version, "attribute": name, "unknown": sizes.get((version, name), 0)}
            for version in distinct_versions(model)
            for name in model.counts.attributes
        ]
        notes = [NO_AUDIT, *words.inputs(report)]
        document = {"standard": "ll144", **tables, "unknown": unknown, "notes": notes}
        write_text(to_json(document, indent=2), path)
    elif format == "csv":
        columns = dict.fromkeys([*keys_of(SelectionRow).values(), *keys_of(ScoringRow).values()])
        rows: list[Row] = [columns | {"table": t} | r for t, own in tables.items() for r in own]
        write_text(to_csv(["table", *columns], rows), path)
    else:
        sections = [
            *_section("Selection rates", ["Applicants", "Selected", "Selection rate"], selection),
            *_section("Scoring rates", ["Scored", "Above median", "Scoring rate"], report.scoring),
        ]
        title = f"{model.name}: tables for Local Law 144"
        outline = Outline(title, [NO_AUDIT], sections, words.inputs(report), KEY, "ok")
        write_outline(outline, {}, format, path)


def _section(
    title: str, headers: Sequence[str], rows: Sequence[SelectionRow | ScoringRow]
) -> Iterator[Section]:
    versions = dict.fromkeys(each.version for each in rows)
    for version in versions:
        own = [each for each in rows if each.version == version]
        blocks = [
            _block(attribute, headers, [each for each in own if each.attribute == attribute])
            for attribute in dict.fromkeys(each.attribute for each in own)
        ]
        about = _median(own[0].median) if isinstance(own[0], ScoringRow) else ""
        scope = f", {wording.versions([version])}" * (len(versions) > 1)
        yield Section(title + scope, about, blocks)


def _median(median: float | None) -> str:
    which = "its own version's median" if median is None else f"the median, {median:.6g}"
    return f"A score counts if it is on the favourable side of {which}."


def _block(
    attribute: str, headers: Sequence[str], rows: Sequence[SelectionRow | ScoringRow]
) -> Block:
    lines, unknown = [], 0
    for each in rows:
        size, hits = (
            (each.scored, each.above_median)
            if isinstance(each, ScoringRow)
            else (each.applicants, each.selected)
        )
        if each.group == MISSING:
            unknown = size
            continue
        figures = (
            f"{size:,}",
            f"{hits:,}",
            words.percent(hits / size),
            decimal(each.impact_ratio, 3),
        )
        lines.append(Line([each.group, *figures]))
    grid = Grid(["Category", *headers, "Impact ratio"], lines)
    return Block(f"By {attribute}", grid, remarks=[f"Left out as unknown: {unknown:,}."])
