"""The dashboard's widgets. Each hands Textual `Text`, since it reads a `str` as markup."""

import math
from collections.abc import Callable, Iterable, Sequence

from rich.text import Text
from textual.widget import Widget
from textual.widgets import DataTable, Static

from apex_gpu.support.text import printable
from apex_gpu.views.dashboard.content import shown
from apex_gpu.views.dashboard.sheet import GAP, Sheet

BLOCKS = " ▁▂▃▄▅▆▇█"


class Lines(Static):
    """Takes no room while it has nothing to say."""

    def show(self, lines: Iterable[str]) -> None:
        texts = [Text(printable(line)) for line in lines]
        self.display = bool(texts)
        self.update(Text("\n").join(texts))


class SheetTable(DataTable[Text]):
    def show(self, sheet: Sheet, cursor_row: int | None = None) -> None:
        """Keeps the user's place in the table."""
        # Cells are padded on both sides, and a scroll bar may take one column.
        headings, *rows = sheet.fitted(self.app.size.width - GAP - 1)
        row, offset = self.cursor_row if cursor_row is None else cursor_row, self.scroll_y
        with self.prevent(DataTable.RowHighlighted):
            self.clear(columns=True)
            self.add_columns(*map(Text, headings))
            self.add_rows([Text(cell) for cell in cells] for cells in rows)
            self.move_cursor(row=row, scroll=False)
        self.scroll_y = self.scroll_target_y = offset
        self.display = bool(rows)


class Plot(Widget):
    """Bars that rise from zero, one for each update, so that steady work looks steady."""

    COMPONENT_CLASSES = {"plot--bars"}  # noqa: RUF012

    def __init__(self, title: str, style: Callable[[float], str], top: float = 0) -> None:
        super().__init__()
        self._title, self._style, self._top = title, style, top
        self._values: Sequence[float | None] = [None]

    def show(self, values: Sequence[float | None]) -> None:
        self._values = values
        self.refresh()

    def render(self) -> Text:
        width, height = self.size
        values = [value or 0 for value in self._values[-width:]]
        top = max(self._top, *values)
        title = Text.assemble(f"{self._title} ", (shown(self._values[-1], self._style), "bold"))
        if top and len(title) + len(scale := f"top {self._style(top)}") + GAP <= width:
            title.append(scale.rjust(width - len(title)), "dim")
        title.truncate(width)
        style = self.get_component_rich_style("plot--bars")
        rows = (Text(row.rjust(width), style) for row in bars(values, top, height - 1))
        return Text("\n").join([title, *rows])


def bars(values: Sequence[float], top: float, height: int) -> list[str]:
    """The rows from the top down. Any value over zero shows."""
    steps = len(BLOCKS) - 1
    levels = [math.ceil(value / top * height * steps) if top else 0 for value in values]
    return [
        "".join(BLOCKS[min(max(level - row * steps, 0), steps)] for level in levels)
        for row in reversed(range(height))
    ]
