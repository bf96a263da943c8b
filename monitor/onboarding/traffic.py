"""What decoded events show about their timing, their join and the ledger's size."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import sqrt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rich.filesize import decimal

from monitor.config.model import Model
from monitor.config.streams import Side, StreamName
from monitor.config.values import parse_duration
from monitor.counts import Floats
from monitor.events.batch import Batch, batch_schema
from monitor.events.decode import Decoder
from monitor.events.registry import Registry
from monitor.onboarding.findings import Finding, about, fault, note, warning
from monitor.onboarding.sample import EventSample

ROUND = [
    parse_duration(each)
    for each in ["1m", "5m", "15m", "30m", "1h", "2h", "3h", "6h", "12h", "1d", "2d", "3d", "7d"]
]
ROUND += [timedelta(days) for days in (10, 14, 21, 30, 45, 60, 90, 120, 180, 270, 365, 545, 730)]
BATCH_GAP = 15 * 60
BACKFILL = "The lag is unknown: it rests on record times that look like a backfill."


@dataclass(frozen=True, slots=True)
class Decoded:
    reading: EventSample
    batches: list[Batch]
    """Of the recent events."""
    recent: pa.Table
    """Their accepted rows."""
    every: pa.Table
    """The accepted rows of the older events too."""


def decode(
    model: Model, stream: StreamName, reading: EventSample, registry: Registry | None
) -> Decoded:
    decoder, now = Decoder(model, stream, registry=registry), datetime.now(UTC)
    batches = [decoder.decode(part, now) for part in reading.recent]
    older = [decoder.decode(part, now) for part in reading.older]

    def accepted(some: list[Batch]) -> pa.Table:
        tables = [batch_schema(model, stream).empty_table(), *(batch.table for batch in some)]
        table = pa.concat_tables(tables)
        return table.filter(table["listed"])

    return Decoded(reading, batches, accepted(batches), accepted([*older, *batches]))


def seconds(table: pa.Table) -> Floats:
    return np.asarray(table["micros"], np.float64) / 1e6


def is_favourable(model: Model, table: pa.Table) -> np.ndarray:
    """For each accepted prediction or outcome."""
    if "result" in table.column_names and model.outcomes:
        return np.asarray(pc.is_in(table["result"], pa.array(model.outcomes.result.favourable)))
    decision, score = model.predictions.decision, model.predictions.score
    if decision or not score:
        favourable = pa.array(decision.favourable if decision else (), pa.string())
        return np.asarray(pc.is_in(table["decision"], favourable))
    high = np.asarray(pc.greater_equal(table["score"], score.cutoff))
    return high if score.favourable == "high" else ~high


@dataclass(frozen=True, slots=True)
class Join:
    """Each array has an entry for each prediction."""

    ages: Floats
    """Seconds from the prediction to the last event of either stream."""
    lags: Floats
    """Seconds to its first outcome; NaN where none was read."""
    favourable: np.ndarray
    outcomes: int
    outcomes_joined: int
    whole: bool
    """If not, outcomes that were not read look missing."""
    backfilled: bool
    """A stream goes by record times that may say when it was loaded, not when things happened."""

    @classmethod
    def of(cls, model: Model, predictions: Decoded, outcomes: Decoded) -> "Join":
        made = predictions.every
        pending = pa.array(model.outcomes.result.pending if model.outcomes else (), pa.string())
        settled = outcomes.every.filter(pc.invert(pc.is_in(outcomes.every["result"], pending)))
        first = settled.group_by("id").aggregate([("micros", "min")])
        known = np.asarray(first["micros_min"].take(pc.index_in(made["id"], first["id"])), float)
        last = max(seconds(made).max(initial=0), seconds(outcomes.every).max(initial=0))
        return cls(
            ages=last - seconds(made),
            lags=known / 1e6 - seconds(made),
            favourable=is_favourable(model, made),
            outcomes=len(first),
            outcomes_joined=pc.sum(pc.is_in(first["id"], made["id"])).as_py() or 0,
            whole=predictions.reading.whole and outcomes.reading.whole,
            backfilled=any(
                not stream.time and _written_at_once(decoded)
                for stream, decoded in (
                    (model.predictions, predictions),
                    (model.outcomes, outcomes),
                )
                if stream
            ),
        )

    def usual_lag(self) -> timedelta | None:
        """What 95% of outcomes take, among older predictions: the young show only quick ones."""
        joined = np.isfinite(self.lags)
        if not joined.any():
            return None
        old = joined & (self.ages >= np.quantile(self.ages[joined], 0.5))
        return timedelta(seconds=max(0, float(np.quantile(self.lags[old], 0.95))))

    def coverage(self, delay: timedelta) -> dict[Side, tuple[int, int]]:
        """For each decision, how many matured predictions have an outcome, and of how many."""
        matured, joined = self.ages >= delay.total_seconds(), np.isfinite(self.lags)
        sides: dict[Side, np.ndarray] = {
            "favourable": matured & self.favourable,
            "unfavourable": matured & ~self.favourable,
        }
        return {side: (int((of & joined).sum()), int(of.sum())) for side, of in sides.items()}

    def covered_side(self, delay: timedelta) -> Side | None:
        """The decision that outcomes follow, if the other clearly gets under 80% as many."""
        coverage = self.coverage(delay)
        if not all(trials for _, trials in coverage.values()):
            return None
        low, high = sorted(coverage, key=lambda side: coverage[side][0] / coverage[side][1])
        (few, of_few), (many, of_many) = coverage[low], coverage[high]
        pooled = (few + many) / (of_few + of_many)
        error = sqrt(pooled * (1 - pooled) * (1 / of_few + 1 / of_many))
        return high if 0.8 * many / of_many - few / of_few > 3 * error else None


def _written_at_once(decoded: Decoded) -> bool:
    """Live events may follow a backfill, so the older half is judged, if it was all read."""
    times = seconds(decoded.every)
    share = 0.5 if decoded.reading.whole else 1
    return len(times) > 0 and bool(np.quantile(times, share) - times.min() < BATCH_GAP)


def rounded_up(length: timedelta) -> timedelta:
    return next((each for each in ROUND if each >= length), timedelta(length.days + 1))


def cadence(times: Floats) -> timedelta | None:
    """The time between batches, if predictions come in three or more short, regular bursts."""
    times = np.sort(times)
    starts = np.flatnonzero(np.diff(times, prepend=-np.inf) > BATCH_GAP)
    if len(starts) < 3 or len(times) < 20 * len(starts):
        return None
    # A sample may begin within its first batch, so ends are compared.
    ends = times[np.append(starts[1:], len(times)) - 1]
    usual = float(np.median(np.diff(ends)))
    regular = np.mean(abs(np.diff(ends) / usual - 1) < 0.15) > 0.6
    if not regular or np.median(ends - times[starts]) > 0.2 * usual:
        return None
    nearest = min(ROUND, key=lambda each: abs(each.total_seconds() - usual))
    close = abs(nearest.total_seconds() / usual - 1) < 0.1
    return nearest if close else timedelta(minutes=round(usual / 60))


BYTES_EACH = 60
"""A prediction with its outcome."""
COMFORTABLE = 100_000_000
MOST = 1_000_000_000
SHORTEST_SPAN = 600
DAY = 86_400


@dataclass(frozen=True, slots=True)
class Projection:
    per_day: float
    """Predictions that are kept: those that `where` and `sample` leave."""
    span_seconds: float
    on_record: float


def project(model: Model, predictions: Decoded) -> Projection | None:
    """None where the events span too little time to show a rate."""
    reading, times = predictions.reading, seconds(predictions.every)
    if not len(predictions.recent) or (reading.held is None and not reading.whole):
        return None
    # The outermost times are left out, so that one from a wrong clock cannot stretch the span.
    first, last = np.quantile(times, [0.005, 0.995])
    span = float(last - first)
    if model.predictions.cadence:
        span += model.predictions.cadence.total_seconds()
    if span < SHORTEST_SPAN:
        return None
    unread = 1 if reading.whole else (reading.held or 0) / reading.records
    per_second = len(predictions.recent) * unread / span
    return Projection(per_second * DAY, span, per_second * model.retention.total_seconds())


def size_findings(model: Model, predictions: Decoded) -> Iterator[Finding]:
    if (projection := project(model, predictions)) is None:
        yield note("The predictions span under ten minutes, too little to project its size.")
        return
    yield note(
        f"About {_rounded(projection.per_day)} predictions a day, going by "
        f"{about(timedelta(seconds=projection.span_seconds))} of traffic."
    )
    if model.flink:
        yield note("The Flink job holds them, and the agent only their counts.")
        return
    yield note(
        f"Kept for {about(model.retention)}, that is about {_rounded(projection.on_record)} "
        f"on record, in {decimal(int(projection.on_record * BYTES_EACH), precision=0)}."
    )
    if projection.on_record > COMFORTABLE:
        yield (fault if projection.on_record > MOST else warning)(
            f"One agent is comfortable with {_rounded(COMFORTABLE)} and holds at most about "
            f"{_rounded(MOST)}. Keep a share of the ids with "
            f"`sample: {_fitting_sample(model, projection):g}`, or count them all with `flink`."
        )


def _rounded(number: float) -> str:
    rounded = float(f"{number:.2g}")
    for name, unit in (("billion", 1e9), ("million", 1e6)):
        if rounded >= unit:
            return f"{rounded / unit:,g} {name}"
    return f"{rounded:,g}"


def _fitting_sample(model: Model, projection: Projection) -> float:
    """A share of ids, to one digit, that one agent holds comfortably."""
    share = model.sample * COMFORTABLE / projection.on_record
    unit = 10.0 ** np.floor(np.log10(share))
    return float(f"{np.floor(share / unit) * unit:.1g}")
