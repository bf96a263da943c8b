"""Telling a table of counts from a table of people, which it would silently pass for."""

import json
from contextlib import suppress
from pathlib import Path
from shlex import quote

import pyarrow as pa
import pyarrow.compute as pc

from monitor.config.values import words
from monitor.errors import InputError
from monitor.events.values import read_scores
from monitor.offline.dataset import Dataset
from monitor.sources.base import Records, Rows

COUNTS = frozenset({"freq", "frequency", "count", "counts", "cnt", "n", "num", "number", "total"})
COUNTS |= {"cases", "people", "persons", "applicants", "headcount", "records", "rows", "obs"}
COUNTS |= {"size", "applications", "candidates", "employees", "patients", "decisions"}
ROW_NUMBERS = ("", "rownames", "index", "unnamed0", "column0")
MOST_BYTES, MOST_ROWS = 2**22, 100_000
"""Summaries are small, and a look at every column of a large file would be slow."""


def refuse_unnamed_count(dataset: Dataset) -> None:
    given, model = dataset.predictions, dataset.model
    if given is None or model.predictions.count or model.predictions.id:
        return
    if isinstance(given, Path):
        if not given.is_file() or given.stat().st_size > MOST_BYTES:
            return
    elif len(given) > MOST_ROWS:
        return
    read = [field for of in model.streams.values() for field in of.fields]
    read += [field for of in model.factors.values() for field in of.fields]
    table = _as_table(next(dataset.parts(["predictions"], None)))
    if name := count_column(table, unless=[words(field) for field in read]):
        raise InputError(
            f"This looks like a table of counts, in which {name!r} says how many decisions a row "
            f"stands for. Name it with --count {quote(name)} or `predictions.count`, or give "
            "--count 1 if each row is one decision."
        )


def count_column(table: pa.Table, unless: list[list[str]]) -> str | None:
    """A column named like a count, beside others of which each combination has one row."""
    table = table.select(
        [i for i, n in enumerate(table.column_names) if "".join(words(n)) not in ROW_NUMBERS]
    )
    for index, name in enumerate(table.column_names):
        if not words(name) or words(name) in unless or not set(words(name)) - {"of"} <= COUNTS:
            continue
        sizes, others = read_scores(table[index].cast(pa.string())), table.remove_column(index)
        whole = pc.all(pc.equal(pc.abs(pc.floor(sizes)), sizes)).as_py()
        if not whole or pc.max(sizes).as_py() <= 1 or not others.num_columns:
            continue
        others = others.rename_columns(list(map(str, range(others.num_columns))))
        # An id or a measurement would make every row the only one of its kind.
        repeat = all(pc.count_distinct(each).as_py() < len(table) for each in others.columns)
        if repeat and len(others.group_by(others.column_names).aggregate([])) == len(table):
            return str(name)
    return None


def _as_table(part: Records | Rows) -> pa.Table:
    if isinstance(part, Rows):
        return part.table
    events = []
    for value in part.table["value"].drop_null().to_pylist():
        with suppress(ValueError, AttributeError, RecursionError):
            events.append({key: ascii(each) for key, each in json.loads(value).items()})
    return pa.Table.from_pylist(events)
