"""Render the Kustomize shapes from the Helm chart: `python -m deploy.kubernetes.generate HELM`."""

import io
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

HERE = Path(__file__).parent
CHARTS = HERE.parent / "helm"
HEADING = "# Rendered from deploy/helm by generate.py. Change the chart, not this file.\n"
# Kustomize brings the config, and cannot make a secret that stays the same.
VALUES = ["config.fairmon=unused", "login.enabled=false", "snapshots.enabled=false"]
FILES = {
    "companion": ("statefulset", "service", "networkpolicy"),
    "pair": ("statefulset", "disruptionbudget"),
}


def rendered(helm: str) -> dict[Path, str]:
    def render(chart: str, template: str, values: list[str]) -> str:
        command = [helm, "template", "fairmon", str(CHARTS / chart), "--set", ",".join(values)]
        command += ["--show-only", f"templates/{template}.yaml"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return done.stdout.split("\n", 2)[2].strip() + "\n"

    files = {
        HERE / shape / f"{name}.yaml": render("fairmon", name, [*VALUES, f"shape={shape}"])
        for shape, names in FILES.items()
        for name in names
    }
    whole = render("sidecar-example", "deployment", [f"fairmon.{each}" for each in VALUES])
    files[HERE / "sidecar" / "sidecar.yaml"] = _as_patch(whole)
    return {path: HEADING + text for path, text in files.items()}


def _as_patch(deployment: str) -> str:
    """Without what the model's own Deployment has."""
    yaml, patch = YAML(), io.StringIO()
    yaml.width = 200
    yaml.indent(sequence=4, offset=2)
    spec = (document := yaml.load(deployment))["spec"]
    del spec["selector"], spec["template"]["spec"]["containers"]
    del spec["template"]["metadata"]["labels"]["app.kubernetes.io/name"]
    yaml.dump(document, patch)
    return patch.getvalue()


if __name__ == "__main__":
    for path, text in rendered(sys.argv[1]).items():
        path.write_text(text)
