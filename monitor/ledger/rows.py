"""The latest predictions, one by one, for what counts alone cannot tell."""

from collections.abc import Sequence

import pyarrow as pa

from monitor.config.model import UNNAMED
from monitor.counts import FAVOURABLE, UNFAVOURABLE, Counts
from monitor.events.batch import ORDER
from monitor.ledger.cells import placed_on_record
from monitor.ledger.database import name
from monitor.ledger.groups import decision_side, result_side, shown_group, version_name
from monitor.ledger.schema import Tables
from monitor.ledger.windows import Periods, Span
from monitor.report import ScoringRow

PLACE = [each for each in ORDER if each not in ("micros", "record_ms")]
"""The columns that say which event a row came from."""


def audited_rows(
    tables: Tables, periods: Periods, unobserved: Sequence[Span], counts: Counts
) -> str:
    """A query for the predictions behind an audit's counts."""
    model, period = tables.model, periods.within
    matured = periods.span(periods.history, int(counts.times[0]))
    own = ", ".join(f"p.{name(each)}" for each in (*PLACE, "score"))
    placed = placed_on_record(tables, f"{own}, coalesce(p.subject, p.id) AS person")
    kept = "".join(f" AND (minute < {start} OR minute >= {end})" for start, end in unobserved)
    groups = (
        f"{shown_group(model, attribute, of.groups)} AS {name(f'group:{attribute}')}"
        for attribute, of in counts.attributes.items()
    )
    return f"""
        SELECT {", ".join(map(name, PLACE))}, person, {version_name()} AS version, score,
            {decision_side(model)} = {FAVOURABLE} AS favourable,
            minute < {matured.end}{kept} AS matured,
            CASE WHEN matured THEN CASE {result_side(model)}
                WHEN {FAVOURABLE} THEN 1 WHEN {UNFAVOURABLE} THEN 0 END END::DOUBLE AS outcome,
            {", ".join(groups)}
        FROM ({placed})
        WHERE favourable IS NOT NULL AND minute >= {period.start} AND minute < {period.end}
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


def scoring_rows(model_name: str, tables: Tables, rows: str, counts: Counts) -> list[ScoringRow]:
    """Each group's share that scores better than the whole sample's median."""
    db, score = tables.db, tables.model.predictions.score
    # The median and the rates would take each row for one person.
    if score is None or {"count", "weight"} & tables.model.predictions.numbers.keys():
        return []
    groups = ", ".join(name(f"group:{attribute}") for attribute in counts.attributes)
    db.keep(
        "scored",
        f"SELECT score, {groups} FROM ({rows}) WHERE score IS NOT NULL",
    )
    better = ">" if score.favourable == "high" else "<"
    median = f"TRY_CAST('{db.value('SELECT median(score) FROM scored')!r}' AS DOUBLE)"
    scoring = []
    for attribute, of in counts.attributes.items():
        found = {
            group: (scored, above)
            for group, scored, above in db.rows(f"""
                SELECT {name(f"group:{attribute}")}, count(*),
                    count(*) FILTER (score {better} {median})
                FROM scored GROUP BY ALL
            """)
        }
        rates = {group: above / scored for group, (scored, above) in found.items()}
        large = [
            g for g in found if g not in UNNAMED and found[g][0] >= tables.model.min_group_size
        ]
        best = max((rates[group] for group in large), default=0) if len(large) > 1 else 0
        scoring += [
            ScoringRow(
                model_name,
                attribute,
                group,
                *found[group],
                scoring_rate=rates[group],
                impact_ratio=rates[group] / best if best and group in large else None,
            )
            for group in of.groups
            if group in found
        ]
    db.forget("scored")
    return scoring
