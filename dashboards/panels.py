"""The few kinds of panel and variable that the dashboards are made of."""

import re

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models

from monitor.present.prometheus import CODES
from monitor.present.words import LEVELS, UNDEFINED

DATASOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
SELECTOR = re.compile(r"\b((?:fairness|fairmon|process)_\w+)(?:\{([^}]*)\})?")
COLOURS = {
    "unknown": "purple",
    "ok": "green",
    "suspect": "yellow",
    "breach": "red",
    "warning": "orange",
    "critical": "dark-red",
}
STATUSES = {code: (LEVELS[level], COLOURS[level]) for level, code in CODES.items()}
NO_DATA = "Cannot tell: no data"


def scoped(expression, scope='job=~"$job", instance=~"$instance"'):
    """Every selector, held to the chosen agents."""
    return SELECTOR.sub(lambda m: f"{m[1]}{{{', '.join(filter(None, [scope, m[2]]))}}}", expression)


def board(uid, title, description, *variables):
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    agents = [
        variable("job", "fairmon_current", several=True, scope=""),
        variable("instance", "fairmon_current", several=True, scope='job=~"$job"'),
    ]
    others = dashboard.DashboardLink("fairmon").type("dashboards").tags(["fairmon"]).keep_time(True)
    return (
        dashboard.Dashboard(f"fairmon / {title}")
        .uid(uid)
        .description(description)
        .tags(["fairmon"])
        .readonly()
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .time("now-3h", "now")
        .refresh("30s")
        .links([others.placement(None)])
        .variables([source, *agents, *variables])
    )


def variable(name, selector, *, label=None, several=False, first=None, **scope):
    """Grafana escapes a variable for `=~` only if it takes `several` values: others need `=`."""
    chosen = (
        dashboard.QueryVariable(name)
        .label(name.replace("_", " ").capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({scoped(selector, **scope)}, {label or name})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )
    if several:
        everything = models.VariableOption(text="All", value="$__all")
        return chosen.multi(True).include_all(True).all_value(".+").current(everything)
    return chosen.current(models.VariableOption(text=first, value=first)) if first else chosen


def lines(title, description, queries, *, unit="short", span=12, empty=NO_DATA):
    """`queries` maps each legend to its expression. A gap stays a gap."""
    return (
        _panel(timeseries.Panel(), title, description, unit, span, 8, empty)
        .targets([target.range() for target in _targets(queries)])
        .line_width(2)
        .span_nulls(False)
        .legend(_legend())
        .tooltip(common.VizTooltipOptions().mode("multi").sort("desc"))
    )


def tiles(title, description, legend, query, *, names=None, unit="short", span=6, height=4):
    """The present value of each series, in the words and colours of `names` if they are given."""
    return (
        _panel(stat.Panel(), title, description, unit, span, height, NO_DATA)
        .targets([target.instant() for target in _targets({legend: query})])
        .mappings(named(names or {}))
        .thresholds(steps("purple" if names else "text"))
        .color_mode("background" if names else "value")
        .text_mode("value_and_name" if "{{" in legend else "value")
        .graph_mode("none")
        .reduce_options(common.ReduceDataOptions().calcs(["last"]).values(False))
    )


def timeline(title, description, legend, query, *, span=12):
    return (
        _panel(statetimeline.Panel(), title, description, "none", span, 8, NO_DATA)
        .targets([target.range() for target in _targets({legend: query})])
        .mappings(named(STATUSES))
        .color_scheme(dashboard.FieldColor().mode("fixed").fixed_color("purple"))
        .merge_values(True)
        .show_value("auto")
        .fill_opacity(80)
        .legend(_legend())
    )


def rows(title, description, labels, columns, *, span=12, empty=NO_DATA):
    """A row for each combination of `labels`, and a column for each expression in `columns`."""
    targets = [target.instant().format("table") for target in _targets(columns)]
    # Grafana names a value's column after its query only if there are several.
    values = [f"Value #{chr(65 + n)}" for n in range(len(columns))] if targets[1:] else ["Value"]
    headers = {label: label.capitalize() for label in labels}
    headers |= dict(zip(values, columns, strict=True))
    layout = {
        "excludeByName": {"Time": True} | {name: True for name in values if not headers[name]},
        "indexByName": {name: place for place, name in enumerate(headers)},
        "renameByName": headers,
    }
    return (
        _panel(table.Panel(), title, description, "none", span, 8, empty)
        .targets(targets)
        .with_transformation(models.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(models.DataTransformerConfig(id_val="organize", options=layout))
        # Or an empty cell would hold the words for an empty table.
        .override_by_regexp(".*", [models.DynamicConfigValue("noValue", UNDEFINED)])
    )


def named(names):
    """Value mappings, so that no status is told by its colour alone."""
    results = {
        str(value): models.ValueMappingResult(text=text, color=colour, index=index)
        for index, (value, (text, colour)) in enumerate(names.items())
    }
    return [models.ValueMap(results)] if results else []


def steps(colour, *later):
    thresholds = [models.Threshold(None, colour), *(models.Threshold(*step) for step in later)]
    return dashboard.ThresholdsConfig().mode("absolute").steps(thresholds)


def style(colour=None, **custom):
    """An override's properties."""
    values = {f"custom.{name}": value for name, value in custom.items()}
    if colour:
        values["color"] = {"mode": "fixed", "fixedColor": colour}
    return [models.DynamicConfigValue(name, value) for name, value in values.items()]


def coloured(names):
    """The override for a column of statuses."""
    mappings = models.DynamicConfigValue("mappings", named(names))
    return [mappings, *style("purple", cellOptions={"type": "color-background"})]


def _panel(panel, title, description, unit, span, height, empty):
    panel = panel.title(title).description(description).datasource(DATASOURCE)
    return panel.unit(unit).span(span).height(height).no_value(empty)


def _targets(queries):
    return [
        prometheus.Dataquery().ref_id(chr(65 + n)).expr(scoped(query)).legend_format(legend)
        for n, (legend, query) in enumerate(queries.items())
    ]


def _legend():
    return common.VizLegendOptions().show_legend(True).display_mode("list").placement("bottom")
