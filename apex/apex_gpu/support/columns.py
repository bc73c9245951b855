"""Plain-text tables that read the same in a terminal and in a log."""

from collections.abc import Sequence


def columns(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligns the first column left and the others right, and leaves out empty ones."""
    if not rows:
        return []
    (_, *labels), *others = zip(heading, *rows, strict=True)
    aligned = [[text.ljust(max(map(len, [heading[0], *labels]))) for text in (heading[0], *labels)]]
    for column in (column for column in others if any(column[1:])):
        aligned.append([text.rjust(max(map(len, column))) for text in column])
    return [f"  {'  '.join(cells)}".rstrip() for cells in zip(*aligned, strict=True)]
