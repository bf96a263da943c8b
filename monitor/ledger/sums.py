"""A model's sums as they are known now, in bands of minutes. `timeline.py` has a replay's."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise

from monitor.config.attributes import MAX_GROUPS
from monitor.ledger.breakdowns import Sums, sum_in_portions
from monitor.ledger.measures import any_left, summed, sums_of
from monitor.ledger.rollups import coarsest_rows
from monitor.ledger.schema import Tables
from monitor.ledger.windows import FIRST_MINUTE, Periods, Span

ROWS_PER_PORTION = 150_000


def sums_now(tables: Tables, periods: Periods, minute: int, unobserved: Sequence[Span]) -> Sums:
    """Read a model's sums as they are known now. They are good for counting at `minute` alone.

    The minutes are cut into bands at the periods' edges, and a band goes by its first minute. So
    one scan gives a few rows per cell, however long the windows are.
    """
    return sums_between(tables, periods, _edges(periods, minute, unobserved))


def sums_in_blocks(
    tables: Tables, periods: Periods, minute: int, blocks: Sequence[Span]
) -> Iterator[Sums]:
    """Yield a model's sums in many short blocks, with a few of each segment's values at a time.

    All the values at once could take gigabytes. The sums are for design effects, and tell nothing
    of versions or results: cells that differ only in those are summed as one.
    """
    alike = ", ".join(["grouping_set", "decision", *tables.attribute_columns])
    merged = f"SELECT cell, min(cell) OVER (PARTITION BY {alike}) AS merged FROM {tables['cells']}"
    size = _keep_sums(tables, _edges(periods, minute, blocks), merged)
    portions = min(size // ROWS_PER_PORTION, MAX_GROUPS) + 1
    with tables.db.working_on(size):
        yield from sum_in_portions(
            tables, tables["cells"], periods.min_size, periods.max_versions, portions=portions
        )


def _edges(periods: Periods, minute: int, more: Sequence[Span]) -> list[int]:
    """Return the minutes at which the periods and some more spans start or end, in order."""
    first, last = periods.span(periods.on_record, minute)
    spans = [
        periods.span(period, minute)
        for period in (*periods.recent, *periods.matured, periods.all_matured)
    ]
    spans += [periods.span(baseline, minute) for baseline in periods.baselines]
    inner = {edge for span in (*spans, *more) for edge in span if first < edge < last}
    return [first, *sorted(inner), last]


def sums_between(
    tables: Tables,
    periods: Periods,
    edges: Sequence[int],
    attributes: Collection[str] | None = None,
) -> Sums:
    """Read a model's sums as they are known now, in the bands between the rising minutes `edges`.

    Each band's predictions are given the band's first minute. By default every attribute is read.
    """
    size = _keep_sums(tables, edges)
    with tables.db.working_on(size):
        [sums] = sum_in_portions(
            tables, tables["cells"], periods.min_size, periods.max_versions, attributes=attributes
        )
    return sums


def _keep_sums(tables: Tables, edges: Sequence[int], merged: str = "") -> int:
    """Fill the temporary table `sums` by cell and band, and return its number of rows.

    `merged` may be a query that gives each `cell` another to be summed under, as `merged`.
    """
    model = tables.model
    ranges = list(coarsest_rows(model, edges)) or [("counts", 0, 0)]
    rows = " UNION ALL ".join(
        f"""
        SELECT minute, cell, {", ".join(summed(model))},
            {"minute AS first, minute AS last" if table == "counts" else "first, last"}
        FROM {tables[table]} WHERE minute >= {start} AND minute < {end}
        """
        for table, start, end in ranges
    )
    if merged:
        rows = f"SELECT * REPLACE (merged AS cell) FROM ({rows}) JOIN ({merged}) USING (cell)"
    return tables.db.keep(
        "sums",
        f"""
        SELECT cell, {_band_start(edges)} AS minute, {FIRST_MINUTE} AS known,
            {sums_of(model)}, min(first) AS first, max(last) AS last
        FROM ({rows}) GROUP BY 1, 2 HAVING {any_left(model)}
        """,
    )


def _band_start(edges: Sequence[int]) -> str:
    """Return SQL that rounds the column `minute` down to the nearest of the rising `edges`.

    A run of bands of one length is told apart by dividing, since planning a branch for each of a
    thousand bands would take longer than reading them.
    """
    runs = []
    for length, bands in groupby(pairwise(edges), lambda band: band[1] - band[0]):
        (start, _), *more = bands
        divided = f"minute - (minute::BIGINT - ({start})) % {length}"
        runs.append((start, divided if more else str(start)))
    return f"({_by_halving(runs)})::INTEGER"


def _by_halving(runs: Sequence[tuple[int, str]]) -> str:
    """Return SQL that picks the expression of the run that `minute` lies in, by binary search.

    Each run is its first minute and its SQL expression, in rising order.
    """
    if len(runs) == 1:
        return runs[0][1]
    middle = len(runs) // 2
    below, above = _by_halving(runs[:middle]), _by_halving(runs[middle:])
    return f"CASE WHEN minute < {runs[middle][0]} THEN {below} ELSE {above} END"
