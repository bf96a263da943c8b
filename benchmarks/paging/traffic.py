"""Simulated traffic, as the `Counts` that the ledger would hand to the paging rule."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from monitor.config.model import Model
from monitor.config.values import minutes
from monitor.counts import ALL_VERSIONS, Counts, GroupCounts

HOUR, DAY = 60, 1440
YEAR = 365 * DAY
REPAYS = 0.6


@dataclass(frozen=True)
class Traffic:
    """People arrive as a Poisson process, and their attributes are independent."""

    per_day: float
    shares: Mapping[str, tuple[float, ...]]
    """Of each attribute's groups, which are named `0`, `1` and so on."""
    approval: Callable[[np.ndarray], np.ndarray]
    """Minutes, as [time, 1], to the chance of approval, as [time, group of the first attribute].
    The 30 days before minute 0 fill the windows."""
    step: int = 1
    """Minutes between evaluations."""
    retries: tuple[int, ...] = (0,)
    """Minutes after a person's arrival at which the same decision is made again."""
    merit: float = 0
    """Approval is this much likelier for those who repay, and less likely for the others."""


def counts_over_time(
    model: Model, traffic: Traffic, seed: int, end: int, chunk: int
) -> Iterator[Counts]:
    """From minute 0 to `end`, `chunk` minutes at a time."""
    random, step = np.random.default_rng(seed), traffic.step
    lengths = [minutes(window.length) // step for window in model.windows]
    retries = [retry // step for retry in traffic.retries]
    kept = lengths[-1] + retries[-1] + 1
    arrivals = _arrivals(model, traffic, random, np.arange(-kept, 0) * step)
    totals = {name: people.cumsum(-1) for name, people in arrivals.items()}
    for start in range(0, end, chunk):
        times = np.arange(start, min(start + chunk, end), step)
        for name, people in _arrivals(model, traffic, random, times).items():
            before = totals[name][..., -kept:]
            totals[name] = np.concatenate([before, before[..., -1:] + people.cumsum(-1)], -1)
        no_overlap = np.zeros((len(times), len(lengths)))
        yield Counts(
            times=times,
            versions=(ALL_VERSIONS,),
            windows=model.windows,
            attributes={
                name: _group_counts(model, name, traffic, total, times, lengths, retries)
                for name, total in totals.items()
            },
            earliest=-kept * step,
            latest=times[:, None],
            overlap=no_overlap,
            matured_overlap=no_overlap,
        )


def _arrivals(model, traffic, random, times):
    """Per attribute and intersection: [group, decision, result, time]."""
    names = list(traffic.shares)
    shares = reduce(np.multiply.outer, map(np.array, traffic.shares.values()))
    approval = np.broadcast_to(traffic.approval(times[:, None]), (len(times), len(shares))).T
    results = (
        [(REPAYS, traffic.merit), (1 - REPAYS, -traffic.merit)] if model.outcomes else [(1, 0)]
    )
    approved = np.stack([share * (approval + merit) for share, merit in results], 1)
    denied = np.array([share for share, _ in results])[:, None] - approved
    chances = np.expand_dims(np.stack([approved, denied], 1), tuple(range(1, len(names))))
    rate = traffic.per_day * traffic.step / DAY
    people = random.poisson(rate * shares[..., None, None, None] * chances)
    return {
        name: people.sum(tuple(i for i, each in enumerate(names) if each not in parts)).reshape(
            -1, *people.shape[-3:]
        )
        for name, parts in model.parts.items()
    }


def _group_counts(model, name, traffic, totals, times, lengths, retries):
    def between(totals, newest, oldest):
        """Arrivals from `oldest` steps before each time, exclusive, to `newest` before it."""
        end = totals.shape[-1]
        upto = [totals[..., end - ago - len(times) : end - ago] for ago in (newest, oldest)]
        return upto[0] - upto[1]

    def by_time(array):
        return np.moveaxis(array, -1, 0)[:, None]

    cells = np.stack([sum(between(totals, r, r + length) for r in retries) for length in lengths])
    recent = cells.sum(3)
    repeats = np.broadcast_to(float(model.repeats), recent[:, :, 0].shape)
    if model.predictions.subject:
        # The sum of each person's squared count is the number of pairs of their decisions.
        people = totals.sum((1, 2))
        pairs = [
            sum(
                between(people, max(a, b), min(a, b) + length)
                for a, b in product(retries, retries)
                if abs(a - b) < length
            )
            for length in lengths
        ]
        repeats = np.maximum(np.stack(pairs) / np.maximum(recent.sum(2), 1), 1)
        # The agent measures repeats once an hour, so the design effect is often out of date.
        repeats = repeats[..., np.arange(len(times)) - times % HOUR // traffic.step]
    matured = np.zeros((*cells.shape[:3], 4, len(times) if model.outcomes else 1), np.int64)
    if model.outcomes:
        matured[:, :, :, :2] = cells
    matured = by_time(np.broadcast_to(matured, (*matured.shape[:-1], len(times))))
    sizes = (range(len(traffic.shares[part])) for part in model.parts[name])
    return GroupCounts(
        groups=tuple("*".join(map(str, parts)) for parts in product(*sizes)),
        recent=by_time(recent),
        matured=matured,
        history=matured[:, :, -1],
        recent_repeats=by_time(repeats),
        matured_repeats=by_time(repeats),
    )
