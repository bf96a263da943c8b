"""What is summed beside the number of decisions: one column of `counts` per measure.

Each decision's contribution is rounded, and added as a 128-bit integer. So a correction or a
deletion takes away exactly what was added, in any order. `counts.py` says what each sum means.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from monitor.config.model import Model
from monitor.config.streams import Amount
from monitor.counts import Floats, Ints
from monitor.ledger.database import name

LIMBS, LIMB = 3, 2**43
"""NumPy gets a sum as three digits to this base, which leave it room to add them up exactly."""


class Measure(NamedTuple):
    name: str
    sql: str
    """One decision's contribution, from the columns of `numbers`. Null adds nothing."""
    decimals: int = 9
    needs_outcomes: bool = False

    @property
    def column(self) -> str:
        return name(f"sum:{self.name}")

    @property
    def limbs(self) -> list[str]:
        """The highest first."""
        return [f"limb {index}:{self.name}" for index in reversed(range(LIMBS))]

    def value(self, limbs: list[Ints]) -> Floats:
        whole = np.zeros(limbs[0].shape)
        for limb in limbs:
            whole = whole * LIMB + limb
        return whole / 10.0**self.decimals


def measures(model: Model) -> list[Measure]:
    """None for a plain model."""
    return [*shared_measures(model), *(m for a in model.attributes for m in products(model, a))]


def shared_measures(model: Model) -> Iterator[Measure]:
    """Those that every attribute has."""
    predictions, actual = model.predictions, model.outcomes and model.outcomes.amount
    if predictions.weight:
        yield Measure("weight", "weight", 15)
        yield Measure("weight_squared", "weight * weight", 15)
    if predictions.score and predictions.score.probability:
        yield from _moments("chance", "chance")
    if predictions.amount:
        yield from _moments("predicted", "predicted")
    if actual:
        yield from (each._replace(needs_outcomes=True) for each in _of_outcomes(model))


def _of_outcomes(model: Model) -> Iterator[Measure]:
    yield from _moments("actual", "actual")
    yield Measure("actual_nonzero", "(actual > 0)::INTEGER", 0)
    if model.predictions.amount:
        yield from _moments("error", "abs(actual - predicted)")
        # Adding null gives null, so these are of the decisions that have both amounts.
        for each, other in (("predicted", "actual"), ("actual", "predicted")):
            yield from _moments(f"paired_{each}", f"({each} + 0 * {other})")[1:]
        yield Measure("paired_product", "actual * predicted")


def _moments(label: str, value: str) -> list[Measure]:
    return [
        Measure(f"{label}_n", f"({value} IS NOT NULL)::INTEGER", 0),
        Measure(label, value),
        Measure(f"{label}_squared", f"{value} * {value}"),
    ]


def products(model: Model, attribute: str) -> dict[Measure, tuple[int, int]]:
    """Each product of two of an attribute's probabilities, with the positions of their groups."""
    chances, groups = _chances(attribute), len(model.attributes[attribute].probabilities)
    return {
        Measure(f"{g}*{h}:{attribute}", f"{chances}[{g + 1}] * {chances}[{h + 1}]", 15): (g, h)
        for g, h in combinations_with_replacement(range(groups), 2)
    }


def numbers(model: Model, values: Mapping[str, str]) -> dict[str, str]:
    """The columns that measures read, given a prediction `p`, its outcome `o` and its attributes.

    A prediction from before `count` or `weight` was configured has 1 for it.
    """
    predictions, columns = model.predictions, {}
    if "count" in predictions.numbers:
        columns["decisions"] = decisions(model)
    if predictions.weight:
        columns["weight"] = "coalesce(p.weight, 1)"
    if predictions.score and predictions.score.probability:
        columns["chance"] = "CASE WHEN p.score BETWEEN 0 AND 1 THEN p.score END"
    if predictions.amount:
        columns["predicted"] = _capped("p.amount", predictions.amount)
    if model.outcomes and model.outcomes.amount:
        actual = _capped("o.amount", model.outcomes.amount)
        columns["actual"] = f"CASE WHEN o.result IS NOT NULL THEN {actual} END"
    return columns | {
        _chances(attribute): f"string_split(nullif({values[attribute]}, ''), ',')::DOUBLE[]"
        for attribute, settings in model.attributes.items()
        if settings.probabilities
    }


def number_columns(model: Model) -> list[str]:
    return list(numbers(model, dict.fromkeys(model.attributes, "")))


def decisions(model: Model) -> str:
    """How many a prediction `p` stands for."""
    return "coalesce(p.count, 1)::BIGINT" if "count" in model.predictions.numbers else "1"


def _capped(value: str, amount: Amount) -> str:
    cap = f"'{amount.cap!r}'::DOUBLE"
    return f"CASE WHEN {value} > {cap} THEN {cap} ELSE {value} END" if amount.cap else value


def _chances(attribute: str) -> str:
    return name(f"chances:{attribute}")


def contributions(model: Model) -> dict[str, str]:
    """Per summed column, what a placed prediction adds to it when it is counted `n` times."""
    n = "n * decisions" if "count" in model.predictions.numbers else "n"
    return {"n": n} | {
        each.column: f"{n} * coalesce((({each.sql}) * 1e{each.decimals})::HUGEINT, 0)"
        for each in measures(model)
    }


def summed(model: Model) -> list[str]:
    """The columns of `counts` that add up."""
    return ["n", *(each.column for each in measures(model))]


def sums_of(model: Model) -> str:
    return ", ".join(f"sum({each}) AS {each}" for each in summed(model))


def any_left(model: Model) -> str:
    """For HAVING. A corrected amount changes a sum, though it leaves `n` as it was."""
    return " OR ".join(f"sum({each}) <> 0" for each in summed(model))


def sums_as_limbs(model: Model) -> str:
    limbs = (
        f"(sum({each.column}) // {LIMB**index} % {LIMB})::BIGINT AS {name(limb)}"
        for each in measures(model)
        for index, limb in enumerate(reversed(each.limbs))
    )
    return ", ".join(["sum(n)::BIGINT AS n", *limbs])
