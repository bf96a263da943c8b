"""From `init` to the agent's counts, for tests against other software."""

import json

from ruamel.yaml import YAML

from tests.support.agent import rows
from tests.support.onboarding import command
from tests.support.public import public


def captured(name):
    return json.loads(public(f"samples/{name}.json").read_text())


def drafted(broker, folder, *answers):
    """The model that `init` drafts, once `check` has found no fault in it."""
    file = folder / "drafted.yaml"
    where = ["--kafka", broker.address, "--model", "loans", "-o", file, "--force"]
    output, error = command("init", *where, *answers)
    assert not error, error
    checked, error = command("check", "-c", file)
    assert not error, output + checked
    return YAML(typ="safe", pure=True).load(file)["models"]["loans"]


def counted(report, model, attribute, keys):
    found = rows(report["groups"], model=model, attribute=attribute, window="30d", version="(all)")
    return {row["group"]: [row[key] for key in keys] for row in found if row["predictions"]}
