"""Reads a table of time and energy against a GPU setting."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from apex_gpu.errors import ApexError
from apex_gpu.support.text import clipped

NAMES, NUMBERS = ("set", "gpu", "workload"), ("setting", "time_s", "energy_j")
COLUMNS = (*NAMES, *NUMBERS)
SEPARATORS = ",;\t"
MOST_BYTES = 2**20
# A point this far from its curve's top is in another unit, or has lost a decimal mark.
WIDEST_RATIO = 50

Points = dict[float, tuple[float, float]]


@dataclass(frozen=True)
class Curve:
    gpu: str
    points: Points  # by setting: time and energy, as ratios to those of the highest

    def best_saving(self, budget: float) -> float:
        """That of the best fixed setting within the budget."""
        return max(1 - energy for time, energy in self.points.values() if time <= 1 + budget)


def read_curves(path: Path) -> list[Curve]:
    try:
        tables: dict[tuple[str, ...], Points] = {}
        for line, row in _rows(_text(path)):
            setting, time, energy = (_number(row[name], name, line) for name in NUMBERS)
            points = tables.setdefault(tuple(row[name] for name in NAMES), {})
            if setting in points:
                raise ValueError(f"line {line} repeats the setting {setting:g} of its curve")
            points[setting] = time, energy
        if not tables:
            raise ValueError("there are no rows under the header")
        return [_curve(key, points) for key, points in sorted(tables.items())]
    except UnicodeDecodeError:
        raise ApexError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise ApexError(f"{path}: {error}") from None


def _text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError("larger than the limit of 1 MiB")
    return content.decode("utf-8-sig")


def _table(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The header is the first row that names every column, whatever stands above it."""
    missing = list(COLUMNS)
    for separator in SEPARATORS:
        table = _table(text, separator)
        for _, cells in table:
            header = [cell.lower() for cell in cells]
            missing = min(missing, [name for name in COLUMNS if name not in header], key=len)
            if not missing:
                return _named(table, header)
    raise ValueError(f"no header row has the columns {', '.join(missing)}")


def _named(
    table: Iterator[tuple[int, list[str]]], header: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    if repeated := [name for name in COLUMNS if header.count(name) > 1]:
        raise ValueError(f"the header has two columns named {repeated[0]}")
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in table:
        if any(cells[width:]):
            raise ValueError(f"line {line} has more cells than the header")
        row = dict(zip(header, cells, strict=False))
        if empty := [name for name in COLUMNS if not row.get(name)]:
            raise ValueError(f"line {line} has no {empty[0]}")
        yield line, row


def _number(cell: str, column: str, line: int) -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ValueError(
            f"line {line}: {column} is {clipped(cell, 40)!r}; "
            "write a positive number such as 1234.5, with no comma or unit"
        )
    return value


def _curve(key: tuple[str, ...], points: Points) -> Curve:
    name = " ".join(key)
    if len(points) < 2:
        raise ValueError(f"the curve {name} has only one setting")
    top_time, top_energy = points[max(points)]
    ratios = {at: (time / top_time, energy / top_energy) for at, (time, energy) in points.items()}
    for setting, pair in ratios.items():
        if max(pair) > WIDEST_RATIO or min(pair) < 1 / WIDEST_RATIO:
            raise ValueError(
                f"in the curve {name}, setting {setting:g} is over {WIDEST_RATIO} times away "
                "from the highest; check its units and decimal marks"
            )
    return Curve(key[NAMES.index("gpu")], ratios)
