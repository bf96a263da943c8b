"""The table of rates and metrics. Each is one row, and no other module compares their names.

A metric's config value, limits, gauge, wording, direction and needs all follow from its row.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple, TypeVar

SideName = Literal["favourable", "unfavourable", "positive", "negative"]
"""`positive` is whichever of the first two a model's config names, and `negative` the other."""


class Cases(NamedTuple):
    """The predictions with this decision and this outcome; None is any.

    An outcome is `due` once its prediction has matured, and `as decided` if it bears that out.
    Predictions without a usable decision are left out, unless `undecided` says otherwise.
    """

    decision: SideName | None = None
    outcome: SideName | Literal["due", "known", "as decided"] | None = None
    undecided: Literal["no", "only", "too"] = "no"


class Rate(NamedTuple):
    """The share of its trials that are hits, or with an `amount`, that amount's mean over them."""

    name: str
    hits: Cases
    trials: Cases
    phrase: str
    """What a group does at this rate."""
    formula: str = ""
    """The help text of the rate's gauge. A rate without one is only compared, and has no column."""
    short: str = ""
    amount: Literal["", "predicted", "actual", "residual", "error", "observed"] = ""

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")

    @property
    def needs_outcomes(self) -> bool:
        return self.trials.outcome is not None

    @property
    def of_undecided(self) -> bool:
        """Whether the hits are the predictions without a usable decision."""
        return self.hits == UNDECIDED

    @property
    def needs_decisions(self) -> bool:
        return bool(self.hits.decision) or self.hits.outcome == "as decided"

    @property
    def needs_results(self) -> bool:
        return self.trials.outcome not in (None, "due")

    @property
    def alone(self) -> bool:
        """Whether a group is compared with its own predictions, and not with another group."""
        return self.amount == "observed"

    @property
    def mixes_decisions(self) -> bool:
        """Whether the trials hold outcomes of both decisions.

        Such a rate is wrong where only one decision gets outcomes.
        """
        return self.trials.decision is None and self.needs_results

    def given(self, positive: str) -> str | None:
        """Return the outcome of the people whom an error rate is about; None for other rates."""
        return sides(positive).get(self.trials.outcome or "")

    def lowest_is_best(self, positive: str, amounts: str = "high") -> bool:
        """Return whether the best-treated group is the one with the lowest value of this rate.

        That holds for a rate of unfavourable decisions, and for the share of favourable decisions
        that turn out badly. `amounts` is the favourable end of the amounts, and a prediction that
        errs away from that end is a harm.
        """
        if self.amount:
            return self.amount == "error" or (amounts == "low") != (self.amount == "residual")
        if self.of_undecided:
            return True
        if self.trials.decision:
            return self.hits.outcome == "unfavourable"
        decided = self.hits.decision
        return decided is not None and sides(positive)[decided] == "unfavourable"


class Scale(StrEnum):
    RATIO = "ratio"
    DIFFERENCE = "difference"

    @property
    def parity(self) -> float:
        """The value of two groups that are treated alike."""
        return 1.0 if self is Scale.RATIO else 0.0


class Metric(NamedTuple):
    """A disparity: a group's rate against its reference's. Of two rates, the worse counts."""

    name: str
    rates: tuple[Rate, ...]
    scale: Scale
    title: str
    short: str
    """The heading of the metric's column."""
    meaning: str
    always: bool = False
    """Whether it has rows and a gauge even where it is not checked."""
    method: str = "rates"
    """The kind of comparison that judges it: `rates`, `means`, `calibration` or `change`."""

    @property
    def is_change(self) -> bool:
        """Whether it compares a ratio with the same ratio in a check's `baseline`."""
        return self.method == "change"

    @property
    def of_amounts(self) -> bool:
        """Whether it compares means of amounts, in which case a difference is standardised.

        Such a metric has rows wherever the model has its amounts.
        """
        return bool(self.rates[0].amount)

    @property
    def of_undecided(self) -> bool:
        """Whether it compares how often groups get no decision."""
        return self.rates[0].of_undecided

    @property
    def by_segment(self) -> bool:
        """Whether it is also judged within each value of a segment."""
        return not self.is_change

    @property
    def is_ratio(self) -> bool:
        return self.scale is Scale.RATIO

    @property
    def needs_outcomes(self) -> bool:
        return any(rate.needs_outcomes for rate in self.rates)

    @property
    def needs_decisions(self) -> bool:
        """Whether it depends on which decisions are favourable, and so is judged at each cut."""
        return any(rate.needs_decisions for rate in self.rates)

    @property
    def mixes_decisions(self) -> bool:
        return any(rate.mixes_decisions for rate in self.rates)

    def cases(self, rate: Rate) -> object:
        """Return a key that is the same for all metrics whose tests read the same cases."""
        return self.method, rate.amount, rate.trials

    def leading_rate(self, positive: str) -> Rate:
        """Return the rate by which the best group is chosen, for all of the metric's rates.

        Of two, that is the rate among people with a favourable outcome. By the other, a group that
        is decided by a coin would count as the best treated.
        """
        return max(self.rates, key=lambda rate: rate.given(positive) == "favourable")

    @property
    def gauge(self) -> str:
        """The name of the metric's Prometheus gauge."""
        name = self.name.removesuffix("_difference")
        return f"fairness_{name}{'' if self.is_ratio else '_difference'}"


def sides(positive: str) -> dict[str, str]:
    """Map each `SideName` to `favourable` or `unfavourable`, in a model with this `positive`."""
    negative = "unfavourable" if positive == "favourable" else "favourable"
    return {"positive": positive, "negative": negative, positive: positive, negative: negative}


RateOrMetric = TypeVar("RateOrMetric", Rate, Metric)


def _by_name(*rows: RateOrMetric) -> dict[str, RateOrMetric]:
    return {row.name: row for row in rows}


RATIO, DIFFERENCE = Scale.RATIO, Scale.DIFFERENCE
ALL, KNOWN, DUE = Cases(), Cases(outcome="known"), Cases(outcome="due")
UNDECIDED, DECIDED_OR_NOT = Cases(undecided="only"), Cases(undecided="too")
TP, FP = Cases("positive", "positive"), Cases("positive", "negative")
FN, TN = Cases("negative", "positive"), Cases("negative", "negative")
POSITIVES, NEGATIVES = Cases(outcome="positive"), Cases(outcome="negative")

# fmt: off
RATES: Mapping[str, Rate] = _by_name(
    FAVOURABLE_RATE := Rate("favourable_rate", Cases("favourable"), ALL,
        "gets favourable decisions", "Favourable decisions over predictions."),
    UNFAVOURABLE_RATE := Rate("unfavourable_rate", Cases("unfavourable"), ALL,
        "gets unfavourable decisions"),
    ADVERSE_ERROR_RATE := Rate("adverse_error_rate", Cases("unfavourable", "favourable"),
        Cases(outcome="favourable"), "gets unfavourable decisions"),
    ADVERSE_OUTCOME_RATE := Rate("adverse_outcome_rate", Cases("favourable", "unfavourable"),
        Cases("favourable", "known"), "has unfavourable outcomes"),
    UNDECIDED_RATE := Rate("undecided_rate", UNDECIDED, DECIDED_OR_NOT,
        "goes without a decision"),
    Rate("base_rate", Cases(outcome="favourable"), KNOWN,
        "has favourable outcomes", "Favourable outcomes over outcomes."),
    Rate("coverage", KNOWN, DUE,
        "has known outcomes", "Outcomes over matured predictions."),
    TPR := Rate("true_positive_rate", TP, POSITIVES,
        "gets {positive} decisions", "TP / (TP + FN).", "TPR"),
    FNR := Rate("false_negative_rate", FN, POSITIVES,
        "gets {negative} decisions", "FN / (TP + FN).", "FNR"),
    FPR := Rate("false_positive_rate", FP, NEGATIVES,
        "gets {positive} decisions", "FP / (FP + TN).", "FPR"),
    Rate("true_negative_rate", TN, NEGATIVES,
        "gets {negative} decisions", "TN / (FP + TN).", "TNR"),
    PPV := Rate("positive_predictive_value", TP, Cases("positive", "known"),
        "gets correct decisions", "TP / (TP + FP).", "PPV"),
    NPV := Rate("negative_predictive_value", TN, Cases("negative", "known"),
        "gets correct decisions", "TN / (TN + FN).", "NPV"),
    ACCURACY := Rate("accuracy", Cases(outcome="as decided"), KNOWN,
        "gets correct decisions", "(TP + TN) / outcomes.", "Accuracy"),
    AMOUNT := Rate("mean_amount", ALL, ALL, "has a mean amount",
        "The mean of the predictions' amounts.", "Mean amount", "predicted"),
    Rate("mean_actual", DUE, DUE, "has a mean actual amount",
        "The mean of the outcomes' amounts.", "Mean actual", "actual"),
    RESIDUAL := Rate("mean_residual", DUE, DUE, "has a mean residual (actual less predicted)",
        "The mean of the actual less the predicted amount.", "Residual", "residual"),
    ERROR := Rate("mean_absolute_error", DUE, DUE, "has a mean absolute error",
        "The mean distance of the actual from the predicted amount.", "Abs. error", "error"),
    OBSERVED := Rate("observed_over_expected", DUE, DUE, "has outcomes",
        "What happened over what was predicted.", "Obs./exp.", "observed"),
)

METRICS: Mapping[str, Metric] = _by_name(
    Metric("disparate_impact", (FAVOURABLE_RATE,), RATIO, "disparate impact", "Impact",
        "Ratio of favourable rates", always=True),
    Metric("adverse_ratio", (UNFAVOURABLE_RATE,), RATIO, "adverse ratio", "Adverse",
        "Ratio of unfavourable rates"),
    Metric("adverse_error_ratio", (ADVERSE_ERROR_RATE,), RATIO, "adverse error ratio", "Adv. error",
        "Ratio of unfavourable rates among people with a favourable outcome"),
    Metric("adverse_outcome_ratio", (ADVERSE_OUTCOME_RATE,), RATIO, "adverse outcome ratio",
        "Adv. outcome", "Ratio of unfavourable outcomes among favourable decisions"),
    UNDECIDED_RATIO := Metric("undecided_ratio", (UNDECIDED_RATE,), RATIO, "undecided ratio",
        "Undecided", "Ratio of the shares of predictions without a usable decision"),
    Metric("disparate_impact_change", (FAVOURABLE_RATE,), RATIO, "change in disparate impact",
        "Impact change", "Ratio of favourable rates now, over that in the baseline",
        method="change"),
    Metric("adverse_ratio_change", (UNFAVOURABLE_RATE,), RATIO, "change in adverse ratio",
        "Adv. change", "Ratio of unfavourable rates now, over that in the baseline",
        method="change"),
    Metric("true_positive_ratio", (TPR,), RATIO, "true positive ratio", "TPR ratio",
        "Ratio of true positive rates"),
    Metric("false_positive_ratio", (FPR,), RATIO, "false positive ratio", "FPR ratio",
        "Ratio of false positive rates"),
    Metric("false_negative_ratio", (FNR,), RATIO, "false negative ratio", "FNR ratio",
        "Ratio of false negative rates"),
    Metric("ppv_ratio", (PPV,), RATIO, "positive predictive value ratio", "PPV ratio",
        "Ratio of how often a positive decision is right"),
    Metric("npv_ratio", (NPV,), RATIO, "negative predictive value ratio", "NPV ratio",
        "Ratio of how often a negative decision is right"),
    Metric("demographic_parity", (FAVOURABLE_RATE,), DIFFERENCE, "demographic parity", "Mean diff.",
        "Difference in favourable rate", always=True),
    Metric("equal_opportunity", (TPR,), DIFFERENCE, "equal opportunity", "TPR gap",
        "Difference in true positive rate", always=True),
    Metric("false_positive_parity", (FPR,), DIFFERENCE, "false positive parity", "FPR gap",
        "Difference in false positive rate", always=True),
    Metric("equalized_odds", (TPR, FPR), DIFFERENCE, "equalized odds", "Odds gap",
        "The worse difference in true (TPR) or false (FPR) positive rate", always=True),
    Metric("ppv_parity", (PPV,), DIFFERENCE, "positive predictive value parity", "PPV gap",
        "Difference in how often a positive decision is right", always=True),
    Metric("npv_parity", (NPV,), DIFFERENCE, "negative predictive value parity", "NPV gap",
        "Difference in how often a negative decision is right", always=True),
    Metric("accuracy_parity", (ACCURACY,), DIFFERENCE, "accuracy parity", "Acc. gap",
        "Difference in accuracy", always=True),
    Metric("amount_ratio", (AMOUNT,), RATIO, "amount ratio", "Amount",
        "Ratio of mean amounts", method="means"),
    Metric("amount_difference", (AMOUNT,), DIFFERENCE, "amount difference", "Amount gap",
        "Difference in mean amount, in standard deviations", method="means"),
    Metric("residual_parity", (RESIDUAL,), DIFFERENCE, "residual parity", "Residual gap",
        "Difference in actual less predicted, in standard deviations", method="means"),
    Metric("calibration", (OBSERVED,), RATIO, "calibration", "Obs./exp.",
        "Observed over expected", method="calibration"),
    Metric("absolute_error_ratio", (ERROR,), RATIO, "absolute error ratio", "Error ratio",
        "Ratio of mean absolute errors", method="means"),
)
# fmt: on

PUBLISHED_RATES: Mapping[str, Rate] = {
    name: rate for name, rate in RATES.items() if rate.formula and not rate.amount
}
"""The rates in every group's row."""
MEANS: Mapping[str, Rate] = {name: rate for name, rate in RATES.items() if rate.amount}
"""The means in the rows of a model that has their amounts."""
