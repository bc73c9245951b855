from pathlib import Path

import click

from apex_gpu.errors import ApexError, say, show
from apex_gpu.support.option_types import Seconds

TOP_KERNELS = 15
LONGEST_SKIP = 365 * 86400


def check_is_no_recording(output: Path) -> None:
    from apex_gpu.analysis.recording import RECORDING_SUFFIX
    from apex_gpu.analysis.recording.format import MAGIC

    start = b""
    if output.is_file():
        with output.open("rb") as file:
            start = file.read(len(MAGIC))
    if start == MAGIC or output.resolve().suffix == RECORDING_SUFFIX:
        raise ApexError(f"{output} is a recording, and would be overwritten")


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="DIR...")
@click.option("--json", "as_json", is_flag=True, help="Print the JSON report instead of a summary.")
@click.option(
    "--perfetto", type=click.Path(path_type=Path), metavar="FILE", help="Write a timeline."
)
@click.option(
    "--dag",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Draw the dependencies that `reorder` found, for Graphviz.",
)
@click.option(
    "--skip",
    type=Seconds(LONGEST_SKIP),
    metavar="SECONDS",
    help="Start the timeline later.",
)
def command(
    paths: tuple[Path, ...],
    as_json: bool,
    perfetto: Path | None,
    dag: Path | None,
    skip: float | None,
) -> None:
    """Read recordings made by `apex run --record`.

    Several recordings, such as each node's, are merged into one report.
    """
    from apex_gpu.analysis.recording.reader import find_recordings, merged_snapshot
    from apex_gpu.support.text import counted
    from apex_gpu.views.perfetto import Timeline
    from apex_gpu.views.report import report_json
    from apex_gpu.views.schedule import busiest_dag_drawing
    from apex_gpu.views.summary import summary_lines

    if skip and not perfetto:
        raise click.UsageError("--skip needs --perfetto")
    for output in filter(None, (perfetto, dag)):
        check_is_no_recording(output)
    recordings = find_recordings(paths)
    snapshot = merged_snapshot(recordings)
    statuses = [each.exit_status for each in recordings]
    status = next((each for each in statuses if each != 0), 0)
    if perfetto:
        timeline = Timeline(snapshot, skip or 0)
        with perfetto.open("w", encoding="utf-8") as file:
            timeline.write((event for each in recordings for event in each.events()), file)
        if timeline.left_out:
            later = counted(timeline.left_out, "later call")
            say(f"the timeline is full, and leaves out {later}: reach them with --skip")
    if dag:
        dag.write_text(busiest_dag_drawing(snapshot), encoding="utf-8")
    if as_json:
        click.echo(report_json(snapshot, exit_status=status), nl=False)
        return
    show(summary_lines(snapshot, failed=status != 0, top_kernels=TOP_KERNELS))
    if not snapshot.processes:
        click.echo("no CUDA process was recorded")
