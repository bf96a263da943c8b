"""Write the dashboards' JSON: `python -m dashboards.generate`, from the repository's root."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.agent import agent
from dashboards.fleet import fleet
from dashboards.model import annotations, model


def files():
    for make in (fleet, model, agent):
        board = make().build()
        for number, panel in enumerate(board.panels, start=1):
            panel.id_val = number
        if make is model:  # The builders do not know a Prometheus annotation's fields.
            board.annotations = {"list": annotations()}
        text = JSONEncoder(sort_keys=True, indent=1).encode(board)
        yield Path(__file__).with_name(f"{make.__name__}.json"), f"{text}\n"


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text)
