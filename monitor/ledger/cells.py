"""Which cell a prediction counts in, given its outcome and its person."""

from monitor.config.model import Attribute, Model
from monitor.config.values import minutes
from monitor.ledger.database import MICROS_PER_MINUTE, minute_of, text, texts
from monitor.ledger.schema import Tables, column

ONE_VERSION, LATEST_OF_SEVERAL, EARLIER_OF_SEVERAL = range(3)
"""A cell's `overlap`. An id has exactly one prediction in the first two."""
RECOUNT_SLICE = 1_000_000


def cell_columns(model: Model) -> list[str]:
    return ["version", "decision", "result", "overlap", "late", *map(column, model.attributes)]


def placed(model: Model, predictions: str, outcomes: str, people: str, extra: str = "") -> str:
    """A query for each prediction's minute and cell columns.

    `extra` adds columns of the prediction `p` and its outcome `o`.
    """
    joins = f"LEFT JOIN {outcomes} o ON o.id = p.id"
    if model.people:
        joins += f" LEFT JOIN {people} person ON person.id = p.{model.people.match}"
    overlap = str(ONE_VERSION)
    if model.predictions.version:
        joins += f"""
            LEFT JOIN (
                SELECT id, arg_max(version, (micros, version)) AS latest FROM {predictions}
                WHERE id IN (SELECT id FROM {predictions} GROUP BY id HAVING count(*) > 1)
                GROUP BY id HAVING min(version) < max(version)
            ) several ON several.id = p.id
        """
        overlap = f"""
            CASE WHEN several.id IS NULL THEN {ONE_VERSION}
            WHEN several.latest = p.version THEN {LATEST_OF_SEVERAL} ELSE {EARLIER_OF_SEVERAL} END
        """
    delay = minutes(model.delay) * MICROS_PER_MINUTE
    attributes = (f"{_value(model, each)} AS {column(each)}" for each in model.attributes)
    return f"""
        SELECT {minute_of("p.micros")} AS minute, p.version, {_decision(model)} AS decision,
            o.result, ({overlap})::TINYINT AS overlap,
            coalesce(o.result IS NOT NULL AND o.micros - p.micros > {delay}, false) AS late,
            {", ".join(attributes)}, {extra}
        FROM {predictions} p {joins}
    """


def placed_on_record(tables: Tables, extra: str) -> str:
    return placed(tables.model, tables["predictions"], tables["outcomes"], tables["people"], extra)


def _decision(model: Model) -> str:
    score = model.predictions.score
    if model.predictions.decision or not score:
        return "p.decision"
    cutoff = f"'{score.cutoff!r}'::DOUBLE"
    return f"CASE WHEN p.score >= {cutoff} THEN 'high' WHEN p.score < {cutoff} THEN 'low' END"


def _value(model: Model, attribute: str) -> str:
    value = f"p.{column(attribute)}"
    if model.people:
        value = f"coalesce(nullif(person.{column(attribute)}, ''), {value})"
    return binned(value, model.attributes[attribute])


def binned(value: str, attribute: Attribute) -> str:
    """A number's bin, and else the empty text. What `merge` names is left for it."""
    if not attribute.bins:
        return value
    number = f"TRY_CAST({value} AS DOUBLE)"
    below = " + ".join(f"({number} >= '{edge!r}'::DOUBLE)::INTEGER" for edge in attribute.bins)
    bins = ", ".join(map(text, attribute.bin_names))
    usable = f"isfinite({number})"
    if attribute.range:
        usable = "{} BETWEEN '{!r}'::DOUBLE AND '{!r}'::DOUBLE".format(number, *attribute.range)
    if attribute.unknown:
        usable += f" AND {value} NOT IN ({texts(attribute.unknown)})"
    merged = attribute.unbinned and f"WHEN {value} IN ({texts(attribute.unbinned)}) THEN {value}"
    return f"""
        CASE {merged or ""} WHEN {usable} THEN [{bins}][1 + {below}]
        WHEN {value} IS NOT NULL THEN '' END
    """


def add_counts(tables: Tables, changes: str) -> int:
    """Append changes, and return their sum.

    `changes` is a query for a minute, the cell columns, and `n`, which may be negative.
    """
    db, columns = tables.db, cell_columns(tables.model)
    cells, listed = tables["cells"], ", ".join(columns)
    same = " AND ".join(f"cells.{each} IS NOT DISTINCT FROM changes.{each}" for each in columns)
    # One row per cell, so that the cells' texts are compared only once.
    db.keep(
        "changes",
        f"SELECT {listed}, list(minute) AS minutes, list(n) AS ns FROM ({changes}) GROUP BY ALL",
    )
    db.run(f"""
        INSERT INTO {cells} BY NAME
        SELECT {listed}, (SELECT coalesce(max(cell), 0) FROM {cells}) + row_number() OVER () AS cell
        FROM changes ANTI JOIN {cells} cells ON {same};

        INSERT INTO {tables["counts"]}
        SELECT minute, cell, sum(n) FROM (
            SELECT unnest(minutes) AS minute, cell, unnest(ns) AS n
            FROM changes JOIN {cells} cells ON {same}
        ) GROUP BY ALL HAVING sum(n) <> 0
    """)
    added = int(db.value("SELECT coalesce(sum(list_sum(ns)), 0) FROM changes"))
    db.forget("changes")
    return added


def recount(tables: Tables) -> None:
    """Derive the counts afresh."""
    db = tables.db
    db.run(f"DELETE FROM {tables['counts']}; DELETE FROM {tables['cells']}")
    # The join can spill to disk, but `add_counts` needs its rows in memory: so it gets slices.
    db.keep("recounted", placed_on_record(tables, "1 AS n"))
    [(first, last)] = db.rows("SELECT min(rowid), max(rowid) FROM recounted")
    for start in range(first, last + 1, RECOUNT_SLICE) if first is not None else ():
        end = start + RECOUNT_SLICE
        add_counts(tables, f"FROM recounted WHERE rowid >= {start} AND rowid < {end}")
    db.forget("recounted")
