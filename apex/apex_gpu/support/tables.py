"""Plain-text tables that read the same in a terminal and in a log."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

UNLIMITED_WIDTH = 10_000


def table_lines(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligns the first column left and the others right, and leaves out empty ones."""
    shown = [0, *(index for index in range(1, len(heading)) if any(row[index] for row in rows))]
    table = Table(box=None, padding=(0, 0, 0, 2))
    for index in shown:
        table.add_column(Text(heading[index]), justify="right" if index else "left")
    for row in rows:
        table.add_row(*(Text(row[index]) for index in shown))
    lines = Console(width=UNLIMITED_WIDTH).render_lines(table, pad=False) if rows else []
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
