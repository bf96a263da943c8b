"""Telling a summary table from a table of people, which it would silently pass for."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from math import prod
from shlex import quote

import numpy as np
import pyarrow as pa

from monitor.config.model import Model
from monitor.config.values import names_of, normalise, normalise_side, words
from monitor.counts import Floats, Ints
from monitor.errors import InputError
from monitor.events.values import normalised, read_scores
from monitor.offline.totals import CodedColumn, combinations, totals_of_amounts, totals_of_counts
from monitor.sources.base import Records, Rows
from monitor.sources.files.chunk import cell_text

COUNTS = frozenset({"freq", "frequency", "count", "counts", "cnt", "n", "num", "number", "total"})
COUNTS |= {"cases", "people", "persons", "applicants", "headcount", "records", "rows", "obs"}
COUNTS |= {"size", "applications", "candidates", "employees", "patients", "decisions", "applied"}
ROW_NUMBERS = ("", "rownames", "index", "unnamed0", "column0", "id")
MAX_BYTES, MAX_ROWS = 2**22, 100_000
"""Summaries are small, and a look at every column of a large file would be slow."""
MAX_ROWS_WITH_COUNT, MAX_HELD_BYTES = 1_000_000, 2**27


def find_totals(model: Model, parts: Iterable[Records | Rows]) -> list[int]:
    """Return the numbers of the rows of totals, or refuse a summary that would be misread."""
    counted, tables, numbers = "count" in model.predictions.numbers, [], []
    for part in parts:
        table, rows = _as_table(part)
        tables.append(table)
        numbers += rows
        is_full = sum(table.nbytes for table in tables) > MAX_HELD_BYTES
        if is_full or len(numbers) >= (MAX_ROWS_WITH_COUNT if counted else MAX_ROWS):
            break
    table = pa.concat_tables(tables, promote_options="default")
    kept = np.ones(len(table), bool)
    for name in table.column_names:
        for field, values in model.predictions.where.items():
            if normalise(field) == normalise(name):
                kept &= np.isin(np.asarray(normalised(table[name], normalise_side)), values)
                table = table.drop_columns(name)
    if not table.num_columns or not kept.any():
        return []
    return Shape(model, table.filter(kept), np.array(numbers)[kept]).totals()


class Shape:
    """A table's columns as labels and numbers. Fields that are not columns play no part."""

    def __init__(self, model: Model, table: pa.Table, numbers: Ints) -> None:
        self._stream = stream = model.predictions
        self._numbers, self._rows = numbers, len(table)
        self._columns = {name: CodedColumn(table[name]) for name in table.column_names}
        named = [factor for factor in model.factors.values() if not factor.probabilities]
        factors = self._present(field for factor in named for field in factor.fields)
        self._attributes = self._present(
            field for attribute in model.attributes.values() for field in attribute.fields
        )
        deciding = stream.decision or (stream.score if stream.decides else None)
        self._decision = self._one(deciding.field if deciding else None)
        self._count, self._amount = (
            self._one(stream.numbers.get(role)) for role in ("count", "amount")
        )
        self._read_labels = list(dict.fromkeys(filter(None, [*factors, self._decision])))
        read = self._present(
            field for other_stream in model.streams.values() for field in other_stream.fields
        )
        self._read = {*read, *self._attributes, *factors}
        self._values = {
            name: values
            for name, column in self._columns.items()
            if (values := _as_numbers(column)) is not None
        }

    def totals(self) -> list[int]:
        """Return the numbers of the rows of totals, or refuse a summary that would be misread."""
        stream = self._stream
        if self._count in self._values and self._count:
            return self._totals_of_counts(self._count)
        if not stream.count and not stream.id:
            self._refuse_unnamed_count()
        self._refuse_groups_printed_once()
        if not (self._amount and self._amount in self._values and self._attributes):
            return []
        labels = [column for name, column in self._columns.items() if name != self._amount]
        attributes = [self._columns[name] for name in self._attributes]
        totals = totals_of_amounts(self._values[self._amount], labels, attributes)
        return list(self._numbers[totals].tolist())

    def _totals_of_counts(self, count: str) -> list[int]:
        counts, labels = self._values[count], self._labels(count)
        self._refuse_wide_form(count)
        self._refuse_labels_printed_once(labels)
        if not labels or np.isnan(counts).any():
            return []  # A count that cannot be read is refused when it is decoded.
        columns = {name: self._columns[name] for name in labels}
        open_ended, sides = list(self._attributes), self._stream.decision
        if self._decision and sides and sides.unfavourable == "others":
            open_ended.append(self._decision)
        totals = totals_of_counts(counts, columns, self._numbers, open_ended)
        return list(self._numbers[totals].tolist())

    def _present(self, fields: Iterable[str]) -> list[str]:
        """Return the columns that hold these fields."""
        wanted = set(map(normalise, names_of(*fields)))
        return [name for name in self._columns if normalise(name) in wanted]

    def _one(self, field: str | None) -> str | None:
        return next(iter(self._present([field] if field else [])), None)

    def _labels(self, count: str, *, numbered: bool = True) -> list[str]:
        """Return the columns that say what a row counts.

        With `numbered`, these include the unread columns of whole numbers that repeat.
        """

        def is_label(name: str) -> bool:
            if name not in self._values:
                return not self._columns[name].blank.all()
            return numbered and self._is_whole(name) and self._repeats(name)

        others = (name for name in self._columns if name != count)
        return [name for name in others if name in self._read_labels or is_label(name)]

    def _is_whole(self, name: str) -> bool:
        values = self._values[name]
        return not (np.abs(np.floor(values)) != values).any(where=np.isfinite(values))

    def _repeats(self, name: str) -> bool:
        return 2 * len(self._columns[name].distinct) <= self._rows

    def _may_count(self, name: str) -> bool:
        is_whole = name in self._values and self._is_whole(name)
        return is_whole and bool(np.nanmax(self._values[name]) > 1)

    def _alike(self, names: Sequence[str], *, filled_down: bool = False) -> Ints:
        """Return, for each row, how many rows agree with it in these columns."""
        columns = (self._columns[name] for name in names)
        codes = [column.filled_down if filled_down else column.codes for column in columns]
        cells = combinations(codes, self._rows)
        return np.bincount(cells)[cells]

    def _refuse_unnamed_count(self) -> None:
        """Refuse a table of counts whose column of counts the user has not named."""
        unread = [name for name in self._columns if name not in self._read]
        unread = [name for name in unread if "".join(words(name)) not in ROW_NUMBERS]
        candidates = [name for name in unread if self._may_count(name)]
        named = [name for name in candidates if set(words(name)) - {"of"} <= COUNTS]
        for name in candidates[:5] if self._asks_for_any() else named:
            if name in named or self._is_full_grid(name):
                self._refuse_wide_form(name)
        others = [name for name in self._columns if name in self._read or name in unread]
        for name in dict.fromkeys([*named, *reversed(candidates[-5:])]):
            rest = [other for other in others if other != name]
            if self._has_a_row_per_decision(name) or (name in named and self._is_grid(rest)):
                raise InputError(
                    f"This looks like a table of counts, in which {name!r} says how many decisions "
                    f"a row stands for. Name it with --count {quote(name)} or `predictions.count`, "
                    "or give --count 1 if each row is one decision."
                )

    def _asks_for_any(self) -> bool:
        """Whether the decision is a number above zero, as one would ask of a column of hires."""
        score = self._stream.score
        return bool(score and isinstance(score.cutoff, float) and 0 <= score.cutoff <= 1)

    def _is_full_grid(self, count: str) -> bool:
        """Whether there are as many rows as the labels, apart from the decision, can combine to."""
        labels = [name for name in self._labels(count) if name != self._decision]
        return prod(len(self._columns[name].distinct) for name in labels) == self._rows

    def _is_grid(self, labels: Sequence[str]) -> bool:
        """Whether each combination has one row, though no label is an id or a measurement."""
        repeat = all(len(self._columns[name].distinct) < self._rows for name in labels)
        return bool(labels) and repeat and self._alike(labels).max() == 1

    def _has_a_row_per_decision(self, count: str) -> bool:
        """Whether no two rows are alike, and yet most have a twin with another decision.

        Among people, two who are otherwise alike would as often have had the same decision.
        """
        is_row_number = (np.diff(self._values[count]) == 1).all()
        # A fine score would make every person the only one of their kind.
        if not self._decision or not self._repeats(self._decision) or is_row_number:
            return False
        for numbered in (False, True):
            labels = self._labels(count, numbered=numbered)
            others = [name for name in labels if name != self._decision]
            for down in {False, any(self._columns[name].blank.any() for name in labels)}:
                if self._alike(labels, filled_down=down).max() == 1:
                    twins = self._alike(others, filled_down=down) > 1
                    if twins.sum() >= max(4, self._rows / 2):
                        return True
        return False

    def _refuse_wide_form(self, count: str) -> None:
        """Refuse a decision's column that holds a part of each row's count, and splits no row."""
        decision = self._decision
        if not decision or not self._may_count(decision):
            return
        labels = [name for name in self._labels(count) if name != decision]
        ids = [name for name in labels if len(self._columns[name].distinct) == self._rows]
        labels = [name for name in labels if name not in ids or name in self._read_labels]
        is_part = not (self._values[decision] > self._values[count]).any()
        if is_part and self._alike(labels).max() == 1:
            raise InputError(
                f"The column {decision!r} seems to hold a number of people, and not a decision. "
                "Give each group and decision a row of its own, such as `female,hired,40`, and "
                "name the last column with --count. If a row is one person, give --count 1."
            )

    def _refuse_labels_printed_once(self, labels: Sequence[str]) -> None:
        """Refuse a pivot table that prints each label only in its first row."""
        for name in self._read_labels:
            column, blank = self._columns[name], self._columns[name].blank
            printed = column.codes[~blank]
            if blank[0] or 4 * blank.sum() < self._rows or name == self._decision:
                continue
            repeated = (np.diff(column.codes) == 0) & ~blank[1:]
            is_pivot = len(set(printed)) > 1 and not repeated.any()
            if is_pivot and self._alike(labels, filled_down=True).max() == 1:
                raise self._printed_once(name)

    def _refuse_groups_printed_once(self) -> None:
        """Refuse a list of people in which each group is named only above its members."""
        for name in self._attributes:
            column = self._columns[name]
            printed = column.codes[~column.blank]
            is_sparse = 1 < len(printed) <= self._rows / 4 and name not in self._values
            if is_sparse and not column.blank[0] and len(set(printed)) == len(printed):
                raise self._printed_once(name)

    def _printed_once(self, name: str) -> InputError:
        first = self._numbers[self._columns[name].blank][0]
        return InputError(
            f"The column {name!r} is empty in row {first} and others, as in a pivot table that "
            "prints each label once. Fill the labels down (in Excel, Repeat All Item Labels), "
            "and write unknown where there is none."
        )


def _as_numbers(column: CodedColumn) -> Floats | None:
    """Return a column's numbers, with NaN for other cells, or None if most cells are no numbers."""
    values: Floats = np.asarray(read_scores(column.distinct), float)[column.codes]
    return values if 2 * np.isfinite(values).sum() > (~column.blank).sum() else None


def _as_table(part: Records | Rows) -> tuple[pa.Table, list[int]]:
    """Return events as a table of texts, with the number of each row."""
    if isinstance(part, Rows):
        return part.table, part.numbers.to_pylist()
    events = {}
    for record in part.table.select(["offset", "value"]).drop_null().to_pylist():
        with suppress(ValueError, AttributeError, RecursionError):
            cells = json.loads(record["value"]).items()
            events[record["offset"]] = {
                key.encode(errors="replace").decode(): cell_text(cell).encode(errors="replace")
                for key, cell in cells
            }
    table = pa.Table.from_pylist(list(events.values()))
    text = pa.schema(dict.fromkeys(table.column_names, pa.string()))
    return table.cast(text), list(events) if table.num_columns else []
