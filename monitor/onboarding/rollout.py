"""What `check` can say without events: of the settings, the receivers and the stored state."""

import os
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from monitor.agent.reload import check_runnable
from monitor.config.load import ConfigText
from monitor.config.root import Config
from monitor.config.variables import VARIABLE
from monitor.errors import StateError
from monitor.ledger.config_change import plan, stored_schemas
from monitor.onboarding.check import Diagnosis, Diagnostic, fault, note, warning
from monitor.sources.kafka.options import FILES
from monitor.store import history, limits, sqlite

URL, ADDRESS = "https://unset.invalid", "unset.invalid:9092"
STAND_INS = {
    **dict.fromkeys(("alertmanager", "slack", "webhook", "url", "token_url", "proxy_url"), URL),
    **dict.fromkeys(("page_url", "dashboard_url", "runbook_url"), URL),
    **dict.fromkeys(("bootstrap_servers", "listen"), ADDRESS),
    "pagerduty": "0" * 32,
}
"""What stands in for a variable that is not set, by the key of its setting."""
SECRETS = {
    *("password", "username", "client_id", "client_secret", "users", "tokens", "ssl_password"),
    *("sasl_plain_username", "sasl_plain_password", "cert_file", "key_file", "ca_file", *FILES),
    *("state_dir", "dir", "group", "post_tokens"),
}
"""The other keys where any text will do. A variable elsewhere changes what is counted."""


def lint(path: Path) -> Config:
    """Return the config, checked as far as it can be without its secrets and certificates."""
    text = ConfigText(path)
    stand_ins = dict(_stand_ins(text.merged()[0]))
    config = text.parse(environment=stand_ins | dict(os.environ))
    if kafka := config.kafka:
        options = {key: value for key, value in kafka.options.items() if key not in FILES}
        registry = config.schema_registry and config.schema_registry.but(ca_file=None)
        oauth = kafka.oauth and kafka.oauth.but(ca_file=None)
        kafka = kafka.but(options=options, oauth=oauth)
        check_runnable(config.but(kafka=kafka, schema_registry=registry))
    elif config.follows_paths:
        check_runnable(config.but(schema_registry=None))
    return config


def _stand_ins(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each variable that does not change what is counted, with a stand-in for it."""
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _stand_ins(item, key if key == "users" else inner)
    elif isinstance(value, list):
        for item in value:
            yield from _stand_ins(item, key)
    elif isinstance(value, str) and (key in STAND_INS or key in SECRETS):
        for name in VARIABLE.findall(value):
            # A part of a value may be a host, a port or a path, and a digit fits them all.
            is_whole = VARIABLE.fullmatch(value) or value.startswith(f"${{{name}}}/")
            yield name, STAND_INS.get(key, "unset") if is_whole else "1"


def try_rollout(
    config: Config, only: str | None, allowed: bool | Collection[str]
) -> Iterator[Diagnosis]:
    """Yield what the config would do to the receivers and to the stored state."""
    only = only and config.choose(only)[0]
    if diagnostics := list(_unheard(config, only)):
        yield "Receivers", diagnostics
    try:
        stored = stored_schemas(config.state_dir)
        diagnostics = list(_lowered_limits(config, allowed))
    except StateError as error:
        yield "Stored state", [warning(f"The config was not compared with it. {error}")]
        return
    if not stored:
        return
    config_change = plan(stored, config.models, allowed)
    for name in [only] if only else [*config.models, *sorted(stored.keys() - config.models.keys())]:
        losses = config_change.losses.get(name, ())
        if name in config_change.refusals:
            diagnostics += [fault(loss) for loss in losses]
            diagnostics.append(
                note(
                    f"{name} would stop, unless the agent is started with --allow-data-loss-for "
                    f"{name}."
                )
            )
        elif name in config_change.removed:
            diagnostics.append(
                warning(
                    f"models.{name}: It was removed, so FairmonModelRemoved will page. To avoid "
                    f"that, stop the agent and start it once with --allow-data-loss-for {name}."
                )
            )
        else:
            diagnostics += [*map(warning, losses), *map(note, config_change.effects.get(name, ()))]
    yield "Stored state", diagnostics or [note("All history is kept as it is.")]


def _lowered_limits(config: Config, allowed: bool | Collection[str]) -> Iterator[Diagnostic]:
    """Yield what a lowered limit would delete from the history."""
    if not (config.state_dir / history.FILE).exists():
        return
    with sqlite.reading(config.state_dir, history.MIGRATIONS, history.FILE) as db:
        losses = limits.losses(db, config, datetime.now(UTC))
    for setting, loss in losses.items():
        if limits.is_allowed(setting, config, allowed):
            yield warning(loss)
        else:
            yield fault(loss)
            yield note(
                "The config would be refused, unless the agent is started with "
                f"--allow-data-loss-for {setting}."
            )


def _unheard(config: Config, only: str | None) -> Iterator[Diagnostic]:
    """Yield a warning for each receiver that hears nothing, and each model that nobody hears."""
    models = config.models
    for place, entry in enumerate(config.notify):
        if not only and not any(entry.matches(model.labels) for model in models.values()):
            yield warning(f"{entry.kind}-{place}: No model's `labels` fit its `match`.")
    for name in [only] if only else models:
        if config.notify and not any(entry.matches(models[name].labels) for entry in config.notify):
            yield warning(f"No receiver's `match` fits the `labels` of {name}.")
    if config.notify and all(entry.match for entry in config.notify):
        yield warning(
            "Every receiver has a `match`, so none is told about faults of the whole agent."
        )
