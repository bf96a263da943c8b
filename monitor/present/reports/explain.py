"""The outline of `explain`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from monitor.config.model import Model
from monitor.figures import mean
from monitor.investigate.balance import BalanceRow
from monitor.investigate.contrasts import AmountGap, Conditional, Pair, RateGap
from monitor.investigate.explain import Explanation
from monitor.investigate.proxies import Proxies
from monitor.investigate.scores import GroupScore
from monitor.metrics import RATES
from monitor.present.document import verdict_document
from monitor.present.reports.explain_contributions import (
    GapKey,
    Units,
    contribution_sections,
    versus,
)
from monitor.present.reports.explain_findings import (
    findings,
    gap_key,
    lead_gaps,
    stratified,
    summary,
)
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
    gap,
    points,
    ranged,
)
from monitor.present.reports.output import OutlineFormat, outline_document, write_outline
from monitor.present.steps import SOME_INPUT, InputOptions, after_explain
from monitor.present.words import NOT_PROOF, inputs, percent
from monitor.report import DisparityRow, Report
from monitor.wording import first_few

MAX_PROXIES, MAX_CURVES, MAX_PAIRS = 5, 6, 10
VERDICTS = {"predicts": "Yes", "no_evidence": "No evidence", "cannot_tell": "Cannot tell"}
BALANCE = {
    "demographic_parity": "Parity",
    "pmi": "PMI",
    "normalised_pmi": "nPMI",
    "sorensen_dice": "Dice",
    "jaccard": "Jaccard",
    "kendall_tau": "Tau",
    "log_likelihood_ratio": "LLR",
    "welch_t": "t",
    "welch_p": "p",
    "normalised_mean_difference": "NMD",
}
KEY = (
    "A gap is a group's figure less its reference's, with a 95% interval. Rates differ in points.",
    f"{MARK} marks a finding: too large for chance, given how many things were tried.",
    f"These are associations, not causes. {NOT_PROOF}",
)


def write_explanation(
    explanation: Explanation,
    report: Report,
    format: OutlineFormat,
    path: Path | None,
    options: InputOptions,
) -> None:
    outline = explanation_outline(explanation, report, options)
    write_outline(outline, explanation_document(outline, explanation, report), format, path)


def explanation_document(
    outline: Outline, explanation: Explanation, report: Report
) -> dict[str, object]:
    verdict = verdict_document(report, explanation.attributes, explanation.version)
    return outline_document(
        outline, explanation, findings=[*map(asdict, findings(explanation))], **verdict
    )


def explanation_outline(
    explanation: Explanation, report: Report, options: InputOptions = SOME_INPUT
) -> Outline:
    model, harms = (
        report.models[0].settings,
        harms_of(report, explanation.attributes, explanation.version),
    )
    harmed = [_key(finding.row) for finding in harms.open]
    accepted = {*map(_key, harms.accepted)} - {*harmed}
    leads = [gap_key(row) for row in lead_gaps(explanation, harmed)]
    sections = [
        *contribution_sections(explanation, leads, accepted),
        *_gaps(explanation, model, accepted),
        *_comparisons(explanation),
        *_scores(explanation, model),
    ]
    about = (
        "Each gap is the first group's measure less the second's. Parity is the mean difference."
    )
    sections.append(Section("Balance", about, list(_balance(explanation.balance))))
    steps = after_explain(
        model,
        options,
        [finding.row for finding in harms.open],
        has_findings=bool(findings(explanation) or harms.elsewhere),
        given=explanation.given,
    )
    return Outline(
        f"{explanation.model}: where the disparity comes from",
        [*harms.paragraphs, *summary(explanation, harmed)],
        [section for section in sections if section.blocks],
        [*inputs(report), *explanation.notes],
        KEY,
        "warning",
        steps,
    )


def _key(row: DisparityRow) -> GapKey:
    return row.attribute, row.group, "amounts" if RATES[row.rate].amount else "decisions"


def _name(pair: Pair) -> str:
    return f"{pair.attribute}: {versus(pair)}"


def _gaps(
    explanation: Explanation, model: Model, accepted: Collection[GapKey]
) -> Iterator[Section]:
    """Yield the sections on the gaps in decisions and in amounts."""

    def line(row: RateGap | AmountGap, *figures: str) -> Line:
        name = f"{row.attribute}: {row.group}" + " (accepted)" * (gap_key(row) in accepted)
        size = Units(gap_key(row)[2], row.gap).cell(row.gap)
        return Line([name, row.reference, *figures, size], row.finding, row.gap)

    if lines := [
        line(row, percent(row.rate), percent(row.reference_rate)) for row in explanation.gaps
    ]:
        among = f", among predictions whose outcome was {explanation.given}" * bool(
            explanation.given
        )
        grid = Grid(["Group", "Reference", "Rate", "Reference rate", "Gap"], lines)
        about = f"How often each group gets a favourable decision{among}."
        yield Section("Gaps", about, [Block(grid=grid)])
    lines = [line(row, mean(row.mean), mean(row.reference_mean)) for row in explanation.amount_gaps]
    if lines and (amount := model.predictions.amount):
        grid = Grid(["Group", "Reference", "Mean", "Reference mean", "Gap"], lines, unit=1)
        about = (
            f"Each group's mean {amount.field}. A {amount.favourable} one is good for the person."
        )
        yield Section("Amounts", about, [Block(grid=grid)])


def _comparisons(explanation: Explanation) -> Iterator[Section]:
    yield Section(
        "Proxies",
        "How well a feature tells a group from its reference, on held-out rows. "
        "An AUC of 0.5 is a guess, and 1 is certainty. The model need not read a proxy.",
        [
            _proxies(row, detail=position > 0)
            for _, rows in groupby(explanation.proxies, lambda row: row.attribute)
            for position, row in enumerate(rows)
            if row.features
        ],
    )
    if explanation.awareness:
        yield _awareness(explanation)
    about = "The gap within each stratum, and across them all (Mantel-Haenszel)."
    blocks = [
        _conditional(row, detail=position > 0 and not row.reverses)
        for _, rows in groupby(explanation.conditional or (), lambda row: row.attribute)
        for position, row in enumerate(rows)
    ]
    yield Section("Conditional", about, blocks)
    if explanation.gaps:
        yield _slices(explanation)


def _proxies(row: Proxies, *, detail: bool) -> Block:
    lines = [
        Line(
            [proxy.feature, ranged(proxy.auc), decimal(proxy.decision_auc)],
            proxy.finding,
            proxy.auc,
        )
        for proxy in row.features[:MAX_PROXIES]
    ]
    if row.together:
        cells = [f"All {len(row.features)} together", ranged(row.together), ""]
        lines.append(Line(cells, row.finding, row.together))
    grid = Grid(["Feature", "AUC for the group", "AUC for the decision"], lines, origin=0.5, unit=1)
    return Block(f"{row.attribute}: {versus(row)}", grid, detail=detail)


def _awareness(explanation: Explanation) -> Section:
    rows = explanation.awareness or []
    lines = [
        Line(
            [
                _name(row),
                points(before.gap.value),
                gap(row.remaining_gap),
                decimal(row.decision_auc.value if row.decision_auc else None, 3),
                VERDICTS[row.verdict],
            ],
            row.finding,
            row.remaining_gap,
        )
        for row, before in zip(rows, explanation.gaps, strict=True)
    ]
    aside = dict.fromkeys((row.attribute, row.set_aside) for row in rows if row.set_aside)
    remarks = [f"Set aside for restating {name}: {first_few(fields)}." for name, fields in aside]
    headers = ["Group", "Gap", "With features alike", "Features' AUC", "Still predicts"]
    about = (
        "Whether the attribute still predicts the decision once the features are known, on "
        "held-out rows. Where the features predict decisions poorly, a missing one may be why."
    )
    return Section("Awareness", about, [Block(grid=Grid(headers, lines), remarks=remarks)])


def _conditional(row: Conditional, *, detail: bool) -> Block:
    lines = [
        Line(
            [
                stratum.where,
                f"{percent(stratum.rate)} of {stratum.predictions:,}",
                f"{percent(stratum.reference_rate)} of {stratum.reference_predictions:,}",
                decimal(stratum.ratio),
                gap(stratum.gap),
            ],
            estimate=stratum.gap,
        )
        for stratum in row.strata
    ]
    ratio = decimal(row.adjusted_ratio.value if row.adjusted_ratio else None)
    lines += [
        Line(["Adjusted", "", "", ratio, gap(row.adjusted_gap)], row.finding, row.adjusted_gap),
        Line(["Pooled", "", "", "", gap(row.pooled_gap)], estimate=row.pooled_gap),
    ]
    grid = Grid(["Stratum", "Group", "Reference", "Ratio", "Gap"], lines)
    remarks = [stratified(row)] * row.reverses
    return Block(f"{row.attribute}: {versus(row)}", grid, remarks=remarks, detail=detail)


def _slices(explanation: Explanation) -> Section:
    lines = [
        Line(
            [
                f"{_name(subgroup)}, where {subgroup.where}",
                percent(subgroup.share),
                gap(subgroup.gap),
                points(subgroup.gap_elsewhere.value),
            ],
            True,
            subgroup.gap,
        )
        for subgroup in explanation.slices
    ]
    block = Block(grid=Grid(["Slice", "Of the group", "Gap there", "Elsewhere"], lines))
    about = (
        "Where a gap concentrates: found in half of the rows, confirmed and measured in the rest."
    )
    return Section("Slices", about, [block if lines else Block(remarks=["None was confirmed."])])


def _scores(explanation: Explanation, model: Model) -> Iterator[Section]:
    gaps = {(row.attribute, row.group): row for row in explanation.score_gaps or ()}
    blocks = []
    for attribute, run in groupby(explanation.scores or (), lambda row: row.attribute):
        rows, lines = list(run), []
        is_probability = any(row.calibration_error is not None for row in rows)
        for row in rows:
            apart = gaps.get((attribute, row.group))
            cells = [versus(apart) if apart else row.group, f"{row.outcomes:,}", ranged(row.auc)]
            cells += [percent(row.calibration_error)] * is_probability
            marked = bool(apart and (apart.auc_finding or apart.outcome_finding))
            lines.append(Line([*cells, gap(apart.outcome_gap) if apart else ""], marked, row.auc))
        headers = ["Group", "Outcomes", "AUC", *["Calibration error"] * is_probability]
        grid = Grid([*headers, "Outcome gap at equal scores"], lines, origin=0.5, unit=1)
        blocks.append(Block(attribute, grid, list(_calibration(rows, model, is_probability))))
    about = "How well the score ranks each group, and whether a score means the same in each."
    yield Section("Scores", about, blocks)


def _calibration(rows: Sequence[GroupScore], model: Model, is_probability: bool) -> Iterator[Chart]:
    """Yield the chart of outcomes by score, if any group has enough bins for a curve."""
    curves = [_calibration_curve(row) for row in rows if len(row.calibration) > 1][:MAX_CURVES]
    if curves and (score := model.predictions.score):
        diagonal = (0, 1) if score.favourable == "high" else (1, 0)
        label = "Share of favourable outcomes"
        yield Chart(score.field, label, curves, diagonal=diagonal if is_probability else None)


def _calibration_curve(row: GroupScore) -> Curve:
    dots = []
    for score_bin in row.calibration:
        rate = score_bin.favourable_outcome_rate
        title = f"{score_bin.where}: {ranged(rate)} of {score_bin.outcomes:,}"
        dots.append(Point(score_bin.mean_score, rate.value, title))
    return Curve(row.group, dots)


def _balance(rows: Sequence[BalanceRow]) -> Iterator[Block]:
    for (attribute, on), table in groupby(rows, lambda row: (row.attribute, row.on)):
        pairs = {
            f"{first} - {second}": {row.measure: row.value for row in measures}
            for (first, second), measures in groupby(table, lambda row: (row.group_a, row.group_b))
        }
        clearest = sorted(pairs, key=lambda pair: -abs(pairs[pair]["welch_t"] or 0))[:MAX_PAIRS]
        lines = [
            Line([pair, *(_measure(measure, pairs[pair][measure]) for measure in BALANCE)])
            for pair in clearest
        ]
        more = f"The clearest {MAX_PAIRS} of {len(pairs):,} pairs. --format json has them all."
        yield Block(
            f"{attribute}, on {on}",
            Grid(["Pair", *BALANCE.values()], lines),
            remarks=[more] * (len(pairs) > MAX_PAIRS),
            detail=True,
        )


def _measure(name: str, value: float | None) -> str:
    if name == "welch_p" and value is not None:
        return "<0.001" if value < 0.001 else decimal(value, 3)
    return decimal(value, 1 if name == "welch_t" else 2)
