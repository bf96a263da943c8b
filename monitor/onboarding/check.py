"""A model's config tried against a sample of its events: what it understood, and what is wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from typing import Literal, NamedTuple

import numpy as np
from rich.filesize import decimal

from monitor import wording
from monitor.config.attributes import MISSING, OTHER, UNNAMED
from monitor.config.model import STAND_IN, Model
from monitor.config.sides import Sides
from monitor.config.streams import StreamName
from monitor.config.values import format_duration, names_of, normalise
from monitor.counts import FAVOURABLE, Counts, GroupCounts
from monitor.errors import ModelTooLarge
from monitor.events.batch import EMPTY, SET_ASIDE
from monitor.events.decode import Decoder
from monitor.events.registry import Registry
from monitor.health import MAX_REJECTED, EventCounts, over_rejection_limit, too_many_superseded
from monitor.ledger.join import (
    append,
    count_appended,
    distinct_on_record,
    join_summary,
    superseded_on_record,
)
from monitor.ledger.schema import scratch_tables
from monitor.ledger.windows import ALWAYS, Periods
from monitor.metrics import METRICS
from monitor.offline.flat_events import RECORD_TIME, read_events
from monitor.offline.id_mismatch import IdSample, misspelling, same_ids_advice
from monitor.onboarding.connectors import left_out_attributes
from monitor.onboarding.mistakes import mistakes
from monitor.onboarding.sample import EventSample
from monitor.onboarding.smallest_gap import smallest_gap
from monitor.onboarding.traffic import (
    BACKFILL,
    SIDES,
    DecodedSample,
    JoinedSample,
    Projection,
    about,
    decode,
    joined_sample,
    project,
    rounded_up,
    seconds,
)
from monitor.pipeline import Pipeline
from monitor.present.gauges.by_group import most_series
from monitor.present.memory import memory_bytes, refuse_if_too_large
from monitor.present.words import count
from monitor.sources.base import IN_A_FILE, Rows
from monitor.wording import printable

SHOWN = 12
MOSTLY = 0.5
SPELLED = {"1": "1/true", "0": "0/false", "": '""'}


BYTES_PER_PREDICTION = 60
"""What the ledger takes for a prediction with its outcome."""
COMFORTABLE_ON_RECORD = 100_000_000
MAX_ON_RECORD = 1_000_000_000


class Diagnostic(NamedTuple):
    """One line of what `check` says."""

    level: Literal["note", "warning", "fault"]
    """A fault is something that keeps the config from working."""
    text: str


Diagnosis = tuple[str, list[Diagnostic]]
"""Diagnostics under their heading."""


def try_model(
    model: Model, samples: Mapping[StreamName, EventSample], registry: Registry | None
) -> Iterator[Diagnosis]:
    """Yield a diagnosis of each stream, each attribute, the join, paging and the ledger's size."""
    streams = {name: decode(model, name, sample, registry) for name, sample in samples.items()}
    predictions = streams["predictions"]
    counts, superseded = _count(model, streams)
    for name, decoded in streams.items():
        diagnostics = list(_check_stream(model, name, decoded, registry))
        if name == "predictions":
            diagnostics += _sides(model, decoded, "decision", model.predictions.decision, counts)
            diagnostics += [warning(superseded)] if superseded else []
            diagnostics += _check_age(model, decoded)
        elif name == "outcomes" and model.outcomes:
            diagnostics += _sides(model, decoded, "result", model.outcomes.result, counts)
        yield f"{name} in {decoded.sample.origin}", diagnostics
    if not len(predictions.recent):
        return
    # People who were not read look missing.
    has_all_people = "people" not in streams or streams["people"].sample.whole
    at_first_cut = counts.at_cut(counts.cuts[0])
    for attribute in model.attributes:
        diagnostics = list(
            _check_group(
                model, attribute, at_first_cut.attributes[attribute], has_all_people=has_all_people
            )
        )
        yield f"groups of {attribute}", diagnostics
    if "outcomes" in streams and len(streams["outcomes"].every):
        with joined_sample(model, predictions, streams["outcomes"]) as join:
            diagnostics = list(_check_join(model, join, predictions, streams["outcomes"]))
        yield "join", diagnostics
    yield "paging", list(_check_paging(model, predictions, counts))
    if predictions.sample.held is not None:
        yield "ledger", list(_check_size(model, predictions))
        yield "gauges and memory", list(_check_memory(model, counts))


def _count(model: Model, streams: Mapping[StreamName, DecodedSample]) -> tuple[Counts, str | None]:
    """Return the recent predictions' counts, and what to say if too many replace one another."""
    recent = streams["predictions"].recent
    with scratch_tables(model) as tables:
        append(tables, "predictions", recent)
        if "people" in streams:
            append(tables, "people", streams["people"].every)
        events = EventCounts(
            "", "predictions", len(recent), superseded=superseded_on_record(tables)
        )
        superseded = too_many_superseded(events, model.predictions, distinct_on_record(tables))
        count_appended(tables)
        periods = Periods.whole(model, min_size=model.min_group_size)
        pipeline = Pipeline("", tables, periods)
        tally = pipeline.tally(datetime.now(UTC))
        pipeline.measure_design_effects(tally)
        return pipeline.complete(tally), superseded


def _check_stream(
    model: Model, stream: StreamName, decoded: DecodedSample, registry: Registry | None
) -> Iterator[Diagnostic]:
    """Yield what became of a stream's events, and any mistake in its settings."""
    sample, accepted = decoded.sample, len(decoded.recent)
    if not sample.records:
        yield warning("It holds no events, so nothing about them could be checked.")
        return
    rejected, skipped = Counter[str](), Counter[str]()
    for batch in decoded.batches:
        rejected.update({reason: rejection.events for reason, rejection in batch.rejected.items()})
        skipped.update(batch.skipped)
    part = "all" if sample.whole else "the first" if sample.held is None else "the latest"
    others = "".join(f", {events:,} skipped ({why})" for why, events in skipped.items() if events)
    yield note(
        f"Read {part} {sample.records:,}: "
        f"{accepted:,} accepted, {rejected.total():,} rejected{others}."
    )
    counted = EventCounts("", stream, accepted, rejected, skipped)
    serious = fault if counted.rejected_share > MAX_REJECTED else warning
    for reason, events in rejected.most_common():
        first = next(
            batch.rejected[reason] for batch in decoded.batches if reason in batch.rejected
        )
        place = f"partition {first.partition}, offset" if first.partition > IN_A_FILE else "line"
        if file := sample.files.get(first.partition):
            place = f"{file}, line"
        yield serious(
            f"{events:,} rejected as {reason}, first at {place} {first.offset}. {first.advice}"
        )
    unusable = [fault for batch in decoded.batches for fault in batch.unusable.items()]
    for reason, example in dict(unusable).items():
        events = sum(tally.events for why, tally in unusable if why == reason)
        serious = fault if over_rejection_limit(events, accepted - events) else warning
        yield serious(f"{events:,} have an unusable field ({reason}). {example.advice}")
    yield from map(warning, left_out_attributes(model, stream, decoded.recent))
    yield from _absent_fields(model, stream, sample, registry)
    yield from map(fault, mistakes(model, stream, sample, registry))
    if not accepted and not rejected:
        yield fault("Every event was skipped. Check `where` and the names of the fields.")


def _absent_fields(
    model: Model, stream: StreamName, sample: EventSample, registry: Registry | None
) -> Iterator[Diagnostic]:
    """Yield a fault for each configured field that no sampled event has."""
    unfiltered = model.streams[stream].but(where={})
    seen = Counter(
        name for event in read_events(sample.recent, unfiltered, registry) for name in event
    )
    # A name that few events have may be a person's, used as a key.
    usual = min(model.min_group_size, max(seen.values(), default=0))
    present = {
        normalise(name): name
        for name, events in seen.items()
        if events >= usual and name != RECORD_TIME
    }
    is_table = sample.held is None or any(isinstance(part, Rows) for part in sample.recent)
    attributes = {field for attribute in model.attributes.values() for field in attribute.fields}
    for field in Decoder(model, stream, registry=registry).named:
        elsewhere = model.people and stream == "predictions" and field in attributes
        # Only the first items of a list, and no parts of a key, are among the names seen.
        names = names_of(field)
        unlisted = any(
            name.startswith(("$key", "$row")) or any(map(str.isdecimal, name.split(".")))
            for name in names
        )
        if seen.keys() & names or elsewhere or unlisted or not present:
            continue
        if is_table and present.keys() & map(normalise, names):
            continue
        last = normalise(field).rpartition(".")[2]
        moved = [name for name in present if name.rpartition(".")[2] == last]
        [nearest] = moved[:1] or get_close_matches(normalise(field), present, n=1, cutoff=0)
        yield fault(f"No event has the field `{field}`. The nearest is `{present[nearest]}`.")


def _sides(
    model: Model, decoded: DecodedSample, column: str, sides: Sides | None, counts: Counts
) -> Iterator[Diagnostic]:
    """Yield the share of the decisions or results on each side, with their values."""
    if not (model.result if column == "result" else model.predictions.decides):
        return
    values = Counter(
        value
        for batch in decoded.batches
        for value in batch.table[column].to_pylist()
        if value not in (None, EMPTY, SET_ASIDE)
    )
    if sides and (waiting := sum(values.pop(value, 0) for value in sides.pending)):
        yield note(f"No outcome yet, by `result.pending`: {waiting:,}.")
    has_cuts = model.cuts and column == "decision"
    if sides and (unlisted := _named(model, sides, values, None)):
        yield note(f"In {'no level' if has_cuts else 'neither list'}: {unlisted}.")
    if has_cuts:
        yield from _cuts(model, counts)
        return
    if sides:
        sizes = [
            sum(events for value, events in values.items() if sides.side(value) == side)
            for side in SIDES
        ]
    else:
        sizes = counts.totals.recent[0, 0, 0, 0].tolist()
    if not any(sizes):
        return
    for side, size in zip(SIDES, sizes, strict=True):
        named = sides and _named(model, sides, values, side)
        yield note(f"{side.capitalize():13}{size / sum(sizes):6.1%}  {named or ''}".rstrip())
    assumed = column == "result" and model.outcomes and model.outcomes.if_missing
    if not all(sizes) and not assumed:
        yield warning(
            f"Every {column} is on one side, so no groups can differ. Check its `favourable` and "
            "`unfavourable` values."
        )


def _cuts(model: Model, counts: Counts) -> Iterator[Diagnostic]:
    """Yield the share of the decisions that pass each cut."""
    for cut in model.cuts:
        passing, failing = counts.at_cut(cut).totals.recent[0, 0, 0, 0].tolist()
        if passing or failing:
            yield note(
                f"Favourable   {passing / (passing + failing):6.1%}{wording.at_cut(cut, model)}"
            )
        if bool(passing) != bool(failing):
            yield warning("Every decision is on one side of that cut, so no groups can differ.")


def _named(model: Model, sides: Sides, values: Counter[str], side: str | None) -> str:
    """Describe the values on one side. A rare value may be a person's, so it is only counted."""
    on_side = [
        (value, events) for value, events in values.most_common() if sides.side(value) == side
    ]
    common = [
        f"{SPELLED.get(value, value[:40])} ({events:,})"
        for value, events in on_side[:8]
        if events >= model.min_group_size
    ]
    rare = len(on_side) - len(common)
    return ", ".join([*common, *([count(rare, "value") + " too rare to show"] if rare else [])])


def _check_age(model: Model, predictions: DecodedSample) -> Iterator[Diagnostic]:
    """Yield the age of a stream's newest prediction, as a warning if it is too old."""
    if predictions.sample.held is None or not len(predictions.recent):
        return
    age = datetime.now(UTC) - datetime.fromtimestamp(seconds(predictions.recent).max(), UTC)
    newest = f"The newest prediction is {about(max(age, timedelta(0)))} old"
    if age > model.windows[-1].length:
        yield warning(f"{newest}, so every window is empty. `fairmon replay` judges a history.")
    elif age > (stale := model.stale_after("predictions")):
        yield warning(f"{newest}; after {format_duration(stale)} the agent alerts on silence.")
    else:
        yield note(f"{newest}.")


def _check_group(
    model: Model, name: str, counts: GroupCounts, *, has_all_people: bool
) -> Iterator[Diagnostic]:
    """Yield a line for each of an attribute's largest groups, and what looks wrong with them."""
    decisions = dict(zip(counts.groups, counts.recent[0, 0, 0], strict=True))
    sizes = {group: int(by_side.sum()) for group, by_side in decisions.items() if by_side.any()}
    total, named = sum(sizes.values()), [group for group in sizes if group not in UNNAMED]
    largest = {*sorted(named, key=sizes.__getitem__)[-SHOWN:], *UNNAMED}
    shown = {group: printable(group)[:40] for group in sizes if group in largest}
    width = max(map(len, shown.values()), default=0)
    plain = model.predictions.decides and "weight" not in counts.measures
    for group, label in shown.items():
        size, rate = sizes[group], decisions[group][FAVOURABLE] / sizes[group]
        line = f"{label:{width}}  {size:7,}  {size / total:6.1%}"
        if group == OTHER:
            line += f"  values seen under {model.min_group_size} times are never named"
        if plain and group not in UNNAMED:
            line += f"  favourable {rate:6.1%}{wording.at_cut(next(iter(model.cuts), None), model)}"
        yield note(line)
    if len(named) > SHOWN:
        yield note(f"and {count(len(named) - SHOWN, 'smaller group')}")

    attribute = model.attributes[name]
    serious = (
        fault if has_all_people and total >= 10 * model.min_group_size and not named else warning
    )
    if not has_all_people and MISSING in sizes:
        yield note(
            "Only some of the people were read, so more people look missing here than the agent "
            "will find."
        )
    elif sizes.get(MISSING, 0) > MOSTLY * total:
        kind = "number" if attribute.bins else "value"
        kind = "date" if attribute.born else kind
        hint = " For a date of birth, use `born`." if kind == "number" else ""
        yield serious(f"`{attribute.field}` mostly holds no {kind}. Check the field.{hint}")
    elif sizes.get(OTHER, 0) > MOSTLY * total and total >= 3 * model.min_group_size:
        yield serious(
            f"Most values of `{attribute.field}` are too rare to be groups. Cut a number with "
            "`bins`, join spellings with `merge`, or name another field."
        )
    elif len(named) < 2:
        yield warning("No two groups are large enough to compare yet.")
    if named and attribute.reference not in ("best", "rest", *named):
        yield warning(
            f"The reference `{attribute.reference}` is not among these groups, "
            "and nothing is judged until it is. Check its spelling."
        )


def _check_join(
    model: Model, join: JoinedSample, predictions: DecodedSample, outcomes: DecodedSample
) -> Iterator[Diagnostic]:
    """Yield how many outcomes and predictions joined, and the likely cause if few did."""
    ids, lag = join_summary(join.tables, *ALWAYS), join.usual_lag()
    if ids.matched and lag is None:
        yield note("No outcome is known yet, so outcome checks will wait.")
        return
    at_least = "" if join.whole else "at least "
    if not join.whole:
        yield note(
            "Only part of the events was read, so some outcomes could not be joined to their "
            "predictions. To read more, raise --events."
        )
    yield note(
        f"Outcomes that found their prediction: {at_least}{ids.matched / ids.outcomes:.1%} "
        f"({ids.matched:,} of {ids.outcomes:,})."
    )
    coverage = join.coverage(model.delay)
    for side, matured in coverage.matured.items():
        if matured:
            known = coverage.known[side]
            which = f"{side} decisions" if model.predictions.decides else "predictions"
            yield note(
                f"Matured {which} with an outcome: {at_least}{known / matured:.1%} "
                f"({known:,} of {matured:,})."
            )
    delay, any_matured = format_duration(model.delay), any(coverage.matured.values())
    if not any_matured:
        yield note(f"No prediction is older than `delay` ({delay}), so outcome checks will wait.")
    prediction_ids, outcome_ids = (
        IdSample(stream.every["id"]).ids for stream in (predictions, outcomes)
    )
    if cause := misspelling(join.tables, prediction_ids, outcome_ids):
        yield fault(
            f"{ids.outcomes - ids.matched:,} outcomes did not find their prediction. {cause}"
        )
    elif not ids.matched and model.outcomes:
        advice = same_ids_advice(model.predictions, model.outcomes, prediction_ids, outcome_ids)
        yield (fault if join.whole and any_matured else warning)(
            f"No outcome found its prediction. {advice} "
            "If the predictions are no longer in their stream, use `fairmon import`."
        )
    if lag and model.outcomes and model.outcomes.delay is not None:
        yield from _check_lag(join, lag, model.delay)
    unknown = [check.metric for check in model.checks if METRICS[check.metric].mixes_decisions]
    covered = coverage.covered_side
    if unknown and covered == "favourable" and model.given_checks is None:
        yield note(
            f"Outcomes mostly follow favourable decisions, so {' and '.join(unknown)} cannot be "
            f"computed. {STAND_IN} stands in for them: it compares how often a favourable "
            "decision turns out badly, and only warns."
        )
    elif unknown and covered:
        metric = "ppv_parity" if covered == model.positive else "npv_parity"
        yield warning(
            f"Outcomes mostly follow {covered} decisions, so {' and '.join(unknown)} will stay "
            f"unknown. Check {metric} instead."
        )


def _check_lag(join: JoinedSample, lag: timedelta, delay: timedelta) -> Iterator[Diagnostic]:
    """Yield how long outcomes take, and a warning if `delay` is too short for them."""
    if join.backfilled:
        yield note(f"{BACKFILL} If the events hold their own time, set `time`.")
        return
    yield note(f"95% of outcomes came within {about(lag)}; `delay` is {format_duration(delay)}.")
    if np.mean(join.lags[np.isfinite(join.lags)] > delay.total_seconds()) > 0.2:
        yield warning(
            "Many outcomes come later than `delay`, so only the quick ones would be judged. "
            f"Raise `delay` to {format_duration(rounded_up(lag))}."
        )


def _check_paging(model: Model, predictions: DecodedSample, counts: Counts) -> Iterator[Diagnostic]:
    """Yield the smallest gap that could page on each attribute."""
    if (projection := project(model, predictions)) is None:
        yield note(
            "The smallest gap that could page depends on the rate of traffic, which these "
            "predictions do not show. That takes predictions with a `time`, spread over at least "
            "ten minutes. A long file also needs a higher --events."
        )
        return
    # Of several cuts, the first is tried, with its share of the budget of false pages.
    cut, budget = counts.cuts[0], model.false_page_every * len(counts.cuts)
    two_sided = model.at_cut(cut).but(false_page_every=budget)
    for attribute in model.attributes:
        gap = smallest_gap(two_sided, counts.at_cut(cut), attribute, projection.per_day)
        yield note(f"{attribute}{wording.at_cut(cut, model)}: {gap}")


def _check_size(model: Model, predictions: DecodedSample) -> Iterator[Diagnostic]:
    """Yield the ledger's projected size, and advice if one agent cannot hold it."""
    if (projection := project(model, predictions)) is None:
        yield note(
            "The predictions span under ten minutes, which is too little to estimate the size "
            "of the ledger."
        )
        return
    yield note(
        f"About {_rounded(projection.per_day)} predictions a day, going by "
        f"{about(timedelta(seconds=projection.span_seconds))} of traffic."
    )
    if model.flink:
        yield note("The Flink job holds the predictions, and the agent holds only their counts.")
        return
    size = decimal(int(projection.on_record * BYTES_PER_PREDICTION), precision=0)
    yield note(
        f"Predictions are kept for {about(model.retention)}, which makes about "
        f"{_rounded(projection.on_record)} on record, in {size}."
    )
    if projection.on_record > COMFORTABLE_ON_RECORD:
        yield (fault if projection.on_record > MAX_ON_RECORD else warning)(
            f"One agent is comfortable with {_rounded(COMFORTABLE_ON_RECORD)} and holds at most "
            f"about {_rounded(MAX_ON_RECORD)}. Keep a share of the ids with "
            f"`sample: {_fitting_sample(model, projection):g}`, or count them all with `flink`."
        )


def _check_memory(model: Model, counts: Counts) -> Iterator[Diagnostic]:
    """Yield the model's series and memory, and a fault if the agent would refuse it."""
    series, megabytes = most_series(model, counts), memory_bytes(model, counts) / 1e6
    yield note(
        f"Up to about {_rounded(series)} series and {_rounded(megabytes)} MB, "
        "for the groups and versions seen."
    )
    if not all(segment.export for segment in model.segments.values()):
        yield note("Each gap within a segment's values adds a few series while it lasts.")
    try:
        refuse_if_too_large(model, counts)
    except ModelTooLarge as error:
        yield fault(str(error))


def _rounded(number: float) -> str:
    """Write a number to two digits, in millions or billions if it is that large."""
    rounded = float(f"{number:.2g}")
    for name, unit in (("billion", 1e9), ("million", 1e6)):
        if rounded >= unit:
            return f"{rounded / unit:,g} {name}"
    return f"{rounded:,g}"


def _fitting_sample(model: Model, projection: Projection) -> float:
    """Return a share of the ids, to one digit, that one agent holds comfortably."""
    share = model.sample * COMFORTABLE_ON_RECORD / projection.on_record
    unit = 10.0 ** np.floor(np.log10(share))
    return float(f"{np.floor(share / unit) * unit:.1g}")


def note(text: str) -> Diagnostic:
    return Diagnostic("note", text)


def warning(text: str) -> Diagnostic:
    return Diagnostic("warning", text)


def fault(text: str) -> Diagnostic:
    return Diagnostic("fault", text)
