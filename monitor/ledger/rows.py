"""The latest predictions, one by one, for what counts alone cannot tell."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import pyarrow as pa

from monitor.counts import ALL_VERSIONS, FAVOURABLE, UNFAVOURABLE, Counts
from monitor.events.batch import ORDER
from monitor.ledger.cells import placed
from monitor.ledger.database import name, text
from monitor.ledger.groups import decision_side, result_side, shown_group, version_name
from monitor.ledger.repeats import segment_name
from monitor.ledger.rollups import covering, grouping_sets
from monitor.ledger.schema import Tables, column
from monitor.ledger.windows import Periods, Span
from monitor.ll144 import impact_ratios
from monitor.report import ScoringRow

PLACE = [each for each in ORDER if each not in ("micros", "record_ms")]
"""The columns that say which event a row came from."""


def audited_rows(
    tables: Tables, periods: Periods, unobserved: Sequence[Span], counts: Counts
) -> str:
    """A query for the predictions behind an audit's counts."""
    model = tables.model
    matured = periods.span(periods.history, int(counts.times[0]))
    own = ", ".join(f"p.{name(each)}" for each in (*PLACE, "score"))
    own += ", coalesce(p.subject, p.id) AS person"
    kept = "".join(f" AND (minute < {start} OR minute >= {end})" for start, end in unobserved)
    groups = [
        f"{shown_group(model, attribute, of.groups)} AS {name(f'group:{attribute}')}"
        for attribute, of in counts.attributes.items()
    ]
    groups += [
        f"{segment_name(tables, segment, of)} AS {name(f'segment:{segment}')}"
        for segment, of in counts.segments.items()
    ]
    return f"""
        SELECT {", ".join(map(name, PLACE))}, person, {version_name()} AS version, score,
            {decision_side(model)} = {FAVOURABLE} AS favourable,
            minute < {matured.end}{kept} AS matured,
            CASE WHEN matured THEN CASE {result_side(model)}
                WHEN {FAVOURABLE} THEN 1 WHEN {UNFAVOURABLE} THEN 0 END END::DOUBLE AS outcome,
            {", ".join(groups)}
        FROM ({_decided(tables, periods.within, tables["outcomes"], own)})
    """


def _decided(tables: Tables, period: Span, outcomes: str, extra: str) -> str:
    """As `placed`, of the predictions that have a side and lie in the period."""
    model = tables.model
    return f"""
        FROM ({placed(model, tables["predictions"], outcomes, tables["people"], extra)})
        WHERE {decision_side(model)} IS NOT NULL
            AND minute >= {period.start} AND minute < {period.end}
    """


def with_features(tables: Tables, rows: str, features: pa.Table) -> pa.Table:
    """An audit's predictions in the order of their events, joined with `features` by `PLACE`."""
    place = ", ".join(map(name, PLACE))
    with tables.db.viewing("features", features):
        return tables.db.table(f"""
            SELECT * EXCLUDE ({place}) REPLACE (
                min({name("number")}) OVER (PARTITION BY person) AS person
            ) FROM (
                SELECT *, row_number() OVER (ORDER BY {place}) AS number
                FROM ({rows})
            ) JOIN features USING ({place}) ORDER BY number
        """).drop_columns("number")


def scoring_rows(model_name: str, tables: Tables, period: Span, counts: Counts) -> list[ScoringRow]:
    """Each group's share that scores better than the median. Versions' scales may differ."""
    db, score = tables.db, tables.model.predictions.score
    # The median and the rates would take each row for one person.
    if score is None or {"count", "weight"} & tables.model.predictions.numbers.keys():
        return []
    model, better = tables.model, ">" if score.favourable == "high" else "<"
    decided = _decided(tables, period, f"(FROM {tables['outcomes']} LIMIT 0)", "p.score")
    rows = f"""
        SELECT * REPLACE ({version_name()} AS version) FROM ({decided}) WHERE score IS NOT NULL
    """
    db.keep("medians", f"SELECT version, median(score) AS median FROM ({rows}) GROUP BY version")
    # Summed by raw value first: naming a group costs a regular expression.
    sets = grouping_sets(model)
    listed = (", ".join(["version", *map(column, each)]) for each in sets)
    db.keep(
        "scored",
        f"""
        SELECT version, {", ".join(map(column, {f for each in sets for f in each}))},
            count(*) AS n, count(*) FILTER (score {better} median) AS above
        FROM ({rows}) JOIN medians USING (version)
        GROUP BY GROUPING SETS ({", ".join(f"({each})" for each in listed)})
        """,
    )
    medians = dict(db.rows("FROM medians"))
    scopes = {ALL_VERSIONS: next(iter(medians.values())) if len(medians) == 1 else None}
    scopes |= {
        each: medians[each] for each in counts.versions if each in medians and len(medians) > 1
    }
    found: dict[tuple[str, str], dict[str, tuple[int, int]]] = defaultdict(dict)
    for attribute, of in counts.attributes.items():
        # A scratch ledger has no null attribute, so null marks one outside the row's set.
        within = sets[covering(sets, model.parts[attribute])]
        for version, group, scored, above in db.rows(f"""
            SELECT scope, {shown_group(model, attribute, of.groups)}, sum(n), sum(above)
            FROM (SELECT *, unnest([{text(ALL_VERSIONS)}, version]) AS scope FROM scored)
            WHERE {" AND ".join(f"{column(each)} IS NOT NULL" for each in within)} GROUP BY ALL
        """):
            found[version, attribute][group] = scored, above
    db.forget("scored", "medians")
    scoring = []
    for (version, median), (attribute, of) in product(scopes.items(), counts.attributes.items()):
        own = found[version, attribute]
        ratios = impact_ratios(own)
        for group in filter(own.__contains__, of.groups):
            scored, above = own[group]
            figures = scored, above, above / scored, ratios.get(group)
            scoring.append(ScoringRow(model_name, attribute, group, *figures, version, median))
    return scoring
