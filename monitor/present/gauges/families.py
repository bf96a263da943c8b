"""The families of /metrics. The dashboards and the rules are tested against them."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from monitor.metrics import MEANS, METRICS, PUBLISHED_RATES

ATTRIBUTE = ("model", "version", "window", "attribute")
GROUP = (*ATTRIBUTE, "segment", "cut", "group")
"""The pool's series have no `segment`. A series has a `cut` only where its value depends on one."""
CHECK = (*GROUP, "metric")
STREAM = ("model", "stream")
ACCEPTED = ("model", "metric", "attribute", "cut", "group")

CODES = {"unknown": -1, "ok": 0, "suspect": 1, "breach": 2, "warning": 3, "critical": 4}
Sample = tuple[str, tuple[str, ...], float | None]
"""A family's name, its labels' values in order, and a value: None where it is undefined."""


class Family(NamedTuple):
    help: str
    labels: tuple[str, ...] = ()
    kind: Literal["gauge", "counter"] = "gauge"


def compared_means(metrics: Iterable[str]) -> list[str]:
    """Return the means that these metrics compare, since only those are gauges."""
    compared = {rate.name for metric in metrics for rate in METRICS[metric].rates}
    return [name for name in MEANS if name in compared]


FAMILIES: Mapping[str, Family] = {
    "fairness_window_predictions": Family("Predictions in the window.", GROUP),
    "fairness_window_undecided": Family(
        "Predictions in the window that have no usable decision.", GROUP
    ),
    "fairness_window_confusion": Family(
        "Predictions with an outcome, by `cell`: tp, fp, fn or tn. The window is moved back by "
        "`delay`.",
        (*GROUP, "cell"),
    ),
    **{f"fairness_{rate.name}": Family(rate.formula, GROUP) for rate in PUBLISHED_RATES.values()},
    **{f"fairness_{name}": Family(MEANS[name].formula, GROUP) for name in compared_means(METRICS)},
    **{
        metric.gauge: Family(
            f"{metric.meaning}."
            if metric.of_amounts or metric.is_change
            else f"The group's {metric.rates[0].title} over its reference's."
            if metric.is_ratio
            else f"For {metric.name}, the group's rate minus its reference's.",
            GROUP,
        )
        for metric in METRICS.values()
    },
    "fairness_check_value": Family(
        "The value of a checked disparity. A group with too few cases has one too, so read it "
        "with the status.",
        CHECK,
    ),
    "fairness_check_lower": Family("The lower end of the interval around that value.", CHECK),
    "fairness_check_upper": Family(
        "The upper end of the interval around that value, if it has one.", CHECK
    ),
    "fairness_check_status": Family(
        "A check's status: -1 unknown, 0 ok, 1 suspect, 2 breach.", CHECK
    ),
    "fairness_check_unknown_groups": Family(
        "How many groups have the status unknown, by reason, including `inconclusive`.",
        (*ATTRIBUTE, "segment", "cut", "metric", "reason"),
    ),
    "fairness_check_threshold": Family(
        "A check's limit. `bound` is min or max, or warning_min or warning_max for a stricter "
        "check that only warns. Only a check with `attributes` has the label `attribute`.",
        ("model", "metric", "bound", "attribute"),
    ),
    "fairness_alert": Family(
        "1 while the group is in an open incident.",
        ("model", "metric", "attribute", "group", "severity"),
    ),
    "fairness_incident_opened_timestamp_seconds": Family(
        "When an open incident opened or became critical. Incidents with the same `cause` make "
        "one page, and a new `worsening` pages again.",
        ("model", "metric", "attribute", "cause", "worsening"),
    ),
    "fairness_accepted_value": Family("The value at which a gap is accepted.", ACCEPTED),
    "fairness_accepted_until_timestamp_seconds": Family(
        "When the acceptance of a gap expires.", ACCEPTED
    ),
    "fairness_model_status": Family(
        "The model's status: -1 unknown, 0 ok, 1 suspect, 2 breach, 3 warning incident, 4 "
        "critical incident.",
        ("model",),
    ),
    "fairness_window_covered_ratio": Family(
        "The share of the window that lies after the first prediction on record.",
        ("model", "window"),
    ),
    "fairness_window_length_seconds": Family("The window's length.", ("model", "window")),
    "fairness_window_gaps": Family(
        "How many times records were lost within the window.", ("model", "window")
    ),
    "fairness_sample_ratio": Family("The share of ids that is counted.", ("model",)),
    "fairness_pooled_groups": Family(
        "How many groups are counted together as (other), because the attribute has too many.",
        ("model", "attribute"),
    ),
    "fairness_design_effect": Family(
        "How many predictions count as one piece of evidence. It is above 1 where decisions are "
        "repeated.",
        ("model", "attribute"),
    ),
    "fairness_balance": Family(
        "A balance measure between two groups, only with `export_balance`. It adds up to 22 "
        "series for each pair of groups, version and window.",
        (*ATTRIBUTE, "cut", "on", "group_a", "group_b", "measure"),
    ),
    "fairmon_alert": Family(
        "1 while this health alert is open.", ("name", "model", "part", "severity")
    ),
    "fairness_model_info": Family("Always 1. It also has the model's `labels`.", ("model",)),
    "fairmon_alert_owner_info": Family(
        "1 for each open alert of a model that has `labels`. The Prometheus rules copy those "
        "labels from it.",
        ("fairmon_key",),
    ),
    "fairmon_build_info": Family("Always 1. The label gives the agent's version.", ("version",)),
    "fairmon_config_info": Family(
        "Always 1. The label gives the hash of the running config.", ("hash",)
    ),
    "fairmon_config_last_reload_successful": Family(
        "0 while a changed config is refused, and otherwise 1."
    ),
    "fairmon_link_info": Family(
        "Always 1. The labels give the addresses that the Prometheus rules link to.",
        ("kind", "url"),
    ),
    "fairmon_current": Family(
        "1 while evaluations succeed. While it is 0, the models' values are withheld."
    ),
    "fairmon_evaluation_stuck": Family("1 while evaluation or maintenance has taken far too long."),
    "fairmon_model_failing": Family("1 while an error withholds the model's values.", ("model",)),
    "fairmon_last_evaluation_timestamp_seconds": Family(
        "When the last evaluation was, or 0 before the first."
    ),
    "fairmon_evaluation_interval_seconds": Family("The setting `evaluate_every`."),
    "fairmon_evaluation_duration_seconds": Family("How long the last evaluation took."),
    "fairmon_events_total": Family(
        "Events by `result`, which is accepted or the reason why they were rejected or skipped.",
        (*STREAM, "result"),
        "counter",
    ),
    "fairmon_rejected_events_total": Family(
        "Events that were rejected. Events that were skipped on purpose are not included.",
        STREAM,
        "counter",
    ),
    "fairmon_unusable_fields_total": Family(
        "Fields that could not be used, in events that were accepted.",
        (*STREAM, "reason"),
        "counter",
    ),
    "fairmon_superseded_events_total": Family(
        "Predictions that were replaced by one with the same id and version, but another "
        "decision, score, amount or time. Only the latest counts.",
        STREAM,
        "counter",
    ),
    "fairmon_consumer_lag_records": Family(
        "Records that are not counted yet. It is an estimate for files, and absent while the "
        "stream's end is unknown.",
        STREAM,
    ),
    "fairmon_stream_caught_up": Family(
        "1 while the agent has read all that the stream held a short time ago.", STREAM
    ),
    "fairmon_stream_held_up": Family("1 while a known problem holds up reading.", STREAM),
    "fairmon_stream_started_timestamp_seconds": Family(
        "When the agent first began to watch the stream.", STREAM
    ),
    "fairmon_first_record_timestamp_seconds": Family("When the oldest record was written.", STREAM),
    "fairmon_last_record_timestamp_seconds": Family("When the newest record was written.", STREAM),
    "fairmon_stream_gaps": Family(
        "How many times records were lost before they were read, or were in a damaged file.", STREAM
    ),
    "fairmon_stream_lost_records": Family(
        "How many records were lost, where the number is known.", STREAM
    ),
    "fairmon_deliveries_total": Family(
        "Attempts to notify, by `result`: delivered, failed (to be repeated) or dropped "
        "(refused for good). A receiver is named by its kind and place in `notify`, and never "
        "by its URL.",
        ("receiver", "result"),
        "counter",
    ),
    "fairmon_deliveries_waiting": Family("Notifications that wait to be sent.", ("receiver",)),
    "fairmon_delivery_failing_since_timestamp_seconds": Family(
        "When the receiver began to fail. It is absent while the receiver works.", ("receiver",)
    ),
    "fairmon_ledger_bytes": Family(
        "The size on disk of the ledger, which holds the stored events."
    ),
    "fairmon_disk_free_bytes": Family("The free space on the file system of `state_dir`."),
    "fairmon_disk_size_bytes": Family("The size of the file system of `state_dir`."),
    "fairmon_clock_offset_seconds": Family(
        "How far the host's clock is ahead of the time that the events and the agent's running "
        "time show."
    ),
    "fairmon_last_snapshot_timestamp_seconds": Family("When the last snapshot was written."),
    "fairmon_snapshot_failed": Family("1 if the last attempt at a snapshot failed."),
    "fairmon_threads": Family("The agent's Python threads."),
}
