"""Stretches to `Rows`, with numbers and dates in the one spelling that decoding reads."""

from collections.abc import Callable, Collection, Iterator
from functools import cache

import pyarrow as pa

from monitor.config.streams import Time
from monitor.sources.files import dates, numbers
from monitor.sources.files.stretch import Fields, Stretch, letters, without_twins
from monitor.sources.records import Rows


def tidy(
    origin: str,
    stretches: Callable[[], Iterator[Stretch]],
    *,
    fields: Fields,
    times: Collection[Time],
    decimal: str | None,
    progress: Callable[[float], None],
) -> Iterator[Rows]:
    """A doubtful spelling is settled by a pass over its whole column, never by one stretch."""
    formats = {letters(time.field): time.format for time in times}
    wanted = {letters(field) for field in fields or ()}

    def whole(name: str) -> tuple[str, Iterator[pa.ChunkedArray]]:
        tables = (without_twins(origin, part.table) for part in stretches())
        columns = (table[name] for table in tables if name in table.column_names)
        return f"{origin}: The column {name!r}", columns

    order = cache(lambda name: dates.settle_order(*whole(name)))
    settled = cache(lambda name: numbers.settle_mark(*whole(name)))

    def mark(name: str, stretch: Stretch) -> str:
        if fields is None:
            return numbers.likely_mark(stretch.table[name], stretch.semicolons)
        return settled(name)

    def tidied(name: str, stretch: Stretch) -> pa.ChunkedArray:
        column, key = stretch.table[name], letters(name)
        if formats.get(key):
            return column
        if fields is None or key in wanted:
            if numbers.is_open_to_doubt(column, stretch.semicolons):
                column = numbers.with_decimal_point(column, decimal or mark(name, stretch))
            column = numbers.without_spaced_thousands(column)
        if key in formats and dates.needs_rewriting(column):
            column = dates.in_iso(column, order(name))
        return column

    for stretch in stretches():
        if len(stretch.table):
            stretch = stretch._replace(table=without_twins(origin, stretch.table))
            table = pa.table({name: tidied(name, stretch) for name in stretch.table.column_names})
            yield Rows(origin, table, stretch.numbers)
        progress(stretch.share)
