"""Which cell a prediction counts in, given its outcome and its person, and adding it there."""

from monitor.config.attributes import PROBABLE, Attribute
from monitor.config.model import Model
from monitor.config.values import minutes
from monitor.ledger.database import MICROS_PER_MINUTE, minute_of, text, texts
from monitor.ledger.groups import has_no_decision
from monitor.ledger.measures import (
    any_left,
    contributions,
    decisions,
    number_columns,
    numbers,
    sums_of,
)
from monitor.ledger.rollups import grouping_sets, rollups, start_of
from monitor.ledger.schema import Tables, column

ONE_VERSION, LATEST_OF_SEVERAL, EARLIER_OF_SEVERAL = range(3)
"""A cell's `overlap`: whether other versions scored the same id, and if so, which was last.

Each id has exactly one prediction among the first two kinds.
"""
RECOUNT_SLICE = 1_000_000
"""About how many numbers a recount adds up at a time."""


def cell_columns(model: Model) -> list[str]:
    """Return the SQL names of the columns whose values together identify a cell."""
    return ["version", "decision", "result", "overlap", "late", *map(column, model.factors)]


def joined(
    model: Model,
    predictions: str,
    outcomes: str,
    people: str,
    extra: str = "",
    *,
    ids_may_repeat: bool = True,
) -> str:
    """Return SQL that joins each prediction to its outcome and its person.

    A row has the prediction's `minute`, its cell columns and the numbers that measures read. The
    three streams are given as SQL for their rows. `extra` is SQL for further columns, which may
    refer to the prediction as `p` and to its outcome as `o`. Only if `ids_may_repeat` among the
    predictions can several versions have scored one id.
    """
    joins = f"LEFT JOIN {outcomes} o ON o.id = p.id"
    if model.people:
        joins += f" LEFT JOIN {people} person ON person.id = p.{model.people.match}"
    overlap = str(ONE_VERSION)
    if model.predictions.version and ids_may_repeat:
        joins += f"""
            LEFT JOIN (
                SELECT id, arg_max(version, (micros, version)) AS latest FROM {predictions}
                WHERE id IN (SELECT id FROM {predictions} GROUP BY id HAVING count(*) > 1)
                    AND NOT {has_no_decision()}
                GROUP BY id HAVING min(version) < max(version)
            ) several ON several.id = p.id
        """
        overlap = f"""
            CASE WHEN several.id IS NULL THEN {ONE_VERSION}
            WHEN several.latest = p.version THEN {LATEST_OF_SEVERAL} ELSE {EARLIER_OF_SEVERAL} END
        """
    delay = minutes(model.delay) * MICROS_PER_MINUTE
    values = {factor: _factor_value(model, factor) for factor in model.factors}
    columns = [
        f"{_value_in_cell(values[factor], settings)} AS {column(factor)}"
        for factor, settings in model.factors.items()
    ]
    columns += [f"{sql} AS {number}" for number, sql in numbers(model, values).items()]
    return f"""
        SELECT {minute_of("p.micros")} AS minute, p.version, {_decision(model)} AS decision,
            o.result, ({overlap})::TINYINT AS overlap,
            coalesce(o.result IS NOT NULL AND o.micros - p.micros > {delay}, false) AS late,
            {", ".join(columns)}, {extra}
        FROM {predictions} p {joins}
    """


def joined_on_record(tables: Tables, extra: str) -> str:
    """Return the SQL of `joined` for all the stored predictions."""
    return joined(tables.model, tables["predictions"], tables["outcomes"], tables["people"], extra)


def joined_without_outcomes(tables: Tables, extra: str) -> str:
    """Return the SQL of `joined` for all the stored predictions, as if none had an outcome.

    Each also has the `overlap` of a single version. That spares the two largest steps.
    """
    streams = tables["predictions"], f"(FROM {tables['outcomes']} LIMIT 0)", tables["people"]
    return joined(tables.model, *streams, extra, ids_may_repeat=False)


def _decision(model: Model) -> str:
    """Return SQL for a prediction's decision: as stored, or `high` or `low` by the cutoff.

    With several cutoffs, it is the number of them that the score reaches.
    """
    score = model.predictions.score
    if model.predictions.decision or not score or score.cutoff is None:
        return "p.decision"
    if score.cuts:
        reached = (f"(p.score >= '{float(cut)!r}'::DOUBLE)::INTEGER" for cut in score.cuts)
        return f"({' + '.join(reached)})::VARCHAR"
    cutoff = f"'{score.cutoff!r}'::DOUBLE"
    return f"CASE WHEN p.score >= {cutoff} THEN 'high' WHEN p.score < {cutoff} THEN 'low' END"


def _factor_value(model: Model, attribute: str) -> str:
    """Return SQL for a prediction's value of an attribute or a segment, before any binning.

    The value in the `people` stream goes before the prediction's own. A person's date of birth
    becomes their age in whole years at the time of the prediction.
    """
    value = f"p.{column(attribute)}"
    if model.people:
        from_person = f"nullif(person.{column(attribute)}, '')"
        if model.factors[attribute].born:
            # Both days are numbers such as 19850123.
            day = "make_timestamp(p.micros)"
            lived = (
                f"year({day}) * 10000 + month({day}) * 100 + day({day}) - {from_person}::INTEGER"
            )
            from_person = f"CASE WHEN {lived} >= 0 THEN (({lived}) // 10000)::VARCHAR END"
        value = f"coalesce({from_person}, {value})"
    return value


def _value_in_cell(value: str, attribute: Attribute) -> str:
    """Return SQL for what a cell holds of a factor's value: the value itself, or its bin.

    All predictions with probabilities share the one value `(probable)`.
    """
    if attribute.probabilities:
        return f"CASE WHEN {value} <> '' THEN {text(PROBABLE)} ELSE {value} END"
    return binned(value, attribute)


def binned(value: str, attribute: Attribute) -> str:
    """Return SQL for the name of a value's bin, or for the value itself if there are no bins.

    A value that is no usable number becomes the empty text, which is later named `(missing)`.
    A value that `merge` names stays as it is, to be merged when the counts are read.
    """
    if not attribute.bins:
        return value
    number = f"TRY_CAST({value} AS DOUBLE)"
    edges_passed = " + ".join(
        f"({number} >= '{edge!r}'::DOUBLE)::INTEGER" for edge in attribute.bins
    )
    usable = f"isfinite({number})"
    if attribute.range:
        low, high = attribute.range
        usable = f"{number} BETWEEN '{low!r}'::DOUBLE AND '{high!r}'::DOUBLE"
    if attribute.unknown:
        usable += f" AND {value} NOT IN ({texts(attribute.unknown)})"
    merged = attribute.unbinned and f"WHEN {value} IN ({texts(attribute.unbinned)}) THEN {value}"
    return f"""
        CASE {merged or ""} WHEN {usable} THEN [{texts(attribute.bin_names)}][1 + {edges_passed}]
        WHEN {value} IS NOT NULL THEN '' END
    """


def add_counts(tables: Tables, changes: str) -> int:
    """Add joined predictions to the counts, and return the net number of decisions added.

    `changes` is a query with the columns of `joined` and `n`, which is how many times to count the
    row. A negative `n` takes a prediction out. Cells are created as needed, and any roll-ups by
    hour and day are kept in step.
    """
    db, model = tables.db, tables.model
    columns, added = ["grouping_set", *cell_columns(model)], contributions(model)
    cells, listed = tables["cells"], ", ".join(columns)
    same_cell = " AND ".join(
        f"cells.{field} IS NOT DISTINCT FROM changes.{field}" for field in columns
    )
    # One row per cell, so that the cells' texts are compared only once.
    carried = ["minute", "n", *number_columns(model)]
    lists = ", ".join(f"list({field}) AS {field}" for field in carried)
    by_set = " UNION ALL ".join(
        f"SELECT {set_columns}, sum({added['n']}) AS total, {lists} FROM joined GROUP BY ALL"
        for set_columns in _cells_by_set(model)
    )
    last_cell = f"(SELECT coalesce(max(cell), 0) FROM {cells})"
    new_so_far = "count(*) FILTER (cells.cell IS NULL) OVER (ROWS UNBOUNDED PRECEDING)"
    db.keep(
        "changes",
        f"""
        WITH joined AS ({changes})
        SELECT changes.*, cells.cell IS NULL AS is_new,
            coalesce(cells.cell, {last_cell} + {new_so_far}) AS cell
        FROM ({by_set}) changes LEFT JOIN {cells} cells ON {same_cell}
        """,
    )
    counts = f"""
        SELECT minute, cell, {sums_of(model)} FROM (
            SELECT minute, cell, {", ".join(f"{sql} AS {field}" for field, sql in added.items())}
            FROM (
                SELECT cell, {", ".join(f"unnest({field}) AS {field}" for field in carried)}
                FROM changes
            )
        ) GROUP BY ALL HAVING {any_left(model)}
    """
    [(total, has_new_cells)] = db.rows(
        "SELECT sum(total) FILTER (grouping_set = 0), bool_or(is_new) FROM changes"
    )
    if has_new_cells:
        db.run(f"INSERT INTO {cells} BY NAME SELECT {listed}, cell FROM changes WHERE is_new")
    if coarser := rollups(model):
        db.keep("by_minute", counts)
        counts = "FROM by_minute"
        for table in coarser:
            roll_up(tables, table, counts)
    db.run(f"INSERT INTO {tables['counts']} {counts}")
    db.forget("changes", *(["by_minute"] if coarser else []))
    return int(total or 0)


def _cells_by_set(model: Model) -> list[str]:
    """Return for each grouping set the SQL that selects its cell columns.

    The factors outside the set are null.
    """
    return [
        f"{index} AS grouping_set, version, decision, result, overlap, late, "
        + ", ".join(
            column(factor) if factor in factors else f"NULL::VARCHAR AS {column(factor)}"
            for factor in model.factors
        )
        for index, factors in enumerate(grouping_sets(model))
    ]


def roll_up(tables: Tables, table: str, counts: str) -> None:
    """Sum the per-minute rows of the query `counts` by hour or by day, and add them to `table`."""
    model = tables.model
    tables.db.run(f"""
        INSERT INTO {tables[table]}
        SELECT {start_of(rollups(model)[table])}, cell, {sums_of(model)}, min(minute), max(minute)
        FROM ({counts}) GROUP BY ALL HAVING {any_left(model)}
    """)


def breadth(model: Model) -> int:
    """Return how many stored sums one prediction adds to, which is 1 for a plain model."""
    return len(grouping_sets(model)) * len(contributions(model))


def recount(tables: Tables) -> None:
    """Delete a model's counts, and derive them afresh from all its stored events."""
    db, model = tables.db, tables.model
    tables.clear_counts()
    rows = joined_on_record(tables, "1 AS n")
    if not (model.predictions.time or number_columns(model)):
        # Most of these are alike, since a file without times lies in one minute.
        rows = f"SELECT * EXCLUDE (n), count(*) AS n FROM ({rows}) GROUP BY ALL"
    # The join can spill to disk, but `add_counts` needs its rows in memory: so it gets chunks.
    with db.in_parallel():
        db.keep("recounted", rows)
    step, added = RECOUNT_SLICE // breadth(model) + 1, 0
    [(first, last)] = db.rows("SELECT min(rowid), max(rowid) FROM recounted")
    for start in range(first, last + 1, step) if first is not None else ():
        chunk = f"FROM recounted WHERE rowid >= {start} AND rowid < {start + step}"
        added += add_counts(tables, chunk)
    db.forget("recounted")
    check_added(tables, added, tables["predictions"])


def check_added(tables: Tables, added: int, after: str, before: str | None = None) -> None:
    """Raise unless `added` is how many more decisions the predictions `after` hold than `before`.

    Each prediction must count exactly once, and a fault in the join or in DuckDB must not be
    stored. `after` and `before` are SQL for rows of predictions.
    """
    sizes = f"SELECT {decisions(tables.model)} AS size FROM {after} p"
    if before:
        sizes += f" UNION ALL SELECT -{decisions(tables.model)} FROM {before} p"
    if added != (tables.db.value(f"SELECT sum(size) FROM ({sizes})") or 0):
        raise RuntimeError("A batch's counts do not add up to its predictions.")
