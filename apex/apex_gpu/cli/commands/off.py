import click


@click.command()
@click.argument("pid", type=click.IntRange(1, 2**31 - 1), required=False)
def command(pid: int | None) -> None:
    """Switch a live job to pass-through.

    PID is a CUDA process or any of its ancestors, such as `apex run` or a launcher.
    Without it, all of your processes are switched. There is no way back.
    """
    from apex_gpu.errors import ApexError, say
    from apex_gpu.ring.live import live_segments, select_by_pid
    from apex_gpu.ring.unwatched import UnwatchedCounter
    from apex_gpu.support.text import counted, printable

    if unwatched := sum(UnwatchedCounter().collect().values()):
        say(f"{counted(unwatched, 'unwatched process')} cannot be switched; see `apex status`")
    segments = live_segments()
    if pid is not None:
        segments = select_by_pid(segments, pid)
    if not segments:
        which = "" if pid is None else f" with pid {pid}, or below it,"
        raise ApexError(f"no process of yours{which} is running under APEX; see `apex status`")
    for segment in segments:
        segment.switch_off()
        held = segment.read_state().queue_depth
        note = f"; {counted(held, 'queued operation')} will still be submitted" if held else ""
        click.echo(printable(f"{segment.identity.label}: switched to pass-through{note}"))
