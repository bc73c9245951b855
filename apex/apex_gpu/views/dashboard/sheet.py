"""A table of plain text that fits itself to a width."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from apex_gpu.support.text import printable

GAP = 2
LEAST_NAME_WIDTH = 7


class Column(NamedTuple):
    heading: str
    width: int = 0  # at least, so that changing figures do not move the columns
    is_text: bool = False
    spare: int = 0  # where there is no room, the highest go first; 0 always stays


@dataclass(frozen=True)
class Sheet:
    """The last column is a name, which takes whatever room is left."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]

    def fitted(self, width: int) -> list[list[str]]:
        """The headings and then the rows, each cell padded and printable."""
        table = [[column.heading for column in self.columns]]
        table += [[printable(cell) for cell in row] for row in self.rows]
        widths = {
            index: max(column.width, *(cell_len(row[index]) for row in table))
            for index, column in enumerate(self.columns[:-1])
        }

        def room_left() -> int:
            return width - sum(each + GAP for each in widths.values())

        def is_empty(index: int) -> bool:
            return not any(row[index] for row in table[1:])

        spare = [index for index in widths if self.columns[index].spare]
        for index in sorted(
            spare, key=lambda each: (not is_empty(each), -self.columns[each].spare)
        ):
            if is_empty(index) or room_left() < LEAST_NAME_WIDTH:
                del widths[index]
        widths[len(self.columns) - 1] = max(room_left(), LEAST_NAME_WIDTH)
        return [
            [_padded(row[index], each, self.columns[index]) for index, each in widths.items()]
            for row in table
        ]

    def lines(self, width: int) -> list[str]:
        return [(" " * GAP).join(row).rstrip() for row in self.fitted(width)]


def _padded(text: str, width: int, column: Column) -> str:
    if cell_len(text) > width:
        return f"{set_cell_size(text, width - 1)}…"
    padding = " " * (width - cell_len(text))
    return text + padding if column.is_text else padding + text
