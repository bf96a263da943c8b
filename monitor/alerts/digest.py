"""A digest of the settings that an alert was judged by, to tell a change of config by."""

import hashlib
from typing import Any

from pydantic_core import to_json

from monitor.config.checks import Check
from monitor.config.model import Model
from monitor.config.streams import Score, Sides
from monitor.metrics import METRICS


def settings_digest(model: Model, check: Check, attribute: str, limit: float, against: str) -> str:
    """A digest of all that can take evidence away while the decisions stay as they were.

    Open alerts store it, so a new setting may enter only where it is not at its default.
    """
    parts = [model.attributes[part] for part in model.parts[attribute]]
    predictions, outcomes = model.predictions, model.outcomes if check.needs_outcomes else None
    assumed = outcomes and outcomes.if_missing
    if_missing = assumed and {"result": assumed.result, "decisions": assumed.decisions}
    settings: list[object] = [
        [_sides(predictions.decision or predictions.score), predictions.version, model.positive],
        outcomes and [_sides(outcomes.result), outcomes.delay, if_missing],
        [[part.field, part.bins, sorted(part.merge.items())] for part in parts],
        [limit, against, check.page_on],
        [predictions.subject, model.repeats, model.sample, model.false_page_every],
    ]
    given = {
        "baseline": check.baseline and str(check.baseline),
        "pending": outcomes and outcomes.result and outcomes.result.given_pending,
        **{f"unknown {part.field}": part.unknown for part in parts},
        **{
            f"range {name}": part.range or ()
            for name, part in zip(model.parts[attribute], parts, strict=True)
            if part.range != part.default_range(name)
        },
        **{f"one_hot {part.field}": sorted(part.one_hot.items()) or None for part in parts},
    }
    given |= _measures(model, check) | {
        f"probabilities {part.field}": sorted(part.probabilities.items()) or None for part in parts
    }
    settings += [[key, value] for key, value in given.items() if value is not None]
    return hashlib.sha256(to_json(settings)).hexdigest()[:12]


def _measures(model: Model, check: Check) -> dict[str, Any]:
    predictions, outcomes = model.predictions, model.outcomes if check.needs_outcomes else None
    found = {key: predictions.numbers.get(key) for key in ("count", "weight")}
    if not METRICS[check.metric].of_amounts:
        return found
    amounts = {"amount": predictions.amount, "actual": outcomes and outcomes.amount}
    return found | amounts | {"chance": predictions.score if check.needs_outcomes else None}


def _sides(of: Sides | Score | None) -> dict[str, object] | None:
    if of is None:
        return None
    last = {"cutoff": of.cutoff} if isinstance(of, Score) else {"unfavourable": of.unfavourable}
    return {"field": of.field, "favourable": of.favourable, **last}
