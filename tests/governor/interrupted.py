"""Changes a simulated GPU, and kills itself just before the Nth line of the code that does so."""

import os
import signal
import sys

import pynvml

from apex_gpu.services.governor.card import Card
from apex_gpu.services.governor.changing.lease import Lease
from apex_gpu.services.governor.folder import create_state_folder
from apex_gpu.services.governor.knobs import clock_knob, power_knob
from governor.administrator import start_simulator


def die_at(lines_left):
    def trace(frame, event, _):
        nonlocal lines_left
        if event == "line":
            lines_left -= 1
            if not lines_left:
                os.kill(os.getpid(), signal.SIGKILL)
        return trace if frame.f_code.co_filename.endswith(("journal.py", "folder.py")) else None

    sys.settrace(trace)


def main(kind, line):
    start_simulator()
    card = Card(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0)))
    knob = power_knob([card]) if kind == "power" else clock_knob([card], {card.uuid: 1980})
    lease = Lease(create_state_folder(simulated=True), True, 60, [card])
    die_at(int(line))
    lease.move(knob, 1)
    lease.move(knob, 3)
    lease.release()


if __name__ == "__main__":
    main(*sys.argv[1:])
