from typing import Any

import click

from apex_gpu.cli.options import cmd_argument, job_options, path_option
from apex_gpu.services.governor.options import BUDGET, GovernorOptions
from apex_gpu.views.metrics import DEFAULT_HOST


@click.command(context_settings={"allow_interspersed_args": False})
@path_option("--report", help="Write the results as JSON.")
@path_option("--record", metavar="DIR", help="Keep a recording, for `apex report`.")
@click.option("--quiet", "-q", is_flag=True, help="Print no summary.")
@job_options
@click.option(
    "--metrics-port", type=click.IntRange(0, 65535), metavar="N", help="Serve Prometheus metrics."
)
@click.option("--metrics-host", metavar="H", help=f"Their address; {DEFAULT_HOST} unless told.")
@click.option("--govern", type=BUDGET, help="Save energy, within this slow-down (needs root).")
@click.option("--dry-run", is_flag=True, help="Say what --govern would do, and change nothing.")
@cmd_argument
def command(
    report: str | None,
    record: str | None,
    quiet: bool,
    metrics_port: int | None,
    metrics_host: str | None,
    govern: float | None,
    dry_run: bool,
    cmd: tuple[str, ...],
    **chosen: Any,
) -> None:
    """Run a command under APEX.

    Its input, output, signals and exit status are its own; a summary goes to stderr.

    Features: submit, blas, batch, pool and host are on by default; graphs, malloc, reorder,
    compress, l2 and spill are off.

    Paths accept %h (host), %r (rank) and %j (job).
    """
    from apex_gpu.errors import ApexError, say
    from apex_gpu.job.descriptors import release_inherited, reserve_standard_streams
    from apex_gpu.job.environment import JobSettings
    from apex_gpu.job.outputs import ReportFile, create_recording, expand_path
    from apex_gpu.job.program import check_command
    from apex_gpu.job.supervisor import Job, end_like_job
    from apex_gpu.ring.folder import Run

    settings = JobSettings(**chosen)
    if not cmd:
        raise click.UsageError("no command to run; for example: apex run -- python train.py")
    if metrics_host is not None and metrics_port is None:
        raise click.UsageError("--metrics-host needs --metrics-port")
    if dry_run and govern is None:
        raise click.UsageError("--dry-run needs --govern")
    if settings.observe and govern is not None and not dry_run:
        raise click.UsageError("--observe changes nothing, so --govern needs --dry-run with it")
    governing = None if govern is None else GovernorOptions.read(govern, dry_run)
    metrics = None if metrics_port is None else (metrics_host or DEFAULT_HOST, metrics_port)
    reserve_standard_streams()
    run = Run()
    env = settings.environment(run.id)
    check_command(cmd[0], env)
    report_file = None if report is None else ReportFile(expand_path(report, env, run.id))
    recording = (
        None if record is None else create_recording(expand_path(record, env, run.id), run.id)
    )
    try:
        run.hold()
    except OSError as error:
        say(f"cannot use {error.filename} ({error.strerror}): the job runs unwatched; set APEX_DIR")
        quiet = True

    try:
        job = Job(cmd, env)
    except ApexError:
        run.release()
        raise
    # Any output can fail, and then stderr must say so.
    release_inherited(keep_stderr=not quiet or any([report_file, recording, metrics, governing]))
    control_plane = None
    try:
        # Only now, so that the job does not wait for the import.
        from apex_gpu.job.control_plane import ControlPlane, RunOptions

        options = RunOptions(
            run, settings.simulate, quiet, report_file, recording, metrics, governing
        )
        control_plane = ControlPlane(options, job)
    except OSError as error:
        say(f"cannot start the control plane ({error.strerror}): the job runs unwatched")
    status = job.wait()
    try:
        if control_plane:
            control_plane.finish(status)
    finally:
        run.release()
        end_like_job(status)
