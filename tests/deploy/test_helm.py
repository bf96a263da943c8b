import json
import subprocess
from functools import partial

import httpx
import pytest

from deploy.kubernetes.generate import CHARTS, rendered
from monitor.agent.relay import DRAIN_SECONDS
from monitor.config.load import load_config
from tests.support.agent import FAIRMON
from tests.support.grafana import BOARDS
from tests.support.kubernetes import program, running_cluster
from tests.support.manifests import ROOT, documents
from tests.support.manual import DOCS
from tests.support.services import Service, free_ports, wait_until

pytestmark = pytest.mark.service

CONFIG = """
kafka: {bootstrap_servers: "127.0.0.1:9"}
models:
  loans:
    predictions: {topic: loans, id: id, decision: {field: refused, favourable: [no]}}
    attributes: {sex: sex}
"""
RELAY = ("--set", "relay.enabled=true,relay.topic=loans")
OPERATOR = [
    f"--api-versions=monitoring.coreos.com/v1/{k}" for k in ("PodMonitor", "PrometheusRule")
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "fairmon.yaml").write_text(CONFIG)
    return path


def template(chart, *arguments):
    command = [program("helm"), "template", "loans", CHARTS / chart, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def resources(chart, *arguments):
    done = template(chart, *arguments)
    assert done.returncode == 0, done.stderr
    return {(r["kind"], r["metadata"]["name"]): r for r in documents(done.stdout) if r}


def test_two_releases_install_upgrade_and_roll_back_in_one_restricted_namespace(cluster, config):
    namespace = cluster.restricted_namespace("two-releases")

    def helm(verb, release, *more):
        given = (CHARTS / "fairmon", f"--set-file=config.loans={config}") * (verb != "rollback")
        cluster.run("helm", verb, release, *given, *more, "-n", namespace)

    def pods(count):
        return wait_until(lambda: len(p := cluster.get(namespace, "pods")) == count and p, "pods")

    def state():
        kept = cluster.get(namespace, "configmaps,secrets")
        return kept["a-fairmon"]["data"]["loans.yaml"], kept["a-fairmon-login"]["data"]

    helm("install", "a")
    helm("install", "b", "--set", "shape=pair", *RELAY)
    admitted = pods(5)
    selectors = {
        (kind, name): item["spec"].get("selector") or item["spec"]["podSelector"]
        for kind in ("services", "statefulsets", "deployments", "pdb", "networkpolicies")
        for name, item in cluster.get(namespace, kind).items()
    }
    for (_, name), selector in selectors.items():
        wanted = selector.get("matchLabels", selector).items()
        chosen = [pod for pod, of in admitted.items() if wanted <= of["metadata"]["labels"].items()]
        assert len(chosen) == (1 if name == "a-fairmon" else 2)
        assert all(pod.startswith(name) for pod in chosen)
    assert "snapshots-a-fairmon-0" in cluster.get(namespace, "pvc")

    first, login = state()
    config.write_text(CONFIG + "    min_group_size: 50\n")
    helm("upgrade", "a", "--set", "shape=pair")
    assert (state(), len(pods(6))) == ((config.read_text(), login), 6)
    helm("rollback", "a", "1")
    assert state() == (first, login) == (CONFIG, login)
    assert cluster.get(namespace, "statefulsets")["a-fairmon"]["spec"]["replicas"] == 1


def test_the_guide_works_as_it_says(cluster, reader):
    reader.programs["helm"] = partial(cluster.run, "helm")
    reader.follow(DOCS / "guides/deployment.md")
    assert "fairmon-rules" in cluster.get("monitoring", "configmaps")
    assert "loans-fairmon" in cluster.get("lending", "statefulsets")


def test_the_sidecar_and_the_rules_install_without_the_operator(cluster, config):
    namespace = cluster.restricted_namespace("sidecar")
    own = f"--set-file=fairmon.config.loans={config}"
    cluster.run("helm", "install", "loans", CHARTS / "sidecar-example", own, "-n", namespace)
    cluster.run("helm", "install", "fairmon", CHARTS / "fairmon-monitoring", "-n", namespace)
    [pod] = wait_until(lambda: cluster.get(namespace, "pods"), "the pod").values()
    claims = {
        v["persistentVolumeClaim"]["claimName"]
        for v in pod["spec"]["volumes"]
        if "persistentVolumeClaim" in v
    }
    assert claims == cluster.get(namespace, "pvc").keys()
    maps = cluster.get(namespace, "configmaps")
    assert (
        maps["fairmon-rules"]["data"]["fairmon.yml"]
        == (ROOT / "deploy/prometheus/rules.yml").read_text()
    )
    for name, board in BOARDS.items():
        assert (
            json.loads(maps[f"fairmon-dashboard-{name}"]["data"][f"fairmon-{name}.json"]) == board
        )


@pytest.mark.parametrize("shape", ["pair", "sidecar"])
def test_the_kustomize_shapes_are_admitted(cluster, shape, tmp_path):
    namespace = cluster.restricted_namespace(f"kustomize-{shape}")
    built = documents(cluster.run("kubectl", "kustomize", ROOT / "deploy/kubernetes" / shape))
    items = [each for each in built if not each["apiVersion"].startswith("monitoring")]
    (path := tmp_path / "all.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    cluster.run("kubectl", "apply", "-n", namespace, "--validate=strict", "-f", path)
    assert wait_until(lambda: cluster.get(namespace, "pods"), "the pods")


def test_a_sidecar_shares_the_models_log_and_may_ask_senders_for_a_token(config):
    values = "--set=fairmon.sharedVolume.name=log,fairmon.posts.token=true"
    found = resources("sidecar-example", f"--set-file=fairmon.config.loans={config}", values)
    pod = found["Deployment", "loans"]["spec"]["template"]["spec"]
    mount = {"name": "log", "mountPath": "/var/log/model"}
    assert mount in pod["containers"][0]["volumeMounts"]
    assert mount | {"readOnly": True} in pod["initContainers"][0]["volumeMounts"]
    [volume] = (volume for volume in pod["volumes"] if volume["name"] == "log")
    assert ("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]) in found
    [settings] = documents(found["ConfigMap", "loans-fairmon"]["data"]["fairmon.chart.yaml"])
    assert settings["web"]["post_tokens"] == ["${file:/etc/fairmon-secret/post-token}"]


def test_the_kustomize_shapes_are_the_charts():
    for path, text in rendered(program("helm")).items():
        assert path.read_text() == text, "Run deploy/kubernetes/generate.py."


def test_the_operator_gets_the_rules_once_and_each_releases_login(config):
    [rules] = documents((ROOT / "deploy/prometheus/rules.yml").read_text())
    assert resources("fairmon-monitoring", *OPERATOR)["PrometheusRule", "loans"]["spec"] == rules
    found = resources(
        "fairmon", f"--set-file=config.a={config}", "--set=tls.secretName=t", *OPERATOR
    )
    assert "PrometheusRule" not in {kind for kind, _ in found}
    monitor = found["PodMonitor", "loans-fairmon"]["spec"]
    pod = found["StatefulSet", "loans-fairmon"]["spec"]["template"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    [endpoint] = monitor["podMetricsEndpoints"]
    given = endpoint["authorization"]["credentials"]
    assert given["key"] in found["Secret", given["name"]]["data"]
    assert (
        endpoint["scheme"].upper()
        == pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]["scheme"]
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("shape=pair", "config"),
        ("config.a=x,shpe=pair", "shpe"),
        ("config.a=x,relay.enabled=true", "relay.topic"),
        (
            "config.a=x,relay.enabled=true,relay.topic=t,relay.login=true,login.enabled=false",
            "relay.login",
        ),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(values, cause):
    done = template("fairmon", "--set", values)
    assert done.returncode
    assert cause in done.stderr


KSERVE = {"key": "serving.kserve.io/inferenceservice", "operator": "Exists"}
KSERVE_PODS, ANYWHERE = (
    [{"podSelector": {"matchExpressions": [KSERVE]}}],
    [{"namespaceSelector": {}}],
)
WIDENED = '--set-json=relay.from=[{"namespaceSelector": {}}]'
RELAY_ACCESS = {
    "by default": ((), False, KSERVE_PODS),
    "with other senders": ((WIDENED,), True, ANYWHERE),
    "without a policy": (("--set=networkPolicy.enabled=false",), True, None),
    "with a login on request": (("--set=relay.login=true",), True, KSERVE_PODS),
    "with no login on request": ((WIDENED, "--set=relay.login=false"), False, ANYWHERE),
}


@pytest.mark.parametrize(("flags", "login", "peers"), RELAY_ACCESS.values(), ids=list(RELAY_ACCESS))
def test_the_relay_asks_for_a_login_unless_only_kserve_can_reach_it(flags, login, peers):
    found = resources("fairmon", "--set=config.a=x", *RELAY, *flags)
    [config] = documents(found["ConfigMap", "loans-fairmon"]["data"]["fairmon.relay"])
    policy = found.get(("NetworkPolicy", "loans-fairmon-relay"))
    assert ("web" in config, policy and policy["spec"]["ingress"][0]["from"]) == (login, peers)


def test_a_change_of_the_relays_login_replaces_its_pods_without_a_gap():
    before, after = (
        resources("fairmon", "--set=config.a=x", *RELAY, *flags)[
            "Deployment", "loans-fairmon-relay"
        ]
        for flags in ([], ["--set=relay.login=true"])
    )
    assert before["spec"]["template"]["metadata"] != after["spec"]["template"]["metadata"]
    assert after["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    pod = after["spec"]["template"]["spec"]
    _, pause = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert int(pause) + 4 * DRAIN_SECONDS < pod["terminationGracePeriodSeconds"]


def test_the_agent_and_the_relay_run_under_the_service_account():
    found = resources("fairmon", "--set=config.a=x,serviceAccountName=msk", *RELAY)
    for workload in ("StatefulSet", "loans-fairmon"), ("Deployment", "loans-fairmon-relay"):
        assert found[workload]["spec"]["template"]["spec"]["serviceAccountName"] == "msk"


def test_the_agent_and_the_relay_run_on_the_charts_config_and_ask_for_its_login(config, tmp_path):
    login = "--set=relay.login=true"
    found = resources("fairmon", f"--set-file=config.loans={config}", *RELAY, login)
    files, ports = found["ConfigMap", "loans-fairmon"]["data"], free_ports(2)
    for secret in found["Secret", "loans-fairmon-login"]["data"]:
        (tmp_path / secret).write_text(f"the-secret-{secret}")

    def here(text):
        text = text.replace("0.0.0.0:9788", f"127.0.0.1:{ports[0]}")
        text = text.replace("0.0.0.0:9789", f"127.0.0.1:{ports[1]}")
        return text.replace("/etc/fairmon-login", str(tmp_path)).replace("/var/lib", str(tmp_path))

    def start(service, kind, name, port):
        spec = found[kind, name]["spec"]["template"]["spec"]
        items = spec["volumes"][0]["configMap"].get("items") or [
            {"key": k, "path": k} for k in files
        ]
        for item in items:
            (service.directory / item["path"]).write_text(here(files[item["key"]]))
        arguments = (
            here(each).replace("/etc/fairmon", str(service.directory))
            for each in spec["containers"][0]["args"]
        )
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

        def answers():
            try:
                return client.get("/healthz").is_success
            except httpx.TransportError:
                return False

        service.launch([FAIRMON, *arguments], answers)
        return client

    with Service(tmp_path / "agent") as agent, Service(tmp_path / "relay") as relay:
        client = start(agent, "StatefulSet", "loans-fairmon", ports[0])
        assert client.get("/metrics").status_code == 401
        assert client.get(
            "/metrics", headers={"Authorization": "Bearer the-secret-token"}
        ).is_success
        assert load_config(agent.directory).models["loans"].predictions.decision.favourable == (
            "no",
        )
        client = start(relay, "Deployment", "loans-fairmon-relay", ports[1])
        assert client.post("/", json={}, auth=("relay", "the-secret-token")).status_code == 401
        assert (
            client.post("/", json={}, auth=("relay", "the-secret-relay-password")).status_code
            == 503
        )
