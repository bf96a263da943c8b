"""Turns a command's options into the dataset that it reads, with or without a config."""

from collections.abc import Callable, Sequence
from pathlib import Path

from monitor.config.flags import (
    Exists,
    read_amount,
    read_attribute,
    read_levels,
    read_score,
)
from monitor.config.load import AGENT_KEYS, KAFKA_KEYS, load_config, parse_config
from monitor.config.model import Model
from monitor.config.root import Config
from monitor.config.values import normalise
from monitor.errors import ConfigError
from monitor.offline.dataset import Dataset, Table
from monitor.offline.first_look import Preview, first_look
from monitor.offline.overrides import (
    file_settings,
    given_settings,
    group_settings,
    prediction_settings,
)
from monitor.offline.selection import Selection
from monitor.sources.folders.listing import Pattern


def open_dataset(
    selection: Selection,
    config_file: Path | Config | None,
    *,
    decision: str | None = None,
    outcome: str | None = None,
    attributes: Sequence[str] | None = None,
    score: str | None = None,
    scores_suffice: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> Dataset:
    """Return the dataset that a command's options describe.

    The model comes from the config, or else from `decision`, `outcome`, `attributes` and `score`,
    of which only `score` may stand beside a config.
    `scores_suffice` allows a model whose score decides nothing.
    """
    file, model, output, files = (
        selection.file,
        selection.model,
        selection.output,
        file_settings(selection),
    )
    given = (file, config_file, selection.outcomes, selection.people)
    inputs = [path.resolve() for path in given if isinstance(path, Path)]
    if output and output.resolve() in inputs:
        raise ConfigError(f"-o would overwrite {output}, which is being read. Name another file.")
    if decision and selection.levels:
        raise ConfigError("--levels takes the place of --decision. Leave one of them out.")
    if config_file:
        if decision or outcome or attributes:
            raise ConfigError("--decision, --outcome and --attribute replace -c. Use one way.")
        ignore = AGENT_KEYS + (() if file is None else KAFKA_KEYS)
        config = (
            load_config(config_file, ignore=ignore, scores_suffice=scores_suffice)
            if isinstance(config_file, Path)
            else config_file
        )
    elif (
        file is not None
        and (decision or selection.levels or selection.amount or score)
        and attributes
    ):
        name = model or (file.stem if isinstance(file, Path) else "model")
        config = first_look(
            file,
            name,
            decision,
            outcome,
            attributes,
            files,
            selection.amount,
            score,
            outcomes_file=selection.outcomes,
            levels=selection.levels,
            scores_suffice=scores_suffice,
        )
    else:
        raise ConfigError(
            "Give a config with -c, or for a first look a file and its columns: "
            "FILE --decision verdict=approve --attribute sex"
        )
    name, settings = config.choose(model)
    if output and file is None:
        _refuse_output_among_events(output, settings)
    if selection.count:
        settings = _with_count(settings, selection.count)
    config = config.but(models={name: settings})
    if score and config_file:
        config = _with_score(config, name, score)
    if files:
        config = _checked_again(config, files=dict(config.files) | files)
    if selection.segments:
        config = _with_segments(config, name, selection.segments, file)
    config = _with_overrides(config, name, selection)
    if selection.cut is not None:
        whole = config.models[name]
        config = config.but(models={name: whole.at_cut(chosen_cut(whole, selection.cut))})
    return Dataset(
        config,
        name,
        file,
        selection.outcomes,
        selection.people,
        selection.since,
        selection.until,
        progress,
    )


def chosen_cut(model: Model, given: str) -> str:
    """Return the model's name for the cut that --cut gives, or raise if it has no such cut."""
    if not model.cuts:
        raise ConfigError("--cut is for a model with three or more `levels`, or several cutoffs.")
    if not (cut := model.cut_named(given)):
        raise ConfigError(f"--cut names no cut. Choose among {', '.join(model.cuts)}.")
    return cut


def require_one_cut(model: Model, command: str) -> None:
    """Raise if a command that compares two sides is given a model with several cuts."""
    if model.cuts:
        raise ConfigError(
            f"{command} looks at one cut at a time. Choose it with --cut: {', '.join(model.cuts)}."
        )


def _refuse_output_among_events(output: Path, model: Model) -> None:
    for stream in model.streams.values():
        if stream.path and Pattern(stream.path).follows(output):
            raise ConfigError(f"-o would write among the events of {stream.path}. Write elsewhere.")


def _with_count(model: Model, count: str) -> Model:
    """Return the model with --count, which is a field, or 1 if each row is one decision."""
    if model.predictions.subject and count != "1":
        raise ConfigError(
            "A row with a --count stands for several people, so it cannot have a `subject`. "
            "Remove one of them."
        )
    return model.but(predictions=model.predictions.but(count=1 if count == "1" else count))


def _with_score(config: Config, name: str, given: str) -> Config:
    """Return the config with the score of --score. A score that it has already must be the same."""
    predictions, score = config.models[name].predictions, read_score(given)
    if not (known := predictions.score):
        return _revised(config, name, predictions=given_settings(predictions) | {"score": score})
    is_same_field = normalise(known.field) == normalise(score["field"])
    if not is_same_field or known.favourable != score["favourable"]:
        raise ConfigError(
            f"The config names the score already, as {known.field}={known.favourable}. "
            "Leave out --score."
        )
    return config


def _exists(config: Config, model: Model, file: "Table | None") -> Exists:
    """Return a function that says whether the file has a field. Topics are not looked into."""
    named = model.predictions.fields
    return Preview(file, config.files, named).has if file is not None else lambda _: False


def _with_segments(config: Config, name: str, given: Sequence[str], file: "Table | None") -> Config:
    """Return the config with the segments of --segment, such as `product` or `income=20000`."""
    model = config.models[name]
    exists = _exists(config, model, file)
    fields = dict(read_attribute(flag, exists, "--segment") for flag in given)
    added = {field: {"field": field, "bins": bins} for field, bins in fields.items()}
    return _revised(config, name, segments=added | model.segments)


def _with_overrides(config: Config, name: str, selection: Selection) -> Config:
    """Return the config with the flags that stand for settings laid over the model's."""
    model, file = config.models[name], selection.file

    def labels(field: str) -> set[str]:
        if file is None:
            return set()
        return Preview(file, config.files, model.predictions.fields).labels(field)

    settings = group_settings(selection, model, labels)
    predictions = prediction_settings(selection, model, labels)
    predictions |= {"amount": read_amount(selection.amount)} if selection.amount else {}
    if selection.levels:
        predictions["decision"] = read_levels(
            selection.levels, _exists(config, model, file), labels
        )
    if predictions:
        settings["predictions"] = given_settings(model.predictions) | predictions
    return _revised(config, name, **settings) if settings else config


def _revised(config: Config, name: str, **settings: object) -> Config:
    """Return the config with these settings of the model, checked like any others."""
    return _checked_again(config, models={name: given_settings(config.models[name]) | settings})


def _checked_again(config: Config, **settings: object) -> Config:
    """Return the config with other top-level settings, checked like any others."""
    # No flag takes a decision away, so a score without one was allowed when it was first read.
    return parse_config(dict(config) | settings, scores_suffice=True)
