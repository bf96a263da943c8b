"""When the config is read again, and what it must pass before anything is changed for it."""

import time
from collections.abc import Collection
from pathlib import Path
from threading import Event

from monitor.agent.inbox import Inbox
from monitor.config.load import ConfigText
from monitor.config.root import Config, Web
from monitor.errors import ConfigError, FairmonError
from monitor.events.decode import Decoder
from monitor.events.registry import Registry
from monitor.flink.contract import check_flink_models
from monitor.sources.kafka.options import client_settings

MAX_FAULTS = 3
RETRY_SECONDS = 30
"""What a refused config lacked, such as a secret's file, may come without a change to it."""


class ConfigFiles:
    """Watches the config's files by their contents, since a ConfigMap only swaps a link."""

    def __init__(self, path: Path, hangup: Event) -> None:
        self.path, self._hangup = path, hangup
        self.hash = ""
        """The hash of the last files that `load` could parse."""
        self._tried: object = None
        self._seen: object = None
        self._tried_at = 0.0
        self._contents: Collection[bytes] = ()

    def load(self) -> Config:
        self._tried, self._tried_at = self._seen, time.monotonic()
        text = ConfigText(self.path)
        self._tried = self._seen = text.files
        self._contents = text.files.values()
        config, self.hash = text.parse(), text.hash
        return config

    def reload(self, running: Config) -> Config:
        """Load the config again, and raise unless it can take the place of the running one."""
        config = self.load()
        check_runnable(config)
        _check_no_restart_needed(running, config)
        _check_logins_are_whole(running.web, config.web, self._contents)
        Inbox.make_folders(config)
        return config

    def due(self, *, refused: bool) -> bool:
        """Return whether to reload: after SIGHUP, or once the same change has been seen twice.

        A change that is seen only once may be a file that is half written.
        """
        before = self._seen
        try:
            self._seen = ConfigText(self.path).files
        except ConfigError as error:
            self._seen = str(error)
        if self._hangup.is_set():
            self._hangup.clear()
            return True
        retry = refused and time.monotonic() > self._tried_at + RETRY_SECONDS
        return self._seen == before and (retry or self._seen != self._tried)


def check_runnable(config: Config) -> None:
    """Raise what would otherwise show only once the agent's parts are being built."""
    check_flink_models(config)
    config.require_streams()
    if config.kafka:
        client_settings(config.kafka)
    registry = Registry(config.schema_registry) if config.schema_registry else None
    for model in config.models.values():
        for stream in model.streams:
            Decoder(model, stream, registry=registry)


def _check_no_restart_needed(running: Config, new: Config) -> None:
    fixed = ("state_dir", "listen", "ledger_memory_mb")
    changed = [key for key in fixed if getattr(running, key) != getattr(new, key)]
    if bool(running.web.cert_file) != bool(new.web.cert_file):
        changed.append("web.cert_file")
    if changed:
        raise ConfigError(
            "\n".join(
                f"{key}: This change needs a restart. Restart, or undo it." for key in changed
            )
        )


def _check_logins_are_whole(running: Web, new: Web, files: Collection[bytes]) -> None:
    """Refuse what a file that is cut off leaves of the logins: none, or the start of a secret."""
    if running.secrets and not new.secrets:
        raise ConfigError(
            "web: No login is left, which would open the routes. Put the logins back, or restart "
            "to run without them."
        )
    before, after = (
        web.secrets | {token.get_secret_value() for token in web.post_tokens}
        for web in (running, new)
    )
    for secret in after - before:
        ends_a_file = any(file.rstrip(b" \t").endswith(secret.encode()) for file in files)
        if ends_a_file or any(old.startswith(secret) for old in before):
            raise ConfigError(
                "web: A new password or token looks cut off, since it is the last text of a config "
                "file or the start of an old secret. End the file with a line break, or choose "
                "another secret."
            )


def in_brief(error: Exception) -> str:
    """Return an error in words for an alert. Only our own errors are known to quote no secret."""
    if not isinstance(error, FairmonError):
        return f"Reading it fails with {type(error).__name__}."
    faults = str(error).splitlines()
    more = ["The log has the rest."] if faults[MAX_FAULTS:] else []
    return " ".join(faults[:MAX_FAULTS] + more)
