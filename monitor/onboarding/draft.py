"""A first config for one model, from a sample of its events and the user's answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from monitor.config.load import parse_config
from monitor.config.model import Model
from monitor.config.streams import Score, Sides, Stream
from monitor.errors import ConfigError, InputError
from monitor.onboarding import answers, roles, scoring
from monitor.onboarding.answers import Interview, describe, field_named
from monitor.onboarding.attributes import draft_attributes
from monitor.onboarding.document import Block, Items
from monitor.onboarding.fields import Field, profile, read_events
from monitor.onboarding.layout import find_layout
from monitor.onboarding.observed import add_observed
from monitor.onboarding.origins import Origins
from monitor.onboarding.reading import Reading
from monitor.onboarding.roles import Fields
from monitor.wording import some

ONE_DECISION = "names one decision; of those that share it, the latest counts"
ROLES = ("id", "time", "subject", "version", "decision", "score", "result")


@dataclass(frozen=True, slots=True)
class Wishes:
    """What the options have answered already."""

    name: str
    decision: str | None = None
    outcome: str | None = None
    attributes: Sequence[str] = ()
    id: str | None = None
    outcomes_id: str | None = None
    delay: str | None = None
    where: Sequence[str] = ()
    outcomes_where: Sequence[str] = ()


def draft(origins: Origins, wishes: Wishes, interview: Interview) -> Block:
    predictions, fields = _stream(origins, origins.predictions, wishes.where)
    outcomes, outcome_fields = None, None
    if origins.outcomes:
        outcomes, outcome_fields = _stream(origins, origins.outcomes, wishes.outcomes_where)
    if origins.is_live or outcomes:
        ours, theirs = _ids(fields, outcome_fields, wishes, interview)
        predictions.set("id", ours.name, ONE_DECISION)
        if outcomes and theirs:
            outcomes.set("id", theirs.name, "holds the prediction's id")
    elif found := field_named(wishes.id, fields) if wishes.id else roles.find_row_id(fields):
        predictions.set("id", found.name, ONE_DECISION)
    _describe_predictions(predictions, fields, origins, wishes.decision, interview)

    if outcomes and outcome_fields:
        _set_time(outcomes, outcome_fields, origins)
    elif wishes.outcome:
        if origins.is_live:
            raise ConfigError("--outcome needs --outcomes-topic.")
        outcomes, outcome_fields = Block(), fields
        if "id" in predictions.settings:
            outcomes.set("id", predictions.settings["id"])
    if outcomes and outcome_fields:
        outcomes.set("result", answers.result(wishes.outcome, outcome_fields, interview))

    model, taken = Block(), _fields_in(predictions)
    model.set("predictions", predictions)
    if outcomes:
        model.set("outcomes", outcomes)
        taken |= set() if origins.outcomes else _fields_in(outcomes)
    else:
        option = "--outcomes-topic" if origins.is_live else "--outcome"
        model.comment(
            f"No outcomes, so only decision rates are compared. `init {option}` adds them."
        )
    attributes = draft_attributes(wishes.attributes, fields, taken, interview)
    model.set("attributes", attributes)
    if len(attributes.settings) > 1:
        model.suggest("intersections", [list(attributes.settings)[:2]])
    try:
        add_observed(model, _parsed(wishes.name, model), origins, wishes.delay, interview)
    except InputError as doubt:
        if origins.is_live:
            raise
        # Such as 03/04/2026: the setting that settles it belongs in this very config.
        interview.say(f"Before the config is used: {doubt}")
    _parsed(wishes.name, model)
    return _whole(origins, wishes.name, model)


def _stream(origins: Origins, reading: Reading, where: Sequence[str]) -> tuple[Block, Fields]:
    block = Block()
    if origins.is_live:
        block.set("topic", reading.origin)
    for key, value in find_layout(reading, origins.registry).items():
        block.set(key, value)
    if not all("=" in each for each in where):
        raise ConfigError("--where and --outcomes-where take FIELD=VALUE, such as model=loans.")
    parts = [*reading.older, *reading.recent]

    def read() -> Fields:
        return profile(read_events(parts, Stream.model_validate(block.plain()), origins.registry))

    if where:
        known = read() if any(each.count("=") > 1 for each in where) else {}
        block.set("where", dict(_condition(each, known) for each in where))
    fields = read()
    if not fields:
        wanted = f" with {' and '.join(where)}" if where else " with any field"
        raise InputError(f"{reading.origin} has no event{wanted}.")
    if not where and (kind := roles.find_kind(fields)):
        comment = f"All are counted together: {describe(kind)}. To keep one kind:"
        block.suggest("where", {kind.name: kind.values.most_common(1)[0][0]}, comment)
    return block, fields


def _condition(given: str, fields: Fields) -> tuple[str, str]:
    """Either half may hold an equals sign, so the longest name of a field is taken."""
    names = (name for name in fields if given.startswith(f"{name}="))
    name = max(names, key=len, default=given.partition("=")[0])
    return name, given[len(name) + 1 :]


def _ids(
    fields: Fields, outcome_fields: Fields | None, wishes: Wishes, interview: Interview
) -> tuple[Field, Field | None]:
    ours = field_named(wishes.id, fields) if wishes.id else roles.find_id(fields, outcome_fields)
    ours = ours or interview.ask(
        "Which field names one decision?",
        lambda name: field_named(name, fields),
        option="--id FIELD",
    )
    if outcome_fields is None:
        return ours, None
    if wishes.outcomes_id:
        return ours, field_named(wishes.outcomes_id, outcome_fields)
    return ours, roles.find_partner(ours, outcome_fields) or interview.ask(
        f"Which field of an outcome holds its prediction's {ours.name!r}?",
        lambda name: field_named(name, outcome_fields),
        option="--outcomes-id FIELD",
    )


def _describe_predictions(
    block: Block, fields: Fields, origins: Origins, decision: str | None, interview: Interview
) -> None:
    _set_time(block, fields, origins)
    if subject := roles.find_subject(fields, block.settings.get("id")):
        block.set("subject", subject.name, "one person's retries are not independent evidence")
    if version := roles.find_version(fields):
        block.set("version", version.name, "each version is measured, and all together")
    [(key, setting)] = answers.decision(decision, fields, interview).items()
    if key == "score":
        block.set(key, setting, f"favourable is {Score(**setting).rule}")
    else:
        block.set(key, setting, "a value in neither list is rejected")
    if key == "decision" and (score := scoring.find_score(fields, Sides(**setting))):
        comment = "Decisions follow this number. If it is the score, `explain` and `whatif` use it:"
        block.suggest("score", score, comment)


def _set_time(block: Block, fields: Fields, origins: Origins) -> None:
    if block.settings.get("envelope") == "debezium":
        return
    names = [field.name for field in roles.time_fields(fields)]
    if time := roles.find_time(fields):
        others = [name for name in names if name != time.name]
        choice = f"chosen over {some(others)}" if others else "the only time field"
        block.set("time", time.name, f"{choice}; UTC unless it names a zone")
    elif origins.is_live:
        doubt = "No field is surely the event's time, so the Kafka record's is used."
        block.comment(doubt + (f" `time` could be {some(names)}." if names else ""))


def _fields_in(block: Block) -> set[str]:
    settings: list[Any] = [block.settings.get(key) for key in ROLES]
    return {each["field"] if isinstance(each, dict) else each for each in settings if each}


def _parsed(name: str, model: Block) -> Model:
    return parse_config({"models": {name: model.plain()}}).choose(None)[1]


def _whole(origins: Origins, name: str, model: Block) -> Block:
    config, models = origins.settings, Block()
    if origins.is_live:
        config.set("state_dir", "./state", "the ledger; keep it on a lasting, private disk")
        config.set("listen", "127.0.0.1:9788", "the status page, and /metrics for Prometheus")
        config.suggest(
            "notify",
            Items([{"slack": "${SLACK_WEBHOOK}"}]),
            "Where alerts go: alertmanager, pagerduty, slack or webhook.",
        )
    if config.settings:
        config.comment("")
    models.set(name, model)
    config.set("models", models)
    return config
