"""`python read_only_apex.py LOG ARGUMENTS`: apex, with nothing in it that can change a GPU.

Every pynvml function fetches its C function by name from one look-up. Here that look-up logs the
name, and refuses any but a getter. The control plane is a fork, so it is bound too.
"""

import re
import sys

import pynvml

READING = re.compile(r"nvml(Init|InitWithFlags|Shutdown|ErrorString|(Device|System)Get\w+)(_v\d)?")


def allow_only_reading(log):
    look_up, seen = pynvml._nvmlGetFunctionPointer, set()

    def guarded(name):
        is_reading = READING.fullmatch(name)
        if name not in seen:
            seen.add(name)
            with open(log, "a") as file:
                print("read" if is_reading else "REFUSED", name, file=file)
        if not is_reading:
            raise RuntimeError(f"{name} is not a getter")
        return look_up(name)

    pynvml._nvmlGetFunctionPointer = guarded
    # Importing it, and so starting a watchdog, now fails.
    sys.modules["apex_gpu.services.governor.changing"] = None


if __name__ == "__main__":
    allow_only_reading(sys.argv.pop(1))
    from apex_gpu.cli import main

    main()
