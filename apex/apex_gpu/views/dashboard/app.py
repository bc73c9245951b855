"""The live screen."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from textual import on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.widgets import DataTable, Footer

from apex_gpu.model.snapshot import Process, Snapshot
from apex_gpu.support.text import duration, figure, percent, size
from apex_gpu.views.dashboard import content
from apex_gpu.views.dashboard.history import History
from apex_gpu.views.dashboard.widgets import Lines, Plot, SheetTable

ROOMY_HEIGHT, WIDTH_FOR_MEMORY = 34, 100


@dataclass
class NewSnapshot(Message):
    snapshot: Snapshot | Exception


class Dashboard(App[None]):
    """Shows `snapshots` as they come. The lower half describes the selected process."""

    TITLE = "apex-dashboard"
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,ctrl+c", "quit", "Quit", key_display="q"),
        Binding("s", "sort", "Sort kernels"),
        Binding("p", "pause", "Pause"),
        Binding("tab", "focus_next", "Next table", priority=True),
    ]

    def __init__(self, snapshots: Iterator[Snapshot]) -> None:
        # Otherwise Textual answers NO_COLOR with shades of grey, which are colours too.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self._snapshots, self._history = snapshots, History()
        self._selected_id, self._order, self._is_paused = "", content.DEFAULT_ORDER, False
        self._plots = {
            "launch_rate": Plot("Launch/s", figure),
            "step_seconds": Plot("Step", duration),
            "busy_share": Plot("Busy (est.)", percent, top=1),
            "power_watts": Plot("GPU power", content.watts),
            "live_bytes": Plot("Memory", size),
        }

    def compose(self) -> ComposeResult:
        yield Lines(id="headline")
        yield Lines(id="notices")
        yield SheetTable(id="gpus", cursor_type="row")
        yield Lines(id="governors")
        yield SheetTable(id="processes", cursor_type="row")
        yield Lines(id="help")
        with Vertical(id="selected"):
            yield Lines(id="explanation")
            yield Horizontal(*self._plots.values(), id="plots")
            yield SheetTable(id="kernels", cursor_type="row")
            yield Lines(id="services")
        yield Footer()

    def on_mount(self) -> None:
        self._draw()
        # Not a Textual worker, which must end before the app can: a hung driver blocks NVML.
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        try:
            for snapshot in self._snapshots:
                if not self.post_message(NewSnapshot(snapshot)):
                    return
        except Exception as error:
            self.post_message(NewSnapshot(error))

    def on_new_snapshot(self, message: NewSnapshot) -> None:
        if isinstance(message.snapshot, Exception):
            raise message.snapshot
        if not self._is_paused:
            self._history.add(message.snapshot)
            self._draw()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    @on(DataTable.RowHighlighted, "#processes")
    def select(self, event: DataTable.RowHighlighted) -> None:
        snapshot = self._history.latest
        if event.cursor_row < len(snapshot.processes):
            process = snapshot.processes[event.cursor_row]
            self._selected_id = process.identity.id
            self._draw_selected(process)
            # A small screen has room for only some of the GPUs.
            for row, gpu in enumerate(snapshot.gpus):
                if gpu.uuid in process.state.gpus[:1]:
                    self._table("gpus").move_cursor(row=row)

    @on(DataTable.HeaderSelected, "#kernels")
    def sort_by_heading(self, event: DataTable.HeaderSelected) -> None:
        heading = event.label.plain.strip().removeprefix(content.SORT_MARK)
        self._order = heading if heading in content.KERNEL_ORDERS else content.DEFAULT_ORDER
        self._draw()

    def action_sort(self) -> None:
        orders = list(content.KERNEL_ORDERS)
        self._order = orders[(orders.index(self._order) + 1) % len(orders)]
        self._draw()

    def action_pause(self) -> None:
        self._is_paused = not self._is_paused
        self._draw()

    def _lines(self, name: str) -> Lines:
        return self.query_one(f"#{name}", Lines)

    def _table(self, name: str) -> SheetTable:
        return self.query_one(f"#{name}", SheetTable)

    def _draw(self) -> None:
        snapshot = self._history.latest
        processes, has_looked = snapshot.processes, bool(snapshot.unix_time)
        clock = time.strftime("%H:%M:%S", time.localtime(snapshot.unix_time))
        headline = f"{content.headline(snapshot)}  {clock}{'  PAUSED' * self._is_paused}"
        ids = [process.identity.id for process in processes]
        if self._selected_id not in ids and snapshot.busiest:
            self._selected_id = snapshot.busiest.identity.id
        row = ids.index(self._selected_id) if ids else 0
        with self.batch_update():
            self.screen.set_class(self.size.height >= ROOMY_HEIGHT, "roomy")
            self._plots["live_bytes"].display = self.size.width >= WIDTH_FOR_MEMORY
            self._lines("headline").show([headline if has_looked else "APEX  starting"])
            self._lines("notices").show(content.notices(snapshot))
            self._table("gpus").show(content.gpu_sheet(snapshot))
            self._lines("governors").show(list(content.governors(snapshot)))
            self._table("processes").show(content.process_sheet(self._history), row)
            self._lines("help").show(content.help_lines(snapshot) if has_looked else [])
            details = self.query_one("#selected")
            if processes and not details.display:
                self._table("processes").focus()
            details.display = bool(processes)
            if processes:
                self._draw_selected(processes[row])

    def _draw_selected(self, process: Process) -> None:
        self._lines("explanation").show(content.explanation(process))
        for field, plot in self._plots.items():
            plot.show([getattr(point, field) for point in self._history.points(process)])
        self._table("kernels").show(content.kernel_sheet(self._history, process, self._order))
        self._lines("services").show(content.service_lines(process))
