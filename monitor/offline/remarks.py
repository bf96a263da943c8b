"""What a reader should know about the values that a history held."""

from collections.abc import Iterator

from monitor.alerts.wording import quote
from monitor.config.attributes import MISSING
from monitor.counts import Counts
from monitor.ledger.cells import binned
from monitor.ledger.groups import MOST_VERSIONS
from monitor.ledger.tables import Tables, column

MOST_VALUES = 8
MANY_NUMBERS = 15


def remarks(tables: Tables, counts: Counts) -> list[str]:
    return [
        *_sides_taken(tables),
        *_unreadable_numbers(tables),
        *_unbinned_numbers(counts),
        *unmeasured_versions(counts),
    ]


def unmeasured_versions(counts: Counts) -> Iterator[str]:
    if len(counts.versions) > MOST_VERSIONS:
        yield (
            f"Only the newest {MOST_VERSIONS} versions are judged on their own; any others count "
            "in (all) alone. Look at those with --to."
        )


def _unbinned_numbers(counts: Counts) -> Iterator[str]:
    for attribute, of in counts.attributes.items():
        numbers = sum(group.replace(".", "", 1).isdecimal() for group in of.groups)
        if numbers >= MANY_NUMBERS:
            yield (
                f"{attribute} has a group for each of {numbers} numbers, and among so many small "
                "groups some will differ by chance. Cut it with `bins`, or without a config like "
                f"this: --attribute {attribute}=25,40,60"
            )


def _sides_taken(tables: Tables) -> Iterator[str]:
    """Which of the values that occur were taken for each side."""
    model = tables.model
    if (score := model.predictions.score) and not model.predictions.decision:
        side = (
            f"{score.cutoff:g} or more" if score.favourable == "high" else f"under {score.cutoff:g}"
        )
        yield f"A decision is favourable where {score.field} is {side}."
    result = model.outcomes.result if model.outcomes else None
    for word, field, sides in (
        ("Decision", "decision", model.predictions.decision),
        ("Outcome", "result", result),
    ):
        if sides is None:
            continue
        found = tables.db.rows(f"""
            SELECT {field} FROM {tables["cells"]} JOIN {tables["counts"]} USING (cell)
            WHERE {field} <> '' GROUP BY ALL HAVING sum(n) > 0 ORDER BY sum(n) DESC, 1 LIMIT 1000
        """)
        taken = {
            side: [value for (value,) in found if sides.side(value) == side]
            for side in ("favourable", "unfavourable", None)
        }
        note = f"{word} {sides.field}: favourable is {_listed(taken['favourable'])}; "
        note += f"unfavourable is {_listed(taken['unfavourable'])}"
        yield note + (f"; in neither list is {_listed(taken[None])}." if taken[None] else ".")


def _unreadable_numbers(tables: Tables) -> Iterator[str]:
    """Values that a binned attribute has no bin for."""
    for name, attribute in tables.model.attributes.items():
        value = column(name)
        rows = " UNION ALL ".join(
            f"SELECT {value} FROM {tables[t]}" for t in ("predictions", "people")
        )
        unread = (
            f"SELECT count(*) FROM ({rows}) WHERE {value} <> '' AND {binned(value, attribute)} = ''"
        )
        if attribute.bins and (count := tables.db.value(unread)):
            yield (
                f"{attribute.field} is not a plain number in {count:,} of the rows, "
                f"which count as {MISSING}. Write it without units or thousands separators."
            )


def _listed(values: list[str]) -> str:
    more = " and more" if len(values) > MOST_VALUES else ""
    return ", ".join(map(quote, values[:MOST_VALUES])) + more if values else "no value that occurs"
