"""Each command, with the ways in which its input can grow."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from apex_gpu.bench.sandbox import Cost, Sandbox
from apex_gpu.bench.scrape import announced_address, scrape
from apex_gpu.own_python import module_command

# Makes an input of the given size, and returns what times one run on it.
Preparation = Callable[[Sandbox, int], Callable[[], Cost]]

GOVERNED_SECONDS = 3
SCRAPE_PAUSE = 0.1
UPDATE_LAUNCHES = 20_000
# As a job, it ends at once and leaves the made-up processes' files as its own.
ADOPT = """import os, sys
for path in sys.argv[1:]:
    os.link(path, path.replace("/0-", f"/{os.environ['APEX_RUN']}-"))"""


class Case(NamedTuple):
    command: str
    prepare: Preparation
    small: int = 0  # 0 for a command with no input
    unit: str = ""


def alone(*arguments: str) -> Preparation:
    return lambda sandbox, _: partial(sandbox.apex, *arguments)


def beside_processes(*arguments: str) -> Preparation:
    def prepare(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
        sandbox.add_processes(count)
        return partial(sandbox.apex, *arguments)

    return prepare


def run_children(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
    """Each loads the shim, and uses no CUDA."""
    job = f"for _ in $(seq {count}); do /bin/true; done"
    return partial(sandbox.apex, "run", "--quiet", "--", "sh", "-c", job)


def run_processes(sandbox: Sandbox, count: int, **shape: int) -> Callable[[], Cost]:
    sandbox.add_processes(count, **shape)
    job = [sys.executable, "-S", "-c", ADOPT, *(str(each.path) for each in sandbox.processes)]
    return partial(sandbox.apex, "run", "--report", os.devnull, "--", *job)


def run_kernels(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
    return run_processes(sandbox, 1, kernels=count, launches=32_000)


def report_launches(*options: str) -> Preparation:
    def prepare(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
        folder = sandbox.record(max(1, count // UPDATE_LAUNCHES), min(count, UPDATE_LAUNCHES))
        return partial(sandbox.apex, "report", folder, *options)

    return prepare


def report_minutes(sandbox: Sandbox, minutes: int) -> Callable[[], Cost]:
    return partial(sandbox.apex, "report", sandbox.record(120 * minutes, 500, kernels=1000))


def report_processes(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
    folders = {sandbox.record(2, 4000) for _ in range(count)}
    return partial(sandbox.apex, "report", "--json", *folders)


def compare_lines(*options: str) -> Preparation:
    def prepare(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
        log = sandbox.root / "log"
        with log.open("w", encoding="ascii") as file:
            file.writelines(f"step {each} loss={1 / (each + 1):.8f}\n" for each in range(count))
        return partial(sandbox.apex, "compare", "--rounds=2", *options, "--", "cat", str(log))

    return prepare


def dashboard(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
    sandbox.add_processes(count)
    return partial(sandbox.time, module_command("apex_gpu.cli.dashboard", "--once"))


def first_scrape(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
    def scrape_all(messages: Iterator[str]) -> None:
        address = announced_address(next(messages, ""))
        while scrape(address)[1].count(b"\napex_process_info") != count:
            time.sleep(SCRAPE_PAUSE)

    sandbox.add_processes(count)
    return partial(sandbox.apex, "serve", "--port=0", until=scrape_all)


def govern(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
    def let_it_watch(messages: Iterator[str]) -> None:
        next(messages, "")
        time.sleep(GOVERNED_SECONDS)

    sandbox.add_processes(count)
    for process in sandbox.processes:
        process.view["counters"]["devices_used"] = 1
    options = ["--simulate", "--dry-run", "--max-slowdown=5"]
    return partial(sandbox.apex, "govern", *options, until=let_it_watch)


def doctor(sandbox: Sandbox, gpus: int) -> Callable[[], Cost]:
    sandbox.env["APEX_SIM_DEVICES"] = str(gpus)
    return partial(sandbox.apex, "doctor")


def kernel_install(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
    data = sandbox.root / "share" / "jupyter"
    for index in range(count):
        (folder := data / "kernels" / f"other-{index}").mkdir(parents=True)
        (folder / "kernel.json").write_text("{}")
    sandbox.env["JUPYTER_DATA_DIR"] = str(data)
    return partial(sandbox.apex, "kernel", "install", "--prefix", str(sandbox.root))


def tab_key(sandbox: Sandbox, count: int) -> Callable[[], Cost]:
    for index in range(count):
        (sandbox.root / f"program-{index}").touch()
    sandbox.env["PATH"] = str(sandbox.root)
    sandbox.env |= {
        "_APEX_COMPLETE": "bash_complete",
        "COMP_WORDS": "apex run p",
        "COMP_CWORD": "2",
    }
    return sandbox.apex


CASES = (
    Case("--help", alone("--help")),
    Case("lib", alone("lib")),
    Case("completion bash", alone("completion", "bash")),
    Case("completion: Tab", tab_key, 2000, "programs"),
    Case("run -- true", alone("run", "--quiet", "--", "true")),
    Case("run: a shell loop", run_children, 100, "children"),
    Case("run: its end", run_processes, 10, "processes"),
    Case("run: its end", run_kernels, 800, "kernels"),
    Case("report", report_launches(), 1_000_000, "launches"),
    Case("report", report_minutes, 6, "minutes"),
    Case("report --json", report_processes, 20, "processes"),
    Case("report --perfetto", report_launches("--perfetto", os.devnull), 100_000, "launches"),
    Case("compare", compare_lines(), 300_000, "lines"),
    Case("compare --match", compare_lines("--match", r"loss=(\S+)"), 300_000, "lines"),
    Case("status", beside_processes("status"), 10, "processes"),
    Case("off", beside_processes("off"), 10, "processes"),
    Case("serve: a first scrape", first_scrape, 10, "processes"),
    Case("dashboard --once", dashboard, 10, "processes"),
    Case(f"govern: {GOVERNED_SECONDS} s, dry run", govern, 10, "processes"),
    Case("doctor", doctor, 1, "GPU"),
    Case("demo", alone("demo", "--simulate")),
    Case("kernel install", kernel_install, 20, "kernels"),
)
