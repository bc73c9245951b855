"""What this process was started with, before a shell and Python changed it.

The `apex` script hands that over in variables, which no job sees.
"""

import binascii
import os
import re
import signal

PREFIX = "APEX_STARTUP_"
IGNORED, PARTS, PART = f"{PREFIX}IGNORED", f"{PREFIX}PARTS", f"{PREFIX}PART_"
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# Their children ignore what they ignore. Python, Node, Rust and sshd reset theirs.
PASS_ON_IGNORING = {b"sh", b"bash", b"dash", b"ksh", b"zsh", b"systemd", b"time", b"timeout"}


def original_environment() -> dict[str, str]:
    env = _environment_at_exec()
    if PARTS in env:
        text = "".join(env[f"{PART}{index}"] for index in range(int(env[PARTS])))
        env = _parse_environment(binascii.a2b_base64(text))
    return {name: value for name, value in env.items() if not name.startswith(PREFIX)}


def original_dispositions() -> dict[int, signal.Handlers]:
    """Those that Python or the shell changed. Ask before a fork, as the parent may be consulted."""
    env = _environment_at_exec()
    ignored = int(env[IGNORED], 16) if env.get(IGNORED) else _guess_ignored_from_parent()
    original: dict[int, signal.Handlers] = {
        number: signal.SIG_IGN if ignored & _bit(number) else signal.SIG_DFL
        for number in IGNORED_BY_PYTHON
    }
    # dash takes SIGCHLD over before the script's first line. A parent that ignores it passes it on.
    if PARTS in env and _ignored_in(_parents_status()) & _bit(signal.SIGCHLD):
        original[signal.SIGCHLD] = signal.SIG_IGN
    return original


def dispositions_for_apex() -> dict[str, str]:
    """The variable that tells them to an `apex` that is started without the script."""
    dispositions = original_dispositions().items()
    ignored = sum(_bit(number) for number, action in dispositions if action == signal.SIG_IGN)
    return {IGNORED: f"{ignored:x}"}


def hide_from_children() -> None:
    for name in [each for each in os.environ if each.startswith(PREFIX)]:
        del os.environ[name]


def _bit(number: int) -> int:
    return 1 << (number - 1)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _environment_at_exec() -> dict[str, str]:
    """Python adds LC_CTYPE to os.environ in the C locale."""
    try:
        return _parse_environment(_read("/proc/self/environ"))
    except OSError:
        return dict(os.environ)


def _parse_environment(block: bytes) -> dict[str, str]:
    env: dict[str, str] = {}
    for entry in os.fsdecode(block).split("\0"):
        name, equals, value = entry.partition("=")
        if name and equals:
            env.setdefault(name, value)  # getenv finds the first of two.
    return env


def _parents_file(name: str) -> bytes:
    try:
        return _read(f"/proc/{os.getppid()}/{name}")
    except OSError:
        return b""


def _parents_status() -> dict[bytes, bytes]:
    return dict(re.findall(rb"^(\w+):\t(.*)", _parents_file("status"), re.MULTILINE))


def _ignored_in(status: dict[bytes, bytes]) -> int:
    return int(status.get(b"SigIgn", b"0"), 16)


def _guess_ignored_from_parent() -> int:
    """For `python -m apex_gpu`, where no trace of the truth is left."""
    status = _parents_status()
    # A script is named after its file, and systemd is run as `init`, so both names count.
    program = os.path.basename(_parents_file("cmdline").partition(b"\0")[0])
    return _ignored_in(status) if PASS_ON_IGNORING & {program, status.get(b"Name")} else 0
