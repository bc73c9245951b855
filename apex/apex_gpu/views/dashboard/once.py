"""The dashboard as plain lines, for a log or a pipe."""

import shutil
from collections.abc import Iterator

from apex_gpu.support.text import printable
from apex_gpu.views.dashboard import content
from apex_gpu.views.dashboard.history import History

TOP_KERNELS = 10
SIZE_WITHOUT_TERMINAL = (160, 24)


def once_lines(history: History) -> Iterator[str]:
    return map(printable, _lines(history, shutil.get_terminal_size(SIZE_WITHOUT_TERMINAL).columns))


def _lines(history: History, width: int) -> Iterator[str]:
    snapshot = history.latest
    yield content.headline(snapshot)
    yield from content.notices(snapshot)
    if snapshot.gpus:
        yield from ["", *content.gpu_sheet(snapshot).lines(width)]
    yield from content.governors(snapshot)
    yield ""
    if not snapshot.processes:
        yield from content.help_lines(snapshot)
        return
    yield from content.process_sheet(history).lines(width)
    for process in snapshot.processes:
        yield from ["", process.label]
        lines = [*content.explanation(process), *content.service_lines(process)]
        if process.kernels:
            lines += content.kernel_sheet(history, process, most=TOP_KERNELS).lines(width - 2)
        yield from (f"  {line}" for line in lines)
