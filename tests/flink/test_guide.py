"""The guide to scale, with Flink's SQL client and a Kubernetes API server."""

import json
from functools import partial

import pytest

from tests.support.broker import fresh_name
from tests.support.flink import SqlClient
from tests.support.kubernetes import running_cluster
from tests.support.manual import DOCS
from tests.support.services import wait_until

pytestmark = [pytest.mark.service, pytest.mark.timeout(1200)]

# It stands in for the operator's definition, and admits any fields.
ANY_FIELDS = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
VERSION = {"name": "v1beta1", "served": True, "storage": True}
FLINK_DEPLOYMENTS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "flinkdeployments.flink.apache.org"},
    "spec": {
        "group": "flink.apache.org",
        "scope": "Namespaced",
        "names": {"kind": "FlinkDeployment", "plural": "flinkdeployments"},
        "versions": [VERSION | {"schema": {"openAPIV3Schema": ANY_FIELDS}}],
    },
}


def test_the_guide_works_as_it_says(broker, reader, tmp_path):
    reader.use_broker(broker)
    reader.replacements["loan-counts"] = counts = fresh_name()
    with SqlClient(tmp_path / "flink") as client, running_cluster(tmp_path) as cluster:

        def has_counted():
            assert client.process.poll() is None, client.output()[-4000:]
            return broker.ends(counts)[0]

        def submit(*arguments):
            client.start(*arguments)
            wait_until(has_counted, client.output, timeout=600, every=1)

        (definition := tmp_path / "definition.json").write_text(json.dumps(FLINK_DEPLOYMENTS))
        cluster.run("kubectl", "apply", "-f", definition)
        reader.programs = {"sql-client.sh": submit, "kubectl": partial(cluster.run, "kubectl")}
        reader.follow(DOCS / "guides/scale.md")
        assert counts in cluster.get("default", "configmaps")["fairmon-job"]["data"]["job.sql"]
