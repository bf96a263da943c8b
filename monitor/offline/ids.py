"""Why outcomes do not find their predictions, going by a sample of the ids of each."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from os.path import commonprefix

import pyarrow as pa

from monitor.config.streams import Outcomes, Predictions
from monitor.ledger.join import on_record
from monitor.ledger.schema import Tables

SAMPLE = 2000
MOST_MISSPELT = 0.01
"""The share of outcomes that may join only when their ids are spelled another way."""

Respelling = Callable[[str], list[str]]


class IdSample:
    """Ids from all parts of a stream, since a fault may spare the large numbers."""

    def __init__(self, *parts: pa.ChunkedArray) -> None:
        self.ids: list[str] = []
        self._step = 1
        for ids in parts:
            self.add(ids)

    def add(self, ids: pa.ChunkedArray) -> None:
        while len(self.ids) + len(ids) // self._step > SAMPLE:
            self.ids, self._step = self.ids[::2], 2 * self._step
        self.ids += ids.take(pa.array(range(0, len(ids), self._step), pa.int64())).to_pylist()


def misspelling(tables: Tables, predictions: Sequence[str], outcomes: Sequence[str]) -> str | None:
    """How the outcomes' ids differ from their predictions', if undoing that joins many more."""
    joined = on_record(tables, outcomes)
    unjoined = [each for each in outcomes if each not in joined]
    if len(unjoined) <= MOST_MISSPELT * len(outcomes):
        return None
    for cause, respell in _respellings(predictions, unjoined).items():
        candidates = [respell(each) for each in unjoined]
        found = on_record(tables, [each for some in candidates for each in some])
        mended = sum(not found.isdisjoint(some) for some in candidates)
        if mended > MOST_MISSPELT * len(outcomes):
            return cause
    return None


def same_ids_advice(
    predictions: Predictions, outcomes: Outcomes, ours: Sequence[str], theirs: Sequence[str]
) -> str:
    """For ids of which none joins, however it is spelled."""
    return (
        f"Check that `{predictions.id}` (mostly {_shape(ours)}) and `{outcomes.id}` "
        f"(mostly {_shape(theirs)}) hold the same ids, and that both cover the same period."
    )


def _shape(ids: Sequence[str]) -> str:
    """What the ids look like, without showing one."""
    length = Counter(map(len, ids)).most_common(1)[0][0]
    return f"{length} {'digits' if all(map(str.isdecimal, ids)) else 'characters'}"


def _respellings(predictions: Sequence[str], outcomes: Sequence[str]) -> dict[str, Respelling]:
    widths = {len(each) for each in predictions if each.startswith("0")}
    ours, theirs = _prefix(predictions), _prefix(outcomes)
    return {
        "The outcomes' ids have lost their leading zeros. Export that column as text.": (
            lambda text: [text.zfill(width) for width in widths]
        ),
        "The predictions' ids have lost their leading zeros. Export that column as text.": (
            lambda text: [text.lstrip("0")]
        ),
        "The ids differ in case. Write them alike.": lambda text: [text.lower(), text.upper()],
        "The ids differ by a prefix. Write them alike.": (
            lambda text: [ours + text.removeprefix(theirs)]
        ),
        "The ids differ in their dashes or separators. Write them alike.": lambda text: [
            re.sub(r"\W", "", text),
            re.sub(r"^(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})$", r"\1-\2-\3-\4-\5", text),
        ],
    }


def _prefix(ids: Sequence[str]) -> str:
    return commonprefix(list(ids)).rstrip("0123456789")  # noqa: RUF071  # They are no paths.
