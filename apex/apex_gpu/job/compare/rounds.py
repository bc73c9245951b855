"""Takes the runs in turns, behind a progress bar."""

from collections.abc import Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from apex_gpu.errors import say
from apex_gpu.job.compare.result import Round
from apex_gpu.job.compare.runner import Runner, RunResult
from apex_gpu.support.turns import in_turns


def run_rounds(runner: Runner, rounds: int, warm_ups: int, scratch: str) -> Iterator[Round]:
    total, console = warm_ups + 2 * rounds, Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        refresh_per_second=2,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task("", total=total)

        def run(label: str, under_apex: bool) -> RunResult:
            progress.update(task, description=f"{label:<7}")
            if not console.is_terminal:
                say(f"run {progress.tasks[0].completed + 1:.0f} of {total}: {label}")
            result = runner.run(under_apex, scratch)
            progress.advance(task)
            return result

        for _ in range(warm_ups):
            run("warm-up", under_apex=False)
        done = {}
        for under_apex in in_turns((False, True), range(rounds)):
            done[under_apex] = run("APEX" if under_apex else "plain", under_apex)
            if len(done) == 2:
                yield done.pop(False), done.pop(True)
