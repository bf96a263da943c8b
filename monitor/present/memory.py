"""The memory that an agent needs for one model, and the limit past which it refuses the model.

The config alone does not tell, since the events bring the groups, versions and segment values.
So `check` asks of a sample's counts, and the agent of each evaluation's, before it judges them.
"""

from monitor.config.model import Model
from monitor.counts import Counts
from monitor.errors import ModelTooLarge
from monitor.present.gauges.by_group import most_series

BASE_BYTES = 300e6
"""What an agent takes with a small model, while it counts and serves."""
BYTES_PER_CELL = 6_500
"""What one group takes in one slice and window: its comparisons, its rows and its history."""
BYTES_PER_SERIES = 400
MAX_BYTES = 1e9
"""The memory limit in the Kubernetes manifests is just above this."""
MAX_CELLS_OF_A_HISTORY = 200_000
"""The most groups, times slices and periods, in a history that the agent serves: about 250 MB."""


def memory_bytes(model: Model, counts: Counts) -> float:
    """Return about the most memory that an agent with only this model takes."""
    windows = max(len(model.windows), len(counts.windows))
    cells = windows * counts.cells_per_window
    return BASE_BYTES + BYTES_PER_CELL * cells + BYTES_PER_SERIES * most_series(model, counts)


def refuse_if_too_large(model: Model, counts: Counts) -> None:
    """Raise `ModelTooLarge` if the model would need more than `MAX_BYTES`."""
    if (needed := memory_bytes(model, counts)) <= MAX_BYTES:
        return
    slices = counts.at_cut(None).slices
    values = sum(part.value is not None for part in slices)
    sizes = [f"{counts.group_count:,} groups", f"{len(model.windows)} windows"]
    sizes += [f"{len(counts.versions) - 1} versions"] * (len(counts.versions) > 2)
    sizes += [f"{values:,} segment values"] * bool(values)
    exports = any(segment.export for segment in model.segments.values())
    raise ModelTooLarge(
        f"With {', '.join(sizes[:-1])} and {sizes[-1]}, it would need about {needed / 1e9:.2f} GB "
        f"of memory, and the agent refuses a model past {MAX_BYTES / 1e9:g} GB. Give it fewer "
        f"`windows`, `intersections` or `segments`{', remove `export`' * exports}, or join "
        "values with `merge` or `bins`."
    )
