"""fairmon: exact fairness counts for live models."""

from typing import TYPE_CHECKING

from monitor.errors import FairmonError

if TYPE_CHECKING:
    from monitor.offline.api import audit

__all__ = ["FairmonError", "audit"]


def __getattr__(name: str) -> object:
    # On first use, so that the agent and `fairmon --help` do not pay for pandas.
    if name == "audit":
        from monitor.offline.api import audit

        return audit
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
