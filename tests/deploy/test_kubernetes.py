import json
import re
import shutil
from functools import cache
from pathlib import Path

import pytest

from monitor.config.load import load_config
from tests.support.agent import FAIRMON, Agent, write_config
from tests.support.grafana import BOARDS
from tests.support.manifests import ROOT, documents, output_of
from tests.support.services import free_port, wait_until

pytestmark = pytest.mark.service

every_shape = pytest.mark.parametrize("shape", ["companion", "pair", "sidecar"])


@cache
def built(shape):
    return output_of("kustomize", "build", ROOT / "deploy" / "kubernetes" / shape)


def only(shape, *kinds):
    [found] = [each for each in built(shape) if each["kind"] in kinds]
    return found


def pod(shape):
    return only(shape, "StatefulSet", "Deployment")["spec"]["template"]


def container(shape):
    spec = pod(shape)["spec"]
    [agent] = [
        c for c in spec["containers"] + spec.get("initContainers", []) if c["name"] == "fairmon"
    ]
    return agent


def mounted(shape, path):
    """The name of the volume at this path."""
    [name] = [m["name"] for m in container(shape)["volumeMounts"] if m["mountPath"] == str(path)]
    return name


def config_text(shape):
    [volume] = [
        v for v in pod(shape)["spec"]["volumes"] if v["name"] == mounted(shape, "/etc/fairmon")
    ]
    [config] = [
        each for each in built(shape) if each["metadata"]["name"] == volume["configMap"]["name"]
    ]
    return config["data"]["fairmon.yaml"]


@every_shape
def test_the_config_loads_and_fits_its_pod(shape, tmp_path):
    (tmp_path / "fairmon.yaml").write_text(config_text(shape))
    config = load_config(tmp_path / "fairmon.yaml")
    config.require_kafka()
    [port] = container(shape)["ports"]
    assert config.listen == f"0.0.0.0:{port['containerPort']}"
    workload = only(shape, "StatefulSet", "Deployment")["spec"]
    claims = [claim["metadata"]["name"] for claim in workload.get("volumeClaimTemplates", [])]
    claims += [v["name"] for v in pod(shape)["spec"]["volumes"] if "persistentVolumeClaim" in v]
    assert mounted(shape, config.state_dir.parent) in claims


@every_shape
def test_the_agent_is_confined(shape):
    wanted = {
        "runAsNonRoot": True,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
    }
    assert container(shape)["securityContext"].items() >= wanted.items()
    assert mounted(shape, "/tmp")


@every_shape
def test_prometheus_finds_the_agent_and_nobody_else_may_ask(shape):
    labels, [port] = pod(shape)["metadata"]["labels"], container(shape)["ports"]
    monitor, policy = only(shape, "PodMonitor")["spec"], only(shape, "NetworkPolicy")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= labels.items()
    assert monitor["podMetricsEndpoints"][0]["port"] == port["name"]
    assert policy["podSelector"]["matchLabels"].items() <= labels.items()
    [rule] = [r for r in policy["ingress"] if {"port": port["containerPort"]} in r["ports"]]
    assert all("podSelector" in peer for peer in rule["from"])


@every_shape
def test_the_rules_and_dashboards_are_the_shipped_ones(shape):
    [rules] = documents((ROOT / "deploy" / "prometheus" / "rules.yml").read_text())
    resource = only(shape, "PrometheusRule")
    assert (resource["spec"], "groups" in resource) == (rules, False)
    maps = [m for m in built(shape) if "grafana_dashboard" in m["metadata"].get("labels", {})]
    boards = {Path(name).stem: json.loads(text) for m in maps for name, text in m["data"].items()}
    assert boards == BOARDS


def test_a_pair_is_two_agents_that_are_not_lost_together():
    assert only("pair", "StatefulSet")["spec"]["replicas"] == 2
    assert "podAntiAffinity" in pod("pair")["spec"]["affinity"]
    assert only("pair", "PodDisruptionBudget")["spec"]["maxUnavailable"] == 1


def test_the_probes_pass_without_a_broker(tmp_path):
    [settings] = documents(config_text("companion"))
    with Agent(tmp_path, f"127.0.0.1:{free_port()}", settings["models"]).start() as agent:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert agent.client.get(container("companion")[probe]["httpGet"]["path"]).is_success


def test_the_sidecar_has_no_say_in_the_models_start_or_readiness():
    sidecar = container("sidecar")
    assert sidecar in pod("sidecar")["spec"]["initContainers"]
    assert sidecar["restartPolicy"] == "Always"
    assert not [key for key in sidecar if key.endswith("Probe")]
    assert only("sidecar", "Deployment")["spec"]["strategy"] == {"type": "Recreate"}


def test_the_sidecars_shell_outlives_a_bad_config_and_passes_on_sigterm(tmp_path):
    [settings] = documents(config_text("sidecar"))
    agent = Agent(tmp_path, f"127.0.0.1:{free_port()}", {})
    *shell, script = container("sidecar")["command"]
    script = script.replace("/etc/fairmon", str(agent.config))
    script = script.replace("fairmon run", f"{FAIRMON} run").replace("sleep 10", "sleep 1")
    agent.launch([*shell, script], lambda: "models" in agent.output())
    try:
        write_config(agent.config, agent.settings | {"models": settings["models"]})
        wait_until(agent.is_ready, "the agent to start once its config is mended")
    finally:
        status = agent.stop()
    assert (status, "Stopped." in agent.output()) == (0, True)


@pytest.mark.parametrize("shape", ["companion", "pair"])
def test_the_manuals_overlay_builds(shape, tmp_path):
    for folder in ("deploy", "dashboards"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    manual = (ROOT / "docs/guides/deployment.md").read_text()
    [overlay] = re.findall(r"```yaml\n(# deploy/kubernetes/mine.*?)```", manual, re.DOTALL)
    mine = tmp_path / "deploy" / "kubernetes" / "mine"
    mine.mkdir()
    (mine / "kustomization.yaml").write_text(overlay.replace("companion", shape))
    (mine / "fairmon.yaml").write_text("my own")
    resources = output_of("kustomize", "build", mine)
    assert {each["metadata"]["namespace"] for each in resources} == {"lending"}
    [config] = [each for each in resources if each.get("data") == {"fairmon.yaml": "my own"}]
    [agent] = [
        each["spec"]["template"]["spec"] for each in resources if each["kind"] == "StatefulSet"
    ]
    assert agent["containers"][0]["image"] == "registry.example.org/fairmon:0.3.0"
    assert agent["volumes"][0]["configMap"]["name"] == config["metadata"]["name"]
