"""A model's score and decision, told from its inputs by how one follows from the other."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from monitor.config.streams import Sides
from monitor.config.values import fold_side
from monitor.investigate.estimates import auc_of_rows
from monitor.onboarding import roles
from monitor.onboarding.fields import Field
from monitor.onboarding.roles import Fields

EXPLAINS = 0.95
"""The AUC from which decisions follow a number as they do a score. An input seldom gets there."""
FEWEST, ENOUGH = 10, 5000
"""How many events each side of a decision needs, and how many are looked at in all."""


def candidates(fields: Fields) -> list[Field]:
    """What could be the decision or the score, the likeliest first."""
    choices, numbers = roles.deciding(fields, outcome=False), _score_like(fields)
    linked = {
        name
        for choice in choices
        for side in (_is_any(choice, [fold_side(value)]) for value in choice.values)
        for number in numbers
        if number is not choice and _explains(_auc(number, side))
        for name in (choice.name, number.name)
    }
    named = [choice for choice in choices if roles.DECISION & set(choice.words)]
    cut = [field for field in (*choices, *numbers) if field.name in linked]
    return [*named, *cut, *roles.scores(fields), *choices]


def find_score(fields: Fields, decision: Sides) -> dict[str, str] | None:
    """The `score` setting for the number that best explains the decision, if any does."""
    good = _is_any(fields[decision.field], decision.favourable)
    aucs = {n.name: _auc(n, good) for n in _score_like(fields) if n.name != decision.field}
    best = max(aucs, key=lambda name: abs(aucs[name] - 0.5), default=None)
    if best is None or not _explains(aucs[best]):
        return None
    return {"field": best, "favourable": "high" if aucs[best] > 0.5 else "low"}


def _score_like(fields: Fields) -> list[Field]:
    """Named like a score, or running from 0 to 1."""
    named = {field.name for field in roles.scores(fields)}
    return [
        field
        for field in fields.values()
        if len(field.values) > 2
        and field.mostly(field.numbers)
        and (field.name in named or np.nanmax(abs(field.numbers - 0.5)) <= 0.5)
    ]


def _is_any(field: Field, values: Collection[str]) -> NDArray[np.bool_]:
    return np.array([fold_side(text) in values for text in field.texts[:ENOUGH]])


def _auc(number: Field, side: NDArray[np.bool_]) -> float:
    numbers = number.numbers[:ENOUGH]
    known = np.isfinite(numbers)
    enough = min((known & side).sum(), (known & ~side).sum()) >= FEWEST
    found = auc_of_rows(numbers[known], side[known]) if enough else None
    return found.value if found else 0.5


def _explains(auc: float) -> bool:
    return max(auc, 1 - auc) >= EXPLAINS
