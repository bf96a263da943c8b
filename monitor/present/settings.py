"""The settings that a result depends on, in words, for whoever reviews a report."""

from collections.abc import Iterator

from monitor import wording
from monitor.config.checks import Check
from monitor.config.model import MISSING, Attribute, Model
from monitor.config.streams import Sides
from monitor.config.values import format_duration
from monitor.present import words

REFERENCES = {"best": "the best-treated group", "rest": "everyone else"}


def settings_in_words(model: Model, *, audit: bool) -> Iterator[tuple[str, str]]:
    """An audit looks once, so the windows and the paging budget do not bear on it."""
    yield from _streams(model)
    for name, attribute in model.attributes.items():
        yield f"Attribute {name}", _attribute(attribute)
    if crossed := ["*".join(parts) for parts in model.intersections]:
        yield "Intersections", f"{', '.join(crossed)}; against {REFERENCES['best']}"
    for check in model.checks:
        yield wording.METRICS[check.metric].capitalize(), _check(check, audit=audit)
    yield "Smallest group judged", words.count(model.min_group_size, "case")
    if model.sample < 1:
        yield "Sample", f"{100 * model.sample:g}% of ids"
    if model.predictions.subject:
        yield "Repeats", f"measured per {model.predictions.subject}"
    elif model.repeats > 1:
        yield "Repeats", f"counts are divided by {model.repeats:g} before they are tested"
    if not audit:
        yield "Windows", ", ".join(window.name for window in model.windows)
        yield "False pages", f"at most about one in {format_duration(model.false_page_every)}"


def _streams(model: Model) -> Iterator[tuple[str, str]]:
    if decision := model.predictions.decision:
        yield "Decision", _sides(decision)
    elif score := model.predictions.score:
        yield "Decision", f"{score.field}: favourable {score.rule}"
    if outcomes := model.outcomes:
        yield "Outcome", _sides(outcomes.result)
        yield "Positive side", model.positive
        if model.delay:
            yield "Outcome delay", format_duration(model.delay)
        if assumed := outcomes.if_missing:
            yield "Missing outcomes", f"taken as {assumed.result} for {assumed.decisions} decisions"
    for name, stream in model.streams.items():
        for field, values in stream.where.items():
            yield f"Only {name} where", f"{field} is {' or '.join(values)}"


def _sides(sides: Sides) -> str:
    unfavourable = ", ".join(sides.listed_unfavourable or ["any other value"])
    said = f"{sides.field}: favourable {', '.join(sides.favourable)}; unfavourable {unfavourable}"
    return said + (f"; no outcome yet {', '.join(sides.pending)}" if sides.pending else "")


def _attribute(attribute: Attribute) -> str:
    parts = [f"{'one-hot fields' if attribute.one_hot else 'field'} {attribute.field}"]
    if attribute.bins:
        parts.append(f"bins {', '.join(attribute.bin_names)}")
    if attribute.range:
        parts.append("{} outside {:.15g} to {:.15g}".format(MISSING, *attribute.range))
    if attribute.unknown is None:
        parts.append(f"{MISSING} includes the usual words for unknown")
    elif attribute.unknown:
        parts.append(f"{MISSING} includes {', '.join(attribute.unknown)}")
    parts += [f"{name} includes {', '.join(values)}" for name, values in attribute.merge.items()]
    against = REFERENCES.get(attribute.reference) or wording.quote(attribute.reference)
    return "; ".join([*parts, f"against {against}"])


def _check(check: Check, *, audit: bool) -> str:
    parts = [words.allowed(check)]
    if check.attributes:
        parts.append(f"by {', '.join(check.attributes)}")
    if check.except_groups:
        parts.append(f"except {', '.join(check.except_groups)}")
    if not audit:
        parts.append(f"raises {check.severity} at most, on {check.page_on}")
    return "; ".join(parts)
