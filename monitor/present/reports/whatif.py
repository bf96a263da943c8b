"""The outline of `whatif`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from monitor.config.model import Model
from monitor.investigate.cutoffs import Setting
from monitor.investigate.whatif import WhatIf
from monitor.metrics import METRICS
from monitor.present.document import verdict_document
from monitor.present.reports.harms import harms_of
from monitor.present.reports.outline import (
    MARK,
    Block,
    Chart,
    Curve,
    Grid,
    Line,
    Outline,
    Point,
    Section,
    decimal,
)
from monitor.present.reports.output import OutlineFormat, outline_document, write_outline
from monitor.present.reports.whatif_summary import on_attribute, summary
from monitor.present.steps import SOME_INPUT, InputOptions, after_whatif
from monitor.present.words import NOT_PROOF, REFERENCES, figure, inputs, percent
from monitor.report import Report
from monitor.wording import first_few, quote

REMEDIES = {
    "common_cutoff": "Common cutoff",
    "group_cutoffs": "Cutoff per group",
    "reject_option": "Reject option",
}
MODELS = {
    "baseline": "Baseline",
    "attribute_removed": "Attribute removed",
    "reject_option": "Reject option",
    "counterfactual": "Counterfactual",
}
MAX_LINES = 10
MAX_METRICS = 4
KEY = (
    "Each check's column shows its worst group. Impact compares rates of favourable decisions, "
    "Adverse those of unfavourable ones, and Odds gap and Adv. error the model's mistakes.",
    f"{MARK} meets the checks on every attribute. That goes by the measured gaps, and proves less "
    "than an audit's OK. The cheapest setting is just within a limit, so new data may be past it.",
    "Reject option decides by group within a band of scores around the cutoff. Like a cutoff per "
    "group and the counterfactual model, it is unlawful in many settings, and never recommended.",
    f"No live decision was changed. {NOT_PROOF}",
)


def write_what_if(
    what_if: WhatIf, report: Report, format: OutlineFormat, path: Path | None, options: InputOptions
) -> None:
    outline = what_if_outline(what_if, report, options)
    write_outline(outline, what_if_document(outline, what_if, report), format, path)


def what_if_document(outline: Outline, what_if: WhatIf, report: Report) -> dict[str, object]:
    verdict = verdict_document(report, what_if.attributes, what_if.version)
    # Like every other section, each of these is a list of rows.
    chosen = {"previous_version": what_if.previous_version, "recommended": what_if.recommended}
    sections = {key: [asdict(row)] if row else [] for key, row in chosen.items()}
    return outline_document(outline, what_if, remedied=what_if.remedied, **verdict) | sections


def what_if_outline(what_if: WhatIf, report: Report, options: InputOptions = SOME_INPUT) -> Outline:
    model, read = report.models[0].settings, inputs(report)
    sections = [
        Section(
            f"By {today.attribute}",
            _against(model, today.attribute),
            list(_blocks(what_if, today, model)),
        )
        for today in what_if.current
    ]
    title = f"{what_if.model}: what a remedy would cost"
    harms = harms_of(report, what_if.attributes, what_if.version)
    harmed = [row for finding in harms.open for row in finding.rows if not row.acceptance]
    steps = after_whatif(
        options,
        rollback=what_if.previous_version.version if what_if.previous_version else None,
        has_setting=what_if.recommended is not None,
        has_failed=what_if.remedied is not None,
        has_harm=bool(harms.open or harms.elsewhere),
        retrained=what_if.retrain is not None,
    )
    return Outline(
        title,
        [*harms.paragraphs, *summary(what_if, model, harmed)],
        sections,
        [*read, *what_if.notes],
        KEY,
        "ok",
        steps,
    )


def _against(model: Model, attribute: str) -> str:
    reference = model.reference(attribute)
    named = REFERENCES.get(reference) or quote(reference)
    return f"Each disparity is against {named}{' under that setting' * (reference == 'best')}."


def _figure(setting: Setting, metric: str, model: Model) -> str:
    check = model.check(metric, setting.attribute)
    accepted = " (accepted)" * (metric in setting.accepted)
    return figure(setting.disparities.get(metric), metric, check) + accepted


def _label(setting: Setting) -> str:
    if setting.remedy == "current":
        return "As recorded"
    if setting.model:
        return MODELS[setting.model] + (f" ±{setting.band:.3g}" if setting.band else "")
    if setting.remedy == "group_cutoffs":
        return "Cutoffs " + ", ".join(f"{cutoff:.12g}" for cutoff in setting.cutoffs.values())
    return f"Band ±{setting.band:.12g}" if setting.band else f"Cutoff {setting.cutoff:.12g}"


def _blocks(what_if: WhatIf, today: Setting, model: Model) -> Iterator[Block]:
    curves = {remedy: on_attribute(getattr(what_if, remedy), today) for remedy in REMEDIES}
    cheapest = on_attribute(what_if.cheapest, today)
    series = [(REMEDIES[remedy], settings) for remedy, settings in curves.items() if settings]
    order = [
        f"Cutoffs per group are for: {', '.join(setting.cutoffs)}."
        for setting in curves["group_cutoffs"]
    ]
    yield Block(
        "Today, and each remedy's cheapest" if cheapest else "Today",
        _grid([today, *cheapest], model),
        list(_charts([*series, ("As recorded", [today])], model)) if series else [],
        [*_whose_figures(today), *(order[:1] if cheapest else [])],
    )
    for name, settings in series:
        step = math.ceil(len(settings) / MAX_LINES)
        shown = settings[step // 2 :: step]
        left = [f"{len(shown)} of {len(settings)}; --format json has them all."] * (step > 1)
        remarks = order[:1] if name == REMEDIES["group_cutoffs"] else []
        brief = today.meets_checks is not False and len(what_if.current) > 1
        yield Block(name, _grid(shown, model), remarks=[*remarks, *left], detail=brief)
    if models := on_attribute(what_if.retrain, today):
        charts = list(
            _charts([(MODELS[setting.model or ""], [setting]) for setting in models], model)
        )
        yield Block(f"Retrained on the {what_if.learnt}", _grid(models, model), charts)


def _whose_figures(today: Setting) -> Iterator[str]:
    """Say whose the recorded disparities are, and if that group is ahead of its reference."""
    metrics_by_group: dict[str, list[str]] = {}
    for metric, group in today.groups.items():
        metrics_by_group.setdefault(group, []).append(METRICS[metric].short)
    for group, metrics in metrics_by_group.items():
        is_ahead = (
            group == today.groups.get("demographic_parity") and (today.mean_difference or 0) > 0
        )
        ahead = ", which is favoured more often than its reference" * is_ahead
        which = f" in {', '.join(metrics)}" * (len(metrics_by_group) > 1)
        yield f"The recorded disparities{which} are those of {quote(group)}{ahead}."


def _grid(settings: Sequence[Setting], model: Model) -> Grid:
    """Return the table of what each setting favours, changes and costs, and of its disparities."""
    first, metrics = settings[0], list(settings[0].disparities)
    fails_elsewhere = [
        first_few(setting.fails_elsewhere, 2) if setting.meets_checks else ""
        for setting in settings
    ]
    is_crowded = len(metrics) > MAX_METRICS
    if is_crowded:  # A terminal would squeeze the settings' names out.
        metrics = [metric for metric in metrics if model.check(metric, first.attribute)]
    columns = [
        ("Setting", [_label(setting) for setting in settings]),
        ("Favoured", [percent(setting.favourable_rate) for setting in settings]),
        ("Changed", [percent(setting.changed) for setting in settings]),
    ]
    if first.accuracy is not None:
        columns.append(("Accuracy", [percent(setting.accuracy) for setting in settings]))
        if not (is_crowded and any(fails_elsewhere)):
            columns.append(("AUC", [decimal(setting.auc, 3) for setting in settings]))
    for metric in metrics:
        figures = [_figure(setting, metric, model) for setting in settings]
        columns.append((METRICS[metric].short, figures))
    if any(fails_elsewhere):
        columns.append(("But fails on", fails_elsewhere))
    lines = [
        Line([cells[position] for _, cells in columns], marked=setting.passes)
        for position, setting in enumerate(settings)
    ]
    return Grid([header for header, _ in columns], lines)


def _charts(curves: Sequence[tuple[str, Sequence[Setting]]], model: Model) -> Iterator[Chart]:
    """Yield charts of accuracy against each checked disparity, and of AUC against the first."""
    first = curves[-1][1][0]
    checks = {
        metric: check
        for metric in first.disparities
        if (check := model.check(metric, first.attribute))
    }
    metrics = list(checks) or list(first.disparities)[:1]
    heights = {"changed": "Share of decisions changed", "accuracy": "Accuracy", "auc": "AUC"}
    views = [(metric, "changed" if first.accuracy is None else "accuracy") for metric in metrics]
    for metric, height in [*views, (metrics[0], "auc")]:
        series = [
            Curve(
                name,
                [
                    Point(abs(x), y, _label(setting), setting.passes)
                    for setting in settings
                    if (x := setting.disparities[metric]) is not None
                    and (y := getattr(setting, height)) is not None
                ],
                joined=settings[0].remedy != "group_cutoffs",
            )
            for name, settings in curves
        ]
        check = checks.get(metric)
        limits = (check.min, check.max) if check else (None, None)
        across = METRICS[metric].title + " gap" * (not METRICS[metric].is_ratio)
        accepted = dict.fromkeys(
            quote(setting.groups[metric])
            for _, settings in curves
            for setting in settings
            if metric in setting.accepted
        )
        across = across.capitalize() + f" (accepted for {first_few([*accepted])})" * bool(accepted)
        if any(curve.points for curve in series):
            yield Chart(across, heights[height], series, *limits)
