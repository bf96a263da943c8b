"""`fairmon accept` drafts entries that pass the gate, and `check` leads there."""

import shlex
from itertools import product

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import monitor
from tests.support.agent import write_config
from tests.support.onboarding import command

pytestmark = pytest.mark.slow

SIGNED = ["--by", "Risk: yes", "--reason", 'Thin "files" # known', "--until", "2099-01-01"]
MODEL = {
    "predictions": {"decision": {"field": "approved", "favourable": 1}},
    "attributes": {"sex": "sex", "age": "age"},
    "intersections": [["sex", "age"]],
}


def applicants(seed=0, women=1.0, young=0.65, size=4000, **by_product):
    rng = np.random.default_rng(seed)
    frames = []
    for sex, age, (loan, factor) in product("fm", ("no", "old"), (by_product or {"a": 1}).items()):
        chance = 0.8 * (women * factor if sex == "f" else 1) * (young if age == "no" else 1)
        approved = (rng.random(size) < chance).astype(int)
        frames.append(pd.DataFrame({"sex": sex, "age": age, "product": loan, "approved": approved}))
    return pd.concat(frames, ignore_index=True)


@pytest.fixture
def run(tmp_path):
    def run(name, frame, *flags, **settings):
        frame.to_csv(tmp_path / "loans.csv", index=False)
        config = write_config(tmp_path / "c.yaml", {"models": {"loans": MODEL | settings}})
        return command(name, tmp_path / "loans.csv", "-c", config, *flags)

    return run


def entries(output):
    block = "\n".join(line for line in output.splitlines() if line.startswith(("accepted", " ")))
    return [gap | {"until": str(gap["until"])} for gap in YAML(typ="safe").load(block)["accepted"]]


def fails(frame, accepted, **settings):
    model = MODEL | settings | {"accepted": accepted}
    return monitor.audit(frame, {"models": {"loans": model}}).failed


def test_one_entry_covers_a_group_its_metrics_and_its_intersections(run):
    [drafted] = entries(run("accept", applicants(), *SIGNED)[0])
    assert drafted["at"] == pytest.approx(
        {"disparate_impact": 0.65, "adverse_ratio": 2.4}, rel=0.08
    )
    assert [drafted[key] for key in ("attribute", "group", "by", "reason")] == [
        *("age", "no", SIGNED[1], SIGNED[3])
    ]
    assert fails(applicants(), [])
    assert not any(fails(applicants(seed), [drafted]) for seed in range(3))
    assert fails(applicants(young=0.5), [drafted])
    assert fails(applicants(women=0.7), [drafted])
    assert entries(run("accept", applicants(), *SIGNED, accepted=[drafted])[0]) == []


KINDS = {
    "gaps that multiply": (
        {"women": 0.7},
        {"checks": [{"metric": "disparate_impact", "min": 0.8}]},
        ["f", "f*no", "no"],
    ),
    "nobody is approved": ({"young": 0}, {}, ["no"]),
    "worse in one segment": (
        {"young": 1, "a": 1, "b": 0.5},
        {"segments": {"product": "product"}},
        ["f"],
    ),
    "past a limit that only warns": (
        {"young": 0.85},
        {
            "checks": [
                {"metric": "disparate_impact", "min": m, "severity": s}
                for m, s in ((0.8, "critical"), (0.9, "warning"))
            ]
        },
        ["no"],
    ),
    "a difference": ({}, {"checks": [{"metric": "demographic_parity", "max": 0.1}]}, ["no"]),
}


@pytest.mark.parametrize(("harms", "settings", "groups"), KINDS.values(), ids=list(KINDS))
def test_the_draft_passes_the_gate(run, harms, settings, groups):
    frame = applicants(**harms)
    drafted = entries(run("accept", frame, *SIGNED, **settings)[0])
    assert sorted(gap["group"] for gap in drafted) == groups
    assert not fails(frame, drafted, **settings)


def test_the_draft_can_be_narrowed_and_names_what_is_wrong(run):
    frame = applicants(women=0.7, size=1500)
    assert [gap["group"] for gap in entries(run("accept", frame, *SIGNED, "--group", "F")[0])] == [
        "f"
    ]
    assert len(entries(run("accept", frame, *SIGNED, "--attribute", "age")[0])) == 1
    assert "These have" in run("accept", frame, *SIGNED, "--group", "yong")[1]
    assert "sex, age, sex*age" in run("accept", frame, *SIGNED, "--attribute", "race")[1]
    assert "has passed" in run("accept", frame, *SIGNED[:-1], "2020-01-01")[1]


def test_check_says_what_would_page_and_its_command_ends_that(run):
    frame = applicants(size=1000)
    output, stopped = run("check", frame)
    assert not stopped
    assert 'This would page. age "no" ' in output.partition("would page at once")[2]
    [advice] = (line for line in output.splitlines() if "fairmon accept" in line)
    drafted = entries(command(*shlex.split(advice)[1:-6], *SIGNED)[0])
    assert "would page at once" not in run("check", frame, accepted=drafted)[0]
    assert "would page at once" not in run("check", applicants(young=1, size=1000))[0]

    output, stopped = run("check", frame, accepted=[drafted[0] | {"group": "oldd"}])
    assert stopped
    assert 'Fault: accepted.0: No event has the group "oldd" of age' in output
    assert 'The nearest is "old"' in output
