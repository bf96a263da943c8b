"""What to do next: about an incident, and after each report."""

from collections.abc import Iterator

from monitor.counts import ALL_VERSIONS
from monitor.report import Incident, Report
from monitor.wording import quote

RUNBOOK = (
    "Note when the value moved, and what was released then.",
    "If a release caused it, roll that back or send its decisions to manual review. "
    "Tell the model's owner.",
    "Record the period and the versions. People decided on in that period may need a second look.",
)
"""As docs/runbook.md has them, which is not installed with the package."""


def pointers(incident: Incident, report: Report) -> Iterator[str]:
    """The rows of the runbook's table that the agent can read off for itself."""
    alerts = dict.fromkeys(a.name for a in report.health_alerts if a.model == incident.model)
    if alerts:
        yield f"Mend the pipeline first: {', '.join(alerts)} is open for this model."
    named = [name for name in incident.versions if name != ALL_VERSIONS]
    versions = next((m.counts.versions[1:] for m in report.models if m.name == incident.model), ())
    if len(named) == 1 and len(versions) > 1:
        yield (
            f"It is proven in version {quote(named[0])} alone. If it began with that release, it "
            "points to the model."
        )
    elif len(named) > 1:
        yield (
            "It is proven in several versions. If they moved at once, it points to an input "
            "feature, a cutoff, or a change in who applies."
        )
    if incident.worsened_at:
        yield "It has grown worse: look for a release first."
