"""Pages that stand alone: no script, no outside asset, and users' text always escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from monitor import wording
from monitor.config.values import format_duration
from monitor.present import plots, sections, words
from monitor.present.settings import settings_in_words
from monitor.present.standing import distinct_versions, standing_in
from monitor.report import Report


def _as_printable(value: object) -> object:
    # Exactly `str`: what a macro returns is a subclass, and already markup.
    return wording.printable(value) if type(value) is str else value


TEMPLATES = Environment(
    loader=PackageLoader("monitor.present"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_as_printable,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(
    wording=wording,
    words=words,
    plots=plots,
    sections=sections,
    standing_in=standing_in,
    distinct_versions=distinct_versions,
    settings_in_words=settings_in_words,
)
TEMPLATES.filters.update(
    duration=format_duration, number="{:,}".format, percent=words.percent, moment=wording.moment
)


def render(template: str, **context: object) -> str:
    return TEMPLATES.get_template(template).render(context)


def audit_page(report: Report) -> str:
    return render("audit.html", report=report)


def replay_page(report: Report) -> str:
    times = [*(report.period or ())]
    times += [i.resolved_at or report.evaluated_at for i in report.incidents]
    times += [i.opened_at for i in report.incidents]
    return render("replay.html", report=report, time_axis=times and plots.time_axis(times))
