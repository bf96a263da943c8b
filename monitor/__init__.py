"""fairmon: exact fairness counts for live models."""

from importlib import import_module
from typing import TYPE_CHECKING

from monitor.errors import FairmonError

if TYPE_CHECKING:
    from monitor.api import audit, explain, history, replay, whatif

__all__ = ["FairmonError", "audit", "explain", "history", "replay", "whatif"]


def __getattr__(name: str) -> object:
    # On first use, so that the agent and `fairmon --help` do not pay for pandas.
    if name in __all__:
        return getattr(import_module("monitor.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
