"""What `apex bench`, `compare` and `demo` all need to set APEX against a plain run."""

import signal
from collections.abc import Mapping, Sequence

from apex_gpu.errors import ApexError
from apex_gpu.own_python import apex_command
from apex_gpu.paths import SHIM


def apex_run(command: Sequence[str], options: Sequence[str]) -> list[str]:
    return apex_command("run", *options, "--", *command)


def literal_path(path: object) -> str:
    """For options of `apex run`, which expand %h and the like."""
    return str(path).replace("%", "%%")


def check_baseline_is_plain(env: Mapping[str, str]) -> None:
    if SHIM.name in env.get("LD_PRELOAD", ""):
        raise ApexError(f"{SHIM.name} is in LD_PRELOAD, so there would be no plain run: remove it")


def interrupt_on_termination() -> None:
    """The runs have sessions of their own, so this process must live to stop them."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        # Under nohup, SIGHUP stays ignored.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
