"""The latest predictions one by one, for what counts alone cannot tell."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np
import pyarrow as pa

from monitor.config.sides import Score
from monitor.counts import ALL_VERSIONS, FAVOURABLE, UNFAVOURABLE, Counts
from monitor.events.batch import ORDER
from monitor.ledger.cells import joined_on_record, joined_without_outcomes
from monitor.ledger.database import name, text
from monitor.ledger.groups import decision_level, result_side, shown_group, version_name
from monitor.ledger.pairs import segment_values, with_names
from monitor.ledger.rollups import covering, grouping_sets
from monitor.ledger.schema import Tables, column
from monitor.ledger.windows import Periods, Span
from monitor.ll144 import impact_ratios, race_of
from monitor.report import ScoringRow

PLACE = [key for key in ORDER if key not in ("micros", "record_ms")]
"""The columns that say which event a row came from."""


def audited_rows(
    tables: Tables, periods: Periods, unobserved: Sequence[Span], counts: Counts, features: pa.Table
) -> pa.Table:
    """Return one row for each prediction behind an audit's counts, in the order of the events.

    A row has its decision, its outcome, its groups and segments as they are shown, and its
    `features`, which are joined by `PLACE`. A `person` is numbered by their first prediction.
    """
    db, model, place = tables.db, tables.model, ", ".join(map(name, PLACE))
    db.keep("audited", _audited(tables, periods, unobserved, int(counts.times[0])))
    names = {
        f"group:{attribute}": (attribute, shown_group(model, attribute, group_counts.groups))
        for attribute, group_counts in counts.attributes.items()
    }
    for segment in model.segments:
        names[f"segment:{segment}"] = segment, _segment_label(tables, counts, segment)
    # Only their positions go through the join, since features are many and long.
    positions = features.select(PLACE).append_column("position", pa.array(np.arange(len(features))))
    with with_names(tables, "audited", names) as query, db.viewing("features", positions):
        raw = ", ".join(tables.attribute_columns)
        rows = db.table(f"SELECT * EXCLUDE ({raw}) FROM ({query}) JOIN features USING ({place})")
    db.forget("audited")
    rows = rows.sort_by([(key, "ascending") for key in PLACE])
    their_features = features.drop_columns(PLACE).take(rows["position"])
    person = rows["person"].combine_chunks().dictionary_encode().indices
    rows = rows.drop_columns([*PLACE, "position", "person"]).append_column("person", person)
    return pa.table(
        [*rows.columns, *their_features.columns], [*rows.column_names, *their_features.column_names]
    )


def _segment_label(tables: Tables, counts: Counts, segment: str) -> str:
    """Return SQL for the label of a row's slice in a segment, such as `product=auto`."""
    value = shown_group(tables.model, segment, segment_values(counts.slices, segment))
    return f"{text(segment + '=')} || {value}"


def _audited(tables: Tables, periods: Periods, unobserved: Sequence[Span], minute: int) -> str:
    """Return SQL for the predictions in an audit's period, with their sides and raw attributes.

    `outcome` is 1 if favourable and 0 if not. It is null unless the prediction has `matured`: its
    outcome is due at `minute`, and could not have come unobserved.
    """
    model = tables.model
    matured = periods.span(periods.all_matured, minute)
    extra = ", ".join(f"p.{name(key)}" for key in (*PLACE, "score"))
    # Persons only split the rows for fitting, for which half of their hash is plenty.
    extra += ", hash(coalesce(p.subject, p.id)) AS person"
    is_observed = "".join(
        f" AND (minute < {start} OR minute >= {end})" for start, end in unobserved
    )
    return f"""
        SELECT {", ".join(map(name, PLACE))}, person, {version_name()} AS version, score, minute,
            {"predicted" if model.predictions.amount else "NULL::DOUBLE"} AS amount,
            {decision_level(model)} = {FAVOURABLE} AS favourable,
            minute < {matured.end}{is_observed} AS matured,
            CASE WHEN matured THEN CASE {result_side(model)}
                WHEN {FAVOURABLE} THEN 1 WHEN {UNFAVOURABLE} THEN 0 END END::DOUBLE AS outcome,
            {", ".join(tables.attribute_columns)}
        FROM ({_decided(tables, periods.within, joined_on_record(tables, extra))})
    """


def _decided(tables: Tables, period: Span, joined: str) -> str:
    """Return SQL for the `joined` predictions that lie in a period and are decided either way."""
    return f"""
        FROM ({joined}) WHERE {decision_level(tables.model)} IS NOT NULL
            AND minute >= {period.start} AND minute < {period.end}
    """


def scoring_rows(model_name: str, tables: Tables, period: Span, counts: Counts) -> list[ScoringRow]:
    """Return each group's share of scores that are better than the median, and its impact ratio.

    These are Local Law 144's scoring rates. Each version has its own median, since versions' scales
    may differ. A model without a score, or with a `count` or a `weight`, has no rows.
    """
    model = tables.model
    # The median and the rates would take each row for one person.
    if model.predictions.score is None or {"count", "weight"} & model.predictions.numbers.keys():
        return []
    with tables.db.in_parallel():
        medians = _keep_scored(tables, model.predictions.score, period)
    # Only the tables of Local Law 144 go by segment.
    segments = tuple(model.segments) if race_of(model) else ()
    tallies = _tally_scored(tables, counts, segments)
    tables.db.forget("scored", "medians")
    scopes, rows = _median_by_scope(medians, counts, segments), []
    labels = {part.segment_label for part in counts.slices if part.segment in segments}
    for (scope, median), attribute in product(scopes.items(), counts.attributes):
        by_group = tallies[scope, attribute]
        ratios = impact_ratios(by_group)
        version, label = (ALL_VERSIONS, scope) if scope in labels else (scope, None)
        for group in counts.attributes[attribute].groups:
            if group in by_group:
                scored, above = by_group[group]
                figures = scored, above, above / scored, ratios.get(group)
                rows.append(
                    ScoringRow(model_name, attribute, group, *figures, version, median, label)
                )
    return rows


def _keep_scored(tables: Tables, score: Score, period: Span) -> dict[str, float]:
    """Fill the temporary table `scored`, and return each version's median score in the period.

    The table says how many predictions have a score, and how many beat their version's median. It
    is by the raw values of each grouping set, since naming a group costs a regular expression.
    """
    db, better = tables.db, ">" if score.favourable == "high" else "<"
    decided = _decided(tables, period, joined_without_outcomes(tables, "p.score"))
    rows = f"""
        SELECT * REPLACE ({version_name()} AS version) FROM ({decided}) WHERE score IS NOT NULL
    """
    db.keep("medians", f"SELECT version, median(score) AS median FROM ({rows}) GROUP BY version")
    sets = grouping_sets(tables.model)
    all_factors = {factor for factors in sets for factor in factors}
    listed = (", ".join(["version", *map(column, factors)]) for factors in sets)
    db.keep(
        "scored",
        f"""
        SELECT version, {", ".join(map(column, all_factors))},
            count(*) AS n, count(*) FILTER (score {better} median) AS above
        FROM ({rows}) JOIN medians USING (version)
        GROUP BY GROUPING SETS ({", ".join(f"({columns})" for columns in listed)})
        """,
    )
    return dict(db.rows("FROM medians"))


def _tally_scored(
    tables: Tables, counts: Counts, segments: Sequence[str]
) -> dict[tuple[str, str], dict[str, tuple[int, int]]]:
    """Sum the table `scored` into each group's numbers of scores, and of those above the median.

    The keys are a scope and an attribute. A scope is `(all)`, a version, or a segment's label.
    """
    model, sets = tables.model, grouping_sets(tables.model)
    scope_sql: dict[tuple[str, ...], str] = {(): f"unnest([{text(ALL_VERSIONS)}, version])"}
    scope_sql |= {(segment,): _segment_label(tables, counts, segment) for segment in segments}
    tallies: dict[tuple[str, str], dict[str, tuple[int, int]]] = defaultdict(dict)
    for (beside, sql), attribute in product(scope_sql.items(), counts.attributes):
        groups = counts.attributes[attribute].groups
        # A scratch ledger has no null attribute, so null marks one outside the row's set.
        factors = sets[covering(sets, (*model.parts[attribute], *beside))]
        for scope, group, scored, above in tables.db.rows(f"""
            SELECT scope, {shown_group(model, attribute, groups)}, sum(n), sum(above)
            FROM (SELECT *, {sql} AS scope FROM scored)
            WHERE {" AND ".join(f"{column(factor)} IS NOT NULL" for factor in factors)} GROUP BY ALL
        """):
            tallies[scope, attribute][group] = scored, above
    return tallies


def _median_by_scope(
    medians: dict[str, float], counts: Counts, segments: Sequence[str]
) -> dict[str, float | None]:
    """Return the scopes that get scoring rows, in order, each with the median to show for it.

    With several versions, each version is a scope, and the pool and the segments show no median.
    """
    shared = next(iter(medians.values())) if len(medians) == 1 else None
    scopes = {ALL_VERSIONS: shared}
    if len(medians) > 1:
        scopes |= {version: medians[version] for version in counts.versions if version in medians}
    labels = (part.segment_label for part in counts.slices if part.segment in segments)
    return scopes | {label or "": shared for label in labels}
