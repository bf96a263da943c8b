"""YAML files to a `Config`, or to a message that names the key, the cause and the fix."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from hashlib import sha256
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


class ConfigText:
    """A config as it is on disk at one moment: a file, or every YAML file of a directory."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_directory = path, path.is_dir()
        try:
            # Hidden files are editors' copies, and the folders behind a ConfigMap's links.
            found = sorted(filter(_is_yaml, path.iterdir())) if self._is_directory else [path]
            self.files = {file: file.read_bytes() for file in found}
        except OSError as error:
            raise ConfigError(
                f"Cannot read the config {error.filename}: {error.strerror}."
            ) from None

    @property
    def hash(self) -> str:
        return sha256(b"".join(self.files.values())).hexdigest()[:12]

    def parse(
        self, ignore: tuple[str, ...] = (), environment: Mapping[str, str] = os.environ
    ) -> Config:
        settings, origins = self.merged()
        try:
            return parse_config({k: v for k, v in settings.items() if k not in ignore}, environment)
        except ConfigError as error:
            lines = (_with_origin(line, origins) for line in str(error).splitlines())
            raise ConfigError("\n".join(lines)) from None

    def merged(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The settings and, for a directory, what each key is called in its own file."""
        if not self._is_directory:
            return _settings_in(self.path, self.files[self.path]), {}
        settings: dict[str, Any] = {}
        origins: dict[str, str] = {}
        for file, text in self.files.items():
            for key, value in _settings_in(file, text, may_be_empty=True).items():
                _merge(settings, origins, file.name, key, value)
        if not settings:
            raise ConfigError(f"{self.path} holds no .yaml or .yml file with settings.")
        return settings, origins


def _is_yaml(file: Path) -> bool:
    return file.suffix in (".yaml", ".yml") and not file.name.startswith(".")


def _merge(
    settings: dict[str, Any], origins: dict[str, str], file: str, key: str, value: Any
) -> None:
    def claim(path: str) -> None:
        if first := origins.get(path):
            raise ConfigError(f"{first}: This is in {file} too. Keep it in one file.")
        origins[path] = f"{file}: {path}"

    if key == "models" and isinstance(value, dict):
        for name, model in value.items():
            claim(f"models.{name}")
            settings.setdefault(key, {})[name] = model
    elif key == "notify" and isinstance(value, list):
        for own_place, receiver in enumerate(value):
            origins[f"notify.{len(settings.setdefault(key, []))}"] = f"{file}: notify.{own_place}"
            settings[key].append(receiver)
    elif key in ("models", "notify"):
        raise ConfigError(
            f"{file}: {key}: {MESSAGES['tuple_type' if key == 'notify' else 'dict_type']}"
        )
    elif key not in settings or settings[key] != value:
        claim(key)
        settings[key] = value


def _with_origin(line: str, origins: Mapping[str, str]) -> str:
    within = [path for path in origins if line.startswith((f"{path}.", f"{path}:"))]
    path = max(within, key=len, default="")
    return origins.get(path, "") + line.removeprefix(path)


def load_config(
    path: Path, *, ignore: tuple[str, ...] = (), environment: Mapping[str, str] = os.environ
) -> Config:
    """Read a config. A command ignores keys it has no use for, so their secrets can be unset."""
    return ConfigText(path).parse(ignore, environment)


def read_settings(path: Path) -> dict[str, Any]:
    return ConfigText(path).merged()[0]


def _settings_in(path: Path, text: bytes, *, may_be_empty: bool = False) -> dict[str, Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _AsTyped
    try:
        settings = yaml.load(text)
    except MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        problem = "a key appears twice" if isinstance(error, DuplicateKeyError) else error.problem
        raise ConfigError(
            f"{path}, line {error.problem_mark.line + 1}: This is not valid YAML: {problem}. "
            'Indent with spaces, and quote values such as "${NAME}" and ">=60".'
        ) from None
    except YAMLError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if settings is None and may_be_empty:
        return {}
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
