"""One model in depth. Every query takes the `max` over agents, so a pair doubles nothing."""

from grafana_foundation_sdk.builders.dashboard import Row

from dashboards import panels
from dashboards.fleet import STATUS, incidents, model_status
from monitor.metrics import METRICS, RATES

MODEL = 'model="$model"'
GROUPS = f'{MODEL}, attribute="$attribute", group=~"$group", segment=""'
CHECKS = f'{GROUPS}, version="$version", window="$window"'
COUNTS = f'{GROUPS}, version="$version", window="$counts_window"'
IMPACT = 'metric="disparate_impact"'
LIMIT = panels.style("red", lineStyle={"fill": "dash", "dash": [10, 6]}, lineWidth=1)
NO_OUTCOMES = "Cannot tell: no outcomes, or only selective ones"


def model():
    status = f"fairness_check_status{{{MODEL}}}"
    predictions = f"fairness_window_predictions{{{MODEL}}}"
    groups = f'fairness_window_predictions{{{MODEL}, attribute="$attribute"}}'
    board = panels.board(
        "fairmon-model",
        "Model",
        "One model's checks, rates and counts, by group.",
        panels.variable("model", "fairmon_events_total"),
        panels.variable("version", predictions, first="(all)"),
        panels.variable("attribute", predictions),
        panels.variable("group", groups, several=True),
        panels.variable("metric", status, several=True),
        panels.variable("window", status, first="24h"),
        panels.variable("counts_window", predictions, label="window", first="24h"),
    )
    for title, contents in {
        "Status": _status(),
        "Checks by $attribute, over $window": _checks(),
        "Disparate impact of each group, over $window": [_impact()],
        "Versions side by side": _versions(),
        "Rates and counts, over $counts_window": _counts(),
    }.items():
        board.with_row(Row(title))
        for panel in contents:
            board.with_panel(panel)
    return board


def _status():
    window = f'{MODEL}, window="$window"'
    unknown = f'fairness_check_unknown_groups{{{window}, version="$version"}}'
    return [
        panels.tiles("Status", STATUS, "Status", model_status(MODEL), names=panels.STATUSES),
        panels.tiles(
            "Window covered",
            "The share of the window since the first prediction on record.",
            "Covered",
            f"max(fairness_window_covered_ratio{{{window}}})",
            unit="percentunit",
        ),
        panels.tiles(
            "Losses in the window",
            "Stretches of records that left a topic before they were read.",
            "Losses",
            f"max(fairness_window_gaps{{{window}}})",
        ),
        panels.tiles(
            "Share of ids counted",
            "Below 100%, every count here is that of a sample, and is not scaled up.",
            "Proportion",
            f"max(fairness_sample_ratio{{{MODEL}}})",
            unit="percentunit",
        ),
        incidents(MODEL),
        panels.rows(
            "What cannot be judged",
            "Groups without a verdict in this version and window, by reason. This is not a pass.",
            ["attribute", "metric", "reason"],
            {"Groups": f"max by (attribute, metric, reason) ({unknown})"},
            empty="None reported",
        ),
        panels.timeline(
            "Every check, over $window",
            "The worst judged group of any version. 'Cannot tell' where none is judged.",
            "{{metric}} by {{attribute}}",
            f"max by (metric, attribute) (fairness_check_status{{{window}}})",
        ),
        panels.timeline(
            "Every window",
            "The worst judged group of any check. A fair model's short windows are often suspect.",
            "{{window}}",
            f"max by (window) (fairness_check_status{{{MODEL}}})",
        ),
    ]


def _checks():
    chosen = f'{CHECKS}, metric=~"$metric"'
    columns = {
        name.capitalize(): f"max by (metric, group) (fairness_check_{name}{{{chosen}}})"
        for name in ("status", "value", "lower", "upper")
    }
    differences = "|".join(name for name, metric in METRICS.items() if not metric.is_ratio)
    either_way = _limits(f'metric=~"$metric", metric=~"{differences}"', "metric")
    limits = _limits('metric=~"$metric"', "bound")
    return [
        panels.rows(
            "Now",
            "Each group against its reference, with the ends of its interval.",
            ["metric", "group"],
            columns,
            span=24,
        )
        .decimals(3)
        .override_by_name("Status", panels.coloured(panels.STATUSES)),
        panels.lines(
            "$metric",
            "Each judged group. A line breaks where the group is unknown or is the reference.",
            {"{{group}}": _judged(chosen, "group"), "Limit": f"{limits} or -{either_way}"},
            unit="none",
        )
        .repeat("metric")
        .repeat_direction("h")
        .max_per_row(2)
        .span(24)
        .override_by_query("B", LIMIT),
    ]


def _impact():
    own = f"{CHECKS}, {IMPACT}"
    unknown = f"max(fairness_check_value{{{own}}}) and max(fairness_check_status{{{own}}}) == -1"
    # The reference has no check of its own; in an exported window its ratio of 1 is still known.
    unchecked = (
        f"max(fairness_disparate_impact{{{CHECKS}}} unless on () fairness_check_status{{{own}}})"
    )
    return (
        panels.lines(
            "$group",
            "The favourable rate over the reference's, with its interval. It is a breach once the "
            "whole band is past the limit.",
            {
                "Value": _judged(own, "group"),
                "Upper": f"max(fairness_check_upper{{{own}}})",
                "Lower": f"max(fairness_check_lower{{{own}}})",
                "Limit": _limits(IMPACT, "bound"),
                "Cannot tell": unknown,
                "Reference or not checked": unchecked,
            },
            unit="none",
            span=24,
        )
        .repeat("group")
        .repeat_direction("h")
        .max_per_row(3)
        .override_by_query("A", panels.style("blue"))
        .override_by_query(
            "B", panels.style("blue", lineWidth=0, fillOpacity=15, fillBelowTo="Lower")
        )
        .override_by_query("C", panels.style("blue", lineWidth=0))
        .override_by_query("D", LIMIT)
        .override_by_query("E", panels.style("purple", drawStyle="points"))
        .override_by_query("F", panels.style("gray"))
    )


def _versions():
    every = f'{GROUPS}, window="$window"'
    counts = f'{GROUPS}, window="$counts_window"'
    impact = _judged(f"{every}, {IMPACT}", "version, group")
    return [
        panels.timeline(
            "Status by version, over $window",
            "The worst judged group of the attribute. A retired version drops out.",
            "{{version}}",
            f"max by (version) (fairness_check_status{{{every}}})",
            span=8,
        ),
        panels.lines(
            "Lowest disparate impact by version",
            "That of the worst-treated judged group.",
            {
                "{{version}}": f"min by (version) ({impact})",
                "Limit": _limits(IMPACT, "bound"),
            },
            unit="none",
            span=8,
        ).override_by_query("B", LIMIT),
        panels.lines(
            "Predictions by version, over $counts_window",
            "Those of the chosen groups. (all) is the pool of every version.",
            {
                "{{version}}": "sum by (version) "
                f"(max by (version, group) (fairness_window_predictions{{{counts}}}))"
            },
            span=8,
        ),
    ]


def _counts():
    def by_group(name, only=""):
        return f"max by (group) (fairness_{name}{{{COUNTS}{only}}})"

    rates = [
        panels.lines(
            name.replace("_", " ").capitalize(),
            f"{RATES[name].formula} A line breaks where the rate is undefined.",
            {"{{group}}": by_group(name)},
            unit="percentunit",
            span=8,
            empty=NO_OUTCOMES if RATES[name].needs_outcomes else panels.NO_DATA,
        )
        for name in (
            *("favourable_rate", "true_positive_rate", "false_positive_rate"),
            *("positive_predictive_value", "accuracy", "coverage"),
        )
    ]
    cells = ("tp", "fp", "fn", "tn")
    return [
        *rates,
        panels.lines(
            "Group sizes",
            "Predictions in the window. (missing) and (other) are never judged.",
            {"{{group}}": by_group("window_predictions")},
        ),
        panels.rows(
            "Confusion counts",
            "Predictions with an outcome, in the window moved back by the outcome delay.",
            ["group"],
            {cell.upper(): by_group("window_confusion", f', cell="{cell}"') for cell in cells},
            empty=NO_OUTCOMES,
        ),
    ]


def _judged(selector, labels):
    """Only values with a verdict: an unknown one must not be drawn like a healthy one."""
    value, status = (f"fairness_check_{name}{{{selector}}}" for name in ("value", "status"))
    return f"max by ({labels}) ({value} and {status} >= 0)"


def _limits(metric, labels):
    own, shared = (
        f'fairness_check_threshold{{{MODEL}, {metric}, attribute="{name}"}}'
        for name in ("$attribute", "")
    )
    return f"max by ({labels}) ({own} or {shared})"
