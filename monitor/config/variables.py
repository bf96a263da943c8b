"""Values that the config takes from outside itself: `${NAME}` and `${file:PATH}`."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import SecretStr, WrapValidator

from monitor.errors import ConfigError

VARIABLE = re.compile(r"\$\{(\w+|file:[^}]+)\}")


class FromFile(str):
    """A text that can be read again, since a secret's file is replaced when it is rotated."""

    read: Callable[[], str]


def current(value: Any) -> Any:
    """As its file has it now. While that is being replaced, as it was first read."""
    if isinstance(value, FromFile):
        with suppress(ConfigError):
            return value.read()
    return value


Rotating = Annotated[
    SecretStr,
    WrapValidator(
        lambda given, check: SecretStr(given) if type(given) is FromFile else check(given)
    ),
]
"""A secret whose value may be given to `current`."""


def with_variables(
    value: Any, environment: Mapping[str, str] = os.environ, path: tuple[object, ...] = ()
) -> Any:
    """With each variable in its texts replaced."""
    if isinstance(value, Mapping):
        return {key: with_variables(item, environment, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [
            with_variables(item, environment, (*path, index)) for index, item in enumerate(value)
        ]
    if not isinstance(value, str):
        return value

    def read() -> str:
        key = ".".join(map(str, path))
        return VARIABLE.sub(lambda match: _look_up(match[1], environment, key), value)

    if "${file:" not in value:
        return read()
    text = FromFile(read())
    text.read = read
    return text


def _look_up(name: str, environment: Mapping[str, str], key: str) -> str:
    with suppress(KeyError):
        return environment[name]
    if (file := name.removeprefix("file:")) == name:
        raise ConfigError(f"{key}: The environment variable {name} is not set. Set it.")
    try:
        # Most ways of writing a file end it with a line break, which is no part of the secret.
        text = Path(file).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise ConfigError(f"{key}: Cannot read {file}: {error.strerror}.") from None
    except ValueError:
        raise ConfigError(f"{key}: {file} is not UTF-8 text. Save it as UTF-8.") from None
    if not text:
        raise ConfigError(f"{key}: {file} is empty. Put the value in it.")
    return text
