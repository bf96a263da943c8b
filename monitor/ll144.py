"""New York City's Local Law 144: its categories and impact ratios, after 6 RCNY 5-300 and 5-301."""

from collections.abc import Mapping
from dataclasses import dataclass

from monitor.config.attributes import UNNAMED
from monitor.config.model import Model
from monitor.config.values import words
from monitor.errors import ConfigError
from monitor.keys import keys

KINDS = {"sex": {"sex", "gender"}, "race/ethnicity": {"race", "ethnicity", "ethnic"}}
ONE_IN = 50
"""Only a category with under 2% may be left out of the ratios."""


@keys("model version attribute group applicants selected selection_rate impact_ratio")
@dataclass(frozen=True, slots=True)
class SelectionRow:
    model: str
    version: str
    attribute: str
    group: str
    applicants: int
    selected: int
    selection_rate: float
    impact_ratio: float | None


def impact_ratios(counts: Mapping[str, tuple[int, int]]) -> dict[str, float]:
    """From each category's size and hits: its rate over the highest. One under 2% has none.

    The 2% is of those whose category is known, which leaves out no more than any other reading.
    """
    known = {group: each for group, each in counts.items() if group not in UNNAMED}
    total = sum(size for size, _ in known.values())
    rates = {g: hits / size for g, (size, hits) in known.items() if ONE_IN * size >= total > 0}
    highest = max(rates.values()) if len(rates) > 1 else 0
    return {group: rate / highest for group, rate in rates.items() if highest}


def with_categories(model: Model) -> Model:
    """The model with its attributes of sex and of race, and their intersection, alone."""
    names = tuple(_attribute(model, kind) for kind in KINDS)
    attributes = {name: model.attributes[name] for name in names}
    if len(attributes) < len(names):
        raise ConfigError("--standard ll144 needs sex and race as two attributes. Part them.")
    if model.predictions.weight or any(each.probabilities for each in attributes.values()):
        raise ConfigError("--standard ll144 counts people. Remove `weight` and `probabilities`.")
    if not (model.predictions.decides or model.predictions.score):
        raise ConfigError("--standard ll144 needs a decision or a score. Name one in the config.")
    return model.but(
        attributes=attributes, intersections=(names,), segments={}, given_checks=(), accepted=()
    )


def _attribute(model: Model, kind: str) -> str:
    found = [
        name
        for name, attribute in model.attributes.items()
        if KINDS[kind] & {*words(name), *words(attribute.field)}
    ]
    if len(found) != 1:
        raise ConfigError(
            f"--standard ll144 needs one attribute for {kind}, and "
            f"{' and '.join(found) + ' both look' if found else 'none looks'} like it. "
            f"Give exactly one with {' or '.join(sorted(KINDS[kind]))} in its name."
        )
    return found[0]
