"""Checks the arguments of the Python functions against their annotations."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from datetime import timedelta
from difflib import get_close_matches
from functools import wraps
from numbers import Integral, Real
from os import PathLike
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np
import pandas as pd

from monitor.config.model import Model
from monitor.errors import ConfigError

P = ParamSpec("P")
R = TypeVar("R")
DESCRIPTIONS: dict[object, str] = {
    str: "a name or other text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    timedelta: "a timedelta",
    PathLike: "a path",
    Sequence: "a list of texts",
    Mapping: "a dict",
}
ALSO_TAKES: dict[object, type | tuple[type, ...]] = {
    int: Integral,
    float: Real,
    bool: (bool, np.bool_),
}
READ_LATER = ("predictions", "outcomes", "people", "since", "until", "as_of")
"""Many libraries' tables and times will do, so these are checked by reading them."""
SETTING_ADVICE = " It is a setting of a model, so give it in the config, which may be a dict."


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Return the function so that a wrong argument raises a `ConfigError` that names it."""
    signature = inspect.signature(function)
    hints: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        is_rest = parameter.kind is parameter.VAR_KEYWORD
        annotation = parameter.annotation
        hints |= get_args(annotation)[0].__annotations__ if is_rest else {name: annotation}

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in sorted(kwargs.keys() - hints.keys()):
            advice = "".join(
                f" Did you mean `{match}`?" for match in get_close_matches(name, hints, 1)
            )
            if {name, f"{name}s"} & {field.alias or n for n, field in Model.model_fields.items()}:
                advice = SETTING_ADVICE
            raise ConfigError(f"{function.__name__} has no argument {name!r}.{advice}")
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ConfigError(f"{function.__name__}: {error}.") from None
        given: dict[str, Any] = dict(zip(hints, args, strict=False)) | kwargs
        for name in given.keys() - READ_LATER:
            parameter = signature.parameters.get(name)
            if given[name] is None and (not parameter or parameter.default is not parameter.empty):
                del given[name]  # As if it were left out.
            else:
                given[name] = _checked(name, given[name], hints[name])
        return function(**given)  # type: ignore[call-arg]

    return call


def _checked(name: str, value: object, hint: Any) -> object:
    """Return the value as a plain Python one, or raise if it does not fit its annotation."""
    if isinstance(value, pd.Index | Set | Iterator) or (
        isinstance(value, np.ndarray) and value.ndim
    ):
        value = list(value)
    if _fits(value, hint):
        return value.item() if isinstance(value, np.generic) else value
    shown = repr(value) if isinstance(value, str | Real | None) else f"a {type(value).__name__}"
    if isinstance(value, list | tuple | dict):
        shown += " with an item of another kind"
    raise ConfigError(f"`{name}` is {shown}. Give {' or '.join(_described(hint))}.")


def _fits(value: object, hint: Any) -> bool:
    """Whether a value is of the annotated type."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is Literal:
        return isinstance(value, str) and value in parts
    if kind is Sequence:
        return isinstance(value, list | tuple) and all(_fits(item, parts[0]) for item in value)
    if kind is Mapping:
        return isinstance(value, Mapping) and all(_fits(item, parts[1]) for item in value.values())
    if isinstance(value, bool) and kind in (int, float):
        return False
    return kind is Any or isinstance(value, ALSO_TAKES.get(kind, kind))


def _described(hint: Any) -> list[str]:
    """Return the words for each kind of value that an annotation allows."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return [text for part in parts if part is not NoneType for text in _described(part)]
    if kind is Literal:
        return [*map(repr, parts)]
    return [DESCRIPTIONS[kind]] if kind in DESCRIPTIONS else []
