"""deploy/prometheus/rules.yml under `promtool test rules`, one sample a minute."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from monitor.alerts.conditions import HEALTH_RULES
from monitor.metrics import METRICS
from monitor.present.gauges.families import FAMILIES
from tests.support.prometheus import promtool

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/rules.yml"
ALL = [rule for group in YAML(typ="safe").load(RULES)["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in ALL if "alert" in rule}
EVALUATED = "fairmon_last_evaluation_timestamp_seconds"
OPENED = "fairness_incident_opened_timestamp_seconds"
STARTED = "process_start_time_seconds"
CHECK = {"model": "loans", "metric": "disparate_impact", "attribute": "sex"}
PAGE = {"alertname": "FairnessDisparity", **CHECK, "severity": "critical"}
WARNING = PAGE | {"severity": "warning"}
DOWN = {"alertname": "FairmonDown", "severity": "critical"}
STUCK = {"alertname": "FairmonEvaluationStuck", "severity": "critical"}
OWN_LABELS = sorted({label for family in FAMILIES.values() for label in family.labels})
OWNER = {"squad": "cards", "tier": "1"}
LAGS = {"model": "loans", "part": "outcomes", "severity": "critical"}
REMOVED = {"part": "loans", "severity": "critical"}
A = {"job": "any", "instance": "a"}


def selector(name, labels):
    return name + "{" + ",".join(f"{k}={json.dumps(v)}" for k, v in labels.items()) + "}"


def series(name, minutes, value=lambda _: 1, /, **labels):
    """Present in these minutes, and stale in all others, as after a scrape without it."""
    values = (str(value(m)) if m in minutes else "stale" for m in range(61))
    return {"series": selector(name, A | labels), "values": " ".join(values)}


def agent(minutes=range(61), evaluated=lambda m: 60 * m + 1, model="loans", every=15, **labels):
    return [
        series(EVALUATED, minutes, evaluated, **labels),
        series("fairmon_evaluation_interval_seconds", minutes, lambda _: every, **labels),
        series("fairmon_events_total", minutes, model=model, **labels),
    ]


def target(answers=range(61), **labels):
    return series("up", range(61), lambda minute: int(minute in answers), **labels)


def relabelled(inputs, names):
    """As scraped from a pod that has labels of these names."""

    def clash(text):
        for name in names:
            text = re.sub(rf"(?<=[{{,]){name}=", f"exported_{name}=", text)
        return text[:-1] + "".join(f',{name}="pod"' for name in names) + "}"

    return [each | {"series": clash(each["series"])} for each in inputs]


def incident(minutes, group="female", severity="critical", **labels):
    return series("fairness_alert", minutes, group=group, severity=severity, **CHECK, **labels)


def owned(key, **labels):
    return series("fairmon_alert_owner_info", BEFORE, fairmon_key=key, **OWNER, **labels)


def promtool_test(directory, inputs, every="1m", **expectations):
    case = {"interval": every, "input_series": inputs, **expectations}
    file = directory / "case.json"
    file.write_text(
        json.dumps({"rule_files": [str(RULES)], "evaluation_interval": every, "tests": [case]})
    )
    run = subprocess.run([promtool(), "test", "rules", file], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def firing(at):
    """At each of these minutes, exactly these alerts fire."""
    return [
        {
            "expr": 'group without (alertstate) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": selector("", alert), "value": 1} for alert in alerts],
        }
        for minute, alerts in at.items()
    ]


BEFORE, AFTER = range(10), range(20, 61)
GAP = {*range(20)} - {10, 11, 12}
CASES = {
    "a healthy agent raises nothing": (agent(), {0: [], 6: [], 60: []}),
    "an incident fires and ends with its gauge": (
        [*agent(), incident(range(5, 10))],
        {4: [], 5: [PAGE], 9: [PAGE], 10: []},
    ),
    "several groups are one alert, at the worst severity": (
        [
            *agent(),
            incident(range(2, 20), "x", "warning"),
            incident(range(5, 10)),
            incident(range(7, 10), "y"),
        ],
        {2: [WARNING], 5: [PAGE], 7: [PAGE], 10: [WARNING], 20: []},
    ),
    "a worse gap is a new alert of the same cause, also if one of a pair sees it": (
        [
            *agent(),
            *agent(instance="b"),
            *(incident(range(30), instance=each) for each in "ab"),
            series(OPENED, range(10), cause="sex", **CHECK),
            series(OPENED, range(10, 30), cause="sex", worsening="2026-05-01T13:00Z", **CHECK),
            series(OPENED, range(30), cause="sex", instance="b", **CHECK),
        ],
        {
            5: [PAGE | {"cause": "sex"}],
            10: [PAGE | {"cause": "sex", "worsening": "2026-05-01T13:00Z"}],
            30: [],
        },
    ),
    "a pair is one alert, and may lose a member": (
        [*agent(BEFORE), incident(BEFORE), *agent(instance="b"), incident(range(30), instance="b")],
        {5: [PAGE], 20: [PAGE], 30: []},
    ),
    "what one of a pair sees outlasts its restart, but not its loss": (
        [
            *agent(GAP),
            *agent(instance="b"),
            incident(GAP),
            series(OPENED, GAP, cause="sex", **CHECK),
            series("fairmon_alert", GAP, name="FairmonLagging", **LAGS),
            series("fairmon_alert_owner_info", GAP, fairmon_key="/".join(CHECK.values()), **OWNER),
        ],
        {
            **{
                minute: [PAGE | OWNER | {"cause": "sex"}, {"alertname": "FairmonLagging"} | LAGS]
                for minute in (*range(9, 16), 28)
            },
            31: [],
        },
    ),
    "a model's labels are on its alerts, whatever their names, and outlast its agent": (
        [
            *(each for where in "ab" for each in agent(BEFORE, instance=where)),
            *(incident(BEFORE, instance=where) for where in "ab"),
            *(owned("loans/disparate_impact/sex", instance=where) for where in "ab"),
            series("fairmon_alert", BEFORE, name="FairmonLagging", **LAGS),
            owned("FairmonLagging/loans/outcomes"),
        ],
        dict.fromkeys((0, 13), (PAGE | OWNER, {"alertname": "FairmonLagging"} | LAGS | OWNER)),
    ),
    "a removed model's alert has the labels that the model had": (
        [
            *agent(),
            series("fairmon_alert", BEFORE, name="FairmonModelRemoved", **REMOVED),
            owned("FairmonModelRemoved//loans"),
        ],
        {1: [{"alertname": "FairmonModelRemoved"} | REMOVED | OWNER], 10: []},
    ),
    "a failed scrape is no recovery": (
        [*agent({*range(61)} - {5}), incident({*range(9)} - {5})],
        {4: [PAGE], 5: [PAGE], 6: [PAGE], 9: []},
    ),
    "a dead agent pages, and its incident holds until a new one says otherwise": (
        [*agent(BEFORE), incident(BEFORE), *agent(range(40, 61), instance="b")],
        {14: [PAGE], 15: [PAGE, DOWN], 39: [PAGE, DOWN], 40: []},
    ),
    "an agent that has not evaluated yet resolves nothing": (
        [*agent(evaluated=lambda m: 0 if 10 <= m < 13 else 60 * m + 1), incident(BEFORE)],
        {10: [PAGE], 12: [PAGE], 13: []},
    ),
    "no agent was ever scraped": ([series("up", range(61))], {4: [], 5: [DOWN]}),
    "an agent never starts, beside a healthy one": (
        [*agent(), target(), target((), instance="b")],
        {4: [], 5: [DOWN], 60: [DOWN]},
    ),
    "an agent never starts, in a job of its own": (
        [*agent(), target(), target((), job="ml/fairmon", instance="b")],
        {4: [], 5: [DOWN]},
    ),
    "an agent starts late": (
        [*agent(), target(), *agent(AFTER, instance="b"), target(AFTER, instance="b")],
        {19: [DOWN], 20: []},
    ),
    "other programs may be down, also in the agent's job": (
        [
            *agent(),
            target(),
            target((), job="web", instance="b"),
            target(BEFORE, instance="c"),
            target((), instance="d"),
        ],
        {6: [], 60: []},
    ),
    "a pair may lose a member that is still scraped": (
        [*agent(), target(), *agent(BEFORE, instance="b"), target(BEFORE, instance="b")],
        {16: [], 60: []},
    ),
    "one of two agents is gone": (
        [*agent(BEFORE), *agent(model="hiring", instance="b")],
        {14: [], 15: [DOWN]},
    ),
    "a model that is deleted ends quietly, at a new address too": (
        [
            *agent(BEFORE, pod="p"),
            incident(BEFORE, pod="p"),
            *agent(range(12, 61), model="hiring", instance="b", pod="p"),
        ],
        {11: [PAGE], 12: [], 30: []},
    ),
    "namespaces stay apart": (
        [
            *agent(namespace="live"),
            *agent(namespace="trial", instance="b"),
            incident(AFTER, namespace="trial", instance="b"),
        ],
        {20: [PAGE | {"namespace": "trial"}]},
    ),
    "evaluation sticks, and comes back": (
        [*agent(), series("fairmon_evaluation_stuck", range(61), lambda m: int(15 <= m < 30))],
        {14: [], 15: [STUCK | A], 29: [STUCK | A], 35: []},
    ),
    "maintenance or a long interval is not stuck": (
        agent(evaluated=lambda m: 600 if m >= 10 else 60 * m + 1),
        {16: [], 59: []},
    ),
    "a long recount at the start is not stuck": (
        [*agent(evaluated=lambda _: 0), series(STARTED, range(61), lambda m: int(m >= 2))],
        {6: [], 59: []},
    ),
    "the agent keeps dying before it evaluates": (
        [
            *agent(evaluated=lambda m: 0 if m < 30 else 60 * m),
            series(STARTED, range(61), lambda m: min(m, 29) // 3),
        ],
        {5: [], 6: [STUCK | A], 29: [STUCK | A], 33: []},
    ),
    "a wrong clock is not stuck": (agent(evaluated=lambda m: 60 * m + 10**6), {10: []}),
}


@pytest.mark.service
@pytest.mark.parametrize(("inputs", "at"), CASES.values(), ids=list(CASES))
def test_what_fires(tmp_path, inputs, at):
    promtool_test(tmp_path, inputs, promql_expr_test=firing(at))


@pytest.mark.service
@pytest.mark.parametrize(("scraped", "fires"), [("0x320", [PAGE, DOWN]), ("stale", [])])
def test_a_dead_agent_pages_for_as_long_as_it_is_a_target(tmp_path, scraped, fires):
    """Here a step is five minutes, so that 26 hours are soon over."""
    alive = [*agent(instance="b", model="hiring"), target(instance="b")]
    inputs = [
        *(each | {"values": "1+300x330"} for each in alive[:-1]),
        alive[-1] | {"values": "1x330"},
        *agent(BEFORE),
        incident(BEFORE),
        target() | {"values": f"1x9 {scraped}"},
    ]
    at = {60: [PAGE, DOWN], 26 * 60: fires}
    promtool_test(tmp_path, inputs, every="5m", promql_expr_test=firing(at))


@pytest.mark.service
@pytest.mark.parametrize("pod_labels", [[], OWN_LABELS])
@pytest.mark.parametrize("place", [{"model": "loans", "part": "outcomes"}, {}])
def test_every_blind_alert_fires_outlasts_a_restart_and_ends(tmp_path, place, pod_labels):
    up, inputs, alerts = {*range(61)} - {10, 11}, [], []
    for name, severity, *_ in HEALTH_RULES.values():
        minutes = up & {*range(5, 20)}
        inputs.append(series("fairmon_alert", minutes, name=name, severity=severity, **place))
        alerts.append({"alertname": name, "severity": severity, **place})
    at = {4: [], 5: alerts, 11: alerts, 19: alerts, 20: []}
    inputs = relabelled([*agent(up), *inputs], pod_labels)
    promtool_test(tmp_path, inputs, promql_expr_test=firing(at))


@pytest.mark.service
@pytest.mark.parametrize("pod_labels", [[], OWN_LABELS])
@pytest.mark.parametrize("cut", [{}, {"cut": "refer"}])
def test_what_on_call_reads(tmp_path, pod_labels, cut):
    row = {**CHECK, "group": "female", "version": "v2", "window": "1h", **cut}
    said = "".join(f', cut "{name}"' for name in cut.values())
    inputs = [
        *agent(BEFORE),
        incident(BEFORE),
        incident(BEFORE, 'a"\nb', "warning"),
        series("fairness_check_value", BEFORE, lambda _: 0.62, **row),
        series("fairness_check_status", BEFORE, lambda _: 2, **row),
        series("fairness_check_value", BEFORE, lambda _: 0.7, **row | {"version": "(all)"}),
        series("fairness_check_status", BEFORE, lambda _: 2, **row | {"version": "(all)"}),
        series("fairmon_link_info", BEFORE, kind="dashboard", url="https://g.example"),
        series("fairmon_link_info", BEFORE, kind="runbook", url="https://r.example"),
        series("fairmon_link_info", BEFORE, kind="page", url="https://f.example"),
        series("fairmon_link_info", BEFORE, kind="page", url="https://a.example", instance="b"),
        series("fairmon_alert", BEFORE, name="FairmonDiskLow", severity="warning"),
    ]
    agent_page = "https://g.example/d/fairmon-agent"
    expected = [
        (5, PAGE, {
            "summary": r'loans: disparate impact by sex is past its limit for "a\"\nb", "female".',
            "description": f'"female": 0.620 in the 1h window, version "v2"{said}.\n'
            "The agent's status page has the counts and intervals.\n"
            "Investigate: fairmon explain -c CONFIG --model 'loans' --attribute 'sex'",
            "dashboard_url": "https://g.example/d/fairmon-model?var-model=loans"
            "&var-attribute=sex&var-metric=disparate_impact&var-version=v2&var-window=1h",
            "runbook_url": "https://r.example#fairnessdisparity",
            "page_url": "https://f.example/?model=loans&metric=disparate_impact&attribute=sex",
        }),
        (5, {"alertname": "FairmonDiskLow", "severity": "warning"}, {
            "summary": "The disk under the agent's `state_dir` is nearly full.",
            "description": "The agent's status page says more. Raised by a.",
            "dashboard_url": agent_page,
            "runbook_url": "https://r.example#fairmondisklow",
        }),
        (30, DOWN, {
            "summary": "No fairmon agent is being scraped for loans, so nothing is judged.",
            "dashboard_url": agent_page,
            "runbook_url": "https://r.example#fairmondown",
        }),
    ]  # fmt: skip # One alert to a block reads better.
    tests = [
        {
            "eval_time": f"{minute}m",
            "alertname": labels["alertname"],
            "exp_alerts": [{"exp_labels": labels, "exp_annotations": annotations}],
        }
        for minute, labels, annotations in expected
    ]
    promtool_test(tmp_path, relabelled(inputs, pod_labels), alert_rule_test=tests)


@pytest.mark.service
@pytest.mark.parametrize(
    ("metric", "milder", "worst"),
    [("adverse_ratio", 2.5, 3), ("equal_opportunity", 0.15, -0.3), ("adverse_ratio", 9, None)],
)
def test_the_link_opens_on_the_widest_gap_that_either_agent_has_proven(
    tmp_path, metric, milder, worst
):
    check = {**CHECK, "metric": metric, "namespace": "live"}
    row = {**check, "group": "female", "version": "v1", "window": "1h"}
    widest = row | {"version": "v&2", "window": "24h", "segment": "product=auto", "instance": "b"}
    accepted = row | {"group": "other", "version": "v3"}
    inputs = [
        *(each for where in "ab" for each in agent(instance=where, namespace="live")),
        series("fairness_alert", BEFORE, group="female", severity="critical", **check),
        series(OPENED, BEFORE, lambda _: 9000, **check),
        series("fairmon_link_info", BEFORE, kind="dashboard", url="https://g.example"),
    ]
    for labels, value in ((row, milder), (widest, worst), (accepted, 99)):
        inputs.append(series("fairness_check_status", BEFORE, lambda _: 2, **labels))
        if value:
            inputs.append(series("fairness_check_value", BEFORE, lambda _, v=value: v, **labels))
    annotations = {
        "summary": f'loans: {metric.replace("_", " ")} by sex is past its limit for "female".',
        "description": f'"female": {f"{worst:.3f}" if worst else "+Inf"} in the 24h window, '
        'version "v&2", segment "product=auto".\n'
        "The agent's status page has the counts and intervals.\n"
        "Investigate: fairmon explain -c CONFIG --model 'loans' --attribute 'sex'",
        "dashboard_url": "https://g.example/d/fairmon-model?var-model=loans&var-namespace=live"
        f"&var-attribute=sex&var-metric={metric}&var-version=v%262&var-window=24h"
        "&var-segment=product%3Dauto&from=3600000&to=now",
        "runbook_url": "docs/runbook.md#fairnessdisparity",
        "page_url": "",
    }
    alert = {"exp_labels": PAGE | check, "exp_annotations": annotations}
    test = {"eval_time": "5m", "alertname": PAGE["alertname"], "exp_alerts": [alert]}
    promtool_test(tmp_path, inputs, alert_rule_test=[test])


def test_the_rules_know_which_metrics_are_differences():
    [pattern] = re.findall(r'agent_proven\{metric=~"(.*?)"', RULES.read_text())
    for name, metric in METRICS.items():
        assert bool(re.fullmatch(pattern, name)) != metric.is_ratio, name


def test_rules_query_only_what_the_agent_exports():
    assert {*re.findall(r"\bfair(?:mon|ness)_\w+", RULES.read_text())} <= {*FAMILIES, *OWN_LABELS}


def test_the_runbook_says_what_to_do_about_every_alert_and_no_other():
    _, *parts = re.split(r"^## (Fair\w+)$", (ROOT / "docs/runbook.md").read_text(), flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert sections.keys() == ALERTS.keys()
    assert [name for name, text in sections.items() if "**What to do" not in text] == []


def test_the_guide_to_fewer_series_keeps_every_series_that_the_rules_read():
    [kept] = re.findall(r"regex: (.*)", (ROOT / "docs/guides/fewer-series.md").read_text())
    expressions = " ".join(rule["expr"] for rule in ALL)
    read = set(re.findall(r"\b(?:fairness|fairmon|process)_\w+", expressions))
    assert {name for name in read if re.fullmatch(kept, name)} == read > {OPENED, STARTED}
