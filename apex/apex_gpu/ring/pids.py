"""A process knows its pid in its own namespace. /proc says which it has in the reader's."""

import os
from contextlib import suppress
from pathlib import Path

PROC = Path("/proc")


def own_pid_namespace() -> int:
    return os.stat(PROC / "self/ns/pid").st_ino


def _inner_pid_and_uid(task: Path) -> tuple[int, int]:
    # Bytes, as the process's name is in there.
    lines = (task / "status").read_bytes().split(b"\n")
    fields = {name: rest.split() for name, _, rest in (each.partition(b":") for each in lines)}
    return int(fields.get(b"NSpid", fields[b"Pid"])[-1]), int(fields[b"Uid"][1])


def is_process(pid: int, inner_pid: int, namespace: int, uid: int) -> bool:
    """Whether `pid` is that user's process, with that pid in its own namespace."""
    process = PROC / str(pid)
    with suppress(OSError):
        is_there = os.stat(process / "ns/pid").st_ino == namespace
        return is_there and _inner_pid_and_uid(process) == (inner_pid, uid)
    return False


def outer_pid(inner_pid: int, namespace: int, uid: int) -> int | None:
    """None for a process of the reader's own namespace, and for one that it cannot see."""
    with suppress(OSError):
        # A /proc that was mounted in another namespace has that one's pids.
        if namespace != own_pid_namespace() and os.readlink(PROC / "self") == str(os.getpid()):
            pids = (int(name) for name in os.listdir(PROC) if name.isdigit())
            return next((pid for pid in pids if is_process(pid, inner_pid, namespace, uid)), None)
    return None


def outer_thread_ids(pid: int) -> dict[int, int]:
    """By their ids in the process's own namespace."""
    ids = {}
    with suppress(OSError):
        for task in (PROC / str(pid) / "task").iterdir():
            with suppress(OSError):
                ids[_inner_pid_and_uid(task)[0]] = int(task.name)
    return ids
