"""What `whatif` found, in sentences: the remedy that it recommends, and what the others cost."""

from collections.abc import Iterator, Sequence

from monitor.config.model import Model
from monitor.investigate.cutoffs import Setting
from monitor.investigate.rollback import Rollback
from monitor.investigate.whatif import WhatIf
from monitor.metrics import METRICS
from monitor.present.reports.explain_findings import left_out_as_scores
from monitor.present.reports.outline import decimal, points
from monitor.present.words import percent
from monitor.report import DisparityRow
from monitor.wording import first_few, quote


def summary(what_if: WhatIf, model: Model, harmed: Sequence[DisparityRow] = ()) -> list[str]:
    """Return the paragraphs on remedies. `harmed` has the audit's rows that are past a limit."""
    paragraphs = [*_recommendation(what_if)]
    if untried := _untried(what_if, harmed):
        paragraphs.append(
            f"No cutoff or retrained model here is judged by {first_few(untried)}, which the audit "
            "finds past a limit. A setting that meets the other checks may leave that as it is."
        )
    for today in what_if.current:
        if sentences := [*_by_attribute(what_if, today, harmed)]:
            paragraphs.append(" ".join(sentences))
        if models := on_attribute(what_if.retrain, today):
            paragraphs.append(_retrained(models))
    paragraphs += left_out_as_scores(what_if.likely_scores)
    if model.segments and what_if.current:
        segments = first_few(list(model.segments))
        paragraphs.append(
            f"Checks are judged within each {segments} too. The worst figure is shown."
        )
    if what_if.learnt == "decisions":
        paragraphs.append(
            "There are no outcomes, so the retrained models learn the recorded decision: their "
            "accuracy and AUC say how well they copy it, not whether it was right."
        )
    return paragraphs + [what_if.refusal] * bool(what_if.refusal)


def on_attribute(settings: Sequence[Setting] | None, today: Setting) -> list[Setting]:
    return [setting for setting in settings or () if setting.attribute == today.attribute]


def _recommendation(what_if: WhatIf) -> Iterator[str]:
    """Yield the previous version if it passes, and then the best setting that treats all alike."""
    if what_if.previous_version:
        yield _go_back(what_if.previous_version)
    if best := what_if.recommended:
        lead = "Otherwise" if what_if.previous_version else "Recommended"
        [today] = (today for today in what_if.current if today.attribute == best.attribute)
        yield f"{lead}: {_phrase(best)}, which meets the checks. It {_price(best, today)}."
    elif what_if.remedied is False:
        yield "No remedy that was tried meets all checks."
    elif what_if.remedied and not what_if.previous_version:
        yield (
            "No remedy is recommended: the only ones that meet all checks decide by a person's "
            "group, which is unlawful in many settings."
        )


def _go_back(rollback: Rollback) -> str:
    how = "is within every limit that can be judged"
    if not rollback.is_proven:
        how = "meets the checks by its estimates, though not every one is proven"
    return (
        f"Recommended: go back from version {quote(rollback.instead_of)} to "
        f"{quote(rollback.version)}. On {rollback.predictions:,} predictions, that version {how}."
    )


def _untried(what_if: WhatIf, harmed: Sequence[DisparityRow]) -> list[str]:
    """Name the checks that the audit finds past a limit, and by which no setting fails today."""
    fails = {(today.attribute, metric) for today in what_if.current for metric in today.fails}
    titles = (
        f"{METRICS[row.metric].title} by {row.attribute}"
        + " within segments" * bool(row.segment)
        + f" in version {quote(row.version)} alone" * (row.version != what_if.version)
        for row in harmed
        if what_if.current and (row.attribute, row.metric) not in fails
    )
    return [*dict.fromkeys(titles)]


def _by_attribute(what_if: WhatIf, today: Setting, harmed: Sequence[DisparityRow]) -> Iterator[str]:
    """Yield the sentences on one attribute: what fails today, and what other remedies cost."""
    by = f"By {today.attribute},"
    if today.meets_checks is not False:
        if any(row.attribute == today.attribute for row in harmed):
            return
        if today.meets_checks is None:
            yield f"{by} no check can be judged."
        else:
            but = ", but for accepted gaps" * bool(today.accepted)
            yield f"{by} the recorded decisions meet the checks that can be judged{but}."
        return
    failed = " and ".join(METRICS[metric].title for metric in today.fails)
    yield f"{by} the recorded decisions fail {failed}."
    if not (cutoffs := on_attribute(what_if.common_cutoff, today)):
        return
    cheapest = on_attribute(what_if.cheapest, today)
    common = [setting for setting in cheapest if not setting.decides_by_group]
    if passing := [setting for setting in cutoffs if setting.is_remedy]:
        gentlest = min(passing, key=lambda setting: setting.cost("changes"))
        if what_if.recommended and gentlest.changed < what_if.recommended.changed:
            yield (
                f"Of the common cutoffs that meet the checks, {gentlest.cutoff:.12g} changes the "
                f"fewest decisions: it {_price(gentlest, today)}."
            )
    elif common:
        yield f"Those checks are met by {_phrase(common[0])}, {_but_not(common[0])}."
    else:
        yield (
            "No common cutoff meets all the checks at once."
            if cheapest
            else "None of the cutoffs tried meets the checks."
        )
    if by_group := [setting for setting in cheapest if setting.decides_by_group]:
        but = f", {_but_not(by_group[0])}" * bool(by_group[0].fails_elsewhere)
        yield (
            f"For comparison only, since it decides by group: {_phrase(by_group[0])} meets them"
            f"{but}. It {_price(by_group[0], today)}."
        )


def _but_not(setting: Setting) -> str:
    return f"but not those on {first_few(setting.fails_elsewhere)}"


def _retrained(models: Sequence[Setting]) -> str:
    """Compare the retrained models."""
    sizes = {
        setting.model: decimal(
            None if setting.mean_difference is None else abs(setting.mean_difference)
        )
        + ("" if setting.auc is None else f" (AUC {setting.auc:.3f})")
        for setting in models
    }
    comparison = (
        f"Retrained, the size of the mean difference is {sizes['baseline']} for the baseline, "
        f"{sizes['attribute_removed']} without {models[0].attribute}, and "
        f"{sizes['counterfactual']} for the counterfactual model, which decides by group."
    )
    none_meets = all(setting.meets_checks is False for setting in models)
    return comparison + " No model meets the checks." * none_meets


def _price(setting: Setting, today: Setting) -> str:
    """Say how a setting's decisions and accuracy differ from today's, after the word "it"."""
    price = f"changes {percent(setting.changed)} of decisions, and favours "
    price += f"{percent(setting.favourable_rate)} instead of {percent(today.favourable_rate)}"
    if setting.accuracy is None or today.accuracy is None:
        return price
    change = points(setting.accuracy - today.accuracy)
    return f"{price}, at an accuracy of {percent(setting.accuracy)} ({change} points)"


def _phrase(setting: Setting) -> str:
    if setting.remedy == "retrain":
        return f"a model that is retrained without {setting.attribute}"
    if setting.remedy == "common_cutoff":
        return f"a common cutoff of {setting.cutoff:.12g}"
    if setting.remedy == "reject_option":
        return f"reject-option classification within {setting.band:.12g} of {setting.cutoff:.12g}"
    cutoffs = [f"{quote(group)} {cutoff:.12g}" for group, cutoff in setting.cutoffs.items()]
    return f"a cutoff per group ({', '.join(cutoffs)})"
