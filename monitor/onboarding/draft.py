"""A first config for one model, from a sample of its events and the user's answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.config.flags import read_amount, read_score
from monitor.config.levels import POSITION
from monitor.config.load import parse_config
from monitor.config.model import Model
from monitor.config.sides import Decision, Score, Sides
from monitor.config.streams import TABLES, Outcomes, People, Predictions, Stream, StreamName
from monitor.errors import ConfigError, InputError
from monitor.events.records import OF_THE_CALL
from monitor.offline.flat_events import read_events
from monitor.onboarding import roles, upstreams
from monitor.onboarding.attributes import draft_attributes
from monitor.onboarding.connectors import advise_on_connectors
from monitor.onboarding.document import Items, YamlBlock
from monitor.onboarding.fields import Field, profile
from monitor.onboarding.interview import (
    Interview,
    ask_decision,
    ask_result,
    can_have_levels,
    describe,
    field_named,
    given_levels,
    is_the_score,
)
from monitor.onboarding.measures import suggest_actual, suggest_measures
from monitor.onboarding.observed import DELAY, add_changes, add_observed
from monitor.onboarding.ranked import describe_ranking
from monitor.onboarding.roles import FieldsByName, find_score
from monitor.onboarding.sample import EventSample, SampledInput
from monitor.wording import first_few

KINDS: dict[StreamName, type[Stream]] = {
    "predictions": Predictions,
    "outcomes": Outcomes,
    "people": People,
}

ONE_DECISION = "names one decision; if several events have one id, the latest counts"
ROLES = ("id", "time", "subject", "version", "decision", "score", "result", "amount")


@dataclass(frozen=True, slots=True)
class Answers:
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
    columns: Sequence[str] = ()
    """The names of a request's columns."""
    amount: str | None = None
    score: str | None = None
    levels: str | None = None

    @property
    def decides(self) -> bool:
        """Whether the model makes a decision, and does not only set an amount."""
        return bool(self.decision or self.levels or not self.amount)


def draft(origins: SampledInput, answers: Answers, interview: Interview) -> YamlBlock:
    """Return the whole config, and ask the user what neither the events nor the options tell."""
    predictions, fields = _stream(origins, "predictions", origins.predictions, answers.where)
    outcomes, outcome_fields = None, None
    if origins.outcomes:
        outcomes, outcome_fields = _stream(
            origins, "outcomes", origins.outcomes, answers.outcomes_where
        )
    if origins.is_live or outcomes or origins.needs_path:
        prediction_id, outcome_id = _ids(predictions, fields, outcome_fields, answers, interview)
        predictions.set("id", prediction_id.name, ONE_DECISION)
        if outcomes and outcome_id:
            outcomes.set("id", outcome_id.name, "holds the prediction's id")
    elif row_id := field_named(answers.id, fields) if answers.id else roles.find_row_id(fields):
        predictions.set("id", row_id.name, ONE_DECISION)
    _describe_predictions(predictions, fields, origins, answers, interview)
    suggest_measures(predictions, _without(fields, _fields_in(predictions)))

    if outcomes and outcome_fields:
        _set_time(outcomes, "outcomes", outcome_fields, origins)
    elif answers.outcome:
        if origins.is_live:
            raise ConfigError("--outcome needs --outcomes-topic.")
        outcomes, outcome_fields = YamlBlock(), fields
        if "id" in predictions.settings:
            outcomes.set("id", predictions.settings["id"])
    if outcomes and outcome_fields:
        _describe_outcomes(outcomes, predictions, outcome_fields, answers, interview)

    model, taken = YamlBlock(), _fields_in(predictions)
    model.set("predictions", predictions)
    if outcomes:
        model.set("outcomes", outcomes)
        taken |= set() if origins.outcomes else _fields_in(outcomes)
    elif not answers.decides:
        suggest_actual(model, _without(fields, taken))
    else:
        option = "--outcomes-topic" if origins.is_live else "--outcome"
        model.comment(
            f"No outcomes, so only decision rates are compared. `init {option}` adds them."
        )
    _add_groups(model, fields, taken, origins, answers, interview)
    _add_checks(model, origins, answers, interview)
    _add_paths(model, origins)
    _parsed(answers.name, model)  # Raises rather than write a config that would be refused.
    return _whole(origins, answers.name, model)


def _add_paths(model: YamlBlock, origins: SampledInput) -> None:
    """Name the sampled files as the streams' paths, unless the agent could not follow them."""
    predictions = model.settings["predictions"]
    if origins.is_live:
        return
    if "id" not in predictions.settings:
        predictions.comment(
            "To follow a file, `run` needs an `id`. `init --id FIELD` sets that up."
        )
        return
    predictions.set_first("path", origins.predictions.origin, "`run` follows it as it grows")
    if outcomes := model.settings.get("outcomes"):
        outcomes.set_first("path", (origins.outcomes or origins.predictions).origin)
        if "delay" not in outcomes.settings:
            outcomes.suggest("delay", "30d", f"`run` needs to know {DELAY}:")


def _add_groups(
    model: YamlBlock,
    fields: FieldsByName,
    taken: set[str],
    origins: SampledInput,
    answers: Answers,
    interview: Interview,
) -> None:
    """Add `people` and `attributes`, and suggest intersections and segments.

    `fields` are the predictions', and `taken` are those that have a role already.
    """
    people, described = _people(origins, model.settings["predictions"], fields, answers, interview)
    if people:
        model.set("people", people)
        taken = {name for name in taken if described.get(name) is fields.get(name)}
    elif answers.columns:
        raise ConfigError("With topics, --columns is for a model server's requests.")
    dated = _is_dated(model, origins)
    attributes = draft_attributes(
        answers.attributes, described, taken, interview, dated=dated, decides=answers.decides
    )
    model.set("attributes", attributes)
    if len(attributes.settings) > 1:
        model.suggest("intersections", [list(attributes.settings)[:2]])
    if segments := roles.find_segments(_without(fields, taken)):
        comment = "A total can hide a gap. To compare the groups within each value too:"
        suggested = {"_".join(field.words): field.name for field in segments}
        model.suggest("segments", suggested, comment)


def _add_checks(
    model: YamlBlock, origins: SampledInput, answers: Answers, interview: Interview
) -> None:
    """Add the checks, and the settings that follow from decoding the sample with the model."""
    try:
        trusting = advise_on_connectors(model, _parsed(answers.name, model), origins, interview)
        add_observed(model, trusting, origins, answers.delay, interview)
    except InputError as caveat:
        if origins.is_live:
            raise
        # Such as 03/04/2026: the setting that settles it belongs in this very config.
        interview.say(f"Before the config is used: {caveat}")
    if _is_dated(model, origins) and answers.decides and "checks" in model.settings:
        add_changes(model, _parsed(answers.name, model))


def _is_dated(model: YamlBlock, origins: SampledInput) -> bool:
    """Whether the predictions have times: their records', or a field's."""
    return origins.is_live or "time" in model.settings["predictions"].settings


def _stream(
    origins: SampledInput,
    name: StreamName,
    sample: EventSample,
    where: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> tuple[YamlBlock, FieldsByName]:
    """Return a stream's block with its layout and `where`, and the fields that it then has."""
    block, settings = YamlBlock(), upstreams.layout(sample, name, origins.registry)
    if origins.is_live:
        block.set("topic", sample.origin)
    for key, value in settings.items():
        block.set(key, value)
    if not all("=" in text for text in where):
        raise ConfigError("--where and --outcomes-where take FIELD=VALUE, such as model=loans.")
    parts = [*sample.older, *sample.recent]

    def read() -> FieldsByName:
        stream = KINDS[name].model_construct(**dict(Stream.model_validate(block.plain())))
        profiled = profile(read_events(parts, stream, origins.registry))
        # Debezium's own headers and marks say nothing about a decision.
        marks = ("__", "$headers.__") if stream.is_table else ()
        twins = {f"$event.{text}" for text in OF_THE_CALL if not stream.rows}
        return {
            field_name: field
            for field_name, field in profiled.items()
            if not (field_name.startswith(marks) or field_name in twins)
        }

    if where:
        known = read() if any(text.count("=") > 1 for text in where) else {}
        conditions = dict(_condition(text, known) for text in where)
        block.set("where", settings.get("where", {}) | conditions)
    if columns:
        block.set("columns", upstreams.column_names(settings, read(), columns))
    fields = read()
    if not fields:
        wanted = f" with {' and '.join(where)}" if where else " with any field"
        raise InputError(f"{sample.origin} has no event{wanted}.")
    if not where and (kind := roles.find_kind(fields)):
        comment = f"All are counted together: {describe(kind)}. To keep one kind:"
        block.suggest("where", {kind.name: kind.values.most_common(1)[0][0]}, comment)
    return block, fields


def _condition(given: str, fields: FieldsByName) -> tuple[str, str]:
    """Split FIELD=VALUE. Either half may hold `=`, so the longest name of a field is taken."""
    names = (name for name in fields if given.startswith(f"{name}="))
    name = max(names, key=len, default=given.partition("=")[0])
    return name, given[len(name) + 1 :]


def _ids(
    block: YamlBlock,
    fields: FieldsByName,
    outcome_fields: FieldsByName | None,
    answers: Answers,
    interview: Interview,
) -> tuple[Field, Field | None]:
    """Return the predictions' id, and the outcomes' field that holds it if there are outcomes."""
    guessed, partner = roles.find_id(fields, outcome_fields), None
    if upstreams.is_call(block.settings):
        guessed, partner = upstreams.call_ids(fields, outcome_fields)
    prediction_id = field_named(answers.id, fields) if answers.id else guessed
    prediction_id = prediction_id or interview.ask(
        "Which field names one decision?",
        lambda name: field_named(name, fields),
        option="--id FIELD",
    )
    if outcome_fields is None:
        return prediction_id, None
    if answers.outcomes_id:
        return prediction_id, field_named(answers.outcomes_id, outcome_fields)
    if partner and prediction_id is guessed:
        return prediction_id, partner
    return prediction_id, roles.find_partner(prediction_id, outcome_fields) or interview.ask(
        f"Which field of an outcome holds its prediction's {prediction_id.name!r}?",
        lambda name: field_named(name, outcome_fields),
        option="--outcomes-id FIELD",
    )


def _describe_predictions(
    block: YamlBlock,
    fields: FieldsByName,
    origins: SampledInput,
    answers: Answers,
    interview: Interview,
) -> None:
    """Set the predictions' time, subject, version, amount, and decision or score."""
    _set_time(block, "predictions", fields, origins)
    if subject := roles.find_subject(fields, block.settings.get("id")):
        block.set("subject", subject.name, "one person's retries are not independent evidence")
    if version := roles.find_version(fields):
        block.set("version", version.name, "each version is measured, and all together")
    if answers.amount:
        amount = read_amount(answers.amount)
        block.set("amount", amount | {"field": field_named(amount["field"], fields).name})
        if not answers.decides:
            return
    if answers.levels and answers.decision:
        raise ConfigError("--levels takes the place of --decision. Leave one of them out.")
    deciding = answers.levels and given_levels(answers.levels, fields)
    [(key, setting)] = (deciding or ask_decision(answers.decision, fields, interview)).items()
    if key == "decision":
        _describe_decision(block, setting, fields[setting["field"]])
        _describe_score(block, fields, Decision.model_validate(setting), answers, interview)
        return
    if answers.score:
        raise ConfigError("--decision names the score already. Leave out --score.")
    block.set(key, setting, f"favourable is {Score(**setting).rule}")
    if setting["field"] == POSITION:
        describe_ranking(block, fields, id_is_given=bool(answers.id))


def _describe_decision(block: YamlBlock, setting: dict[str, Any], field: Field) -> None:
    """Set the decision, and point to `levels` if its two sides merge any values."""
    if "levels" in setting:
        block.set(
            "decision", setting, "from the best to the worst; the model is judged at each step"
        )
        return
    block.set(
        "decision", setting, "any other decision is rejected" if "unfavourable" in setting else ""
    )
    if can_have_levels(field):
        block.comment("A gap between two values on the same side is not seen. See `init --levels`.")


def _describe_score(
    block: YamlBlock, fields: FieldsByName, decision: Sides, answers: Answers, interview: Interview
) -> None:
    """Set the score that stands beside a decision, or suggest it if nobody can be asked."""
    score = read_score(answers.score) if answers.score else find_score(fields, decision)
    if not score:
        return
    field = field_named(score["field"], fields)
    if not field.mostly(field.numbers):
        raise ConfigError(f"--score: {field.name!r} holds no numbers.")
    score["field"], is_score = (
        field.name,
        bool(answers.score) or is_the_score(field.name, interview),
    )
    if is_score:
        block.set(
            "score", score, "`whatif` moves its cutoff, and `explain` does not treat it as an input"
        )
    elif is_score is None:
        comment = "Decisions follow this number. If it is the score, `explain` and `whatif` use it:"
        block.suggest("score", score, comment)
    if is_score is not False and np.nanmin(field.numbers) >= 0 and np.nanmax(field.numbers) <= 1:
        block.comment("If the score is a probability, `probability: true` allows `calibration`.")


def _describe_outcomes(
    block: YamlBlock,
    predictions: YamlBlock,
    fields: FieldsByName,
    answers: Answers,
    interview: Interview,
) -> None:
    """Set the outcomes' result, or the actual amount for a model that decides nothing."""
    if not answers.decides:
        actual = field_named(answers.outcome, fields) if answers.outcome else None
        actual = actual or interview.ask(
            "Which field holds the actual amount?",
            lambda name: field_named(name, fields),
            option="--outcome FIELD",
        )
        block.set("amount", actual.name)
        return
    block.set("result", ask_result(answers.outcome, fields, interview))
    if answers.amount:
        suggest_actual(block, _without(fields, _fields_in(block) | _fields_in(predictions)))


def _without(fields: FieldsByName, taken: set[str]) -> FieldsByName:
    return {name: field for name, field in fields.items() if name not in taken}


def _people(
    origins: SampledInput,
    predictions: YamlBlock,
    fields: FieldsByName,
    answers: Answers,
    interview: Interview,
) -> tuple[YamlBlock | None, FieldsByName]:
    """Return the block of `people`, if any, and the fields among which the attributes are."""
    if not origins.people and not (upstreams.is_call(predictions.settings) and origins.is_live):
        return None, fields
    try:
        sample = origins.people or origins.predictions
        block, people_fields = _stream(origins, "people", sample, columns=answers.columns)
    except InputError:
        if origins.people:
            raise
        interview.say("The topic holds no requests. If another does, give it as --people-topic.")
        return None, fields
    calls = upstreams.is_call(block.settings)
    if not origins.people and not calls:
        return None, fields
    if not (pair := upstreams.person_ids(fields, people_fields, calls=calls)):
        raise InputError(
            f"No id of {block.settings['topic']} is among the sampled predictions' fields. "
            "Check --people-topic, or sample more with --events."
        )
    prediction_key, person_key = pair
    by_id = prediction_key.name == predictions.settings["id"]
    block.set("id", person_key.name)
    block.set(
        "match", "id" if by_id else "subject", f"joins on a prediction's {prediction_key.name}"
    )
    if not by_id:
        predictions.set("subject", prediction_key.name, "joins it to `people`")
    free = {name: field for name, field in people_fields.items() if field is not person_key}
    if calls:
        free = {
            name: field
            for name, field in free.items()
            if name[0] != "$" and name not in OF_THE_CALL
        }
    return block, free if calls else {**fields, **free}


def _set_time(
    block: YamlBlock, name: StreamName, fields: FieldsByName, origins: SampledInput
) -> None:
    """Set a stream's `time`, or say in a comment why no field was chosen."""
    if block.settings.get("envelope") in TABLES:
        if time := roles.find_row_time(fields, name):
            block.set("time", time.name, "a snapshot's own time says nothing about its rows")
        else:
            block.comment(
                "No column is clearly the row's time, so the time of its last change is used."
            )
        return
    names = [field.name for field in roles.time_fields(fields)]
    if time := roles.find_time(fields):
        others = [name for name in names if name != time.name]
        choice = f"chosen over {first_few(others)}" if others else "the only time field"
        block.set("time", time.name, f"{choice}; UTC unless it names a zone")
    elif origins.is_live:
        doubt = "No field is clearly the event's time, so the Kafka record's time is used."
        block.comment(doubt + (f" `time` could be {first_few(names)}." if names else ""))


def _fields_in(block: YamlBlock) -> set[str]:
    """Return the fields to which a stream's block gives a role."""
    settings: list[Any] = [block.settings.get(key) for key in ROLES]
    return {
        setting["field"] if isinstance(setting, dict) else setting
        for setting in settings
        if setting
    }


def _parsed(name: str, model: YamlBlock) -> Model:
    return parse_config({"models": {name: model.plain()}}).choose(None)[1]


def _whole(origins: SampledInput, name: str, model: YamlBlock) -> YamlBlock:
    """Return the config around one model's block."""
    config, models = origins.settings, YamlBlock()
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
