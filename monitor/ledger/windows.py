"""Reading the counts of every window at one time.

The minutes are cut into bands at the windows' edges. One scan sums each cell per band, and each
window is then a sum of bands.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from monitor.config.model import Model
from monitor.config.values import Window, minutes
from monitor.counts import LOST, NEVER, NO_OUTCOME, WHOLE, Counts, Floats, GroupCounts, Ints
from monitor.ledger.cells import EARLIER_OF_SEVERAL, LATEST_OF_SEVERAL
from monitor.ledger.groups import MOST_LIVE_VERSIONS, MOST_VERSIONS, Sums, tally
from monitor.ledger.schema import Tables

FIRST_MINUTE, LAST_MINUTE = -(2**31), 2**31 - 1


class Span(NamedTuple):
    """The minutes from `start` up to, but without, `end`."""

    start: int
    end: int


ALWAYS = Span(FIRST_MINUTE, LAST_MINUTE)


@dataclass(frozen=True, slots=True)
class Look:
    """Which predictions each count is of."""

    minute: int
    windows: tuple[Window, ...]
    recent: tuple[Span, ...]
    matured: tuple[Span, ...]
    history: Span
    lost: tuple[Span, ...]
    smallest: int
    """The predictions that a group needs to be named."""
    most_versions: int


def sliding(model: Model, minute: int, lost: Sequence[Span] = ()) -> Look:
    end, delay = minute + 1, minutes(model.delay)
    lengths = [minutes(window.length) for window in model.windows]
    return Look(
        minute,
        model.windows,
        recent=tuple(Span(end - length, end) for length in lengths),
        matured=tuple(Span(end - delay - length, end - delay) for length in lengths),
        history=Span(end - minutes(model.retention), end - delay),
        lost=tuple(lost),
        smallest=model.min_group_size,
        most_versions=MOST_LIVE_VERSIONS,
    )


def whole(model: Model, minute: int, period: Span, lost: Sequence[Span] = ()) -> Look:
    """An audit of `period`, as of `minute`."""
    matured = period
    if model.delay:
        matured = Span(period.start, min(period.end, minute + 1 - minutes(model.delay)))
    return Look(minute, (WHOLE,), (period,), (matured,), matured, tuple(lost), 1, MOST_VERSIONS)


def read_counts(tables: Tables, look: Look) -> Counts:
    first, last = look.history.start, look.recent[0].end
    spans = (*look.recent, *look.matured, look.history, *look.lost)
    edges = sorted({first, last, *(edge for span in spans for edge in span if first < edge < last)})
    tables.db.keep(
        "sums",
        f"""
        SELECT cell, {_band(edges, 0, len(edges) - 1)} AS band,
            sum(n) AS n, min(minute) AS first, max(minute) AS last
        FROM {tables["counts"]} WHERE minute >= {first} AND minute < {last}
        GROUP BY ALL HAVING sum(n) <> 0
        """,
    )
    found = tally(
        tables.db, tables.model, tables["cells"], "band", look.smallest, look.most_versions
    )
    recent, matured, [history], lost = (
        _bands_in(each, edges) for each in (look.recent, look.matured, [look.history], look.lost)
    )
    lost_bands = lost.any(axis=0) | joins_nothing(tables.model, found)

    def counted(sums: Mapping[str, Ints], groups: tuple[str, ...], pooled: int) -> GroupCounts:
        banded = _banded(sums, (len(found.versions), len(edges) - 1, len(groups)), lost_bands)
        repeats = np.full((1, len(found.versions), len(recent), len(groups)), tables.model.repeats)
        return GroupCounts(
            groups,
            recent=np.einsum("wb,vbgd->vwgd", recent, banded.sum(axis=-1))[None],
            matured=np.einsum("wb,vbgdr->vwgdr", matured, banded)[None],
            history=np.einsum("b,vbgdr->vgdr", history, banded)[None],
            recent_repeats=repeats.astype(float),
            matured_repeats=repeats.astype(float),
            pooled=pooled,
        )

    attributes = {
        name: counted(found.sums[name], groups, found.pooled[name])
        for name, groups in found.groups.items()
    }
    totals = found.totals
    latest = np.full(len(found.versions), NEVER)
    np.maximum.at(latest, totals["version"], totals["last"])
    latest[0] = latest.max()
    ids = np.zeros((len(edges) - 1, 3), np.int64)
    np.add.at(ids, (totals["band"], totals["overlap"]), totals["n"])
    known = totals["result"] != NO_OUTCOME
    return Counts(
        times=np.array([look.minute]),
        versions=found.versions,
        windows=look.windows,
        attributes=attributes,
        earliest=int(totals["first"].min()) if len(totals["first"]) else NEVER,
        latest=latest[None],
        overlap=overlap_share(recent @ ids)[None],
        matured_overlap=overlap_share(matured @ ids)[None],
        late_outcomes=int(totals["n"][known & (totals["late"] == 1)].sum()),
        timely_outcomes=int(totals["n"][known & (totals["late"] == 0)].sum()),
        everyone=counted({**totals, "group": np.zeros_like(totals["band"])}, ("everyone",), 0),
    )


def joins_nothing(model: Model, found: Sums) -> bool:
    """If no outcome has found its prediction, the ids differ, and a missing one means nothing."""
    assumes = model.outcomes is not None and model.outcomes.if_missing is not None
    return assumes and bool((found.totals["result"] == NO_OUTCOME).all())


def overlap_share(predictions: Ints) -> Floats:
    """The share of ids that several versions scored, from counts whose last axis is `overlap`."""
    ids = predictions[..., :EARLIER_OF_SEVERAL].sum(axis=-1)
    share: Floats = predictions[..., LATEST_OF_SEVERAL] / np.maximum(ids, 1)
    return share


def _band(edges: Sequence[int], low: int, high: int) -> str:
    """A minute's band, by halving."""
    if high - low <= 1:
        return f"{low}::SMALLINT"
    middle = (low + high) // 2
    below, above = _band(edges, low, middle), _band(edges, middle, high)
    return f"CASE WHEN minute < {edges[middle]} THEN {below} ELSE {above} END"


def _bands_in(spans: Sequence[Span], edges: Sequence[int]) -> Ints:
    """[span, band]: 1 where the span holds the band."""
    held = [[span.start <= a and b <= span.end for a, b in pairwise(edges)] for span in spans]
    return np.array(held, np.int64).reshape(len(spans), len(edges) - 1)


def _banded(sums: Mapping[str, Ints], shape: tuple[int, int, int], lost: ArrayLike) -> Ints:
    """[version, band, group, decision, result]"""
    banded = np.zeros((*shape, 2, 4), np.int64)
    result = np.where(np.take(lost, sums["band"]), LOST, sums["result"])
    place = (sums["version"], sums["band"], sums["group"], sums["decision"], result)
    np.add.at(banded, place, sums["n"])
    banded[0] = banded.sum(axis=0)
    return banded
