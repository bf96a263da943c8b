"""Text and tables for a terminal, in which users' text is never markup or an escape."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from monitor.present.standing import Level
from monitor.present.words import LEVELS
from monitor.wording import printable

WIDEST = 100
STYLES = {
    "critical": "bold red",
    "warning": "bold yellow",
    "breach": "bold red",
    "suspect": "yellow",
    "unknown": "magenta",
    "ok": "green",
}


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def badge(level: Level) -> Text:
    return Text(LEVELS[level], STYLES[level])


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """The first column holds names and folds to fit; the others hold figures."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    grid.add_column(text(headers[0]), overflow="fold")
    for header in headers[1:]:
        grid.add_column(text(header), justify="right", no_wrap=True)
    for cells in rows:
        grid.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in cells))
    return grid


def hanging(items: Iterable[tuple[Text, Text]]) -> Table:
    """Paragraphs, each beside its mark."""
    grid = Table.grid(padding=(0, 2, 0, 0))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for mark, paragraph in items:
        grid.add_row(mark, paragraph)
    return grid


def to_text(parts: Iterable[RenderableType], *, plain: bool) -> str:
    """Laid out for standard output, or without colour at full width where it is `plain`."""
    console = Console(color_system=None if plain else "auto", markup=False, highlight=False)
    console.width = min(console.width, WIDEST) if console.is_terminal and not plain else WIDEST
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
