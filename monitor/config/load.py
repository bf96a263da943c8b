"""A YAML file to a `Config`, or to a message that names the key, the cause and the fix."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import BeforeValidatorFunctionSchema
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode

from monitor.config.root import Config
from monitor.config.values import Settings
from monitor.config.variables import with_variables
from monitor.errors import ConfigError

MESSAGES = {
    "missing": "This setting is missing. Add it.",
    "model_type": "This must be a block of `key: value` settings.",
    "dict_type": "This must be a block of `key: value` settings.",
    "tuple_type": "This must be a list, such as [a, b].",
    "too_short": "This needs at least {min_length} in it.",
    "string_type": "This must be a word or a name.",
    "literal_error": "This must be {expected}.",
}

S = TypeVar("S", bound=Settings)
AGENT_KEYS = ("state_dir", "listen", "web", "snapshots", "notify", "dashboard_url", "runbook_url")
KAFKA_KEYS = ("kafka", "schema_registry")


class _AsTyped(SafeConstructor):
    """Keeps `007`, `1.10` and `2026-01-01` as text: as numbers and dates they are other values."""

    def number(self, node: ScalarNode) -> object:
        is_int = str(node.tag).endswith("int")
        number = self.construct_yaml_int(node) if is_int else self.construct_yaml_float(node)
        return number if str(number) == node.value else node.value


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """A list that is prepared before it is validated also takes its one item alone."""
        described = super().function_before_schema(schema)
        alone = [each["items"] for each in described.get("anyOf", [described]) if "items" in each]
        return {"anyOf": [described, *alone]} if alone else described


def load_config(
    path: Path, *, ignore: tuple[str, ...] = (), environment: Mapping[str, str] = os.environ
) -> Config:
    """Read a config. A command ignores keys it has no use for, so their secrets can be unset."""
    used = {key: value for key, value in read_settings(path).items() if key not in ignore}
    return parse_config(used, environment)


def read_settings(path: Path) -> dict[str, Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _AsTyped
    try:
        settings = yaml.load(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        problem = "a key appears twice" if isinstance(error, DuplicateKeyError) else error.problem
        raise ConfigError(
            f"{path}, line {error.problem_mark.line + 1}: This is not valid YAML: {problem}. "
            'Indent with spaces, and quote values such as "${NAME}" and ">=60".'
        ) from None
    except YAMLError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} holds no settings. `fairmon init` drafts a config.")
    return settings


def parse_config(
    settings: Mapping[str, Any], environment: Mapping[str, str] = os.environ
) -> Config:
    return validated(Config, settings, environment)


def validated(
    kind: type[S], settings: Mapping[str, Any], environment: Mapping[str, str] = os.environ
) -> S:
    try:
        return kind.model_validate(with_variables(settings, environment))
    except ValidationError as error:
        raise ConfigError(describe(error)) from None


def config_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **schema}


def describe(error: ValidationError) -> str:
    """One line per fault. No value is quoted unless its own validator knows it to be no secret."""
    details = error.errors()
    paths = [_path(detail) for detail in details]
    lines = [
        f"{path}: {_message(detail)}"
        for path, detail in zip(paths, details, strict=True)
        # A list whose only entry is wrong is also too short; that says nothing more.
        if not any(other.startswith(f"{path}.") for other in paths)
    ]
    return "\n".join(dict.fromkeys(lines))


def _path(detail: ErrorDetails) -> str:
    # pydantic adds the member of a union that it tried, such as `tuple[str, ...]`.
    return ".".join(str(key) for key in detail["loc"] if "[" not in str(key))


def _message(detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        known = _known_keys(detail["loc"][:-1])
        if close := get_close_matches(str(detail["loc"][-1]).lower(), known, n=1):
            return f"There is no such setting. Did you mean `{close[0]}`?"
        return f"There is no such setting. Choose among {', '.join(known)}."
    if template := MESSAGES.get(detail["type"]):
        return template.format(**detail.get("ctx", {}))
    return detail["msg"].removeprefix("Value error, ").replace("Input", "This", 1).rstrip(".") + "."


def _known_keys(path: tuple[int | str, ...]) -> list[str]:
    """The settings of the block at `path`, from the config's JSON Schema."""
    schema = Config.model_json_schema()
    block = schema
    for key in path:
        block = (
            block.get("properties", {}).get(key)
            or block.get("items")
            or block["additionalProperties"]
        )
        while "anyOf" in block or "$ref" in block:
            reference = block.get("$ref", "").rpartition("/")[2]
            block = schema["$defs"][reference] if reference else block["anyOf"][0]
    return list(block["properties"])


_AsTyped.add_constructor("tag:yaml.org,2002:int", _AsTyped.number)
_AsTyped.add_constructor("tag:yaml.org,2002:float", _AsTyped.number)
_AsTyped.add_constructor("tag:yaml.org,2002:timestamp", _AsTyped.construct_yaml_str)
