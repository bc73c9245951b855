"""Records the programs behind the oracle's traces. Needs a GPU, PyTorch, CuPy and nvcc.

python scripts/oracle/record_traces.py ARCHIVE.tar [--seconds 42]

They start together and then take turns on the GPU, so that no wait is for another's work.
"""

import argparse
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Each program's share of the time. Thrust goes last, as it takes long to compile.
SHARES = {
    "cupy-stencil": 1,
    "cupy-multigrid": 2,
    "cupy-krylov": 2,
    "cupy-kmeans": 2,
    "resnet-emptied": 2,
    "encoder-emptied": 2,
    "resnet-phases": 3,
    "encoder-lengths": 3,
    "encoder-fixed": 2,
    "gpt2-generate": 3,
    "llama-generate": 3,
    "thrust-sort": 1,
    "thrust-frontier": 1,
}
LEAST_SHARE_SECONDS, GRACE_SECONDS = 0.6, 3.0
Process = subprocess.Popen[bytes]


def start(name: str, folder: Path) -> Process:
    program = [sys.executable, str(HERE / "programs.py"), name]
    if name.startswith("thrust"):
        nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
        binary = str(folder / name)
        build = [nvcc, "-std=c++17", "-arch=native", str(HERE / "thrust_loops.cu"), "-o", binary]
        program = ["sh", "-c", f"{shlex.join(build)} >&2 && exec {shlex.join([binary, name])}"]
    options = ["--observe", "--quiet", "--record", str(folder / "out" / name)]
    with (folder / "out" / f"{name}.log").open("w") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "apex_gpu", "run", *options, "--", *program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )


def has_spoken(process: Process, deadline: float) -> bool:
    assert process.stdout
    return bool(select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))[0])


def next_line(process: Process, seconds: float) -> bytes:
    assert process.stdout
    is_there = has_spoken(process, time.monotonic() + seconds + GRACE_SECONDS)
    return process.stdout.readline().strip() if is_there else b""


def take_turn(process: Process, seconds: float) -> dict[str, float] | None:
    assert process.stdin
    if next_line(process, 0) != b"ready":
        return None
    began = time.time()
    process.stdin.write(f"{seconds}\n".encode())
    steps = next_line(process, seconds)
    return {"start": began, "end": time.time(), "steps": int(steps)} if steps.isdigit() else None


def record(archive: Path, seconds: float, folder: Path) -> None:
    end = time.monotonic() + seconds
    (folder / "out").mkdir()
    processes = {name: start(name, folder) for name in SHARES}
    shares = sum(SHARES.values())
    for name, process in processes.items():
        if not name.startswith("thrust"):
            has_spoken(process, end - shares * LEAST_SHARE_SECONDS)
    turns = {}
    for name, process in processes.items():
        share = max(LEAST_SHARE_SECONDS, (end - time.monotonic()) / shares)
        shares -= SHARES[name]
        turns[name] = take_turn(process, share * SHARES[name])
        print(name, turns[name] or (folder / "out" / f"{name}.log").read_text()[-600:], flush=True)
    end = time.monotonic() + GRACE_SECONDS
    for process in processes.values():
        try:
            process.wait(max(0, end - time.monotonic()))
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    (folder / "out" / "turns.json").write_text(json.dumps(turns))
    with tarfile.open(archive, "w") as file:
        file.add(folder / "out", "traces")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--seconds", type=float, default=42)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        record(arguments.archive, arguments.seconds, Path(scratch))
