"""How much of a group's evidence is one person asking again.

The divisor is the sum of m squared over the sum of m, where m is each subject's number of
predictions in the window. That is 1 plus the ordered pairs that share a subject, per prediction.
"""

from dataclasses import replace

import numpy as np

from monitor.counts import ALL_VERSIONS, Counts, Floats
from monitor.ledger.cells import placed_on_record
from monitor.ledger.database import text, texts
from monitor.ledger.groups import decision_side, group_name, version_name
from monitor.ledger.schema import Tables
from monitor.ledger.windows import Look

Repeats = dict[tuple[str, str, str], Floats]
"""By attribute, version and group: the divisors of the recent windows, then the matured."""


def repeaters(tables: Tables) -> str:
    """A query for the counted predictions of subjects who have several."""
    return f"""
        FROM ({placed_on_record(tables, "p.subject")})
        WHERE {decision_side(tables.model)} IS NOT NULL AND subject IN (
            SELECT subject FROM {tables["predictions"]} GROUP BY subject HAVING count(*) > 1
        )
    """


def measure_repeats(tables: Tables, look: Look, counts: Counts) -> Repeats:
    db, spans = tables.db, (*look.recent, *look.matured)
    within = ", ".join(
        f"count(*) FILTER (minute >= {span.start} AND minute < {span.end}) AS m{index}"
        for index, span in enumerate(spans)
    )
    attributes = ", ".join(tables.attribute_columns)
    db.keep(
        "subjects",
        f"""
        SELECT subject, {version_name()} AS version, {attributes}, {within}
        FROM ({repeaters(tables)}) GROUP BY ALL
        """,
    )
    summed = ", ".join(f"sum(m{index})::DOUBLE AS m{index}" for index in range(len(spans)))
    pairs = ", ".join(f"sum(m{index} * (m{index} - 1))" for index in range(len(spans)))
    repeats = {}
    for attribute, of in counts.attributes.items():
        sizes = np.concatenate([of.recent[0].sum(-1), of.matured[0].sum((-1, -2))], axis=1)
        for version in (text(ALL_VERSIONS), "version")[: len(counts.versions)]:
            for row in db.rows(f"""
                SELECT shown, name, {pairs} FROM (
                    SELECT subject, {version} AS shown,
                        {group_name(tables.model, attribute)} AS name, {summed}
                    FROM subjects GROUP BY ALL
                ) WHERE list_contains([{texts(of.groups)}]::VARCHAR[], name)
                    AND shown IN ({texts(counts.versions)})
                GROUP BY ALL
            """):
                size = sizes[counts.versions.index(row[0]), :, of.groups.index(row[1])]
                repeats[attribute, row[0], row[1]] = 1 + np.array(row[2:]) / np.maximum(size, 1)
    db.forget("subjects")
    return repeats


def with_repeats(counts: Counts, repeats: Repeats) -> Counts:
    attributes = {}
    for attribute, of in counts.attributes.items():
        divisors = np.concatenate([of.recent_repeats, of.matured_repeats], axis=2)
        for v, version in enumerate(counts.versions):
            for g, group in enumerate(of.groups):
                divisors[0, v, :, g] *= repeats.get((attribute, version, group), 1)
        recent, matured = np.split(divisors, 2, axis=2)
        attributes[attribute] = replace(of, recent_repeats=recent, matured_repeats=matured)
    return replace(counts, attributes=attributes)
